"""Runs whose secret key stays on the owner's machine: the lock, the approval and the broker."""
