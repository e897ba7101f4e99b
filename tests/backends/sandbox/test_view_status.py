"""Modes, link counts, times and holes in the sandbox. The expected values are those of ext4."""

import os
import shlex
import subprocess

import pytest
from needs import skip_without
from twin import Twin

# Whoever runs the tests becomes a user without privileges, who still owns the same files.
ORDINARY = ("unshare", "--map-user=1000", "--map-group=1000")
HELPERS = 'can() { if "$@" 2> /dev/null; then echo yes; else echo no; fi; }; umask 022; '


def python(code):
    return f"python3 -c {shlex.quote('import ctypes, os; ' + code)}"


ANYONE = {
    "execute": (
        "cp in a; can test -x in; can test -x a; chmod +x a; can test -x a; can test -x data",
        "no no yes yes",
    ),
    "given folder": ("stat -c '%a %h %Y' data", "2750 3 86400"),
    "inherited group bit": ("mkdir data/d; mkdir -m 700 e; stat -c %a data/d e", "2755 700"),
    "folder links": (
        "mkdir -p d/a d/b e; touch d/f; stat -c %h d; mv d/a e; stat -c %h d e; rmdir d/b; stat -c %h d; "
        "mkdir data/new; stat -c %h data; mkdir d/a; mv -T d/a e/a; stat -c %h d e",
        "4 3 3 2 4 2 3",
    ),
    "removed folder": ("mkdir d; cd d; rmdir ../d; stat -c %h .", "0"),
    "times": (
        "cp in a; mkdir d; touch -ad @5 a d; touch -md @7 a d; stat -c '%X %Y' a d; "
        "can test $(stat -c %Z d) -gt 7",
        "5 7 5 7 yes",
    ),
    "long name": ("can touch $(printf %0255d 0); can touch $(printf %0256d 0); rm 0*", "yes no"),
    "sparse": (
        "truncate -s 9M a; du -k a; echo x | dd of=a bs=1M seek=4 conv=notrunc status=none; du -k a; "
        "cp a b; du -k b; cmp a b; tr -d '\\0' < b; truncate -s 1M a; du -k a in",
        "0 a 4 a 4 b x 0 a 8 in",
    ),
    "vast hole": ("truncate -s 8T a; tail -c 2 a | od -An -tx1; rm a", "00 00"),
    "seek": (
        "echo x | dd of=a bs=8k seek=1 status=none; truncate -s 64k a; "
        + python("f = os.open('a', 0); print(os.lseek(f, 0, os.SEEK_DATA), os.lseek(f, 8192, os.SEEK_HOLE))"),
        "8192 12288",
    ),
    "fallocate": (
        "fallocate -l 1M a; stat -c '%s %b' a; cmp -n 1M a /dev/zero; "
        "fallocate -n -l 2M a; stat -c '%s %b' a",
        "1048576 2048 1048576 4096",
    ),
    "punch": (
        "cat in in in in > a; fallocate -p -o 100 -l 12k a; stat -c '%s %b' a; tr -d '\\0' < a | wc -c",
        "20000 24 7712",
    ),
    "copy of an open file": (
        python(
            "f = os.open('a', os.O_CREAT | os.O_RDWR); os.ftruncate(f, 1 << 20); os.pwrite(f, b'x', 9000); "
            "os.system('cp a b; tr -dc x < b')"
        ),
        "x",
    ),
    "exchange": (
        "echo a > a; mkdir b; "
        + python("print(ctypes.CDLL(None).renameat2(-100, b'a', -100, b'b', 2))")
        + "; cat b; can test -d a",
        "0 a yes",
    ),
    "nameless file": (
        python(
            "f = os.open('.', os.O_TMPFILE | os.O_RDWR); os.write(f, b'x'); print(os.fstat(f).st_nlink); "
            "os.link(f'/proc/self/fd/{f}', 'a', src_dir_fd=f)"
        )
        + "; cat a",
        "0 x",
    ),
}
FUSE_ONLY = {
    "zero": ("cp in a; fallocate -z -o 4000 -l 2000 a; stat -c %s a; tr -d '\\0' < a | wc -c", "6000 4000"),
    "public holes": (
        "du -k public/holes; cp public/holes a; du -k a; tr -d '\\0' < a",
        "4 public/holes 4 a x",
    ),
    "public hard links": ("stat -c %h public/one; can test public/one -ef public/two", "2 yes"),
    "own folders do not count": ("echo $(($(stat -c %h .) - $(ls -ap | grep -c /)))", "0"),
}
PERMISSIONS = (
    "cp in a; chmod 400 a; can test -w a; can cp in a; chmod 0 a; can test -r a; can cp a b; "
    "mkdir d; touch d/f; chmod 500 d; can touch d/g; can rm -f d/f; chmod 600 d; can test -d d/.; chmod 700 d"
)


def prepared(root, backend):
    twin = Twin(root, backend)
    for name in ("in", "data/sub/in"):
        twin.write(name, "ACGT\n" * 1000, twin.raw)
    with twin.write("public/holes", "", twin.raw).open("wb") as file:
        os.pwrite(file.fileno(), b"x", 1 << 20)
    os.link(twin.write("public/one", "1", twin.raw), twin.raw / "public/two")
    return twin.give(public=["public"])


@pytest.fixture(scope="module")
def fuse(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("fuse"), "fuse")


@pytest.fixture(scope="module")
def memory(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("memory"), "memory")


def printed(twin, command, prefix=()):
    subprocess.run(["rm", "-rf", "data/d", "data/new"], cwd=twin.project, check=True)
    (twin.project / "data").chmod(0o2750)
    os.utime(twin.project / "data", (86400, 86400))
    return " ".join(twin.confidential(f"{HELPERS}({command}) > out", prefix=prefix).decode().split())


@pytest.mark.parametrize("case", ANYONE)
@pytest.mark.parametrize("backend", ["fuse", "memory"])
def test_a_job_sees_what_linux_would_show(request, backend, case):
    command, expected = ANYONE[case]
    assert printed(request.getfixturevalue(backend), command, ORDINARY) == expected


@pytest.mark.parametrize("case", FUSE_ONLY)
def test_the_mount_shows_what_linux_would(fuse, case):
    command, expected = FUSE_ONLY[case]
    assert printed(fuse, command) == expected


@pytest.mark.parametrize("backend", ["fuse", "memory"])
def test_modes_bind_an_ordinary_user(request, backend):
    assert printed(request.getfixturevalue(backend), PERMISSIONS, ORDINARY).split() == ["no"] * 7


def test_root_overrides_all_modes_but_execute(fuse):
    if os.geteuid():
        skip_without("root", "only root overrides modes")
    command, expected = ANYONE["execute"]
    assert printed(fuse, command) == expected
    assert printed(fuse, PERMISSIONS).split() == ["yes"] * 7


def test_a_colleagues_folder_is_as_writable_as_on_the_host(tmp_path):
    if os.geteuid():
        skip_without("root", "only root can give files away")
    twin = prepared(tmp_path, "fuse")
    for path in (twin.project / "public", *(twin.project / "public").iterdir(), twin.project / "data/sub"):
        os.chown(path, 4321, 4321)
    (twin.project / "data/sub").chmod(0o777)
    command = (
        "can test -w public; can test -w public/one; stat -c %a public; cat public/one; touch data/sub/a"
    )
    assert printed(twin, command, ORDINARY) == "no no 755 1"


def test_holes_are_kept_as_zeros_unless_they_cannot_fit(fuse):
    assert fuse.confidential("echo x > out; truncate -s 1M out") == b"x\n".ljust(1 << 20, b"\0")
    assert printed(fuse, "can fallocate -l 1P a") == "no"
    for command in ("truncate -s 1P out", "echo | dd of=out bs=1M seek=1G || true"):
        assert "no room for them" in fuse.failure(command)


def test_a_damaged_file_that_is_no_input_is_not_read_as_plain(tmp_path):
    twin = prepared(tmp_path, "fuse")
    with twin.seal("other", "TTTT").open("r+b") as file:
        file.write(b"x")
    twin.kept.add("other")
    assert "first bytes are damaged" in twin.failure("name=oth; cat $name'er' > out || true")
