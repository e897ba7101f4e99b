"""Whether all that a step made at an output is still there, wherever the owner has moved it."""

import os

from snakemake_tee.audit.archive import ArchivedStep
from snakemake_tee.audit.chain import Chain
from snakemake_tee.audit.findings import RERUN, forged, uncheckable
from snakemake_tee.core.names import folders_above


def missing(chain: Chain, step: ArchivedStep, output: str) -> list[str]:
    return [name for name in step.made_at(output) if not _is_there(chain, step, name)]


def check_nothing_is_missing(chain: Chain, step: ArchivedStep, output: str, home: str) -> None:
    """`home` is the output, or where it was moved to."""
    for name in (home + made.removeprefix(output) for made in missing(chain, step, output)):
        if os.path.lexists(chain.project.path(name)):
            raise forged(f"{name} is no longer a file, or the link that its job made")
        raise uncheckable(f"{name} is missing", f"Copy it here. Otherwise, {RERUN.lower()}")


def check_moved_link(chain: Chain, link: str) -> None:
    for place in chain.moves.destinations(link, None):
        is_good = (_is_link_there(chain, step, link, place) for step in chain.linkers[link])
        if os.path.lexists(chain.project.path(place)) and not any(is_good):
            raise forged(f"{place} is no longer the link that its job made")


def folder_of(chain: Chain, step: ArchivedStep, name: str) -> tuple[str, str] | None:
    """The step's `directory()` that a file is part of, and that folder's present name."""
    for was in (was for was, maker in chain.origins(name) if maker is step):
        for output in (up for up in folders_above(was) if up in step.grant.definition.outputs):
            home = name.removesuffix(was.removeprefix(output))
            if (home, None) in chain.moves.later(output, None):
                return output, home
    return None


def _is_there(chain: Chain, step: ArchivedStep, name: str) -> bool:
    if version := step.versions.get(name):
        return bool(chain.whereabouts(name, version) or chain.version(name))
    return any(_is_link_there(chain, step, name, place) for place, _ in chain.moves.later(name, None))


def _is_link_there(chain: Chain, step: ArchivedStep, link: str, place: str) -> bool:
    """It need not lead anywhere: its target may be in another copy, or where the project once lay."""
    text = chain.link_text(place)
    if text == step.receipt.predicate.links[link]:
        return True
    # A copy may have put the target's files in its place. Where it was made, they are checked as files.
    if place == link and chain.project.path(place).is_file():
        return True
    had = {place + name.removeprefix(link): one for name, one in chain.behind_link(step, link, link).items()}
    same = (chain.moves.original(chain.version(name)) == version for name, version in had.items())
    return bool(had) and all(same) and (not text or place in had)
