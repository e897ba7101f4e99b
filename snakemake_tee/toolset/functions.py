"""Shell functions that a login or a site script exported, and that a job may call like commands."""

import re

from snakemake_tee.core.jobs import Payload

_VARIABLE = re.compile(r"BASH_FUNC_(.+)%%")
_WORD = re.compile(r"[\w.:+-]+")
# These load environments, whose files an enclave would lack. Red Hat's `which` only wraps the program.
_LEFT_OUT = ("module", "ml", "conda", "mamba", "micromamba", "which")


def variable_of(name: str) -> str:
    return f"BASH_FUNC_{name}%%"


def named_functions(payload: Payload) -> dict[str, str]:
    """The bodies of those that its code names, directly or through another."""
    matches = map(_VARIABLE.fullmatch, payload.environment)
    unnamed = {match[1] for match in matches if match}.difference(_LEFT_OUT)
    found: dict[str, str] = {}
    texts = [payload.command, payload.source, *payload.scripts.values()] if unnamed else []
    for text in texts:
        for name in sorted(unnamed.intersection(_WORD.findall(text)).difference(found)):
            found[name] = payload.environment[variable_of(name)]
            texts.append(found[name])
    return found
