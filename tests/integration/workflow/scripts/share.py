"""Shares files with child processes in the ways that scripts commonly do."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path


def sh(command, **options):
    subprocess.run(command, shell=True, check=True, **options)


Path("out/appended").write_text("first\n")
sh("seq 2000 >> out/appended")
with open("out/appended", "a") as file:
    print(os.path.getsize("out/appended"), file=file)

Path("out/shortened").write_text("long\n" * 2000)
sh("echo short > out/shortened; tail -c 3 out/shortened > out/tail")
shutil.copy("out/shortened", "out/copied")

for mode in ("w", "w+"):
    with open(f"out/lent-{mode}", mode) as file:
        print("header", file=file, flush=True)
        for last in ("3", "4000", "3"):
            subprocess.run(["seq", last], stdout=file, check=True)
        print("footer", file=file)

with tempfile.NamedTemporaryFile() as file:
    sh(f"cat in > {file.name}")
    Path("out/held").write_bytes(Path(file.name).read_bytes() + file.read())

Path("out/replaced").write_text("old\n")
with open("out/replaced") as file:
    sh("seq 20 > new; mv new out/replaced")
    Path("out/before").write_text(file.read())

with tempfile.TemporaryFile() as file:
    subprocess.run(["seq", "3"], stdout=file, check=True)
    file.seek(0)
    Path("out/unnamed").write_bytes(file.read())
