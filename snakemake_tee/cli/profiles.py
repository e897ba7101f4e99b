from argparse import ArgumentParser, Namespace
from pathlib import Path

from snakemake_tee import atomic
from snakemake_tee.resources import config_home, data_folder


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=["install"])
    parser.add_argument("--force", action="store_true", help="replace profiles that differ")


def run(options: Namespace) -> None:
    install(user_folder(), options.force)


def user_folder() -> Path:
    return config_home() / "snakemake"


def install(folder: Path, overwrite: bool) -> None:
    for source in sorted(data_folder("profiles").glob("*/config.yaml")):
        target, text = folder / source.parent.name / source.name, source.read_text()
        if target.exists() and target.read_text() == text:
            state = "is installed"
        elif target.exists() and not overwrite:
            state = "differs and was kept (`snakemake-tee profiles install --force` replaces it)"
        else:
            atomic.write_text(target, text)
            state = "was installed"
        print(f"Profile {source.parent.name} {state}: {target.parent}")
