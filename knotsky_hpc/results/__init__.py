"""The stored formats of a run: result.json, samples.h5, chains, and the records of diagnostics.

Only `samples`, `chains`, `figure` and `footprint` import NumPy, so that status commands start quickly.
"""
