"""The porting report: what each rule needs, what the host will see, and all that stands in the way."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from snakemake_tee.backends.launcher import Launcher
from snakemake_tee.core.errors import TeeError, explanation, raised_by
from snakemake_tee.core.jobs import UNDECIDED, DescribedJob, Job
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.project import Project
from snakemake_tee.core.sealed import OWN_FOLDERS, is_sealed
from snakemake_tee.core.sizing import Sizing
from snakemake_tee.planning.plan import Plan, mask_undecided, with_undecided_masked
from snakemake_tee.toolset import for_job
from snakemake_tee.toolset.activation import activated, which
from snakemake_tee.toolset.commands import analyse

CLASSES = {True: "confidential", False: "public", None: "undecided"}
ALWAYS_VISIBLE = (
    "the workflow's code, commands and params",
    "each job's timing, threads, memory and exit status",
    "which parts of which files a job reads and writes",
)


@dataclass
class RuleReport:
    """A rule's confidential, public or undecided jobs. The details are those of the largest."""

    rule: str
    confidential: bool | None
    why: str
    jobs: int
    to_run: int
    threads: int | None = None
    tools: list[str] | None = None
    """None if they are not known."""
    enclave: Sizing | None = None
    real_shell: bool = False
    """Whether its shell code runs under the host's bash, which starts more enclaves than the runner's."""


@dataclass(frozen=True)
class Visible:
    """What whoever runs the jobs or stores the project can learn."""

    sealed_files: list[str]
    """Their names and sizes only."""
    released_files: list[str]
    public_outputs: list[str]
    undecided_outputs: list[str]
    plain_files: list[str]
    """All others in the project, declared or not, and inputs outside it."""
    wildcards: dict[str, list[str]]
    config_keys: list[str]
    environment_variables: list[str]
    always: tuple[str, ...] = ALWAYS_VISIBLE


@dataclass(frozen=True)
class Workflow:
    """What the report needs of Snakemake, beyond the plan."""

    needs: Mapping[Job, Sequence[Job]]
    config_keys: list[str]
    environment_variables: list[str]
    as_pending: Callable[[Job], Job]
    """With its command and resources, even if it is up to date."""
    build: Callable[[Job], DescribedJob]
    lacks: Callable[[Job], Collection[str]]
    """Which of `threads` and `memory` are not known yet."""


@dataclass
class PortingReport:
    project: Project
    policy: Policy
    launcher: Launcher
    plan: Plan
    workflow: Workflow

    def __post_init__(self) -> None:
        self.blockers, self.warnings = list(self.plan.blockers), list(self.plan.warnings)
        self._outputs = {output.path: job for job in self.plan.reasons for output in job.outputs}
        self._runs_here = True
        self.rules = self._check_rules()

    def _check_rules(self) -> list[RuleReport]:
        """Adds to `blockers` what would otherwise be found only when a job is due."""
        groups: dict[tuple[str, bool | None], list[Job]] = defaultdict(list)
        for job in self.plan.reasons:
            groups[job.rule, self.plan.class_of(job)].append(job)
        for error in raised_by(self.launcher.check) if self.plan.confidential else ():
            self._runs_here = False
            self.warnings.append(f"this machine cannot run {self.launcher.model.name}: {error.cause}")
        reports = []
        for (rule, confidential), jobs in groups.items():
            why = self.plan.why(jobs[0]) or "reads nothing sealed"
            reports.append(RuleReport(rule, confidential, why, len(jobs), sum(job.pending for job in jobs)))
            largest = max(jobs, key=lambda job: (job.pending, job.mem_mb or 0, job.threads))
            for error in raised_by(self._detail, reports[-1], largest):
                self.warnings.append(f"rule {rule} could not be checked yet: {error.cause}")
        return reports

    def _detail(self, report: RuleReport, planned: Job) -> None:
        """Fills in what it can, and raises if the rest cannot be known yet."""
        job, lacking = self.workflow.as_pending(planned), self.workflow.lacks(planned)
        report.threads = None if "threads" in lacking else job.threads
        if job.command == UNDECIDED:
            raise _not_yet("command")
        job = with_undecided_masked(job)
        if job.command:
            report.tools = _shown(analyse(job.command).commands)
        # A feature that the backend refuses might run for real if its command were built.
        if not report.confidential or any(self.launcher.refusals([replace(job, command=None)])):
            return
        spec = self.workflow.build(planned)
        is_certain = self._runs_here and planned.pending and UNDECIDED not in spec.payload.command
        # A backend may hash public inputs, which says nothing of the tools and may take minutes.
        spec = replace(
            spec,
            payload=replace(spec.payload, command=mask_undecided(spec.payload.command)),
            public_inputs=(),
        )
        missing = self._find_tools(report, spec)
        try:
            if not any(self.launcher.refusals([job])):
                prepared = self.launcher.prepare(spec)
                # Working out the staging may refuse the job too.
                report.enclave, _ = prepared.sizing, prepared.staging
        except (TeeError, OSError) as caught:
            error = explanation(caught)
            if not is_certain:
                raise error from None
            self.blockers.append(error.about(f"rule {job.rule}"))
            return
        if missing:
            self.warnings.append(f"rule {job.rule} names {', '.join(missing)}, which is not installed here")
        if report.enclave and lacking:
            report.enclave = None
            raise _not_yet("memory" if "memory" in lacking else "number of threads")

    def _find_tools(self, report: RuleReport, spec: DescribedJob) -> list[str]:
        """Returns those that the job needs and would not find."""
        payload, folder = spec.payload, self.project.path(spec.job.folder)
        needs = for_job.needs_of(report.rule, payload, folder)
        report.tools = _shown(needs.required)
        report.real_shell = needs.needs_real_shell and self.launcher.model.shell is for_job.Shell.OWN_OR_REAL
        exists = partial(which, environment=activated(payload.activation, payload.environment), folder=folder)
        named = (name for name in needs.optional if name not in ("bash", "sh") and exists(name))
        report.tools = _shown([*needs.required, *named])
        missing = [name for name in needs.required if not exists(name)]
        for name in missing:
            if "/" in name and (maker := self._outputs.get(self.project.name(folder / name))):
                raise TeeError(f"its tool {name} is made by the rule {maker.rule}", "Plan again after that.")
        return missing

    def visible(self) -> Visible:
        public, confidential, undecided = (
            {name for name, job in self._outputs.items() if self.plan.class_of(job) is kind}
            for kind in (False, True, None)
        )
        released = set(filter(self.policy.releases, confidential | undecided))
        sealed, plain = list(confidential - released), []
        inputs = {name for job in self.plan.reasons for name in job.inputs}
        for name in (inputs | self._present()).difference(self._outputs):
            path = os.path.join(self.project.root, name)
            if is_sealed(path):
                sealed.append(name)
            elif os.path.isfile(path):
                plain.append(name)
        wildcards = defaultdict(set)
        for job in self.plan.reasons:
            for wildcard, value in job.wildcards.items():
                wildcards[wildcard].add(str(value))
        return Visible(
            sealed_files=sorted(sealed),
            released_files=sorted(released),
            public_outputs=sorted(public),
            undecided_outputs=sorted(undecided - released),
            # Sample sheets and notes tend to lie near the top.
            plain_files=sorted(plain, key=lambda name: (name.startswith("."), name.count("/"), name)),
            wildcards={wildcard: sorted(values) for wildcard, values in sorted(wildcards.items())},
            config_keys=self.workflow.config_keys,
            environment_variables=self.workflow.environment_variables,
        )

    def _present(self) -> set[str]:
        """Links to folders are not followed, since a centre's reference folder may be of any size."""
        names: set[str] = set()
        for folder, subfolders, files in os.walk(self.project.root):
            subfolders[:] = (name for name in subfolders if name not in OWN_FOLDERS)
            prefix = f"{folder}/".removeprefix(f"{self.project.root}/")
            names.update(prefix + file for file in files)
        return names


def _not_yet(what: str) -> TeeError:
    return TeeError(f"its {what} depends on a file that is not there yet", "Plan again later.")


def _shown(commands: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(os.path.basename, commands)))
