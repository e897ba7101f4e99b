"""What `doctor` says about Occlum. It knows no workflow, so it tries the tools that have a recipe."""

import shutil
from pathlib import Path

from snakemake_tee.backends.occlum.fitness import too_little_space
from snakemake_tee.backends.occlum.launcher import Occlum
from snakemake_tee.backends.sgx import Probe, probe_occlum
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.project import Project
from snakemake_tee.core.resources import data_folder


def probe_all(folder: Path) -> list[Probe]:
    simulation, hardware = probe_occlum(sgx=False), probe_occlum(sgx=True)
    if not (simulation.ok or hardware.ok):
        return [hardware]
    project = Project(folder)
    backend = Occlum(project, Policy(), sgx=hardware.ok)
    recipes = (path.stem for path in (data_folder("manifests") / "tools").glob("*.toml"))
    tools = sorted(filter(shutil.which, {*recipes, "python3"}))
    unfit = {name: list(backend.unfit_tools((name,), folder)) for name in tools}
    return [
        simulation,
        hardware,
        _probe("Occlum's scratch", f"{folder} has room for an image", [*too_little_space([], project.work)]),
        Probe(
            "Tools that Occlum loads", True, ", ".join(name for name in tools if not unfit[name]) or "none"
        ),
        *(_probe(f"{name} under Occlum", "", errors) for name, errors in unfit.items() if errors),
    ]


def _probe(name: str, found: str, errors: list[TeeError]) -> Probe:
    return Probe(name, False, errors[0].cause, errors[0].remedy) if errors else Probe(name, True, found)
