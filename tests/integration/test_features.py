"""Snakemake's features on sealed files, each against a plain run."""

import os
import shutil
import signal
import socket
from pathlib import Path

import pytest
from lab import Lab, is_sealed, wait_until
from needs import needs_commands, skip_without

WORKFLOW = Path(__file__).with_name("workflow")
TEXT = "b 2\na 1\nc 3\n"


@pytest.fixture(params=["fuse", "gramine"])
def both(tmp_path, request):
    lab = Lab(tmp_path, request.param)
    lab.tee("init")
    lab.seal("in", TEXT)
    return lab


def contents(folder):
    """Without Snakemake's empty marker files."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.stat().st_size)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def same_as_plain(lab, *arguments):
    """Returns the results, which lie in out/."""
    plain = lab.plain_copy()
    lab.call("snakemake", "-c2", "--scheduler", "greedy", *arguments, cwd=plain)
    lab.run(*arguments)
    assert all(is_sealed(lab.project / "out" / n) for n in contents(lab.project / "out"))
    lab.tee("unseal", "out", lab.root / "results")
    assert contents(lab.root / "results") == contents(plain / "out")
    assert set(os.listdir(lab.project)) - {".tee"} == set(os.listdir(plain)) - {".tee"}
    return contents(plain / "out")


def test_every_feature_gives_a_plain_runs_files(both):
    shutil.copytree(WORKFLOW, both.project, dirs_exist_ok=True)
    both.seal("template", "{{ params.copies }} for {{ config.name }}")
    both.write("in.notes", "A minimal shadow must not show this.\n")
    results = same_as_plain(both, "--retries", "1")
    assert results["rendered"] == b"4 for trial"
    assert "shallow.index" in results and "dropped" not in results
    assert not (both.project / "out/kept").stat().st_mode & 0o222
    assert len((both.project / "times/local.tsv").read_text().splitlines()) == 3
    assert (both.project / "out/flag").exists()
    both.tee("verify")


def test_a_run_rule_sees_other_rules_as_a_plain_one_does(both):
    both.write(
        "Snakefile",
        """
        SHEET = {"a": ("a.1", "a.2")}
        wildcard_constraints: s="[a-z]+"
        rule show:
            input: "in"
            output: "out/facts"
            run:
                other = rules.other
                facts = [other.output, other.output.bam, other.log, other.benchmark, other.input.reference]
                facts += [other.params.depth, other.params.label("w"), other.input.reads("a")]
                facts += [other.rule.name, rules.late.input[1]]
                facts += [expand(other.output, s="b"), rules.has("late"), rules.has("none")]
                print(*facts, sep="\\n", file=open(output[0], "w"))
                shell("echo {rules.other.params.depth} {rules.other.output.bam} >> {output}")
        checkpoint other:
            input: reads=lambda wildcards: SHEET[wildcards], reference="ref.fa"
            output: bam=temp("{s}.bam"), index="{s,[a-c]}.bai"
            log: "{s}.log"
            benchmark: "{s}.tsv"
            params: depth=30, label=lambda wildcards: wildcards + rules.other.log[0]
            shell: "true"
        rule late:
            input: lambda wildcards: checkpoints.other.get(s="a").output, "second"
        """,
    )
    assert b"{s}.bam {s}.bai\n" in same_as_plain(both)["facts"]


def test_exported_functions_and_a_prefix_work_as_in_a_plain_run(both):
    both.env["BASH_FUNC_sort%%"] = '() { command sort "$@" | backwards\n}'
    both.env["BASH_FUNC_backwards%%"] = "() { tac\n}"
    both.write(
        "Snakefile",
        """
        shell.prefix("set -euo pipefail; title() {{ echo sorted; }}; ")
        rule step:
            input: "in"
            output: "out/a"
            shell: "(title; sort in; bash -c 'backwards < in') > {output}"
        """,
    )
    assert same_as_plain(both)["a"] == b"sorted\nc 3\nb 2\na 1\nc 3\na 1\nb 2\n"


@needs_commands("Rscript")
def test_an_r_script(both):
    shutil.copy(WORKFLOW / "scripts/total.R", both.project)
    outputs = ["out/total", "out/sorted", "out/plot.png"]
    both.write("Snakefile", f'rule r:\n input: "in"\n output: {outputs}\n script: "total.R"')
    assert same_as_plain(both)["total"].endswith(b",6,1\n")


def test_modules_and_conda_provide_tools(both):
    modules = Path("/usr/share/modules/init/bash")
    if not modules.exists():
        skip_without("tools", "Environment Modules is not installed")
    rules, methods = [("module", 'envmodules: "tool"')], ["env-modules"]
    both.write("modules/tool", f"#%Module\nprepend-path PATH {both.root}/module/bin\n", both.root)
    both.prefix = ["bash", "-c", f'. {modules}; export MODULEPATH={both.root}/modules; exec "$@"', "-"]
    if shutil.which("conda", path=both.env["PATH"]):
        both.write("conda/conda-meta/history", "", both.root)
        rules, methods = [*rules, ("conda", f'conda: "{both.root}/conda"')], [*methods, "conda"]
    for name, _ in rules:
        both.write(f"{name}/bin/tool", f'#!/bin/sh\necho {name}; cat "$1"\n', both.root).chmod(0o755)
    text = 'rule {0}_tool:\n input: "in"\n output: "out/{0}"\n {1}\n shell: "tool in > {{output}}"\n'
    both.write("Snakefile", "".join(text.format(*rule) for rule in rules))
    results = same_as_plain(both, *(f"out/{name}" for name, _ in rules), "--sdm", *methods)
    assert results == {name: f"{name}\n{TEXT}".encode() for name, _ in rules}


def test_files_go_to_and_come_from_a_storage_plugin(both):
    store = both.root / "store"
    store.mkdir()
    for sealed in (both.project / "in", both.seal("more", "d 4\n")):
        shutil.move(sealed, store)
    both.write(
        "Snakefile",
        """
        rule last:
            input: "in.sorted", "more.sorted"
            output: "out"
            shell: "tac {input} > {output}"
        rule first:
            input: "{name}"
            output: "{name}.sorted"
            log: "{name}.log"
            shell: "sort {input} > {output}; echo done > {log}"
        """,
    )
    storage = ["-c1", "--default-storage-provider", "fs", "--default-storage-prefix", store]
    assert "3 jobs count as public until" in both.run(*storage)
    (store / "out").unlink()
    both.run(*storage)
    assert all(is_sealed(store / name) for name in ("in.sorted", "out", "in.log"))
    assert both.unseal(store / "out") == b"c 3\nb 2\na 1\nd 4\n"

    shutil.move(store / "more", store / "in")
    both.write("more", "forgotten", store)
    both.write("tee.yaml", "sealed: [in, more]")
    message = both.fail("--forceall", "--keep-going", *storage)
    assert "it was sealed as more" in message and "more is not sealed in its storage" in message


def test_a_minimal_shadow_keeps_what_its_job_can_reach_and_guards_the_rest(fuse_lab):
    lab = fuse_lab
    lab.seal("data/in", TEXT)
    lab.seal("data/other", "precious")
    lab.write("w/lib.py", "WORD = 'word'")
    lab.write("w/genome.fa", ">1\n")
    (lab.project / "w/ref.fa").symlink_to("genome.fa")
    lab.write(
        "w/Snakefile",
        """
        import lib
        rule good:
            input: os.path.abspath("../data/in"), "ref.fa"
            output: "good"
            shadow: "minimal"
            run: shell("(echo {lib.WORD}; cat {input}) > good")
        rule careless:
            input: os.path.abspath("../data/in")
            output: "careless"
            shadow: "minimal"
            shell: "echo > careless; echo x > $(dirname {input})/other"
        """,
    )
    message = lab.fail("good", "careless", "--keep-going", "-d", "w", "-s", "w/Snakefile")
    assert "data/other: the job changed this file" in message
    assert (lab.unseal("w/good"), lab.unseal("data/other")) == (f"word\n{TEXT}>1\n".encode(), b"precious")


@pytest.mark.parametrize(
    ("top", "expected"),
    [
        ("pass", "names the sealed file in"),
        ("random.seed(1); ORDER = random.sample(range(9), 9)", "random.seed() and other random numbers"),
        ("if True: random.seed(1)", "uses `run: with random.seed(1)`"),
    ],
)
def test_the_plan_reads_a_run_rules_code(lab, top, expected):
    lab.seal("in", TEXT)
    body = "open('out', 'w').write(open('in').read() + str(random.random()))"
    lab.write("Snakefile", f"import random\n{top}\nrule step:\n output: 'out'\n run: {body}")
    shown = lab.call("snakemake-tee", "plan", "--json", ok=top == "pass")
    assert expected in shown.stdout.decode()


def test_failures_are_explained_and_leave_the_other_jobs_alone(both):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        both.write(
            "work/Snakefile",
            f"""
            rule all:
                input: "empty", "other", "online", "good"
            rule empty:
                input: "../in"
                output: ensure("empty", non_empty=True)
                shell: "true > empty"
            rule other:
                input: "../in"
                output: ensure("other", sha256="{"0" * 64}")
                shell: "cat ../in > other"
            rule online:
                input: "../in"
                output: "online"
                shell: "perl -MIO::Socket::INET -e 'IO::Socket::INET->new(q({address})) or die $!'"
            rule good:
                input: "../in"
                output: "good"
                shell: "cat ../in > good"
            """,
        )
        message = both.fail("--keep-going", "--directory", "work", "--snakefile", "work/Snakefile")
    assert "work/empty: it is empty" in message
    assert "work/other: its checksum is not" in message
    assert "reached for the network" in message
    assert both.files() == {"in", "work/Snakefile", "work/good"} | {
        name for name in both.files() if ".snakemake" in name
    }


@pytest.mark.parametrize(
    "use", ["lambda _: open('in').read().split()", "lambda _: __import__('gzip').open('in').read()"]
)
def test_the_snakefiles_own_python_is_told_why_it_cannot_read_a_sealed_file(lab, use):
    lab.seal("in", TEXT)
    lab.write("Snakefile", f"rule step:\n input: {use}\n output: 'out'\n shell: 'touch out'")
    assert "in is sealed, and the Snakefile's own Python runs on the host" in lab.run(ok=False)


def test_under_gramine_a_script_sees_what_its_children_write(gramine_lab):
    lab = gramine_lab
    lab.seal("in", TEXT)
    shutil.copy(WORKFLOW / "scripts/share.py", lab.project)
    lab.write("tee.yaml", "tools: {python: {commands: [seq, tail, mv]}}")
    lab.rule("/usr/bin/python3 -S share.py", outputs=["out/appended"])
    assert len(same_as_plain(lab)) == 10


def test_an_interrupted_job_is_run_again_on_request(both):
    both.rule("cat in > out; mkdir -p '?/.java'; echo cache > '?/.java/fonts'; sleep {config[pause]}")
    with both.start(*both.snakemake_command("--config", "pause=60")) as run:
        wait_until(lambda: list(both.project.glob(".snakemake/incomplete/*")))
        os.killpg(run.pid, signal.SIGKILL)
    both.run("--unlock", "--config", "pause=0")
    both.run("--rerun-incomplete", "--config", "pause=0")
    assert both.unseal("out") == TEXT.encode()
    assert both.files() == {"in", "out"}
