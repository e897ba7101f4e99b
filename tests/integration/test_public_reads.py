"""A public job that opens a sealed file fails. Any other public job runs as it would without the plugin."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from lab import wait_until

from snakemake_tee.node.watching import WatchedCommand

STATIC_CAT = r"""
#include <stdio.h>
int main(int count, char **words) { FILE *file = fopen(words[1], "r"); return file && fgetc(file) < 0; }
"""
WITHOUT_ADMIN = ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"]
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a setuid program for the test")


@pytest.fixture
def listed(lab):
    """A plain list names a sealed file."""
    lab.seal("data/s1.txt", b"reads\n")
    lab.write("list", "data/s1.txt\n")
    return lab


def watch(command, folder, **options):
    watched = WatchedCommand(command, "/bin/bash", cwd=folder, **options)
    status = watched.wait()
    return SimpleNamespace(status=status, **vars(watched.report()))


def test_the_error_names_the_input_and_declaring_it_gives_the_right_result(listed):
    listed.rule("xargs cat < list > out || true", ["list"])
    message = listed.fail()
    assert 'Add "data/s1.txt" to the `input:` of rule step' in message
    assert not (listed.project / "out").exists()
    assert "opened the sealed file data/s1.txt" in listed.records()[0]["error"]

    listed.rule("xargs cat < list > out || true", ["list", "data/s1.txt"])
    listed.run()
    assert listed.unseal("out") == b"reads\n"


def test_every_kind_of_rule_is_caught_and_only_the_guilty_fail(listed):
    listed.write(
        "listed.py", "import shutil\nshutil.copy(open('list').read().strip(), snakemake.output[0])\n"
    )
    listed.write(
        "Snakefile",
        """
        rule all:
            input: "inline", "script", "shadow", "piped", "innocent", "secret"
        rule inline:
            output: "inline"
            run:
                import ctypes
                ctypes.CDLL(None).open(open("list", "rb").read().strip(), 0)
                open(output[0], "w").close()
        rule script:
            output: "script"
            script: "listed.py"
        rule shadow:
            output: "shadow"
            shadow: "shallow"
            shell: "xargs cat < list > {output}"
        rule producer:
            output: pipe("pipe")
            shell: "xargs cat < list > {output}"
        rule consumer:
            input: "pipe"
            output: "piped"
            shell: "cat {input} > {output}"
        rule innocent:
            output: "innocent"
            shell: "xargs stat < list > {output}; sleep 1"
        rule secret:
            input: "data/s1.txt"
            output: "secret"
            shell: "cat {input} > {output}"
        """,
    )
    message = listed.fail("--keep-going", "-c4")
    for rule in ("inline", "script", "shadow", "producer"):
        assert f"to the `input:` of rule {rule}," in message
    assert listed.files() == {"list", "listed.py", "data/s1.txt", "innocent", "secret"}


def test_every_way_of_opening_is_seen(listed):
    project = listed.project
    subprocess.run(
        ["gcc", "-static", "-xc", "-", "-o", project / "static"], input=STATIC_CAT.encode(), check=True
    )
    (project / "link").symlink_to(project / "data/s1.txt")
    python = f"{sys.executable} -I -c"
    commands = [
        "./static data/s1.txt",
        "env -i /bin/cat link",
        f"cd /; cat {project}/data/../data/s1.txt",
        ": <> data/s1.txt",
        "grep -r reads data",
        "cd data; cat /proc/self/cwd/s1.txt",
        "echo link > >(sleep 0.3; xargs cat)",
        "(setsid sh -c 'sleep 0.2; cat link' &); sleep 60",
        "bwrap --dev-bind / / --tmpfs /mnt --bind data /mnt/d --symlink /mnt/d/s1.txt /mnt/l cat /mnt/l",
        f"{python} \"import ctypes; ctypes.CDLL(None).syscall(437, -100, b'link', bytes(24), 24)\"",
        f"{python} \"import threading; threading.Thread(target=open, args=['link']).start()\"",
    ]
    for command in commands:
        report = watch(command, project)
        assert (report.sealed or "").endswith("/s1.txt"), command
    wait_until(lambda: not listed.processes())


@pytest.mark.parametrize("damage", [lambda sealed: b"X" + sealed[1:], lambda sealed: sealed[:100]])
def test_a_damaged_sealed_file_counts(listed, damage):
    path = listed.project / "data/s1.txt"
    path.write_bytes(damage(path.read_bytes()))
    assert watch("cat data/s1.txt", listed.project).sealed == str(path)


def test_handling_a_sealed_file_without_reading_it_is_allowed(listed):
    command = "ls -l data; du data; ln -s data/s1.txt l; ln data/s1.txt h; test -s l; mv h g; : > g; cat g"
    report = watch(f"set -e; ({command}) > /dev/null", listed.project)
    assert (report.status, report.sealed, report.unseen) == (0, None, None)


def test_a_watched_command_inherits_and_ends_as_a_plain_one(tmp_path):
    facts = "(env; ulimit -a; umask; ls /proc/self/fd; grep -E 'Sig(Blk|Ign)' /proc/self/status; echo $0) > "
    subprocess.run(facts + "plain", shell=True, executable="/bin/bash", cwd=tmp_path, check=True)
    watch(facts + "watched", tmp_path)
    assert (tmp_path / "watched").read_text() == (tmp_path / "plain").read_text()
    assert [watch(end, tmp_path).status for end in ("exit 7", "kill -TERM $$", "kill -40 $$")] == [
        7,
        -15,
        -40,
    ]
    assert watch("mkfifo f; echo x > f & read line < f; unshare -rm cat /dev/null", tmp_path).status == 0


def test_what_a_job_leaves_running_can_still_open_files(tmp_path):
    report = watch("(until [ -e go ]; do sleep 0.05; done; cat go > late; touch done) &", tmp_path)
    assert (report.status, report.unseen) == (0, "a command left a process running")
    (tmp_path / "next").write_text("still here")
    (tmp_path / "next").rename(tmp_path / "go")
    wait_until((tmp_path / "done").exists)
    assert (tmp_path / "late").read_text() == "still here"


def test_a_job_can_clean_up_after_ctrl_c(tmp_path):
    command = "trap 'cat ready > cleaned; exit 3' INT; echo yes > ready; while :; do sleep 0.1; done"
    watched = WatchedCommand(command, "/bin/bash", cwd=tmp_path, start_new_session=True)
    wait_until(lambda: (tmp_path / "ready").exists() and (tmp_path / "ready").read_text())
    os.killpg(os.getpgid(watched.pid), signal.SIGINT)
    assert watched.wait() == 3 and not watched.report().sealed
    assert (tmp_path / "cleaned").read_text() == "yes\n"


def test_the_run_says_so_where_it_cannot_watch(lab):
    """The kernel allows one listener, so a run under another watcher has none."""
    lab.rule("echo made > out", [])
    assert watch(f"{shlex.join(lab.snakemake_command())} 2> said", lab.project, env=lab.env).status == 0
    assert "ciphertext unnoticed: the kernel refuses a seccomp listener" in (lab.project / "said").read_text()
    assert (lab.project / "out").read_text() == "made\n"


def test_a_rule_may_be_allowed_to_copy_ciphertext(listed):
    listed.rule("cat {input} > result", ["data/s1.txt"], ["result"])
    with (listed.project / "Snakefile").open("a") as file:
        file.write(
            'rule backup:\n input: "result"\n output: "backup.tar"\n shell: "tar cf {output} {input} -T list"'
        )
    listed.write("tee.yaml", "allow_ciphertext: [backup]")
    assert "unnoticed" not in listed.run("backup.tar")
    for name in ("result", "data/s1.txt"):
        assert listed.call("tar", "xOf", "backup.tar", name).stdout == (listed.project / name).read_bytes()

    listed.write("tee.yaml", "allow_ciphertext: [backup]\nconfidential: [backup]")
    assert "makes the rule backup public, but `confidential` lists that too" in listed.refused("plan")
    listed.write("tee.yaml", "allow_ciphertext: [bakup]")
    assert "Did you mean `backup`?" in listed.fail()


@pytest.fixture
def unprivileged(lab):
    """Like an ordinary user, this root may filter a job only by denying it privileges."""
    if os.statvfs(lab.project).f_flag & os.ST_NOSUID:
        pytest.skip("the temporary folder is mounted nosuid")
    tool = shutil.copy("/usr/bin/id", lab.root / "privileged")
    os.chown(tool, 12345, 0)
    os.chmod(tool, 0o4755)
    lab.prefix = WITHOUT_ADMIN
    return lab


@needs_root
@pytest.mark.parametrize("body", ["shell: {!r}", "run: shell({!r})"])
def test_a_job_that_needs_privileges_gets_them_and_the_run_says_that_it_is_unwatched(unprivileged, body):
    command = "echo once >> out; ../privileged -u >> out"
    unprivileged.write("Snakefile", f"rule step:\n output: 'out'\n {body.format(command)}\n")
    assert "rule step is not watched, since ../privileged needs privileges" in unprivileged.run()
    assert (unprivileged.project / "out").read_text() == "once\n12345\n"


@needs_root
def test_a_job_that_needs_privileges_unforeseen_is_told_how_to_get_them(unprivileged):
    unprivileged.rule("name=privileged; ../$name -u > out", [])
    assert "list the rule under `allow_ciphertext`" in unprivileged.fail()
    unprivileged.write("tee.yaml", "allow_ciphertext: [step]")
    unprivileged.run()
    assert (unprivileged.project / "out").read_text() == "12345\n"
