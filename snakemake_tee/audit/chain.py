"""Walks receipts from a file back to the owner's inputs.

A file verifies if (1) an authentic receipt names this very version, (2) the file has its whole length,
(3) its job has not made it again since, and (4) that step holds. A step holds if (5) it is the approved job,
(6) its evidence is good, (7) each input is the owner's or comes from a step that holds, (8) those inputs
that are still here are the versions that it read, and (9) each step that handed it a file or a stream is from
the same run of its unit, and holds.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

from snakemake_tee.audit.archive import ArchivedStep, Protection, read_steps
from snakemake_tee.audit.findings import RERUN, Finding, forged, judged, outdated, uncheckable
from snakemake_tee.audit.history import Journal, Moves
from snakemake_tee.audit.units import Units
from snakemake_tee.core.errors import explanation, raised_by
from snakemake_tee.core.names import folders_above, lies_in
from snakemake_tee.core.project import Project
from snakemake_tee.core.sealed import OwnInput, Stamp, sealed_length, sha256_of, stamp_of
from snakemake_tee.evidence.assurance import Assurance
from snakemake_tee.protocol.trust import Trust

NO_RECEIPT = (
    "If a job made it, copy `.tee` from where that ran, or make it again. If you sealed it, restore the "
    "inventory or run `snakemake-tee inventory rebuild`. Otherwise remove it."
)
_FRAMES_A_STEP = 5


class Chain:
    """Without an approval, the inputs are the owner's inventory, and any granted job counts."""

    def __init__(self, project: Project, trust: Trust, only: Sequence[ArchivedStep] | None = None) -> None:
        """It reads all the project's steps, unless it is given the `only` ones to use."""
        self.project, self.approval, self.inputs = project, trust.approval, trust.inputs
        steps, self.rejected = read_steps(project, trust.owner) if only is None else (only, [])
        self.moves, self.journal = Moves(project, trust.owner), Journal(project, trust)
        self.steps = self.journal.in_order(steps)
        """The latest first, as in every list of steps here."""
        self._age = {step: age for age, step in enumerate(self.steps)}
        self.units = Units(self.steps)
        self.rejected += self.moves.rejected
        self.verified: dict[ArchivedStep, Assurance] = {}
        """The steps that were walked, inputs first, with what protected each."""
        self.sealed_files: set[str] = set()
        """Those whose header and length have passed."""
        self.stamp, self.version = cache(self._stamp), cache(self._version)
        self._protection = Protection(project, trust.approval)
        self._failed: dict[ArchivedStep, Finding] = {}
        self._overtaken: dict[ArchivedStep, Finding] = {}
        """Steps with an input that was moved aside and replaced. Their results count only if moved too."""
        self._batches = {step.grant.batch_id: step for step in self.steps}
        self.behind_link = cache(self._behind_link)
        self._current = {self.moves.original(key) for key, one in self.inputs.items() if one.current}
        self._own = {self.moves.original(key): one for key, one in self.inputs.items()}
        self.input_names = {one.name for one in self.inputs.values() if one.current}
        self._current_places = {
            (one.name, self.moves.original(key)) for key, one in self.inputs.items() if one.current
        }
        made = (place for step in self.steps for place in step.versions.items())
        self.destinations = {name for place in made for name in self.moves.destinations(*place)}
        """Where the owner has moved what steps made."""
        self._named = self.input_names.union(self.destinations, *(step.versions for step in self.steps))
        self._makers: dict[str | None, list[tuple[str, ArchivedStep]]] = defaultdict(list)
        self.declarers: dict[str, list[ArchivedStep]] = defaultdict(list)
        """By output, the steps that succeeded."""
        self.linkers: dict[str, list[ArchivedStep]] = defaultdict(list)
        for step in self.steps:
            for name, version in step.versions.items():
                self._makers[version].append((name, step))
            for output in step.grant.definition.outputs if step.receipt.succeeded else ():
                self.declarers[output].append(step)
            for link in step.receipt.predicate.links if step.receipt.succeeded else ():
                self.linkers[link].append(step)
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + _FRAMES_A_STEP * len(self.steps)))

    def identity(self, name: str) -> str | None:
        return stamp.identity if (stamp := self.stamp(name)) else None

    def link_text(self, name: str) -> str | None:
        path = self.project.path(name)
        return os.readlink(path) if path.is_symlink() else None

    def check_file(self, name: str, job: str | None = None) -> ArchivedStep | None:
        """The step that made the file as it is now, or None if it is one of the owner's inputs.

        With `job`, that one must have made it, under this very name.
        """
        if linker := self._check_link(name, job):
            return linker
        if not job and (own := self._own_input(name)):
            version = self.moves.original(self.identity(name))
            if version not in self._current or (
                name in self.input_names and (name, version) not in self._current_places
            ):
                raise outdated(
                    f"{name} is not the version of this input that the owner "
                    f"{'approved' if self.approval else 'sealed last'}",
                    "Copy that version here, or seal the file again in this copy.",
                )
            self._check_length(name, own.size)
            return None
        made = {step: was for was, step in self.origins(name) if step.receipt.succeeded}
        fitting = [
            step for step, was in made.items() if not job or (was, step.grant.definition.key) == (name, job)
        ]
        if made and not fitting:
            step, was = next(iter(made.items()))
            raise outdated(
                f"{name} was made as {was} by {step.grant.definition.label}, not by its approved job"
            )
        if not made:
            if not job and (real := self.alias_of(name)):
                return self.check_file(real)
            raise self._unknown(name)
        step = self.first_that_holds(fitting)
        self._check_length(name, step.subjects[made[step]].annotations.size)
        if made[step] == name:
            self.check_is_latest(name, step)
        self._check_last_move(name, step, moved=made[step] != name)
        return step

    def alias_of(self, name: str) -> str | None:
        """The file's own name, if nothing is expected under `name`, which only leads to it through a link."""
        known = self._is_expected(name) or self.origins(name) or self._own_input(name)
        return None if known else self._real_name(name)

    def is_through_moved_link(self, name: str) -> bool:
        """Whether it is reached through a job's link that the owner has moved."""
        return any(
            step.receipt.predicate.links[was] == self.link_text(link)
            for link in (name, *folders_above(name))
            for was, _ in self.moves.earlier(link, None)[1:]
            for step in self.linkers.get(was, ())
        )

    def follows(self, step: ArchivedStep, other: ArchivedStep) -> bool:
        """False if that is not known: beside grants of version 1, ids only tell the time."""
        return step.grant.version > 1 and self._age[step] < self._age[other]

    def origins(self, name: str) -> list[tuple[str, ArchivedStep]]:
        """The steps whose receipts name this version, here or where the owner moved it from."""
        # A move may name a plain file without its hash.
        starts = {self.version(name), self.identity(name)}
        names = {was for start in starts for was, _ in self.moves.earlier(name, start)}
        return [(was, step) for was, step in self.makers(self.version(name)) if was in names]

    def makers(self, version: str | None) -> list[tuple[str, ArchivedStep]]:
        return self._makers.get(self.moves.original(version), [])

    def is_whole(self, name: str) -> bool:
        return not raised_by(self._check_length, name, self._size_of(self.version(name)))

    def is_own(self, version: str | None) -> bool:
        return self.moves.original(version) in self._current

    def is_benchmark(self, name: str) -> bool:
        """Snakemake writes it on the host, so no receipt names it, even inside a result."""
        steps = (step for folder in folders_above(name) for step in self.declarers.get(folder, ()))
        named = any(step.grant.definition.benchmark == name for step in steps)
        return named and name not in self._named and not self.stamp(name) and not self.link_text(name)

    def is_log(self, name: str) -> bool:
        """Logs come from failed jobs too, and are no results. Raises if it is one that has been cut."""
        for was, step in self.origins(name):
            if lies_in(was, step.grant.definition.logs) or was.startswith(".tee/steps/"):
                self._check_length(name, step.subjects[was].annotations.size)
                return True
        return False

    def whereabouts(self, name: str, version: str) -> list[str]:
        """Where the owner has moved this version of a file, if it is still there."""
        places = (place for start in (version, None) for place in self.moves.later(name, start)[1:])
        return [now for now, identity in places if self.version(now) == (identity or version)]

    def first_that_holds(self, steps: Sequence[ArchivedStep]) -> ArchivedStep:
        """Several runs may have released the same bytes, or left the same empty file."""
        for step in steps:
            if not raised_by(self._walk, step):
                return step
        raise self._failed[steps[0]]

    def check_is_latest(self, name: str, step: ArchivedStep) -> None:
        """For a file, link or output that lies where the step left it."""
        if step in self._overtaken:
            raise self._overtaken[step]
        outputs = step.grant.definition.outputs
        declared = [up for up in (name, *folders_above(name)) if up in outputs]
        for output in declared or outputs:
            attempts = [entry for entry in self.journal.since(step, output) if entry.step]
            noted = [self._batches.get(entry.batch_id or "") for entry in attempts]
            last = next(other for other in self.declarers[output] if not self.objection(other))
            for later in filter(None, (last if self.follows(last, step) else None, *noted)):
                made = later.product(name)
                counts = later.receipt.succeeded and (declared or made) and not self.objection(later)
                if counts and made != step.product(name):
                    raise outdated(
                        f"{name} is from step {step.id}, and step {later.id} has made it again since",
                        f"Copy the later version here. Otherwise, {RERUN.lower()}",
                    )
            # A failed attempt says nothing of those before it.
            for entry, attempt in zip(attempts, noted, strict=True) if declared else ():
                if not attempt:
                    raise (outdated if step.grant.broker == "remote" else uncheckable)(
                        f"{name} is from step {step.id}, and the later step {entry.step} has no receipt here",
                        f"Copy that step's folder and results here. Otherwise, {RERUN.lower()}",
                    )
                if attempt.receipt.succeeded:
                    break

    def _check_last_move(self, name: str, step: ArchivedStep, moved: bool) -> None:
        if moved or step.grant.batch_id in self.journal.granted:
            last = next((entry.move for entry in self.journal.since(step, name) if entry.move), None)
            if last and not self.moves.brought(last, name, self.version(name)):
                raise outdated(
                    f"{name} is not the file that the owner last moved there",
                    "Copy that file and `.tee/moves` here.",
                )

    def _own_input(self, name: str) -> OwnInput | None:
        identity = self.identity(name)
        for was, known in self.moves.earlier(name, identity) if identity else ():
            if (own := self.inputs.get(known or "")) and own.name == was:
                return own
        return None

    def _check_length(self, name: str, size: int) -> None:
        if self.stamp(name):
            length, whole = self.project.path(name).stat().st_size, sealed_length(size)
            if length < whole:
                raise forged(
                    f"{name} is truncated: it has {length:,} of its {whole:,} bytes",
                    "A copy was probably interrupted. Copy it again.",
                )
            self.sealed_files.add(name)

    def _check_link(self, name: str, job: str | None) -> ArchivedStep | None:
        """A link counts only where a receipt records it, and must still lead to what its maker had."""
        for link, step in self._recorded_links(name, job):
            text = step.receipt.predicate.links[link]
            had = self.behind_link(step, link, name).get(name)
            unchanged = self.link_text(link) == text
            if not had and not unchanged:
                continue
            if had and self.moves.original(self.version(name)) == had:
                self._check_length(name, self._size_of(self.version(name)))
            elif unchanged and self.stamp(name) and (real := self._real_name(name)):
                self.check_file(real)
                if had:
                    raise outdated(f"{name} leads to another version of {real} than its job had")
            elif had or self.stamp(name):
                continue
            self._walk(step)
            self.check_is_latest(link, step)
            return step
        return None

    def _behind_link(self, step: ArchivedStep, link: str, name: str) -> dict[str, str | None]:
        """The versions that a step had at or below `name`, which is its link or lies behind that."""
        text, known = step.receipt.predicate.links[link], step.inputs | step.versions
        target = os.path.normpath(os.path.join(os.path.dirname(link), text, os.path.relpath(name, link)))
        for place in self._readings(step, target):
            if found := [one for one in known if one == place or one.startswith(f"{place}/")]:
                return {name + one.removeprefix(place): self.moves.original(known[one]) for one in found}
        return {}

    def _readings(self, step: ArchivedStep, target: str) -> list[str]:
        """A link's target as a name in the project. Where the project then lay may not be known."""
        if not target.startswith(("/", "../")):
            return [target]
        noted = self.journal.granted.get(step.grant.batch_id)
        for root in (noted and noted.copy, self.approval and self.approval.project, self.project.root):
            if root and target.startswith(f"{root}/"):
                return [target.removeprefix(f"{root}/")]
        parts = target.split("/")
        return ["/".join(parts[start:]) for start in range(len(parts))]

    def _recorded_links(self, name: str, job: str | None) -> Iterator[tuple[str, ArchivedStep]]:
        for link in (name, *folders_above(name)):
            steps = self.linkers.get(link, ())
            yield from ((link, step) for step in steps if job in (None, step.grant.definition.key))

    def _size_of(self, version: str | None) -> int:
        if own := self._own.get(self.moves.original(version)):
            return own.size
        return next((step.subjects[name].annotations.size for name, step in self.makers(version)), 0)

    def names_of(self, version: str | None) -> list[str]:
        own = self._own.get(self.moves.original(version))
        moved = (name for name, _ in self.moves.places_of({version} if version else set()))
        return [*([own.name] if own else []), *(name for name, _ in self.makers(version)), *moved]

    def _real_name(self, name: str) -> str | None:
        """The file's own name, if `name` only leads to it through a link."""
        others = (other for other in self.names_of(self.version(name)) if other != name)
        known = (other for other in others if self.origins(other) or self._own_input(other))
        return next((other for other in known if self.project.same_place(name, other)), None)

    def _is_expected(self, name: str) -> bool:
        """Whether the owner or a receipt says what should be here."""
        return name in self._named or lies_in(name, self.declarers) or lies_in(name, self.linkers)

    def _unknown(self, name: str) -> Finding:
        version, stamp = self.version(name), self.stamp(name)
        if version and not self.makers(version) and self.moves.original(version) not in self._own:
            entry = self.journal.granted.get(stamp.batch_id) if stamp else None
            if entry and entry.batch_id not in self._batches:
                return uncheckable(f"{name} is from step {entry.step}, which has no receipt here", NO_RECEIPT)
            if name in self.input_names and any(step.inputs.get(name) == version for step in self.steps):
                return outdated(f"{name} is an earlier version of this input", "Copy the present one here.")
        if name in self.input_names:
            return forged(f"{name} is not the input that the owner sealed", "Copy it here, or seal it again.")
        if self._is_expected(name):
            return forged(f"{name}: no authentic receipt names this version of it")
        if copied := self.names_of(version) if stamp else None:
            return uncheckable(
                f"{name} has no receipt: it is a copy of {copied[0]}", "Remove it, or make it again."
            )
        return uncheckable(f"{name} has no receipt, and is not an input that the owner sealed", NO_RECEIPT)

    def _walk(self, step: ArchivedStep) -> None:
        if step in self._failed:
            raise self._failed[step]
        if step not in self.verified:
            self._failed[step] = forged(f"{step.grant.definition.label} depends on itself", RERUN)
            try:
                if objection := self.objection(step):
                    raise objection
                assurance = self._protection.assurance(step)
                self._check_unit(step)
                for name, version in step.inputs.items():
                    self._check_input(step, name, version)
                self._check_nothing_was_plain(step)
                self._check_nothing_was_lacking(step)
            except (Finding, OSError) as error:
                self._failed[step] = judged(explanation(error))
                raise self._failed[step] from None
            del self._failed[step]
            self.verified[step] = assurance

    def objection(self, step: ArchivedStep) -> Finding | None:
        """Why it is not an approved job."""
        if not self.approval:
            return None
        grant, key, label = step.grant, step.grant.definition.key, step.grant.definition.label
        if not (job := self.approval.jobs.get(key)):
            return outdated(f"{label} is not in the approval", "Its results do not belong to this plan.")
        difference = grant.definition.difference(job.definition) if not grant.approved_job else None
        if difference or grant.approved_job not in (None, *self.approval.accepted_digests(key)):
            return outdated(f"{label} is not as approved: {difference or 'it ran under an older approval'}")
        if name := job.lacking(step.receipt):
            return outdated(
                f"{label} is not as approved: it did not make {name}, which no longer has touch()"
            )
        for name, facts in job.sealed.items():
            if self.moves.original(step.inputs.get(name)) != self.moves.original(facts.identity):
                return outdated(f"{label} did not read the approved version of {name}")
        return None

    def _check_unit(self, step: ArchivedStep) -> None:
        """Files are then checked as any other inputs. A stream has no version, only its writer."""
        writers = step.grant.unit.streams_read.values()
        for maker in self.units.checked_makers(step):
            self._walk(maker)
            if maker in self._overtaken and maker.grant.unit.member in writers:
                self._overtaken[step] = self._overtaken[maker]

    def _check_nothing_was_plain(self, step: ArchivedStep) -> None:
        """A broker in process serves a job whose sealed input someone has swapped for a plain file."""
        streamed = self.units.writers(step)
        for name in (name for name in step.grant.definition.inputs if name not in streamed):
            if name not in step.grant.inputs and name not in step.inputs and self.stamp(name):
                label = step.grant.definition.label
                self._overtaken[step] = outdated(f"{name} is sealed, and was plain when {label} read it")

    def _check_nothing_was_lacking(self, step: ArchivedStep) -> None:
        """It may have got no file for an input only if its maker left none, as in an empty folder."""
        if not (self.approval and step.grant.approved_job):
            return
        job = self.approval.jobs[step.grant.definition.key]
        had = {up for name in step.inputs for up in (name, *folders_above(name))}
        for name in sorted(job.made_by.keys() - had - step.grant.unit.handed.keys()):
            runs = (run for up in (name, *folders_above(name)) for run in self.declarers.get(up, ()))
            makers = [run for run in runs if run.grant.definition.key == job.made_by[name]]
            if makers and not any(
                self.approval.accounts_for(job, name, maker.receipt)
                and not any(lies_in(made, [name]) for made in maker.versions)
                for maker in makers
            ):
                raise outdated(f"{step.grant.definition.label} ran without its input {name}")

    def _check_input(self, step: ArchivedStep, name: str, version: str) -> None:
        label, replaceable = step.grant.definition.label, False
        if not self.is_own(version):
            maker = self.first_that_holds(self._sources(step, name, version))
            if maker in self._overtaken and self.moves.original(version) == version:
                self._overtaken[step] = self._overtaken[maker]
            if self.approval:
                replaceable = name in self.approval.jobs[maker.grant.definition.key].temporary
        now = self.moves.original(self.version(name))
        if now in (None, self.moves.original(version)) or replaceable:
            return
        replaced = outdated(f"{name} is not the version that {label} read; one is from another run")
        if not self.whereabouts(name, version):
            raise replaced if self._is_in_its_place(name) else self._unknown(name)
        self._overtaken.setdefault(step, replaced)

    def _is_in_its_place(self, name: str) -> bool:
        """Whether what is there was made or sealed for this name, in whichever run."""
        if self.origins(name) or self._own_input(name) or self.journal.is_public(name):
            return True
        links = self._recorded_links(name, None)
        if any(self.link_text(link) == step.receipt.predicate.links[link] for link, step in links):
            return True
        return not self._is_expected(name) and bool(self.names_of(self.version(name)))

    def _sources(self, step: ArchivedStep, name: str, version: str) -> list[ArchivedStep]:
        """The steps that can have made an input."""
        definition = step.grant.definition
        job = self.approval.jobs[definition.key] if self.approval else None
        producer = job.made_by.get(name) if job else None
        # A link that it did not declare by name may be from any job that it reads.
        earlier = {producer} if producer or not job else {*job.made_by.values(), job.may_read.get(name)}
        linked = any(source.grant.definition.key in earlier for source in self.linkers.get(name, ()))
        made = [(was, source) for was, source in self.makers(version) if source.receipt.succeeded]
        sources = [
            source
            for was, source in made
            if not job or linked or (was == name and producer in (None, source.grant.definition.key))
        ]
        if sources:
            return sources
        if made:
            raise outdated(f"{definition.label} read a version of {name} that its approved job did not make")
        if name in self.input_names or self.moves.original(version) in self._own:
            raise outdated(f"{definition.label} read a version of {name} that the owner has since replaced")
        raise uncheckable(
            f"{name}: no authentic receipt names the version that {definition.label} read, "
            "and it is not an input that the owner sealed",
            NO_RECEIPT,
        )

    def _stamp(self, name: str) -> Stamp | None:
        return stamp_of(self.project.path(name))

    def _version(self, name: str) -> str | None:
        """A sealed file's header stands for all of it. Only a plain file is read whole."""
        path = self.project.path(name)
        return self.identity(name) or (sha256_of(path) if path.is_file() else None)
