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
from pathlib import PurePosixPath
from typing import Any

import tomli_w

from snakemake_tee.backends.gramine.installation import find_gramine
from snakemake_tee.backends.gramine.mounts import plan_mounts
from snakemake_tee.backends.gramine.safety import check_manifest
from snakemake_tee.backends.gramine.signing import expected_mrenclave
from snakemake_tee.backends.libos.model import SHELL_PATHS, EnclaveJob
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.jobs import DescribedJob
from snakemake_tee.core.names import within
from snakemake_tee.core.resources import data_folder
from snakemake_tee.core.sizing import Sizing
from snakemake_tee.core.tools import ToolSet
from snakemake_tee.protocol.messages import InputFacts

RAW = "/.tee/raw"
# Gramine hashes a file once for each mount, so the shell's many names lead to a script of one line.
SHELL_STUB = "sh"
# A child inherits the hashes of mounted files, and of no others. So what every process loads is mounted,
# in a folder of its own: a mount on top of the runtime's file would hash it twice.
COMMON_LIBRARIES = "/.tee/lib"
_IN_EVERY_PROCESS = ("libc.so.6", "ld-linux-x86-64.so.2")
_RAW_URIS = ["file:../raw", "file:../raw/"]
_JOB_KEY = "job"
# Beyond this, public files that the rule does not declare are hashed only if a tool looks at them.
_MAX_DESCRIPTORS = 65536
_EAGER_BYTES = 32 << 20


@dataclass(frozen=True)
class TrustedFile:
    path: str
    sha256: str
    size: int = 0


@dataclass(frozen=True)
class NodeFiles:
    """The node's paths, with the hashes that the files there must have."""

    project: str
    libsysdb: TrustedFile
    runner: TrustedFile
    preload: TrustedFile


@dataclass(frozen=True)
class Blueprint:
    manifest: str
    files: dict[str, str]
    """Texts to write, by their place in the job's folder; so too for the rest."""
    folders: list[str]
    links: dict[str, str]
    inputs: dict[str, list[str]]
    """Where each sealed input must appear. An absolute place is outside the job's folder."""
    sizing: Sizing

    def mrenclave(self) -> bytes:
        return expected_mrenclave(self.manifest.encode(), find_gramine(sgx=True))


def draw(
    *,
    step: str,
    owner: bytes,
    fitted: EnclaveJob,
    sealed: Mapping[str, InputFacts],
    public: Mapping[str, TrustedFile],
    site: NodeFiles,
    sgx: bool,
) -> Blueprint:
    """`sealed` and `public` are keyed by project name. Public inputs that are not in `public` are folders."""

    spec, tools, sizing = fitted.described, fitted.tools, fitted.sizing

    def inside(name: str) -> str:
        return str(PurePosixPath(site.project, name))

    outputs = [inside(output.path) for output in spec.job.outputs]
    temporary = spec.payload.environment.get("TMPDIR", "/tmp")
    areas = _Areas(site.project, inside(temporary), outputs)
    folders = [inside(spec.job.folder), inside(temporary), *map(_parent, outputs)]
    folders += (inside(name) for name in spec.public_inputs if name not in public)
    folders += (_parent(inside(f"{spec.job.folder}/{script}")) for script in spec.payload.scripts)

    mounts: dict[str, dict[str, str]] = {}
    links = {f"raw/{folder}": f"../{folder}" for folder in areas.folders.values()}
    tool_layout = plan_mounts(tools, reserved=areas.folders)
    trusted = dict(tool_layout.trusted)
    tool_paths = {file.path for file in tools.files}
    _check_tools_hide_nothing(tools, public, [*map(inside, sealed), *outputs])
    public = {name: file for name, file in public.items() if inside(name) not in tool_paths}
    writable = [*folders[:2], *map(_parent, outputs), *map(inside, sealed), *areas.folders]
    lazy_folders = _lazy_folders(
        {inside(n): f for n, f in public.items() if n not in spec.job.inputs}, writable
    )
    for folder in lazy_folders:
        mounts[folder] = {"uri": f"file:{folder}"}
    for name, file in public.items():
        trusted[file.path] = file.sha256
        if name in spec.job.inputs or _parent(file.path) not in lazy_folders:
            mounts[file.path] = {"uri": f"file:{file.path}"}
    # The runner is a tool only to bring its libraries, and a second mount would hash it again.
    mounts |= {m.path: {"uri": f"file:{m.source}"} for m in tool_layout.mounts if m.path != site.runner.path}

    tool_folders = {mount.path for mount in tool_layout.mounts} - tool_paths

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
    folders += (*map(_parent, [*mounts, *areas.folders]), *areas.folders, *lazy_folders, *tool_folders)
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
        "public_inputs": sorted({*(file.path for file in public.values()), *filter(areas.place, tool_paths)}),
    }
    description = {
        "step": step,
        "owner": owner.hex(),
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
    trusted |= {file.path: file.sha256 for file in (site.runner, site.preload)}
    runtime = tools.library_folders[:1]
    common = {
        f"{home}/{name}": f"{COMMON_LIBRARIES}/{name}" for home in runtime for name in _IN_EVERY_PROCESS
    }
    own = {
        "/.tee/job.json": "../job.json",
        "/etc/ld.so.preload": "../ld.so.preload",
        "/.tee/preload.so": site.preload.path,
        RAW: "../raw",
        "/.tee/runner": site.runner.path,
        **{common[file.path]: file.source for file in tools.files if file.path in common},
        **dict.fromkeys((*SHELL_PATHS, *tools.shells), f"../{SHELL_STUB}"),
    }
    mounts |= {path: {"uri": f"file:{source}"} for path, source in own.items()}

    manifest = _manifest(mounts, trusted, spec, sizing, site, sgx)
    made = sorted({"raw", *areas.folders.values(), *filter(None, map(areas.place, folders))})
    holding = {
        str(above) for folder in made for above in (PurePosixPath(folder), *PurePosixPath(folder).parents)
    }
    files |= dict.fromkeys(sorted(entries - holding), "")
    return Blueprint(tomli_w.dumps(manifest), files, made, links, places, sizing)


def _check_tools_hide_nothing(tools: ToolSet, public: Mapping[str, TrustedFile], sealed: list[str]) -> None:
    """A tool set may come from the cluster's lock file, and must not stand in for the job's data."""
    hashes = {file.path: file.sha256 for file in tools.files}
    hashes |= {shell: "" for shell in tools.shells if not shell.endswith(("/sh", "/bash", "/dash"))}
    clashes = [path for path in sealed if path in hashes or path in tools.shells]
    clashes += (file.path for file in public.values() if hashes.get(file.path, file.sha256) != file.sha256)
    if clashes:
        raise TeeError(
            f"{clashes[0]} is both in the tool set and one of the job's files",
            "A tool must be a public file. If the tool set comes from a lock file, distrust it.",
        )


def _parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"


class _Areas:
    """The encrypted folder mounts: by path inside, their folder within the job's."""

    def __init__(self, project: str, temporary: str, outputs: list[str]) -> None:
        self.folders = {project: "job", "/tmp": "tmp"}
        self.kept = [project]
        if not self.place(temporary) or temporary.startswith(f"{project}/"):
            self.folders[temporary] = "tmpdir"
        for folder in sorted(set(map(_parent, outputs))):
            if folder not in self.folders and not any(folder.startswith(f"{kept}/") for kept in self.kept):
                self.folders[folder] = f"outside-{len(self.kept)}"
                self.kept.append(folder)

    @staticmethod
    def bound(folder: str) -> str:
        return "." if folder == "job" else f"../{folder}"

    def place(self, path: str) -> str | None:
        """Where a path inside lies within the job's folder, if it is in an area."""
        area = path
        while area not in self.folders:
            if area == "/":
                return None
            area = _parent(area)
        return self.folders[area] + path[len(area) :]


def _lazy_folders(undeclared: Mapping[str, TrustedFile], writable: list[str]) -> set[str]:
    """Under a folder's mount a trusted file is hashed on first use, but nothing can be written there."""
    sizes: dict[str, int] = defaultdict(int)
    for path, file in undeclared.items():
        sizes[_parent(path)] += file.size
    return {
        folder
        for folder, size in sizes.items()
        if size > _EAGER_BYTES and not any(within(path, [folder]) for path in writable)
    }


def _manifest(
    mounts: Mapping[str, Mapping[str, str]],
    trusted: Mapping[str, str],
    spec: DescribedJob,
    sizing: Sizing,
    site: NodeFiles,
    sgx: bool,
) -> dict[str, Any]:
    """The same for both profiles, apart from the settings that only SGX has."""
    manifest = tomllib.loads((data_folder("manifests") / "gramine.toml").read_text())
    manifest["libos"] = {"entrypoint": "/.tee/runner"}
    manifest["loader"] |= {
        "entrypoint": {"uri": f"file:{site.libsysdb.path}", "sha256": site.libsysdb.sha256},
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
    if sgx:
        manifest["sgx"] |= tomllib.loads((data_folder("manifests") / "gramine-sgx.toml").read_text())["sgx"]
        manifest["sgx"] |= {
            "enclave_size": f"{sizing.size_mb}M",
            "max_threads": sizing.thread_slots,
            "edmm_enable": sizing.edmm,
        }
        check_manifest(manifest, allowed_files=_RAW_URIS)
    return manifest
