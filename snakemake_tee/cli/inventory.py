import sys
from argparse import ArgumentParser, Namespace

from snakemake_tee.audit.archive import read_steps
from snakemake_tee.cli import terminal
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.project import Project
from snakemake_tee.core.text import count
from snakemake_tee.owner import inventory, keystore
from snakemake_tee.owner.recovering import find_inputs


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=["rebuild"])
    parser.add_argument("--yes", action="store_true", help="accept the listed files without being asked")


def run(options: Namespace) -> None:
    project = Project.find()
    steps, unreadable = read_steps(project, project.owner)
    found, unfit = find_inputs(project, keystore.load(project), {step.grant.batch_id for step in steps})
    for error in unfit:
        terminal.note(f"Warning: left out {error.cause}")
    for error in unreadable:
        terminal.note(f"Warning: results may be listed as inputs, because of {error.cause}")
    if not found:
        raise TeeError("there is no sealed input here", "Run this in a copy of the project that has them.")
    rows = [(name, str(entry.size), entry.identity[:12]) for name, entry in found.items()]
    terminal.table(("Input", "Bytes", "Identity"), rows, numeric=["Bytes"])
    print(
        "\nThese files would count as your inputs, and no others. If someone has put an older version in a\n"
        "file's place, or removed a result's receipt, that would no longer be noticed."
    )
    if not (options.yes or (sys.stdin.isatty() and terminal.agrees("Rebuild the inventory from them?"))):
        raise TeeError("the inventory was not changed", "Check the list, and answer yes or add --yes.")
    old = inventory.start_again(project.owner, found)
    print(f"The inventory lists {count(len(found), 'file')}.{f' The old one is {old}.' if old else ''}")
