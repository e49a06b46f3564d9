"""Readers of clik directories, the format in which Planck publishes its likelihoods."""
