"""Runs on the machine that runs the jobs. It never holds the secret key, and the owner trusts none of it."""
