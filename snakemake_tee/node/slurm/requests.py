"""What a confidential job asks of Slurm beyond its own resources: a place, and memory for its enclaves."""

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from snakemake_tee.backends.model import Model
from snakemake_tee.core.jobs import Job
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.recipe import builtin_recipe
from snakemake_tee.core.sizing import size_enclave
from snakemake_tee.node.slurm.site_defaults import SiteDefaults

# The interpreter, the shell that it calls, and a pipeline of two.
_SCRIPT_PROCESSES = 4
# With EDMM, what each further process touches of its enclave.
_EDMM_PROCESS_MB = 512


def _tokens(command: str) -> list[str]:
    lexer = shlex.shlex(command.replace("\\\n", " "), punctuation_chars="();|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    with suppress(ValueError):  # An unmatched quote, as in a here-document.
        return list(lexer)
    return command.split()


def processes(job: Job) -> int:
    """An estimate of how many run at once: the runner, and the longest pipeline."""
    if job.command is None:
        return 1 + _SCRIPT_PROCESSES
    longest = stages = 1
    for token in _tokens(job.command):
        if token.strip("()\n") in ("|", "|&"):
            stages += 1
            longest = max(longest, stages)
        elif token.strip("()") and token.strip("()\n") in ("", ";", "&&", "||"):
            stages = 1
    return 1 + longest


def enclave_memory_mb(job: Job, policy: Policy, nodes_have_edmm: bool, shared: bool = False) -> int:
    """Each process is an enclave, unless `shared`. Without EDMM it takes its whole size at its start."""
    names = {os.path.basename(token) for token in _tokens(job.command or "")}
    # Only a short word can name a recipe's file.
    found = (
        one for name in names if len(name) < 64 for one in (policy.tools.get(name), builtin_recipe(name))
    )
    recipes = [recipe for recipe in found if recipe]
    settings = policy.enclave_of(job.rule, job.edmm)
    size = size_enclave(
        job.threads,
        job.mem_mb,
        extra_threads=max((recipe.extra_threads for recipe in recipes), default=0),
        extra_memory_mb=max((recipe.extra_memory_mb for recipe in recipes), default=0),
        settings=settings.model_copy(update={"edmm": "off"}),
        node_has_edmm=False,
        shared=shared,
    ).size_mb
    if shared:
        return size
    edmm = settings.edmm == "on" or (nodes_have_edmm and settings.edmm != "off")
    return size + (processes(job) - 1) * (min(size, _EDMM_PROCESS_MB) if edmm else size)


def confidential_resources(
    resources: Mapping[str, Any],
    levels: Sequence[Sequence[Job]],
    policy: Policy,
    site: SiteDefaults,
    model: Model,
) -> dict[str, Any]:
    """The changes to a Slurm job's resources. The confidential jobs of one level may run side by side."""
    changes: dict[str, Any] = {}
    committed = model.commits_memory
    if site.partition:
        changes["slurm_partition"] = site.partition
    if site.constraint:
        both = [str(one) for one in (resources.get("constraint"), site.constraint) if one]
        # Slurm reads & and | from left to right, and allows no parentheses around brackets.
        changes["constraint"] = "&".join(
            f"({one})" if len(both) > 1 and "|" in one and "[" not in one else one for one in both
        )

    def number(name: str) -> int:
        return value if isinstance(value := resources.get(name), int) else 0

    def beyond_own(job: Job) -> int:
        enclaves = enclave_memory_mb(job, policy, site.edmm, model.shares_enclave) if committed else 0
        return max(enclaves - (job.mem_mb or 0), 0)

    cpus = max(number("cpus_per_task"), 0) or max(number("_cores"), 1)
    # An enclave is sized from `mem_mb`, even where Slurm is asked for memory by the CPU.
    own = max(number("mem_mb_per_cpu") * cpus, number("mem_mb") if committed else 0) or number("mem_mb")
    if own or committed or number("tee_mem_mb"):
        enclaves = max(sum(map(beyond_own, level)) for level in levels)
        total = number("tee_mem_mb") or own + enclaves + site.overhead_mb
        changes |= {"mem_mb_per_cpu": -(-total // cpus)} if number("mem_mb_per_cpu") else {"mem_mb": total}
    return changes
