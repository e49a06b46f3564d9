"""Likelihood functions: ln L from bands of theory spectra, for a batch of points.

This package holds mathematics only. `knotsky_hpc.datasets.readers` builds its objects from files.
"""
