"""Occlum beside Gramine and plain Snakemake: one alignment, and one job of many short processes.

Arguments are profiles. PAIRS and PROCESSES set the sizes.
"""

import gzip
import json
import os
import shutil
import statistics
import sys
from pathlib import Path

from harness import medians, new_project, run, timed, workspace

GENOME = Path("/usr/share/doc/bowtie2/examples/reference/lambda_virus.fa.gz")
PAIRS, PROCESSES = int(os.environ.get("PAIRS", 200_000)), int(os.environ.get("PROCESSES", 200))
SNAKEFILE = f"""
rule align:
    input: "1.fq", "2.fq"
    output: "align.out"
    threads: 2
    resources: mem_mb=256
    shell: "bowtie2 -p {{threads}} --reorder -x ref/ref -1 1.fq -2 2.fq | samtools view -o {{output}}"
rule processes:
    input: "small"
    output: "processes.out"
    resources: mem_mb=64
    shell: "for n in $(seq {PROCESSES}); do cut -c 2- small; done > {{output}}"
"""
# `make benchmark PROFILE=...` names one profile for all the scripts.
profiles = sys.argv[1:] if len(sys.argv) > 2 else ["gramine-direct", "occlum-sim"]
if sys.argv[1:] in (["gramine-sgx"], ["occlum-sgx"]):
    profiles = ["gramine-sgx", "occlum-sgx"]
for profile in [name for name in profiles if name.startswith(("occlum", "gramine"))]:
    if not shutil.which("occlum" if profile.startswith("occlum") else profile):
        print(f"Left out: {profile} is not installed.")
        profiles.remove(profile)
if not all(profile.endswith("-sgx") for profile in profiles):
    print("Simulation and direct mode are no measure of SGX hardware.", flush=True)

with workspace() as root:
    plain = root / "plain"
    (plain / "ref").mkdir(parents=True)
    (root / "genome.fa").write_bytes(gzip.decompress(GENOME.read_bytes()))
    run("bowtie2-build", "-q", root / "genome.fa", "ref/ref", folder=plain)
    options = ["-N", str(PAIRS), "-1", "100", "-2", "100", "-S", "1"]
    run("wgsim", *options, root / "genome.fa", "1.fq", "2.fq", folder=plain)
    (plain / "small").write_text("ACGT\n")
    (plain / "Snakefile").write_text(SNAKEFILE)
    for profile in profiles:
        folder = new_project(root / profile)
        shutil.copytree(plain / "ref", folder / "ref")
        shutil.copy(plain / "Snakefile", folder)
        run(
            "snakemake-tee", "seal", *(plain / name for name in ("1.fq", "2.fq", "small")), ".", folder=folder
        )

    def whole_run(name: str, rule: str) -> float:
        how = [] if name == "plain" else ["--profile", name]
        return timed("snakemake", rule, "--forceall", "--cores", "2", *how, folder=root / name)

    for rule, size in (("align", f"{PAIRS} read pairs"), ("processes", f"{PROCESSES} processes")):
        print(f"{rule}, {size}:", flush=True)
        times = medians(
            {name: lambda name=name, rule=rule: whole_run(name, rule) for name in ("plain", *profiles)}
        )
        for profile in profiles:
            got = run("snakemake-tee", "unseal", f"{rule}.out", "-", folder=root / profile)
            assert got and got == (plain / f"{rule}.out").read_text(), f"{profile} gave other bytes"
            records = json.loads(run("snakemake-tee", "report", "--json", "--all", folder=root / profile))
            first, *later = (record["seconds"] for record in records if record["rule"] == rule)
            phases = ", ".join(
                f"{phase} {statistics.median(one[phase] for one in later):.2f} s"
                for phase in ("prepare", "start", "run", "commit")
            )
            print(
                f"  {profile}: {times[profile] / times['plain']:.2f} times plain; {phases}; "
                f"first prepare {first['prepare']:.2f} s",
                flush=True,
            )
