"""`seal` and `unseal` of 1 GiB, against age. Each time includes the start of the command."""

from pathlib import Path

from harness import medians, new_project, random_file, run, timed, verdict, workspace

with workspace() as root:
    project, plain = new_project(root / "project"), random_file(root / "plain", 1)
    identity = root / "age.key"
    run("age-keygen", "-o", identity, folder=root)

    def afresh(output: Path, *command: str | Path) -> float:
        output.unlink(missing_ok=True)
        return timed(*command, folder=project)

    sealed, aged, opened = project / "sealed", root / "aged", root / "opened"
    times = medians(
        {
            "seal": lambda: afresh(sealed, "snakemake-tee", "seal", plain, sealed),
            "age": lambda: afresh(aged, "age", "-e", "-i", identity, "-o", aged, plain),
        }
    )
    verdict("seal, times as fast as age", times["age"] / times["seal"], at_least=2)
    times = medians(
        {
            "unseal": lambda: afresh(opened, "snakemake-tee", "unseal", sealed, opened),
            "age -d": lambda: afresh(opened, "age", "-d", "-i", identity, "-o", opened, aged),
        }
    )
    verdict("unseal, times as fast as age", times["age -d"] / times["unseal"], at_least=2)
