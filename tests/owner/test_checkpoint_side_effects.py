"""Ways from a checkpoint's result to a job other than by a function's value, and the broker's forks."""

import os
import select
import signal
import subprocess
import sys
from hashlib import sha256

import pytest
from parties import Parties
from test_checkpoints import study

from snakemake_tee.core.errors import TeeError
from snakemake_tee.integration.other_programs import refusing_programs

# Each case is a checkpoint of its own.
REFUSED = {
    "config": "uses `{config[text]}`, which a function has changed",
    "global": "uses `{TEXT}`, which a function has changed",
    "prefix": "uses the shell's settings, which",
    "variable": "uses the environment variable MY_THREADS, which",
    "script": "uses `config`, which",
    "run": "uses `held`, which",
    "run_apart": "uses `held`, which",
    "caught": "starts another program after a checkpoint",
    "stat": "looks for `extra`, from a public job before say",
}
SNAKEFILE = """
import contextlib, os, types
from os import stat
config["text"], TEXT, held, cache = "own", "own", types.SimpleNamespace(text="own"), {}
others = []
def said(wildcards):
    global TEXT
    case, path = wildcards.case, checkpoints.say.get(case=wildcards.case).output[0]
    text = cache[case] = open(path).read()
    if case in ("config", "script"):
        config["text"] = text
    if case == "global":
        TEXT = text
    if case == "prefix":
        shell.prefix(text)
    if case == "variable":
        os.environ["MY_THREADS"] = text
    if case == "run" or (case == "run_apart" and not others):
        held.text = text
    with contextlib.suppress(Exception):
        if case == "caught":
            shell("cat {path}", read=True)
        if case == "stat":
            stat("extra")
    return path
rule all:
    input: expand("{by}/{case}", zip, by=%r, case=%r), lambda _: others.append(1) or []
rule fetch:
    output: "fetched", "extra"
    shell: "printf x | tee {output}"
checkpoint say:
    input: "in", "fetched"
    output: "said/{case}"
    shell: "printf 'a;b' > {output}"
rule by_shell:
    input: "in", said
    output: "shell/{case}"
    shell: "echo {config[text]} {TEXT} > {output}"
rule by_script:
    input: "in", said
    output: "script/{case}"
    script: "script.py"
rule by_run:
    input: "in", said
    output: "run/{case}"
    run: open(output[0], "w").write(f"{held.text} {stat(input[1]).st_size}")
"""


def test_a_result_reaches_a_job_only_as_a_functions_value(tmp_path):
    parties, kinds = Parties(tmp_path), ["shell", "script", "run"]
    cases = [*REFUSED, *["good"] * 3]
    by = [next((kind for kind in kinds if case.startswith(kind)), "shell") for case in REFUSED] + kinds
    parties.owner.write("script.py", "open(snakemake.output[0], 'w').write(snakemake.config['text'])")
    study(parties, SNAKEFILE % (by, cases), release=["said"], checksums={"fetched": sha256(b"x").hexdigest()})
    parties.approve()
    with parties.broker():
        parties.cluster.run(*(f"said/{case}" for case in REFUSED), *parties.quoting())
        parties.cluster.run(*(f"{kind}/good" for kind in kinds), *parties.quoting())
    assert [parties.result(f"{kind}/good").stdout for kind in kinds] == [b"own own\n", b"own", b"own 3"]
    verified = parties.owner.refused("verify", parties.cluster.project)
    for case, refusal in REFUSED.items():
        [line] = (line for line in verified.splitlines() if f"(case={case}) have not been signed" in line)
        assert refusal in line


@pytest.mark.parametrize(
    "start",
    [
        "subprocess.run(['true'])",
        "os.system('true')",
        "os.popen('true')",
        "os.posix_spawnp('true', ['true'], {})",
        "os.spawnlp(os.P_WAIT, 'true', 'true')",
        "multiprocessing.get_context('spawn').Process().start()",
        "concurrent.futures.ThreadPoolExecutor().submit(os.system, 'true').result()",
    ],
)
def test_a_function_cannot_start_a_program(start):
    told, names = [], {}
    imports = "import concurrent.futures, multiprocessing, os, subprocess"
    exec(f"{imports}\ndef apply_input_function(): {start}", names)
    with refusing_programs(told.append):
        subprocess.run(["true"], check=True)
        with pytest.raises(TeeError, match="starts another program") as caught:
            names["apply_input_function"]()
    assert told == [caught.value]


APPROVED = """
import os, subprocess
def peek(_):
    return subprocess.getoutput("cat chosen 2> /dev/null") if os.getcwd() != %r else ""
rule all:
    input: "later", "known"
checkpoint choose:
    input: "in"
    output: "chosen"
    shell: "cat {input} > {output}"
rule later:
    input: "in", lambda _: checkpoints.choose.get().output[0]
    output: "later"
    shell: "cat {input} > {output}"
rule known:
    input: "in"
    output: "known"
    threads: 2
    params: lambda wildcards, threads: peek(wildcards) if threads == 1 else ""
    shell: "echo own {params} > {output}"
"""


def test_an_approved_job_is_rebuilt_without_released_files(tmp_path):
    parties = Parties(tmp_path)
    study(parties, APPROVED % str(parties.cluster.project), "$HOME")
    parties.approve()
    with parties.broker():
        parties.cluster.run("later", *parties.quoting())
        parties.cluster.run("known", "--set-threads", "known=1", *parties.quoting())
    assert parties.result("known").stdout == b"own\n"


BUSY = """
import os, sys, time, types
from snakemake_tee.integration.forks import Origin
def work(pipe):
    os.write(pipe, b"%d" % os.getpid())
    time.sleep(600)
origin = Origin(int(sys.argv[1]), types.SimpleNamespace(_async_runners={}))
origin.fork().call(work)
"""


def test_a_busy_fork_ends_with_the_broker():
    ours, theirs = os.pipe()
    with subprocess.Popen([sys.executable, "-c", BUSY, str(theirs)], pass_fds=[theirs]) as broker:
        os.close(theirs)
        fork = int(os.read(ours, 20))
        broker.kill()
    with open(ours, "rb") as pipe:
        if not (has_ended := select.select([pipe], [], [], 30)[0]):
            os.kill(fork, signal.SIGKILL)
        assert has_ended and pipe.read() == b""
