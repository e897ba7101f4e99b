# ruff: noqa: F821
from pathlib import Path

rows = [line.split() for line in Path(snakemake.input[0]).read_text().splitlines()]
Path(snakemake.output[0]).write_text(str({name: int(n) * snakemake.params.factor for name, n in rows}))
Path(snakemake.log[0]).write_text(f"{len(rows)} rows")
