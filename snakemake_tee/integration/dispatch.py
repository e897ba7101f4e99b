"""Keeps the plan current while Snakemake runs, and sends each job its way."""

from typing import Any

import snakemake

from snakemake_tee import backends, policy
from snakemake_tee.errors import combined
from snakemake_tee.integration.describing import describe, describe_all
from snakemake_tee.jobs.discovery import declared_files, named_paths
from snakemake_tee.jobs.plan import Plan, make_plan
from snakemake_tee.jobs.run import Run
from snakemake_tee.jobs.spec import Job
from snakemake_tee.project import Project
from snakemake_tee.sealed import is_sealed


class Planner:
    def __init__(self, workflow: Any, settings: Any) -> None:
        self._workflow = workflow
        self.project = Project.find()
        self.policy = policy.load(self.project.root)
        self.backend = backends.create(settings.backend, self.project, self.policy, settings.staging)
        self._planned: dict[Any, Job] = {}
        self.plan = self._replan()

    def _replan(self) -> Plan:
        self._planned = describe_all(self.project, self._workflow.dag)
        rules = [rule.name for rule in self._workflow.rules]
        return make_plan(self.project, self.policy, self.backend, list(self._planned.values()), rules)

    def begin_run(self) -> Run:
        self._raise_blockers()
        run = Run(self.project, self.policy, self.backend, {"snakemake": snakemake.__version__})
        if any(job.pending for job in self.plan.confidential):
            run.make_ready()
        return run

    def decide(self, job: Any) -> tuple[Job, bool]:
        """A job as it is now, and whether it is confidential. Checkpoints add jobs and files."""
        described = describe(self.project, job)
        planned = self._planned.get(job)
        if (
            planned is None
            or planned.inputs != described.inputs
            or (not self.plan.reasons[planned] and self._meets_sealed(described))
        ):
            self.plan = self._replan()
        self._raise_blockers()
        return described, self.plan.reasons[self._planned[job]] is not None

    def _meets_sealed(self, job: Job) -> bool:
        names = (*declared_files(self.project, job), *named_paths(self.project, job))
        return any(is_sealed(self.project.path(name)) for name in names)

    def _raise_blockers(self) -> None:
        if self.plan.blockers:
            raise combined("snakemake-tee refuses this run:", self.plan.blockers)
