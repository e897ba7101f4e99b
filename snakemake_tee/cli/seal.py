from argparse import ArgumentParser, Namespace
from pathlib import Path

from snakemake_tee.cli import terminal
from snakemake_tee.owner import keystore
from snakemake_tee.owner.sealing import Sealer
from snakemake_tee.project import Project


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "sources", nargs="+", metavar="SRC", help="files or folders, which are left as they are"
    )
    parser.add_argument("destination", metavar="DEST")
    parser.add_argument(
        "--force", action="store_true", help="seal unchanged files again, and replace plain ones"
    )


def run(options: Namespace) -> None:
    project = Project.find(Path(options.destination))
    sealer = Sealer(project, keystore.load(project), options.force)
    planned = sealer.plan(options.sources, options.destination)
    sizes = {transfer: transfer.source.stat().st_size for transfer in planned}
    written = 0
    with terminal.progress("Sealing", sum(sizes.values())) as bar:
        for transfer, changed in sealer.seal(planned, bar.within_file):
            bar.finish_file(sizes[transfer])
            written += changed
    print(f"Sealed {terminal.count(written, 'file')}; {len(planned) - written} unchanged.")
    if inside := [transfer.source for transfer in planned if project.contains(transfer.source)]:
        terminal.note(
            f"Warning: plain files such as {inside[0]} remain in the project. Move them before you copy it."
        )
