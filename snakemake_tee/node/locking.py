"""Makes a lock file, on the cluster."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from snakemake_tee.backends import Backend
from snakemake_tee.backends.gramine.launcher import PRELOAD, RUNNER, Gramine
from snakemake_tee.backends.occlum import layout
from snakemake_tee.backends.occlum.launcher import Occlum
from snakemake_tee.core.jobs import DescribedJob
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.project import Project
from snakemake_tee.core.resources import program
from snakemake_tee.core.tools import ToolSet, merged
from snakemake_tee.protocol.lock import KEPT_VARIABLES, Environment, GraminePaths, Lock, OcclumPaths
from snakemake_tee.toolset import for_job
from snakemake_tee.toolset.activation import activated
from snakemake_tee.toolset.for_job import Needs


def make_lock(
    project: Project,
    policy: Policy,
    backend: Backend,
    specs: Iterable[DescribedJob],
    commands: Sequence[str] = (),
) -> Lock:
    """Describes the tools of `specs`, and further `commands` as a site would publish them."""
    gramine = backend if isinstance(backend, Gramine) else None
    occlum = backend if isinstance(backend, Occlum) else None
    libos = gramine or occlum
    runtime = libos.installation.runtime if libos else None
    own = [str(program(RUNNER if gramine else layout.RUNNER))] if libos else []
    environments = {"": Environment(variables=_variables(os.environ, os.environ))}

    def add(environment: Environment, needs: Needs, folder: str) -> None:
        for command in (*own, *needs.required, *needs.optional):
            alone = (
                replace(needs, required=(command,), optional=())
                if command in (*own, *needs.required)
                else replace(needs, required=(), optional=(command,))
            )
            if runtime:
                tools = for_job.find(
                    alone, environment.variables, project.path(folder), runtime, policy.tools
                )
            else:
                tools = for_job.programs_only(alone, environment.variables, project.path(folder))
            if tools.files or tools.shells:
                known: list[ToolSet] = [environment.tools[command]] if command in environment.tools else []
                environment.tools[command] = merged([*known, tools])

    add(environments[""], Needs(tuple(commands), ("bash", "sh"), ""), ".")
    seen = set()
    for spec in specs:
        payload, job = spec.payload, spec.job
        if job.environment not in environments:
            variables = _variables(activated(payload.activation, os.environ), os.environ)
            environments[job.environment] = Environment(variables=variables)
        needs = for_job.needs_of(job.rule, payload, project.path(job.folder), enclave=libos is not None)
        if (key := (job.rule, job.environment, needs.required, needs.optional)) not in seen:
            seen.add(key)
            add(environments[job.environment], needs, job.folder)

    paths = None
    if gramine:
        paths = GraminePaths(
            libsysdb=str(gramine.installation.libsysdb),
            runner=own[0],
            preload=str(program(PRELOAD)),
            edmm=gramine.has_edmm,
        )
    python_path = [path for path in sys.path if os.path.isdir(path)]
    return Lock(
        backend=backend.name,
        project=str(project.root),
        python=sys.executable,
        python_path=python_path,
        gramine=paths,
        occlum=OcclumPaths(runner=own[0], edmm=occlum.has_edmm) if occlum else None,
        environments=environments,
    )


def _variables(current: Mapping[str, str], before: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in current.items()
        if KEPT_VARIABLES.fullmatch(name) or before.get(name) != value
    }
