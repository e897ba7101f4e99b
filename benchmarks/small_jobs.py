"""What a trivial confidential job costs beyond plain Snakemake, over 200 jobs on one core."""

import sys

from harness import REPEATS, medians, new_project, run, timed, verdict, workspace

JOBS = 200
BARS_MS = {"sandbox": 50, "gramine-direct": 300}
SNAKEFILE = f"""
rule all:
    input: expand("out/{{n}}", n=range({JOBS}))
rule copy:
    input: "data"
    output: "out/{{n}}"
    shell: "head {{input}} > {{output}}"
"""
profiles = sys.argv[1:] or ["sandbox"]

with workspace() as root:
    for name in ("plain", *profiles):
        (root / name).mkdir()
        (root / name / "Snakefile").write_text(SNAKEFILE)
    (root / "plain/data").write_text("ACGT\n")
    for profile in profiles:
        run("snakemake-tee", "seal", root / "plain/data", "data", folder=new_project(root / profile))

    def whole_run(name: str) -> float:
        how = [] if name == "plain" else ["--profile", name]
        # The default limit on jobs a second would hide the cost, and the default scheduler would swamp it.
        pace = ["--cores", "1", "--scheduler", "greedy", "--max-jobs-per-timespan", "100000/1s"]
        return timed("snakemake", "--forceall", *pace, *how, folder=root / name)

    times = medians(
        {name: lambda name=name: whole_run(name) for name in ("plain", *profiles)}, repeats=min(REPEATS, 3)
    )
    for profile in profiles:
        verdict(
            f"{profile}, ms a job", (times[profile] - times["plain"]) / JOBS * 1000, at_most=BARS_MS[profile]
        )
