"""A project's archived steps, each checked by itself: the owner's grant, the quote, and the receipt."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from snakemake_tee.backends import registry
from snakemake_tee.core import stored
from snakemake_tee.core.attestation_policy import AttestationPolicy
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.project import RECEIPT_FILE, Project
from snakemake_tee.evidence.assurance import Assurance, attested, simulated, unchecked
from snakemake_tee.evidence.collateral import Collateral
from snakemake_tee.protocol.approval import Approval
from snakemake_tee.protocol.grants import Grant
from snakemake_tee.protocol.messages import Evidence, Receipt

MAX_BYTES = 64 << 20
_UNAPPROVED = AttestationPolicy(allow_simulated=True, allow_occlum=True)


@dataclass(frozen=True, eq=False)
class ArchivedStep:
    id: str
    grant: Grant
    evidence: Evidence
    receipt: Receipt


def _small_file(path: Path) -> Path:
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise TeeError(
            f"{path} is missing, is not a file, or is larger than 64 MiB", "Restore it from a copy."
        )
    return path


def read_steps(project: Project, owner: bytes) -> tuple[list[ArchivedStep], list[TeeError]]:
    """The authentic steps, oldest first, and what is wrong with the others."""
    paths = sorted(project.steps.glob(f"*/{RECEIPT_FILE}"))
    for model in (Grant, Evidence, Receipt):
        model.model_rebuild()  # Before two threads could both begin it.
    # Half of the work is on signatures, which another thread can check meanwhile.
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(partial(_read_step, owner), paths))
    steps = sorted(
        (step for step in found if isinstance(step, ArchivedStep)), key=lambda step: step.grant.time
    )
    return steps, [error for error in found if isinstance(error, TeeError)]


def _read_step(owner: bytes, path: Path) -> ArchivedStep | TeeError:
    try:
        with stored.reading(_small_file(path), "receipt") as fields:
            grant = Grant.verify(fields["grant"], owner)
            evidence = Evidence.model_validate(fields["evidence"])
            return ArchivedStep(path.parent.name, grant, evidence, grant.accept(fields["receipt"], evidence))
    except TeeError as error:
        return error.about(f"step {path.parent.name}")


class Protection:
    """Rechecks quotes under an approval's policy, each as of the time that the owner accepted it."""

    def __init__(self, project: Project, approval: Approval | None) -> None:
        self._project, self._collateral = project, cache(self._read_collateral)
        self._policy = approval.attestation if approval else _UNAPPROVED
        root = approval.insecure_test_root if approval else None
        self._test_root = bytes.fromhex(root) if root else None

    def assurance(self, step: ArchivedStep) -> Assurance:
        """Raises if its evidence is bad."""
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
        path = _small_file(self._project.collateral / f"{digest}.json")
        collateral = Collateral.from_json(path.read_bytes(), path)
        if collateral.digest != digest:
            raise TeeError(f"{path} is not the collateral that the owner used", "Restore it from a copy.")
        return collateral
