"""Where the package's programs and data, and the user's settings, lie."""

import os
from pathlib import Path

from snakemake_tee.errors import TeeError

_PACKAGE = Path(__file__).resolve().parent


def data_folder(name: str) -> Path:
    """The installed `manifests`, `profiles` or `workflows`."""
    return _PACKAGE / "data" / name


def program(name: str) -> Path:
    path = _PACKAGE / "bin" / name
    if not path.exists():
        raise TeeError(f"{path} has not been built", "Install the package with `pip install .`.")
    return path


def config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
