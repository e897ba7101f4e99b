"""`snakemake-tee doctor --bench`: one program, timed outside and inside a backend."""
