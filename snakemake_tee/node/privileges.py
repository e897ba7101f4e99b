"""Tells beforehand whether a job would start a program that gains privileges, which a watched job cannot."""

import os
import re
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

_CAP_SYS_ADMIN = 1 << 21


def privileged_program(commands: Iterable[str]) -> str | None:
    return next(filter(None, map(_privileged, commands)), None) if _watching_denies_privileges() else None


@cache
def _watching_denies_privileges() -> bool:
    """Not if this process may filter without that, or could gain none anyway."""
    status = dict(re.findall(r"(\w+):\s+(\S+)", Path("/proc/self/status").read_text()))
    return not int(status["CapEff"], 16) & _CAP_SYS_ADMIN and status.get("NoNewPrivs") != "1"


def _privileged(command: str) -> str | None:
    if not (path := shutil.which(command)):
        return None
    real = Path(path).resolve()
    # Apptainer and Singularity keep their setuid part apart.
    starter = real.parent.parent / "libexec" / real.name / "bin/starter-suid"
    return next((file for file in (path, str(starter)) if _gains_privileges(file)), None)


def _gains_privileges(path: str) -> bool:
    with suppress(OSError):
        facts = os.stat(path)
        other_user = facts.st_mode & stat.S_ISUID and facts.st_uid != os.geteuid()
        other_group = facts.st_mode & stat.S_ISGID and facts.st_gid != os.getegid()
        return bool(other_user or other_group or os.getxattr(path, "security.capability"))
    return False
