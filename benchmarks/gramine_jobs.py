"""Under gramine-direct, against plain Snakemake: a 4 GB index, a script with pandas, and sorting 2 GB."""

import os
import shutil
import sys

from harness import REPEATS, medians, new_project, random_file, run, timed, verdict, workspace

if not shutil.which("gramine-direct"):
    print("skipped: Gramine is not installed")
    sys.exit()

SNAKEFILE = """
rule no_index:
    input: "table"
    output: "a"
    shell: "cksum table > a"
rule unread_index:
    input: "table", "big.index"
    output: "b"
    shell: "cksum table > b"
rule read_index:
    input: "table", "big.index"
    output: "c"
    shell: "cksum {input} > c"
rule pandas:
    input: "table"
    output: "d"
    script: "describe.py"
rule sort:
    input: "reads.bam"
    output: "sorted.bam", "sorted.bam.bai"
    threads: 2
    shell: "samtools sort -@ {threads} -o sorted.bam reads.bam; samtools index sorted.bam"
"""
SCRIPT = "import pandas\npandas.read_csv(snakemake.input[0]).describe().to_csv(snakemake.output[0])\n"
SIMULATION = (
    "srand(1); print qq(\\@SQ\\tSN:c\\tLN:200000000\\n); sub text { join '', map $_[rand @_], 1..150 }"
    "for (1..100000) { print join(qq(\\t), qq(r$_), 0, 'c', 1 + int rand 1e8, 60, '150M', '*', 0, 0,"
    "text(qw(A C G T)), text(map chr, 40..73)), qq(\\n) }"
)

with workspace() as root:
    plain, sealed = root / "plain", new_project(root / "sealed")
    plain.mkdir()
    (plain / "table").write_text("a,b\n1,2\n3,4\n")
    (root / "part.sam").write_text(run("perl", "-e", SIMULATION, folder=root))
    run("samtools", "view", "-o", "part.bam", "part.sam", folder=root)
    parts = ["part.bam"] * -(-2_000_000_000 // (root / "part.bam").stat().st_size)
    run("samtools", "cat", "-o", plain / "reads.bam", *parts, folder=root)
    run("snakemake-tee", "seal", plain / "table", plain / "reads.bam", ".", folder=sealed)
    os.truncate(random_file(root / "big.index", 4), 4_000_000_000)
    for project in (plain, sealed):
        (project / "Snakefile").write_text(SNAKEFILE)
        (project / "describe.py").write_text(SCRIPT)
        (project / "big.index").symlink_to(root / "big.index")

    def ours(rule: str) -> float:
        return timed("snakemake", "--profile", "gramine-direct", "--force", rule, folder=sealed)

    def compared(rule: str, repeats: int = REPEATS) -> tuple[float, float]:
        def theirs() -> float:
            return timed("snakemake", "--cores", "all", "--force", rule, folder=plain)

        times = medians({"gramine-direct": lambda: ours(rule), "plain": theirs}, repeats)
        return times["gramine-direct"], times["plain"]

    for rule, what, bar in (("read_index", "reading a 4 GB index", 5), ("pandas", "a script with pandas", 2)):
        confidential, baseline = compared(rule)
        verdict(f"{what}, seconds more than plain", confidential - baseline, at_most=bar)
    times = medians({rule: lambda rule=rule: ours(rule) for rule in ("no_index", "unread_index")})
    # Runs differ by about this much.
    verdict("an unread 4 GB index, seconds more", times["unread_index"] - times["no_index"], at_most=0.1)
    confidential, baseline = compared("sort", repeats=1)
    verdict("sorting and indexing 2 GB, times plain", confidential / baseline, at_most=1.15)
