"""A project's archived steps, each checked by itself: the owner's grant, the quote, and the receipt."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

from snakemake_tee.audit.findings import Finding, Verdict, judged, uncheckable
from snakemake_tee.backends import registry
from snakemake_tee.core import stored
from snakemake_tee.core.attestation_policy import AttestationPolicy
from snakemake_tee.core.errors import TeeError, explanation
from snakemake_tee.core.names import lies_in
from snakemake_tee.core.project import RECEIPT_FILE, Project, console_name
from snakemake_tee.evidence.assurance import Assurance, attested, simulated, unchecked
from snakemake_tee.evidence.collateral import Collateral
from snakemake_tee.protocol.approval import Approval
from snakemake_tee.protocol.grants import Grant
from snakemake_tee.protocol.messages import Evidence, Receipt, Subject

MAX_BYTES = 64 << 20
_UNAPPROVED = AttestationPolicy(allow_simulated=True, allow_occlum=True)


@dataclass(frozen=True, eq=False)
class ArchivedStep:
    id: str
    grant: Grant
    evidence: Evidence
    receipt: Receipt

    @cached_property
    def subjects(self) -> dict[str, Subject]:
        return {subject.name: subject for subject in self.receipt.subject}

    @cached_property
    def versions(self) -> dict[str, str]:
        return self.receipt.versions

    @cached_property
    def inputs(self) -> dict[str, str]:
        """The version of each sealed or released file that it was given."""
        return self.receipt.predicate.inputs | self.grant.released_inputs

    @cached_property
    def rank(self) -> str:
        """Its id as the job signed it, in its console's name. Ids count up, whatever the clock does."""
        named = (name.split("/")[2] for name in self.subjects if name.startswith(".tee/steps/"))
        return next((step for step in named if console_name(step) in self.subjects), self.id)

    def made_at(self, output: str) -> list[str]:
        """Its files and links at or below an output."""
        return [name for name in (*self.versions, *self.receipt.predicate.links) if lies_in(name, [output])]

    def product(self, name: str) -> object:
        """What it left under a name, to compare with what another step did."""
        links = self.receipt.predicate.links
        if one := self.versions.get(name) or links.get(name):
            return one
        return {inner: self.product(inner) for inner in self.made_at(name)}


StepReader = Callable[[str], ArchivedStep | None]


def bounded(path: Path) -> Path:
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise uncheckable(
            f"{path} is missing, is not a file, or is larger than 64 MiB", "Restore it from a copy."
        )
    return path


def read_steps(project: Project, owner: bytes) -> tuple[list[ArchivedStep], list[Finding]]:
    """The authentic steps, and what is wrong with the others."""
    paths = sorted(project.steps.glob(f"*/{RECEIPT_FILE}"))
    for model in (Grant, Evidence, Receipt):
        model.model_rebuild()  # Before two threads could both begin it.
    # Half of the work is on signatures, which another thread can check meanwhile.
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(partial(_read_step, owner), paths))
    steps = [step for step in found if isinstance(step, ArchivedStep)]
    return steps, [error for error in found if isinstance(error, Finding)]


def read_step(project: Project, owner: bytes, step: str) -> ArchivedStep | None:
    found = _read_step(owner, project.steps / step / RECEIPT_FILE)
    return found if isinstance(found, ArchivedStep) else None


def _read_step(owner: bytes, path: Path) -> ArchivedStep | Finding:
    about = f"step {path.parent.name}"
    try:
        with stored.reading(bounded(path), "receipt") as fields:
            evidence = Evidence.model_validate(fields["evidence"])
            try:
                grant = Grant.verify(fields["grant"], owner)
                return ArchivedStep(
                    path.parent.name, grant, evidence, grant.accept(fields["receipt"], evidence)
                )
            except TeeError as error:
                return judged(error.about(about), Verdict.FORGED)
    except (TeeError, OSError) as error:
        return judged(explanation(error))


class Protection:
    """Rechecks quotes under an approval's policy, each as of the time that the owner accepted it."""

    def __init__(self, project: Project, approval: Approval | None) -> None:
        self._project, self._approval, self._collateral = project, approval, cache(self._read_collateral)
        self._policy = approval.attestation if approval else _UNAPPROVED
        root = approval.insecure_test_root if approval else None
        self._test_root = bytes.fromhex(root) if root else None

    def assurance(self, step: ArchivedStep) -> Assurance:
        """Raises if its evidence is bad."""
        try:
            return self._assurance(step)
        except Finding:
            raise
        except TeeError as error:
            # The broker accepted it. Under the very same policy, only other evidence can fail.
            same_policy = self._approval and step.grant.approval == self._approval.digest
            verdict = Verdict.FORGED if same_policy else Verdict.UNCHECKABLE
            raise judged(error.about(step.grant.definition.label), verdict) from None

    def _assurance(self, step: ArchivedStep) -> Assurance:
        grant, model = step.grant, registry.recorded(step.grant.backend)
        if grant.broker != "remote":
            return unchecked(grant.broker, grant.backend)
        model.admit(self._policy)
        if not (grant.attested and step.evidence.quote):
            return simulated(self._policy, grant.backend)
        expected = model.measurement(bytes.fromhex(grant.attested.mrenclave))
        collateral = self._collateral(grant.attested.collateral)
        return attested(step.evidence, expected, collateral, self._policy, grant.time, self._test_root)

    def _read_collateral(self, digest: str) -> Collateral:
        path = bounded(self._project.collateral / f"{digest}.json")
        try:
            collateral = Collateral.from_json(path.read_bytes(), path)
        except TeeError as error:
            raise judged(error) from None
        if collateral.digest != digest:
            raise uncheckable(f"{path} is not the collateral that the owner used", "Restore it from a copy.")
        return collateral
