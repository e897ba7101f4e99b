"""An order: all that the submit host has decided about one Slurm job, whose node sees no other job."""

from typing import Literal

from snakemake_tee.core.models import Document


class Order(Document):
    KIND = "order"

    run: str
    submitted: float
    command: list[str]
    broker: Literal["submit-host", "in-process", "remote"]
    confidential: dict[str, bool]
    """For the key of each job that may run."""
    files: dict[str, str | None]
    """The inputs that the submit host saw, declared or not, and the identity of each sealed one."""
