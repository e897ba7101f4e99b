"""Accounts for all of a project: every input, every output, and every sealed file that is neither."""

import os
from collections.abc import Callable, Iterator
from functools import cache

from snakemake_tee.audit.archive import ArchivedStep
from snakemake_tee.audit.chain import Chain
from snakemake_tee.audit.findings import RERUN, Finding, forged, judged, outdated, uncheckable
from snakemake_tee.core.errors import TeeError, explanation
from snakemake_tee.core.names import folders_above, lies_in
from snakemake_tee.core.project import PUBLIC_KEY
from snakemake_tee.core.sealed import FOLDER_MARKER, OWN_FOLDERS, is_sealed, names_in
from snakemake_tee.protocol.approval import Approval


def _made_at(step: ArchivedStep, output: str) -> list[str]:
    return [name for name in (*step.versions, *step.receipt.predicate.links) if lies_in(name, [output])]


class Survey:
    def __init__(self, chain: Chain) -> None:
        self._chain, self._project = chain, chain.project
        self.findings: list[Finding] = []
        self.passed_over: dict[str, str] = {}
        """What was not checked because it is no result, and why it is none."""
        self._seen: set[str] = set()
        granted = chain.journal.granted
        self._all_in_journal = bool(granted) and all(step.grant.batch_id in granted for step in chain.steps)
        for name in sorted(chain.input_names):
            if self._project.path(name).is_file():
                self._try(self._check_file, name)
        if chain.approval:
            self._check_plan(chain.approval)
        else:
            for output in self._outputs():
                if os.path.lexists(self._project.path(output)):
                    self._try(self._check_output, output, None)
        self._check_the_rest()

    def _try(self, check: Callable[..., object], *arguments: object) -> None:
        try:
            check(*arguments)
        except (TeeError, OSError) as error:
            self.findings.append(judged(explanation(error)))

    def _check_file(self, name: str, job: str | None = None) -> ArchivedStep | None:
        self._seen.add(name)
        return self._chain.check_file(name, job)

    def _check_plan(self, approval: Approval) -> None:
        ran = {step.grant.definition.key for step in self._chain.steps if step.receipt.succeeded}
        for key, job in approval.jobs.items():
            if key not in ran:
                cause = f"{job.definition.label} has no receipt, so this step was skipped"
                self.findings.append(
                    uncheckable(cause, "Run the workflow, or copy `.tee` from where it ran.")
                )
                continue
            for output in job.definition.outputs:
                if output not in job.temporary or self._project.path(output).exists():
                    self._try(self._check_output, output, key)

    def _outputs(self) -> Iterator[str]:
        """Without an approval: what confidential jobs declared, unless a later one took its place."""
        chain, taken, above = self._chain, set[str](), set[str]()
        declared = (step.grant.definition.outputs for step in chain.steps if step.receipt.succeeded)
        for outputs in (*declared, chain.journal.outputs):
            free = [name for name in outputs if not lies_in(name, taken) and name not in above]
            taken.update(free)
            above.update(*map(folders_above, free))
            yield from (name for name in free if not chain.journal.is_public(name))

    def _check_output(self, output: str, job: str | None) -> None:
        """Whatever is there must be all that one step made there, and nothing else."""
        chain = self._chain
        steps = [one for one in chain.declarers.get(output, ()) if job in (None, one.grant.definition.key)]
        found = [name for name in names_in(self._project.path(output), output) if not _is_marker(name)]
        self._seen.update(found)
        # Snakemake makes an empty file for touch(), and a job may leave an empty folder.
        idle = [step for step in steps if not _made_at(step, output)]
        if idle:
            found = [name for name in found if self._project.path(name).stat().st_size or chain.origins(name)]
        # Another job may have left an index in a folder.
        makers = {
            chain.check_file(name, None if self._is_left_by_another(name, steps) else job) for name in found
        }
        own = [step for step in steps if step in makers]
        if len(own) > 1:
            raise outdated(f"{output} mixes the files of several runs")
        if not found and steps:
            whole = [step for step in steps if not self._missing(step, output)]
            own = [chain.first_that_holds(whole or steps[:1])]
            if os.path.lexists(self._project.path(output)):
                chain.check_is_latest(output, own[0])
        elif not found and job:
            raise outdated(f"{output} was not an output when its job ran")
        for step in own:
            self._check_whole(step, output)

    def _is_left_by_another(self, name: str, steps: list[ArchivedStep]) -> bool:
        origins = self._chain.origins(name)
        return bool(steps and origins) and all(
            was == name and not lies_in(name, step.grant.definition.outputs) for was, step in origins
        )

    def _check_whole(self, step: ArchivedStep, output: str) -> None:
        path, missing = self._project.path(output), self._missing(step, output)
        if not os.path.lexists(path) and (missing or not _made_at(step, output)):
            raise uncheckable(f"{output} is missing", "Copy it here, or run the workflow.")
        if missing and os.path.lexists(self._project.path(missing[0])):
            raise forged(f"{missing[0]} is no longer a file, or the link that its job made")
        if missing:
            raise uncheckable(f"{missing[0]} is missing", f"Copy it here. Otherwise, {RERUN.lower()}")
        declared = (*step.grant.definition.outputs, *step.grant.definition.logs, ".tee")
        for name, version in step.versions.items():
            if lies_in(name, [output]):
                for moved in self._chain.whereabouts(name, version):
                    self._check_file(moved)
            elif not lies_in(name, declared) and self._chain.version(name):
                self._check_file(name)

    def _missing(self, step: ArchivedStep, output: str) -> list[str]:
        return [name for name in _made_at(step, output) if not self._is_there(name, step)]

    def _is_there(self, name: str, step: ArchivedStep) -> bool:
        """A link need not lead anywhere: its target may be in another copy, or where the project once lay."""
        chain = self._chain
        if version := step.versions.get(name):
            return bool(chain.version(name) or chain.whereabouts(name, version))
        texts = [chain.link_text(place) for place, _ in chain.moves.later(name, None)]
        # A copy may have put the target's files in the link's place. Those are checked as files.
        is_replaced = self._project.path(name).exists() and (
            not texts[0] or self._project.path(name).is_file()
        )
        return step.receipt.predicate.links[name] in texts or is_replaced

    def _check_the_rest(self) -> None:
        """No sealed file goes unmentioned, so a result cannot hide by losing its receipt."""

        def unreadable(name: str) -> None:
            self.passed_over[name] = "it cannot be read"

        is_project = cache(lambda folder: (self._project.path(folder) / PUBLIC_KEY).exists())
        for name in names_in(self._project.root, "", OWN_FOLDERS, unreadable):
            if name not in self._seen and is_sealed(self._project.path(name)):
                if folder := next(filter(is_project, folders_above(name)), None):
                    self.passed_over[folder] = "it is a project of its own"
                else:
                    self._try(self._check_other, name)

    def _check_other(self, name: str) -> None:
        chain = self._chain
        if chain.is_log(name):
            return
        origins = chain.origins(name)
        if chain.approval:
            self.passed_over[name] = "it is no part of the approved plan"
        elif origins and not any(
            step in chain.verified or lies_in(was, step.grant.definition.outputs) for was, step in origins
        ):
            self.passed_over[name] = "an earlier run left it undeclared"
        elif not origins and self._is_spare_copy(name):
            self.passed_over[name] = f"it is only a copy of {chain.names_of(chain.version(name))[0]}"
        else:
            chain.check_file(name)

    def _is_spare_copy(self, name: str) -> bool:
        """Only a journal that knows every step shows that no lost one had an output here."""
        others = self._chain.names_of(self._chain.version(name))
        is_its_own = name in others or any(self._project.same_place(name, other) for other in others)
        return self._all_in_journal and bool(others) and not is_its_own


def _is_marker(name: str) -> bool:
    return os.path.basename(name) == FOLDER_MARKER
