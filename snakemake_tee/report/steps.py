"""A record, with what follows from it and from its receipt."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from snakemake_tee.backends import DEFAULT, registry
from snakemake_tee.backends.model import Model
from snakemake_tee.core.records import Record
from snakemake_tee.core.sizing import Sizing

PHASES = ("queue", "prepare", "start", "keys", "run", "commit")
MIB = 1 << 20
PUBLIC, UNPROTECTED, CLAIMED, PROTECTED = "public", "none", "unverified", "hardware"
_PROTECTION_WORDS = {
    PUBLIC: "no hardware protection",
    UNPROTECTED: "no hardware protection",
    CLAIMED: "hardware protection recorded but not verified",
    PROTECTED: "hardware protection verified",
}

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, eq=False)
class RecordedStep:
    record: Record
    verification: str = "unchecked"
    attested: bool | None = None
    """Whether its verified receipt shows hardware. The record's own word is not signed."""

    @property
    def rule(self) -> str:
        return self.record.rule

    @cached_property
    def job(self) -> str:
        return self.record.key

    @property
    def wildcards(self) -> str:
        return ",".join(f"{name}={value}" for name, value in self.record.wildcards.items())

    @property
    def backend(self) -> str:
        return self.record.backend or PUBLIC

    @cached_property
    def model(self) -> Model:
        return registry.recorded(self.record.backend or DEFAULT)

    @property
    def protection(self) -> str:
        if not self.record.confidential:
            return PUBLIC
        if self.attested is None:
            return CLAIMED if self.record.hardware_protected else UNPROTECTED
        return PROTECTED if self.attested else UNPROTECTED

    @property
    def succeeded(self) -> bool:
        return self.record.status == "succeeded"

    @property
    def threads(self) -> int:
        return self.record.threads.allocated

    @property
    def total(self) -> float:
        """A plain job outside a sweep would have nothing to prepare."""
        seconds = self.record.seconds
        return (None if self.record.confidential else seconds.run) or seconds.total or 0.0

    @cached_property
    def phases(self) -> dict[str, float]:
        """Those that were measured. A public job is all `run`."""
        seconds = vars(self.record.seconds)
        measured = {phase: seconds[phase] for phase in PHASES if seconds[phase] is not None}
        if self.record.confidential:
            return measured
        return {phase: measured[phase] for phase in ("queue",) if phase in measured} | {"run": self.total}

    @property
    def startup(self) -> float:
        return sum(self.phases.get(phase, 0.0) for phase in ("prepare", "start", "keys"))

    @property
    def working(self) -> float:
        """Its time without the phases that may wait for the owner's broker."""
        return sum(self.phases.get(phase, 0.0) for phase in ("start", "run", "commit"))

    @property
    def busy(self) -> float | None:
        """The cores that it kept busy, on average. Its CPU time includes the start of the LibOS."""
        seconds = self.record.seconds
        if seconds.cpu is None or not seconds.run:
            return None
        return seconds.cpu / (seconds.run + (seconds.start or 0))

    @property
    def memory_mib(self) -> float | None:
        """Linux counts none of an SGX enclave's pages as resident, and all of a simulated Occlum one's."""
        peak = self.record.peak_memory_bytes
        return None if peak is None or self.model.commits_memory else peak / MIB

    @property
    def reserved_mib(self) -> float | None:
        """Its largest process's address space, touched or not."""
        size = self.record.peak_address_bytes
        return None if size is None or self.model.commits_memory else size / MIB

    @property
    def enclave_mib(self) -> float | None:
        return _size(self._enclave.get("size_mb"))

    @property
    def sizing(self) -> Sizing | None:
        try:
            return _sizing_reader().validate_python(self._enclave)
        except ValidationError:
            return None

    @property
    def epc_mib(self) -> float | None:
        return _size(self.record.backend_details.get("epc_mb"))

    @property
    def edmm(self) -> bool | None:
        edmm = self._enclave.get("edmm")
        return edmm if isinstance(edmm, bool) else None

    @property
    def _enclave(self) -> dict[str, Any]:
        enclave = self.record.backend_details.get("enclave")
        return enclave if isinstance(enclave, dict) else {}


def is_trial(record: Record) -> bool:
    """A run for its timing alone, which left no result."""
    return "sweep" in record.backend_details


@cache
def _sizing_reader() -> TypeAdapter[Sizing]:
    return TypeAdapter(Sizing)


def _size(detail: object) -> float | None:
    return detail if isinstance(detail, int) and detail > 0 else None


def grouped(
    steps: Iterable[RecordedStep], key: Callable[[RecordedStep], Key]
) -> dict[Key, list[RecordedStep]]:
    groups = defaultdict(list)
    for step in steps:
        groups[key(step)].append(step)
    return dict(groups)


def describe(backend: str, protection: str) -> str:
    return f"{backend} ({_PROTECTION_WORDS[protection]})"


def backends(pairs: Iterable[tuple[str, str]]) -> str:
    """The words that go with every figure: each backend, and whether hardware protected it."""
    names = defaultdict(list)
    for backend, protection in sorted(set(pairs), key=lambda pair: (pair[1] == PUBLIC, pair)):
        names[_PROTECTION_WORDS[protection]].append(backend)
    return "; ".join(f"{', '.join(alike)} ({words})" for words, alike in names.items())


def backends_of(steps: Iterable[RecordedStep]) -> str:
    return backends((step.backend, step.protection) for step in steps)
