"""Verification of SGX quotes. Nothing is imported here, so that reading `settings` stays cheap."""
