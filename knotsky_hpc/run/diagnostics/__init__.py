"""Checks of a conclusion that need more than one run: the null test, and the evidence under a changed prior."""
