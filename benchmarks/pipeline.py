"""The variant-calling workflow on 200,000 simulated read pairs, against plain Snakemake."""

import gzip
import os
import shutil
import statistics
import sys
from pathlib import Path

from harness import REPEATS, new_project, run, verdict, workspace
from turns import TURN_SECONDS, Contender, take_turns

GENOME = Path("/usr/share/doc/bowtie/examples/genomes/NC_008253.fna.gz")
VARIANTS = "results/variants/filtered.vcf.gz"
#: The options of each, and its bar.
WAYS = {
    "sandbox": (["--profile", "sandbox"], 1.05),
    "gramine-direct": (["--profile", "gramine-direct"], 1.15),
    "fused": (["--profile", "gramine-direct", "--tee-fuse"], 1.03),
}
SNAKEMAKE = "from snakemake.cli import main; main()"
# A run that takes turns sees the clock go twice as fast, and would look for changed tools twice as often.
CLOCK_SPEED = 2 if TURN_SECONDS < 10 else 1
SAME_PACE = f"from snakemake_tee.toolset import trees; trees.FRESH_SECONDS *= {CLOCK_SPEED}"
PLAIN = [sys.executable, "-Pc", SNAKEMAKE, "--forceall", "--cores", "all"]
OURS = [sys.executable, "-Pc", f"{SAME_PACE}; {SNAKEMAKE}", "--forceall"]
chosen = sys.argv[1:] or ["sandbox"]


def example(name: str, reference: Path) -> Path:
    folder = reference.parent / name
    run("snakemake-tee", "example", "variant-calling", name, folder=reference.parent)
    (folder / "samples.csv").write_text("sample,fq1,fq2\nsim,data/reads/1.fq.gz,data/reads/2.fq.gz\n")
    (folder / "data").mkdir()
    shutil.copy(reference, folder / "data")
    return folder


def race(options: list[str], sealed: Path, plain: Path, order: int) -> tuple[float, float]:
    """The seconds of our run and of the plain one, which must find the same variants."""
    ours, theirs = Contender([*OURS, *options], sealed), Contender(PLAIN, plain)
    os.sync()
    take_turns([ours, theirs][::order])
    (got := sealed.parent / "got.vcf.gz").unlink(missing_ok=True)
    run("snakemake-tee", "unseal", VARIANTS, got, folder=sealed)
    found, expected = (run("bcftools", "view", "-H", file, folder=plain) for file in (got, VARIANTS))
    assert found and found == expected
    print(f"  {ours.seconds:.2f} s against {theirs.seconds:.2f} s", flush=True)
    return ours.seconds, theirs.seconds


with workspace() as root:
    reference, reads = root / "reference.fa", root / "reads"
    reference.write_bytes(gzip.decompress(GENOME.read_bytes()))
    reads.mkdir()
    simulation = ["-N", "200000", "-1", "100", "-2", "100", "-e", "0.005", "-S", "1"]
    run("wgsim", *simulation, reference, "1.fq", "2.fq", folder=reads)
    run("gzip", "1.fq", "2.fq", folder=reads)
    plain, sealed = example("plain", reference), new_project(example("sealed", reference))
    shutil.copytree(reads, plain / "data/reads")
    run("snakemake-tee", "seal", reads, "data/reads", folder=sealed)

    run(*PLAIN, folder=plain)
    for way in (*chosen, *(["fused"] if "gramine-direct" in chosen else [])):
        options, bar = WAYS[way]
        run(*OURS, *options, folder=sealed)
        ratios = []
        for _ in range(REPEATS):
            ours, theirs = zip(*(race(options, sealed, plain, order) for order in (1, -1)), strict=True)
            ratios.append(sum(ours) / sum(theirs))
        if len(ratios) > 1:
            print(f"  standard error {statistics.stdev(ratios) / len(ratios) ** 0.5:.3f}")
        verdict(f"{way}, times plain Snakemake", statistics.mean(ratios), at_most=bar)
