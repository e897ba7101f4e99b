"""What Slurm runs need apart from Snakemake: orders, their launcher, memory requests and the queue."""
