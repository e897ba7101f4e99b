"""Every digest that a receipt or an approval names, from explicit forms.

Users' finished work hangs on these values, so they must not follow the code's classes. Each form lists the
fields of version 1. A field that is added later joins the form only where it differs from its default: old
digests stay as they are, and no new setting escapes approval.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from hashlib import sha256
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from snakemake_tee.core.policy import Policy
from snakemake_tee.core.project import Project
from snakemake_tee.core.tools import ToolSet
from snakemake_tee.protocol.lock import Lock


class _Form:
    def __init__(self, version_1: str, without: str = "", **parts: "_Form") -> None:
        self._names, self._parts = version_1.split(), parts
        self._known = {*self._names, *without.split()}

    def of(self, value: Any) -> Any:
        """Of one value, or of each in a list or mapping."""
        if isinstance(value, Mapping):
            return {key: self.of(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.of, value))
        if value is None:
            return None
        added = (
            name
            for name, default in _defaults(value.__class__).items()
            if name not in self._known and getattr(value, name) != default
        )
        form = {name: getattr(value, name) for name in (*self._names, *added)}
        return form | {name: part.of(form[name]) for name, part in self._parts.items()}


@cache
def _defaults(kind: Any) -> dict[str, object]:
    if issubclass(kind, BaseModel):
        return {name: one.get_default(call_default_factory=True) for name, one in kind.model_fields.items()}
    return {
        one.name: one.default_factory() if callable(one.default_factory) else one.default
        for one in fields(kind)
    }


_SHORTCUT = _Form(
    "program prepend move_last plain_arguments unless_prefixes unless_suffixes requires_file",
    requires_file=_Form("option suffix"),
)
_ENCLAVE = _Form("size_mb thread_slots malloc_arenas edmm")
_POLICY = _Form(
    "version sealed allow_plain confidential allow_mixed release tools enclave rules max_mem_mb",
    # Only the owner's copy needs these settings, and the approval holds them in full.
    without="attestation",
    tools=_Form(
        "commands files libraries exclude environment modules extra_threads extra_memory_mb shortcuts "
        "shortcuts_for",
        shortcuts=_SHORTCUT,
    ),
    enclave=_ENCLAVE,
    rules=_Form("enclave", enclave=_ENCLAVE),
)
_TOOLS = _Form(
    "files trees library_folders environment links shortcuts shell_scripts shells extra_threads "
    "extra_memory_mb",
    files=_Form("path source sha256 pinned"),
    shortcuts=_SHORTCUT,
)
_LOCK = _Form(
    "backend project python python_path gramine occlum environments",
    # Each tree has its listing's digest.
    without="listings",
    gramine=_Form("libsysdb runner preload edmm"),
    occlum=_Form("runner edmm"),
    environments=_Form("variables tools", tools=_TOOLS),
)
_JOB = _Form(
    "definition command config max_threads programs tools sealed public made_by upstream temporary",
    # `tools` covers the variables. The rest depend on which other files and jobs there are,
    # but for `touched`: a receipt itself shows whether its job would have succeeded without that.
    without="folders may_read unattested variables touched",
    definition=_Form("rule wildcards inputs outputs logs released code params", without="benchmark"),
    sealed=_Form("bound_to identity key_id size"),
    public=_Form("sha256 size"),
)
_COLLATERAL = _Form(
    "pck_crl_issuer_chain root_ca_crl pck_crl tcb_info_issuer_chain tcb_info tcb_info_signature "
    "qe_identity_issuer_chain qe_identity qe_identity_signature"
)


def _text(form: object, ordered: bool = False) -> str:
    """Sorted and in ASCII, unless it is `ordered` as version 1 of the policy's form is."""
    return json.dumps(
        form,
        sort_keys=not ordered,
        ensure_ascii=not ordered,
        separators=(",", ":"),
        default=to_jsonable_python,
    )


def digest(form: object) -> str:
    return sha256(_text(form).encode()).hexdigest()


def policy_digest(policy: Policy) -> str:
    return sha256(_text(_POLICY.of(policy), ordered=True).encode()).hexdigest()


def lock_digest(lock: Lock) -> str:
    return digest(_LOCK.of(lock))


def job_digest(job: object) -> str:
    return digest(_JOB.of(job))


def collateral_text(collateral: object) -> str:
    return _text(_COLLATERAL.of(collateral))


@dataclass(frozen=True)
class _Call:
    """Version 1 writes a shortcut as a call in Python's syntax."""

    name: str
    form: Mapping[str, object]

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{name}={value!r}' for name, value in self.form.items())})"


def tools_digest(tools: ToolSet, variables: Mapping[str, str]) -> str:
    def call(shortcut: dict[str, Any]) -> _Call:
        file = shortcut["requires_file"]
        return _Call("Shortcut", shortcut | {"requires_file": file and _Call("RequiredFile", file)})

    form = _TOOLS.of(tools)
    shortcuts = {path: tuple(map(call, known)) for path, known in form["shortcuts"].items()}
    return digest(form | {"shortcuts": repr(shortcuts), "variables": variables})


def values_text(project: Project, values: object) -> str:
    """Params or config, the same in every process and wherever the project lies."""
    return portable(project, plain_text(values))


def portable(project: Project, text: str) -> str:
    return text.replace(str(project.root), "{project}")


def plain_text(values: object) -> str:
    """Version 1 is JSON. A set is its members' sorted texts, and another object its text less an address."""

    def plain(value: object) -> object:
        return sorted(map(str, value)) if isinstance(value, set) else re.sub(r" at 0x\w+", "", str(value))

    return json.dumps(values, default=plain, ensure_ascii=False, skipkeys=True)
