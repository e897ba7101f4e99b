"""Runs a job for its timing alone, plain or under a backend. Nothing that it writes reaches the project."""
