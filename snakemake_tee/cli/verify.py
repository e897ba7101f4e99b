import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import Counter
from pathlib import Path

from snakemake_tee.audit.chain import Chain
from snakemake_tee.audit.trust import chain_of, owners_own
from snakemake_tee.cli import terminal
from snakemake_tee.errors import TeeError, combined
from snakemake_tee.project import Project
from snakemake_tee.remote.approval import Approval


def _hexadecimal(text: str) -> str:
    if not re.fullmatch("[0-9a-fA-F]{64}", text):
        raise ArgumentTypeError("it has 64 hexadecimal digits, as `snakemake-tee approve` prints it")
    return text.lower()


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, help="the results, if they are not in this project")
    parser.add_argument(
        "--owner", type=_hexadecimal, metavar="KEY", help="for an auditor: the owner's public key"
    )
    parser.add_argument("--approval", type=_hexadecimal, metavar="DIGEST", help="for an auditor")
    parser.add_argument(
        "--require-hardware", action="store_true", help="fail unless hardware protected every step"
    )


def run(options: Namespace) -> None:
    if bool(options.owner) != bool(options.approval):
        raise TeeError("--owner and --approval go together", "Get both from the owner, not from the project.")
    results = Project(options.folder.resolve()) if options.folder else Project.find()
    approval: Approval | None
    if options.owner:
        owner = bytes.fromhex(options.owner)
        approval = Approval.read(results.approvals, options.approval, owner)
    else:
        owner, approval = owners_own(Project.find(results.root))
    if results.owner != owner:
        raise TeeError(f"keys/owner.pub in {results.root} is not the owner's", "It has been replaced.")

    with chain_of(owner, results, approval) as (chain, rejected):
        problems = list({error.cause: error for error in chain.problems()}.values())
    _print(chain, approval, results)
    if problems:
        raise combined("the results do not verify:", [*problems, *rejected])
    for error in rejected:
        terminal.note(terminal.printable(f"Warning: no result depends on {error.cause}"))
    if not chain.verified:
        raise TeeError("there is no result to verify", "Run the workflow, or copy its results and .tee here.")

    weaknesses = Counter(weakness for weakness in chain.verified.values() if weakness)
    basis = (
        f"the approval {approval.digest}" if approval else "the owner's sealed inputs; no plan was approved"
    )
    print(f"\nVerified {terminal.count(len(chain.verified), 'step')} against {basis}.")
    for weakness, number in weaknesses.items():
        print(f"No hardware protected {terminal.count(number, 'step')}: {weakness}.")
    if weaknesses and options.require_hardware:
        raise TeeError(
            "hardware was required", "Run under gramine-sgx, with `snakemake-tee broker` on your machine."
        )


def _print(chain: Chain, approval: Approval | None, results: Project) -> None:
    lines = []
    for step, weakness in chain.verified.items():
        lines.append(f"{step.grant.definition.label}: {weakness or 'attested by SGX hardware'}")
        for name, identity in (step.receipt.predicate.inputs | step.grant.released_inputs).items():
            lines.append(
                f"  from {name} {identity[:12]}{' (sealed by the owner)' if name in chain.pinned else ''}"
            )
        for subject in step.receipt.subject:
            if not subject.name.startswith(".tee/"):
                released = "" if subject.annotations.key_id else " (released)"
                lines.append(f"  made {subject.name} {next(iter(subject.digest.values()))[:12]}{released}")
    if approval:
        pinned = {name for job in approval.jobs.values() for name in job.public}
        present = (name for name in approval.public_results if results.path(name).exists())
        remark = "; jobs read the version that the owner pinned"
        lines += (f"{name}: public, unverified{remark if name in pinned else ''}" for name in present)
    else:
        lines.append("The results of public jobs are unverified.")
    print("\n".join(map(terminal.printable, lines)))
