"""One unit's manifest, and the description whose hash the manifest holds.

The manifest pins only the runner, the layer and the runner's libraries. All else is in each job's index.
"""

import json
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from os.path import dirname
from pathlib import Path
from typing import Any, cast

import tomli_w

from snakemake_tee.backends.gramine import sharing, unit_size
from snakemake_tee.backends.gramine.index import index_of
from snakemake_tee.backends.gramine.installation import find_gramine
from snakemake_tee.backends.gramine.safety import check_manifest
from snakemake_tee.backends.gramine.signing import expected_mrenclave
from snakemake_tee.backends.libos.files import LOADER
from snakemake_tee.backends.libos.model import EnclaveJob
from snakemake_tee.backends.model import Blueprint, Member
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.resources import data_folder, program
from snakemake_tee.core.sizing import Sizing
from snakemake_tee.core.tools import ToolFile, ToolSet
from snakemake_tee.toolset.elf import parse_elf

RUNNER = "snakemake-tee-runner"
RAW = "/.tee/raw"
_LAYER, _LIBRARIES = "/.tee/layer", "/.tee/lib"
# Gramine checks nothing in these. The layer and the kernel check all that they read there.
# The host's root needs another name than `/`, or Gramine would not check the layer either.
_UNCHECKED = {RAW: "../raw", "/.tee/host": "/proc/self/root"}
_MOST_DESCRIPTORS = 32768
# What the runner may hold open for each further job: files, and its processes' connections.
_DESCRIPTORS_OF_A_JOB = 64
# The runner's shell and spawner, and a process's helper.
_LAYERS_THREADS = 3


@dataclass(frozen=True)
class GramineBlueprint(Blueprint):
    manifest: str
    description: str
    sizing: Sizing

    def mrenclave(self, tool_root: Path | None = None) -> bytes:
        return expected_mrenclave(self.manifest.encode(), find_gramine(sgx=True))


def draw(nonce: str, members: Sequence[Member]) -> Blueprint:
    jobs = [cast(EnclaveJob, member.prepared) for member in members]
    indexes = (index_of(job, one.sealed, one.around) for job, one in zip(jobs, members, strict=True))
    files = sharing.pooled(indexes) if len(jobs) > 1 else {"indexes": list(indexes)}
    site, sizing = jobs[0].site, unit_size.sizing_of(jobs, sharing.withheld_names(files))
    description = json.dumps({"step": nonce, "owner": site.owner.hex(), "project": site.project, **files})
    manifest = _manifest(jobs, sizing, sha256(description.encode()).hexdigest())
    return GramineBlueprint(nonce, tomli_w.dumps(manifest), description, sizing)


@cache
def runners_libraries() -> frozenset[str]:
    elf = parse_elf(program(RUNNER).read_bytes())
    assert elf
    return frozenset({LOADER, *elf.needed})


def _library(tools: ToolSet, name: str) -> ToolFile:
    """The one that a search of the job's library folders finds first."""
    order = {folder: place for place, folder in enumerate(tools.library_folders)}
    found = [file for file in tools.files if file.path.endswith(f"/{name}")]
    if not found:
        raise TeeError(f"the tool set lacks {name}, which the runner needs", "Lock again.")
    return min(found, key=lambda file: order.get(dirname(file.path), len(order)))


def _manifest(jobs: Sequence[EnclaveJob], sizing: Sizing, description: str) -> dict[str, Any]:
    """The same for both profiles, apart from the settings that only SGX has."""
    specs, own = [job.described for job in jobs], jobs[0].site.files
    layer, libraries = own["layer"], {name: _library(jobs[0].tools, name) for name in runners_libraries()}
    # The layer checks these, and starts the runner.
    pins = {name: f"{libraries[name].sha256} {libraries[name].source}" for name in sorted(libraries)}
    pins[RUNNER] = f"{own['runner'].sha256} {own['runner'].path}"
    mounts = {_LAYER: layer.path} | _UNCHECKED
    allowed = [f"file:{folder}{end}" for folder in _UNCHECKED.values() for end in ("", "/")]

    manifest = tomllib.loads((data_folder("manifests") / "gramine.toml").read_text())
    manifest["libos"] = {"entrypoint": _LAYER}
    manifest["loader"] |= {
        "entrypoint": {"uri": f"file:{own['libsysdb'].path}", "sha256": own["libsysdb"].sha256},
        "argv": [RUNNER, description, *(["unit"] if len(jobs) > 1 else [])],
        # The job's own environment comes in its ticket. Spawning is fragile with more arenas.
        "env": {"LD_LIBRARY_PATH": _LIBRARIES, "MALLOC_ARENA_MAX": "1", **pins},
    }
    # A joint call opens all its inputs. Some programs close every possible descriptor, so no more than that.
    # The upper half is the layer's.
    inputs = max(len(spec.sealed_inputs) + len(spec.public_inputs) + len(spec.handed) for spec in specs)
    descriptors = 1024 + 4 * inputs + _DESCRIPTORS_OF_A_JOB * (unit_size.most_at_once(specs) - 1)
    manifest["sys"]["fds"] = {"limit": 2 * min(descriptors, _MOST_DESCRIPTORS)}
    manifest["fs"]["mounts"] = [{"path": path, "uri": f"file:{mounts[path]}"} for path in sorted(mounts)]
    manifest["sgx"]["allowed_files"] = allowed
    manifest["sgx"]["trusted_files"] = [{"uri": f"file:{layer.path}", "sha256": layer.sha256}]
    if jobs[0].site.for_sgx:
        manifest["sgx"] |= tomllib.loads((data_folder("manifests") / "gramine-sgx.toml").read_text())["sgx"]
        manifest["sgx"] |= {
            "enclave_size": f"{sizing.size_mb}M",
            "max_threads": sizing.thread_slots + _LAYERS_THREADS,
            "edmm_enable": sizing.edmm,
        }
        check_manifest(manifest, allowed_files=allowed)
    return manifest
