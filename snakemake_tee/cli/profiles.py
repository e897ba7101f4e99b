import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from snakemake_tee.core import atomic
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.resources import config_home, data_folder, system_config_folders
from snakemake_tee.node.slurm import site_defaults

_FORCE = "`snakemake-tee profiles install --force`"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=["install"])
    parser.add_argument("--force", action="store_true", help="replace profiles that differ")
    parser.add_argument("--system", action="store_true", help="for all users, with a file of site defaults")


def run(options: Namespace) -> None:
    if not options.system:
        return install(user_folder(), options.force)
    # Every user must be able to read them, whatever the administrator's umask.
    os.umask(0o022)
    defaults = system_config_folders()[0] / site_defaults.FILE_NAME
    try:
        install(system_folder(), options.force)
        if not defaults.exists():
            atomic.write_text(defaults, site_defaults.TEMPLATE)
    except PermissionError as error:
        raise TeeError(
            f"{error.filename} cannot be written", "Run this as root, or set XDG_CONFIG_DIRS."
        ) from None
    print(f"Site defaults: {defaults}")


def user_folder() -> Path:
    return config_home() / "snakemake"


def system_folder() -> Path:
    return system_config_folders()[0] / "snakemake"


def install(folder: Path, overwrite: bool) -> None:
    for source in sorted(data_folder("profiles").glob("*/config.yaml")):
        name, text = source.parent.name, source.read_text()
        target, inherited = _present(folder / name), _present(system_folder() / name)
        if target and target.read_text() == text:
            state = "is installed"
        elif target and not overwrite:
            state = f"differs and was kept ({_FORCE} replaces it)"
            if not _is_ours(target):
                state = f"does not use snakemake-tee, so it PROTECTS NOTHING. Rename it, or run {_FORCE}"
        elif inherited and _is_ours(inherited) and not overwrite:
            # A user's copy would hide the site's, and all later changes to it.
            target, state = inherited, "comes from the site"
        else:
            target, state = target or folder / name / source.name, "was installed"
            atomic.write_text(target, text)
        print(f"Profile {name} {state}: {target.parent}")


def _present(profile: Path) -> Path | None:
    """The file that Snakemake would read: the one for the newest version."""
    files = [*profile.glob("config*.yaml"), *profile.glob("profile*.yaml")]
    return max(files, key=lambda file: file.suffixes[:-1], default=None)


def _is_ours(profile: Path) -> bool:
    return any(line.startswith(b"tee-") for line in profile.read_bytes().splitlines())
