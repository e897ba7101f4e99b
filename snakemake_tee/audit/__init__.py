"""Checks afterwards, offline and with public keys only, how results were made."""
