"""Pipelines of tools that read and write in small pieces, against the same under plain Snakemake."""

import json
import sys
from functools import partial

from harness import medians, new_project, run, timed, workspace

LINES = 20_000_000
COMMANDS = {
    "awk": "awk '{print $1, NR}' in | sed s/1/x/ | cksum",
    "line by line": "grep --line-buffered 77 in | cksum",
    "python": "python3 -c 'import sys\nfor line in open(\"in\"): sys.stdout.write(line)' | cut -c2- | cksum",
}
SNAKEFILE = """
rule:
    input: "in"
    output: "out"
    params: command=lambda _: config["command"]
    shell: "unset PYTHONUNBUFFERED; {params.command} > {output}"
"""

for profile in sys.argv[1:] or ["sandbox"]:
    with workspace() as root:
        plain, sealed = root / "plain", new_project(root / "sealed")
        plain.mkdir()
        (plain / "in").write_text(run("seq", str(LINES), folder=root))
        run("snakemake-tee", "seal", plain / "in", "in", folder=sealed)
        for project in (plain, sealed):
            (project / "Snakefile").write_text(SNAKEFILE)

        for name, command in COMMANDS.items():
            (root / "config.json").write_text(json.dumps({"command": command}))
            start = ("snakemake", "--forceall", "--cores", "all", "--configfile", root / "config.json")
            ours = partial(timed, *start, "--profile", profile, folder=sealed)
            times = medians({"plain": partial(timed, *start, folder=plain), profile: ours})
            assert run("snakemake-tee", "unseal", "out", "-", folder=sealed) == (plain / "out").read_text()
            print(f"{profile}, {name}, times plain Snakemake: {times[profile] / times['plain']:.2f}")
