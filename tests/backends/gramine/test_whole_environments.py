"""A job gets whole folders of tools, so nothing has to be guessed, and it is told what it was not given."""

import json
import re
import shutil
from pathlib import Path

import pytest
from lab import LISTINGS, flip_byte
from listings import entry, listing_of
from needs import needs
from parties import Parties
from twin import ENVIRONMENT, Twin

from snakemake_tee.core.tools import Tree
from snakemake_tee.toolset import trees

LAUNCHER = '#!/bin/sh\nhome=$(dirname "$(readlink -f "$0")"); exec "$home/../libexec/$1-worker" "$home/.."\n'
WORKER = '#!/bin/sh\ncat "$1/share/table"; realpath "$1"\n'


@pytest.fixture
def twin(tmp_path):
    twin = Twin(tmp_path, "gramine")
    twin.write("in", "big\n", twin.raw)
    return twin.give()


def install(lab, prefix):
    """A tool that starts another by a computed name, which reads a data file."""
    lab.write("bin/tool", LAUNCHER, prefix).chmod(0o755)
    lab.write("libexec/big-worker", WORKER, prefix).chmod(0o755)
    lab.write("share/table", "the table\n", prefix)
    return prefix


def on_path(*folders):
    return ENVIRONMENT | {"PATH": ":".join([*map(str, folders), ENVIRONMENT["PATH"]])}


def test_the_systems_programs_locales_and_zones_need_no_naming(twin):
    command = (
        "r=re; ${r}v in; z=Tokyo; TZ=Asia/$z date -d @0; echo é | env -i LANG=C.UTF-8 ic''onv -t latin1;"
        "ls /usr/lib/locale; readlink /bin; stat -c '%s %Y %a' /usr/bin/tac; find /usr/share/misc | sort"
    )
    assert b"JST" in twin.compare(f"({command}) > out")


def test_a_tool_that_drops_the_library_path_still_gets_the_enclaves_glibc(twin):
    twin.compare("env LD_LIBRARY_PATH=/lib/x86_64-linux-gnu:/usr/lib64 sort in > out")


@pytest.mark.parametrize("way", ["on PATH", "linked from PATH", "through a linked folder", "in the project"])
def test_an_installation_comes_whole(twin, way):
    prefix = install(twin, twin.project / "env" if way == "in the project" else twin.root / "opt/tool-1.0")
    folder = prefix / "bin"
    if way == "linked from PATH":
        (folder := twin.root / "links").mkdir()
        (folder / "tool").symlink_to(prefix / "bin/tool")
    elif way == "through a linked folder":
        (twin.root / "current").symlink_to(prefix)
        folder = twin.root / "current/bin"
    elif way == "in the project":
        (prefix / "conda-meta").mkdir()
        twin.kept.add("env")
    before = twin.files()
    assert b"the table" in twin.compare("t=to; ${t}ol $(cat in) > out", environment=on_path(folder))
    assert twin.files() == before | {"out"}
    twin.failure(f"tool big > out; touch {prefix}/new", environment=on_path(folder))
    assert "Read-only" in twin.console()


def test_a_link_among_the_tools_stays_one_when_the_command_names_it(twin):
    prefix = install(twin, twin.root / "opt/tool-1.0")
    (prefix / "share/current").symlink_to("table")
    twin.compare(f"realpath {prefix}/share/current > out", environment=on_path(prefix / "bin"))


def test_a_sealed_file_and_a_private_folder_are_no_tools(twin):
    prefix = install(twin, twin.root / "home/.local")
    shutil.copy(twin.project / "in", prefix / "bin/sealed")
    environment = on_path(prefix / "bin") | {"HOME": str(prefix.parent)}
    assert twin.confidential("cd ~; find .local -type f | sort > $OLDPWD/out", environment=environment) == (
        b".local/bin/tool\n.local/libexec/big-worker\n"
    )


@pytest.mark.parametrize("victim", ["file", "listing"])
def test_a_change_after_the_measuring_fails_the_job(twin, victim):
    prefix = install(twin, twin.root / "opt/tool-1.0")
    (twin.root / "opt/tool-1.0/share/unique").write_text(str(twin.root))
    twin.compare("tool big > out", environment=on_path(prefix / "bin"))
    store = trees.Store(LISTINGS)
    listing = LISTINGS / store.survey(trees.Scope(str(prefix))).sha256
    if victim == "file":
        (prefix / "share/table").write_text("the fable\n")
    else:
        flip_byte(listing, listing.read_bytes().index(b"table\0"))
    try:
        message = twin.failure("tool big > out || true", environment=on_path(prefix / "bin"))
    finally:
        listing.unlink()
    assert f"{prefix}/share/" in message and "measured" in message


def test_a_site_script_brings_its_tools_its_functions_and_its_data(twin):
    prefix = install(twin, twin.root / "opt/tool-1.0")
    twin.write("db/sites", "the sites\n", twin.root)
    twin.write("site/paths.sh", f'PATH="$(echo {prefix})/bin:$PATH"; DB={twin.root}/db\n', twin.root)
    twin.write("site/env.sh", '. "$(dirname "$BASH_SOURCE")/paths.sh"\nsites() { cat $DB/s*; }\n', twin.root)
    made = twin.compare(f"site={twin.root}/site; source $site/env.sh; (tool big; sites) > out")
    assert made.endswith(b"the sites\n")


@pytest.fixture
def newer(twin):
    """The folder of another version of `rev`."""
    twin.write("opt/new/bin/rev", "#!/bin/sh\necho newer\n", twin.root).chmod(0o755)
    return twin.root / "opt/new/bin"


@pytest.mark.parametrize(
    "script", ["trap 'echo bye' EXIT; PATH={}:$PATH", "w=$(mktemp -d) || exit 1; PATH={}:$PATH; rmdir $w"]
)
def test_a_site_script_may_have_traps_and_temporary_files(twin, newer, script):
    twin.write("site/env.sh", script.format(newer), twin.root)
    assert twin.compare(f"cd {twin.root}/site; . ./env.sh; cd $OLDPWD; rev in > out") == b"newer\n"


@pytest.mark.parametrize("variable", ["PATH", "PYTHONPATH"])
def test_a_search_path_that_could_not_be_foreseen_fails_the_job(twin, newer, variable):
    command = f"declare -x {variable}=$(echo {newer} | cat):$PATH; rev in > out"
    assert f"It asked for {newer}" in twin.failure(command)


def test_links_that_leave_an_installation_are_followed_or_fail_the_job(twin):
    prefix = install(twin, twin.root / "opt/tool-1.0")
    (prefix / "share/file").symlink_to(twin.write("apart/one/file", "a linked file\n", twin.root))
    (prefix / "share/folder").symlink_to(twin.write("apart/two/more", "a linked folder\n", twin.root).parent)
    (prefix / "share/dead").symlink_to("/none")
    command = "cat $(find -L $(dirname $(which tool))/../share -type f | sort) > out"
    assert twin.compare(command, environment=on_path(prefix / "bin")).count(b"linked") == 2
    (prefix / "share/private").symlink_to(twin.root / "config/snakemake-tee")
    trees.forget()
    assert f"{prefix}/share/private" in twin.failure(command, environment=on_path(prefix / "bin"))


def test_a_size_that_does_not_go_with_the_hash_fails_the_job(twin, monkeypatch):
    prefix = install(twin, twin.root / "opt/tool-1.0")
    forged = listing_of(b"", entry(b"f", b"table", b"the table\n").replace(b"\12\0\0\0", b"\3\0\0\0"))
    (store := trees.Store(LISTINGS)).add(forged)
    look, share = trees.Store.look, str(prefix / "share")
    seen = trees.Look(Tree(share, share, forged.digest))
    monkeypatch.setattr(trees.Store, "look", lambda _, one: seen if one.root == share else look(store, one))
    assert "table: it has changed" in twin.failure("cat $D/t* > out", environment=ENVIRONMENT | {"D": share})


def test_trying_a_sourced_script_changes_nothing(twin):
    twin.write("site/env.sh", f"echo plain > {twin.project}/planted\n", twin.root)
    with twin.started(f". {twin.root}/site/env.sh; sleep 100"):
        assert not (twin.project / "planted").exists()


@needs("tools", Path("/usr/share/modules/init/bash").exists(), "Environment Modules is not installed")
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_command_can_load_a_module(tmp_path, is_remote):
    parties = Parties(tmp_path, "gramine")
    lab = parties.owner
    prefix = install(lab, tmp_path / "opt/tool-1.0")
    lab.write("modules/tool", f"#%Module\nprepend-path PATH {prefix}/bin\n", tmp_path)
    login = ["bash", "-c", f'. /usr/share/modules/init/bash; module use {tmp_path}/modules; exec "$@"', "-"]
    lab.tee("init")
    lab.rule("module load tool; tool $(cat in) > out")
    lab.seal("in", "big\n")
    if is_remote:
        parties.cluster.prefix = login
        parties.set_policy()
        parties.hand_over()
        parties.approve()
        parties.run()
    else:
        lab.backend, lab.prefix = "gramine", login
        lab.run()
    assert (parties.result("out").stdout if is_remote else lab.unseal("out")).startswith(b"the table\n")


INSTALLING = """
rule last:
    input: "first", "installed"
    output: "out"
    shell: "tool > {output}"
rule first:
    input: "in"
    output: "first"
    shell: "tool > {output}"
rule install:
    input: "first"
    output: touch("installed")
    shell: "cp {config[new]} {config[folder]}/tool"
"""


def test_a_job_gets_the_tool_that_a_public_job_has_just_installed(gramine_lab):
    lab, folders = gramine_lab, [gramine_lab.root / name / "bin" for name in ("ahead", "behind")]
    lab.write("other", "", folders[0])
    lab.write("tool", "#!/bin/sh\necho old\n", folders[1]).chmod(0o755)
    (new := lab.write("new", "#!/bin/sh\necho new\n", lab.root)).chmod(0o755)
    lab.env["PATH"] = ":".join([*map(str, folders), lab.env["PATH"]])
    lab.seal("in", "AC\n")
    lab.write("tee.yaml", "version: 1\nallow_ciphertext: [install]\n")
    lab.write("Snakefile", INSTALLING)
    lab.run("--config", f"new={new}", f"folder={folders[0]}")
    assert (lab.unseal("first"), lab.unseal("out")) == (b"old\n", b"new\n")


@pytest.mark.parametrize(("priority", "first"), [(0, "1"), (1, "2")])
def test_public_work_goes_first_while_the_tools_are_looked_at(gramine_lab, priority, first):
    gramine_lab.seal("in", "b\na\n")
    gramine_lab.write(
        "Snakefile",
        f"""
        rule secret:
            input: "in"
            output: "out"
            priority: {priority}
            shell: "sort in > out"
        rule public:
            output: "note"
            shell: "echo > note"
        """,
    )
    assert re.findall(r"Execute (\d+) jobs", gramine_lab.run("secret", "public"))[0] == first
    assert gramine_lab.unseal("out") == b"a\nb\n"


def test_a_missing_file_is_named_with_a_line_that_adds_it(gramine_lab):
    lab, table = gramine_lab, gramine_lab.write("db/table", "the table\n", gramine_lab.root.parent / "apart")
    lab.write("tools/bin/show", f"#!/bin/sh\ncat {table}\n", lab.root).chmod(0o755)
    lab.env["PATH"] += f":{lab.root}/tools/bin"
    lab.seal("in", "")
    lab.rule("show > out")
    line = f'tools: {{"*": {{files: {json.dumps([str(table)])}}}}}'
    assert f"It asked for {table}," in (message := lab.fail()) and f"`{line}`" in message
    lab.write("tee.yaml", line)
    lab.run()
    assert lab.unseal("out") == b"the table\n"


def test_a_missing_file_whose_name_comes_from_the_data_is_named_only_in_the_log(gramine_lab):
    lab = gramine_lab
    allele = lab.write("alleles/HLA-B27", "", lab.root.parent / "apart")
    lab.seal("in", str(allele))
    lab.rule("cat $(cat in) > out")
    message = lab.fail()
    assert "which its log names" in message and "HLA" not in message
    assert f'not found: "{allele}"' in lab.tee("logs")


def test_a_node_needs_only_the_locked_files_that_the_job_uses(tmp_path):
    parties = Parties(tmp_path, "gramine")
    owner, cluster = parties.owner, parties.cluster
    prefix = install(owner, tmp_path / "opt/tool-1.0")
    unused = owner.write("share/unused", str(tmp_path), prefix)
    cluster.env["PATH"] += f":{prefix}/bin"
    owner.tee("init")
    owner.rule(f"tool $(cat in) > out; cat {prefix}/share/t* >> out")
    owner.seal("in", "big\n")
    parties.set_policy()
    parties.hand_over()
    parties.approve()

    locked = json.loads((cluster.project / "tee.lock").read_text())["environments"][""]["tools"]["tool"]
    [digest] = (tree["sha256"] for tree in locked["whole"] if tree["path"] == str(prefix))
    (LISTINGS / digest).unlink()
    unused.unlink()
    owner.write("share/trap", "added after the lock\n", prefix)
    parties.run()
    assert parties.result("out").stdout == f"the table\n{prefix}\nthe table\n".encode()
    parties.audit()
    assert f"no copy  {unused}" in owner.call("snakemake-tee", "lock", "--check", ok=False).stdout.decode()
