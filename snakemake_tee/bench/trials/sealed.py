"""Where the products of a trial under a backend go. It leaves no receipt, which `verify` would count."""

import shutil
from pathlib import Path

from snakemake_tee.core.names import lies_in
from snakemake_tee.node.placement import Products, product_names


def into_scratch(scratch: Path, places: dict[str, Path], made: Products) -> None:
    """Fills in `places`. The console, and the logs of a failure, are kept beside the record."""
    project, spec, receipt, staged = made.project, made.spec, made.receipt, made.staged
    own, declared = project.steps / made.record.id, {output.path for output in spec.job.outputs}
    own.mkdir(parents=True, exist_ok=True)
    for number, name in enumerate(product_names(receipt)):
        place = scratch / str(number)
        if name == spec.console:
            place = project.path(name)
        elif name in spec.job.logs:
            if receipt.succeeded or name not in staged:
                continue
            place = own / f"log-{number}"
            made.record.logs.append(project.name(place))
        elif name in receipt.predicate.folders or not lies_in(name, declared):
            continue
        else:
            places[name] = place
        if name in staged:
            shutil.move(staged[name]["location"], place)
        else:
            place.symlink_to(receipt.predicate.links[name])
