"""Fuzz the parser of what the far end of ssh sends: `python fuzz/mailbox_frames.py -max_total_time=60`."""

import re
import sys
from io import BytesIO

import atheris

with atheris.instrument_imports():
    from snakemake_tee.transport import folder, frames


def parse(data: bytes) -> None:
    stream = BytesIO(data)

    def read(size: int) -> bytes:
        assert size <= folder.MAX_REQUEST_BYTES
        return stream.read(size)

    try:
        requests = frames.read_batch(read)
    except frames.FrameError:
        return
    assert len({request.name for request in requests}) == len(requests) <= folder.MAX_REQUESTS_PER_POLL
    for name, body, problem in requests:
        assert re.fullmatch("[0-9a-f]{32}", name)
        assert bool(body) != bool(problem)
        assert len(problem) <= frames.MAX_PROBLEM_BYTES
    plain = [request for request in requests if request.body]
    assert frames.read_batch(BytesIO(frames.encode_batch(plain)).read) == plain


if __name__ == "__main__":
    atheris.Setup(sys.argv, parse)
    atheris.Fuzz()
