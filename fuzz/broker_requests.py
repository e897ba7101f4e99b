"""Fuzzes the broker's parser of requests: `python fuzz/broker_requests.py -max_total_time=60`."""

import contextlib
import json
import sys

import atheris

with atheris.instrument_imports(include=["snakemake_tee"]):
    from snakemake_tee.core.errors import TeeError
    from snakemake_tee.protocol import dsse, wire

HEX = "ab" * 32
EVIDENCE = {"version": 1, "nonce": HEX, "encryption_key": HEX, "signing_key": HEX, "quote": HEX}
RECEIPT = {"payloadType": "t", "payload": "e30=", "signatures": [{"keyid": "", "sig": "e30="}]}
VALID = [{"kind": "attest", "evidence": EVIDENCE}, {"kind": "report", "nonce": HEX, "receipt": RECEIPT}]


def check(data: bytes) -> None:
    """The parser is native code and gives no coverage, so the input is also spliced into valid requests."""
    provider = atheris.FuzzedDataProvider(data)
    valid = json.dumps(provider.PickValueInList(VALID)).encode()
    start, length = provider.ConsumeIntInRange(0, len(valid)), provider.ConsumeIntInRange(0, 80)
    for message in (data, valid[:start] + provider.ConsumeBytes(len(data)) + valid[start + length :]):
        with contextlib.suppress(TeeError):
            request = wire.parse_request(message)
            if isinstance(request, wire.Report):
                dsse.verify(request.receipt, "t", bytes.fromhex(HEX), "the receipt")
                raise AssertionError("an unsigned receipt was accepted")


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
