"""The version of Knotsky."""

__version__ = "0.1.0"
