"""The parser of what the far end of ssh sends."""

import random
import re
from collections import Counter
from io import BytesIO

import pytest

from snakemake_tee.transport import frames
from snakemake_tee.transport.folder import MAX_REQUEST_BYTES, Request

BATCH = [Request("0" * 32, b"first"), Request("1" * 32, b"", "is empty"), Request("f" * 32, bytes(40))]


def parse(data):
    return frames.read_batch(BytesIO(data).read)


def numbered(count, body):
    return [Request(f"{number:032x}", body) for number in range(count)]


@pytest.mark.parametrize("batch", [[], BATCH, numbered(64, b"x"), numbered(4, bytes(MAX_REQUEST_BYTES))])
def test_a_batch_survives_the_trip(batch):
    assert parse(frames.encode_batch(batch)) == batch


@pytest.mark.parametrize(
    ("batch", "words"),
    [
        (numbered(65, b"x"), "more requests"),
        (numbered(5, bytes(MAX_REQUEST_BYTES)), "more requests"),
        (numbered(1, bytes(MAX_REQUEST_BYTES + 1)), "oversized"),
        (numbered(1, b""), "empty"),
        (BATCH * 2, "twice"),
    ],
)
def test_limits(batch, words):
    with pytest.raises(frames.FrameError, match=words):
        parse(frames.encode_batch(batch))


def test_every_truncation_is_refused():
    data = frames.encode_batch(BATCH)
    for size in range(len(data)):
        with pytest.raises(frames.FrameError, match="truncated"):
            parse(data[:size])


def test_mutations_give_valid_requests_or_a_frame_error():
    chance, outcomes = random.Random(1), Counter()
    for _ in range(5000):
        data = bytearray(frames.encode_batch(BATCH))
        for _ in range(chance.randint(1, 3)):
            start, size = chance.randrange(len(data)), chance.randint(0, 4)
            data[start : start + size] = chance.randbytes(chance.choice([size, chance.randint(0, 4)]))
        try:
            requests = parse(data)
        except frames.FrameError:
            outcomes["refused"] += 1
            continue
        outcomes["parsed"] += 1
        for name, body, problem in requests:
            assert re.fullmatch("[0-9a-f]{32}", name)
            assert bool(body) != bool(problem)
    assert min(outcomes["parsed"], outcomes["refused"]) > 100
