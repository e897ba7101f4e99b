"""What the backends with a library operating system share. It is no backend itself."""
