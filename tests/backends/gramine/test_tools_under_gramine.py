"""A tool set is sufficient if the tool, under real Gramine, writes the bytes of a plain run."""

import gzip
import random
import shutil
import sys
from pathlib import Path

import pytest
from handmade import ENVIRONMENT, private_cache, run_inside, run_plain  # noqa: F401
from needs import needs, needs_commands, skip_without

pytestmark = needs_commands("gramine-direct")
BIOINFORMATICS = needs_commands("bowtie2", "bwa", "samtools", "bcftools", "fastp")
PAIRS = "-1 r1.fq.gz -2 r2.fq.gz -x ref"


@pytest.fixture
def work(tmp_path):
    folder = tmp_path / "work"
    folder.mkdir()
    (folder / "words").write_text("b 1\nB 2\né 3\na 4\n_c 5\nZ 6\n", encoding="utf-8")
    (folder / "words.gz").write_bytes(gzip.compress(b"packed\n"))
    return folder


@pytest.fixture(scope="module")
def reads(tmp_path_factory):
    """Pairs with one variant and many duplicates, their reference with its indexes, and their alignments."""
    folder = tmp_path_factory.mktemp("reads") / "work"
    folder.mkdir()
    draw = random.Random(1)
    genome = "".join(draw.choices("ACGT", k=2000))
    sample = genome[:900] + ("A" if genome[900] != "A" else "C") + genome[901:]
    (folder / "ref.fa").write_text(f">chr\n{genome}\n")
    starts = [draw.randrange(0, 1700, 10) for _ in range(300)]
    reverse = sample.translate(str.maketrans("ACGT", "TGCA"))
    mates = [[sample[s : s + 80] for s in starts], [reverse[s + 200 : s + 280][::-1] for s in starts]]
    for number, mate in enumerate(mates, 1):
        text = "".join(f"@r{n}\n{bases}\n+\n{'I' * 80}\n" for n, bases in enumerate(mate))
        (folder / f"r{number}.fq.gz").write_bytes(gzip.compress(text.encode()))
    for command in (
        "bowtie2-build -q ref.fa ref",
        "bowtie2-build -q --large-index ref.fa large",
        "bwa index ref.fa",
        "samtools faidx ref.fa",
        f"bowtie2 {PAIRS} -S a.sam",
        "samtools sort -o a.bam a.sam",
        "bcftools mpileup -f ref.fa -o a.vcf a.bam",
    ):
        run_plain(command.split(), folder)
    return folder


def assert_same(argv, folder, environment=ENVIRONMENT, outputs=(), **options):
    def collect(result):
        files = [(folder / name).read_bytes() for name in outputs]
        for name in outputs:
            (folder / name).unlink()
        return files or [result.stdout]

    plain = collect(run_plain(argv, folder, environment))
    inside = run_inside(argv, folder, environment, **options)
    assert inside.returncode == 0, (inside.stdout + inside.stderr).decode(errors="replace")
    assert any(plain)
    assert collect(inside) == plain
    return plain[0]


@pytest.mark.parametrize(
    "argv",
    [
        ["cat", "words"],
        ["sort", "words"],
        ["awk", "{ n += $2; print toupper($1) } END { print n }", "words"],
        ["sed", "s/^./x/", "words"],
        ["gzip", "-nc", "words"],
        ["zcat", "words.gz"],
        ["iconv", "-f", "UTF-8", "-t", "ISO-8859-15", "words"],
        ["perl", "-MList::Util=sum", "-MDigest::MD5=md5_hex", "-e", "print md5_hex(sum(1, 2))"],
        ["python3", "-c", "import gzip, json, sqlite3, sys; print(gzip.open('words.gz').read(), sys.path)"],
    ],
    ids=lambda argv: argv[0],
)
def test_common_tools(argv, work):
    if shutil.which(argv[0], path=ENVIRONMENT["PATH"]) is None:
        skip_without("tools", f"not installed: {argv[0]}")
    assert_same(argv, work)


def test_virtual_environment_imports_its_packages(work):
    code = "import sys, pydantic_core; print(sys.prefix, pydantic_core.to_json([1]))"
    environment = ENVIRONMENT | {"PATH": f"{Path(sys.executable).parent}:/usr/bin"}
    assert sys.prefix.encode() in assert_same([Path(sys.executable).name, "-c", code], work, environment)


@needs_commands("cc")
def test_static_program(work):
    (work / "hello.c").write_text('int puts(const char *); int main(void) { return puts("static") < 0; }')
    run_plain(["cc", "-static", "-o", "../hello", "hello.c"], work)
    assert assert_same([str(work.parent / "hello")], work) == b"static\n"


@needs_commands("localedef")
@needs("tools", Path("/usr/share/i18n/locales/en_US").exists(), "no locale sources")
def test_sort_follows_the_locale_in_folders_and_in_an_archive(work, monkeypatch):
    host = work.parent / "root/usr/lib/locale"
    host.mkdir(parents=True)
    run_plain(["localedef", "-i", "en_US", "-f", "UTF-8", host / "en_US.utf8"], work)
    english = ENVIRONMENT | {"LANG": "en_US.UTF-8"}
    expected = assert_same(["sort", "words"], work, english | {"LOCPATH": str(host)})
    assert expected.startswith(b"a 4")

    run_plain(["localedef", f"--prefix={work.parent}/root", "--add-to-archive", host / "en_US.utf8"], work)
    shutil.rmtree(host / "en_US.utf8")
    monkeypatch.setattr("snakemake_tee.toolset.locales._HOST_LOCALES", str(host))
    assert run_inside(["sort", "words"], work, english).stdout == expected


@needs("tools", Path("/usr/share/zoneinfo/Asia/Tokyo").exists(), "no time zone data")
def test_time_zone(work):
    assert assert_same(["date", "-d@0", "+%H"], work, ENVIRONMENT | {"TZ": "Asia/Tokyo"}) == b"09\n"


@BIOINFORMATICS
@pytest.mark.parametrize(
    ("command", "outputs"),
    [
        ("fastp -w 2 -i r1.fq.gz -I r2.fq.gz -o t1.fq.gz -O t2.fq.gz", ["t1.fq.gz", "t2.fq.gz"]),
        ("bowtie2-build -q ref.fa again", ["again.1.bt2", "again.rev.1.bt2"]),
        (f"bowtie2 {PAIRS} -p 2 --reorder -S out.sam", ["out.sam"]),
        ("bowtie2 -U r1.fq.gz -x large -S out.sam", ["out.sam"]),
        (f"bowtie2 {PAIRS} --no-unal --al-conc-gz al.%.gz -S out.sam", ["out.sam", "al.1.gz"]),
        ("bwa mem -t 2 -o out.sam ref.fa r1.fq.gz r2.fq.gz", ["out.sam"]),
        ("samtools sort -@ 2 -o out.bam a.sam", ["out.bam"]),
        ("bcftools call -mv --no-version -o out.vcf a.vcf", ["out.vcf"]),
        ("bcftools +counts a.vcf", []),
    ],
)
def test_sequence_tools(command, outputs, reads):
    assert_same(command.split(), reads, outputs=outputs)


@BIOINFORMATICS
def test_bowtie2_wrapper_without_a_shortcut(reads):
    assert_same(["bowtie2", *PAIRS.split(), "-S", "out.sam"], reads, outputs=["out.sam"], as_runner=False)


@BIOINFORMATICS
@needs_commands("PicardCommandLine")
def test_picard_marks_the_same_duplicates(reads):
    argv = ["PicardCommandLine", "MarkDuplicates", "-I", "a.bam", "-O", "d.bam", "-M", "d.txt"]
    assert_same(argv, reads, outputs=["d.bam"])
