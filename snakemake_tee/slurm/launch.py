"""What a Slurm job script runs: `python -m snakemake_tee.slurm.launch SUBMISSION SECONDS`."""

import sys

from snakemake_tee.node.slurm.launch import main

if __name__ == "__main__":
    # The Slurm plugin adds its own list of an array's commands, which the orders replace.
    sys.exit(main(*sys.argv[1:3]))
