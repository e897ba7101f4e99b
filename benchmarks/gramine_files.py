"""Under gramine-direct: copying 1 GiB against stock Gramine, and the cost of a 4 GB public index."""

import os
import shutil
import sys
import tomllib

import tomli_w
from harness import medians, new_project, random_file, run, timed, verdict, workspace

from snakemake_tee.backends.gramine.installation import find_gramine
from snakemake_tee.core.resources import data_folder

if not shutil.which("gramine-direct"):
    print("skipped: Gramine is not installed")
    sys.exit()

SNAKEFILE = """
rule copy:
    input: "big"
    output: "copy"
    shell: "cat {input} > {output}"
rule without_index:
    input: "small"
    output: "a"
    shell: "head small > a"
rule index_beside:
    input: "small", "ref/genome.fa"
    output: "b"
    shell: "head {input} > b"
rule index_declared:
    input: "small", "ref/genome.fa.bwt"
    output: "c"
    shell: "head small > c"
"""

with workspace() as root:
    project, gramine = new_project(root / "project"), find_gramine(sgx=False)
    (project / "Snakefile").write_text(SNAKEFILE)
    (root / "small").write_text("ACGT\n")
    run("snakemake-tee", "seal", random_file(root / "big", 1), root / "small", ".", folder=project)
    run("snakemake-tee", "keys", "export", "big", "-o", root / "key", folder=project)
    (project / "ref").mkdir()
    (project / "ref/genome.fa").write_text("ACGT\n")
    (project / "ref/genome.fa.bwt").touch()
    os.truncate(project / "ref/genome.fa.bwt", 4_000_000_000)

    stock = tomllib.loads((data_folder("manifests") / "gramine.toml").read_text())
    stock["libos"] = {"entrypoint": "/usr/bin/bash"}
    stock["loader"] |= {
        "entrypoint": {"uri": f"file:{gramine.libsysdb}"},
        "argv": ["bash", "-c", "cat /data/big > /data/copy"],
        "env": {"LD_LIBRARY_PATH": "/lib:/usr/lib/x86_64-linux-gnu", "PATH": "/usr/bin"},
    }
    stock["fs"] |= {
        "insecure__keys": {"default": (root / "key").read_bytes().hex()},
        "mounts": [
            {"path": "/lib", "uri": f"file:{gramine.runtime_folder}"},
            {"path": "/usr", "uri": "file:/usr"},
            {"path": "/data", "uri": "file:.", "type": "encrypted"},
        ],
    }
    stock["sgx"]["allowed_files"] = ["file:/usr/", f"file:{gramine.runtime_folder}/"]
    (root / "stock.manifest").write_text(tomli_w.dumps(stock))

    def ours(target: str) -> float:
        return timed("snakemake", "--profile", "gramine-direct", "--force", target, folder=project)

    def theirs() -> float:
        (project / "copy").unlink(missing_ok=True)
        seconds = timed("gramine-direct", root / "stock", folder=project)
        assert (project / "copy").stat().st_size == (project / "big").stat().st_size
        return seconds

    times = medians({"the whole run": lambda: ours("copy"), "stock bash": theirs}, repeats=1)
    verdict("cat, times as fast as stock Gramine", times["stock bash"] / times["the whole run"], at_least=2)
    times = medians({"no index": lambda: ours("a"), "index not used": lambda: ours("b")}, repeats=1)
    print(f"an undeclared, unused 4 GB index costs {times['index not used'] - times['no index']:.2f} s a job")
    print(f"a declared 4 GB index costs {ours('c') - times['no index']:.1f} s a job")
