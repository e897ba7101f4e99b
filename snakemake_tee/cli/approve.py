import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from snakemake_tee.cli import terminal
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.project import Project
from snakemake_tee.core.text import count
from snakemake_tee.integration.approving import Draft, with_draft
from snakemake_tee.owner import approvals, keystore
from snakemake_tee.owner.approving import lock_checks
from snakemake_tee.owner.approving.finished_work import Kept, earlier_work, finished
from snakemake_tee.protocol.approval import Approval, ApprovedJob


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [--yes] [--keep-finished | --redo-finished] [SNAKEMAKE ARGS]"
    parser.add_argument("--yes", action="store_true", help="sign without asking")
    choice = parser.add_argument_group("after an upgrade of tools").add_mutually_exclusive_group()
    choice.add_argument("--keep-finished", action="store_true", help="keep the results of the earlier tools")
    choice.add_argument("--redo-finished", action="store_true", help="keep none, not even those kept before")
    parser.set_defaults(takes_snakemake_arguments=True)


def run(options: Namespace) -> None:
    project = Project.find()
    keystore.locate(project)
    draft = with_draft(project, options.snakemake_arguments, lambda draft: draft)
    new, current = draft.approval, approvals.current(project.owner)
    old, is_same = current, current and new.same_plan(current)
    if current and is_same and options.keep_finished:
        # The owner takes back the last choice, and sees the last change again.
        old = approvals.before(current, project.owner) or current
    history = None if options.redo_finished else old
    kept, offered = earlier_work(new, history, project.owner, draft.cluster.lock.python)
    done = finished(offered, new, project.owner)
    if current and is_same and not (current.previous if options.redo_finished else {*done} - {*current.kept}):
        print(f"Nothing has changed since the approval {current.digest}.")
        return
    print(f"Changes since the approval {old.digest}:" if old else "The plan:")
    terminal.show(*_setting_lines(draft, old), *_job_lines(new, old, offered))
    for warning in draft.warnings:
        terminal.note(f"Warning: {warning}")
    if not (options.yes or sys.stdin.isatty()):
        raise TeeError(
            "nothing was signed, since there is no terminal to ask on", "Read the plan, and add --yes."
        )
    if options.redo_finished:
        print("\nNo result of earlier tools will count. Their jobs must run again, with --forcerun.")
    elif _wants_kept(len(done), options):
        kept |= offered
        if old and old.version == 1 and any(job.variables for job in new.jobs.values()):
            terminal.note("Warning: the old approval cannot show that the `envvars:` values are the same.")
    if not (options.yes or terminal.agrees("Sign this plan?")):
        raise TeeError("nothing was signed", "The last approval, if there is one, still holds.")
    previous = current.digest if current and not options.redo_finished else None
    new = Approval.model_validate(new.model_dump() | {"previous": previous, "kept": kept})
    approvals.make_current(new, keystore.load(project))
    print(f"\nApproved {count(len(new.jobs), 'job')}. An auditor needs these two values:")
    print(f"  --owner {project.owner.hex()}\n  --approval {new.digest}")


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


def _settings(approval: Approval) -> dict[str, object]:
    return {
        "Backend": approval.backend,
        "Folder on the cluster": approval.project,
        "Snakemake arguments": " ".join(approval.arguments) or "none",
        "Most memory for a job, MB": approval.max_mem_mb,
        "tee.yaml": approval.policy,
        "Lock file": approval.lock,
        "Attestation": approval.attestation.model_dump(mode="json", exclude_defaults=True) or "the defaults",
    }


def _setting_lines(draft: Draft, old: Approval | None) -> Iterator[str]:
    new = draft.approval
    before = _settings(old) if old else {}
    yield from (f"{name}: {value}" for name, value in _settings(new).items() if before.get(name) != value)
    if not old or old.lock != new.lock:
        yield from lock_checks.facts(draft.cluster.lock)
    if new.attestation.allow_simulated or new.insecure_test_root:
        yield "WARNING: this plan accepts evidence without hardware, which gives no protection."


def _facts(job: ApprovedJob) -> list[str]:
    definition = job.definition
    return [
        f"command: {job.command.removeprefix('set -euo pipefail;').strip()}",
        f"code: {definition.code}",
        *([f"params: {definition.params}"] if definition.params != "[]" else []),
        *([f"config: {job.config}"] if job.config else []),
        f"threads: up to {job.max_threads}",
        *(f"tool: {command} {sha256}" for command, sha256 in job.programs.items()),
        f"all tool files and variables: {job.tools}",
        *(f"variable: {name} {value}" for name, value in job.variables.items()),
        *(f"sealed input: {name} {facts.identity}" for name, facts in job.sealed.items()),
        *(f"public input: {name} {file.sha256}" for name, file in job.public.items()),
        *(f"input from an approved job: {name}" for name in job.made_by),
        *(
            f"{'RELEASED AS PLAINTEXT' if name in definition.released else 'sealed output'}: {name}"
            for name in (*definition.outputs, *definition.logs)
        ),
    ]


def _job_lines(new: Approval, old: Approval | None, same_work: Kept) -> Iterator[str]:
    earlier = old.jobs if old else {}
    for key, job in new.jobs.items():
        before, now = _facts(earlier[key]) if key in earlier else [], _facts(job)
        if not before:
            yield f"+ {job.definition.label}"
            yield from (f"    {fact}" for fact in now)
        elif job.digest != earlier[key].digest:
            what = "tools or the environment" if key in same_work else "its sources" if before == now else ""
            yield f"~ {job.definition.label}{what and f': only {what} changed'}"
            yield from (f"  - {fact}" for fact in before if fact not in now)
            yield from (f"  + {fact}" for fact in now if fact not in before)
    yield from (f"- {job.definition.label}" for key, job in earlier.items() if key not in new.jobs)
