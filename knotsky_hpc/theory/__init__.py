"""From cosmological parameters and P(k) to spectra.

`interface` defines a backend, and `backends` selects one of the two: `class_backend` or `emulator_backend`. They build
on `boltzmann` (CLASS) and `emulator` (evaluation). `training` builds an emulator from CLASS.
"""
