"""Runs on a real Slurm, whose nodes cannot see the secret key."""

import gzip
import json
import shutil
import signal
import subprocess
from base64 import b64encode
from contextlib import suppress
from functools import partial
from pathlib import Path

import images
import pytest
from chains import chain, rule, runners, write
from lab import PROFILES, REPOSITORY, Lab, is_sealed, wait_until
from loopback_slurm import running_slurm
from parties import Parties

from snakemake_tee.core.sealed import read_stamp
from snakemake_tee.owner.keys import OwnerKey

# All but the first two are the official plugin's own settings.
QUICK = [
    *("--scheduler=greedy", "--seconds-between-status-checks=0", "--slurm-status-command=squeue"),
    *("--slurm-init-seconds-before-status-checks=1", "--slurm-no-requeue", "--slurm-keep-successful-logs"),
]
VARIANTS = "results/variants/filtered.vcf.gz"
each_backend = pytest.mark.parametrize("backend", [None, "gramine"], ids=["sandbox", "gramine"])


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_slurm(tmp_path_factory.mktemp("slurm")) as slurm:
        yield slurm


@pytest.fixture
def slurm(cluster):
    cluster.start_nodes()
    yield cluster
    cluster.call("scancel", "--me")


def on_submit_host(lab, slurm):
    slurm.hide_from_nodes(lab.root / "config/snakemake-tee")
    lab.env["SLURM_CONF"] = "/etc/slurm/slurm.conf"
    lab.prefix = slurm.prefix(lab.project)
    return lab


def submit(lab, *arguments):
    return [
        "snakemake",
        "--executor",
        "tee",
        *PROFILES[lab.backend],
        "--profile",
        "slurm",
        *QUICK,
        *arguments,
    ]


def records(lab):
    return [json.loads(path.read_text()) for path in sorted(lab.project.glob(".tee/steps/*/record.json"))]


def calls(vcf):
    return [line for line in gzip.decompress(vcf).splitlines() if not line.startswith(b"##")]


def keys_of(lab):
    [file] = lab.root.glob("config/snakemake-tee/*.key")
    owner = OwnerKey(bytes.fromhex(json.loads(file.read_text())["secret"]))
    ids = [
        read_stamp(path, path).key_id for path in map(lab.project.joinpath, lab.files()) if is_sealed(path)
    ]
    keys = [owner.secret, *map(owner.file_key, ids), *(owner.batch_key(one[:16]) for one in ids)]
    return [form for key in keys for form in (key, key.hex().encode(), b64encode(key).rstrip(b"="))]


def assert_no_key_is_exposed(lab, slurm):
    """In the scripts and environments that Slurm keeps, in any log, order or record, or in any process's."""
    places = [slurm.folder, lab.project / ".snakemake", lab.project / ".tee"]
    files = [path for place in places for path in place.rglob("*") if path.is_file()]
    assert {"script", "environment", "slurm_script"} <= {path.name for path in files}
    files += [Path(f"/proc/{one.pid}/{part}") for one in lab.processes() for part in ("cmdline", "environ")]
    keys = keys_of(lab)
    for path in files:
        with suppress(FileNotFoundError, ProcessLookupError):
            content = path.read_bytes()
            assert not any(key in content for key in keys), path


def test_the_example_calls_variants_as_a_plain_run_does(slurm, tmp_path):
    lab = on_submit_host(Lab(tmp_path, "gramine" if shutil.which("gramine-direct") else None), slurm)
    lab.tee("profiles", "install", "--system")
    backend = "gramine-direct" if lab.backend == "gramine" else "sandbox"
    lab.write(
        "site/snakemake-tee/site.yaml", "partition: enclaves\nconstraint: sgx\nscratch: $HOME/tmp\n", lab.root
    )
    place = [] if lab.backend == "gramine" else ["--tee-partition=enclaves", "--tee-constraint=sgx"]
    done = lab.call(REPOSITORY / "examples/slurm/run", ".", backend, *QUICK, *place)
    assert "Profile slurm comes from the site" in done.stdout.decode()
    assert "the broker ran on the submit host" in done.stdout.decode()

    plain = Lab(tmp_path / "plain")
    shutil.copytree(REPOSITORY / "workflows/variant-calling", plain.project, dirs_exist_ok=True)
    subprocess.run([REPOSITORY / "scripts/demo-reads", plain.project / "data"], check=True)
    plain.call("snakemake", "-c2", "--scheduler=greedy")
    assert len(calls(lab.unseal(VARIANTS))) > 5
    assert calls(lab.unseal(VARIANTS)) == calls((plain.project / VARIANTS).read_bytes())
    results = [
        name for name in lab.files() if name.startswith(("results/", "logs/")) and "reference" not in name
    ]
    assert [name for name in results if not is_sealed(lab.project / name)] == ["results/summary.tsv"]

    jobs, steps = slurm.jobs(lab.project), records(lab)
    assert (len(jobs), len(steps), len({step["run"] for step in steps})) == (8, 20, 1)
    assert {step["host"] for step in steps} == {"n1", "n2"}
    assert sorted(step["slurm_job"][-2:] for step in steps if step["rule"] == "trim") == ["_1", "_2", "_3"]
    for step in steps:
        job = jobs[step["slurm_job"]]
        assert (step["status"], step["host"]) == ("succeeded", job["node"])
        assert step["seconds"]["queue"] > 0
        seen = (job["partition"], job["features"], step["broker"], step["key_on_host"])
        if step["confidential"]:
            assert seen == ("enclaves", "sgx", "submit-host", False)
            assert int(job["memory"].rstrip("M")) > 1000
        else:
            assert (*seen, job["memory"]) == ("general", "(null)", None, None, "1000M")
        if step["rule"] == "trim":
            assert step["threads"]["available"] == 1
    assert not list(lab.project.glob(".tee/work/*")) and not list((lab.tmp / "snakemake-tee-0").iterdir())


@pytest.mark.parametrize("backend", ["fuse", "gramine"])
def test_a_node_runs_a_job_in_its_container(slurm, tmp_path, backend):
    lab = on_submit_host(images.with_apptainer(Lab(tmp_path, backend)), slurm)
    images.build(images.small_system(tmp_path / "root"), lab.project / "kit.sif")
    lab.tee("init")
    lab.seal("in", "acgt\n")
    lab.rule("(shout < in; echo $GIVEN) > out", extra="container: 'kit.sif'")
    lab.call(*submit(lab, "--sdm", "apptainer", "--apptainer-args=--env 'GIVEN=a b'"))
    assert lab.unseal("out") == b"the image's own\nACGT\na b\n"
    [step] = records(lab)
    assert step["slurm_job"] and (step["broker"], step["key_on_host"]) == ("submit-host", False)


def test_a_node_that_dies_costs_one_retry(slurm, tmp_path):
    lab = on_submit_host(Lab(tmp_path), slurm)
    lab.tee("init")
    lab.seal("in", "ACGT\n")
    lab.write(
        "Snakefile",
        """
        rule after:
            input: "flag"
            output: "out/{name}"
            resources: pause=lambda wildcards, attempt: 600 if attempt == 1 else 0
            shell: "sleep {resources.pause}; echo {wildcards.name:q} > {output:q}"
        rule here:
            localrule: True
            input: "in"
            output: touch("flag"), "copy"
            shell: "cat {input} > copy"
        """,
    )
    # The node sees an empty plain input. Only the whole graph shows that the job is confidential.
    scratch, target = lab.root / "scratch", "out/a$HOME"
    scratch.mkdir()
    with lab.start(*submit(lab, target, f"--tee-scratch={scratch}"), stdout=subprocess.DEVNULL) as run:
        try:
            wait_until(lambda: any(p.info["cmdline"] == ["sleep", "600"] for p in lab.processes()))
            [first] = slurm.jobs(lab.project).values()
            assert list(scratch.glob("*/*/lock"))
            slurm.kill_node(first["node"])
            said = run.communicate(timeout=120)[1].decode()
        finally:
            run.kill()
    assert run.returncode == 0, said
    assert lab.unseal(target) == b"a$HOME\n" and is_sealed(lab.project / "copy")
    assert [job["state"] for _, job in sorted(slurm.jobs(lab.project).items())].count("NODE_FAIL") == 1
    here, lost, retry = records(lab)
    assert (here["rule"], here["broker"], here["slurm_job"]) == ("here", "in-process", None)
    assert (lost["status"], lost["host"]) == ("failed", first["node"]) and "NODE_FAIL" in lost["error"]
    assert (retry["status"], retry["attempt"]) == ("succeeded", 2) and retry["host"] != first["node"]
    assert "Removed 1 folder" in lab.tee("clean", "--scratch", scratch)
    assert not list(scratch.glob("*/*"))


@each_backend
def test_a_group_with_a_late_file_a_pipe_a_shadow_and_python_code(slurm, tmp_path, backend):
    lab = on_submit_host(Lab(tmp_path, backend), slurm)
    lab.tee("init")
    lab.seal("in", "b\n")
    lab.seal("late/undeclared", "a\n")
    slurm.hide_from_nodes(lab.project / "late")
    lab.write(
        "Snakefile",
        """
        rule upper:
            input: "sorted"
            output: ensure("out", non_empty=True)
            run: open(output[0], "w").write(open(input[0]).read().upper())
        rule order:
            input: "piped"
            output: "sorted"
            shadow: "minimal"
            shell: "sort {input} | tee stray > {output}"
        rule feed:
            input: "in"
            output: pipe("piped")
            shell: "cat {input} late/undeclared > {output}"
        """,
    )
    with lab.start(*submit(lab, "--retries=0", "--groups", "upper=one", "order=one", "feed=one")) as run:
        try:
            logs = partial(lab.project.glob, ".snakemake/slurm_logs/**/*.log")
            wait_until(lambda: any("to see late/undeclared" in log.read_text() for log in logs()))
            slurm.show_to_nodes(lab.project / "late/undeclared")
            said = run.communicate(timeout=120)[1].decode()
        finally:
            run.kill()
    assert run.returncode == 0, said
    assert lab.unseal("out") == b"A\nB\n" and is_sealed(lab.project / "sorted")
    assert lab.files() == {"in", "late/undeclared", "sorted", "out"}
    [job] = slurm.jobs(lab.project)
    assert [(step["slurm_job"], step["broker"]) for step in records(lab)] == [(job, "submit-host")] * 3
    assert runners(records(lab)) == [["feed", "order", "upper"]]


@each_backend
def test_endless_streams_from_a_public_and_a_confidential_writer(slurm, tmp_path, backend):
    lab = on_submit_host(Lab(tmp_path, backend), slurm)
    lab.tee("init")
    lab.seal("in", "AC\n")
    write(
        lab,
        rule("public", "", "pipe('p')", "yes GT > p || test $? = 141"),
        rule("secret", "in", "pipe('s')", "yes $(cat in) > s || test $? = 141"),
        rule("reader", "p s", "'out'", "head -qn 1 p s > out"),
    )
    lab.call(*submit(lab, "--retries=0"))
    assert lab.unseal("out") == b"GT\nAC\n" and lab.files() == {"in", "out"}
    assert runners(records(lab)) == [["secret", "reader"]] and len(slurm.jobs(lab.project)) == 1
    lab.tee("verify")


@each_backend
def test_a_fused_chain_is_one_slurm_job_that_keeps_what_it_finished(slurm, tmp_path, backend):
    lab = on_submit_host(Lab(tmp_path, backend), slurm)
    lab.tee("init")
    lab.seal("in", "AC\n")
    write(
        lab,
        rule("numbers", "in", "pipe('n')", "yes > n || true", "threads: 0"),
        rule("first", "in n", "temp('a'), 'aside'", "head -n 1 n | cat in - > a; cp in aside"),
        rule("second", "a", "temp('b')", "rev a > b"),
        rule("third", "b", "'out'", "{config[last]} b > out"),
    )
    lab.call(*submit(lab, "--retries=0", "--tee-fuse", "--config", "last=false"), ok=False)
    assert lab.files() == {"in", "aside", "b"} and len(slurm.jobs(lab.project)) == 1
    lab.call(*submit(lab, "--retries=0", "--tee-fuse", "--config", "last=cat"))
    assert lab.unseal("out") == b"CA\ny\n" and lab.files() == {"in", "aside", "out"}
    assert runners(records(lab)) == [["numbers", "first", "second", "third"], ["third"]]
    lab.tee("verify")


@each_backend
def test_a_retry_of_a_group_submits_only_what_had_not_finished(slurm, tmp_path, backend):
    lab = on_submit_host(Lab(tmp_path, backend), slurm)
    lab.tee("init")
    lab.seal("in", "AC\n")
    memory = "resources: mem_mb=lambda wildcards, attempt: 100 * attempt"
    chain(lab, second="test {resources.mem_mb} = 200; rev a > b", more=[memory, "group: 'one'"])
    lab.call(*submit(lab, "--retries=1"))
    assert lab.unseal("out") == b"     1\tCA\n" and lab.files() == {"in", "log", "out"}
    assert runners(records(lab)) == [["first", "second"], ["second", "third"]]
    lab.tee("verify")


def test_public_jobs_are_watched_on_the_nodes_and_on_the_submit_host(slurm, tmp_path):
    lab = on_submit_host(Lab(tmp_path), slurm)
    lab.tee("init")
    lab.seal("secret", "b\n")
    lab.write("list", "secret")
    rules = "".join(
        f"rule {name}:\n output: '{name}'\n localrule: {name.endswith('_here')}\n"
        f" run: subprocess.run(['cp', {source}, output[0]])\n"
        for place in ("here", "there")
        for name, source in ((f"good_{place}", "'list'"), (f"bad_{place}", "open('list').read()"))
    )
    lab.write("Snakefile", "import subprocess\n" + rules)
    targets = ("good_here", "good_there", "bad_here", "bad_there")
    said = lab.call(*submit(lab, "--retries=0", "--keep-going", *targets), ok=False).stderr
    assert all(f'Add "secret" to the `input:` of rule {rule},' in said for rule in targets[2:]), said
    assert lab.files() == {"secret", "list", "good_here", "good_there"}
    assert "unnoticed" not in said


def test_no_key_is_exposed_and_cancelling_reaches_running_waiting_and_local_jobs(slurm, tmp_path):
    lab = on_submit_host(Lab(tmp_path), slurm)
    lab.tee("init")
    lab.seal("in", "ACGT\n")
    rules = {"runs": "", "waits": "resources: slurm_extra='--hold'", "here": "localrule: True"}
    body = "rule {0}:\n    input: 'in'\n    output: '{0}'\n    {1}\n    shell: 'echo > {0}; sleep 600'\n"
    lab.write("Snakefile", "".join(body.format(*rule) for rule in rules.items()))
    with lab.start(*submit(lab, *rules), stdout=subprocess.DEVNULL) as run:
        try:
            wait_until(lambda: sum(p.info["cmdline"] == ["sleep", "600"] for p in lab.processes()) == 2)
            assert_no_key_is_exposed(lab, slurm)
            run.send_signal(signal.SIGINT)
            run.communicate(timeout=60)
        finally:
            run.kill()
    wait_until(lambda: [job["state"] for job in slurm.jobs(lab.project).values()] == ["CANCELLED"] * 2)
    wait_until(lambda: not lab.processes())
    assert lab.files() == {"in"}
    assert {step["rule"] for step in records(lab) if step["status"] != "succeeded"} >= {"here"}


def test_a_submit_host_without_sgx_submits_and_the_node_refuses(slurm, tmp_path):
    if Lab(tmp_path / "probe").start("snakemake-tee", "doctor", "--profile=gramine-sgx").wait() == 0:
        pytest.skip("this machine has SGX")
    lab = on_submit_host(Lab(tmp_path), slurm)
    lab.tee("init")
    lab.seal("in", "ACGT\n")
    lab.rule("cat {input} | sort > {output}", extra="localrule: True")
    profiles = ["--profile", "gramine-sgx", "--profile", "slurm"]
    said = lab.call("snakemake", *profiles, *QUICK, "--retries=0", "--tee-constraint=sgx", ok=False).stderr
    assert "confidential local rules are submitted too" in said
    assert "This node cannot run SGX enclaves" in said
    [job] = slurm.jobs(lab.project).values()
    # The runner and two tools, in enclaves of 2 GB.
    assert (job["features"], job["memory"]) == ("sgx", f"{3 * 2048 + 512}M")
    assert lab.files() == {"in"}

    if shutil.which("gramine-sgx"):
        lab.write("site/snakemake-tee/site.yaml", "edmm: true\n", lab.root)
        lab.tee("lock", *profiles)
        assert json.loads((lab.project / "tee.lock").read_text())["gramine"]["edmm"]


def test_the_remote_broker_serves_the_nodes(slurm, tmp_path):
    parties = Parties(tmp_path)
    owner, centre = parties.owner, on_submit_host(parties.cluster, slurm)
    owner.tee("init")
    owner.seal("in", "b\na\n")
    owner.rule("sort {input} > {output}")
    parties.set_policy()
    parties.send()
    centre.tee("profiles", "install")
    centre.tee("lock", *submit(centre)[1:])
    shutil.copy(centre.project / "tee.lock", owner.project)
    parties.approve()
    log = tmp_path / "submit.log"
    with log.open("w") as file, centre.start(*submit(centre, *parties.quoting()), stderr=file) as run:
        try:
            wait_until(lambda: "waiting for the owner's broker" in log.read_text() or run.poll() is not None)
            assert not slurm.jobs(centre.project)
            with parties.broker():
                assert run.wait(150) == 0, log.read_text()
        finally:
            run.kill()
    assert parties.result("out").stdout == b"a\nb\n"
    [step] = records(centre)
    assert (step["broker"], step["hardware_protected"]) == ("remote", False) and step["slurm_job"]
    assert "test root" in parties.audit()


@pytest.mark.parametrize(("site", "memory"), [("epc_gres: epc", "4608M"), ("", "52429M")])
def test_a_node_gets_only_as_many_jobs_as_its_epc_holds(slurm, tmp_path, site, memory):
    lab = on_submit_host(Lab(tmp_path, "gramine"), slurm)
    lab.tee("init")
    lab.write("site/snakemake-tee/site.yaml", f"epc_mb: 5000\n{site}", lab.root)
    lab.write("tee.yaml", "confidential: [step]")
    lab.write("Snakefile", "rule step:\n    output: 'out{n}'\n    shell: 'seq 3 > {output}'")
    refused = lab.call(*submit(lab, "out0", "--tee-epc-mb=4000"), ok=False).stderr
    assert "can never fit in an EPC of 4,000 MiB" in refused and not slurm.jobs(lab.project)

    # Direct mode goes by a size only if it is given as an option.
    with lab.start(
        *submit(lab, "out0", "out1", "out2", "--tee-epc-mb=5000"), stdout=None, stderr=None
    ) as run:
        while run.poll() is None:
            nodes = [job["node"] for job in slurm.jobs(lab.project).values() if job["state"] == "RUNNING"]
            assert len(nodes) == len(set(nodes))
            with suppress(subprocess.TimeoutExpired):
                run.wait(0.5)
    assert run.returncode == 0
    asked = [(job["memory"], job["gres"].endswith("epc:4096")) for job in slurm.jobs(lab.project).values()]
    assert asked == [(memory, bool(site))] * 3
