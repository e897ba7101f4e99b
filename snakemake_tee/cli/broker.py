import shlex
import threading
from argparse import ArgumentParser, Namespace
from datetime import datetime
from pathlib import Path

from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.project import Project
from snakemake_tee.core.text import printable
from snakemake_tee.integration.approving import Draft, with_draft
from snakemake_tee.owner import approvals, keystore
from snakemake_tee.owner.broker.approved_plan import ApprovedPlan
from snakemake_tee.owner.broker.audit_log import AuditLog, log_path
from snakemake_tee.owner.broker.service import Broker
from snakemake_tee.transport.folder import FolderMailbox
from snakemake_tee.transport.server import Mailbox, serve
from snakemake_tee.transport.ssh import SshMailbox


def configure(parser: ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument(
        "folder", nargs="?", type=Path, help="the cluster's copy of the project, if it is mounted here"
    )
    where.add_argument("--ssh", metavar="HOST:PATH", help="the cluster's copy, through the system's ssh")
    parser.add_argument(
        "--ssh-command", type=shlex.split, default=["ssh"], metavar="COMMAND", help="with its options"
    )


def _say(line: str) -> None:
    print(f"{datetime.now():%H:%M:%S} {printable(line)}", flush=True)


def run(options: Namespace) -> None:
    project = Project.find()
    if options.folder and project.contains(options.folder):
        raise TeeError(
            "the broker would trust the copy that the cluster writes", "Run it in a copy of your own."
        )
    mailbox: Mailbox = (
        SshMailbox(options.ssh, options.ssh_command)
        if options.ssh
        else FolderMailbox(options.folder.resolve())
    )
    key, approval = keystore.load(project), approvals.current(project.owner)
    if not approval:
        raise TeeError("nothing has been approved", "Run `snakemake-tee approve` first.")

    def serve_approved(draft: Draft) -> None:
        if not draft.approval.same_plan(approval):
            raise TeeError(
                "this copy has changed since the approval", "`snakemake-tee approve` shows what did."
            )
        with AuditLog(log_path(project.owner)) as ledger:
            service = Broker(key, ApprovedPlan(approval, draft.cluster, draft.builder.job, ledger), _say)
            _say(f"approval {approval.digest}; the audit log is {ledger.path}; Ctrl-C stops the broker")
            serve(mailbox, service.answer, service.refuse, threading.Event(), _say)

    with_draft(project, approval.arguments, serve_approved)
