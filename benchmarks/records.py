"""Whether a step's record agrees with /usr/bin/time, on a rule with known threads, CPU time and memory.

The peer is a plain run of the same command, so the figures include what the backend itself uses. Threads are
compared as busy cores, since /usr/bin/time counts none. Those and the wall time need a quiet machine.
"""

import json
import os
import random
import statistics
import sys
from collections import defaultdict

from harness import REPEATS, new_project, run, verdict, workspace

THREADS, MEGABYTES = 2, 600
ROUNDS = int(os.environ.get("ROUNDS", 3_000_000_000))
SOURCE = r"""
#include <pthread.h>
#include <stdlib.h>

/* Each multiplication waits for the last, so a busy neighbour hardly changes the time. */
static void *work(void *rounds) {
    unsigned long state = 1;
    for (long left = *(long *)rounds; left; left--) state = state * state + 3;
    return (void *)state;
}

int main(int count, char **words) {
    long threads = atol(words[1]), bytes = atol(words[2]) * 1000000, rounds = atol(words[3]);
    volatile char *memory = malloc(bytes);
    for (long at = 0; at < bytes; at += 4096) memory[at] = 1;
    pthread_t workers[threads];
    for (int n = 0; n < threads; n++) pthread_create(&workers[n], 0, work, &rounds);
    for (int n = 0; n < threads; n++) pthread_join(workers[n], 0);
}
"""
profiles = sys.argv[1:] or ["sandbox"]

with workspace() as root:
    (root / "bin").mkdir()
    (root / "load.c").write_text(SOURCE)
    run("cc", "-O2", "-pthread", "load.c", "-o", "bin/load", folder=root)
    command = ["load", str(THREADS), str(MEGABYTES), str(ROUNDS)]
    project = new_project(root / "project")
    (project / "tee.yaml").write_text("confidential: [load]\n")
    (project / "Snakefile").write_text(
        f"rule load:\n output: 'out'\n threads: {THREADS}\n shell: {' '.join(command) + ' > out'!r}\n"
    )
    os.environ["PATH"] += f":{root / 'bin'}"

    def by_time() -> dict[str, float]:
        run("/usr/bin/time", "-o", "time.txt", "-f", "%e %U %S %M", *command, folder=root)
        wall, user, system, kibibytes = map(float, (root / "time.txt").read_text().split())
        return {"wall s": wall, "CPU s": user + system, "memory MB": kibibytes * 1024 / 1e6}

    def by_record(profile: str) -> dict[str, float]:
        run("snakemake", "--profile", profile, "--cores", str(THREADS), "--force", folder=project)
        [record] = json.loads(run("snakemake-tee", "report", "--json", "--no-verify", folder=project))
        seconds, memory = record["seconds"], record["peak_memory_bytes"] / 1e6
        print(f"  {profile}: {record['threads']['peak']} threads at the peak")
        return {"wall s": seconds["run"], "CPU s": seconds["cpu"], "memory MB": memory}

    seen: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for round_number in range(min(REPEATS, 3)):
        for name in random.Random(round_number).sample(["time", *profiles], len(profiles) + 1):
            figures = by_time() if name == "time" else by_record(name)
            figures["busy cores"] = figures["CPU s"] / figures["wall s"]
            print(f"  {name}: " + ", ".join(f"{v:.2f} {what}" for what, v in figures.items()), flush=True)
            for what, value in figures.items():
                seen[name][what].append(value)
    for profile in profiles:
        for what, values in seen[profile].items():
            ratio = statistics.median(values) / statistics.median(seen["time"][what])
            verdict(f"{profile}, {what}, % from /usr/bin/time", abs(ratio - 1) * 100, at_most=10)
