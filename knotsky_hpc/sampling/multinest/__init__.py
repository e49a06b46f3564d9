"""MultiNest (Feroz, Hobson & Bridges 2009), which runs in a subprocess and requests ln L from this process."""
