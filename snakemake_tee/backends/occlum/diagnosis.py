"""The cause of a failure, from what Occlum and the tools said. Nothing that they said is repeated."""

import re

from snakemake_tee.core.errors import TeeError

_RAISE_MEMORY = "Raise the rule's `mem_mb`, or `size_mb` under `enclave` in tee.yaml."
_CAUSES = (
    (
        r"data dirty when dropping",
        "it tried to write outside the job's folders, or opened more files than `ulimit -Hn` allows",
        "Write only to the project, the outputs' folders and $TMPDIR. For a tool's cache, set HOME=$TMPDIR.",
    ),
    (
        r"SGX_ERROR_OUT_OF_TCS|Out of TCS|error code 0x1003",
        "it needed more threads than its enclave has slots",
        "Raise `thread_slots` under `enclave` in tee.yaml. All of a job's processes share them.",
    ),
    (
        r"Cannot allocate memory|std::bad_alloc|MemoryError|[Oo]ut of memory|memory exhausted",
        "it ran out of memory",
        _RAISE_MEMORY,
    ),
    (
        r"memory allocation of \d+ bytes failed",
        "Occlum ran out of its own memory, of which each file that a job opens takes a share",
        "Split the job, or run this workflow under a Gramine profile.",
    ),
    (
        r"Failed to create enclave",
        "its enclave could not be created",
        "`snakemake-tee doctor` checks the node. Without EDMM, a smaller `mem_mb` may help.",
    ),
    (
        r"FsError::NoIntegrity|failed to (load config|init root fs)|The init process exit",
        "its copy of the image does not start",
        "Delete snakemake-tee/occlum-v1 in the cache folder, so that the image is built again.",
    ),
    (
        r"Function not implemented",
        "it used a system call that Occlum lacks, such as mkfifo",
        "Change the command, or run this workflow under a Gramine profile.",
    ),
    (r"panicked at", "Occlum crashed", "Run this workflow under a Gramine profile."),
)


def diagnose(said: str, rule: str) -> TeeError | None:
    for pattern, cause, remedy in _CAUSES:
        if re.search(pattern, said):
            return TeeError(f"rule {rule} failed because {cause}", remedy)
    return None
