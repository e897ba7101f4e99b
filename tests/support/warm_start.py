"""Runs a command in a fork of a process that has Snakemake imported, which saves most of a short run's time.

TEE_COLD_START=1 starts each as a user would.
"""

import atexit
import multiprocessing
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from pytest import MonkeyPatch

_PLANNING = ("plan", "lock", "approve")
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["warm_imports"])
# The server finds that module only through its environment.
_TESTS = str(Path(__file__).parent)


def suits(command, environment):
    uses_snakemake = command[0] == "snakemake" or (command[0] == "snakemake-tee" and command[1] in _PLANNING)
    return uses_snakemake and "PYTHONPATH" not in environment and not os.environ.get("TEE_COLD_START")


def run(command, folder, environment, timeout):
    """The exit status, standard output and standard error."""
    with (
        tempfile.NamedTemporaryFile() as out,
        tempfile.NamedTemporaryFile() as err,
        MonkeyPatch.context() as patch,
    ):
        patch.setenv("PYTHONPATH", _TESTS)
        child = _forks.Process(target=_main, args=(command, folder, environment, out.name, err.name))
        child.start()
        patch.undo()
        child.join(timeout)
        if child.exitcode is None:
            child.kill()
            raise TimeoutError(f"{command} did not end:\n{err.read().decode(errors='replace')}")
        return child.exitcode, out.read(), err.read()


def _main(command, folder, environment, out, err):
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    for number, path in enumerate((os.devnull, out, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY), number)
    sys.argv = command
    try:
        sys.exit(import_module(f"{command[0].replace('-', '_')}.cli").main())
    finally:
        atexit._run_exitfuncs()
