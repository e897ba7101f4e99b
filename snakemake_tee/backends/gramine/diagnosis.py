"""Turns what Gramine, or a tool under it, prints on failure into a cause and a remedy.

Nothing of the text is repeated but the name of a library or of a mounted file.
"""

import re
import signal

from snakemake_tee.core.errors import TeeError

_SLOTS = "Raise `thread_slots` under {enclave} in tee.yaml, or the rule's `threads`."
_SIZE = "Raise the rule's `mem_mb`, or `size_mb` under {enclave} in tee.yaml."
_CHANGED = "If the change was meant, run the job again, after a new approval if it had one."
_RECIPE = "Name it in the tool's recipe, under `tools` in tee.yaml."
_DOCTOR = "Run `snakemake-tee doctor` on the node."

# The first match wins, so causes come before their symptoms. `{0}` is the pattern's group.
_KNOWN = [
    (r"no available TCS pages left", "The enclave ran out of thread slots.", _SLOTS),
    (
        r"EDMM feature was requested in manifest",
        "The enclave was built for EDMM, which this node lacks.",
        "Set `edmm: off` under {enclave} in tee.yaml, or use another node.",
    ),
    (r"Cannot open /dev/sgx_enclave", "The SGX device cannot be opened.", _DOCTOR),
    (r"AESM service", "aesmd did not give the enclave a quote.", _DOCTOR),
    (
        r"Permission denied on mapping enclave",
        "The kernel does not let the enclave be mapped.",
        "Ask the node's administrator to set the sysctl vm.mmap_min_addr to 0.",
    ),
    (
        r"Enclave range collides|Allocation of EPC memory failed",
        "The enclave is too large for this node.",
        "Lower the rule's `mem_mb`, or `size_mb` under {enclave} in tee.yaml.",
    ),
    (r"Enclave (?:creation|initialization) IOCTL failed", "The processor refused the enclave.", _DOCTOR),
    (
        r"vm/max_map_count",
        "The job has more memory mappings than the node allows.",
        "Lower `malloc_arenas` under {enclave} in tee.yaml, or have the sysctl vm.max_map_count raised.",
    ),
    (r"Hash of trusted file '(.+)' does not match", "{0} has changed since it was measured.", _CHANGED),
    (r'Mounting "file:(.+)" \(chroot\) .*\(EPERM\)', "{0} has changed since it was measured.", _CHANGED),
    (
        r'Mounting "file:(.+)" .*\(ENOENT\)',
        "{0} is missing on the node.",
        "Restore it and run the job again.",
    ),
    (
        r'Mounting "file:(.+)" .*\(EACCES\)',
        "Gramine may not open {0}.",
        "Check the permissions of the file and of the folders above it.",
    ),
    (r"Hash of entrypoint does not match", "Gramine itself has changed since it was measured.", _CHANGED),
    (r"init_exec_handle: .*\(EPERM\)", "The first program has changed since it was measured.", _CHANGED),
    (r"init_exec_handle: .*\(EACCES\)", "The first program is not an executable, trusted file.", _DOCTOR),
    (
        r"Disallowing (?:write/append to|creating) a trusted file '(.+)'",
        "The job tried to write to {0}, which is a tool or a public input.",
        "Make the command work on a copy.",
    ),
    (
        r"Out-of-memory in library OS|failed allocating enough memory|\(ENOMEM\)|Cannot allocate memory"
        r"|[Oo]ut of memory|std::bad_alloc|memory exhausted|MemoryError|Could not reserve enough space"
        r"|memory allocation of \d+ bytes failed|couldn't allocate memory",
        "The job ran out of memory.",
        _SIZE,
    ),
    (
        r"failed sending (?:PAL handles|checkpoint)|failed (?:restoring|creating) checkpoint",
        "Gramine could not start a process. That happens when a tool with many threads starts another.",
        "Set `malloc_arenas: 1` under {enclave} in tee.yaml, or start the other tool from the rule's shell.",
    ),
    (
        r"error while loading shared libraries: ([\w.+-]+\.so[.\d]*): cannot open",
        "The library {0} has changed since it was measured, or is not in the tool set.",
        "Run the job again. If that fails too, add it to `libraries` under `tools` in tee.yaml.",
    ),
    (r"Disallowing access to file '(.+)'; file is not allowed", "{0} is not in the tool set.", _RECIPE),
    (
        r"Permission denied",
        'Gramine says "Permission denied" for a file that is neither an input nor in the tool set, and for a '
        "sealed file that is damaged, was moved, or is not sealed at all.",
        "Declare the file as an input, or add it to `files` or `commands` under `tools` in tee.yaml. "
        "Move sealed files with `snakemake-tee mv`.",
    ),
    (
        r"Operation not permitted",
        "A tool or a public input has changed since it was measured, or the job tried to make a link.",
        _CHANGED + " Copy files in place of linking them.",
    ),
]


def diagnose(stderr: str, status: int, rule: str) -> TeeError | None:
    """Explain a failure of `rule`, or return None. A negative `status` is a signal, as in `subprocess`."""
    if status == 0:
        return None
    enclave = f"`rules: {{{rule}: {{enclave: ...}}}}`"
    for pattern, cause, remedy in _KNOWN:
        if match := re.search(pattern, stderr):
            return TeeError(cause.format(*match.groups()), remedy.format(enclave=enclave))
    if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return TeeError(
            "The job was killed, which usually means that the node or the scheduler had no memory for it.",
            "Raise the rule's `mem_mb`. Without EDMM, each process takes the enclave's whole size.",
        )
    return None
