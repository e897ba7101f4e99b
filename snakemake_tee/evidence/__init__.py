"""Checks on SGX quotes, and the assurance that only a passed check gives."""
