"""The parts of Snakemake that a backend cannot protect, each with its way out."""

from collections.abc import Collection, Iterator

from snakemake_tee.errors import TeeError
from snakemake_tee.jobs.spec import Job

OTHER_SCRIPT = "script: in a language other than Python or bash"
_WAYS_OUT = {
    OTHER_SCRIPT: "Port the script, or run this rule under the sandbox profile.",
    "run:": "Move the code into a file, and use `script:`.",
    "template_engine:": "Render the template in a `script:` rule.",
    "notebook:": "Export the notebook, and use `script:`.",
    "cwl:": "Call the tool with `shell:`.",
    "shadow:": "Remove it: a confidential job already works in a private folder.",
    "handover:": "Call the other system's tools in ordinary rules.",
    "container:": "Install the rule's tools with conda or modules, and run without containers.",
    "pipe()": "Use temp() files, or join the two commands in one rule.",
    "service()": "Start and stop the service within the rule that uses it.",
    "ensure()": "It would judge ciphertext. Check the output at the end of the command.",
    "update()": "Write a new output.",
    "storage()": "Seal the file into the project, and use it from there.",
}


def refuse(job: Job, backend: str, supported: Collection[str] = ()) -> Iterator[TeeError]:
    for feature in sorted(job.features.difference(supported)):
        cause = f"rule {job.rule} is confidential and uses `{feature}`, which {backend} cannot protect"
        yield TeeError(cause, _WAYS_OUT[feature])
