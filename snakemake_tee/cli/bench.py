"""`doctor --bench`."""

from argparse import Namespace
from collections.abc import Sequence
from statistics import median

from snakemake_tee.backends import DEFAULT
from snakemake_tee.bench.qualifying import comparing, measuring
from snakemake_tee.bench.qualifying.comparing import Regression
from snakemake_tee.bench.qualifying.measuring import EVENTS
from snakemake_tee.bench.qualifying.results import INSIDE, OUTSIDE, STRESS, Results
from snakemake_tee.bench.qualifying.scratch_project import scratch_project
from snakemake_tee.cli import terminal
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.text import count, printable

ROUNDS, TOLERANCE_PERCENT = 7, 25
_RATE = "MiB/s"
_NANOSECONDS_IN = {"ns": 1, "us": 1e3, "ms": 1e6}
_KERNELS = {
    "integer": ("CPU: integer chain", "us"),
    "float": ("CPU: matrix product", "us"),
    "alignment": ("CPU: local alignment", "us"),
    "getppid": ("system call: getppid", "ns"),
    "yield": ("system call: sched_yield", "ns"),
    "spawn": ("process start", "ms"),
    "read": ("file: sequential read", _RATE),
    "write": ("file: sequential write", _RATE),
    "random-read": ("file: random 4 KiB read", "us"),
    "random-write": ("file: random 4 KiB write", "us"),
    **{
        f"{kernel} {size}": (f"memory {size} EPC size: {title}", unit)
        for size in measuring.WORKING_SETS
        for kernel, title, unit in (
            ("touch", "first write", _RATE),
            ("scan", "sequential read", _RATE),
            ("hop", "random read", "ns"),
        )
    },
}


def run(options: Namespace) -> None:
    baseline = _baseline(options)
    if options.save and options.save.exists():
        _check_replaceable(options)
    epc_mb = baseline.epc_mb if baseline else options.epc_mb
    settings = options.rounds or ROUNDS, epc_mb, options.duration
    tolerance = (TOLERANCE_PERCENT if options.tolerance is None else options.tolerance) / 100
    backend = baseline.backend if baseline else options.profile or DEFAULT

    with scratch_project(backend, measuring.FILE_MB) as bench:
        results = measuring.measure(bench, *settings, terminal.note)
        found = comparing.regressions(baseline, results, tolerance) if baseline else []
        if baseline and found and not results.wrong_results:
            terminal.note(f"{count(len(found), 'measurement')} fell behind. Measuring again, to be sure.")
            results = measuring.measure(bench, *settings, terminal.note)
            found = comparing.confirmed(found, comparing.regressions(baseline, results, tolerance))

    _show(results)
    if results.wrong_results:
        raise TeeError(
            f"{results.wrong_results} computations gave a wrong result under load",
            "Take this node out of service, and test its processors and memory.",
        )
    if baseline:
        _judge(baseline, results, found)
    if options.save:
        results.write(options.save)
        print(f"Saved the baseline {options.save}.")


def _baseline(options: Namespace) -> Results | None:
    if not options.compare:
        return None
    baseline = Results.read(options.compare)
    for option, given, saved in (
        ("--profile", options.profile, baseline.backend),
        ("--epc-mb", options.epc_mb, baseline.epc_mb),
    ):
        if given not in (None, saved):
            raise TeeError(
                printable(f"{options.compare} was measured with {option} {saved}, and not {given}"),
                f"Leave out {option}, or save another baseline.",
            )
    return baseline


def _check_replaceable(options: Namespace) -> None:
    try:
        Results.read(options.save)
    except TeeError:
        raise TeeError(f"{options.save} exists, and is not a baseline", "Name another file.") from None


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def _cells(samples: Sequence[float], unit: str) -> tuple[str, str]:
    middle = median(samples)
    value = 1e9 / middle if unit == _RATE else middle / _NANOSECONDS_IN[unit]
    return _figure(value), f"{median(abs(sample / middle - 1) for sample in samples):.0%}"


def _show(results: Results) -> None:
    protection = "on SGX hardware" if results.hardware else "which no hardware protects"
    print(f"Inside is {results.backend}, {protection}. Outside is the same program on plain files.")
    print("; ".join(f"{name}: {value}" for name, value in results.machine.items()) + "\n")
    figures = ["outside", "noise", "inside", "noise", "slowdown"]
    rows = (
        [
            *(title, unit, *_cells(sides[OUTSIDE], unit), *_cells(sides[INSIDE], unit)),
            f"{median(sides[INSIDE]) / median(sides[OUTSIDE]):.2f}",
        ]
        for kernel, (title, unit) in _KERNELS.items()
        if (sides := results.nanoseconds.get(kernel))
    )
    terminal.table(["measurement", "unit", *figures], rows, figures)
    sizes = ", ".join(f"{share:g}" for share in measuring.WORKING_SETS.values())
    print("\nFigures are medians, and noise is the median deviation from them.")
    nominal = "" if results.hardware else ", a nominal size: no EPC is in use"
    print(f"The working sets are {sizes} times {results.epc_mb} MiB{nominal}.")
    _show_events(results)
    if windows := results.nanoseconds.get(STRESS, {}).get(INSIDE):
        rates = " ".join(f"{1e9 / nanoseconds:.0f}" for nanoseconds in windows)
        print(f"\nUnder stress, units of work a second in each tenth of the time: {rates}")
        print(f"The slowest tenth ran at {min(windows) / max(windows):.0%} of the fastest.", end=" ")
        print(f"{count(results.wrong_results, 'result')} came out wrong.")
    for what, why in results.skipped.items():
        print(f"Skipped {what}: {why}.")


def _show_events(results: Results) -> None:
    if not results.events:
        return
    print("\nCounted by perf over each whole job; - is an event that this machine does not offer.")
    rows = (
        [f"{size} EPC size", side, *(f"{median(counts[e]):.0f}" if e in counts else "-" for e in EVENTS)]
        for size in measuring.WORKING_SETS
        for side in (OUTSIDE, INSIDE)
        if (counts := results.events.get(size, {}).get(side))
    )
    terminal.table(["working set", "side", *EVENTS], rows, EVENTS)


def _judge(baseline: Results, results: Results, found: Sequence[Regression]) -> None:
    print(f"\nAgainst the baseline of {baseline.measured:%Y-%m-%d}:")
    for change in comparing.changes(baseline, results):
        terminal.show(f"  changed: {change}")
    for one in found:
        title = _KERNELS[one.kernel][0] if one.kernel in _KERNELS else one.kernel
        finding = f"takes {one.ratio:.2f} times as long" if one.ratio else "could not be measured"
        terminal.show(f"  REGRESSED: {title}, {one.side}, {finding}")
    if found:
        raise TeeError(
            f"this node has regressed in {count(len(found), 'measurement')}",
            "If outside is slower too, look for load or throttling; if not, at the LibOS and microcode.",
        )
    print("  Nothing is slower beyond the noise.")
