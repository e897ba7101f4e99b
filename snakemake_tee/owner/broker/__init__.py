"""Gives each job the keys to its own files."""
