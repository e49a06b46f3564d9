"""The emulator of CLASS: its file, and its evaluation on batches of points."""
