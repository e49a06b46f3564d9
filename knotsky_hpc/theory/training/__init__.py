"""Training an emulator on CLASS, and measuring its errors."""
