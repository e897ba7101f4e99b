"""Runs where the secret key is: keys, sealing, approving and the broker."""
