"""Run the sensitive steps of a Snakemake pipeline on encrypted files."""

__version__ = "0.2.0"
