"""What the plugin assumes of Snakemake's private parts. A release that is not known is checked for them."""

import inspect
import pkgutil
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path

import snakemake

from snakemake_tee.core.errors import TeeError

OLDEST, NEWEST = (9, 18, 2), (9, 27)
VERSION = tuple(map(int, re.findall(r"\d+", snakemake.__version__)[:3]))
# Each part, with what its source must hold, and how many times where that matters.
_PARTS: dict[str, dict[str, int | None]] = {
    # Were there a second way to start a command, a confidential one could run unprotected.
    "shell": {"import subprocess as sp": 1, "sp.Popen(": 1, "_process_prefix": None},
    "executors.local:Executor.run_job": {
        "self.run_single_job(": 1,
        "self.run_group_job": 1,
        "self._callback": 1,
    },
    "executors.local:Executor.run_group_job": {"self.run_single_job(": 2},
    "executors.local:Executor.run_single_job": {
        "self.cached_or_run": 2,
        "self.spawn_job": 1,
        "use_threads": None,
    },
    "executors.local:Executor.job_args_and_prepare": {"job.prepare()": 1},
    "executors.local:run_wrapper": dict.fromkeys(
        ("job_rule,", "conda_env,", "env_modules,", "conda_base_path,", "shadow_dir,", "job_rule.run_func")
    ),
    "dag:DAG": dict.fromkeys(
        ("async def replace_job(", "def cleanup(self)", "def handle_ensure(", "async def handle_temp(")
    ),
    "dag:DAG.update_checkpoint_dependencies": {"jobs=None": 1, "self.depending[job]": None},
    "checkpoints:Checkpoint.get": {
        "self.checkpoints.created_output": None,
        "IncompleteCheckpointException(": 1,
    },
    "workflow:Workflow": {
        "self._async_runners = ": 1,
        "executor=self._async_executor": 1,
        "self.vanilla_globals = ": 1,
        "self._onstart(": 1,
        'self.globals["onstart"] = ': 1,
    },
    "resources:Resource": {"self._evaluator = ": None},
    "api:WorkflowApi": {"workflow.check()": None},
    "jobs:JobFactory": {"async def new(": None, "self.cache[key] = obj": None},
    "rules:Rule": {"def expand_params(self, wildcards,": 1, "def expand_resources(": 1},
    "jobs": dict.fromkeys(("check_template_output(", "self._non_derived_params", "self._resources")),
    "jobs:AbstractJob._get_scheduler_resources": {"return self._scheduler_resources": 1},
    "scheduling.job_scheduler:JobScheduler": dict.fromkeys(
        (
            "self._open_jobs.acquire()",
            "self.job_selector(needrun)",
            "for name in self.global_resources:",
            "job.scheduler_resources.items()",
        )
    ),
    "scheduling.job_scheduler:JobScheduler._handle_error": {
        "handle_job_error(job)": 1,
        "_ready_jobs.add(": 1,
    },
    "dag:DAG.update_groups": {"self._group = groups": 1, "self.group_job_factory.new(": 1},
    "dag:DAG.check_and_touch_output": {"await wait_for_files(": 1},
    "jobs:Job.prepare": {"await wait_for_files(": 1},
    "rules:Rule.apply_input_function": {"incomplete": None},
    "common:Rules": {"self._rules": None},
    "deployment.conda:Conda.shellcmd": {},
    "deployment.singularity:shellcmd": {"exec --home {} {} {} {} -c '{}'": 1},
}


@cache
def check() -> str | None:
    """Raises if this Snakemake cannot be used. Returns a warning if it can, but is newer than any tested."""
    found = snakemake.__version__
    if VERSION >= OLDEST and VERSION[:2] <= NEWEST:
        return None
    oldest, newest = (".".join(map(str, one)) for one in (OLDEST, NEWEST))
    remedy = f"Run `pip install 'snakemake>={oldest},<{NEWEST[0]}.{NEWEST[1] + 1}'`"
    if VERSION < OLDEST:
        raise TeeError(f"Snakemake {found} is too old for snakemake-tee", f"{remedy}.")
    if breach := next(breaches(), None):
        raise TeeError(
            f"Snakemake {found} has changed a part that snakemake-tee relies on: {breach}",
            f"{remedy}, or upgrade snakemake-tee.",
        )
    return (
        f"Snakemake {found} is newer than {newest}, the last tested. It has the parts that the plugin needs."
    )


def breaches() -> Iterator[str]:
    try:
        import_module("snakemake.api")
        for own in pkgutil.iter_modules([str(Path(__file__).parent)]):
            import_module(f"{__package__}.{own.name}")
        for name, texts in _PARTS.items():
            source = inspect.getsource(pkgutil.resolve_name(f"snakemake.{name}{'' if ':' in name else ':'}"))
            for text, times in texts.items():
                if not (source.count(text) == times if times else text in source):
                    yield f"`{text}` in snakemake.{name}"
    except (ImportError, AttributeError, OSError) as error:
        yield str(error)
