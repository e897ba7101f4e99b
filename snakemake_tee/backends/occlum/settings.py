"""The two files from which Occlum's tools build an image: `Occlum.json` and a `copy_bom` list."""

import os
import tomllib
from collections.abc import Mapping
from typing import Any

from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.resources import data_folder
from snakemake_tee.core.sizing import Sizing

# Each open file and each pipe takes some of the LibOS's own heap, and each thread a stack there.
_KERNEL_HEAP_MB = 256
_KERNEL_STACK_MB = 1
# The runner and one tool.
_LEAST_USER_MB = 128


def occlum_json(sizing: Sizing) -> dict[str, Any]:
    settings = tomllib.loads((data_folder("manifests") / "occlum.toml").read_text())
    heap_mb = min(_KERNEL_HEAP_MB, sizing.size_mb // 8)
    user_mb = sizing.size_mb - heap_mb - sizing.thread_slots * _KERNEL_STACK_MB
    if user_mb < _LEAST_USER_MB:
        raise TeeError(
            f"{sizing.size_mb} MB is too small an enclave for Occlum and {sizing.thread_slots} threads.",
            "Raise `size_mb` or lower `thread_slots` under `enclave` in tee.yaml.",
        )
    settings["feature"] = {"enable_edmm": sizing.edmm}
    # Without EDMM, Occlum starts with the largest sizes. It ignores a unit other than its own, and exits 0.
    settings["resource_limits"] = {
        "kernel_space_heap_size": "32MB",
        "kernel_space_heap_max_size": f"{heap_mb}MB",
        "kernel_space_stack_size": f"{_KERNEL_STACK_MB}MB",
        "user_space_size": f"{_LEAST_USER_MB}MB",
        "user_space_max_size": f"{user_mb}MB",
        "init_num_of_threads": sizing.thread_slots,
        "max_num_of_threads": sizing.thread_slots,
    }
    return settings


def bom(sources: Mapping[str, str]) -> dict[str, Any]:
    """Copies host files to their paths inside. With `autodep`, `copy_bom` could add the host's own glibc."""
    return {
        "targets": [
            {
                "target": os.path.dirname(path),
                "copy": [{"files": [{"name": source, "rename": os.path.basename(path), "autodep": False}]}],
            }
            for path, source in sorted(sources.items())
        ]
    }
