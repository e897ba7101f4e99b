"""Listings of whole folders: what a survey finds, and what a reader accepts."""

import base64
import hashlib
import mmap
import os
import random
import subprocess
import threading
import zlib
from dataclasses import replace
from functools import partial

import pytest
from lab import REPOSITORY, wait_until
from listings import entry, listing_of

from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.tools import ToolFile, ToolSet, Tree
from snakemake_tee.owner.approving.tree_checks import unconfirmed
from snakemake_tee.toolset import trees
from snakemake_tee.toolset.listings import Listing
from snakemake_tee.toolset.trees import Scope, Store
from snakemake_tee.toolset.view import View


@pytest.fixture
def store(tmp_path):
    (tmp_path / "store").mkdir()
    return Store(tmp_path / "store")


@pytest.fixture
def root(tmp_path):
    for name in ("bin/tool", "lib/real/data", "pkgs/archive"):
        (tmp_path / "env" / name).parent.mkdir(parents=True)
        (tmp_path / "env" / name).write_text(name)
    (tmp_path / "env/bin/tool").chmod(0o755)
    (tmp_path / "env/lib/link").symlink_to("real")
    return tmp_path / "env"


def surveyed(store, root, **scope):
    trees.forget()
    tree = store.survey(Scope(str(root), **scope))
    return tree and dict(store.listing(tree.sha256).walk(""))


def sha256(text):
    return hashlib.sha256(text.encode()).digest()


def test_a_survey_beside_jobs_finds_the_same(store, root):
    assert surveyed(replace(store, is_beside_jobs=True), root) == surveyed(store, root) != {}


def test_a_survey_lists_files_and_links_as_they_are(store, root):
    os.mkfifo(root / "pipe")
    (root / "sealed").write_bytes(b"GRAFS_PF" + bytes(4088))
    (root / os.fsdecode(b"\xff")).touch()
    found = surveyed(store, root, skip=(str(root / "pkgs"),))
    assert {path: (entry.kind, entry.sha256, entry.target) for path, entry in found.items()} == {
        "/bin/tool": (b"x", sha256("bin/tool"), ""),
        "/lib/real/data": (b"f", sha256("lib/real/data"), ""),
        "/lib/link": (b"l", bytes(32), "real"),
    }


def test_a_scope_can_choose_entries_leave_out_private_ones_and_set_limits(store, root):
    assert set(surveyed(store, root, only=("bin",))) == {"/bin/tool"}
    (root / "lib/real").chmod(0o700)
    assert set(surveyed(store, root, is_public=True)) == {"/bin/tool", "/lib/link", "/pkgs/archive"}
    assert surveyed(store, root, limits=(100, 100))
    assert surveyed(store, root, limits=(3, 100)) is None
    assert surveyed(store, root, limits=(100, 10)) is None


def test_a_file_that_has_not_changed_is_not_read_again(store, root):
    before = surveyed(store, root)
    [memory] = store.folder.glob("*.memory")
    # Only files that have settled are remembered.
    wait_until(lambda: surveyed(store, root) and any(memory.read_bytes()[:32]))
    pairs = memory.read_bytes()
    memory.write_bytes(bytes(64) + pairs[64:96] + b"\7" * 32 + pairs[128:])
    planted = surveyed(store, root)
    assert [entry.sha256 for path, entry in planted.items() if entry != before[path]] == [b"\7" * 32]


def test_a_change_that_keeps_size_and_time_is_noticed(store, root):
    surveyed(store, root)
    status = (root / "bin/tool").stat()
    (root / "bin/tool").write_text("bin/fool")
    os.utime(root / "bin/tool", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert surveyed(store, root)["/bin/tool"].sha256 == sha256("bin/fool")


def test_a_look_is_shared_until_something_may_have_written(store, root):
    first = store.survey(Scope(str(root)))
    (root / "bin/new").touch()
    assert store.survey(Scope(str(root))) == first
    trees.forget_writable()
    assert store.survey(Scope(str(root))) != first


@pytest.fixture
def watch(monkeypatch, tmp_path):
    kind = subprocess.check_output(["stat", "-f", "-c", "%T", tmp_path], text=True).strip()
    if kind not in ("ext2/ext3", "xfs", "btrfs", "tmpfs", "overlayfs"):
        pytest.skip(f"folders on {kind} are not watched")
    monkeypatch.setattr(trees, "_watch", None)
    trees.watch_for_changes()
    yield trees._watch
    os.close(trees._watch.descriptor)


def write_through_a_mapping(path):
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:1] = b"X"


WRITES = {
    "new file": lambda root: (root / "lib/real/new").touch(),
    "new folder": lambda root: (root / "lib/real/new").mkdir(),
    "new link": lambda root: (root / "lib/real/new").symlink_to("data"),
    "removal": lambda root: (root / "lib/real/data").unlink(),
    "move out": lambda root: (root / "lib/real/data").rename(root.parent / "data"),
    "content": lambda root: (root / "lib/real/data").write_text("other"),
    "mapped content": lambda root: write_through_a_mapping(root / "lib/real/data"),
    "mode": lambda root: (root / "lib/real/data").chmod(0o755),
}


@pytest.mark.parametrize("change", WRITES)
def test_a_watched_folder_is_looked_at_again_only_after_a_change(store, root, watch, change):
    first = store.look(Scope(str(root)))
    (root / "lib/real/data").read_text()
    (root.parent / "elsewhere").touch()
    trees.forget_writable()
    assert store.look(Scope(str(root))) is first
    WRITES[change](root)
    trees.forget_writable()
    assert store.look(Scope(str(root))).tree != first.tree


def test_a_folder_made_after_the_first_look_is_watched_too(store, root, watch):
    found = {store.survey(Scope(str(root)))}
    for name in ("new", "new/deeper", "new/deeper/deepest"):
        (root / name).mkdir()
        trees.forget_writable()
        found.add(store.survey(Scope(str(root))))
    assert len(found) == 4


def test_a_folder_that_took_a_watched_ones_place_is_looked_at(store, root, watch):
    scope = Scope(str(root / "lib/real"))
    first = store.survey(scope)
    root.rename(root.parent / "old")
    (root / "lib/real").mkdir(parents=True)
    trees.forget_writable()
    assert store.survey(scope) != first


def test_a_file_system_that_changes_unheard_is_always_looked_at_again(store, watch):
    scope = Scope("/proc/self/fd")
    first = store.look(scope)
    trees.forget_writable()
    assert store.look(scope) is not first


def test_with_too_few_watches_a_folder_is_always_looked_at_again(store, root, watch, monkeypatch):
    monkeypatch.setattr(trees, "_watch", replace(watch, most_folders=2))
    first = store.look(Scope(str(root)))
    trees.forget_writable()
    assert store.look(Scope(str(root))) is not first


def test_a_job_that_ends_during_a_look_neither_waits_for_it_nor_goes_unnoticed(store, root, monkeypatch):
    def ask_while_a_job_ends(*question):
        monkeypatch.setattr(trees.native, "ask", ask)
        answer = ask(*question)
        (root / "bin/new").touch()
        ending.start()
        ending.join(30)
        assert not ending.is_alive()
        return answer

    ask, ending = trees.native.ask, threading.Thread(target=trees.forget_writable)
    monkeypatch.setattr(trees.native, "ask", ask_while_a_job_ends)
    assert store.survey(Scope(str(root))) != store.survey(Scope(str(root)))


def test_a_damaged_listing_is_made_anew(store, root):
    path = store.folder / store.survey(Scope(str(root))).sha256
    sound = path.read_bytes()
    # Once the files have settled, a survey answers from its memory.
    [memory] = store.folder.glob("*.memory")
    wait_until(lambda: surveyed(store, root) and any(memory.read_bytes()[:32]))
    for damaged in (b"", sound[:-1], sound.replace(b"data\0", b"date\0")):
        path.write_bytes(damaged)
        assert not store.has(path.name)
        assert "/lib/real/data" in surveyed(store, root)
        assert path.read_bytes() == sound and store.has(path.name)


def test_a_cache_that_cannot_be_written_gives_way_to_the_projects(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/proc/none")
    assert Store.of(tmp_path).folder.is_relative_to(tmp_path / ".tee")


def test_a_view_follows_paths_as_linux_does(store, tmp_path):
    chance, root = random.Random(14), tmp_path / "maze"
    names = ["a", "b", "c", "d", ".."]
    folders = [root / "a/a/a/a/a/a"]
    folders[0].mkdir(parents=True)
    for number in range(150):
        path = chance.choice(folders) / chance.choice(names[:4])
        if not os.path.lexists(path):
            if (kind := chance.random()) < 0.4:
                path.mkdir()
                folders.append(path)
            elif kind < 0.7:
                path.write_text(str(number))
            else:
                start = chance.choice([".", chance.choice(folders)])
                path.symlink_to(os.path.join(start, *chance.choices(names, k=chance.randint(1, 2))))
    view, files = View(ToolSet(whole=(store.survey(Scope(str(root))),)), store.listing), 0
    for _ in range(3000):
        path = os.path.join(chance.choice(folders), *chance.choices(names, k=chance.randint(1, 4)))
        if os.path.isfile(path):
            files += 1
            with open(path) as file:
                assert view.find(path).path == os.path.realpath(path)
                assert view.find(path).sha256 == sha256(file.read()).hex()
    assert files > 100


def test_files_and_links_lie_over_a_tree(store, root):
    tree = Tree("/", str(root), store.survey(Scope(str(root))).sha256)
    files = (ToolFile("/lib/link/data", "/elsewhere", "ab" * 32),)
    view = View(ToolSet(files, links={"/opt/tool": "/bin/tool"}, whole=(tree,)), store.listing)
    assert view.find("/lib/real/data").sha256 == "ab" * 32
    assert view.find("/opt/tool").sha256 == sha256("bin/tool").hex()


@pytest.mark.parametrize(
    "top",
    [
        entry(b"f", b".."),
        entry(b"f", b"a/b"),
        entry(b"f", b"a") * 2,
        entry(b"?", b"a"),
        entry(b"f", b""),
        b"d" * 10**6,
    ],
    ids=lambda top: repr(top[-8:]),
)
def test_a_part_that_two_readers_could_take_differently_is_refused(top):
    assert list(listing_of(b"", entry(b"f", b"a")).walk("/"))
    with pytest.raises(TeeError, match="damaged"):
        list(listing_of(b"", top).walk("/"))


def test_folders_that_share_parts_are_refused_at_once():
    body, part = b"", entry(b"f", b"leaf")
    for _ in range(60):
        body, part = body + part, b"".join(entry(b"d", name, part, 74 + len(body)) for name in (b"a", b"b"))
    with pytest.raises(TeeError, match="damaged"):
        list(listing_of(body, part).walk("/"))


def test_any_changed_byte_is_noticed(store, root):
    listing = store.listing(store.survey(Scope(str(root))).sha256)
    assert list(Listing.unpack(listing.digest, listing.packed()).walk("/")) == list(listing.walk("/"))
    for at in range(len(listing.data)):
        data = bytearray(listing.data)
        data[at] ^= 1
        with pytest.raises(TeeError, match="damaged"):
            list(Listing.unpack(listing.digest, base64.b64encode(zlib.compress(data)).decode()).walk("/"))


def test_a_file_that_is_listed_as_empty_must_have_that_hash():
    with pytest.raises(TeeError, match="damaged"):
        list(listing_of(b"", b"f" + sha256("text") + bytes(16) + b"a\0\0").walk("/"))


CHANGES = {
    "/bin/new": lambda root: (root / "bin/new").touch(),
    "/bin/tool": lambda root: (root / "bin/tool").chmod(0o644),
    "/lib/real/data": lambda root: (root / "lib/real/data").write_text("lib/real/date"),
    "/lib/link": lambda root: [(root / "lib/link").unlink(), (root / "lib/link").symlink_to("../bin")],
    "/lib/empty": lambda root: [(root / "lib/empty").rmdir(), (root / "lib/empty").touch()],
}


@pytest.mark.parametrize("path", CHANGES)
def test_the_owner_finds_each_way_in_which_a_listing_differs_from_a_trusted_copy(store, root, path):
    (root / "lib/empty").mkdir()
    digest = store.survey(Scope(str(root), skip=(str(root / "pkgs"),))).sha256
    checked = partial(unconfirmed, store.listing(digest), Tree("/env", "/anywhere", digest), root.parent)
    assert not list(checked())
    CHANGES[path](root)
    assert list(checked()) == [(f"/env{path}", True)]


def test_a_stored_listing_opens():
    [path] = (REPOSITORY / "tests/fixtures/v2/listing").iterdir()
    found = dict(Listing.unpack(path.name, path.read_text()).walk("/env"))
    assert found["/env/bin/tool"][:4] == (b"x", sha256("bin/tool"), 8, 1_800_000_000)
    assert found["/env/lib/link"].target == "real" and len(found) == 3
