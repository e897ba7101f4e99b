import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from snakemake_tee.cli import terminal
from snakemake_tee.errors import TeeError
from snakemake_tee.owner import keystore, unsealing
from snakemake_tee.owner.opening import Keys, open_all
from snakemake_tee.project import Project

KEY_BYTES = 16


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SRC", help="sealed files, or folders of them")
    parser.add_argument("destination", metavar="DEST", help="`-` is standard output")
    parser.add_argument(
        "--key-file", type=Path, metavar="KEY", help="a raw 16-byte key, in place of the owner's"
    )


def run(options: Namespace) -> None:
    sources = list(map(Path, options.sources))
    project = None if options.key_file else Project.find(*sources)
    keys: Keys = keystore.load(project) if project else read_raw_key(options.key_file)
    if options.destination == "-":
        for opened in open_all(keys, sources):
            unsealing.stream(opened, sys.stdout.buffer)
        return

    planned = unsealing.plan(keys, options.sources, options.destination)
    sizes = {transfer: opened.size if opened else 0 for transfer, opened in planned}
    with terminal.progress("Unsealing", sum(sizes.values())) as bar:
        for transfer in unsealing.unseal(planned, bar.within_file):
            bar.finish_file(sizes[transfer])
    copied = sum(opened is None for _, opened in planned)
    also = f", and copied {terminal.count(copied, 'plain file')}" if copied else ""
    print(f"Unsealed {terminal.count(len(planned) - copied, 'file')}{also}.")
    if project and project.contains(Path(options.destination)):
        terminal.note("Warning: the plain files lie inside the project. Move them before you copy it.")


def read_raw_key(path: Path) -> bytes:
    with path.open("rb") as file:
        key = file.read(KEY_BYTES + 1)
    if len(key) != KEY_BYTES:
        raise TeeError(
            f"{path}: a raw key has exactly {KEY_BYTES} bytes", "Make one with `snakemake-tee keys export`."
        )
    return key
