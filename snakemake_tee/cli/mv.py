from argparse import ArgumentParser, Namespace

from snakemake_tee.core.project import Project
from snakemake_tee.core.text import count
from snakemake_tee.owner import keystore
from snakemake_tee.owner.moving import move


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SRC", help="sealed files, or folders of them")
    parser.add_argument("destination", metavar="DEST", help="the same as SRC for what was already moved")


def run(options: Namespace) -> None:
    project = Project.find()
    moved = move(project, keystore.load(project), options.sources, options.destination)
    print(f"Moved {count(moved, 'sealed file')}.")
