"""The only code that imports Snakemake, whose private API it relies on."""
