"""What a remote broker on a local folder adds to a job, and how `verify` grows."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from harness import medians, new_project, run, timed, verdict, workspace

TESTS = Path(__file__).resolve().parent.parent / "tests/support"
sys.path.insert(0, str(TESTS))
from minting import Authority  # noqa: E402

# Minting in process stands in for the processor; a program for each quote would swamp the measurement.
SNAKEFILE = """
import sys
sys.path.insert(0, {tests!r})
from minting import Authority
from snakemake_tee.node.step import Step
authority = Authority({authority!r})
Step._with_test_quote = lambda step, evidence, _: evidence.model_copy(
    update=dict(quote=authority.quote(step._measure(), evidence.report_data).hex())
)
rule all:
    input: expand("out/{{n}}", n=range(int(config["jobs"])))
rule copy:
    input: "data"
    output: "out/{{n}}"
    shell: "head {{input}} > {{output}}"
"""
PACE = ["--profile", "sandbox", "--scheduler", "greedy", "--max-jobs-per-timespan", "100000/1s"]
REMOTE = ["--tee-broker", "remote", "--tee-insecure-quote-command", "minted"]

with workspace() as root:
    owner, cluster, authority = new_project(root / "owner"), root / "cluster", Authority(root / "authority")
    (root / "data").write_text("ACGT\n")
    run("snakemake-tee", "seal", root / "data", "data", folder=owner)
    (owner / "Snakefile").write_text(SNAKEFILE.format(tests=str(TESTS), authority=str(authority.folder)))
    (owner / "tee.yaml").write_text(json.dumps({"attestation": authority.settings}))
    shutil.copytree(owner, cluster)
    shutil.copytree(owner, root / "local")
    run("snakemake-tee", "lock", "--config", "jobs=1", folder=cluster)
    shutil.copy(cluster / "tee.lock", owner)

    def served(jobs: int, *options: str) -> float:
        run("snakemake-tee", "approve", "--yes", "--config", f"jobs={jobs}", folder=owner)
        with subprocess.Popen(
            ["snakemake-tee", "broker", cluster], cwd=owner, stdout=subprocess.PIPE
        ) as broker:
            try:
                next(line for line in broker.stdout if b"serving" in line)
                with subprocess.Popen(["cat"], stdin=broker.stdout, stdout=subprocess.DEVNULL):
                    try:
                        return timed(
                            "snakemake", *PACE, *REMOTE, *options, "--config", f"jobs={jobs}", folder=cluster
                        )
                    finally:
                        broker.send_signal(signal.SIGINT)
            finally:
                broker.terminate()

    def verifying(label: str) -> float:
        return medians({label: lambda: timed("snakemake-tee", "verify", cluster, folder=owner)}, 3)[label]

    remote = served(250, "-c1")
    local = timed("snakemake", *PACE, "-c1", "--config", "jobs=250", folder=root / "local")
    verdict("remote key release, ms a job more than in process", (remote - local) / 250 * 1000, at_most=100)
    few = verifying("verify 250 jobs")
    served(1000, "-c4")
    many = verifying("verify 1,000 jobs")
    verdict("verify 1,000 jobs, s", many, at_most=10)
    verdict("verify, times as long for 4 times the jobs", many / few, at_most=4)
    for path in (cluster / "out").iterdir():
        with path.open("r+b") as file:
            file.truncate(10 << 30)
    print(f"with files padded to 10 GiB it takes {verifying('verify large files') / many:.2f} times as long")
