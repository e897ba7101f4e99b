"""The sandbox's isolation, and its view of the files against a plain folder."""

import random
import socket

import pytest
from lab import is_sealed

from snakemake_tee.backends.sandbox import launcher

EXERCISE = """
    import hashlib, mmap, os, random, sys
    rng = random.Random(int(sys.argv[1]))
    names = ["in", *(f"{folder}/{n}" for folder in ("w", "w/d") for n in range(25))]
    os.makedirs("w/d")
    handles = []
    def content():
        return rng.randbytes(rng.choice([1, 100, 4096, 5000, 500_000]))
    def mapped(a, b):
        with open(a, "r+b") as file:
            view = mmap.mmap(file.fileno(), 0)
        view[-1:] = b"m"
    def patch(a, b):
        descriptor = os.open(a, os.O_RDWR | os.O_CREAT)
        os.pwrite(descriptor, content(), rng.randrange(20_000))
        handles.append(descriptor)
    steps = [
        lambda a, b: open(a, "wb").write(content()),
        lambda a, b: open(a, "ab").write(content()),
        lambda a, b: os.truncate(a, rng.randrange(1, 600_000)),
        lambda a, b: hashlib.md5(open(rng.choice([a, "in"]), "rb").read()).hexdigest(),
        lambda a, b: hashlib.md5(os.pread(rng.choice(handles or [-1]), 9000, 3000)).hexdigest(),
        lambda a, b: (os.stat(a).st_size, os.stat(a).st_nlink),
        lambda a, b: sorted(os.listdir(os.path.dirname(a))),
        lambda a, b: os.unlink(a),
        lambda a, b: os.rmdir("w/d"),
        lambda a, b: os.makedirs("w/d"),
        os.rename, os.link, patch, mapped,
    ]
    for number in range(1500):
        try:
            print(number, rng.choice(steps)(*rng.sample(names[1:], 2)))
        except OSError as error:
            print(number, error.errno)
"""


@pytest.mark.parametrize("seed", [1, 2])
def test_random_file_operations_match_a_plain_folder(fuse_lab, seed):
    lab = fuse_lab
    lab.seal("in", random.Random(seed).randbytes(700_000))
    lab.write("exercise.py", EXERCISE)
    lab.rule(f"python exercise.py {seed} > out")
    plain = lab.plain_copy()
    lab.call("snakemake", "-c1", cwd=plain)
    lab.run()
    assert lab.unseal("out").decode() == (plain / "out").read_text()
    lab.tee("unseal", "w", lab.root / "w")
    made, expected = (
        {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        for folder in (lab.root / "w", plain / "w")
    )
    assert made.keys() == expected.keys() and len(made) > 10
    assert made == expected


@pytest.mark.parametrize(
    "command",
    [
        "cat in | tee >(sleep 0.5; wc -l > out) > /dev/null",
        "mkfifo f; cat in > f & tr 1 x < f > out; rm f",
        "mkdir d; cp in d/x; mv d e; ln -s e/x l; cat l > out; rm -r e l",
        "mv in out",
        "ln in out",
        "printf '#!/bin/sh\\necho ran' > tool; chmod +x tool; ./tool > out; rm tool",
        "sort -S 100k -rn in > out",
        "echo x > /dev/stderr; find . -name 'i*' -maxdepth 1 | sort > out",
        "cat in > out # " + "long " * 30_000,
    ],
    ids=lambda command: command[:24],
)
def test_shell_idioms_give_plain_bytes(sandbox_lab, command):
    lab = sandbox_lab
    before = lab.seal("in", "".join(f"{n}\n" for n in range(50_000))).read_bytes()
    lab.rule(command)
    plain = lab.plain_copy()
    lab.call(
        "bash", "-c", command[:200] + "\nsleep 0.1; wait; until [ -s out ]; do sleep 0.1; done", cwd=plain
    )
    lab.run()
    assert lab.unseal("out") == (plain / "out").read_bytes()
    assert lab.files() == {"in", "out"}
    assert (lab.project / "in").read_bytes() == before


def test_a_link_as_output_can_be_read_downstream(sandbox_lab):
    lab = sandbox_lab
    lab.seal("in", "ACGT")
    lab.write(
        "Snakefile",
        """
        rule use:
            input: "links/in"
            output: "out"
            shell: "cat {input} > out"
        rule link:
            input: "in"
            output: "links/in"
            shell: "ln -sr in {output}"
        """,
    )
    lab.run()
    assert lab.unseal("out") == b"ACGT"


def test_a_job_has_no_network_no_secret_and_no_way_to_write_outside(sandbox_lab):
    lab = sandbox_lab
    lab.seal("in", "ACGT")
    with socket.create_server(("127.0.0.1", 0)) as server:
        reach = f"(echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]})"
        lab.call("bash", "-c", reach)
        attempts = [reach, "cat $XDG_CONFIG_HOME/snakemake-tee/*.key", "cp in /usr/tee-test"]
        lab.rule(
            "".join(f"if {attempt}; then echo open; else echo shut; fi >> out; " for attempt in attempts)
        )
        lab.run()
    assert lab.unseal("out").split() == [b"shut"] * 3


def test_reading_an_undeclared_sealed_file_fails_the_job_even_if_ignored(fuse_lab):
    fuse_lab.seal("in", "ACGT")
    fuse_lab.seal("other", "TTTT")
    fuse_lab.rule("name=oth; cat in $name'er' > out || true")
    assert "other: the job read this sealed file" in fuse_lab.fail()


def test_a_process_left_idle_fails_the_job(lab):
    lab.seal("in", "ACGT")
    lab.rule("cat in > out; sleep 1000 &")
    assert "left a process behind" in lab.fail()
    assert lab.files() == {"in"} and lab.processes() == []


def test_inputs_that_do_not_fit_in_memory_are_refused(lab):
    lab.seal("in", bytes(3 << 20))
    lab.rule("cat in > out")
    small = f"import {launcher.__name__} as s; s.free_memory = lambda: 1 << 20\n"
    lab.write("Snakefile", small + (lab.project / "Snakefile").read_text())
    assert "the inputs need 3 MiB, and 1 MiB are free" in lab.fail("--tee-staging")


def test_a_bash_script_runs_inside(sandbox_lab):
    lab = sandbox_lab
    lab.seal("in", "ACGT")
    lab.write("lower.sh", 'tr A-Z a-z < "${snakemake_input[0]}" > "${snakemake_output[0]}"')
    lab.write("Snakefile", "rule a:\n input: 'in'\n output: 'out'\n script: 'lower.sh'")
    lab.run()
    assert is_sealed(lab.project / "out") and lab.unseal("out") == b"acgt"
