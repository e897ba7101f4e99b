"""Records with chosen figures."""

import itertools
from datetime import UTC, datetime, timedelta

from snakemake_tee.core.records import Record, Seconds, Threads

_numbers = itertools.count()


def record(
    rule="align",
    seconds=100.0,
    threads=1,
    *,
    sample="a",
    backend="sandbox",
    start=0.01,
    busy=None,
    mib=100,
    reserved_mib=None,
    edmm=False,
    enclave_mib=4096,
    epc_mib=None,
    requested=None,
    available=None,
    run="20260101T000000000-00000001",
    **fields,
):
    number = next(_numbers)
    started = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=number)
    details = {"enclave": {"size_mb": enclave_mib, "edmm": edmm}, "epc_mb": epc_mib}
    defaults = {
        "id": f"{started:%Y%m%dT%H%M%S}000-{number:08x}",
        "started": started,
        "wildcards": {"sample": sample},
        "confidential": True,
        "backend_details": {} if backend == "sandbox" else details,
        "threads": Threads(requested=requested or threads, allocated=threads, available=available),
        "seconds": Seconds(start=start, run=seconds - start, total=seconds, cpu=seconds * (busy or threads)),
        "peak_memory_bytes": mib << 20,
        "peak_address_bytes": reserved_mib and reserved_mib << 20,
        "bytes_in": 1000,
        "status": "succeeded",
    }
    return Record(
        run=run, rule=rule, attempt=1, backend=backend, logs=[], host="node", versions={}, **defaults | fields
    )
