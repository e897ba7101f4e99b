"""Peak memory to seal, unseal and mount 1 GiB and 10 GiB. Needs 21 GiB of free disk.

It is the sum of the peak resident sets of the command's processes; for the mount, that of its server.
"""

import contextlib
import os
import subprocess
import time
from pathlib import Path

import psutil
from harness import GIB, new_project, verdict, workspace

SNAKEFILE = "rule a:\n input: 'sealed'\n output: 'copy'\n shell: 'cat {input} > {output}'"
# Resident sets differ by a few hundred KiB between identical runs.
NOISE_MIB = 1


def peak_mib(command: list[str | Path], folder: Path, only: str | None = None) -> float:
    peaks: dict[int, int] = {}
    quiet = subprocess.DEVNULL
    with psutil.Popen(command, cwd=folder, stdout=quiet, stderr=quiet) as top:
        while top.poll() is None:
            with contextlib.suppress(psutil.Error, OSError, IndexError):
                for process in (top, *top.children(recursive=True)):
                    if only is None or process.cmdline()[1:] == [only]:
                        status = Path(f"/proc/{process.pid}/status").read_text()
                        peaks[process.pid] = int(status.split("VmHWM:")[1].split()[0])
            time.sleep(0.02)
    assert top.returncode == 0 and peaks
    return sum(peaks.values()) / 1024


peaks = {}
for size in (1, 10):
    with workspace() as root:
        project, plain = new_project(root / "project"), root / "plain"
        plain.touch()
        os.truncate(plain, size * GIB)
        (project / "Snakefile").write_text(SNAKEFILE)
        peaks["seal", size] = peak_mib(["snakemake-tee", "seal", plain, "sealed"], project)
        peaks["unseal", size] = peak_mib(["snakemake-tee", "unseal", "sealed", plain], project)
        plain.unlink()
        peaks["mount", size] = peak_mib(["snakemake", "--profile", "sandbox"], project, only="sandbox")

for work in ("seal", "unseal", "mount"):
    verdict(f"{work} 10 GiB, MiB", peaks[work, 10], at_most=100)
    verdict(f"{work}, MiB more than at 1 GiB", peaks[work, 10] - peaks[work, 1], at_most=NOISE_MIB)
