"""Under gramine-direct: tools' own reads and writes against stock Gramine, and the layer's memory."""

import json
import shlex
import shutil
import sys
import tomllib

import tomli_w
from harness import GIB, REPEATS, medians, new_project, random_file, run, timed, verdict, workspace

from snakemake_tee.backends.gramine.installation import find_gramine
from snakemake_tee.core.resources import data_folder

if not shutil.which("gramine-direct"):
    print("skipped: Gramine is not installed")
    sys.exit()

# Each with its input. Uncompressed BAM, since compression would hide the cost of files.
TOOLS = {
    "cksum": ("big", "cksum big"),
    "dd": ("big", "dd if=big of=copy bs=1M"),
    "samtools": ("big.bam", "samtools view -u -o copy big.bam"),
    "larger": ("larger", "dd if=larger of=copy bs=1M"),
}
RULE = """
rule {name}:
    input: "{source}"
    output: "{name}.done"
    shell: "{command}; rm -f copy; : > {{output}}"
"""
READ = f"r\t4\t*\t0\t0\t*\t*\t0\t0\t{'ACGT' * 2500}\t{'I' * 10000}\n"

with workspace() as root:
    project, gramine = new_project(root / "project"), find_gramine(sgx=False)
    rules = (
        RULE.format(name=name, source=source, command=command) for name, (source, command) in TOOLS.items()
    )
    (project / "Snakefile").write_text("".join(rules))
    with (root / "big.sam").open("w") as reads:
        reads.writelines([READ] * (GIB // 15_000))
    run("samtools", "view", "-u", "-o", "big.bam", "big.sam", folder=root)
    for source in (random_file(root / "big", 1), random_file(root / "larger", 4), root / "big.bam"):
        run("snakemake-tee", "seal", source, ".", folder=project)
        source.unlink()

    def record(name: str) -> dict:
        run("snakemake", "--profile", "gramine-direct", "--force", name, folder=project)
        return json.loads(run("snakemake-tee", "report", "--json", "--all", "--no-verify", folder=project))[
            -1
        ]

    def stock(name: str) -> float:
        source, command = TOOLS[name]
        (root / "key").unlink(missing_ok=True)
        run("snakemake-tee", "keys", "export", source, "-o", root / "key", folder=project)
        manifest, argv = (
            tomllib.loads((data_folder("manifests") / "gramine.toml").read_text()),
            shlex.split(command),
        )
        manifest["libos"] = {"entrypoint": f"/usr/bin/{argv[0]}"}
        manifest["loader"] |= {
            "entrypoint": {"uri": f"file:{gramine.libsysdb}"},
            "argv": argv,
            "env": {"LD_LIBRARY_PATH": "/lib:/usr/lib/x86_64-linux-gnu"},
        }
        manifest["fs"] |= {
            "start_dir": "/data",
            "insecure__keys": {"default": (root / "key").read_bytes().hex()},
            "mounts": [
                {"path": "/lib", "uri": f"file:{gramine.runtime_folder}"},
                {"path": "/usr", "uri": "file:/usr"},
                {"path": "/data", "uri": "file:.", "type": "encrypted"},
            ],
        }
        manifest["sgx"]["allowed_files"] = ["file:/usr/", f"file:{gramine.runtime_folder}/"]
        (root / "stock.manifest").write_text(tomli_w.dumps(manifest))
        seconds = timed("gramine-direct", root / "stock", folder=project)
        (project / "copy").unlink(missing_ok=True)
        return seconds

    for name in ("cksum", "dd", "samtools"):
        trials = {
            "ours": lambda name=name: record(name)["seconds"]["run"],
            "stock": lambda name=name: stock(name),
        }
        times = medians(trials, min(REPEATS, 3))
        verdict(f"{name}, times as fast as stock Gramine", times["stock"] / times["ours"], at_least=6)
    small, large = (record(name)["peak_memory_bytes"] / (1 << 20) for name in ("dd", "larger"))
    verdict(f"MiB of memory for 4 GiB, beyond the {small:.0f} for 1 GiB", large - small, at_most=1)
