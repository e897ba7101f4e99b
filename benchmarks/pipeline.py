"""The variant-calling workflow on 200,000 simulated read pairs, against plain Snakemake."""

import gzip
import shutil
import sys
from pathlib import Path

from harness import medians, new_project, run, timed, verdict, workspace

GENOME = Path("/usr/share/doc/bowtie/examples/genomes/NC_008253.fna.gz")
BARS = {"sandbox": 1.05, "gramine-direct": 1.15}
profiles = sys.argv[1:] or ["sandbox"]

with workspace() as root:
    reference, reads = root / "reference.fa", root / "reads"
    reference.write_bytes(gzip.decompress(GENOME.read_bytes()))
    reads.mkdir()
    options = ["-N", "200000", "-1", "100", "-2", "100", "-e", "0.005", "-S", "1"]
    run("wgsim", *options, reference, "1.fq", "2.fq", folder=reads)
    run("gzip", "1.fq", "2.fq", folder=reads)

    for name in ("plain", *profiles):
        run("snakemake-tee", "example", "variant-calling", name, folder=root)
        (root / name / "samples.csv").write_text(
            "sample,fq1,fq2\nsim,data/reads/1.fq.gz,data/reads/2.fq.gz\n"
        )
        (root / name / "data").mkdir()
        shutil.copy(reference, root / name / "data")
    shutil.copytree(reads, root / "plain/data/reads")
    for profile in profiles:
        run("snakemake-tee", "seal", reads, "data/reads", folder=new_project(root / profile))

    def whole_run(name: str) -> float:
        how = ["--cores", "all"] if name == "plain" else ["--profile", name]
        return timed("snakemake", "--forceall", *how, folder=root / name)

    times = medians({name: lambda name=name: whole_run(name) for name in ("plain", *profiles)})
    variants = "results/variants/filtered.vcf.gz"
    expected = run("bcftools", "view", "-H", variants, folder=root / "plain")
    for profile in profiles:
        run("snakemake-tee", "unseal", variants, root / "got.vcf.gz", folder=root / profile)
        assert expected and run("bcftools", "view", "-H", "got.vcf.gz", folder=root) == expected
        verdict(f"{profile}, times plain Snakemake", times[profile] / times["plain"], at_most=BARS[profile])
