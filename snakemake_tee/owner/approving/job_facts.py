"""What an owner is shown of one job."""

import shlex
from collections.abc import Iterable, Mapping

from snakemake_tee.protocol.approval import ApprovedJob

Facts = dict[str, str]
"""Texts by their labels."""
RELEASED = "RELEASED AS PLAINTEXT"
_SHORT_HASH = 12


def plaintext(job: ApprovedJob) -> list[str]:
    """Its plain files that descend from sealed data, or that the owner has released."""
    return [] if job.public_work else job.definition.released


def outline(job: ApprovedJob) -> Facts:
    """Without the hashes of inputs, which differ from job to job as a matter of course."""
    tools = (command for command in job.programs if "/snakemake-tee-" not in command)
    facts = _settings(job, _SHORT_HASH) | {"tools": " ".join(tools)}
    facts["tool files and variables"] = job.tools[:_SHORT_HASH]
    return _filled_in(facts | {label: shlex.join(names) for label, names in _files(job).items()})


def in_full(job: ApprovedJob) -> list[str]:
    hashes = _contents(job)
    return [
        *(f"{label}: {text}" for label, text in _filled_in(_settings(job, None)).items()),
        *(f"tool: {command} {sha256}" for command, sha256 in job.programs.items()),
        f"tool files and variables: {job.tools}",
        *(
            f"{label}: {name} {hashes.get(name, '')}".rstrip()
            for label, names in _files(job).items()
            for name in names
        ),
    ]


def changes(old: ApprovedJob, new: ApprovedJob) -> Facts:
    """A label starts with `-` for what was, `+` for what is, or `~` for another version of a file."""
    before, now = (
        _settings(job, _SHORT_HASH) | {"tool files and variables": job.tools[:_SHORT_HASH]}
        for job in (old, new)
    )
    facts = Facts()
    for label in now:
        if before[label] != now[label]:
            facts |= {f"- {label}": before[label], f"+ {label}": now[label]}
    had, has = ({"tools": list(job.programs)} | _files(job) for job in (old, new))
    for label in has:
        facts |= {
            f"- {label}": _without(had[label], has[label]),
            f"+ {label}": _without(has[label], had[label]),
        }
    if old.touched is not None and new.touched is not None:
        facts["- touch() on"] = _without(old.touched, new.touched)
        facts["+ touch() on"] = _without(new.touched, old.touched)
    facts["~ another version of the tool"] = _differing(old.programs, new.programs)
    facts["~ another version of the input"] = _differing(_contents(old), _contents(new))
    return _filled_in(facts)


def _settings(job: ApprovedJob, digits: int | None) -> Facts:
    definition = job.definition
    return {
        "command": job.command.removeprefix("set -euo pipefail;").strip(),
        "code": definition.code[:digits],
        "params": definition.params if definition.params != "[]" else "",
        "config": (job.config or "")[:digits],
        "threads": f"up to {job.max_threads}",
        "variable": " ".join(f"{name} {value[:digits]}" for name, value in job.variables.items()),
    }


def _files(job: ApprovedJob) -> dict[str, list[str]]:
    products, released = (*job.definition.outputs, *job.definition.logs), job.definition.released
    return {
        "sealed input": list(job.sealed),
        "public input": list(job.public),
        "input from an approved job": list(job.made_by),
        "sealed output": [name for name in products if name not in released],
        RELEASED: plaintext(job),
        "public output": released if job.public_work else [],
    }


def _contents(job: ApprovedJob) -> dict[str, str]:
    sealed = {name: facts.identity for name, facts in job.sealed.items()}
    return sealed | {name: file.sha256 for name, file in job.public.items()}


def _without(names: Iterable[str], others: Iterable[str]) -> str:
    left_out = set(others)
    return shlex.join(name for name in names if name not in left_out)


def _differing(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    return shlex.join(name for name, version in new.items() if old.get(name, version) != version)


def _filled_in(facts: Facts) -> Facts:
    return {label: text for label, text in facts.items() if text}
