"""The data of an analysis: from the entries of `data.likelihoods` to one joint likelihood.

`catalogue` lists the named data sets, `lookup` finds their local copies, `download` fetches them and `readers` parses
them. `loading` turns each entry into a `DataSource`: `likelihood_source` for files and users' code, `mock` for
simulated bandpowers, and `maps` for HEALPix maps. `truth` computes the spectra of simulated skies.
"""
