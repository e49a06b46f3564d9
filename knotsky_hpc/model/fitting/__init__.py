"""The best fit of a model, and its goodness of fit."""
