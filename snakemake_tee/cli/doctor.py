from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import replace

from snakemake_tee import backends, node
from snakemake_tee.backends import namespaces
from snakemake_tee.errors import TeeError
from snakemake_tee.node import Probe


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--profile", choices=backends.NAMES, default="sandbox", help="fail unless this one can run"
    )


def _probe(name: str, found: str, attempt: Callable[[], None]) -> Probe:
    try:
        attempt()
    except TeeError as error:
        return Probe(name, False, error.cause, error.remedy)
    return Probe(name, True, found)


def _check_fuse() -> None:
    if obstacle := namespaces.fuse_obstacle():
        raise TeeError(
            obstacle, "The sandbox holds files in memory instead. `sudo chmod 666 /dev/fuse` allows FUSE."
        )


def run(options: Namespace) -> int:
    isolation = _probe("Namespaces", "bubblewrap isolates jobs", namespaces.check)
    direct = replace(node.probe_gramine(sgx=False), name="Gramine in direct mode")
    sgx = _probe("SGX", "", node.require_sgx)
    for probe in (
        isolation,
        _probe("FUSE", "it mounts in a private namespace", _check_fuse),
        direct,
        *node.probe_node(),
    ):
        print(f"{'ok     ' if probe.ok else 'missing'}  {probe.name}: {probe.finding}")
        if not probe.ok:
            print(f"         {probe.remedy}")
    ready = {
        "sandbox": isolation.ok,
        "gramine-direct": isolation.ok and direct.ok,
        "gramine-sgx": isolation.ok and sgx.ok,
    }
    print(f"\nProfiles that can run here: {', '.join(name for name in ready if ready[name]) or 'none'}.")
    return 0 if ready[options.profile] else 1
