"""What was learnt from many files, remembered on disk for as long as none of them changes.

Each use checks the status of every one, natively. A folder's shows whether it has gained or lost a name.
"""

import hashlib
import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from snakemake_tee.core import atomic, native
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.resources import cache_folder
from snakemake_tee.toolset.cache import is_settled

# With fewer files, looking again is quicker than starting the check.
_FEWEST_FILES = 50


def remembered(question: object, survey: Callable[[list[str]], Any]) -> Any:
    """The survey's answer. It must add to the list each file and folder that it goes by, existing or not.

    Both `question` and the answer are JSON.
    """
    # What can be read depends on who asks.
    key = json.dumps([question, os.getuid(), os.getgid(), os.getgroups()])
    place = cache_folder("surveys-v1") / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
    with suppress(OSError, ValueError, TypeError, TeeError):
        digest, grounds, answer = json.loads(place.read_bytes())
        if native.ask("stamp", grounds)["digest"] == digest:
            return answer
    began, grounds = time.time_ns(), []
    answer = survey(grounds)
    # Another job may be writing it, compute nodes often mount the home folder read-only, and a path that is
    # not text cannot be sent.
    with suppress(OSError, TeeError):
        if len(grounds) >= _FEWEST_FILES:
            stamp = native.ask("stamp", grounds)
            if is_settled(stamp["latest_change"], began):
                place.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                atomic.write_text(place, json.dumps([stamp["digest"], grounds, answer]))
    return answer
