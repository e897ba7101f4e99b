import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from snakemake_tee.cli import terminal
from snakemake_tee.errors import TeeError
from snakemake_tee.owner import inventory, keystore, unsealing
from snakemake_tee.owner.opening import Keys, Opened, open_all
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
        files = open_all(keys, sources)
        _warn_unless_verified(project, {file.path: file for file in files})
        for file in files:
            unsealing.stream(file, sys.stdout.buffer)
        return

    planned = _without_strays(project, unsealing.plan(keys, options.sources, options.destination))
    _warn_unless_verified(project, {transfer.source: opened for transfer, opened in planned})
    sizes = {transfer: opened.size if opened else 0 for transfer, opened in planned}
    with terminal.progress("Unsealing", sum(sizes.values())) as bar:
        for transfer in unsealing.unseal(planned, bar.within_file):
            bar.finish_file(sizes[transfer])
    copied = sum(opened is None for _, opened in planned)
    also = f", and copied {terminal.count(copied, 'released file')}" if copied else ""
    print(f"Unsealed {terminal.count(len(planned) - copied, 'file')}{also}.")
    if project and project.contains(Path(options.destination)):
        terminal.note("Warning: the plain files lie inside the project. Move them before you copy it.")


def _without_strays(project: Project | None, planned: unsealing.Plan) -> unsealing.Plan:
    """Anyone could have put a plain file among sealed ones, or emptied one, so only released ones count."""
    strays = {transfer for transfer, opened in planned if not opened}
    if strays and project:
        from snakemake_tee import policy

        settings = policy.load(project.root)
        strays = {transfer for transfer in strays if not settings.releases(project.name(transfer.source))}
    for source in sorted(
        transfer.source for transfer in strays if transfer.source.name != ".snakemake_timestamp"
    ):
        terminal.note(terminal.printable(f"Warning: {source} is not sealed, and was left out."))
    return [(transfer, opened) for transfer, opened in planned if transfer not in strays]


def _warn_unless_verified(project: Project | None, files: dict[Path, Opened | None]) -> None:
    if not project:
        return
    known = {name: entry.identity for name, entry in inventory.read(project.owner).items()}
    results = [
        path for path, file in files.items() if not file or known.get(project.name(path)) != file.identity
    ]
    if results:
        # Loaded late, since unsealing one's own inputs needs none of it.
        from snakemake_tee.audit.trust import unverified

        for path, cause in unverified(project, results):
            terminal.note(terminal.printable(f"Warning: {path} does not verify: {cause}"))


def read_raw_key(path: Path) -> bytes:
    with path.open("rb") as file:
        key = file.read(KEY_BYTES + 1)
    if len(key) != KEY_BYTES:
        raise TeeError(
            f"{path}: a raw key has exactly {KEY_BYTES} bytes", "Make one with `snakemake-tee keys export`."
        )
    return key
