"""Runs a workflow plain and confidentially on test data, and compares the outputs."""
