# ruff: noqa: F821
from snakemake.shell import shell

log = snakemake.log_fmt_shell(stdout=False, stderr=True)
shell("(tr a-z A-Z < {snakemake.input} > {snakemake.output}; echo done >&2) {log}")
