"""Checks single files as the owner opens them, at a cost that does not grow with the project."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path

from snakemake_tee.audit.archive import read_step
from snakemake_tee.audit.chain import Chain
from snakemake_tee.audit.history import Journal
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.project import PUBLIC_KEY, Project
from snakemake_tee.core.sealed import stamp_of
from snakemake_tee.protocol.trust import Trust


def copy_holding(folder: str | Path, default: Project) -> Project:
    start = Path(os.path.abspath(folder))
    return next(
        (Project(up.resolve()) for up in (start, *start.parents) if (up / PUBLIC_KEY).exists()), default
    )


def unverified(
    project: Project, trust: Trust, files: Sequence[str | Path]
) -> Iterator[tuple[str | Path, str]]:
    """Each file is judged by its name in the copy where it lies."""
    copies: dict[Project, dict[str, str | Path]] = defaultdict(dict)
    copy_of = cache(partial(copy_holding, default=project))
    for file in files:
        copy = copy_of(os.path.dirname(file))
        copies[copy][copy.name(file)] = file
    for copy, named in copies.items():
        batches = {
            name: stamp.batch_id if (stamp := stamp_of(file)) else None for name, file in named.items()
        }
        likely = Journal(copy, trust).steps_behind(batches, partial(read_step, copy, trust.owner))
        # The journal only saves time. Whatever fails with its steps alone is tried with all.
        if doubtful := _failures(Chain(copy, trust, likely), list(named)):
            failures = _failures(Chain(copy, trust), list(doubtful))
            yield from ((named[name], cause) for name, cause in failures.items())


def _failures(chain: Chain, names: Sequence[str]) -> dict[str, str]:
    causes = {}
    for name in names:
        try:
            if not chain.is_log(name):
                chain.check_file(name)
        except TeeError as error:
            causes[name] = error.cause
    return causes
