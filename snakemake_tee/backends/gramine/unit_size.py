"""The one size that all of a unit's enclaves have."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from snakemake_tee.backends.libos.model import EnclaveJob
from snakemake_tee.core.demand import Demand
from snakemake_tee.core.jobs import DescribedJob
from snakemake_tee.core.sizing import MAX_THREAD_SLOTS, EnclaveSettings, Sizing, size_enclave

# What a name of the project takes in a job's file system: about a fifth more than in direct mode.
_NAME_BYTES, _COPIES_OF_A_PATH = 400, 4


def most_at_once(specs: Sequence[DescribedJob]) -> int:
    """No more can run side by side. It counts chains of jobs, each of which waits for a file of the last."""
    ends = set[int]()
    for place, spec in enumerate(specs):
        makers = {source.maker for source in spec.handed.values() if not source.stream}
        ends.discard(max((end for end in ends if end in makers), default=place))
        ends.add(place)
    return len(ends)


def sizing_of(jobs: Sequence[EnclaveJob], names: Iterable[str]) -> Sizing:
    """The runner has a thread for each job's shell, and one while a shell waits to open a stream.

    It holds the project's `names` once for each job that is running, and once in the description.
    """
    specs, sizings = [job.described for job in jobs], [job.sizing for job in jobs]
    streams = sum(source.stream for spec in specs for source in spec.handed.values())
    at_once, edmm = most_at_once(specs), all(one.edmm for one in sizings)
    slots = max(one.thread_slots for one in sizings) + at_once - 1 + 2 * streams
    largest = max(sizings, key=lambda one: (one.size_mb, one.needed_mb))
    one_list = sum(_NAME_BYTES + _COPIES_OF_A_PATH * len(os.fsencode(name)) for name in names)
    if held_mb := (at_once + 1) * one_list >> 20:
        settings = EnclaveSettings(thread_slots=min(slots, MAX_THREAD_SLOTS))
        sizings.append(size_enclave(1, held_mb, Demand(), settings=settings, node_has_edmm=edmm))
    return replace(
        largest,
        size_mb=max(one.size_mb for one in sizings),
        thread_slots=slots,
        edmm=edmm,
        needed_mb=max(one.needed_mb for one in sizings),
    )
