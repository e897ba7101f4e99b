"""Confidential jobs as plain data: which they are, and how one is run. Nothing here imports Snakemake."""
