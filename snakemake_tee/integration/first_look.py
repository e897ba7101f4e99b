"""Gives the cores to public jobs while the run takes its first look at the tools, which may last minutes."""

import os
import threading
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from snakemake_tee.core.errors import TeeError
from snakemake_tee.integration.dispatch import Planner
from snakemake_tee.integration.pipes import jobs_of

# The look takes what the public jobs leave idle.
_NICENESS = 10


class FirstLook:
    """Only the scheduler's own thread calls this."""

    def __init__(self, planner: Planner) -> None:
        self._planner, self._has_begun = planner, False
        self._is_over = not planner.launcher.shares_tools

    def worth_starting(self, ready: Collection[Any]) -> Collection[Any]:
        """Without the jobs that would only wait for the look, as long as there is other work."""
        if self._is_over or not (waiting := self._waiting(ready)):
            return ready
        most_urgent = max(item.priority for item in waiting)
        others = [item for item in ready if item not in waiting and item.priority >= most_urgent]
        if not others:
            # The first of them to start looks by itself.
            self._is_over = True
            return ready
        if not self._has_begun:
            self._has_begun = True
            threading.Thread(target=self._look).start()
        return others

    def _waiting(self, ready: Collection[Any]) -> set[Any]:
        sharing = self._planner.sharing_for(job for item in ready for job in jobs_of(item))

        def waits(job: Any) -> bool:
            described = sharing.described.get(job)
            return bool(described and described in sharing.graph.confidential and not described.container)

        return {item for item in ready if any(map(waits, jobs_of(item)))}

    def _look(self) -> None:
        try:
            # Linux applies this to one thread, and to the programs that it starts.
            os.nice(_NICENESS)
            # The first job meets the same fault, and says so.
            with suppress(TeeError, OSError):
                self._planner.launcher.look_at_shared_tools()
        finally:
            self._is_over = True
            self._planner.workflow.scheduler._open_jobs.release()
