"""An order: all that the submit host has decided about one Slurm job, whose node sees no other job."""

from snakemake_tee.core.models import Document
from snakemake_tee.protocol.messages import BrokerPlace


class Order(Document):
    KIND = "order"

    run: str
    submitted: float
    command: list[str]
    broker: BrokerPlace
    confidential: dict[str, bool]
    """For the key of each job that may run."""
    files: dict[str, str | None]
    """The inputs that the submit host saw, declared or not, and the identity of each sealed one."""
