"""Runs a command under bash on plain files and as a confidential job on sealed ones, without Snakemake."""

import os
import shutil
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import replace
from itertools import zip_longest

import pytest
from in_process import local_run
from lab import PATIENCE, PROFILES, Lab

from snakemake_tee.backends.launcher import launcher_for
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import Job, Output, Payload
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.project import Project

ENVIRONMENT = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}


def python(code):
    return f"python3 - > out <<'END'\n{code}\nEND"


class Twin(Lab):
    """The plain files lie in `raw`. Every job is given all the sealed ones."""

    def __init__(self, root, backend):
        super().__init__(root, backend)
        self.tee("init")
        self.sealed, self.kept = [], {"keys", ".tee"}

    def give(self, *, public=()):
        """Seals what `raw` holds into the project, but copies the files and folders named as `public`."""
        names = [name for name in os.listdir(self.raw) if name not in public]
        for name in names:
            self.tee("seal", self.raw / name, name)
        self.sealed = sorted(self.files())
        for name in public:
            subprocess.run(["cp", "-a", self.raw / name, self.project], check=True)
        self.kept |= set(os.listdir(self.project))
        return self

    def plain(self, command, out="out", environment=ENVIRONMENT):
        folder = self.root / "plain"
        subprocess.run(["rm", "-rf", folder], check=True)
        shutil.copytree(self.raw, folder)
        (folder / out).parent.mkdir(exist_ok=True)
        argv = ["bash", "-c", f"set -euo pipefail; {command}"]
        done = subprocess.run(
            argv, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        return (folder / out).read_bytes()

    @contextmanager
    def started(self, command, out="out", environment=ENVIRONMENT, prefix=()):
        """A job that has been launched, under the command `prefix`. It is killed if it hangs."""
        left = set(os.listdir(self.project)) - self.kept
        subprocess.run(["rm", "-rf", "--", *left], cwd=self.project, check=True)
        shutil.rmtree(self.project / ".tee/by-products", ignore_errors=True)
        (self.project / out).parent.mkdir(exist_ok=True)
        command = f"set -euo pipefail; {command}"
        job = Job("case", {}, tuple(self.sealed), (Output(out),), command=command, threads=2)
        with pytest.MonkeyPatch.context() as patch:
            for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
                patch.setenv(name, self.env[name])
            options = PROFILES[self.backend]
            launcher = launcher_for(options[1], Project(self.project), Policy(), "--tee-staging" in options)

            unprefixed = type(launcher).launch_unit

            def launch(*arguments):
                plan = unprefixed(*arguments)
                return replace(plan, command=[*prefix, *plan.command])

            patch.setattr(type(launcher), "launch_unit", launch)
            with local_run(launcher).confidential_step(
                job, Payload("/bin/bash", command, environment)
            ) as step:
                watchdog = threading.Timer(PATIENCE, step.process.kill)
                watchdog.start()
                try:
                    yield step
                finally:
                    assert not watchdog.finished.is_set(), "the job hung"
                    watchdog.cancel()

    def confidential(self, command, out="out", **options):
        try:
            with self.started(command, out, **options) as step:
                step.finish()
        except TeeError as error:
            error.add_note(self.console())
            raise
        return self.unseal(out)

    def console(self):
        consoles = sorted(self.project.glob(".tee/steps/*/console"))
        return self.unseal(consoles[-1]).decode(errors="replace")[-4000:] if consoles else ""

    def compare(self, command, out="out", environment=ENVIRONMENT, **options):
        expected = self.plain(command, out, environment)
        found = self.confidential(command, out, environment=environment, **options)
        pairs = zip_longest(found.split(b"\n"), expected.split(b"\n"))
        assert found == expected, next(
            f"{one!r:.200} is not {other!r:.200}" for one, other in pairs if one != other
        )
        return expected

    def failure(self, command, **options):
        with pytest.raises(TeeError) as caught:
            self.confidential(command, **options)
        assert not (self.project / "out").exists()
        return str(caught.value)
