"""Costs that could grow with a project: very many small files, and one result among very many steps."""

import os
import shutil
from pathlib import Path

from harness import medians, new_project, run, timed, verdict, workspace

FILES, FEW, MANY = 20_000, 50, int(os.environ.get("STEPS", 5000))
SNAKEFILE = """
rule all:
    input: expand("out/{n}", n=range(config["steps"]))
rule copy:
    input: "data"
    output: "out/{n}"
    shell: "head {input} > {output}"
"""
PACE = ["--profile", "sandbox", "--scheduler", "greedy", "--max-jobs-per-timespan", "100000/1s"]


def small_files(root: Path) -> None:
    plain, project = root / "plain", new_project(root / "small")
    for number in range(FILES):
        path = plain / str(number // 1000) / str(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("ACGT" * 25)
    run("snakemake-tee", "seal", plain, "data", folder=project)

    def afresh(*command: str | Path) -> float:
        """Into a new project. Nothing is deleted meanwhile, since that slows the next files on ext4."""
        folder = new_project(root / f"trial-{len(list(root.iterdir()))}")
        return timed(*command, folder / "data", folder=project if "unseal" in command else folder)

    times = medians(
        {
            "cp -r": lambda: afresh("cp", "-r", plain),
            "seal": lambda: afresh("snakemake-tee", "seal", plain),
            "unseal": lambda: afresh("snakemake-tee", "unseal", "data"),
        }
    )
    for verb in ("seal", "unseal"):
        verdict(f"{verb} of {FILES:,} small files, times cp -r", times[verb] / times["cp -r"], at_most=3)


def with_steps(root: Path, steps: int) -> Path:
    project = new_project(root / f"steps-{steps}")
    (root / "data").write_text("ACGT\n")
    run("snakemake-tee", "seal", root / "data", "data", folder=project)
    (project / "Snakefile").write_text(SNAKEFILE)
    run("snakemake", *PACE, "--config", f"steps={steps}", folder=project)
    shutil.rmtree(project / ".snakemake")
    return project


def one_result(root: Path) -> None:
    few, many = with_steps(root, FEW), with_steps(root, MANY)
    command = ("snakemake-tee", "unseal", "out/7", "-")
    times = medians(
        {"few": lambda: timed(*command, folder=few), "many": lambda: timed(*command, folder=many)}
    )
    what = f"unseal of one result among {MANY:,} steps, times as long as among {FEW}"
    verdict(what, times["many"] / times["few"], at_most=1.3)


with workspace() as root:
    small_files(root)
    one_result(root)
