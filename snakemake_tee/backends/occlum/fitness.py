"""What would stop a job under Occlum, found before it starts."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from snakemake_tee.core.errors import TeeError
from snakemake_tee.toolset.activation import which
from snakemake_tee.toolset.collection import SHELLS
from snakemake_tee.toolset.elf import parse_program
from snakemake_tee.toolset.scripts import shebang_commands

# Many tools import `fork` for an option that is rarely used, so that alone proves nothing. These do
# nothing else. Any other that calls it fails the job by name.
_INSTEAD_OF_FORK = {
    "xargs": "Write a `for` or `while read` loop",
    "timeout": "Limit the job's time with the `runtime` resource",
    "time": "Use the shell's own `time`, or a `benchmark:` file",
    "flock": "Leave it out: a job's files are its own",
}
_OTHER_PROFILE = "or run this workflow under a Gramine profile."
_MB = 1 << 20
#: An image of a few tools, with the scratch's own files.
IMAGE_BYTES = 64 * _MB


def unfit_programs(commands: Iterable[str], variables: Mapping[str, str], folder: Path) -> Iterator[TeeError]:
    """Looks at each command that exists, or for a script at its interpreter."""
    names = list(dict.fromkeys(commands))
    for name in names:
        path = which(name, variables, folder)
        if not path or os.path.basename(path) in SHELLS or not os.access(path, os.R_OK):
            continue
        program = parse_program(path)
        if program is None:
            with open(path, errors="replace") as script:
                names += (word for word in shebang_commands(script.readline(4096)) if word not in names)
        elif not (program.dynamic and program.pie):
            fault = (
                "is not a position-independent executable (PIE)"
                if program.dynamic
                else "is linked statically"
            )
            yield TeeError(
                f"{path} {fault}, so Occlum cannot load it",
                f"Use a build that is linked dynamically with `-fPIE -pie`, as conda's are, {_OTHER_PROFILE}",
            )
        elif "fork" in program.imports and (instead := _INSTEAD_OF_FORK.get(os.path.basename(path))):
            yield TeeError(f"{path} needs fork, and Occlum has none", f"{instead}, {_OTHER_PROFILE}")


def too_little_space(inputs: Iterable[Path], work: Path) -> Iterator[TeeError]:
    """Each input is copied, and the copy goes once the scratch holds it. Outputs need room on top."""
    sizes = [path.stat().st_size for path in inputs if path.is_file()]
    needed = IMAGE_BYTES + sum(sizes) + max(sizes, default=0)
    free = shutil.disk_usage(next(folder for folder in (work, *work.parents) if folder.exists())).free
    if free < needed:
        yield TeeError(
            f"a job needs {needed // _MB} MiB of scratch space in {work}, which has {free // _MB} MiB",
            "Free some space there, or make that folder a link to a larger disk.",
        )
