"""Sequential reads and writes of 1 GiB through a job's mount, against gocryptfs.

Each trial has a fresh mount, so no plaintext is cached. The ciphertext is, for both.
"""

import os
import time

from harness import medians, new_project, random_file, run, verdict, workspace

COMMANDS = {
    "read": "dd if=big of=/dev/null bs=1M status=none",
    "write": "dd if=/dev/zero of=scratch bs=1M count=1024 status=none",
    "write in 4 KiB pieces": "dd if=/dev/zero of=scratch bs=4K count=262144 status=none",
}
STOPWATCH = 'rm -f scratch; began=$EPOCHREALTIME; {}; echo "$began $EPOCHREALTIME" > times; rm -f scratch'

os.environ["LC_NUMERIC"] = "C"
with workspace() as root:
    project, plain = new_project(root / "project"), random_file(root / "plain", 1)
    run("snakemake-tee", "seal", plain, "big", folder=project)
    (project / "tee.yaml").write_text("release: [times]")

    cipher, view, password = root / "cipher", root / "view", root / "password"
    cipher.mkdir()
    view.mkdir()
    password.write_text(os.urandom(16).hex())
    run("gocryptfs", "-init", "-scryptn", "10", "-passfile", password, cipher, folder=root)

    def elapsed(times: str) -> float:
        began, ended = map(float, times.split())
        return ended - began

    def in_gocryptfs(script: str) -> str:
        os.sync()
        run(
            "sh",
            "-c",
            '"$@" > /dev/null 2>&1',
            "sh",
            "gocryptfs",
            "-passfile",
            password,
            cipher,
            view,
            folder=root,
        )
        try:
            return run("bash", "-ec", script, folder=view)
        finally:
            time.sleep(0.2)
            run("fusermount3", "-u", view, folder=root)

    def in_job(script: str) -> str:
        os.sync()
        (project / "Snakefile").write_text(f"rule a:\n input: 'big'\n output: 'times'\n shell: {script!r}")
        run("snakemake", "--profile", "sandbox", "--force", folder=project)
        return (project / "times").read_text()

    in_gocryptfs("cp ../plain big")
    for name, command in COMMANDS.items():
        script = STOPWATCH.format(command)
        times = medians(
            {
                "sandbox": lambda script=script: elapsed(in_job(script)),
                "gocryptfs": lambda script=script: elapsed(in_gocryptfs(f"{script}; cat times")),
            }
        )
        verdict(f"{name}, times as fast as gocryptfs", times["gocryptfs"] / times["sandbox"], at_least=1.5)
