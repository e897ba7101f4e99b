"""Times Bowtie2 over threads, backends and EDMM. Run it again to resume. Other options go to the sweep."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

SNAKEFILE = Path(__file__).resolve().with_name("Snakefile")
# The @PG line holds the command, and so the threads.
WITHOUT_COMMAND = "grep -v ^@PG"


class Setting(NamedTuple):
    reads: list[int]
    bases: int
    threads: str
    repeats: int


FULL = Setting(reads=[10_000, 3_000_000], bases=5_000_000, threads="1,2,4,8,16,32", repeats=10)
SMALL = Setting(reads=[10_000], bases=100_000, threads="1,2", repeats=3)


def prepare(*command: str | Path, folder: Path) -> None:
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(done.stdout)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--small", action="store_true", help="a setting that fits two cores")
    parser.add_argument("--reads", type=int, nargs="+", metavar="N", help="other numbers of reads")
    parser.add_argument("--reference", type=Path, metavar="FASTA", help="in place of a random genome")
    parser.add_argument("--folder", type=Path, help="where to work; by default `full` or `small`, here")
    options, sweep_options = parser.parse_known_args()
    setting = SMALL if options.small else FULL
    if missing := [tool for tool in ("snakemake-tee", "bowtie2", "wgsim") if not shutil.which(tool)]:
        sys.exit(f"Put {' and '.join(missing)} on PATH. Debian has wgsim in its samtools package.")
    if min(counts := options.reads or setting.reads) < 1:
        parser.error("--reads takes numbers from 1 up")

    folder = (options.folder or Path("small" if options.small else "full")).resolve()
    public, project = folder / "public", folder / "project"
    for place in (public, project):
        place.mkdir(parents=True, exist_ok=True)
    # The study's key guards only simulated reads, and is kept apart from the user's own.
    os.environ["XDG_CONFIG_HOME"] = str(folder / "settings")
    genome = f"reference={options.reference.resolve()}" if options.reference else f"bases={setting.bases}"
    workflow = ["--snakefile", str(SNAKEFILE), "--config", genome]

    print(f"Preparing the index and the reads in {folder}", file=sys.stderr)
    reads = [f"reads/{count}.fq" for count in counts]
    prepare("snakemake", "index", *reads, "--cores", "all", "--rerun-incomplete", *workflow, folder=public)
    prepare("snakemake-tee", "init", folder=project)
    prepare("snakemake-tee", "seal", *(public / name for name in reads), "reads/", folder=project)
    shutil.copytree(public / "index", project / "index", dirs_exist_ok=True)

    status = 0
    for count in counts:
        print(f"\n== {count:,} reads ==", file=sys.stderr)
        grid = ["--threads", setting.threads, "--repeats", str(setting.repeats), "--edmm", "on,off"]
        sweep = [
            "snakemake-tee",
            "sweep",
            "align",
            "--public",
            str(public),
            "--filter",
            WITHOUT_COMMAND,
            *grid,
        ]
        target = ["--", f"aligned/{count}.sam", *workflow]
        status = subprocess.run([*sweep, *sweep_options, *target], cwd=project).returncode or status
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
