"""Compares a workflow that uses each `shadow:` mode with a plain run of it."""

import os

DEPTHS = ("minimal", "copy-minimal", "shallow", "full")


def results(project, read):
    paths = [*(project / "out").rglob("*"), project / "changed", project / "far/x/in"]
    files = (path for path in paths if not path.is_dir() and path.stat().st_size)
    return {
        str(path.relative_to(project)): os.readlink(path) if path.is_symlink() else read(path)
        for path in files
    }


def assert_like_plain(lab):
    for name in ("in", "data/in", "data/sub/absolute"):
        lab.seal(name, f"text of {name}\n")
    plain = lab.plain_copy()
    for project in (lab.project, plain):
        (project / "far").symlink_to(lab.write(f"{project.name}-disk/keep", "", lab.root).parent)
    lab.call("snakemake", "-c1", "--scheduler", "greedy", cwd=plain)
    lab.run()
    expected = results(plain, lambda path: path.read_bytes())
    assert results(lab.project, lab.unseal) == expected
    assert len({expected[f"out/{depth}/seen"] for depth in DEPTHS}) == len(DEPTHS)
    assert set(os.listdir(lab.project)) == {".tee", *os.listdir(plain)}
    assert lab.unseal("in") == b"text of in\n" and not os.listdir(lab.project / ".snakemake/shadow")
