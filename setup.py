"""A shim for tools that look for it. The metadata are in pyproject.toml."""

from setuptools import setup

setup()
