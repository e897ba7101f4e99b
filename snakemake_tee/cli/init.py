from argparse import ArgumentParser, Namespace
from pathlib import Path

from snakemake_tee.cli import profiles
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.project import PUBLIC_KEY, Project
from snakemake_tee.owner import keystore


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--passphrase", action="store_true", help="protect the secret key with a passphrase")


def run(options: Namespace) -> None:
    project = Project(Path.cwd())
    if (project.root / PUBLIC_KEY).exists():
        if options.passphrase:
            raise TeeError(
                "this project already has a key", "A passphrase can be set only for a new project."
            )
        secret = keystore.locate(project)
        print("This folder is already a project, and its key is unchanged.")
    else:
        secret = keystore.create(project, _new_passphrase() if options.passphrase else None)
    print(f"Public key: {PUBLIC_KEY}\nSecret key: {secret}")
    profiles.install(profiles.user_folder(), overwrite=False)
    lost = "it or its passphrase" if options.passphrase else "it"
    print(f"\nBack up the secret key now. If you lose {lost}, you lose the data: nobody can recover it.")


def _new_passphrase() -> str:
    passphrase = keystore.ask_passphrase("New passphrase: ")
    if not passphrase:
        raise TeeError("the passphrase is empty", "Give one, or leave out --passphrase.")
    if keystore.ask_passphrase("Again: ") != passphrase:
        raise TeeError("the two passphrases differ", "Run the command again.")
    return passphrase
