"""What a node measured. Saved, it is a baseline."""

import platform
import re
from datetime import datetime
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, PositiveInt

from snakemake_tee import __version__
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.models import Document
from snakemake_tee.node.slurm import allocation

OUTSIDE, INSIDE = "outside", "inside"
STRESS = "stress"
Samples = Annotated[list[Annotated[float, Field(gt=0, allow_inf_nan=False)]], Field(min_length=1)]


class Results(Document):
    KIND = "baseline"

    measured: datetime
    backend: str
    hardware: bool
    epc_mb: PositiveInt
    """What the working sets were sized by. It is nominal where `machine` names no EPC."""
    machine: dict[str, str]
    nanoseconds: dict[str, dict[str, Samples]] = Field(default_factory=dict)
    """For one operation, by kernel and side."""
    events: dict[str, dict[str, dict[str, list[int]]]] = Field(default_factory=dict)
    """What `perf` counted in each job, by working set, side and event."""
    skipped: dict[str, str] = Field(default_factory=dict)
    wrong_results: int = 0
    """Under stress."""

    def add(self, kernel: str, side: str, nanoseconds: float) -> None:
        self.nanoseconds.setdefault(kernel, {}).setdefault(side, []).append(nanoseconds)

    @classmethod
    def read(cls, path: Path) -> Self:
        if not (results := super().read(path)).nanoseconds:
            raise TeeError(f"{path}: this is not a readable baseline", "It is empty. Save another.")
        return results


def describe_machine(epc_mb: int) -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo").read_text()

    def listed(name: str) -> str:
        values = re.findall(rf"^{name}\s*: (.*)", cpuinfo, re.MULTILINE)
        return ", ".join(sorted(set(values))) or "unknown"

    return {
        "host": platform.node(),
        "CPU": listed("model name"),
        "CPUs": str(allocation.cpus()),
        "microcode": listed("microcode"),
        "EPC": f"{epc_mb} MiB" if epc_mb else "none",
        "linux": platform.release(),
        "snakemake-tee": __version__,
    }
