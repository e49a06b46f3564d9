"""Safe output: atomic writes, directory locks, stored keys and format versions, and the checkpoint journal."""
