"""The tool set of one job, from its command and its scripts."""

import os
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from pathlib import Path

from snakemake_tee.core.errors import TeeError, combined
from snakemake_tee.core.jobs import Payload
from snakemake_tee.core.sealed import is_sealed
from snakemake_tee.core.tools import ToolFile, ToolSet
from snakemake_tee.toolset.activation import which
from snakemake_tee.toolset.cache import hashes_of
from snakemake_tee.toolset.commands import Analysis, analyse
from snakemake_tee.toolset.finder import Needs
from snakemake_tee.toolset.functions import named_functions
from snakemake_tee.toolset.scripts import commands_in_python, commands_in_quotes, commands_passed_on
from snakemake_tee.toolset.setup import setup_of

_COMMAND = "its command"


class Shell(Enum):
    """What runs a job's shell code."""

    HOSTS = auto()
    OWN = auto()
    """The runner's, which refuses what it cannot run exactly."""
    OWN_OR_REAL = auto()
    """The runner's, which hands what it would refuse to a measured copy of the host's."""


def refusals(rule: str, analysis: Analysis, source: str = _COMMAND) -> Iterator[TeeError]:
    for refusal in analysis.refusals:
        yield TeeError(
            f"rule {rule}, line {refusal.line} of {source}: an enclave cannot run {refusal.construct}",
            f"Rewrite: {refusal.rewrite}.",
        )


def needs_of(rule: str, payload: Payload, folder: Path, shell: Shell = Shell.HOSTS) -> Needs:
    """Raises if an enclave with this shell would refuse the job."""
    enclave = shell is not Shell.HOSTS
    texts = {_COMMAND: payload.without_activation}
    python: list[str] = []
    r_scripts = []
    for name, text in payload.scripts.items():
        if name.endswith(".py"):
            python += (text, payload.source)
        elif name.endswith(".sh"):
            texts[Path(name).name.removeprefix("job.")] = text
        elif name.endswith(".R"):
            r_scripts.append(text)
        elif enclave:
            raise TeeError(
                f"rule {rule} runs a {Path(name).suffix} script, but enclaves run only Python, bash and R",
                "Use the sandbox profile for this rule, or port the script.",
            )

    functions = named_functions(payload)
    if shell is not Shell.OWN:
        texts |= {f"the function {name}": f"{name} {body}" for name, body in functions.items()}
    analyses: dict[str, Analysis] = {}
    while len(analyses) < len(texts):
        source = next(source for source in texts if source not in analyses)
        analyses[source] = analyse(texts[source])
        for name in analyses[source].scripts:
            script = Path(payload.mounts.on_host(str(folder / name))) if payload.mounts else folder / name
            if os.path.isfile(script) and not is_sealed(script):
                texts.setdefault(name, script.read_text())
    refused = [error for source, found in analyses.items() for error in refusals(rule, found, source)]
    needs_real_shell = bool(refused or functions)
    if shell is not Shell.OWN:
        refused.clear()
    elif called := [name for found in analyses.values() for name in found.commands if name in functions]:
        cause = f"rule {rule} calls the exported shell function {called[0]}, which this enclave's shell lacks"
        refused.append(TeeError(cause, "Define it in the command, or with `shell.prefix`."))
    if any("/dev/tty" in text for text in (*texts.values(), *python, *r_scripts)):
        refused.append(
            TeeError(f"rule {rule} uses /dev/tty, which is the host's terminal", "Use standard error.")
        )
    if refused and enclave:
        raise combined("the enclave's shell refuses this job:", refused)

    command = analyses.pop(_COMMAND)
    # Tools look for a shell on PATH.
    optional = ["bash", "sh", *command.probed]
    optional += (name for found in analyses.values() for name in (*found.commands, *found.probed))
    optional += (name for text in python for name in commands_in_python(text))
    optional += (name for text in r_scripts for name in commands_in_quotes(text))
    if shell is Shell.OWN_OR_REAL:
        optional += (name for text in texts.values() for name in commands_passed_on(text, needs_real_shell))
    modules = [file.read_text(errors="replace") for file in python_modules(payload)] if python else []
    text = "\n".join([*texts.values(), *python, *r_scripts, *modules])
    required = tuple(name for name in command.commands if name not in functions)
    optional += functions
    return Needs(
        required,
        tuple(dict.fromkeys(optional)),
        text,
        bool(python),
        needs_real_shell,
        setup_of(payload),
        mounts=payload.mounts,
    )


def programs_only(needs: Needs, environment: Mapping[str, str], folder: Path) -> ToolSet:
    """For the sandbox, which measures nothing: enough to show the owner, and to notice an upgrade."""
    found = {
        name: which(name, environment, folder, needs.mounts) for name in (*needs.required, *needs.optional)
    }
    if missing := [name for name in needs.required if not found[name]]:
        raise TeeError(f"the command {missing[0]} was not found", "Install it, or put it on the job's PATH.")
    sources = {path: needs.mounts.on_host(path) if needs.mounts else path for path in found.values() if path}
    hashes = hashes_of({path: Path(source) for path, source in sources.items()})
    return ToolSet(tuple(ToolFile(path, sources[path], known) for path, known in hashes.items()))


def python_modules(payload: Payload) -> Iterator[Path]:
    """What a script could import from beside it: modules, and packages."""
    for folder in map(Path, payload.sources):
        packages = (file for marker in folder.glob("*/__init__.py") for file in marker.parent.rglob("*.py"))
        yield from (file for file in sorted({*folder.glob("*.py"), *packages}) if not is_sealed(file))
