"""Walks receipts from the results back to the owner's inputs.

A file verifies if (1) an authentic receipt names this very version, (2) that step is the approved job,
(3) its evidence holds, (4) each of its inputs is pinned or verifies in turn, and (5) those inputs that
are still here are the versions that it read.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from snakemake_tee.audit.archive import ArchivedStep, Protection, read_steps
from snakemake_tee.core.errors import TeeError, raised_by
from snakemake_tee.core.names import lies_in
from snakemake_tee.core.project import PUBLIC_KEY, Project
from snakemake_tee.core.sealed import FOLDER_MARKER, files_in, identity_of, sha256_of
from snakemake_tee.evidence.assurance import Assurance
from snakemake_tee.protocol.approval import Trust

_RERUN = "Make it again with the broker, using --forcerun."


def _made_at(step: ArchivedStep, output: str | None) -> list[str]:
    names = (*step.receipt.versions, *step.receipt.predicate.links)
    return [name for name in names if output is None or lies_in(name, [output])]


class Chain:
    """Without an approval, `pinned` is the owner's inventory, and any job that the owner granted counts."""

    def __init__(self, project: Project, trust: Trust) -> None:
        self.project, self.approval, self.pinned = project, trust.approval, trust.pinned
        steps, self.rejected = read_steps(project, trust.owner)
        self.verified: dict[ArchivedStep, Assurance] = {}
        """The steps that were walked, inputs first, with what protected each."""
        self._protection = Protection(project, trust.approval)
        self._pinned_identities = set(trust.pinned.values())
        self._failed: dict[ArchivedStep, TeeError] = {}
        self._makers: dict[str, list[tuple[str, ArchivedStep]]] = defaultdict(list)
        self._by_job: dict[str, list[ArchivedStep]] = defaultdict(list)
        self.linkers: dict[str, list[ArchivedStep]] = defaultdict(list)
        self.version = cache(self._version)
        for step in steps:
            self._by_job[step.grant.definition.key].append(step)
            for link in step.receipt.predicate.links if step.receipt.succeeded else ():
                self.linkers[link].append(step)
            for name, version in step.receipt.versions.items():
                self._makers[version].append((name, step))

    def problems(self) -> Iterator[TeeError]:
        """Checks every result of the plan, and every pinned input that is here."""
        for name, identity in self.pinned.items():
            if self.version(name) not in (None, identity):
                yield TeeError(f"{name} is not the input that the owner sealed", "It is swapped or damaged.")
        if self.approval:
            expected = {key: (job.definition, job.temporary) for key, job in self.approval.jobs.items()}
        else:
            expected = {key: (steps[-1].grant.definition, []) for key, steps in self._by_job.items()}
        for key, (definition, temporary) in expected.items():
            try:
                if self.approval and not any(step.receipt.succeeded for step in self._by_job[key]):
                    raise TeeError(
                        f"{definition.label} has no receipt, so this step was skipped", "Run the workflow."
                    )
                for output in definition.outputs:
                    if self.project.path(output).exists():
                        self._check_output(key, output)
                    elif self.approval and output not in temporary:
                        raise TeeError(f"{output} is missing", "Copy it here, or run the workflow.")
            except TeeError as error:
                yield error

    def check_file(self, name: str) -> ArchivedStep | None:
        """The step that made the file as it is now, or None if it is one of the owner's inputs."""
        version = self.version(name)
        if version is not None and self.pinned.get(name) == version:
            return None
        return self._maker_of_file(name, None)

    def is_log(self, name: str) -> bool:
        """Logs come from failed jobs too, and are no results."""
        makers = self._makers.get(self.version(name) or "", [])
        return any(
            name in step.grant.definition.logs or name.startswith(f".tee/steps/{step.id}/")
            for _, step in makers
        )

    def _check_output(self, key: str, output: str) -> None:
        """Whatever is there must be all that one step made there, and nothing else."""
        path = self.project.path(output)
        found = {
            str(PurePosixPath(output, file.relative_to(path)))
            for file in files_in(path)
            if file.name != FOLDER_MARKER
        }
        latest = next((step for step in reversed(self._by_job[key]) if step.receipt.succeeded), None)
        if latest and not _made_at(latest, output):
            # Snakemake makes an empty file for touch(), and a job may leave an empty folder.
            found = {name for name in found if self.project.path(name).stat().st_size}
        steps = {self._maker_of_file(name, key) for name in found} or ({latest} if latest else set())
        if len(steps) > 1:
            raise TeeError(f"{output} mixes the files of several runs", _RERUN)
        for step in steps:
            self._walk(step)
            if missing := [name for name in _made_at(step, output) if not self._is_there(name, step)]:
                raise TeeError(f"{missing[0]} is missing, or is no longer a file", _RERUN)
            declared = (*step.grant.definition.outputs, *step.grant.definition.logs, ".tee")
            for name in _made_at(step, None):
                if self.version(name) and not lies_in(name, declared):
                    self._maker_of_file(name, None)

    def _is_there(self, name: str, step: ArchivedStep) -> bool:
        is_link = name in step.receipt.predicate.links
        return self.project.path(name).exists() if is_link else bool(self.version(name))

    def _maker_of_file(self, name: str, job: str | None) -> ArchivedStep:
        """A link counts only where a receipt records it, and must still lead to what its maker had."""
        for link in map(str, (name, *PurePosixPath(name).parents)):
            for step in reversed(self.linkers.get(link, [])):
                said = step.receipt.predicate
                target = os.path.normpath(
                    os.path.join(os.path.dirname(link), said.links[link], os.path.relpath(name, link))
                )
                had = said.inputs | step.receipt.versions
                versions = {
                    version
                    for known, version in had.items()
                    if f"/{target}".endswith(f"/{known.lstrip('/')}")
                }
                if self.version(name) in versions and job in (None, step.grant.definition.key):
                    self._walk(step)
                    return step
        return self._maker(name, self.version(name), job)

    def _maker(self, name: str, version: str | None, job: str | None, linked: bool = False) -> ArchivedStep:
        steps = [
            step
            for made, step in reversed(self._makers.get(version or "", []))
            if (linked or made == name)
            and step.receipt.succeeded
            and job in (None, step.grant.definition.key)
        ]
        if not steps:
            raise TeeError(
                f"{name}: no authentic receipt names this version of it",
                f"It is forged, swapped or damaged. {_RERUN}",
            )
        # Several runs may have released the same bytes.
        for step in steps:
            if not raised_by(self._walk, step):
                return step
        raise self._failed[steps[0]]

    def _walk(self, step: ArchivedStep) -> None:
        if step in self._failed:
            raise self._failed[step]
        if step not in self.verified:
            self._failed[step] = TeeError(f"{step.grant.definition.label} depends on itself", _RERUN)
            try:
                self._check_step(step)
            except TeeError as error:
                self._failed[step] = error
                raise
            del self._failed[step]

    def _check_step(self, step: ArchivedStep) -> None:
        grant, key, label = step.grant, step.grant.definition.key, step.grant.definition.label
        job = self.approval.jobs.get(key) if self.approval else None
        if self.approval:
            if not job:
                raise TeeError(f"{label} is not in the approval", "Its results do not belong to this plan.")
            difference = grant.definition.difference(job.definition) if not grant.approved_job else None
            if difference or grant.approved_job not in (None, *self.approval.accepted_digests(key)):
                raise TeeError(
                    f"{label} is not as approved: {difference or 'it ran under an older approval'}", _RERUN
                )
        try:
            assurance = self._protection.assurance(step)
        except TeeError as error:
            raise error.about(label) from None

        read = step.receipt.predicate.inputs | grant.released_inputs
        for name, facts in (job.sealed if job else {}).items():
            if read.get(name) != facts.identity:
                raise TeeError(f"{label} did not read the approved version of {name}", _RERUN)
        for name, version in read.items():
            if version in self._pinned_identities:
                continue
            producer = job.made_by.get(name) if job else None
            linked = any(
                name in source.receipt.predicate.links for source in self._by_job.get(producer or "", [])
            )
            maker = self._maker(name, version, None if linked else producer, linked or not job)
            source = self.approval.jobs[maker.grant.definition.key] if self.approval else None
            replaceable = name in source.temporary if source else False
            if self.version(name) not in (None, version) and not replaceable:
                raise TeeError(
                    f"{name} is not the version that {label} read; one is from another run", _RERUN
                )
        self.verified[step] = assurance

    def _version(self, name: str) -> str | None:
        """A sealed file's header stands for all of it. Only a released file is read whole."""
        path = self.project.path(name)
        if not path.is_file():
            return None
        return identity_of(path) or sha256_of(path)


def copy_holding(file: Path, default: Project) -> Project:
    folders = Path(os.path.abspath(file)).parents
    return next((Project(up.resolve()) for up in folders if (up / PUBLIC_KEY).exists()), default)


def unverified(project: Project, trust: Trust, files: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    """Each file is judged by its name in the copy where it lies."""
    chain_of = cache(lambda copy: Chain(copy, trust))
    for file in files:
        chain = chain_of(copy_holding(file, project))
        if not chain.is_log(name := chain.project.name(file)):
            yield from ((file, error.cause) for error in raised_by(chain.check_file, name))
