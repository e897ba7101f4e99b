import shutil
from argparse import ArgumentParser, Namespace
from pathlib import Path

from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.resources import data_folder


def configure(parser: ArgumentParser) -> None:
    names = sorted(snakefile.parent.name for snakefile in data_folder("workflows").glob("*/Snakefile"))
    parser.add_argument("workflow", choices=names)
    parser.add_argument("folder", type=Path, help="a new or empty folder")


def run(options: Namespace) -> None:
    if options.folder.exists() and any(options.folder.iterdir()):
        raise TeeError(f"{options.folder} is not empty", "Name a new folder.")
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(
        data_folder("workflows") / options.workflow, options.folder, ignore=ignore, dirs_exist_ok=True
    )
    print(f"Copied {options.workflow} to {options.folder}. Its README.md says how to run it.")
