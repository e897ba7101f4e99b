"""Plays the node for a unit under Gramine, so that a test decides what starts when, and what is moved."""

import json
import os
import select
import shutil
import subprocess
from dataclasses import dataclass, field

from in_process import STEP, local_broker
from lab import PROFILES

from snakemake_tee.backends.launcher import launcher_for
from snakemake_tee.core import native
from snakemake_tee.core.jobs import DescribedJob, Handover, Job, Output, Payload
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.project import Project
from snakemake_tee.protocol.messages import Evidence, Receipt

PATIENCE = 20
FEED = Handover(None, stream=True)


def stream(writer):
    return Handover(writer, stream=True)


@dataclass
class Part:
    """One job. An output that ends in `.log` is a log, and one that ends in `.pipe` a stream."""

    command: str
    outputs: tuple = ()
    handed: dict = field(default_factory=dict)
    sealed: tuple = ()
    environment: dict = field(default_factory=dict)
    guessed: tuple = ()
    temporary: bool = False
    mem_mb: int | None = None

    def described(self, number):
        outputs = tuple(
            Output(
                name, not name.endswith(".log"), name.endswith(".log"), self.temporary, piped=".pipe" in name
            )
            for name in self.outputs
        )
        job = Job(f"rule{number}", {}, (*self.sealed, *self.handed), outputs, mem_mb=self.mem_mb)
        environment = {"PATH": "/usr/bin:/bin", **self.environment}
        payload = Payload("/bin/bash", f"set -euo pipefail; {self.command}", environment)
        sealed, step = (
            dict.fromkeys(self.sealed, True) | dict.fromkeys(self.guessed, False),
            f"{STEP[:-3]}{number:03}",
        )
        return DescribedJob(
            job, payload, sealed, (), frozenset(), step, handed=dict(sorted(self.handed.items()))
        )


class UnitHost:
    def __init__(self, lab, parts):
        self.lab, self.heard, self._ahead = lab, [{} for _ in parts], b""
        project = Project(lab.project)
        launcher, broker = launcher_for(PROFILES["gramine"][1], project, Policy()), local_broker(project)
        self.members = broker.begin_unit([part.described(n) for n, part in enumerate(parts)], launcher)
        self.folder = project.work / self.members[0].nonce
        self.folder.mkdir(parents=True)
        self.launch = launcher.launch_unit(self.members, self.folder)
        self.process = lab.start(*self.launch.command, stdin=subprocess.PIPE, stderr=None, bufsize=0)
        self.send({"nonce": self.members[0].nonce})
        self.evidence = Evidence.model_validate(self.hear()["evidence"])
        self.send(broker.ticket(self.evidence).ticket)

    def send(self, message):
        self.process.stdin.write(native.encode(message))

    def hear(self):
        while b"\n" not in self._ahead:
            assert select.select([self.process.stdout], [], [], PATIENCE)[0], "the runner is silent"
            self._ahead += (more := os.read(self.process.stdout.fileno(), 1 << 16))
            assert more, "the runner has ended"
        line, self._ahead = self._ahead.split(b"\n", 1)
        return json.loads(line)

    def start(self, *members, unmoved=()):
        self.send({"start": members, "unmoved": unmoved})

    def receipt(self, member):
        while "receipt" not in self.heard[member]:
            message = self.hear()
            assert "fault" not in message and "exit_status" not in message, message
            self.heard[message.get("member", 0)] |= message
        return Receipt.verify(self.heard[member]["receipt"], self.evidence)

    def staged(self, member, name):
        self.receipt(member)
        return self.launch.locate(self.heard[member]["staged"][name]["location"])

    def deliver(self, member, leave=()):
        """Waits for its end, moves its files into the project, and returns what its receipt says."""
        predicate = self.receipt(member).predicate
        for name in self.heard[member]["staged"].keys() - set(leave):
            (self.lab.project / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self.staged(member, name), self.lab.project / name)
        return predicate

    def run(self, *members, unmoved=()):
        """Starts them together, and gives each one's fault, or else its exit status."""
        self.start(*members, unmoved=unmoved)
        return [self.outcome(member) for member in members]

    def outcome(self, member):
        predicate = self.deliver(member)
        return predicate.fault["kind"] if predicate.fault else predicate.exit_status

    def console(self, member):
        return self.lab.unseal(self.members[member].described.console).decode()

    def leftovers(self):
        return sorted(path.name for path in self.folder.glob("raw/file-*"))

    def report(self):
        """The supervisor's, once the runner has ended."""
        while "exit_status" not in (message := self.hear()):
            pass
        return message

    def close(self):
        self.process.kill()
        self.process.communicate()
