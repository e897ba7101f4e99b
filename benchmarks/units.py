"""What fusing saves on chains of 10 trivial jobs, and what a stream of 10 GiB takes of memory and disk."""

import resource
import sys
import time
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL

import psutil
from harness import GIB, medians, new_project, run, timed, verdict, workspace

CHAINS, LENGTH, STREAM_GIB, MOST_FILE_MIB = 10, 10, 10, 16
# The runner's shell has its own `cat`, so only `head` starts a process.
CHAIN = f"""
rule all:
    input: expand("{{n}}/{LENGTH}", n=range({CHAINS}))
for step in range(1, {LENGTH + 1}):
    rule:
        input: f"{{{{n}}}}/{{step - 1}}" if step > 1 else "data"
        output: (str if step == {LENGTH} else temp)(f"{{{{n}}}}/{{step}}")
        shell: config["tool"] + " {{input}} > {{output}}"
"""
STREAM = """
rule count:
    input: "stream"
    output: "size"
    shell: "wc -c < {input} > {output}"
rule write:
    input: "data"
    output: pipe("stream")
    shell: "dd if=/dev/zero bs=1M count={config[size]} iflag=count_bytes > {output}"
"""
# The default limit on jobs a second would hide the cost, and the default scheduler would swamp it.
PACE = ["--forceall", "--cores", "1", "--scheduler", "greedy", "--max-jobs-per-timespan", "100000/1s"]


def with_peak_memory(command: list[str], folder: Path) -> tuple[float, float]:
    """Its seconds, and the most MiB that all its processes had resident, sampled five times a second."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(command, cwd=folder, stdout=DEVNULL, stderr=DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(True))))
        time.sleep(0.2)
    assert process.returncode == 0
    return time.perf_counter() - began, peak / (1 << 20)


for profile in sys.argv[1:] or ["sandbox"]:
    with workspace() as root:
        plain, sealed = root / "plain", new_project(root / "sealed")
        plain.mkdir()
        (plain / "data").write_text("ACGT\n")
        run("snakemake-tee", "seal", plain / "data", "data", folder=sealed)
        for project in (plain, sealed):
            (project / "Snakefile").write_text(CHAIN)
        ways = {"plain": [], "apart": ["--profile", profile], "fused": ["--profile", profile, "--tee-fuse"]}

        for tool in ("head", "cat"):
            commands = {
                way: ["snakemake", *PACE, *how, "--config", f"tool={tool}"] for way, how in ways.items()
            }
            folders = {way: sealed if how else plain for way, how in ways.items()}
            times = medians({w: lambda c=commands[w], f=folders[w]: timed(*c, folder=f) for w in ways})
            apart, fused = ((times[way] - times["plain"]) / CHAINS for way in ("apart", "fused"))
            print(f"  a chain of `{tool}` adds {apart:.3f} s apart, and {fused:.3f} s fused")
            if profile == "gramine-direct":
                verdict(f"{profile}, `{tool}`, fused against apart", fused / apart, at_most=1 / 3)

        (sealed / "Snakefile").write_text(STREAM)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (MOST_FILE_MIB << 20, limits[1]))
        peaks = []
        for size in (1, STREAM_GIB):
            command = ["snakemake", "--forceall", "-c2", *ways["apart"], "--config", f"size={size * GIB}"]
            seconds, peak = with_peak_memory(command, sealed)
            assert int(run("snakemake-tee", "unseal", "size", "-", folder=sealed)) == size * GIB
            print(f"  {size} GiB streamed in {seconds:.1f} s, with no file above {MOST_FILE_MIB} MiB")
            peaks.append(peak)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        print(f"  the run's processes took {peaks[0]:.0f} and {peaks[1]:.0f} MiB")
        verdict(f"{profile}, MiB more for {STREAM_GIB} GiB than for 1", peaks[1] - peaks[0], at_most=10)
