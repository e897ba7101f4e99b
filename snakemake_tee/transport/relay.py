"""The far end of ssh: a `FolderMailbox` driven by frames on standard input.

It acts only when polled, so the heartbeat stops when the owner's machine does. It needs only Python 3.6 and
its standard library, and is never installed on the cluster.
"""

import os
import sys

from snakemake_tee.transport import frames
from snakemake_tee.transport.folder import FolderMailbox


def main(project_root: bytes) -> None:
    mailbox = FolderMailbox(os.path.expanduser(os.fsdecode(project_root)))

    def send(data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    try:
        with mailbox.connect():
            send(frames.GREETING)
            while True:
                kind, name, body = frames.read_frame(sys.stdin.buffer.read, frames.TO_RELAY)
                if kind == frames.POLL:
                    send(frames.encode_batch(mailbox.poll()))
                else:
                    mailbox.reply(name, body)
    except frames.FrameError:
        # The owner hung up. A reply that was cut short is not written, so its request stays pending.
        return
    except OSError as error:
        sys.exit(f"{mailbox}: {error}")
