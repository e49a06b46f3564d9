"""The CLASS Boltzmann solver: its settings, its kernels, and accurate lensing of its spectra."""
