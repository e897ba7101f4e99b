"""`snakemake-tee sweep`: one job, timed over threads, backends and EDMM."""
