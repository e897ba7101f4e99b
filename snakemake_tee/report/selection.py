"""Which steps a report is about."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.project import Project
from snakemake_tee.core.records import read_all
from snakemake_tee.report.steps import RecordedStep, grouped, is_trial
from snakemake_tee.report.verification import Verification, check


@dataclass(frozen=True)
class Selection:
    title: str
    steps: list[RecordedStep]
    project: str
    verification: Verification


class History:
    """All that a project has recorded, oldest first."""

    def __init__(self, project: Project, verify: bool) -> None:
        self.project, self._verify = project, verify
        if verify:
            # Checking receipts takes longest, so the records are read meanwhile.
            with ProcessPoolExecutor(1) as checker:
                checking = checker.submit(check, project)
                records, self.unreadable = read_all(project)
                self.verification = checking.result()
        else:
            records, self.unreadable = read_all(project)
            self.verification = Verification("--no-verify was given")
        self.steps = self.verification.judge(records)
        self.runs = dict(sorted(grouped(self.steps, lambda step: step.record.run).items()))

    def everything(self) -> Selection:
        return self._select("every attempt of every run", self.steps)

    def latest(self) -> Selection:
        real = [step for step in self.steps if not is_trial(step.record)]
        if not real:
            return self.everything()
        latest = {step.job: step for step in real}.values()
        return self._select("the latest attempt of each job", sorted(latest, key=lambda step: step.record.id))

    def find(self, name: str) -> Selection:
        """A run by its number or the start of its id, or another project by its folder."""
        runs = list(self.runs)
        numbers = {str(number): run for number, run in enumerate(runs, 1)}
        real = [run for run in runs if not is_trial(self.runs[run][0].record)]
        numbers |= dict(zip(("last", "previous"), reversed(real or runs), strict=False))
        found = (
            [numbers[name]] if name in numbers else [r for r in runs if len(name) > 7 and r.startswith(name)]
        )
        if len(found) == 1:
            return self._select(f"run {runs.index(found[0]) + 1}", self.runs[found[0]])
        if not found and Project(Path(name)).steps.is_dir():
            other = History(Project(Path(name).resolve()), self._verify)
            self.unreadable += other.unreadable
            return replace(other.latest(), title=f"folder {other.project.root.name}")
        raise TeeError(
            f"{name} names {len(found) or 'none'} of the {len(runs)} runs here",
            "`snakemake-tee report --runs` lists them. A folder that holds .tee/steps can stand for a run.",
        )

    def _select(self, title: str, steps: list[RecordedStep]) -> Selection:
        return Selection(title, steps, self.project.root.name, self.verification)
