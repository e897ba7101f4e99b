"""A trial under a backend: an ordinary step, but for where its products go."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from snakemake_tee.backends import Backend, Launch
from snakemake_tee.backends.challenge import Broker, Challenge
from snakemake_tee.core.jobs import DescribedJob
from snakemake_tee.core.names import lies_in
from snakemake_tee.core.project import RECEIPT_FILE, Project
from snakemake_tee.core.records import Record
from snakemake_tee.node import placement
from snakemake_tee.node.step import Step
from snakemake_tee.protocol.messages import Receipt


class _TrialStep(Step):
    """Keeps the console, and the logs of a failure, beside the record. The rest goes to `scratch`."""

    scratch: Path
    products: dict[str, Path]

    def _commit(self, receipt: Receipt, staged: placement.Staged) -> None:
        own = self._project.steps / self._record.id
        # `verify` would take it for the receipt of a result.
        (own / RECEIPT_FILE).unlink()
        outputs = self._spec.job.outputs
        declared = {output.path for output in outputs}
        logs = {output.path for output in outputs if output.log}
        for number, name in enumerate(placement.product_names(receipt)):
            place = self.scratch / str(number)
            if name == self._spec.console:
                place = self._project.path(name)
            elif name in logs:
                if receipt.succeeded or name not in staged:
                    continue
                place = own / f"log-{number}"
                self._record.logs.append(self._project.name(place))
            elif name in receipt.predicate.folders or not lies_in(name, declared):
                continue
            else:
                self.products[name] = place
            if name in staged:
                shutil.move(staged[name]["location"], place)
            else:
                place.symlink_to(receipt.predicate.links[name])


class _Prefixed:
    """A backend whose launches are started by another command."""

    def __init__(self, backend: Backend, prefix: Sequence[str]) -> None:
        self._backend, self._prefix = backend, prefix

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def launch(self, challenge: Challenge, folder: Path) -> Launch:
        launch = self._backend.launch(challenge, folder)
        return replace(launch, command=[*self._prefix, *launch.command])


def run_sealed(
    project: Project,
    backend: Backend,
    broker: Broker,
    spec: DescribedJob,
    record: Record,
    scratch: Path,
    prefix: Sequence[str],
) -> dict[str, Path]:
    record.backend, record.broker, record.key_on_host = backend.name, broker.location, True
    step = _TrialStep(project, cast(Backend, _Prefixed(backend, prefix)), broker, record, None)
    step.scratch, step.products = scratch, {}
    with ExitStack() as resources:
        step.start(spec, resources)
        step.finish()
    return step.products
