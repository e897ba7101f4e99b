import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import Counter
from pathlib import Path

from snakemake_tee.audit.bundle import LIST_FILE, Bundle, BundleChain
from snakemake_tee.audit.chain import Chain
from snakemake_tee.cli import terminal
from snakemake_tee.core.errors import TeeError, combined
from snakemake_tee.core.project import PUBLIC_KEY, Project
from snakemake_tee.core.text import count
from snakemake_tee.owner.approvals import own_trust
from snakemake_tee.protocol.approval import Approval, Trust
from snakemake_tee.protocol.grants import Grant


def _hexadecimal(text: str) -> str:
    if not re.fullmatch("[0-9a-fA-F]{64}", text):
        raise ArgumentTypeError("it has 64 hexadecimal digits, as `snakemake-tee approve` prints it")
    return text.lower()


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, help="a bundle, or results outside this project")
    parser.add_argument(
        "--owner", type=_hexadecimal, metavar="KEY", help="for an auditor: the owner's public key"
    )
    parser.add_argument("--approval", type=_hexadecimal, metavar="DIGEST", help="for an auditor")
    parser.add_argument(
        "--require-hardware", action="store_true", help="fail unless hardware protected every step"
    )


def _of_bundle(folder: Path, options: Namespace) -> Chain:
    if not options.owner:
        raise TeeError(
            "a bundle is checked with --owner KEY", "Get the key from the owner, not from the bundle."
        )
    owner = bytes.fromhex(options.owner)
    bundle = Bundle.read(folder, owner)
    if options.approval not in (None, bundle.approval):
        raise TeeError("the bundle was not made under this approval", "Ask the owner which one is meant.")
    for name in bundle.strays(folder):
        terminal.note(f"Warning: {name} is not part of the bundle, and was not checked.")
    return BundleChain(folder, bundle, owner)


def _of_project(options: Namespace) -> Chain:
    if bool(options.owner) != bool(options.approval):
        raise TeeError("--owner and --approval go together", "Get both from the owner, not from the project.")
    results = Project(options.folder.resolve()) if options.folder else Project.find()
    if options.owner:
        owner = bytes.fromhex(options.owner)
        trust = Trust.in_approval(owner, Approval.read(results.approvals, options.approval, owner))
    else:
        trust = own_trust(Project.find(results.root))
    if results.owner != trust.owner:
        raise TeeError(f"keys/owner.pub in {results.root} is not the owner's", "It has been replaced.")
    return Chain(results, trust)


def run(options: Namespace) -> None:
    folder = (options.folder or Path()).resolve()
    is_bundle = (folder / LIST_FILE).exists() and not (folder / PUBLIC_KEY).exists()
    chain = _of_bundle(folder, options) if is_bundle else _of_project(options)
    approval, problems = chain.approval, list(chain.problems())
    _print(chain)
    if problems:
        raise combined("the results do not verify:", [*problems, *chain.rejected])
    for error in chain.rejected:
        terminal.note(f"Warning: no result depends on {error.cause}")
    if not chain.verified and not is_bundle:
        raise TeeError("there is no result to verify", "Run the workflow, or copy its results and .tee here.")

    weaknesses = Counter(one.weakness for one in chain.verified.values() if not one.hardware)
    basis = (
        f"the approval {approval.digest}" if approval else "the owner's sealed inputs; no plan was approved"
    )
    print(f"\nVerified {count(len(chain.verified), 'step')} against {basis}.")
    if is_bundle:
        print("The owner signed that the bundle's files are these results.")
    for weakness, number in weaknesses.items():
        print(f"No hardware protected {count(number, 'step')}: {weakness}.")
    if weaknesses and options.require_hardware:
        raise TeeError(
            "hardware was required", "Run under gramine-sgx, with `snakemake-tee broker` on your machine."
        )


def _ran_under(grant: Grant, approval: Approval) -> str:
    if not grant.approved_job:
        return "ran under no approval, as the same job"
    kept = approval.kept.get(grant.definition.key, {}).get(grant.approved_job)
    # A grant of version 1 names only its job's digest, which several approvals may share.
    which = grant.approval or f"{kept or approval.digest} or an earlier one with the same job"
    return f"ran under the approval {which}{', with earlier tools; the owner kept it' if kept else ''}"


def _print(chain: Chain) -> None:
    lines = []
    for step, assurance in chain.verified.items():
        protection = "attested by SGX hardware" if assurance.hardware else assurance.weakness
        lines.append(f"{step.grant.definition.label}: {protection}")
        if chain.approval:
            lines.append(f"  {_ran_under(step.grant, chain.approval)}")
        for name, identity in (step.receipt.predicate.inputs | step.grant.released_inputs).items():
            lines.append(
                f"  from {name} {identity[:12]}{' (sealed by the owner)' if name in chain.pinned else ''}"
            )
        for subject in step.receipt.subject:
            if not subject.name.startswith(".tee/"):
                released = "" if subject.annotations.key_id else " (released)"
                lines.append(f"  made {subject.name} {next(iter(subject.digest.values()))[:12]}{released}")
    if approval := chain.approval:
        pinned = {name for job in approval.jobs.values() for name in job.public}
        present = (name for name in approval.public_results if chain.project.path(name).exists())
        remark = "; jobs read the version that the owner pinned"
        lines += (f"{name}: public, unverified{remark if name in pinned else ''}" for name in present)
    else:
        lines.append("The results of public jobs are unverified.")
    terminal.show(*lines)
