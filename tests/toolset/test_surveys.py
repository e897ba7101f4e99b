"""What is remembered of a folder is used only while looking again would give the same."""

import os
import time

import pytest

from snakemake_tee.toolset import cache, collection, packages


@pytest.fixture(autouse=True)
def eager_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_SETTLE_NS", 0)


@pytest.fixture
def tree(tmp_path):
    tree = tmp_path / "tree"
    (tree / "deep/empty").mkdir(parents=True)
    for number in range(60):
        (tree / f"deep/{number}").write_text("one")
    (tmp_path / "outside").write_text("one")
    (tree / "link").symlink_to("../outside")
    (tree / "dangling").symlink_to("../later")
    return tree


def listed(tree, exclude=()):
    with cache.FileCache() as files:
        found = collection.Collection(files)
        assert found.add_plain(found.walk(str(tree), exclude)) == []
    return {os.path.relpath(path, tree): file.sha256 for path, file in found.files.items()}


def await_a_new_time_stamp(folder):
    (folder / "clock").touch()
    first = (folder / "clock").stat().st_ctime_ns
    while (folder / "clock").stat().st_ctime_ns == first:
        time.sleep(0.001)
        (folder / "clock").touch()


def rewrite(path):
    before = path.stat()
    path.write_text("two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        lambda tree: rewrite(tree / "deep/7"),
        lambda tree: rewrite(tree / "../outside"),
        lambda tree: (tree / "deep/7").unlink(),
        lambda tree: (tree / "deep/7").rename(tree / "deep/other"),
        lambda tree: (tree / "deep/empty/new").touch(),
        lambda tree: (tree / "../later").touch(),
        lambda tree: (tree / "deep/CACHEDIR.TAG").touch(),
    ],
)
def test_a_remembered_folder_is_walked_again_after_any_change(change, tree, tmp_path, monkeypatch):
    first = listed(tree)
    with monkeypatch.context() as patch:
        patch.setattr(collection, "_walk", None)
        assert listed(tree) == first
    await_a_new_time_stamp(tmp_path)
    change(tree)
    second = listed(tree)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    assert first != second == listed(tree)


def test_other_exclusions_and_a_damaged_cache(tree, tmp_path):
    whole = listed(tree)
    assert whole.keys() - listed(tree, ["*/7"]).keys() == {"deep/7"}
    for damage in ("{damaged", "null", '["", 1, {}]'):
        for file in (tmp_path / "cache/snakemake-tee/surveys-v1").iterdir():
            file.write_text(damage)
        assert listed(tree) == whole


def test_a_folder_that_has_just_changed_is_not_remembered(tree, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_SETTLE_NS", 3600 * 10**9)
    listed(tree)
    assert not list(tmp_path.glob("cache/*/surveys-*/*"))


def test_a_changed_requirement_is_noticed(tmp_path, monkeypatch):
    site = tmp_path / "site"
    for name in ("large", *(f"p{number}" for number in range(10))):
        (info := site / f"{name}-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\n")
        (info / "RECORD").write_text(f"{name}/module.py,,\n" * (100 if name == "large" else 1))
    assert packages.unreachable([str(site)], "import p1") == {f"{site}/large"}
    with monkeypatch.context() as patch:
        patch.setattr(packages, "distributions", None)
        assert packages.unreachable([str(site)], "import p1") == {f"{site}/large"}
    (site / "p1-1.dist-info/METADATA").write_text("Name: p1\nRequires-Dist: large\n")
    assert packages.unreachable([str(site)], "import p1") == set()
