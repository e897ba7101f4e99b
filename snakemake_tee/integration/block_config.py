"""The Snakefile's values as they enter the digest of an approved `run:` job."""

import json
from typing import Any

from snakemake_tee.core.project import Project
from snakemake_tee.integration.inline import code_of
from snakemake_tee.integration.parsed_values import last_replay, with_code
from snakemake_tee.protocol.approval import ApprovedJob
from snakemake_tee.protocol.digests import digest, portable, values_text


def block_config(project: Project, job: Any, approved: ApprovedJob | None) -> str:
    """Of the job just built: those that it gets, unless it was approved with others that come to the same.

    Version 0.1.0 took the values of the whole run, in which a cache holds the other jobs' entries too.
    """
    if (replay := last_replay(job.rule)) and replay.data:
        own = portable(project, replay.data)
    else:
        own = with_code(job, lambda code: values_text(project, code.data))
    if not approved or approved.config == digest(own):
        return own
    code = code_of(job.rule)
    of_all = values_text(project, code.data)
    if approved.config != digest(of_all):
        return own
    # The job's params are in its digest themselves.
    in_block = {name: value for name, value in json.loads(own).items() if name not in code.for_params}
    return of_all if _holds(json.loads(of_all), in_block) else own


def _holds(whole: object, part: object) -> bool:
    if isinstance(whole, dict) and isinstance(part, dict):
        return all(key in whole and _holds(whole[key], value) for key, value in part.items())
    return whole == part
