"""The checks of `knotsky doctor`. Each imports its libraries when it runs, because any of them may be broken."""
