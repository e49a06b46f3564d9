"""Readers, which build the objects of `knotsky_hpc.likelihoods` from files. There is one for each file format."""
