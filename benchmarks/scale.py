"""`plan` on 10,000 jobs against `snakemake -n`, and a joint call over 1,000 sealed inputs.

JOBS and INPUTS set other sizes. Arguments name the profiles.
"""

import os
import random
import resource
import shutil
import sys
from pathlib import Path

from harness import REPEATS, medians, new_project, run, timed, verdict, workspace

JOBS, INPUTS = int(os.environ.get("JOBS", 10_000)), int(os.environ.get("INPUTS", 1000))
PROFILES = sys.argv[1:] or ["sandbox", *(["gramine-direct"] if shutil.which("gramine-direct") else [])]
# Of each sample's five jobs one is public, since finding that a job reads nothing sealed takes longest.
MANY_JOBS = r"""
SAMPLES = [f"s{n}" for n in range(config["samples"])]
rule all:
    input: "results/joint.txt", expand("labels/{s}.txt", s=SAMPLES)
rule label:
    output: "labels/{s}.txt"
    shell: "echo '@RG' \"ID:{wildcards.s}\" | awk '{{print $1, $2}}' > {output} 2> /dev/null"
rule trim:
    input: "data/{s}.txt"
    output: temp("trimmed/{s}.txt")
    log: "logs/trim/{s}.log"
    shell: "cut -c 1-50 {input} > {output} 2> {log}"
rule align:
    input: "trimmed/{s}.txt", "labels/{s}.txt"
    output: "aligned/{s}.txt"
    params: order="-k1,1"
    threads: 2
    shell: "cat {input} | sort {params.order} --parallel {threads} > {output}"
rule unique:
    input: "aligned/{s}.txt"
    output: "unique/{s}.txt"
    shell: "uniq {input} > {output}"
rule count:
    input: "unique/{s}.txt"
    output: "counts/{s}.txt"
    shell: "wc -l < {input} > {output}"
rule joint:
    input: expand("counts/{s}.txt", s=SAMPLES)
    output: "results/joint.txt"
    shell: "cat {input} > {output}"
"""
JOINT_CALL = """
rule call:
    input: reference="reference.fa", reads=expand("data/s{n}.sam", n=range(config["samples"]))
    output: "calls.vcf"
    shell:
        "bcftools mpileup --no-version -Ou -f {input.reference} {input.reads}"
        " | bcftools call --no-version -mv -o {output}"
"""


def cpu_seconds(*command: str | Path, folder: Path) -> float:
    """Other work on the machine changes these far less than the time on the clock."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run(*command, folder=folder)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def planning(root: Path) -> None:
    samples, raw, project = JOBS // 5, root / "samples", new_project(root / "many")
    raw.mkdir()
    for number in range(samples):
        (raw / f"s{number}.txt").write_text("ACGT\n")
    (project / "Snakefile").write_text(MANY_JOBS)
    run("snakemake-tee", "seal", raw, "data", folder=project)
    print(f"Planning {5 * samples + 1} jobs, in CPU seconds:", flush=True)
    options = ["--cores", "2", "--config", f"samples={samples}"]
    commands = {"snakemake -n": ["snakemake", "-n"]}
    commands |= {f"plan, {name}": ["snakemake-tee", "plan", "--profile", name] for name in PROFILES}
    trials = {name: lambda c=c: cpu_seconds(*c, *options, folder=project) for name, c in commands.items()}
    times = medians(trials, repeats=min(REPEATS, 3))
    for name in PROFILES:
        ratio = times[f"plan, {name}"] / times["snakemake -n"]
        verdict(f"plan under {name}, times `snakemake -n`", ratio, at_most=1.5)


def write_cohort(folder: Path) -> None:
    """Each sample has 40 reads of 100 bases, and differs from the reference at one of ten places."""
    reference = "".join(random.Random(0).choices("ACGT", k=500))
    (folder / "data").mkdir(parents=True)
    (folder / "reference.fa").write_text(f">c\n{reference}\n")
    run("samtools", "faidx", "reference.fa", folder=folder)
    for number in range(INPUTS):
        at = 150 + number % 10 * 20
        genome = reference[:at] + ("C" if reference[at] == "A" else "A") + reference[at + 1 :]
        lines = ["@SQ\tSN:c\tLN:500", f"@RG\tID:g\tSM:s{number}"]
        for start in range(0, 400, 10):
            read = f"{genome[start : start + 100]}\t{'I' * 100}"
            lines.append(f"r{start}\t0\tc\t{start + 1}\t60\t100M\t*\t0\t0\t{read}\tRG:Z:g")
        (folder / f"data/s{number}.sam").write_text("\n".join(lines) + "\n")


def joint_call(root: Path) -> None:
    plain, project = root / "plain", new_project(root / "cohort")
    write_cohort(plain)
    (plain / "Snakefile").write_text(JOINT_CALL)
    shutil.copytree(plain, project, ignore=shutil.ignore_patterns("data"), dirs_exist_ok=True)
    print(f"A joint call over {INPUTS} inputs, in seconds:", flush=True)
    print(f"  seal: {timed('snakemake-tee', 'seal', plain / 'data', 'data', folder=project):.1f}", flush=True)
    call = ["snakemake", "--forceall", "--cores", "2", "--config", f"samples={INPUTS}"]
    print(f"  plain: {timed(*call, folder=plain):.1f}", flush=True)
    expected = (plain / "calls.vcf").read_text()
    records = sum(not line.startswith("#") for line in expected.splitlines())
    for name in PROFILES:
        print(f"  {name}: {timed(*call, '--profile', name, folder=project):.1f}", flush=True)
        if not records or run("snakemake-tee", "unseal", "calls.vcf", "-", folder=project) != expected:
            sys.exit(f"MISS {name}: the calls are empty, or differ from the plain run's")
        print(f"met  {name}: the same bytes as the plain run, with {records} variants", flush=True)


with workspace() as folder:
    if JOBS:
        planning(folder)
    if INPUTS:
        joint_call(folder)
