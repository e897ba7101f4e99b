"""Which version of each input a job is given: the approval's, or that of its producer's latest receipt."""

from collections.abc import Collection, Mapping, Sequence

from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import Handover
from snakemake_tee.core.names import lies_in
from snakemake_tee.core.sealed import OWN_FOLDERS
from snakemake_tee.owner.broker import keyless
from snakemake_tee.owner.broker.ledger import Attempt, Inputs, Ledger
from snakemake_tee.owner.broker.links import Links
from snakemake_tee.protocol.approval import Approval, ApprovedJob
from snakemake_tee.protocol.messages import InputFacts, PublicFile, Subject


def latest_result(approval: Approval, digests: Sequence[str], ledger: Ledger) -> Attempt | None:
    """None also if it was simulated, and the approval does not accept that, or if it lacks an output."""
    attempt = ledger.latest(digests)
    job = approval.jobs.get(attempt.request.definition.key) if attempt else None
    if attempt and attempt.receipt and job and job.lacking(attempt.receipt):
        return None
    accepts_simulation = approval.attestation.allow_simulated or approval.insecure_test_root
    return (
        attempt if attempt and attempt.ticket and (accepts_simulation or attempt.ticket[1].by_intel) else None
    )


def resolve_inputs(
    approval: Approval,
    job: ApprovedJob,
    ledger: Ledger,
    unit: Collection[str],
    handed: Mapping[str, Handover],
) -> Inputs:
    """The jobs with the keys in `unit` are about to run, so their earlier results are not given."""
    sealed, required = dict(job.sealed), list(job.sealed)
    inputs = Inputs(approved_job=job.digest, sealed=sealed, required=required, handed=dict(handed))
    for name, key in (job.may_read | job.made_by).items():
        if key in unit:
            continue
        producer = approval.jobs[key]
        attempt, declared = (
            latest_result(approval, approval.accepted_digests(key), ledger),
            name in job.made_by,
        )
        if declared:
            inputs.sources[key] = _current(approval, producer, attempt, ledger, name).nonce
        if attempt and attempt.receipt:
            if declared and not approval.accounts_for(job, name, attempt.receipt):
                raise TeeError(
                    f"{name} has no receipt: the last run of {producer.definition.label} did not store it",
                    f"Make it again with `--forcerun {producer.definition.rule}`.",
                )
            for subject in attempt.receipt.subject:
                if lies_in(subject.name, [name]):
                    _add(inputs, subject.name, subject, declared)
            links = Links(approval, producer, attempt.inputs, attempt.receipt)
            for link in links.names:
                if lies_in(link, [name]):
                    _add_link(inputs, link, links, declared)
    for key, nonce in inputs.sources.items():
        source, attempt = approval.jobs[key], ledger.by_nonce[nonce]
        if source.keyless and (receipt := attempt.receipt):
            read = keyless.read_undeclared(job, source, receipt)
            read = read.difference(inputs.sealed, inputs.released, inputs.linked)
            for subject in receipt.subject:
                if subject.name in read:
                    _add(inputs, subject.name, subject, declared=False)
            links = Links(approval, source, attempt.inputs, receipt)
            for link in sorted(read.intersection(links.names)):
                _add_link(inputs, link, links, declared=False)
    keyless.check(job, inputs)
    return inputs


def made_before(approval: Approval, readers: Sequence[Attempt], ledger: Ledger) -> dict[str, int | None]:
    """The lasting files of all the finished jobs that these descend from, with their sizes if known."""
    sizes: dict[str, int | None] = {}
    unsized = {name for one in readers for name in approval.jobs[one.request.definition.key].unattested}
    unseen, seen = [source for one in readers for source in one.inputs.sources.items()], set()
    while unseen:
        key, nonce = unseen.pop()
        attempt, job = ledger.by_nonce.get(nonce), approval.jobs.get(key)
        if nonce not in seen and attempt and attempt.receipt and job:
            seen.add(nonce)
            unseen += attempt.inputs.sources.items()
            links, gone = (
                Links(approval, job, attempt.inputs, attempt.receipt),
                {*job.temporary, *OWN_FOLDERS},
            )
            left = {link: links.size(link) for link in links.names}
            left |= {subject.name: subject.annotations.size for subject in attempt.receipt.subject}
            for name, size in left.items():
                if not lies_in(name, gone):
                    sizes.setdefault(name, size)
            unsized.update(job.unattested)
    return dict.fromkeys(unsized) | sizes


def _current(
    approval: Approval, producer: ApprovedJob, attempt: Attempt | None, ledger: Ledger, name: str
) -> Attempt:
    rerun = f"Make it again with `--forcerun {producer.definition.rule}`."
    if not attempt:
        raise TeeError(
            f"{name} has no receipt: {producer.definition.label} has not run as approved, so a step "
            "was skipped or the file is from an older run",
            rerun,
        )
    unseen, seen = [(producer, attempt)], {attempt}
    while unseen:
        job, made = unseen.pop()
        for source_name, key in job.made_by.items():
            latest, source = ledger.latest(approval.accepted_digests(key)), approval.jobs[key]
            used = ledger.by_nonce.get(made.inputs.sources.get(key, ""))
            if source_name not in source.temporary:
                if not latest or used is not latest:
                    raise TeeError(
                        f"{name} was made from a version of {source_name} that has since been replaced", rerun
                    )
            # A stream or a fused file stands for what its maker read.
            elif used and used.unit is made.unit and used not in seen:
                seen.add(used)
                unseen.append((source, used))
    return attempt


def _add(inputs: Inputs, name: str, subject: Subject, declared: bool) -> None:
    if facts := subject.facts:
        inputs.sealed[name] = facts
        inputs.required += [name] if declared else []
    else:
        inputs.released[name] = PublicFile(sha256=subject.digest["sha256"], size=subject.annotations.size)


def _add_link(inputs: Inputs, link: str, behind: Links, declared: bool) -> None:
    file = behind.file(link)
    is_sealed = isinstance(file, InputFacts) or (isinstance(file, Subject) and file.annotations.key_id)
    # A job can start without a sealed file that it did not declare, but with no plain one missing.
    if not (declared or is_sealed) and behind.dangles(link):
        return
    if isinstance(file, Subject):
        _add(inputs, link, file, declared)
    elif isinstance(file, InputFacts):
        inputs.sealed[link] = file
        inputs.required += [link] if declared else []
    elif file:
        (inputs.released if behind.is_released(link) else inputs.linked)[link] = file
    else:
        raise TeeError(
            f"{link} is a link to {behind.target(link)}, which is no file that a receipt covers",
            "Make the rule copy it.",
        )
