"""Forms of the primordial power spectrum P(k): free-knot splines, the smoothing spline, formulas and users' functions.

Every form implements `interface.Spectrum` and is listed in `catalogue`. They return the log power
A(ln k) = ln(1e10 P), with k in 1/Mpc.
"""
