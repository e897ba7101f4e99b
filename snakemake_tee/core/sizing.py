"""The size of an enclave, from what a job asks for and what its tools add."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, PositiveInt, field_validator

from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.models import Frozen

# Gramine's IPC, timer and handshake threads, the main thread, and threads that have ended but hold a slot.
_OWN_THREADS = 8
_MAX_THREAD_SLOTS = 4096
_LIBOS_MB = 256
_DEFAULT_MB_PER_THREAD = 1024
# Address space, all of which must fit in the enclave: a stack with Gramine's share, and one of glibc's heaps.
_THREAD_MB = 9
_ARENA_MB = 64
# A shared enclave is sized for a pipeline of this many busy tools, in steps that let jobs reuse a signature.
_SHARING_PROCESSES = 4
_SHARED_STEP_MB = 256


class EnclaveSettings(Frozen):
    """An `enclave` block of tee.yaml. What is left out is worked out."""

    size_mb: Annotated[int, Field(ge=_LIBOS_MB)] | None = None
    thread_slots: Annotated[int, Field(ge=5, le=_MAX_THREAD_SLOTS)] | None = None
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


def size_enclave(
    threads: int,
    mem_mb: int | None,
    *,
    extra_threads: int,
    extra_memory_mb: int,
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
        processes * (2 * threads + extra_threads) + _OWN_THREADS, _MAX_THREAD_SLOTS
    )
    arenas = settings.malloc_arenas or threads
    memory = (mem_mb or _DEFAULT_MB_PER_THREAD * threads) + extra_memory_mb
    needed = memory + _LIBOS_MB + slots * _THREAD_MB + processes * arenas * _ARENA_MB
    # With EDMM, room that is never used costs nothing.
    needed *= 2 if edmm else 1
    size = settings.size_mb or (needed + -needed % _SHARED_STEP_MB if shared else _round_up(needed))
    return Sizing(size_mb=size, thread_slots=slots, malloc_arenas=arenas, edmm=edmm)


def _round_up(number: int) -> int:
    return 1 << (number - 1).bit_length()
