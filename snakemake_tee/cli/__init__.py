"""The `snakemake-tee` command. Each verb has a module, loaded only when it is used."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from snakemake_tee import __version__
from snakemake_tee.cli import terminal
from snakemake_tee.core.errors import TeeError, explanation, raised_by
from snakemake_tee.core.garbage import without_garbage_collection
from snakemake_tee.core.text import printable

VERBS = {
    "init": "make this folder a project, with a new key",
    "remote": "add, list or remove the clusters that this project runs on",
    "seal": "encrypt files or folders into the project, here or on a cluster",
    "run": "run the workflow on a cluster, with the key on this machine, and verify it",
    "unseal": "decrypt files or folders, from here or from a cluster",
    "mount": "show a folder as plain files, read-only",
    "mv": "move sealed files",
    "keys": "export one file's key",
    "inventory": "rebuild the list of your sealed inputs, if it is lost or damaged",
    "plan": "show which jobs are confidential, why, and what would be refused",
    "compare": "on test data: run plain and confidentially, and compare the outputs",
    "lock": "on the cluster: describe its tools for the owner",
    "trust": "take packages that you fetched as your own copies of Gramine and the tools",
    "approve": "show and sign the plan for a cluster",
    "broker": "give keys to an approved run's attested jobs",
    "verify": "check how the results were made",
    "logs": "show what a confidential job printed",
    "report": "show what each step cost, compare runs, and give advice",
    "sweep": "time one rule over threads, backends and EDMM",
    "doctor": "check what this machine can run, and say how to add the rest",
    "clean": "remove the working folders of dead jobs, and on request superseded attempts",
    "profiles": "install the Snakemake profiles",
    "example": "copy the example workflow",
}
_READING_WORKFLOWS = ("plan", "compare", "lock", "approve", "broker", "sweep", "run")
_QUOTING_CLUSTERS = ("remote", "run", "seal", "unseal", "approve", "broker")


class _ShowBuild(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(*import_module("snakemake_tee.core.build").description(), sep="\n")
        parser.exit()


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser(
        prog="snakemake-tee", description="Run Snakemake pipelines on sealed files."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parser.add_argument(
        "--build", action=_ShowBuild, nargs=0, help="show the hashes of the programs that run in enclaves"
    )
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")
    parsers = {
        name: verbs.add_parser(name, help=text, description=text, allow_abbrev=False)
        for name, text in VERBS.items()
    }
    if not arguments or arguments[0] not in VERBS:
        parser.parse_args(arguments[:1])
    if arguments[0] in _READING_WORKFLOWS:
        for error in raised_by(import_module("snakemake_tee.integration.contract").check):
            parser.exit(1, f"snakemake-tee: {error}\n")
    with without_garbage_collection():
        verb, verb_parser = import_module(f"{__name__}.{arguments[0]}"), parsers[arguments[0]]
    verb.configure(verb_parser)
    options, rest = verb_parser.parse_known_args(arguments[1:])
    options.snakemake_arguments = rest
    if rest and not verb_parser.get_default("takes_snakemake_arguments"):
        verb_parser.error(f"unrecognized arguments: {' '.join(rest)}")

    # Unwinding removes partial files.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is signal.SIG_DFL:
            signal.signal(ending, signal.default_int_handler)
    try:
        status: int = verb.run(options) or 0
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (TeeError, OSError) as error:
        # A message may quote a cluster's text, which must neither steer the terminal nor begin a line.
        first, *more = map(printable, str(explanation(error)).split("\n"))
        lines = [f"snakemake-tee: {first}", *(line if line.startswith(" ") else f"  {line}" for line in more)]
        if arguments[0] in _QUOTING_CLUSTERS:
            lines = [terminal.within_margin("", line, "  | ") for line in lines]
        print(*lines, sep="\n", file=sys.stderr)
        return 1
