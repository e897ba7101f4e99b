"""Threads, memory and EDMM for each rule, from what was measured and nothing else."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import median

from snakemake_tee.core import text
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.sizing import Commitment, EnclaveSettings, size_enclave
from snakemake_tee.report.steps import Key, RecordedStep, backends_of, grouped
from snakemake_tee.report.summary import least, most

WORTHWHILE = 1.1
"""A smaller gain is taken for noise, or as not worth the cores."""
MEMORY_MARGIN, MEMORY_STEP_MB = 1.5, 256
SHORTEST_TELLING_SECONDS = 10
STARTUP, SLOWER = "start-up dominates", "slower with more threads"
OUTGROWS_EPC, OUTGROWS_ENCLAVE = "outgrows the EPC", "outgrows its enclave"


@dataclass
class Advice:
    """None leaves a setting as the workflow has it."""

    rule: str
    backends: str
    steps: int
    threads: int | None = None
    mem_mb: int | None = None
    edmm: bool | None = None
    processes: int | None = None
    total_mb: int | None = None
    """What all of a job's enclaves will take, with this advice."""
    flags: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)

    def flag(self, flag: str, reason: str) -> None:
        self.flags.append(flag)
        self.reasons.append(reason)


def advise(
    steps: Sequence[RecordedStep], backend: str | None, policy: Policy, epc_mib: float | None
) -> list[Advice]:
    """For `backend`, or else the one that ran last. Other backends' steps tell only of memory."""
    confidential = [step for step in steps if step.record.confidential]
    known = dict.fromkeys(step.backend for step in reversed(confidential) if step.succeeded)
    backend = backend or next(iter(known), None)
    if backend not in known:
        raise TeeError(
            f"no advice: no confidential step succeeded{f' under {backend}' if backend else ''}",
            f"Choose one of: {', '.join(known)}." if known else "Run the workflow first.",
        )
    advised = []
    for rule, everywhere in grouped(confidential, lambda step: step.rule).items():
        done = [step for step in everywhere if step.backend == backend and step.succeeded]
        if not done:
            continue
        advice = Advice(rule, backends_of(done), len(done))
        _edmm(advice, done, policy.enclave_of(rule).edmm)
        if advice.edmm is not None:
            done = [step for step in done if step.edmm == advice.edmm]
        _threads(advice, done)
        chosen = [step for step in done if step.threads == advice.threads] or done
        threads = advice.threads or max(step.threads for step in done)
        peak = _memory(advice, everywhere, done, threads)
        if advice.mem_mb and policy.enclave_of(rule).size_mb:
            advice.reasons.append("tee.yaml fixes the enclave's size, so `mem_mb` does not change it.")
        if any((step.reserved_mib or 0) > (step.enclave_mib or math.inf) for step in chosen):
            advice.flag(OUTGROWS_ENCLAVE, "A process exceeded the enclave's size, which SGX would not allow.")
        _startup(advice, chosen)
        _total(advice, done, threads, policy.enclave_of(rule))
        _epc(advice, chosen, peak, epc_mib or least(step.epc_mib for step in done))
        advised.append(advice)
    return advised


@dataclass(frozen=True)
class _Trial:
    """Two settings, over the jobs that ran with both."""

    gain: float
    beyond_noise: bool
    some_job_lost: bool

    @property
    def won(self) -> bool:
        return self.gain >= WORTHWHILE and self.beyond_noise and not self.some_job_lost


def _trial(
    old: Sequence[RecordedStep], new: Sequence[RecordedStep], also: Callable[[RecordedStep], Key]
) -> _Trial | None:
    """Compares like with like: the same job, input size and `also`."""
    before, after = (grouped(steps, lambda s: (s.job, s.record.bytes_in, also(s))) for steps in (old, new))
    pairs = [([s.working for s in before[k]], [s.working for s in after[k]]) for k in before if k in after]
    took = sum(median(times) for _, times in pairs)
    if not took:
        return None
    return _Trial(
        sum(median(times) for times, _ in pairs) / took,
        took < sum(min(times) for times, _ in pairs),
        any(median(later) > median(earlier) * WORTHWHILE for earlier, later in pairs),
    )


def _threads(advice: Advice, steps: Sequence[RecordedStep]) -> None:
    """Climbs through the measured counts while each pays, and never past one that was slower."""
    by_count = dict(sorted(grouped(steps, lambda step: step.threads).items()))
    best = previous = min(by_count)
    compared = False
    for count in list(by_count)[1:]:
        trial = _trial(by_count[best], by_count[count], lambda step: step.edmm)
        stride = _trial(by_count[previous], by_count[count], lambda step: step.edmm)
        compared = compared or trial is not None
        lost = [
            (n, t) for n, t in ((best, trial), (previous, stride)) if t and (t.gain < 1 or t.some_job_lost)
        ]
        if lost:
            fewer, loss = lost[0]
            took = f"{1 / loss.gain:.2f} times as long as" if loss.gain < 1 else "longer on some jobs than"
            advice.flag(SLOWER, f"{count} threads took {took} {fewer}.")
            break
        if trial and trial.won:
            advice.reasons.append(f"{count} threads were {trial.gain:.2f} times as fast as {best}.")
            best = count
        elif trial:
            advice.reasons.append(f"{count} threads were not clearly faster than {best}.")
        previous = count

    if not compared:
        _idle_threads(advice, steps)
    elif best < max(by_count):
        advice.threads = best
    elif (most(step.record.threads.requested for step in steps) or 0) > best:
        advice.reasons.append("The rule asks for more threads than were measured, and keeps them.")
    else:
        advice.threads = best


def _idle_threads(advice: Advice, steps: Sequence[RecordedStep]) -> None:
    """Without a comparison, threads can only be taken away."""
    times = [(seconds.cpu, seconds.run) for seconds in (step.record.seconds for step in steps)]
    # All CPU time is put down to the command, so that a slow start cannot make it look idle.
    busiest = most(cpu / run for cpu, run in times if cpu and run and run >= SHORTEST_TELLING_SECONDS)
    if busiest is None:
        return
    fewest = min(step.threads for step in steps)
    needed = max(math.ceil(busiest / WORTHWHILE), 1)
    had_cores = all((step.record.threads.available or step.threads) >= step.threads for step in steps)
    if 2 * needed <= fewest and had_cores:
        advice.threads = needed
        advice.reasons.append(f"No job kept more than {busiest:.1f} of its {fewest} cores busy.")
    elif fewest > 1 and busiest * WORTHWHILE >= fewest:
        advice.reasons.append(
            "It kept all its cores busy. `snakemake-tee sweep` shows whether more would pay."
        )


def _edmm(advice: Advice, steps: Sequence[RecordedStep], fixed: str | None) -> None:
    """Only SGX acts on this setting, so any other difference would be noise."""
    by_setting = grouped((step for step in steps if step.model.hardware), lambda step: step.edmm)
    for wanted, word in ((True, "on"), (False, "off")):
        trial = _trial(by_setting.get(not wanted, []), by_setting.get(wanted, []), lambda step: step.threads)
        if trial and trial.won:
            advice.reasons.append(f"It was {trial.gain:.2f} times as fast with EDMM {word}.")
            if fixed in (None, "auto", word):
                advice.edmm = wanted
            else:
                advice.reasons.append(f"tee.yaml turns EDMM {fixed}, which a profile cannot undo.")


def _memory(
    advice: Advice, everywhere: Sequence[RecordedStep], done: Sequence[RecordedStep], threads: int
) -> float | None:
    """Returns the peak to expect. Where the backend hides it, steps under another stand in."""
    measured = [step for step in everywhere if step.memory_mib]
    own = [step for step in measured if step.backend == done[0].backend]
    measured = own or [step for step in measured if not step.model.has_enclaves] or measured
    peak = _expected(measured, threads, lambda step: step.memory_mib)
    if peak is None:
        advice.reasons.append(
            f"A run under sandbox with {text.count(threads, 'thread')} would show its memory."
        )
        return None
    source = "" if own else f", under {backends_of(measured)}"
    advice.reasons.append(f"Memory peaks at {peak:,.0f} MiB{source}.")
    needed = _rounded(peak * MEMORY_MARGIN)
    enclave = most(step.enclave_mib for step in done)
    # What a tool reserves must fit in the enclave, even if it never touches it.
    reserved = _expected(measured, threads, lambda step: step.reserved_mib) if enclave else None
    if enclave and reserved and reserved > needed:
        advice.reasons.append(f"A process reserves {reserved:,.0f} MiB, which must fit in the enclave.")
        if done[0].model.commits_memory and reserved > enclave:
            advice.reasons.append("In the enclave it made do with less, so `mem_mb` stays as it is.")
            return peak
        needed = _rounded(reserved)
    advice.mem_mb = needed
    return peak


def _total(advice: Advice, steps: Sequence[RecordedStep], threads: int, settings: EnclaveSettings) -> None:
    """Sizes the largest job's enclaves as a run with this advice would."""
    shared, records = steps[0].model.shares_enclave, (step.record for step in steps)
    # One of a unit's processes is not the job's.
    counted = most(one.peak_processes and one.peak_processes - bool(one.unit) for one in records)
    sized = (sizing for step in steps if (sizing := step.sizing) and sizing.needed_mb)
    sizing = max(sized, key=lambda one: (one.size_mb, one.needed_mb), default=None)
    if not sizing or not (shared or counted):
        return
    if counted and not shared:
        # A short process may start and end between two samples.
        advice.processes = max(int(counted), 2)
    if advice.mem_mb:
        settings = settings.model_copy(update={"edmm": None})
        resized = partial(size_enclave, threads, settings=settings, node_has_edmm=sizing.edmm, shared=shared)
        sizing, reserved = resized(advice.mem_mb, sizing.demand), most(step.reserved_mib for step in steps)
        # Of a tool that is not known, all that it maps may be one block.
        if reserved and 2 * reserved > sizing.size_mb and not (sizing.demand.block_mb or settings.size_mb):
            advice.reasons.append("Its enclave is doubled, in case a tool takes its memory in one piece.")
            advice.mem_mb = _rounded(advice.mem_mb + sizing.size_mb - sizing.needed_mb + 1)
            sizing = resized(advice.mem_mb, sizing.demand)
    wanted = Commitment(sizing, advice.processes or 1)
    advice.total_mb = wanted.total_mb
    advice.reasons.append(f"On SGX {'with' if sizing.edmm else 'without'} EDMM a job takes {wanted}.")


def _rounded(mebibytes: float) -> int:
    return math.ceil(mebibytes / MEMORY_STEP_MB) * MEMORY_STEP_MB


def _expected(
    steps: Sequence[RecordedStep], threads: int, size: Callable[[RecordedStep], float | None]
) -> float | None:
    """The largest job's. One that never ran with these threads is taken to grow as the others did."""
    if not any(step.succeeded and step.threads >= threads for step in steps):
        return None
    known, others, growth = [], [], 1.0
    for job in grouped(steps, lambda step: step.job).values():
        if peak := most(size(step) for step in job if step.threads == threads):
            known.append(peak)
            growth = max(growth, peak / (least(size(step) for step in job if step.succeeded) or peak))
        elif peak := most(map(size, job)):
            others.append(peak)
    return most([*known, *(peak * growth for peak in others)])


def _startup(advice: Advice, steps: Sequence[RecordedStep]) -> None:
    startup, total = sum(step.startup for step in steps), sum(step.total for step in steps)
    if 2 * startup > total:
        slow = any(step.model.hardware and not step.edmm for step in steps)
        remedy = "EDMM or a smaller enclave starts sooner" if slow else "fewer, larger jobs would spread it"
        advice.flag(STARTUP, f"Start-up takes {startup / total:.0%} of its time; {remedy}.")


def _epc(
    advice: Advice, steps: Sequence[RecordedStep], peak_mib: float | None, epc_mib: float | None
) -> None:
    if not epc_mib:
        return
    # Without EDMM, every page is added at the start, whether or not it is ever used.
    built = most(step.enclave_mib for step in steps if step.model.hardware and not step.edmm)
    if peak_mib and peak_mib > epc_mib:
        advice.flag(OUTGROWS_EPC, f"Its memory exceeds the EPC's {epc_mib:,.0f} MiB, so SGX pages it.")
    elif advice.total_mb and advice.total_mb > epc_mib:
        advice.flag(OUTGROWS_EPC, f"That exceeds the EPC's {epc_mib:,.0f} MiB, so SGX pages it.")
    elif advice.total_mb:
        advice.reasons.append(f"The EPC holds {text.count(int(epc_mib // advice.total_mb), 'job')} at once.")
    elif built and built > epc_mib:
        reason = (
            f"Its enclave of {built:,.0f} MiB exceeds the EPC's {epc_mib:,.0f} MiB, so it pages as it starts."
        )
        advice.flag(OUTGROWS_EPC, reason)
