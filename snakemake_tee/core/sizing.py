"""The size of an enclave, from what a job asks for and what its tools need."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, PositiveInt, field_validator

from snakemake_tee.core import text
from snakemake_tee.core.demand import UNKNOWN_MB_PER_THREAD, Demand
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.models import Frozen

# Gramine's IPC, timer and handshake threads, the main thread, and threads that have ended but hold a slot.
_OWN_THREADS = 8
MAX_THREAD_SLOTS = 4096
_LIBOS_MB = 256
_FIRST_THREAD_MB = 1024
# What a tool needs at the least beside its index or its largest block.
_BESIDE_MB = 256
# Address space, all of which must fit in the enclave: a stack with Gramine's share, and one of glibc's heaps.
_THREAD_MB = 9
_ARENA_MB = 64
# A shared enclave is sized for a pipeline of this many busy tools, in steps that let jobs reuse a signature.
_SHARING_PROCESSES = 4
_SHARED_STEP_MB = 256
# With EDMM, so many of a job's processes may fill their enclaves. The runner and the others are small.
_LARGE_PROCESSES = 2
_SMALL_PROCESS_MB = 512


class EnclaveSettings(Frozen):
    """An `enclave` block of tee.yaml. What is left out is worked out."""

    size_mb: Annotated[int, Field(ge=_LIBOS_MB)] | None = None
    thread_slots: Annotated[int, Field(ge=5, le=MAX_THREAD_SLOTS)] | None = None
    malloc_arenas: PositiveInt | None = None
    edmm: Literal["on", "off", "auto"] | None = None

    @field_validator("size_mb")
    @classmethod
    def _power_of_two(cls, size: int | None) -> int | None:
        if size is not None and size != _round_up(size):
            raise ValueError(f"an enclave's size is a power of two, such as {_round_up(size)}")
        return size

    @field_validator("edmm", mode="before")
    @classmethod
    def _yaml_booleans(cls, value: object) -> object:
        """YAML reads a bare `on` or `off` as a boolean."""
        return ("on" if value else "off") if isinstance(value, bool) else value

    def over(self, defaults: "EnclaveSettings") -> "EnclaveSettings":
        """These settings, with the gaps filled from `defaults`."""
        return defaults.model_copy(update=self.model_dump(exclude_none=True))


@dataclass(frozen=True)
class Sizing:
    """Under Gramine each process of a job is an enclave of this size. Under Occlum the whole job is one."""

    size_mb: int
    thread_slots: int
    malloc_arenas: int
    edmm: bool
    needed_mb: int = field(default=0, compare=False)
    """What the largest process may map. The rest of the size is spare room."""
    demand: Demand = field(default=Demand(), compare=False)


@dataclass(frozen=True)
class Commitment:
    """What all of a job's enclaves take at once."""

    sizing: Sizing
    enclaves: int

    @property
    def total_mb(self) -> int:
        if not self.sizing.edmm:
            return self.enclaves * self.sizing.size_mb
        needed = self.sizing.needed_mb
        large = min(max(self.enclaves - 1, 1), _LARGE_PROCESSES)
        return large * needed + (self.enclaves - large) * min(needed, _SMALL_PROCESS_MB)

    def __str__(self) -> str:
        about = "about " if self.sizing.edmm else ""
        return f"{about}{self.total_mb:,} MiB in {text.count(self.enclaves, 'enclave')}"


def size_enclave(
    threads: int,
    mem_mb: int | None,
    demand: Demand,
    *,
    settings: EnclaveSettings,
    node_has_edmm: bool,
    shared: bool = False,
) -> Sizing:
    """A `shared` enclave holds all of a job's processes, and its size need not be a power of two.

    Slots do not depend on EDMM, because making them on demand is slow.
    """
    if settings.edmm == "on" and not node_has_edmm:
        raise TeeError(
            "`edmm` is `on`, but this node does not support EDMM.",
            "Set `edmm: auto` under `enclave` in tee.yaml, or use a node with SGX2 and Linux 6.0 or later.",
        )
    edmm = node_has_edmm and settings.edmm != "off"
    threads, processes = max(threads, 1), _SHARING_PROCESSES if shared else 1
    # Tools such as samtools run a pool of workers beside a pool that compresses.
    slots = settings.thread_slots or min(
        processes * (2 * threads + demand.extra_threads) + _OWN_THREADS, MAX_THREAD_SLOTS
    )
    arenas = settings.malloc_arenas or threads
    memory = _tools_memory(threads, mem_mb, demand, shared) + demand.extra_memory_mb
    needed = memory + _LIBOS_MB + slots * _THREAD_MB + processes * arenas * _ARENA_MB
    # Gramine loads a program at a random place, which cuts the free room in two. A block is sure to find a
    # place only if as much again is spare. With EDMM, room that is never used costs nothing.
    block = max(demand.block_mb, (mem_mb or 0) if demand.mem_mb_is_block else 0)
    room = needed + (needed if edmm else 0 if shared else block)
    size = settings.size_mb or (room + -room % _SHARED_STEP_MB if shared else _round_up(room))
    return Sizing(size, slots, arenas, edmm, settings.size_mb or needed, demand)


def _tools_memory(threads: int, mem_mb: int | None, demand: Demand, shared: bool) -> int:
    """Nothing enforces `mem_mb` in a plain local run, so it may leave out what a tool is sure to take."""
    per_thread = UNKNOWN_MB_PER_THREAD if shared else demand.per_thread_mb
    default = _FIRST_THREAD_MB + (threads - 1) * per_thread + demand.index_mb
    certain = max(demand.index_mb, demand.block_mb)
    return max(mem_mb or default, certain and certain + _BESIDE_MB)


def _round_up(number: int) -> int:
    return 1 << (number - 1).bit_length()
