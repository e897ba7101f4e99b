"""Receipts and approvals name these digests, so they keep the values that version 0.1.0 gave them."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

from lab import REPOSITORY
from pydantic import Field

from snakemake_tee.core import policy
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.project import Project
from snakemake_tee.core.recipe import RequiredFile, Shortcut
from snakemake_tee.core.sizing import EnclaveSettings
from snakemake_tee.core.tools import ToolFile, ToolSet
from snakemake_tee.protocol.approval import ApprovedJob
from snakemake_tee.protocol.digests import lock_digest, policy_digest, tools_digest, values_text
from snakemake_tee.protocol.lock import Environment, GraminePaths, LibosPaths, Lock

RELEASED = {
    "default policy": "3b898ef6880370680125d3d737777478bd8dd864fe8c697fdbe3e8542548766c",
    "fixture's policy": "88960bbc3d26db0ff38b36953e98f92d059612aa324c28ba2809404a422ca3ab",
    "full policy": "c4b8ca24379f094ee1a09f9a3dc0e07a6811f91b62bc57077454ac0b7c418943",
    "tools": "d830e79c16918b94027c12865dc3d9e6b6539689626bb6e93ebc4772c21e94b3",
    "gramine lock": "d19ad7b83eee47c4a1c41d4cb5e319f457bb484bc551d85587bccd7a7c9636c2",
    "occlum lock": "f1b243945b343cd08cf1aa12b8115d25a8d46490a4aeadd30a3ad8f2d0d8b28c",
    "job": "62ea7bfdb380c37822875ae6fbcfb9e5ec8ea6669786037b0e0dc543e7466782",
}
SHORTCUT = Shortcut(
    program="/bin/it's é",
    prepend=("--wrapper", "basic-0"),
    move_last=("-1",),
    plain_arguments=True,
    unless_prefixes=("--un",),
    unless_suffixes=(".bz2", "\n"),
    requires_file=RequiredFile(option="-x", suffix=".1.bt2"),
)
TOOLS = ToolSet(
    files=(ToolFile("/bin/a", "/opt/a", "11" * 32), ToolFile("/etc/localtime", "/é", "22" * 32, pinned=True)),
    trees=("/lib/python",),
    library_folders=("/glibc", "/lib"),
    environment={"B": "2", "A": "1"},
    links={"/bin/a": "/opt/a"},
    shortcuts={"/bin/z": (SHORTCUT, Shortcut(program="/bin/b")), "/bin/a": (Shortcut(program="/bin/c"),)},
    shell_scripts=("/bin/s",),
    shells=("/bin/sh",),
    extra_threads=3,
    extra_memory_mb=64,
)
POLICY = {
    "sealed": ['données/\x7f\t"*'],
    "tools": {"z": {"shortcuts": [SHORTCUT.model_dump()], "environment": {"B": "2", "A": "1"}}, "a": {}},
    "rules": {"align": {"enclave": {"size_mb": 512, "edmm": False}}, "sort": {}},
    "max_mem_mb": 9,
}
JOB = {
    "definition": {
        "rule": "call",
        "wildcards": {"s": "é"},
        "inputs": ["in", "ref", "mid"],
        "outputs": ["out"],
        "logs": ["log"],
        "released": ["out"],
        "code": "33" * 32,
        "params": "[3]",
    },
    "command": "sort in > out",
    "config": "44" * 32,
    "max_threads": 2,
    "programs": {"sort": "55" * 32},
    "tools": "66" * 32,
    "sealed": {"in": {"bound_to": "in", "identity": "77" * 32, "key_id": "88" * 32, "size": 4}},
    "public": {"ref": {"sha256": "99" * 32, "size": 5}},
    "made_by": {"mid": '["trim", {}]'},
    "may_read": {"mid.bai": '["trim", {}]'},
    "upstream": ["aa" * 32],
    "temporary": ["out"],
    "folders": ["data"],
}


def lock(**paths):
    environments = {"": Environment(variables={"PATH": "/bin"}, tools={"a": TOOLS})}
    places = {"project": "/p", "python": "/bin/python", "python_path": ["/lib/python"]}
    return Lock(backend="any", environments=environments, **places, **{"gramine": None} | paths)


def test_a_policys_digest():
    assert policy_digest(Policy()) == RELEASED["default policy"]
    assert (
        policy_digest(policy.load(REPOSITORY / "tests/fixtures/v1/project")) == RELEASED["fixture's policy"]
    )
    assert policy_digest(Policy.model_validate(POLICY)) == RELEASED["full policy"]


def test_a_tool_sets_digest():
    assert tools_digest(TOOLS, {"PATH": "/bin"}) == RELEASED["tools"]


def test_a_locks_digest():
    gramine = lock(gramine=GraminePaths(libsysdb="/l", runner="/r", preload="/s", edmm=True))
    occlum = lock(occlum=LibosPaths(runner="/r", edmm=False))
    assert lock_digest(gramine) == RELEASED["gramine lock"]
    assert lock_digest(occlum) == RELEASED["occlum lock"]


def test_an_approved_jobs_digest():
    assert ApprovedJob.model_validate_json(json.dumps(JOB)).digest == RELEASED["job"]


def test_the_text_of_params():
    params = [3, 0.5, None, True, "é", ("/p/ref",), {"b": {2, 1}, (1,): 0}, Path("/p/x"), object(), b"y"]
    assert values_text(Project(Path("/p")), params) == (
        '[3, 0.5, null, true, "é", ["{project}/ref"], {"b": ["1", "2"]}, "{project}/x", '
        '"<object object>", "b\'y\'"]'
    )


def test_a_later_setting_counts_only_where_it_is_used():
    class LaterSettings(EnclaveSettings):
        stack_mb: int = 8

    class LaterPolicy(Policy):
        fuse: list[str] = Field(default_factory=list)
        enclave: LaterSettings = LaterSettings()

    assert policy_digest(LaterPolicy()) == RELEASED["default policy"]
    used = (LaterPolicy(fuse=["align"]), LaterPolicy(enclave={"stack_mb": 9}))
    assert len({RELEASED["default policy"], *map(policy_digest, used)}) == 3


def test_a_renamed_class_or_an_unused_field_leaves_a_tool_sets_digest():
    class Alias(Shortcut):
        append: tuple[str, ...] = ()

    @dataclass(frozen=True)
    class LaterTools(ToolSet):
        index: dict = field(default_factory=dict)

    shortcuts = {
        path: tuple(Alias(**one.model_dump()) for one in known) for path, known in TOOLS.shortcuts.items()
    }
    later = LaterTools(**vars(TOOLS) | {"shortcuts": shortcuts})
    assert tools_digest(later, {"PATH": "/bin"}) == RELEASED["tools"]
    assert tools_digest(replace(later, index={"a": "b"}), {"PATH": "/bin"}) != RELEASED["tools"]
