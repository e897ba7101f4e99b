"""The owner's broker never runs `onstart`, so a job that depends on what it changes is refused."""

from parties import Parties

SNAKEFILE = """
import os, time
import helper
config["text"], TEXT, WORDS, CACHE = "parsed", "parsed", ["parsed"], {}
def looked_up(name):
    return CACHE.setdefault(name, name.upper())
def note():
    WORDS.append("started")
onstart:
    global TEXT
    %s
rule all:
    input: "by_field", "by_config", "by_resource", "by_script", "by_block"
rule by_field:
    input: "in"
    output: "by_field"
    params: lambda _: looked_up("a")
    shell: "echo {TEXT} {params} ${{WORD:-parsed}} > {output}"
rule by_config:
    input: "in"
    output: "by_config"
    shell: "echo {config[text]} > {output}"
rule by_resource:
    input: "in"
    output: "by_resource"
    resources: word=lambda _: WORDS[-1]
    shell: "echo {resources.word} > {output}"
rule by_script:
    input: "in"
    output: "by_script"
    script: "script.py"
rule by_block:
    input: "in"
    output: "by_block"
    run: open(output[0], "w").write(repr(config))
"""
OUTPUTS = ("by_field", "by_config", "by_resource", "by_script", "by_block")


def study(root, *statements):
    parties = Parties(root)
    owner = parties.owner
    owner.tee("init")
    owner.write("Snakefile", SNAKEFILE % "\n    ".join(statements))
    owner.write("script.py", "open(snakemake.output[0], 'w').write(snakemake.config.get('level', 'parsed'))")
    owner.write("helper.py", "def begin(settings): settings['level'] = 'started'")
    parties.set_policy()
    owner.seal("in", "a")
    parties.hand_over()
    return parties


def test_plan_and_approve_name_each_value_that_a_job_would_miss(tmp_path):
    changes = {
        "TEXT = 'started'": "by_field depends on `TEXT`",
        "config['text'] = 'started'": 'by_config depends on `config["text"]`',
        "workflow.config.setdefault('level', 'started')": 'by_script depends on `config["level"]`',
        "note()": "by_resource depends on `WORDS`",
        "os.environ['WORD'] = 'started'": 'depends on `os.environ["WORD"]`',
        "shell.prefix('WORD=started; ')": "depends on `shell.prefix()`",
    }
    owner = study(tmp_path, *changes).owner
    planned = owner.call("snakemake-tee", "plan", *owner.snakemake_command()[1:]).stderr
    for shown in (planned, owner.refused("approve", "--yes")):
        assert [text for text in changes.values() if text not in " ".join(shown.split())] == []


def test_the_cluster_notices_a_change_that_the_handlers_text_does_not_show(tmp_path):
    parties = study(tmp_path, "helper.begin(config)")
    parties.approve()
    assert 'by_script depends on `config["level"]`, which `onstart` changes' in parties.run(ok=False)
    assert parties.tickets() == 0


def test_a_handler_may_do_whatever_no_job_depends_on(tmp_path):
    parties = study(
        tmp_path,
        "print(config, TEXT, looked_up('b'), os.environ.get('USER'))",
        "os.makedirs('logs', exist_ok=True)",
        "shell('echo {TEXT} > logs/started')",
        "config['began'], WORDS = time.time(), []",
        "WORDS.append('its own')",
    )
    plain = parties.owner.plain_copy()
    parties.owner.call("snakemake", "-c2", "--scheduler=greedy", cwd=plain)
    parties.approve()
    parties.run()
    assert [parties.result(name).stdout for name in OUTPUTS] == [(plain / n).read_bytes() for n in OUTPUTS]
