"""Turns the owner's own copy of a workflow, and the cluster's lock file, into an approval."""
