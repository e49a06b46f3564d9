"""HEALPix maps: their files, masks, beams, MASTER bandpowers and simulations."""
