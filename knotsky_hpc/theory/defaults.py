"""Default values of the cosmological extension parameters. Imports no numerical library."""

EXTENSION_DEFAULTS = {"N_eff": 3.044, "m_nu": 0.06, "r": 0.0, "n_t": 0.0}
"""The parameters that Knotsky translates for CLASS, with their defaults. Any other name is passed on unchanged."""
