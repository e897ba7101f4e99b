"""The statements of a job's shell code that may change where its tools are found."""

import re
from collections.abc import Iterable

from snakemake_tee.core.jobs import Payload
from snakemake_tee.core.tools import INSTALLATIONS, MODULE_PATHS, PROGRAM_PATHS

_START = r"(?:^|[;&|({\n]|\b(?:then|do|else)\s)[ \t]*"
_WORD = r"""(?:\$\([^()\n]*\)|"[^"\n]*"|'[^'\n]*'|[^\s;&|()<>"'`])++"""
_LOADERS = r"source|\.|module|ml|spack[ \t]+load|(?:conda|mamba|micromamba)[ \t]+activate"
_HOOK = r"eval(?=[^;\n]*\b(?:hook|modulecmd|lmod|spack)\b)"
_STATEMENT = re.compile(
    rf"{_START}(?P<statement>(?:{_LOADERS}|{_HOOK}|cd)(?:[ \t]+(?!\d+[<>]|#){_WORD})+"
    rf"|(?:(?:export|env)[ \t]+)?(?P<assignments>(?:\w+={_WORD}[ \t]*)+))"
)
_ASSIGNMENT = re.compile(rf"(\w+)=({_WORD})")
_SEARCHED = re.compile("|".join([*PROGRAM_PATHS, MODULE_PATHS.pattern, INSTALLATIONS.pattern]))
# `${name@P}` would run code.
_PLAIN = r"[\w/.:,+=~${}-]|@(?!\w\})|\$\(pwd\)"
_INERT = re.compile(rf"""(?:\w+=|cd[ \t]+)(?:{_PLAIN}|"(?:{_PLAIN}| )*"|'(?:{_PLAIN}| )*')*""")
VARIABLE = re.compile(r"\$\{?(\w+)")


def setup_of(payload: Payload) -> tuple[str, ...]:
    """Only which folders the job is given hangs on these. It runs all its statements itself."""
    scripts = (text for name, text in payload.scripts.items() if name.endswith(".sh"))
    code = "\n".join([payload.without_activation, *scripts])
    kept: list[str] = []
    used: set[str] = set()
    for match in reversed(list(_STATEMENT.finditer(code))):
        pairs = reversed(_ASSIGNMENT.findall(match["assignments"] or ""))
        for name, statement in [(name, f"{name}={value}") for name, value in pairs] or [
            ("", match["statement"])
        ]:
            is_wanted = name in used or _SEARCHED.fullmatch(name) if name else kept or statement[:2] != "cd"
            if is_wanted:
                kept.append(statement)
                used.update(VARIABLE.findall(statement))
    return tuple(reversed(kept))


def runs_nothing(setup: Iterable[str]) -> bool:
    """Whether it only sets variables and changes folder."""
    return all(map(_INERT.fullmatch, setup))


def loads_modules(setup: Iterable[str]) -> bool:
    """Or may, since a site's script often does."""
    return any(statement.split()[0] in ("source", ".", "module", "ml") for statement in setup)
