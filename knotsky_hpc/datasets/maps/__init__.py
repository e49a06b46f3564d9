"""HEALPix temperature maps as a data source.

`inputs` reads or simulates the map, `masks` builds its mask, and `source` turns both into likelihoods, whose expensive
products `cache` shares between runs. The algorithms are in `knotsky_hpc.sky` and `knotsky_hpc.likelihoods.maps`.
"""
