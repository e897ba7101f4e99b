"""One job's manifest, and the host folder that it expects, as data.

The job's folder on the host holds `job/`, which is Gramine's working folder and the project's encrypted
mount, the other encrypted mounts, and `raw/`, through which the runner reaches all their ciphertext.
"""

import json
import tomllib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from os.path import dirname
from pathlib import Path, PurePosixPath
from typing import Any

import tomli_w

from snakemake_tee.backends.gramine.installation import find_gramine
from snakemake_tee.backends.gramine.mounts import plan_mounts
from snakemake_tee.backends.gramine.safety import check_manifest
from snakemake_tee.backends.gramine.signing import expected_mrenclave
from snakemake_tee.backends.libos.model import SHELL_PATHS, EnclaveJob, check_tools_hide_nothing
from snakemake_tee.backends.model import Blueprint
from snakemake_tee.core.names import shown_at, within
from snakemake_tee.core.resources import data_folder
from snakemake_tee.core.sizing import Sizing
from snakemake_tee.protocol.messages import InputFacts, PublicFile

RAW = "/.tee/raw"
# Gramine hashes a file once for each mount, so the shell's many names lead to a script of one line.
SHELL_STUB = "sh"
# A child inherits the hashes of mounted files, and of no others. So what every process loads is mounted,
# in a folder of its own: a mount on top of the runtime's file would hash it twice.
COMMON_LIBRARIES = "/.tee/lib"
_IN_EVERY_PROCESS = ("libc.so.6", "ld-linux-x86-64.so.2")
_RAW_URIS = ["file:../raw", "file:../raw/"]
_JOB_KEY = "job"
_MAX_DESCRIPTORS = 65536
# Beyond this, public files that the rule does not declare are hashed only if a tool looks at them.
_EAGER_BYTES = 32 << 20


@dataclass(frozen=True)
class GramineBlueprint(Blueprint):
    manifest: str
    files: dict[str, str]
    """Texts to write, by their place in the job's folder; so too for the rest."""
    folders: list[str]
    links: dict[str, str]
    inputs: dict[str, list[str]]
    """Where each sealed input must appear. An absolute place is outside the job's folder."""
    sizing: Sizing

    def mrenclave(self, tool_root: Path | None = None) -> bytes:
        return expected_mrenclave(self.manifest.encode(), find_gramine(sgx=True))


def draw(job: EnclaveJob, nonce: str, sealed: Mapping[str, InputFacts]) -> GramineBlueprint:
    spec, tools, site = job.described, job.tools, job.site
    runner, preload = site.files["runner"], site.files["preload"]

    def inside(name: str) -> str:
        return str(PurePosixPath(site.project, name))

    outputs = [inside(output.path) for output in spec.job.outputs]
    temporary = spec.payload.environment.get("TMPDIR", "/tmp")
    areas = _Areas(site.project, inside(temporary), outputs)
    folders = [inside(spec.job.folder), inside(temporary), *map(dirname, outputs)]
    folders += (inside(name) for name in spec.public_inputs if name not in job.public)
    folders += (dirname(inside(f"{spec.job.folder}/{script}")) for script in spec.payload.scripts)

    mounts: dict[str, dict[str, str]] = {}
    links = {f"raw/{folder}": f"../{folder}" for folder in areas.folders.values()}
    tool_mounts = plan_mounts(tools, reserved=areas.folders)
    trusted = {file.source: file.sha256 for file in tools.files}
    tool_paths = {file.path for file in tools.files}
    public = {inside(name): file for name, file in job.public.items()}
    check_tools_hide_nothing(tools, public, [*map(inside, sealed), *outputs])
    public = {path: file for path, file in public.items() if path not in tool_paths}
    declared = set(map(inside, spec.job.inputs))
    writable = [*folders[:2], *map(dirname, outputs), *map(inside, sealed), *areas.folders]
    lazy_folders = _lazy_folders({path: public[path] for path in public if path not in declared}, writable)
    for folder in lazy_folders:
        mounts[folder] = {"uri": f"file:{folder}"}
    for path, file in public.items():
        trusted[path] = file.sha256
        if path in declared or dirname(path) not in lazy_folders:
            mounts[path] = {"uri": f"file:{path}"}
    # The runner is a tool only to bring its libraries, and a second mount would hash it again.
    mounts |= {path: {"uri": f"file:{host}"} for path, host in tool_mounts.items() if path != runner.path}

    tool_folders = tool_mounts.keys() - tool_paths

    layout_inputs, places = [], {}
    for number, (name, facts) in enumerate(sealed.items()):
        key, bound = f"input-{number}", facts.bound_to
        places[name] = [f"raw/{key}", bound if bound.startswith("/") else f"job/{bound}"]
        # A linked input is also shown under the name that it is bound to, as it is in the project.
        for path in sorted({inside(name), inside(bound)} - mounts.keys()):
            mounts[path] = {"type": "encrypted", "uri": f"file:{bound}", "key_name": key}
            layout_inputs.append(
                {"path": path, "bound": bound, "raw": f"{RAW}/{key}", "key": key, "identity": facts.identity}
            )

    # Gramine lists a mount point only if the host's folder has an entry of that name.
    taken = {place for group in places.values() for place in group}
    entries = set(filter(None, map(areas.place, mounts))) - taken
    folders += (*map(dirname, [*mounts, *areas.folders]), *areas.folders, *lazy_folders, *tool_folders)
    for path, folder in areas.folders.items():
        mounts[path] = {"type": "encrypted", "uri": f"file:{areas.bound(folder)}", "key_name": _JOB_KEY}
        # Here the preloaded library sees what other processes have written to a file that its own holds open.
        mounts[f"/.tee/again{path}"] = mounts[path]

    layout = {
        "area_key": _JOB_KEY,
        "areas": [
            {"path": path, "bound": areas.bound(f), "raw": f"{RAW}/{f}"} for path, f in areas.folders.items()
        ],
        "sealed_inputs": layout_inputs,
        "public_inputs": sorted({*public, *filter(areas.place, tool_paths)}),
    }
    description = {
        "step": nonce,
        "owner": site.owner.hex(),
        "project": site.project,
        "layout": layout,
        "kept": areas.kept,
        "links": dict(tools.links),
        "shortcuts": {path: [one.model_dump() for one in known] for path, known in tools.shortcuts.items()},
    }
    files = {
        "job.json": json.dumps(description),
        "ld.so.preload": "/.tee/preload.so\n",
        SHELL_STUB: "#!/.tee/runner\n",
    }
    trusted |= {f"../{name}": sha256(text.encode()).hexdigest() for name, text in files.items()}
    trusted |= {file.path: file.sha256 for file in (runner, preload)}
    runtime = tools.library_folders[:1]
    common = {
        f"{home}/{name}": f"{COMMON_LIBRARIES}/{name}" for home in runtime for name in _IN_EVERY_PROCESS
    }
    own = {
        "/.tee/job.json": "../job.json",
        "/etc/ld.so.preload": "../ld.so.preload",
        "/.tee/preload.so": preload.path,
        RAW: "../raw",
        "/.tee/runner": runner.path,
        **{common[file.path]: file.source for file in tools.files if file.path in common},
        **dict.fromkeys((*SHELL_PATHS, *tools.shells), f"../{SHELL_STUB}"),
    }
    mounts |= {path: {"uri": f"file:{source}"} for path, source in own.items()}

    manifest = _manifest(job, mounts, trusted)
    made = sorted({"raw", *areas.folders.values(), *filter(None, map(areas.place, folders))})
    holding = {
        str(above) for folder in made for above in (PurePosixPath(folder), *PurePosixPath(folder).parents)
    }
    files |= dict.fromkeys(sorted(entries - holding), "")
    return GramineBlueprint(nonce, tomli_w.dumps(manifest), files, made, links, places, job.sizing)


class _Areas:
    """The encrypted folder mounts: by path inside, their folder within the job's."""

    def __init__(self, project: str, temporary: str, outputs: list[str]) -> None:
        self.folders = {project: "job", "/tmp": "tmp"}
        self.kept = [project]
        if not self.place(temporary) or temporary.startswith(f"{project}/"):
            self.folders[temporary] = "tmpdir"
        for folder in sorted(set(map(dirname, outputs))):
            if folder not in self.folders and not any(folder.startswith(f"{kept}/") for kept in self.kept):
                self.folders[folder] = f"outside-{len(self.kept)}"
                self.kept.append(folder)

    @staticmethod
    def bound(folder: str) -> str:
        return "." if folder == "job" else f"../{folder}"

    def place(self, path: str) -> str | None:
        """Where a path inside lies within the job's folder, if it is in an area."""
        return shown_at(path, self.folders)


def _lazy_folders(undeclared: Mapping[str, PublicFile], writable: list[str]) -> set[str]:
    """Under a folder's mount a trusted file is hashed on first use, but nothing can be written there."""
    sizes: dict[str, int] = defaultdict(int)
    for path, file in undeclared.items():
        sizes[dirname(path)] += file.size
    return {
        folder
        for folder, size in sizes.items()
        if size > _EAGER_BYTES and not any(within(path, [folder]) for path in writable)
    }


def _manifest(
    job: EnclaveJob, mounts: Mapping[str, Mapping[str, str]], trusted: Mapping[str, str]
) -> dict[str, Any]:
    """The same for both profiles, apart from the settings that only SGX has."""
    spec, sizing, libsysdb = job.described, job.sizing, job.site.files["libsysdb"]
    manifest = tomllib.loads((data_folder("manifests") / "gramine.toml").read_text())
    manifest["libos"] = {"entrypoint": "/.tee/runner"}
    manifest["loader"] |= {
        "entrypoint": {"uri": f"file:{libsysdb.path}", "sha256": libsysdb.sha256},
        "argv": ["snakemake-tee-runner"],
        # The job's own environment comes in its ticket. Spawning is fragile with more arenas.
        "env": {"LD_LIBRARY_PATH": spec.payload.environment["LD_LIBRARY_PATH"], "MALLOC_ARENA_MAX": "1"},
    }
    # Gramine's default of 900 stops a joint call. Some programs close every possible descriptor, so no more.
    inputs = len(spec.sealed_inputs) + len(spec.public_inputs)
    manifest["sys"]["fds"] = {"limit": min(1024 + 4 * inputs, _MAX_DESCRIPTORS)}
    manifest["fs"]["mounts"] = [
        {"path": path, **mounts[path]} for path in sorted(mounts, key=lambda p: p.split("/"))
    ]
    manifest["sgx"]["allowed_files"] = _RAW_URIS
    manifest["sgx"]["trusted_files"] = [
        {"uri": f"file:{path}", "sha256": trusted[path]} for path in sorted(trusted)
    ]
    if job.site.for_sgx:
        manifest["sgx"] |= tomllib.loads((data_folder("manifests") / "gramine-sgx.toml").read_text())["sgx"]
        manifest["sgx"] |= {
            "enclave_size": f"{sizing.size_mb}M",
            "max_threads": sizing.thread_slots,
            "edmm_enable": sizing.edmm,
        }
        check_manifest(manifest, allowed_files=_RAW_URIS)
    return manifest
