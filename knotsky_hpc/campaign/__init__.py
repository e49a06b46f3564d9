"""Many runs from one file, on this machine or through Slurm."""
