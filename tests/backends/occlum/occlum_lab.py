"""Jobs under the Occlum backend: under Occlum itself, or with the same image and runner on plain Linux."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from in_process import local_run
from lab import Lab
from needs import needs_commands

from snakemake_tee.backends import namespaces, registry
from snakemake_tee.backends.launcher import Launch, launcher_for
from snakemake_tee.backends.libos.files import LOADER
from snakemake_tee.backends.occlum import building, layout
from snakemake_tee.backends.occlum.building import occlum_json
from snakemake_tee.backends.occlum.launcher import OcclumLauncher
from snakemake_tee.core import native
from snakemake_tee.core.jobs import Job, Output, Payload
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.project import Project
from snakemake_tee.core.resources import program
from snakemake_tee.core.sizing import EnclaveSettings
from snakemake_tee.core.tools import Runtime
from snakemake_tee.owner import keystore
from snakemake_tee.owner.opening import try_opening
from snakemake_tee.toolset.cache import FileCache

PROFILE = os.environ.get("TEE_OCCLUM_PROFILE", "occlum-sim")
ENVIRONMENT = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
# Without EDMM, an enclave's start takes longer the larger it is.
SMALL = Policy(enclave=EnclaveSettings(size_mb=512))
needs_occlum = needs_commands("occlum")


class OcclumLab(Lab):
    def __init__(self, root):
        super().__init__(root, "occlum")
        self.profile = PROFILE

    def snakemake_command(self, *arguments):
        return [
            "snakemake",
            "--executor",
            "tee",
            "--profile",
            self.profile,
            "--scheduler",
            "greedy",
            "-c2",
            *arguments,
        ]


def hosts_glibc():
    maps = Path("/proc/self/maps").read_text().split()
    libc = Path(next(word for word in maps if word.endswith("/libc.so.6")))
    with FileCache() as cache:
        names = frozenset({LOADER, "libc.so.6", "libm.so.6"})
        versions = {v for name in names for v in cache.facts(str(libc.with_name(name))).elf.glibc_defined}
    folder = str(libc.parent)
    data = ("/usr/lib/locale", f"{folder}/gconv", "/usr/share/zoneinfo", "/etc/localtime")
    return Runtime(folder, names, frozenset(versions), "", *data)


class OnLinux(OcclumLauncher):
    """Starts the runner in a folder that holds what the image would. `meddle` plays a dishonest host."""

    calls = None
    has_edmm = False
    has_sgx_device = False

    @property
    def runtime(self):
        return hosts_glibc()

    def check(self):
        namespaces.check()

    def meddle(self, root, raw):
        pass

    def launch(self, granted, folder):
        root, raw = folder / "root", folder / "raw"
        image = self.stage(granted.blueprint, granted.inputs, raw)
        building.complete(root, image, {path: file.source for path, file in image.files.items()})
        self.meddle(root, raw)
        self.mounts = raw / "mounts"
        command = [
            program(native.HOST),
            "measure",
            shutil.which("bwrap"),
            "--unshare-all",
            "--die-with-parent",
        ]
        command += ["--cap-drop", "ALL", "--bind", root, "/", "--bind", raw, layout.RAW]
        command += ["--dev", "/dev", "--proc", "/proc", "--ro-bind", self.calls, "/dev/calls.so"]
        command += ["--dev-bind", "/dev/null", "/dev/sgx"] if self.has_sgx_device else []
        settings = occlum_json(granted.blueprint.sizing)
        for variable in (*settings["env"]["default"], "LD_PRELOAD=/dev/calls.so"):
            command += ["--setenv", *variable.split("=")]
        command += settings["entry_points"]
        return Launch(command, locate=lambda path: raw / os.path.relpath(path, layout.RAW))


class Jobs:
    """Runs commands through the backend, but without Snakemake."""

    def __init__(self, lab, on_linux):
        self.lab, self.project, self.on_linux = lab, Project(lab.project), on_linux
        if on_linux:
            source = Path(__file__).with_name("libos_calls.c")
            subprocess.run(["cc", "-shared", "-fPIC", "-o", lab.root / "calls.so", source], check=True)

    def backend(self, policy=None, sgx=False):
        if not self.on_linux:
            return launcher_for(PROFILE, self.project, policy or SMALL)
        backend = OnLinux(registry.find("occlum-sgx" if sgx else "occlum-sim"), self.project, policy or SMALL)
        backend.calls = self.lab.root / "calls.so"
        return backend

    def clear(self):
        for name in set(os.listdir(self.lab.project)) - self.given:
            subprocess.run(["rm", "-rf", "--", self.lab.project / name], check=True)

    @contextmanager
    def started(self, command, inputs=("in",), outputs=("out",), logs=(), backend=None, policy=None):
        self.clear()
        declared = (*map(Output, outputs), *(Output(log, required=False, log=True) for log in logs))
        job = Job("case", {}, tuple(inputs), declared, command=command, threads=2)
        run = local_run(backend or self.backend(policy))
        with run.confidential_step(
            job, Payload("/bin/bash", f"set -euo pipefail; {command}", ENVIRONMENT)
        ) as step:
            yield step

    def run(self, *arguments, **options):
        with self.started(*arguments, **options) as step:
            step.finish()

    def read(self, name):
        """As `unseal` would, without starting Python again."""
        key = keystore.load(self.project)
        [opened] = try_opening(key, [self.project.path(name)])
        with native.start("unseal", opened.request, subprocess.PIPE) as reader:
            return reader.stdout.read()


@contextmanager
def jobs_in(lab, on_linux):
    """The lab's present files are the ones that every job starts from."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
            patch.setenv(name, lab.env[name])
        jobs = Jobs(lab, on_linux)
        jobs.given = {*os.listdir(lab.project), ".tee"}
        yield jobs
