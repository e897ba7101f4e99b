"""Finds the programs, libraries and data files that a job needs. Nothing here depends on a LibOS."""
