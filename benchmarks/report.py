"""How long the page takes for 10,000 records, each with a signed receipt and a result to check.

One job runs for real. The others are copies of it with invented times, signed anew.
`KEEP=FILE` keeps the page.
"""

import heapq
import json
import os
import random
import shutil
import sys
from base64 import b64decode
from datetime import timedelta
from hashlib import sha256

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from harness import REPEATS, medians, new_project, run, timed, verdict, workspace

from snakemake_tee.core import stored
from snakemake_tee.core.project import RECEIPT_FILE, Project
from snakemake_tee.core.records import Record, read_all
from snakemake_tee.owner import keystore
from snakemake_tee.owner.keys import OwnerKey
from snakemake_tee.protocol import dsse
from snakemake_tee.protocol.grants import GRANT_TYPE
from snakemake_tee.protocol.messages import RECEIPT_TYPE, Evidence

RECORDS = int(os.environ.get("RECORDS", 10_000))
JOBS_AT_ONCE = 200
# Threads, seconds and megabytes.
RULES = {
    "trim": (1, 90, 300),
    "align": (16, 900, 5000),
    "sort": (4, 200, 2500),
    "mark_duplicates": (1, 240, 900),
    "index_bam": (1, 12, 20),
    "recalibrate": (2, 400, 3000),
    "call": (8, 600, 1500),
    "filter": (1, 0.2, 15),
}
chance = random.Random(1)


def invented(model: Record, number: int, rule: str, sample: int, began: float) -> Record:
    threads, seconds, megabytes = RULES[rule]
    record = model.model_copy(deep=True)
    record.started += timedelta(seconds=began)
    record.id = f"{record.started:%Y%m%dT%H%M%S%f}"[:-3] + f"-{number:08x}"
    record.rule, record.wildcards = rule, {"sample": f"S{sample:04}"}
    record.threads.requested = record.threads.allocated = record.threads.available = threads
    record.threads.peak = threads + 2
    took = seconds * chance.lognormvariate(0, 0.3)
    record.seconds.total += took - record.seconds.run
    record.seconds.run, record.seconds.cpu = took, took * threads**0.8 * chance.uniform(0.8, 1)
    record.peak_memory_bytes = record.peak_address_bytes = int(megabytes * 1e6 * chance.uniform(0.7, 1))
    return record


def sign_anew(project: Project, key: OwnerKey, archive: dict, record: Record) -> None:
    output = f"out/{record.rule}.{record.wildcards['sample']}"
    header = project.path("result").read_bytes()[:4088] + chance.randbytes(8)
    project.path(output).write_bytes(header)
    signer = Ed25519PrivateKey.generate()
    evidence = archive["evidence"] | {"signing_key": signer.public_key().public_bytes_raw().hex()}
    grant, receipt = (json.loads(b64decode(archive[part]["payload"])) for part in ("grant", "receipt"))
    grant["definition"] |= {"rule": record.rule, "wildcards": record.wildcards, "outputs": [output]}
    grant["report_data"] = Evidence.model_validate(evidence).report_data.hex()
    [subject] = (subject for subject in receipt["subject"] if subject["name"] == "result")
    subject |= {"name": output, "digest": {"sealedHeaderSha256": sha256(header).hexdigest()}}
    signed = {
        "evidence": evidence,
        "grant": dsse.sign(GRANT_TYPE, json.dumps(grant).encode(), key.signing_key),
        "receipt": dsse.sign(RECEIPT_TYPE, json.dumps(receipt).encode(), signer),
    }
    stored.write(project.steps / record.id / RECEIPT_FILE, "receipt", signed)


with workspace() as root:
    project = Project(new_project(root / "cohort"))
    (root / "data").write_text("ACGT\n")
    run("snakemake-tee", "seal", root / "data", "data", folder=project.root)
    project.path("Snakefile").write_text(
        "rule one:\n input: 'data'\n output: 'result'\n shell: 'cp data result'\n"
    )
    run("snakemake", "--profile", (sys.argv[1:] or ["sandbox"])[0], folder=project.root)
    [model], _ = read_all(project)
    archive = json.loads((project.steps / model.id / RECEIPT_FILE).read_text())
    shutil.rmtree(project.steps / model.id)
    project.path("out").mkdir()

    key, free_at, ready_at = keystore.load(project), [0.0] * JOBS_AT_ONCE, {}
    for number in range(RECORDS):
        stage, sample = divmod(number, -(-RECORDS // len(RULES)))
        began = max(heapq.heappop(free_at), ready_at.get(sample, 0))
        record = invented(model, number, list(RULES)[stage], sample, began)
        ready_at[sample] = began + record.seconds.total
        heapq.heappush(free_at, ready_at[sample])
        record.save(project)
        sign_anew(project, key, archive, record)
    print(f"  made {RECORDS} records", flush=True)

    def build(*more: str) -> float:
        return timed("snakemake-tee", "report", "--html", root / "page.html", *more, folder=project.root)

    times = medians({"with --no-verify": lambda: build("--no-verify"), "verified": build}, min(REPEATS, 3))
    build()
    if f"{RECORDS:,} steps verified" not in (root / "page.html").read_text():
        sys.exit("the page does not say that every step verified")
    print(f"  the page has {(root / 'page.html').stat().st_size / 1e6:.1f} MB")
    if keep := os.environ.get("KEEP"):
        shutil.copy(root / "page.html", keep)
    verdict(f"the report on {RECORDS} records, seconds", times["verified"], at_most=10)
