"""What every backend must do with one confidential job."""

import os
import random
import shutil

import pytest
from lab import flip_byte, is_sealed
from machine import needs_root, on_small_disk

READS = random.Random(0).randbytes(1_000_000)


def test_outputs_logs_and_the_console_are_sealed(any_lab):
    lab = any_lab
    lab.seal("in", "ACGT\n")
    lab.rule("tr A-Z a-z < in | tee out log; cat in >&2", extra="log: 'log'")
    done = lab.call(*lab.snakemake_command())
    assert "acgt" not in done.stderr + done.stdout.decode()
    assert lab.unseal("out") == lab.unseal("log") == b"acgt\n"
    assert "acgt\nACGT\n" in lab.tee("logs", "step")
    assert list((lab.project / ".tee/work").iterdir()) == []


def test_a_failed_job_keeps_only_its_sealed_logs(any_lab):
    lab = any_lab
    lab.seal("in", "ACGT\n")
    lab.write("tee.yaml", "release: [out, log]")
    lab.rule("cat in | tee out extra log >&2; exit 3", extra="log: 'log'")
    message = lab.fail("--keep-incomplete", "--show-failed-logs")
    assert "exit status 3" in message and "ACGT" not in message
    assert lab.files() == {"in", "log", "tee.yaml"}
    assert lab.tee("logs").count("ACGT") == 2
    [record] = lab.records()
    assert (record["status"], record["exit_status"], record["bytes_out"]) == ("failed", 3, None)


def test_undeclared_indexes_are_kept_and_found(any_lab):
    lab = any_lab
    lab.seal("in", "ACGT\n")
    lab.write("ref/genome.1.idx", "public\n")
    lab.write(
        "Snakefile",
        """
        rule use:
            input: "a.bam"
            output: "out"
            params: prefix="ref/genome"
            shell: "f={input}; p={params.prefix}; cat $f.bai $p.1.idx > out"
        rule make:
            input: "in"
            output: "a.bam"
            shell: "cat in > a.bam; o={output}; tr A T < in > $o.bai; echo x > $TMPDIR/scratch"
        """,
    )
    lab.run()
    lab.run("--forceall")
    assert lab.unseal("out") == b"TCGT\npublic\n"
    assert lab.files() == {"in", "ref/genome.1.idx", "a.bam", "a.bam.bai", "out"}
    assert not (lab.tmp / "scratch").exists()


def test_a_job_cannot_open_another_sealed_file(any_lab):
    lab = any_lab
    lab.seal("in", "ACGT")
    lab.seal("other", "TTTT")
    lab.rule("name=oth; cat $name'er' > out")
    lab.fail()
    assert lab.files() == {"in", "other"}


def test_scripts_and_wrappers_run_inside(any_lab):
    lab = any_lab
    lab.seal("in", "ACGT\n")
    lab.write("scripts/bases.py", "COMPLEMENT = str.maketrans('ACGT', 'TGCA')")
    lab.write(
        "scripts/complement.py",
        """
        from bases import COMPLEMENT
        with open(snakemake.output[0], "w") as out:
            out.write(open(snakemake.input[0]).read().translate(COMPLEMENT) * snakemake.params.times)
        """,
    )
    lab.write("wrappers/count/environment.yaml", "dependencies: [coreutils]")
    lab.write(
        "wrappers/count/wrapper.py",
        """
        from snakemake.shell import shell
        log = snakemake.log_fmt_shell(stdout=False, stderr=True)
        shell("(sort {snakemake.input} | uniq -c > {snakemake.output}; echo done >&2) {log}")
        """,
    )
    lab.write(
        "Snakefile",
        f"""
        rule wrapped:
            input: "complement"
            output: "out"
            log: "log"
            wrapper: "file:{lab.project}/wrappers/count"
        rule scripted:
            input: "in"
            output: "complement"
            params: times=3
            script: "scripts/complement.py"
        """,
    )
    lab.run()
    assert lab.unseal("out").split() == [b"3", b"TGCA"]
    assert lab.unseal("log") == b"done\n"
    assert not any("__pycache__" in name for name in lab.files())


def test_awkward_names_and_places(any_lab):
    lab = any_lab
    odd = 'da ta/l\'été "1" $x;.fq'
    lab.seal(odd, "odd\n").chmod(0o444)
    outside = lab.root / "store/outside"
    lab.tee("seal", lab.write("outside", "outside\n", lab.raw), outside)
    lab.tee("seal", lab.write("far", "far\n", lab.raw), lab.root / "store/far")
    lab.seal("target", "target\n")
    (lab.project / "near").symlink_to("target")
    (lab.project / "far").symlink_to(lab.root / "store/far")
    (lab.root / "scratch").mkdir()
    (lab.project / "results").symlink_to(lab.root / "scratch")
    public = lab.write("store/public", "public\n", lab.root)
    inputs = [odd, str(outside), "near", "far", "../store/outside", str(public)]
    lab.rule("cat {input:q} > {output:q}", inputs, ["results/ré 'sultat"])
    lab.run()
    assert lab.unseal("results/ré 'sultat") == b"odd\noutside\ntarget\nfar\noutside\npublic\n"


def test_a_project_can_move(any_lab):
    lab = any_lab
    lab.seal("data/in", "ACGT")
    lab.rule("cat {input} > out", ["data/in"])
    lab.project = lab.project.rename(lab.root / "moved 'here'")
    lab.run()
    assert lab.unseal("out") == b"ACGT"


def test_the_working_folder_can_lie_below_the_project(any_lab):
    lab = any_lab
    lab.seal("data/in", "ACGT")
    lab.rule("cat {input} > out", ["../data/in"])
    lab.run("--directory", "analysis")
    assert lab.unseal("analysis/out") == b"ACGT"


DAMAGE = {
    "key is wrong, or its header is damaged": lambda path: flip_byte(path, 100),
    "it is truncated": lambda path: os.truncate(path, 500_000),
    "is damaged": lambda path: flip_byte(path, 900_000),
    "it was sealed as other": lambda path: shutil.copy(path.with_name("other"), path),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_input_fails_the_job_even_if_the_command_ignores_it(any_lab, message):
    lab = any_lab
    lab.seal("other", READS)
    DAMAGE[message](lab.seal("in", READS))
    lab.rule("cat in > out || true")
    assert any("failed: in: " in line and message in line for line in lab.fail().splitlines())
    assert lab.files() == {"in", "other"}


def test_a_file_moved_by_hand_is_bound_where_it_lies(lab):
    lab.seal("old", "ACGT").rename(lab.project / "in")
    lab.rule("cat in > out")
    assert "snakemake-tee mv in in" in lab.fail()
    lab.tee("mv", "in", "in")
    lab.run()
    assert lab.unseal("out") == b"ACGT"


def test_a_missing_tool_is_named(any_lab):
    any_lab.seal("in", "ACGT")
    any_lab.rule("cat in | no-such-aligner > out")
    assert "no-such-aligner was not found" in any_lab.fail()
    assert any_lab.files() == {"in"}


def test_a_missing_output_keeps_the_others_back(any_lab):
    any_lab.seal("in", "ACGT")
    any_lab.rule("cat in | tee extra > out", outputs=["out", "forgotten"])
    assert "forgotten: the command ended without writing it" in any_lab.fail()
    assert any_lab.files() == {"in"}


@needs_root
@pytest.mark.parametrize(
    "command", ["cat in in in > out || true", "cat in in in | dd of=out status=none || true"]
)
def test_a_full_disk_leaves_no_output(any_lab, command):
    lab = any_lab
    before = lab.seal("in", READS).read_bytes()
    lab.rule(command)
    lab.prefix = on_small_disk(lab.project, "3m")
    assert "disk is full" in lab.fail()
    assert lab.files() == {"in"}
    assert (lab.project / "in").read_bytes() == before


@pytest.mark.parametrize(
    "command",
    ["echo x >> in", "truncate -s 1 in", "sed -i s/A/T/ in", "echo x >> notes", "f=ot; echo x > ${{f}}her"],
)
def test_a_job_cannot_change_inputs_or_plain_files(any_lab, command):
    lab = any_lab
    sealed, notes = lab.seal("in", "ACGT"), lab.write("notes", "mine")
    before = sealed.read_bytes()
    lab.seal("other", "original")
    lab.rule(f"{command}; cat in > out")
    lab.fail()
    assert (sealed.read_bytes(), notes.read_text(), lab.files()) == (before, "mine", {"in", "notes", "other"})
    assert lab.unseal("other") == b"original"


def test_folders_and_flags_as_outputs(any_lab):
    lab = any_lab
    lab.seal("in", "ACGT")
    lab.write(
        "Snakefile",
        """
        rule use:
            input: "folder", "done"
            output: protected("out")
            benchmark: "times.tsv"
            shell: "cat folder/a folder/deep/b > out; ls folder >> out"
        rule make:
            input: "in"
            output: directory("folder"), touch("done")
            shell: "mkdir -p folder/deep folder/empty; cp in folder/a; cp in folder/deep/b"
        """,
    )
    lab.run()
    assert lab.unseal("out") == b"ACGTACGTa\ndeep\nempty\n"
    assert is_sealed(lab.project / "folder/deep/b")
    assert (lab.project / "times.tsv").read_text().startswith("s\t")


def test_the_record_describes_the_step(any_lab):
    lab = any_lab
    lab.seal("data/a", READS)
    lab.write(
        "busy.py",
        """
        import threading, time
        memory = bytearray(b"x") * 150_000_000
        threads = [threading.Thread(target=time.sleep, args=[1.5]) for _ in range(4)]
        for thread in threads:
            thread.start()
        began = time.monotonic()
        while time.monotonic() - began < 1 or time.process_time() < 0.5:
            pass
        """,
    )
    lab.rule(
        "/usr/bin/python3 busy.py; head -c 1000 {input} > {output}", ["data/{s}"], ["out/{s}"], "threads: 64"
    )
    lab.run("out/a")
    [record] = lab.records()
    assert (record["format"], record["version"]) == ("snakemake-tee record", 1)
    assert (record["rule"], record["wildcards"], record["exit_status"]) == ("step", {"s": "a"}, 0)
    assert (record["hardware_protected"], record["broker"]) == (False, "in-process")
    assert (record["threads"]["requested"], record["threads"]["allocated"]) == (64, 2)
    assert record["threads"]["peak"] >= 5 and record["processes"] >= 2
    assert (record["bytes_in"], record["bytes_out"]) == (len(READS), 1000)
    assert record["peak_memory_bytes"] > 150_000_000
    seconds = record["seconds"]
    assert seconds["run"] >= 1.5 and seconds["cpu"] >= 0.4
    assert all(seconds[phase] > 0 for phase in ("prepare", "start", "keys", "commit"))
    assert {"snakemake", "snakemake-tee"} <= record["versions"].keys() and record["host"]
    assert lab.tee("report").splitlines()[1].split()[:2] == ["step", "s=a"]


def test_a_rerun_replaces_its_own_by_products(any_lab):
    any_lab.seal("in", "ACGT")
    any_lab.rule("tee -a extra < in > out")
    any_lab.run()
    any_lab.seal("in", "TTTT")
    any_lab.run()
    assert any_lab.unseal("extra") == b"TTTT"


def test_files_named_by_their_folder_or_a_glob_are_all_read_or_none(any_lab):
    lab = any_lab
    for name in "abc":
        lab.seal(f"data/{name}.txt", name)
    lab.rule("find {params} -type f | sort | xargs cat > out", inputs=[], extra="params: 'data'")
    lab.run()
    assert lab.unseal("out") == b"abc"
    (lab.project / "data/c.txt").rename(lab.project / "data/d.txt")
    lab.rule("cat data/*.txt > out", inputs=["data/a.txt"])
    assert "data/d.txt: it was sealed as data/c.txt" in lab.fail("--force")
