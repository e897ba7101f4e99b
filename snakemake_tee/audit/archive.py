"""A project's archived steps, each checked by itself: the owner's grant, the quote, and the receipt."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from snakemake_tee.core import stored
from snakemake_tee.core.attestation_policy import AttestationPolicy
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.project import RECEIPT_FILE, Project
from snakemake_tee.evidence.collateral import Collateral
from snakemake_tee.evidence.verifier import verify_quote
from snakemake_tee.protocol.approval import Approval
from snakemake_tee.protocol.grants import Grant
from snakemake_tee.protocol.messages import Evidence, Receipt

MAX_BYTES = 64 << 20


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

    def __init__(self, project: Project, policy: AttestationPolicy) -> None:
        self._project, self._policy = project, policy
        self._collateral = cache(self._read_collateral)

    @classmethod
    @contextmanager
    def under(cls, project: Project, approval: Approval | None) -> Iterator["Protection"]:
        policy = (
            approval.attestation if approval else AttestationPolicy(allow_simulated=True, allow_occlum=True)
        )
        with tempfile.NamedTemporaryFile() as root:
            if approval and approval.insecure_test_root:
                Path(root.name).write_bytes(bytes.fromhex(approval.insecure_test_root))
                policy = policy.model_copy(update={"insecure_test_root": Path(root.name)})
            yield cls(project, policy)

    def weakness(self, step: ArchivedStep) -> str | None:
        """Why no hardware protected the step, or None if it did. Raises if its evidence is bad."""
        grant, quote = step.grant, step.evidence.quote
        if grant.broker == "in-process":
            return f"the broker ran in process, under {grant.backend}"
        if grant.broker == "submit-host":
            return f"the broker ran on the submit host and checked no quote, under {grant.backend}"
        self._policy.admit(grant.backend)
        is_occlum = grant.backend.startswith("occlum")
        if not (grant.attested and quote):
            if not self._policy.allow_simulated:
                raise TeeError(
                    "it was simulated, which this approval does not accept", "Run it again on hardware."
                )
            return f"simulated, under {grant.backend}"
        verified = verify_quote(
            bytes.fromhex(quote),
            self._collateral(grant.attested.collateral),
            policy=self._policy,
            mrenclave=bytes.fromhex(grant.attested.mrenclave),
            report_data=step.evidence.report_data,
            at=grant.time,
            require_exinfo=not is_occlum,
        )
        if not verified.intel_root:
            return f"simulated, under {grant.backend}, with a quote from a test root"
        return f"under {grant.backend}, whose quote does not prove which code ran" if is_occlum else None

    def _read_collateral(self, digest: str) -> Collateral:
        path = _small_file(self._project.collateral / f"{digest}.json")
        collateral = Collateral.from_json(path.read_bytes(), path)
        if collateral.digest != digest:
            raise TeeError(f"{path} is not the collateral that the owner used", "Restore it from a copy.")
        return collateral
