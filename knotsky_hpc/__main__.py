"""Run the command line as `python -m knotsky_hpc`."""

from knotsky_hpc.cli.main import main

main()
