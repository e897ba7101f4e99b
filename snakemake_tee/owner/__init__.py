"""What the owner of the data does with keys and sealed files. Nothing here imports Snakemake."""
