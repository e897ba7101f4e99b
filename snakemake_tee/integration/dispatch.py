"""Keeps the plan current while Snakemake runs, and sends each job its way."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import snakemake

from snakemake_tee import backends
from snakemake_tee.core import policy
from snakemake_tee.core.errors import combined
from snakemake_tee.core.jobs import Job
from snakemake_tee.core.project import Project
from snakemake_tee.core.sealed import is_sealed
from snakemake_tee.integration.describing import describe, describe_all
from snakemake_tee.node import workfolder
from snakemake_tee.node.run import Run
from snakemake_tee.node.slurm import site_defaults
from snakemake_tee.planning.discovery import Listing, declared_files, named_files
from snakemake_tee.planning.plan import Plan, make_plan


class Planner:
    def __new__(cls, workflow: Any, settings: Any) -> "Planner":
        if settings.order:
            from snakemake_tee.integration.slurm.node import NodePlanner

            return super().__new__(NodePlanner)
        return super().__new__(cls)

    def __init__(self, workflow: Any, settings: Any) -> None:
        self.workflow, self._settings = workflow, settings
        self.project = Project.find()
        # Under Slurm the scratch location is the nodes'.
        if settings.scratch and not settings.slurm:
            self.project = replace(self.project, scratch=workfolder.in_scratch(settings.scratch))
        self.policy = policy.load(self.project.root)
        self.backend = backends.create(settings.backend, self.project, self.policy, settings.staging)
        if settings.slurm and workflow.dryrun and self.backend.hardware:
            # `plan` and `lock` describe the nodes, whatever processor the submit host has.
            enclaves = (self.policy.enclave, *(rule.enclave for rule in self.policy.rules.values()))
            demanded = any(enclave.edmm == "on" for enclave in enclaves)
            vars(self.backend)["has_edmm"] = site_defaults.load().edmm or demanded
        self.described: dict[Any, Job] = {}
        self.plan = self._replan()

    def _replan(self) -> Plan:
        self.described = describe_all(self.project, self.workflow.dag)
        rules = [rule.name for rule in self.workflow.rules]
        return make_plan(self.project, self.policy, self.backend, list(self.described.values()), rules)

    def begin_run(self, say: Callable[[str], None]) -> Run:
        self._raise_blockers()
        run = self._new_run(say)
        # A submit host need not be able to run the jobs.
        if not self._settings.slurm and any(job.pending for job in self.plan.confidential):
            run.make_ready()
        return run

    def _new_run(self, say: Callable[[str], None], make: Callable[..., Run] = Run) -> Run:
        return make(
            self.project,
            self.policy,
            self.backend,
            {"snakemake": snakemake.__version__},
            say,
            self._settings.broker,
            self._settings.insecure_quote_command,
        )

    def decide(self, job: Any) -> tuple[Job, bool]:
        """A job as it is now, and whether it is confidential. Checkpoints add jobs and files."""
        described = describe(self.project, job)
        planned = self.described.get(job)
        if (
            planned is None
            or planned.inputs != described.inputs
            or (not self.plan.reasons[planned] and self._meets_sealed(described))
        ):
            self.plan = self._replan()
        self._raise_blockers()
        return described, self.plan.reasons[self.described[job]] is not None

    def _meets_sealed(self, job: Job) -> bool:
        names = (*declared_files(self.project, job), *named_files(self.project, job, Listing(self.project)))
        return any(is_sealed(self.project.path(name)) for name in names)

    def _raise_blockers(self) -> None:
        if self.plan.blockers:
            raise combined("snakemake-tee refuses this run:", self.plan.blockers)
