"""The owner's broker. Every request is hostile until it has passed these checks.

A job begins only if (1) it is in the approval, (2) its threads and memory are within bounds, and (3) each
input is pinned or has a receipt. It gets a ticket only if (4) its nonce is fresh and unused, and (5) its
quote shows the enclave that the owner drew, on an acceptable platform.
"""

import json
import secrets
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from snakemake_tee.backends import unmeasured
from snakemake_tee.backends.gramine import blueprint, signing
from snakemake_tee.backends.gramine.blueprint import Blueprint, TrustedFile
from snakemake_tee.backends.occlum.cache import enclave_for
from snakemake_tee.backends.occlum.launcher import own_files
from snakemake_tee.backends.occlum.layout import draw_staging
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import DescribedJob
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.project import console_name
from snakemake_tee.evidence.collateral_source import CollateralSource
from snakemake_tee.evidence.verifier import verify_quote
from snakemake_tee.owner.approving.cluster import Cluster
from snakemake_tee.owner.broker import inputs
from snakemake_tee.owner.broker.ledger import Attempt, Ledger
from snakemake_tee.owner.keys import OwnerKey
from snakemake_tee.protocol import tickets, wire
from snakemake_tee.protocol.approval import Approval, ApprovedJob, current_digest
from snakemake_tee.protocol.grants import Attested, Definition, Grant
from snakemake_tee.protocol.messages import Evidence

NONCE_SECONDS = 24 * 3600
_PREPARED_JOBS = 256
_APPROVE_AGAIN = "Restore the cluster's copy, or make the change in the owner's copy and approve again."

BuildJob = Callable[[str, int, int | None, int], DescribedJob]
"""The owner's own version of a job, by its key, threads, memory and attempt."""


@dataclass(frozen=True)
class _Prepared:
    spec: DescribedJob
    public: Mapping[str, TrustedFile]
    blueprint: Blueprint | None
    measure: Callable[[], bytes] | None
    """Works out the MRENCLAVE that the job's enclave must have."""
    mrenclave: "Future[bytes] | None"


class Service:
    def __init__(
        self,
        key: OwnerKey,
        approval: Approval,
        policy: Policy,
        cluster: Cluster,
        build: BuildJob,
        ledger: Ledger,
        say: Callable[[str], None],
    ) -> None:
        self._key, self._approval, self._cluster, self._ledger = key, approval, cluster, ledger
        self._attestation, self._build, self._say = policy.attestation, build, say
        self._collateral = CollateralSource(policy.attestation)
        self._prepared: dict[str, _Prepared] = {}
        # Measuring takes as long as the enclave's start, and runs beside it.
        self._measuring = ThreadPoolExecutor(2)

    def answer(self, message: bytes) -> bytes:
        """The same request always gets an equivalent reply."""
        try:
            if current_digest(self._key.public_key) != self._approval.digest:
                raise TeeError("the owner has made a new approval", "Restart the broker, and run again.")
            match request := wire.parse_request(message):
                case wire.Begin():
                    reply = self._begin(request)
                case wire.Attest():
                    reply = self._attest(request.evidence)
                case wire.Report():
                    reply = self._report(request)
                case wire.AskApproval():
                    reply = {"digest": self._approval.digest, "approval": self._approval.sign(self._key)}
        except TeeError as error:
            self._say(f"refused: {error.cause[:500]}")
            return self.refuse(error.cause[:2000], error.remedy)
        return json.dumps(reply).encode()

    def refuse(self, cause: str, remedy: str = "Run the job again.") -> bytes:
        self._ledger.record("refusal", cause=cause)
        return json.dumps({"refused": {"cause": cause, "remedy": remedy}}).encode()

    def _begin(self, request: wire.Begin) -> dict[str, Any]:
        job = self._approved(request)
        attempt = self._ledger.by_step.get(request.step)
        if attempt and (attempt.request, attempt.approved_job) != (request, job.digest):
            raise TeeError("this step's id has been used for another job", "Run the job again.")
        if not attempt:
            given, nonce = inputs.resolve(self._approval, job, self._ledger), secrets.token_hex(32)
            self._ledger.record(
                "begin",
                nonce=nonce,
                request=request.model_dump(),
                approved_job=job.digest,
                sealed={name: asdict(facts) for name, facts in given.sealed.items()},
                required=given.required,
                released={name: file.model_dump() for name, file in given.released.items()},
                sources=given.sources,
            )
            attempt = self._ledger.by_nonce[nonce]
        prepared = self._prepare(attempt)
        spec, terms = prepared.spec, None
        assert spec.tools
        if spec.staging and spec.sizing:
            terms = wire.OcclumTerms(tools=spec.tools, sizing=spec.sizing, staging=dict(spec.staging))
        return wire.Consent(
            nonce=attempt.nonce,
            approval=self._approval.digest,
            sealed=attempt.sealed,
            required=attempt.required,
            public={name: file.sha256 for name, file in prepared.public.items()},
            folders=job.folders,
            tools={file.source: file.sha256 for file in spec.tools.files},
            blueprint=prepared.blueprint,
            occlum=terms,
        ).model_dump(mode="json")

    def _approved(self, request: wire.Begin) -> ApprovedJob:
        approval, label = self._approval, request.definition.label
        if request.owner != self._key.public_key.hex():
            raise TeeError(
                "the cluster's keys/owner.pub is not this owner's", "Restore it from the owner's copy."
            )
        for what, theirs, ours in (
            ("backend", request.backend, approval.backend),
            ("folder", request.project, approval.project),
        ):
            if theirs != ours:
                raise TeeError(
                    f"the run's {what} is {theirs}, and {ours} was approved", "Lock and approve again."
                )
        job = approval.jobs.get(request.definition.key)
        if not job:
            raise TeeError(f"{label} is not in the approval", _APPROVE_AGAIN)
        if request.threads > job.max_threads:
            raise TeeError(
                f"{label} asks for {request.threads} threads, and {job.max_threads} are approved",
                _APPROVE_AGAIN,
            )
        if (request.mem_mb or 0) > approval.max_mem_mb:
            raise TeeError(
                f"{label} asks for {request.mem_mb} MB, and `max_mem_mb` is {approval.max_mem_mb}",
                _APPROVE_AGAIN,
            )
        if difference := request.definition.difference(Definition.of(self._owners_version(request))):
            raise TeeError(f"{label} is not as approved: {difference}", _APPROVE_AGAIN)
        if request.policy != approval.policy:
            raise TeeError("the cluster's tee.yaml is not the one that was approved", _APPROVE_AGAIN)
        return job

    def _owners_version(self, request: wire.Begin) -> DescribedJob:
        key = request.definition.key
        spec = self._build(key, request.threads, request.mem_mb, request.attempt)
        spec, _ = self._cluster.fit(replace(spec, job=replace(spec.job, edmm=request.edmm)))
        if Definition.of(spec).code != self._approval.jobs[key].definition.code:
            raise TeeError(
                f"the owner's script for {spec.job.label} has changed since the approval", "Approve again."
            )
        return spec

    def _prepare(self, attempt: Attempt) -> _Prepared:
        """Depends only on the log and the approval, so a restarted broker expects the same enclave."""
        if attempt.nonce in self._prepared:
            return self._prepared[attempt.nonce]
        job = self._approval.jobs.get(attempt.request.definition.key)
        if not job or job.digest != attempt.approved_job:
            raise TeeError("the job began under an approval that has been replaced", "Run it again.")
        public = {
            name: TrustedFile(str(PurePosixPath(self._approval.project, name)), file.sha256, file.size)
            for name, file in (job.public | attempt.released).items()
        }
        spec = replace(
            self._owners_version(attempt.request),
            sealed_inputs={name: name in attempt.required for name in attempt.sealed},
            public_inputs=(*public, *job.folders),
            console=console_name(attempt.request.step),
        )
        self._attestation.admit(self._approval.backend)
        drawn = measure = mrenclave = None
        if self._cluster.lock.occlum:
            spec, measure = self._under_occlum(spec, public)
        elif self._cluster.lock.gramine:
            site, owner = self._cluster.site, self._key.public_key
            drawn = blueprint.draw(
                step=attempt.nonce,
                owner=owner,
                spec=spec,
                sealed=attempt.sealed,
                public=public,
                site=site,
                sgx=True,
            )
            measure = partial(self._measure_gramine, drawn)
        if measure and (self._approval.backend.endswith("-sgx") or not self._attestation.allow_simulated):
            mrenclave = self._measuring.submit(measure)
        if len(self._prepared) >= _PREPARED_JOBS:
            evicted = self._prepared.pop(next(iter(self._prepared)))
            if evicted.mrenclave:
                evicted.mrenclave.cancel()
        return self._prepared.setdefault(attempt.nonce, _Prepared(spec, public, drawn, measure, mrenclave))

    def _measure_gramine(self, drawn: Blueprint) -> bytes:
        return signing.expected_mrenclave(drawn.manifest.encode(), self._cluster.installation)

    def _under_occlum(
        self, spec: DescribedJob, public: Mapping[str, TrustedFile]
    ) -> tuple[DescribedJob, Callable[[], bytes]]:
        """The owner measures an image of its own making, built from its own copies of the tools."""
        occlum, sizing, tool_root = self._cluster.occlum, spec.sizing, self._attestation.tool_root
        assert sizing
        hashes = {name: file.sha256 for name, file in public.items()}
        staging, image = draw_staging(
            spec, self._approval.project, hashes, own_files(), self._key.public_key, occlum.sgx
        )
        return replace(spec, staging=staging), lambda: enclave_for(occlum, image, sizing, tool_root).mrenclave

    def _attest(self, evidence: Evidence) -> dict[str, Any]:
        attempt = self._ledger.by_nonce.get(evidence.nonce)
        if not attempt:
            raise TeeError("the evidence answers a nonce that this broker never gave", "Run the job again.")
        if attempt.issued:
            if attempt.evidence != evidence:
                raise TeeError(
                    "this nonce has had its ticket, so the evidence is a replay", "Run the job again."
                )
            return attempt.issued.model_dump()
        if time.time() - attempt.time > NONCE_SECONDS:
            raise TeeError("the nonce is more than a day old", "Run the job again.")

        prepared = self._prepare(attempt)
        attested, collateral, now = self._check_quote(evidence, prepared)
        issued = tickets.issue(
            self._key,
            prepared.spec,
            attempt.sealed,
            evidence,
            time=now,
            broker="remote",
            backend=self._approval.backend,
            approved_job=attempt.approved_job,
            released_inputs={name: file.sha256 for name, file in attempt.released.items()},
            attested=attested,
        ).model_copy(
            update={
                "collateral": collateral,
                "by_intel": bool(attested) and not self._attestation.insecure_test_root,
            }
        )
        self._ledger.record(
            "ticket", nonce=attempt.nonce, evidence=evidence.model_dump(), issued=issued.model_dump()
        )
        del self._prepared[attempt.nonce]
        self._say(
            f"ticket for {prepared.spec.job.label}: {'quote accepted' if attested else 'simulated, no quote'}"
        )
        return issued.model_dump()

    def _check_quote(
        self, evidence: Evidence, prepared: _Prepared
    ) -> tuple[Attested | None, str | None, int]:
        if evidence.quote is None:
            if not self._attestation.allow_simulated:
                raise TeeError(
                    "the job gave no hardware evidence",
                    "Run it under gramine-sgx, or accept no protection with `attestation.allow_simulated`.",
                )
            return None, None, int(time.time())
        quote = bytes.fromhex(evidence.quote)
        collateral = self._collateral.get(quote)
        if prepared.measure:
            mrenclave = prepared.mrenclave.result() if prepared.mrenclave else prepared.measure()
        else:
            mrenclave = unmeasured(evidence.nonce)
        now = int(time.time())
        verify_quote(
            quote,
            collateral,
            policy=self._attestation,
            mrenclave=mrenclave,
            report_data=evidence.report_data,
            at=now,
            # Occlum asks the processor for this only with EDMM.
            require_exinfo=not self._cluster.lock.occlum,
        )
        return Attested(mrenclave=mrenclave.hex(), collateral=collateral.digest), collateral.to_json(), now

    def _report(self, report: wire.Report) -> dict[str, Any]:
        attempt = self._ledger.by_nonce.get(report.nonce)
        if not (attempt and attempt.issued and attempt.evidence):
            raise TeeError("the receipt is for a job that got no ticket", "It is forged.")
        receipt = Grant.verify(attempt.issued.grant, self._key.public_key).accept(
            report.receipt, attempt.evidence
        )
        if not receipt.succeeded:
            raise TeeError("the receipt is of a job that failed", "Run the job again.")
        if not attempt.receipt:
            self._ledger.record("receipt", nonce=attempt.nonce, receipt=receipt.model_dump(by_alias=True))
            self._say(f"receipt for {attempt.request.definition.label}")
        return {}
