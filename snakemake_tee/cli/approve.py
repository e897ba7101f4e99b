import sys
from argparse import ArgumentParser, Namespace

from snakemake_tee.backends.model import Model
from snakemake_tee.cli import terminal
from snakemake_tee.cli.broker import later_jobs
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.project import Project
from snakemake_tee.core.text import count
from snakemake_tee.integration.approving import Draft, with_draft
from snakemake_tee.owner import approvals, keystore
from snakemake_tee.owner.approving.finished_work import (
    earlier_work,
    finished,
    finished_later,
    needs_touch_marks,
)
from snakemake_tee.owner.approving.overview import overview, released_files
from snakemake_tee.owner.approving.unchecked import ToolCheck, check_tools, unchecked_lines
from snakemake_tee.owner.broker.audit_log import recorded
from snakemake_tee.owner.keys import OwnerKey
from snakemake_tee.protocol.approval import Approval


def configure(parser: ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s [--yes] [--full] [--accept-unchecked] [--keep-finished | --redo-finished] [SNAKEMAKE ARGS]"
    )
    parser.add_argument("--yes", action="store_true", help="sign without asking")
    parser.add_argument("--full", action="store_true", help="list every job, with all its files and hashes")
    parser.add_argument(
        "--accept-unchecked",
        action="store_true",
        help="trust the cluster about tools that no package confirms",
    )
    choice = parser.add_argument_group("after an upgrade of tools").add_mutually_exclusive_group()
    choice.add_argument("--keep-finished", action="store_true", help="keep the results of the earlier tools")
    choice.add_argument("--redo-finished", action="store_true", help="keep none, not even those kept before")
    parser.set_defaults(takes_snakemake_arguments=True)


def run(options: Namespace) -> None:
    project = Project.find()
    keystore.locate(project)
    draft = with_draft(project, options.snakemake_arguments, lambda draft: draft)
    new, lock, current = draft.approval, draft.cluster.lock, approvals.current(project.owner)
    old, is_same = current, current and new.same_plan(current)
    if current and is_same and needs_touch_marks(current, new, project.owner):
        is_same = False
    if current and is_same and options.keep_finished:
        # The owner takes back the last choice, and sees the last change again.
        old = approvals.before(current, project.owner) or current
    history = None if options.redo_finished else old
    kept, offered = earlier_work(new, approvals.history(history, project.owner), lock.python)
    done = finished(offered, new, project.owner) + finished_later(new, history, project.owner)
    unkept = {*done} - {*approvals.extended(current, project.owner).kept} if current else set()
    if current and is_same and not (current.previous if options.redo_finished else unkept):
        if options.full:
            lines = unchecked_lines(new, None, draft.cluster, check_tools(draft.cluster))
            terminal.show(*overview(new, None, lines, (), full=True), "")
        if options.accept_unchecked:
            check_tools(draft.cluster).accept(project.owner)
        print(f"Nothing has changed since the approval {current.digest}.")
        return
    tools = check_tools(draft.cluster)
    lines = unchecked_lines(new, None if options.full else old, draft.cluster, tools)
    terminal.show(*overview(new, old, lines, offered, options.full))
    for rule, names in draft.by_size.items():
        terminal.show(f"  {rule} is shown for inputs of 1 GiB. Their real sizes decide: {', '.join(names)}")
    # A long plan scrolls its beginning away.
    print(f"\nIn all: {count(len(new.jobs), 'job')}, and {count(released_files(new), 'file')} in plaintext.")
    if new.later:
        patterns = count(sum(len(rule.released) for rule in new.later.rules.values()), "pattern")
        print(
            f"Checkpoints may add {count(new.later.max_jobs, 'job')}, and files of {patterns} in plaintext."
        )
    for warning in draft.warnings:
        terminal.note(f"Warning: {warning}")
    if not (options.yes or sys.stdin.isatty()):
        raise TeeError(
            "nothing was signed, since there is no terminal to ask on", "Read the plan, and add --yes."
        )
    accepts = options.accept_unchecked or (
        _counts_on_tools(new, draft.cluster.model) and _accepts(tools, options)
    )
    keeps = False
    if options.redo_finished:
        print("\nNo result of earlier tools will count. Their jobs must run again, with --forcerun.")
    elif keeps := _wants_kept(len(done), options):
        kept |= offered
        if old and old.version == 1 and any(job.variables for job in new.jobs.values()):
            terminal.note("Warning: the old approval cannot show that the `envvars:` values are the same.")
    if not (options.yes or terminal.agrees("Sign this plan?")):
        raise TeeError("nothing was signed", "The last approval, if there is one, still holds.")
    previous = current.digest if current and not options.redo_finished else None
    choices = {"previous": previous, "kept": kept, "keeps_later": keeps and bool(new.later)}
    new, key = Approval.model_validate(new.model_dump() | choices), keystore.load(project)
    approvals.make_current(new, key)
    if accepts:
        tools.accept(project.owner)
    print(f"\nApproved {count(len(new.jobs), 'job')}. An auditor needs these two values:")
    print(f"  --owner {project.owner.hex()}\n  --approval {new.digest}")
    _sign_later_jobs(project, key, new)


def _sign_later_jobs(project: Project, key: OwnerKey, approval: Approval) -> None:
    """If a checkpoint has run already, so that finished work verifies without a broker."""
    if not approval.later:
        return
    ledger = recorded(project.owner)

    def sign(draft: Draft) -> None:
        if draft.approval.same_plan(approval):
            later_jobs(key, approval, draft, ledger)

    if any(ledger.latest(approval.accepted_digests(one)) for one in approval.later.checkpoints):
        with_draft(project, approval.arguments, sign)


def _counts_on_tools(approval: Approval, model: Model) -> bool:
    """The cluster names the backend, and could run a simulation's enclave on SGX to get a quote for it.

    An owner who takes evidence without hardware lets whoever could alter a tool read the data anyway.
    """
    is_trial = approval.attestation.allow_simulated or approval.insecure_test_root
    return model.hardware or (model.has_enclaves and not is_trial)


def _accepts(tools: ToolCheck, options: Namespace) -> bool:
    """Raises unless there is nothing to accept, or the owner does."""
    if not tools.unaccepted:
        return False
    files = count(len(tools.unaccepted), "unchecked file")
    if options.yes or not terminal.agrees(f"The tools see the plaintext. Trust the cluster about {files}?"):
        raise TeeError(
            f"nothing was signed, since the tools have {files}",
            "Give their packages to `snakemake-tee trust`, or accept them with --accept-unchecked.",
        )
    return True


def _wants_kept(done: int, options: Namespace) -> bool:
    if not done:
        return bool(options.keep_finished)
    print(f"\n{count(done, 'job')} already ran, and only tools or the environment changed since.")
    if options.keep_finished or (
        not options.yes and terminal.agrees("Keep their results, from the earlier tools?")
    ):
        print("Their results are kept. `verify` will name the approval that each ran under.")
        return True
    print("They must run again, with --forcerun. `approve --keep-finished` would keep their results.")
    return False
