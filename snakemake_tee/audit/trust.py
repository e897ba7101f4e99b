"""What a check starts from. None of it comes from the folder that is being checked."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from snakemake_tee.audit.archive import Protection, read_steps
from snakemake_tee.audit.chain import Chain
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.project import PUBLIC_KEY, Project, secret_path
from snakemake_tee.owner import inventory
from snakemake_tee.protocol import approval as approvals
from snakemake_tee.protocol.approval import Approval


def owners_own(project: Project) -> tuple[bytes, Approval | None]:
    """A public key counts only if its secret is here."""
    if not secret_path(project.owner).exists():
        raise TeeError(
            "keys/owner.pub is not a key of this machine, so it proves nothing",
            "If you are the owner, it has been replaced. An auditor gives --owner and --approval.",
        )
    return project.owner, approvals.current(project.owner)


@contextmanager
def chain_of(
    owner: bytes, results: Project, approval: Approval | None
) -> Iterator[tuple[Chain, list[TeeError]]]:
    """The chain, and why any archived step was rejected."""
    if approval:
        pinned = {
            name: facts.identity for job in approval.jobs.values() for name, facts in job.sealed.items()
        }
    else:
        pinned = {name: entry.identity for name, entry in inventory.read(owner).items()}
    steps, rejected = read_steps(results, owner)
    with Protection.under(results, approval) as protection:
        yield Chain(results, approval, pinned, steps, protection), rejected


def copy_holding(file: Path, default: Project) -> Project:
    folders = Path(os.path.abspath(file)).parents
    return next((Project(up.resolve()) for up in folders if (up / PUBLIC_KEY).exists()), default)


def unverified(project: Project, files: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    """Each file is judged by its name in the copy where it lies, under the owner's approval."""
    owner, approval = owners_own(project)
    by_copy = defaultdict(list)
    for file in files:
        by_copy[copy_holding(file, project)].append(file)
    for copy, found in by_copy.items():
        with chain_of(owner, copy, approval) as (chain, _):
            for file in found:
                try:
                    if not chain.is_log(copy.name(file)):
                        chain.check_file(copy.name(file))
                except TeeError as error:
                    yield file, error.cause
