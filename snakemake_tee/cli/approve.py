import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from itertools import chain

from snakemake_tee.cli import terminal
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.project import Project
from snakemake_tee.core.text import count
from snakemake_tee.integration.approving import Draft, with_draft
from snakemake_tee.owner import approvals, keystore
from snakemake_tee.owner.approving import lock_checks
from snakemake_tee.protocol.approval import Approval, ApprovedJob


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [--yes] [SNAKEMAKE ARGS]"
    parser.add_argument("--yes", action="store_true", help="sign without asking")
    parser.set_defaults(takes_snakemake_arguments=True)


def run(options: Namespace) -> None:
    project = Project.find()
    keystore.locate(project)
    draft = with_draft(project, options.snakemake_arguments, lambda draft: draft)
    new, old = draft.approval, approvals.current(project.owner)
    if old and new.same_plan(old):
        print(f"Nothing has changed since the approval {old.digest}.")
        return
    print("Changes since the last approval:" if old else "The plan:")
    for line in chain(_setting_lines(draft, old), _job_lines(new, old)):
        terminal.show(line)
    for warning in draft.warnings:
        terminal.note(f"Warning: {warning}")
    if not options.yes:
        if not sys.stdin.isatty():
            raise TeeError(
                "nothing was signed, since there is no terminal to ask on", "Read the plan, and add --yes."
            )
        if input("Sign this plan? [y/N] ").strip().lower() not in ("y", "yes"):
            raise TeeError("nothing was signed", "The last approval, if there is one, still holds.")
    approvals.make_current(new, keystore.load(project))
    print(f"\nApproved {count(len(new.jobs), 'job')}. An auditor needs these two values:")
    print(f"  --owner {project.owner.hex()}\n  --approval {new.digest}")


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
        *(f"sealed input: {name} {facts.identity}" for name, facts in job.sealed.items()),
        *(f"public input: {name} {file.sha256}" for name, file in job.public.items()),
        *(f"input from an approved job: {name}" for name in job.made_by),
        *(
            f"{'RELEASED AS PLAINTEXT' if name in definition.released else 'sealed output'}: {name}"
            for name in (*definition.outputs, *definition.logs)
        ),
    ]


def _job_lines(new: Approval, old: Approval | None) -> Iterator[str]:
    earlier = old.jobs if old else {}
    for key, job in new.jobs.items():
        before, now = _facts(earlier[key]) if key in earlier else [], _facts(job)
        if not before:
            yield f"+ {job.definition.label}"
            yield from (f"    {fact}" for fact in now)
        elif job.digest != earlier[key].digest:
            yield f"~ {job.definition.label}{'' if before != now else ': only its sources changed'}"
            yield from (f"  - {fact}" for fact in before if fact not in now)
            yield from (f"  + {fact}" for fact in now if fact not in before)
    yield from (f"- {job.definition.label}" for key, job in earlier.items() if key not in new.jobs)
