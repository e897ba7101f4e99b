"""Refuses a manifest that would give the host a way into an SGX enclave.

This is an allow-list: a setting that a later Gramine adds is refused until someone has read what it does.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from snakemake_tee.core.errors import TeeError

_Check = Callable[[Any], bool]


def _one_of(*values: object) -> _Check:
    return lambda value: any(type(value) is type(safe) and value == safe for safe in values)


def _typed(kind: type) -> _Check:
    return lambda value: type(value) is kind


def _matches(pattern: str) -> _Check:
    return lambda value: isinstance(value, str) and re.fullmatch(pattern, value, re.DOTALL) is not None


_FILE = _matches(r"file:[^\0]*")
_SHA256 = _matches(r"[0-9a-f]{64}")
_SIZE = _matches(r"\d+[KMG]?")
_MOUNT: dict[str, _Check] = {
    "type": _one_of("chroot", "encrypted", "tmpfs"),
    "path": _matches(r"/.*"),
    "uri": _matches(r"(file:[^\0]*)?"),
    # Names that start with `_` are the processor's sealing keys, which another enclave could derive.
    "key_name": _matches(r"[^_].*"),
}
# A mapping is a table of those keys, in which `*` is any key. A list is an array of its one element.
_SAFE: dict[str, Any] = {
    "libos": {"entrypoint": _typed(str), "check_invalid_pointers": _one_of(True)},
    "loader": {
        "entrypoint": {"uri": _FILE, "sha256": _SHA256},
        "argv": [_typed(str)],
        "env": {"*": _typed(str)},
        "log_level": _one_of("none", "error"),
        "uid": _typed(int),
        "gid": _typed(int),
    },
    "fs": {"root": _MOUNT, "mounts": [_MOUNT], "start_dir": _typed(str)},
    "sys": {
        "stack": {"size": _SIZE},
        "brk": {"max_size": _SIZE},
        "fds": {"limit": _typed(int)},
        "disallow_subprocesses": _typed(bool),
    },
    "sgx": {
        "debug": _one_of(False),
        "enable_stats": _one_of(False),
        "file_check_policy": _one_of("strict"),
        "remote_attestation": _one_of("dcap"),
        "enclave_size": _SIZE,
        "max_threads": _typed(int),
        "edmm_enable": _typed(bool),
        "preheat_enclave": _typed(bool),
        "use_exinfo": _typed(bool),
        "isvprodid": _typed(int),
        "isvsvn": _typed(int),
        "cpu_features": {
            **dict.fromkeys(("avx", "avx512", "amx"), _one_of("unspecified", "disabled", "required")),
            **dict.fromkeys(("mpx", "pkru"), _one_of("disabled", "required")),
        },
        "trusted_files": [{"uri": _FILE, "sha256": _SHA256}],
        "allowed_files": [_FILE],
    },
}


def check_manifest(manifest: Mapping[str, Any], *, allowed_files: Collection[str]) -> None:
    """Raise unless every setting is known to be safe and only the URIs in `allowed_files` go unmeasured."""
    faults = list(_unknown(manifest, _SAFE, "")) or list(_unmeasured(manifest, allowed_files))
    if faults:
        raise TeeError(
            "The manifest is not safe under SGX:\n" + "\n".join(f"  {fault}" for fault in faults),
            "Remove these settings, or restore the manifests that came with snakemake-tee.",
        )


def _unknown(value: Any, safe: Any, name: str) -> Iterator[str]:
    """Values are never quoted, since an unsafe one may be a key."""
    if isinstance(safe, dict) and isinstance(value, Mapping):
        for key, inner in value.items():
            path = f"{name}.{key}" if name else key
            if key in safe or "*" in safe:
                yield from _unknown(inner, safe.get(key, safe.get("*")), path)
            else:
                yield f"{path} is not a setting that is known to be safe"
    elif isinstance(safe, list) and isinstance(value, list | tuple):
        for index, inner in enumerate(value):
            yield from _unknown(inner, safe[0], f"{name}[{index}]")
    elif not callable(safe) or not safe(value):
        yield f"{name} has a value that is not known to be safe"


def _unmeasured(manifest: Mapping[str, Any], permitted: Collection[str]) -> Iterator[str]:
    sgx = manifest.get("sgx", {})
    if set(manifest.get("loader", {}).get("entrypoint", {})) != {"uri", "sha256"}:
        yield "loader.entrypoint lacks its uri or sha256"
    trusted = []
    for index, file in enumerate(sgx.get("trusted_files", [])):
        if set(file) == {"uri", "sha256"}:
            trusted.append(_normal(file["uri"]))
        else:
            yield f"sgx.trusted_files[{index}] lacks its uri or sha256"
    for uri in sgx.get("allowed_files", []):
        if uri not in permitted:
            yield f"sgx.allowed_files has {uri}, which nothing authenticates"
        # Gramine looks at allowed files first, and then never checks the hash.
        prefix = _normal(uri).rstrip("/") + "/"
        if covered := next((path for path in trusted if (path + "/").startswith(prefix)), None):
            yield f"sgx.allowed_files has {uri}, which overrides the hash of {covered}"


def _normal(uri: str) -> str:
    """Gramine compares paths as text, after this much cleaning."""
    return posixpath.normpath(re.sub("/+", "/", uri.removeprefix("file:")))
