"""Older Snakemake keeps only the last `--profile`, and would drop `gramine-sgx` before `slurm` unseen."""

import argparse
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from snakemake.common.argparse import ArgumentParser


def honour_all_profiles() -> None:
    """Snakemake imports its plugins before it defines what must be wrapped, so wait for its first parser."""
    kind: Any = ArgumentParser
    initialise = kind.__init__

    def first_time(parser: Any, *arguments: Any, **options: Any) -> None:
        kind.__init__ = initialise
        if cli := sys.modules.get("snakemake.cli"):
            vars(cli)["get_argument_parser"] = partial(_parser, cli.get_argument_parser)
        initialise(parser, *arguments, **options)

    kind.__init__ = first_time


def _parser(build: Callable[..., Any], profiles: Sequence[Any] | None = None) -> Any:
    """Snakemake has parsed its arguments once, and now wants a parser that reads the profiles."""
    caller = sys._getframe(1).f_locals
    if profiles and isinstance(getattr(caller.get("args"), "profile", None), str):
        reader = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        reader.add_argument("--profile", action="append", default=[])
        if earlier := reader.parse_known_args(caller["argv"])[0].profile[:-1]:
            stacked = build([*earlier, *profiles])
            # A run without this plugin stays as it was.
            if stacked.parse_known_args(caller["argv"])[0].executor == "tee":
                print(f"snakemake-tee: also using the profile {' and '.join(earlier)}.", file=sys.stderr)
                return stacked
    return build(profiles)
