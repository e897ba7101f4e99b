"""The tool set of one job, from its command and its scripts."""

import os
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from snakemake_tee.errors import TeeError, combined
from snakemake_tee.jobs.spec import Payload
from snakemake_tee.sealed import is_sealed
from snakemake_tee.tools.commands import Analysis, analyse
from snakemake_tee.tools.finder import find_tools
from snakemake_tee.tools.recipe import Recipe
from snakemake_tee.tools.scripts import commands_in_python
from snakemake_tee.tools.toolset import Runtime, ToolSet


def refusals(rule: str, analysis: Analysis, source: str = "its command") -> Iterator[TeeError]:
    for refusal in analysis.refusals:
        yield TeeError(
            f"rule {rule}, line {refusal.line} of {source}: an enclave cannot run {refusal.construct}",
            f"Rewrite: {refusal.rewrite}.",
        )


def _commands_of(script: str) -> list[str]:
    analysis = analyse(script)
    return [*analysis.commands, *analysis.probed]


def tools_for_job(
    rule: str,
    payload: Payload,
    folder: Path,
    runtime: Runtime,
    recipes: Mapping[str, Recipe],
    own: Sequence[str],
) -> ToolSet:
    """`own` are the backend's programs, whose libraries are needed too."""
    texts = {"its command": payload.command}
    python = []
    for name, text in payload.scripts.items():
        if name.endswith(".py"):
            python.append(text)
        elif name.endswith(".sh"):
            texts[Path(name).name.removeprefix("job.")] = text
        else:
            raise TeeError(
                f"rule {rule} runs a {Path(name).suffix} script, but enclaves run only Python and bash",
                "Use the sandbox profile for this rule, or port the script.",
            )

    analyses: dict[str, Analysis] = {}
    while len(analyses) < len(texts):
        source = next(source for source in texts if source not in analyses)
        analyses[source] = analyse(texts[source])
        for name in analyses[source].scripts:
            if os.path.isfile(folder / name) and not is_sealed(folder / name):
                texts.setdefault(name, (folder / name).read_text())
    if refused := [error for source, found in analyses.items() for error in refusals(rule, found, source)]:
        raise combined("the enclave's shell refuses this job:", refused)

    command = analyses.pop("its command")
    # Scripts name commands in branches that never run, and tools look for a shell on PATH.
    optional = ["bash", "sh", *command.probed]
    optional += (name for found in analyses.values() for name in (*found.commands, *found.probed))
    optional += (name for text in python for name in commands_in_python(text))
    if python and command.commands == ("python",):
        # An environment's own Python unpickles the `snakemake` object with Snakemake's installation.
        own_recipe = recipes.get("python", Recipe())
        files = (*own_recipe.files, os.path.join(sysconfig.get_path("purelib"), "snakemake*"))
        recipes = {**recipes, "python": own_recipe.model_copy(update={"files": files})}
    return find_tools(
        [*own, *command.commands],
        environment=payload.environment,
        folder=folder,
        runtime=runtime,
        commands_of=_commands_of,
        recipes=recipes,
        optional=optional,
        text="\n".join([*texts.values(), *python]),
    )


def python_modules(payload: Payload) -> Iterator[Path]:
    """What a script could import from beside it: modules, and packages."""
    for folder in map(Path, payload.sources):
        packages = (file for marker in folder.glob("*/__init__.py") for file in marker.parent.rglob("*.py"))
        yield from (file for file in sorted({*folder.glob("*.py"), *packages}) if not is_sealed(file))
