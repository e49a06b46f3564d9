"""Parsers for the input files that users supply: text, .npy arrays and delimited tables."""
