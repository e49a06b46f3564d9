"""The two likelihoods of a temperature map: a Gaussian in its pixels at low l, and MASTER bandpowers at high l."""
