"""Runs one tool under Gramine from a small manifest, with no runner and no encryption."""

import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import tomli_w

from snakemake_tee.backends.gramine.installation import find_gramine
from snakemake_tee.backends.gramine.mounts import plan_mounts
from snakemake_tee.core import native
from snakemake_tee.core.resources import data_folder
from snakemake_tee.toolset.cache import FileCache
from snakemake_tee.toolset.finder import Needs, find_tools

ENVIRONMENT = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
        yield


def rewrite(shortcuts, arguments, folder):
    return native.ask("shorten", [[shortcut.model_dump() for shortcut in shortcuts], arguments, folder])


def tools_for(commands, folder, environment=ENVIRONMENT, text=""):
    return find_tools(
        Needs(tuple(commands), text=text), environment, folder, find_gramine(sgx=False).runtime, {}
    )


def manifest_for(tools, program, argv, folder, environment=ENVIRONMENT, *, sgx=False):
    """`folder` is shown as it is. The host's shell stands in for the runner, under another name."""
    gramine = find_gramine(sgx=sgx)
    manifest = tomllib.loads((data_folder("manifests") / "gramine.toml").read_text())
    if sgx:
        manifest["sgx"] |= tomllib.loads((data_folder("manifests") / "gramine-sgx.toml").read_text())["sgx"]
    mounts = {str(folder): str(folder)} | plan_mounts(tools, reserved=[str(folder)])
    shell = "/bin/../bin/sh"
    mounts |= dict.fromkeys(tools.shells, shell)
    with FileCache() as cache:
        trusted = {file.source: file.sha256 for file in tools.files}
        trusted |= {shell: cache.facts(shell).sha256} if tools.shells else {}
        libsysdb = {"uri": f"file:{gramine.libsysdb}", "sha256": cache.facts(str(gramine.libsysdb)).sha256}
    variables = {**environment, **tools.environment, "LD_LIBRARY_PATH": ":".join(tools.library_folders)}
    manifest["libos"] = {"entrypoint": program}
    manifest["loader"] |= {"entrypoint": libsysdb, "argv": argv, "env": variables}
    manifest["fs"]["start_dir"] = str(folder)
    manifest["fs"]["mounts"] = [{"path": "/tmp", "type": "tmpfs"}]
    manifest["fs"]["mounts"] += [{"path": path, "uri": f"file:{mounts[path]}"} for path in sorted(mounts)]
    manifest["sgx"]["allowed_files"] = [f"file:{folder}/"]
    manifest["sgx"]["trusted_files"] = [{"uri": f"file:{path}", "sha256": trusted[path]} for path in trusted]
    return manifest


def launch(manifest, folder):
    """Both of the tool's streams arrive on standard output. Standard error is Gramine's own."""
    application = folder.parent / "job"
    Path(f"{application}.manifest").write_text(tomli_w.dumps(manifest))
    command = find_gramine(sgx=False).command(str(application))
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=120)


def run_inside(argv, folder, environment=ENVIRONMENT, *, as_runner=True, **options):
    """`as_runner` applies shortcuts and links, which a tool that starts another does not."""
    tools = tools_for([argv[0]], folder, environment, **options)
    program = shutil.which(argv[0], path=environment["PATH"])
    if as_runner:
        shortcuts = tools.shortcuts.get(program, ())
        if shorter := rewrite(shortcuts, argv[1:], folder):
            program, argv = os.path.normpath(shorter[0]), shorter
        program = tools.links.get(program, program)
    return launch(manifest_for(tools, program, argv, folder, environment), folder)


def run_plain(argv, folder, environment=ENVIRONMENT):
    return subprocess.run(
        argv, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=True
    )
