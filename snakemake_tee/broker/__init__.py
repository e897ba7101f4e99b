"""Gives each job the keys to its own files. Nothing here imports Snakemake."""
