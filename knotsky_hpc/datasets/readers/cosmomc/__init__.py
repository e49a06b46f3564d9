"""Readers of the .newdat and .dataset formats of CosmoMC (Lewis & Bridle 2002, Phys. Rev. D 66, 103511)."""
