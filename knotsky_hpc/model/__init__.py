"""The posterior of an analysis: its parameter space, priors, likelihood, Gaussian approximations and best fit."""
