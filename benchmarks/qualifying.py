"""`doctor --bench --compare` stays quiet on a repeat, and catches a node that is slowed by half.

All of it runs on one CPU. A busy loop on that CPU then takes half of its time.
"""

import os
import subprocess
import sys

from harness import REPEATS, verdict, workspace

profile = sys.argv[1] if sys.argv[1:] else "sandbox"
BENCH = [
    "snakemake-tee",
    "doctor",
    "--bench",
    "--profile",
    profile,
    "--rounds",
    str(REPEATS),
    "--epc-mb",
    "32",
]
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def regressions(title: str, *options: str) -> int:
    print(f"{title}:", flush=True)
    done = subprocess.run([*BENCH, *options], capture_output=True, text=True)
    found = [line for line in done.stdout.splitlines() if "REGRESSED" in line]
    if bool(done.returncode) != bool(found):
        sys.exit(f"exit status {done.returncode} with {len(found)} regressions:\n{done.stderr}")
    passes = done.stderr.count("Round 1 of")
    print(*found, f"  exit status {done.returncode}; passes: {passes}", sep="\n", flush=True)
    return len(found)


with workspace() as root:
    baseline = str(root / "baseline.json")
    regressions("the baseline", "--save", baseline)
    verdict(f"{profile}, regressions on a repeat", regressions("a repeat", "--compare", baseline), at_most=0)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
        try:
            slowed = regressions("beside a busy loop", "--compare", baseline)
        finally:
            rival.kill()
    verdict(f"{profile}, regressions at half speed", slowed, at_least=1)
