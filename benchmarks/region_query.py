"""An indexed region query on a sealed BAM of 10 GB, against the same query on one of 1 GB."""

import json
import os
import random
import subprocess
import sys
from functools import partial
from pathlib import Path

from harness import medians, new_project, run, verdict, workspace

SMALL_GB, LARGE_GB = map(float, os.environ.get("SIZES_GB", "1 10").split())
READ_LENGTH, STEP = 10_000, 200
SNAKEFILE = """
rule query:
    input: "{size}.bam", "{size}.bam.bai"
    output: "{size}.txt"
    shell: "samtools view {input[0]} chr1:1000000-1001000 > {output}"
"""
profiles = sys.argv[1:] or ["sandbox"]


def write_bam(path: Path, gigabytes: float) -> None:
    """Uncompressed, since making it would otherwise take far longer than the benchmark."""
    bases = "".join(random.Random(1).choices("ACGT", k=READ_LENGTH))
    rest = f"\t60\t{READ_LENGTH}M\t*\t0\t0\t{bases}\t*\n".encode()
    with subprocess.Popen(["samtools", "view", "-u", "-o", path, "-"], stdin=subprocess.PIPE) as writer:
        assert writer.stdin
        writer.stdin.write(b"@HD\tVN:1.6\tSO:coordinate\n@SQ\tSN:chr1\tLN:500000000\n")
        for number in range(int(gigabytes * 1e9 / (READ_LENGTH * 1.5))):
            writer.stdin.write(b"r%d\t0\tchr1\t%d%s" % (number, number * STEP + 1, rest))
    run("samtools", "index", path, folder=path.parent)


with workspace() as root:
    project = new_project(root / "project")
    (project / "Snakefile").write_text(SNAKEFILE)
    for name, size in (("small", SMALL_GB), ("large", LARGE_GB)):
        write_bam(bam := root / f"{name}.bam", size)
        expected = run("samtools", "view", bam, "chr1:1000000-1001000", folder=root)
        run("snakemake-tee", "seal", bam, f"{bam}.bai", ".", folder=project)
        bam.unlink()

    def step_seconds(profile: str, name: str) -> float:
        """The step's own time. Snakemake's start would hide any difference."""
        run("snakemake", "--profile", profile, "--force", f"{name}.txt", folder=project)
        assert expected and run("snakemake-tee", "unseal", f"{name}.txt", "-", folder=project) == expected
        records = json.loads(run("snakemake-tee", "report", "--json", "--no-verify", folder=project))
        [record] = (one for one in records if one["wildcards"] == {"size": name})
        return float(record["seconds"]["total"])

    for profile in profiles:
        times = medians({name: partial(step_seconds, profile, name) for name in ("small", "large")})
        verdict(
            f"{profile}, {LARGE_GB:g} GB over {SMALL_GB:g} GB", times["large"] / times["small"], at_most=2
        )
