"""An approval as a person reads it: plaintext first, then what is unchecked, what changed, and the rules."""

import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence

from snakemake_tee.core.text import count, printable
from snakemake_tee.owner.approving import job_facts, later_overview, units
from snakemake_tee.owner.approving.grouping import Group, Grouping
from snakemake_tee.owner.approving.job_facts import Facts, plaintext
from snakemake_tee.protocol.approval import Approval, ApprovedJob

_MOST_NAMED = 6
_WHY = "why"
_ONLY_COMPARED = ("threads", "code", "tool files and variables")


def overview(
    new: Approval, old: Approval | None, unchecked: Iterable[str], same_work: Collection[str], full: bool
) -> list[str]:
    """`same_work` are the jobs of which only tools changed. Only this module's own words begin a line."""
    grouping = Grouping(new.jobs.values())
    sections = {
        "Leaves in plaintext:": _released(grouping, old, list(later_overview.released(new.later, old))),
        "Not checked:": (f"  {line}" for line in unchecked),
    }
    if public := list(_public_work(grouping)):
        sections["Public work, made on the cluster from no sealed data:"] = iter(public)
    if old:
        sections[f"Changes since the approval {old.digest}:"] = _changes(grouping, new, old, same_work)
    if full or not old:
        sections["The plan:"] = _plan(grouping, new, full)
    if shared := list(units.section(new, old, full)):
        sections[units.HEADING] = iter(shared)
    if later := list(later_overview.section(new, old, full)):
        sections["Jobs that checkpoints may add:"] = iter(later)
    return [_inert(line) for heading, lines in sections.items() for line in ("", heading, *lines)][1:]


def released_files(approval: Approval) -> int:
    return sum(len(plaintext(job)) for job in approval.jobs.values())


def _inert(line: str) -> str:
    """A long run of spaces would wrap, and so begin what looks like a line."""
    indent = line[: min(len(line) - len(line.lstrip(" ")), 24)]
    return indent + re.sub(" {25,}", lambda run: f" [{len(run[0])} spaces] ", printable(line[len(indent) :]))


def _released(grouping: Grouping, old: Approval | None, later: Sequence[str]) -> Iterator[str]:
    earlier = {name for job in (old.jobs.values() if old else ()) for name in plaintext(job)}

    def marked(job: ApprovedJob) -> Facts:
        new = [name for name in job.definition.released if old and name not in earlier]
        lists = {"NEW: ": new, "": [name for name in job.definition.released if not old or name in earlier]}
        return {mark: shlex.join(names) for mark, names in lists.items() if names}

    is_empty = True
    for jobs in grouping.rules.values():
        releasing = [job for job in jobs if plaintext(job)]
        for group in grouping.groups(releasing, list(map(marked, releasing))):
            is_empty = False
            for mark in group.facts:
                yield f"  {mark}{grouping.released(group, mark)}, from {_who(group.jobs, len(jobs))}"
    yield from later
    if is_empty and not later:
        yield "  No file. Names and sizes are always public."


def _public_work(grouping: Grouping) -> Iterator[str]:
    for jobs in grouping.rules.values():
        if public := [job for job in jobs if job.public_work]:
            yield f"  {_who(public, len(jobs))}: attested, with no key"


def _plan(grouping: Grouping, approval: Approval, full: bool) -> Iterator[str]:
    yield from (f"  {name}: {value}" for name, value in _settings(approval).items())
    for jobs in grouping.rules.values():
        if not full:
            yield from _rule(grouping, "  ", jobs)
        for job in jobs if full else ():
            yield f"  {job.definition.label}"
            for fact in job_facts.in_full(job):
                yield from _wrapped("    ", fact)


def _rule(grouping: Grouping, start: str, jobs: Sequence[ApprovedJob]) -> Iterator[str]:
    """What most of these jobs do, then how each of the others differs."""
    rule = jobs[0].definition.rule
    usual, *others = grouping.groups(jobs, list(map(job_facts.outline, jobs)))
    threads = grouping.written(usual, "threads")
    yield f"{start}{_who(usual.jobs, len(grouping.rules[rule]))}; threads: {threads}"
    yield from _facts(grouping, usual, [one for one in usual.facts if one not in _ONLY_COMPARED])
    for group in others:
        yield f"{start}{_who(group.jobs, len(grouping.rules[rule]))}, DIFFERENT in:"
        yield from _facts(
            grouping, group, [one for one in group.facts if group.facts[one] != usual.facts.get(one)]
        )
        yield from (f"    {label}: none" for label in usual.facts if label not in group.facts)


def _changes(grouping: Grouping, new: Approval, old: Approval, same_work: Collection[str]) -> Iterator[str]:
    before, old_grouping = _settings(old), Grouping(old.jobs.values())
    for name, value in _settings(new).items():
        if before[name] != value:
            yield from (f"  - {name}: {before[name]}", f"  + {name}: {value}")
    for jobs in grouping.rules.values():
        earlier = [(old.jobs.get(job.definition.key), job) for job in jobs]
        if added := [job for was, job in earlier if not was]:
            yield from _rule(grouping, "  + ", added)
        changed = [(was, job) for was, job in earlier if was and _has_changed(was, job)]
        facts = [_difference(was, job, job.definition.key in same_work) for was, job in changed]
        for group in grouping.groups([job for _, job in changed], facts):
            why = f": only {grouping.written(group, _WHY)} changed" if _WHY in group.facts else ""
            yield f"  ~ {_who(group.jobs, len(jobs))}{why}"
            yield from _facts(
                grouping, group, [label for label in group.facts if label != _WHY], old_grouping
            )
    for jobs in old_grouping.rules.values():
        if removed := [job for job in jobs if job.definition.key not in new.jobs]:
            yield f"  - {_who(removed, len(jobs))}"


def _has_changed(old: ApprovedJob, new: ApprovedJob) -> bool:
    return old.digest != new.digest or old.touched not in (None, new.touched)


def _difference(old: ApprovedJob, new: ApprovedJob, is_same_work: bool) -> Facts:
    facts = job_facts.changes(old, new)
    if is_same_work:
        return facts | {_WHY: "tools or the environment"}
    return facts or {
        _WHY: "its sources" if old.upstream != new.upstream else "the order or marks of its files"
    }


def _settings(approval: Approval) -> dict[str, object]:
    return {
        "Backend and folder": f"{approval.backend}, in {approval.project}",
        "Snakemake arguments": " ".join(approval.arguments) or "none",
        "Most memory for a job, MB": approval.max_mem_mb,
        "tee.yaml": approval.policy,
        "Lock file": approval.lock,
        "Attestation": approval.attestation.model_dump(mode="json", exclude_defaults=True) or "the defaults",
    }


def _who(jobs: Sequence[ApprovedJob], in_rule: int) -> str:
    rule = jobs[0].definition.rule
    if len(jobs) == 1:
        return jobs[0].definition.label
    if len(jobs) == in_rule:
        return f"{rule}, {count(in_rule, 'job')}"
    names = [job.definition.label.removeprefix(f"{rule} ") for job in jobs[:_MOST_NAMED]]
    names = [] if 2 * len(jobs) > in_rule and len(jobs) > _MOST_NAMED else names
    more = " ..." if names and len(jobs) > _MOST_NAMED else ""
    return " ".join([f"{rule}, {len(jobs):,} of {count(in_rule, 'job')}", *names]) + more


def _facts(
    grouping: Grouping, group: Group, labels: Iterable[str], old: Grouping | None = None
) -> Iterator[str]:
    for label in labels:
        source = old if old and label.startswith("-") else grouping
        yield from _wrapped("    ", f"{label}: {source.written(group, label)}")
    for name, files in grouping.from_sheet(group).items():
        yield f"    {{{name}}} is another file in each job: {min(files)} to {max(files)}"


def _wrapped(indent: str, text: str) -> list[str]:
    first, *rest = text.split("\n")
    return [indent + first, *(f"{indent}  | {line}" for line in rest)]
