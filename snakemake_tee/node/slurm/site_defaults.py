"""`site.yaml`: what a centre sets once for all its users."""

from pathlib import Path

from pydantic import ConfigDict, NonNegativeInt, ValidationError

from snakemake_tee.core import settings_file
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.models import Frozen
from snakemake_tee.core.resources import system_config_folders

FILE_NAME = "snakemake-tee/site.yaml"
TEMPLATE = """\
# Defaults for every user's Slurm jobs. The options --tee-partition, --tee-constraint and --tee-scratch win.

# Where confidential jobs go under every backend but the sandbox: a partition, a node feature, or both.
#partition: sgx
#constraint: sgx

# Every SGX node has EDMM, so jobs may ask for less memory.
#edmm: true

# A folder on each node for jobs' encrypted working files. Variables are expanded on the node.
#scratch: /scratch

# Memory that a confidential job needs beside its own and its enclaves'.
#overhead_mb: 512
"""


class SiteDefaults(Frozen):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    partition: str | None = None
    constraint: str | None = None
    edmm: bool = False
    scratch: str | None = None
    overhead_mb: NonNegativeInt = 512


def load() -> SiteDefaults:
    paths = (folder / FILE_NAME for folder in system_config_folders())
    return next((_read(path) for path in paths if path.exists()), SiteDefaults())


def _read(path: Path) -> SiteDefaults:
    try:
        return SiteDefaults.model_validate(settings_file.read(path, path, unique_keys=False) or {})
    except TeeError as error:
        raise TeeError(error.cause, "Ask the site to correct it.") from None
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        cause = ": ".join([*map(str, problem["loc"]), problem["msg"]])
    raise TeeError(
        f"{path}: {cause}",
        f"Ask the site to correct it. Its settings are: {', '.join(SiteDefaults.model_fields)}.",
    )
