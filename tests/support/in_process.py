"""Jobs through a backend and a broker in the test's own process, without Snakemake."""

from functools import partial

from snakemake_tee.node.broker_client import BrokerClient
from snakemake_tee.node.recorder import Recorder
from snakemake_tee.node.run import Run
from snakemake_tee.owner import keystore
from snakemake_tee.owner.broker.local_run import LocalRun
from snakemake_tee.owner.broker.service import Broker
from snakemake_tee.owner.opening import log_tails

STEP = "20260101T000000000-0123abcd"


def local_broker(project):
    key = keystore.load(project)
    return BrokerClient(Broker(key, LocalRun(project, key)).answer, partial(log_tails, key))


def local_run(launcher):
    return Run(Recorder(launcher.project, {}), launcher, partial(local_broker, launcher.project))
