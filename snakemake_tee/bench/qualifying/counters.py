"""TLB misses and page faults, where `perf` offers them to this user."""

import shutil
import subprocess
from pathlib import Path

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
