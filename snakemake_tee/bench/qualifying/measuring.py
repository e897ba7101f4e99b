"""Runs every load on both sides, in shuffled rounds, with `perf` counting where it can."""

import random
import shutil
import subprocess
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from snakemake_tee.backends import probes
from snakemake_tee.backends.probes import free_memory
from snakemake_tee.bench.qualifying.results import INSIDE, OUTSIDE, STRESS, Results, describe_machine
from snakemake_tee.bench.qualifying.scratch_project import INPUTS, Load, ScratchProject
from snakemake_tee.node.slurm import allocation

EVENTS = ("dTLB-load-misses", "page-faults")


class Counters:
    def __init__(self, file: Path) -> None:
        self._file = file
        self.obstacle: str | None = None
        self.prefix = ["perf", "stat", "-x", ";", "-e", ",".join(EVENTS), "-o", str(file), "--"]
        """Put before a command, it counts for all the command's processes."""
        if not shutil.which("perf"):
            self.obstacle = "perf is not installed"
        elif subprocess.run([*self.prefix, "true"], capture_output=True).returncode:
            self.obstacle = "perf does not work for this user; see kernel.perf_event_paranoid"
        if self.obstacle:
            self.prefix = []

    def read(self) -> dict[str, int]:
        """The last command's counts, without the events that this processor or hypervisor lacks."""
        counts: dict[str, int] = {}
        for line in self._file.read_text().splitlines() if self.prefix else ():
            count, *fields = line.split(";")
            # perf adds to a name: `page-faults:u`, or `cpu_core/dTLB-load-misses/` for each kind of core.
            for event in EVENTS:
                if count.isdecimal() and event in fields[1]:
                    counts[event] = counts.get(event, 0) + int(count)
        return counts


SAMPLE_MS = 50
FILE_MB = 32
# Stands in where the kernel reports no EPC.
NOMINAL_EPC_MB = 128
WORKING_SETS = {"below": 0.5, "at": 1, "above": 1.5}
_PROGRAM_MB = 32
_STRESS_MB_PER_THREAD = 16


def measure(
    bench: ScratchProject,
    rounds: int,
    epc_mb: int | None,
    stress_seconds: int | None,
    say: Callable[[str], None],
) -> Results:
    results = Results(
        measured=datetime.now(UTC),
        backend=bench.backend.model.name,
        hardware=bench.backend.model.hardware,
        epc_mb=epc_mb or (bench.backend.model.hardware and probes.epc_mb()) or NOMINAL_EPC_MB,
        machine=describe_machine(probes.epc_mb()),
    )
    counters = Counters(bench.folder / "counts")
    if counters.obstacle:
        results.skipped["TLB misses and page faults"] = counters.obstacle
    loads = {"": Load(("basics", SAMPLE_MS, *INPUTS), _PROGRAM_MB), **_memory_loads(results)}
    jobs = [(working_set, side) for working_set in loads for side in (OUTSIDE, INSIDE)]
    for number in range(1, rounds + 1):
        say(f"Round {number} of {rounds}")
        for working_set, side in random.sample(jobs, len(jobs)):
            timings, record = bench.run(loads[working_set], side, counters.prefix if working_set else ())
            for kernel, nanoseconds in timings:
                results.add(f"{kernel} {working_set}".strip(), side, nanoseconds)
            for event, count in counters.read().items() if working_set else ():
                results.events.setdefault(working_set, {}).setdefault(side, {}).setdefault(event, []).append(
                    count
                )
            # The LibOS's version, or how the sandbox holds files. A measurement differs for every job.
            details = record.backend_details.items()
            results.machine |= {
                n: value for n, value in details if isinstance(value, str) and n != "mrenclave"
            }
    if stress_seconds:
        say(f"Holding the load on {allocation.cpus()} CPUs for {stress_seconds} s")
        _stress(bench, stress_seconds, results)
    return results


def _memory_loads(results: Results) -> dict[str, Load]:
    loads, free_mb = {}, free_memory() >> 20
    for name, share in WORKING_SETS.items():
        size = max(1, round(share * results.epc_mb))
        if size > 0.8 * free_mb:
            reason = f"it needs {size} MiB, and {free_mb} MiB are free; --epc-mb makes the sets smaller"
            results.skipped[f"the working set {name} the EPC size"] = reason
        else:
            loads[name] = Load(("memory", SAMPLE_MS, size), size + _PROGRAM_MB)
    return loads


def _stress(bench: ScratchProject, seconds: int, results: Results) -> None:
    threads = allocation.cpus()
    load = Load((STRESS, 1000 * seconds, threads), _PROGRAM_MB + _STRESS_MB_PER_THREAD * threads, threads)
    for name, value in bench.run(load, INSIDE)[0]:
        if name == STRESS:
            results.add(STRESS, INSIDE, value)
        else:
            results.wrong_results = int(value)
