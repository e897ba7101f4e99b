"""Counts each motif's hits over all samples."""

from collections import Counter
from pathlib import Path

job = snakemake  # noqa: F821 - Snakemake defines it.
hits = Counter(motif for name in job.input for motif in Path(name).read_text().split())
Path(job.output[0]).write_text("".join(f"{motif}\t{count}\n" for motif, count in sorted(hits.items())))
