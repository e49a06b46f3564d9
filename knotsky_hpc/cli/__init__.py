"""The `knotsky` command."""
