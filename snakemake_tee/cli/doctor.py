from argparse import ArgumentParser, Namespace
from pathlib import Path

from snakemake_tee.backends import DEFAULT, registry
from snakemake_tee.backends.launcher import launcher_for
from snakemake_tee.cli.values import whole_number
from snakemake_tee.core.errors import TeeError, raised_by
from snakemake_tee.core.policy import Policy
from snakemake_tee.core.project import Project

_BENCH_ONLY = ("save", "compare", "duration", "rounds", "tolerance", "epc_mb")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--profile", choices=registry.names(), help="fail unless this one can run; by default sandbox"
    )
    add = parser.add_argument_group("qualifying a node").add_argument
    add("--bench", action="store_true", help="time one program outside and inside that profile's backend")
    add("--save", type=Path, metavar="FILE", help="keep the results as a baseline, unless the node fails")
    add("--compare", type=Path, metavar="FILE", help="fail if the node is slower than this baseline")
    add("--duration", type=whole_number(1, 7 * 86400), metavar="SECONDS", help="then load all cores so long")
    add("--rounds", type=whole_number(3, 100), metavar="N", help="samples of each measurement")
    add("--tolerance", type=whole_number(0, 1000), metavar="PERCENT", help="how much slower is no regression")
    add("--epc-mb", type=whole_number(2, 1 << 24), metavar="MIB", help="size the working sets for this EPC")


def run(options: Namespace) -> int:
    if options.bench:
        from snakemake_tee.cli import bench

        bench.run(options)
        return 0
    for name in _BENCH_ONLY:
        if getattr(options, name) is not None:
            raise TeeError(f"--{name.replace('_', '-')} is an option of the benchmark", "Add --bench.")
    launchers = [launcher_for(name, Project(Path.cwd()), Policy()) for name in registry.names()]
    for probe in dict.fromkeys(probe for launcher in launchers for probe in launcher.probes()):
        print(f"{'ok     ' if probe.ok else 'missing'}  {probe.name}: {probe.finding}")
        if not probe.ok:
            print(f"         {probe.remedy}")
    ready = [launcher.model.name for launcher in launchers if not raised_by(launcher.check)]
    print(f"\nProfiles that can run here: {', '.join(ready) or 'none'}.")
    return 0 if (options.profile or DEFAULT) in ready else 1
