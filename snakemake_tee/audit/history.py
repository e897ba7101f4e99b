"""What became of files after they were made: the owner's moves, and later attempts at their jobs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from snakemake_tee.audit.archive import ArchivedStep, StepReader, bounded
from snakemake_tee.audit.findings import Finding, Verdict, judged
from snakemake_tee.core import stored
from snakemake_tee.core.errors import TeeError
from snakemake_tee.core.names import folders_above
from snakemake_tee.core.project import Project
from snakemake_tee.protocol.moves import Move, Place
from snakemake_tee.protocol.trust import Entry, Trust


class Moves:
    """A version is a sealed file's identity, which a move changes, or a plain file's hash."""

    def __init__(self, project: Project, owner: bytes) -> None:
        self.rejected: list[Finding] = []
        self._back: dict[Place, list[Place]] = defaultdict(list)
        self._on: dict[Place, list[Place]] = defaultdict(list)
        self._before: dict[str, str] = {}
        self._sources: dict[Place, list[Path]] = defaultdict(list)
        for path in sorted(project.moves.glob("*.json")):
            try:
                files = _read_move(path, owner).files
            except TeeError as error:
                self.rejected.append(judged(error))
                continue
            for before, after in files:
                self._back[after].append(before)
                self._on[before].append(after)
                self._sources[after].append(path)
                if before[1] and after[1]:
                    self._before[after[1]] = before[1]

    def original(self, version: str | None) -> str | None:
        """The version that was made or sealed. No circle is possible, since each header has a new nonce."""
        while version in self._before:
            version = self._before[version]
        return version

    def earlier(self, name: str, identity: str | None) -> list[Place]:
        """This place, and those that the file was moved from."""
        return _reachable(self._back, (name, identity))

    def later(self, name: str, identity: str | None) -> list[Place]:
        """This place, and those that the file was moved to."""
        return _reachable(self._on, (name, identity))

    def documents(self, places: Iterable[Place]) -> set[Path]:
        """Those that tell how files came to these places."""
        visited = (place for end in places for place in self.earlier(*end))
        return {path for place in visited for path in self._sources.get(place, ())}

    def places_of(self, versions: set[str]) -> list[Place]:
        """Where moves have put files that were once, or are now, one of these sealed versions."""
        originals = set(map(self.original, versions))
        return [place for place in self._sources if self.original(place[1]) in originals]


def _read_move(path: Path, owner: bytes) -> Move:
    with stored.reading(bounded(path), "move") as fields:
        try:
            return Move.verify(fields["move"], owner, str(path))
        except TeeError as error:
            raise judged(error, Verdict.FORGED) from None


def _reachable(edges: Mapping[Place, list[Place]], start: Place) -> list[Place]:
    found = [start]
    for place in found:
        found += (other for other in edges.get(place, ()) if other not in found)
    return found


class Journal:
    """The owner's journal, as it bears on one copy of the project."""

    def __init__(self, project: Project, trust: Trust) -> None:
        self._copy, self.granted = str(project.root), {one.batch_id: one for one in trust.journal if one.step}
        self._by_output: dict[str, list[Entry]] = defaultdict(list)
        for entry in trust.journal:
            for output in entry.outputs:
                self._by_output[output].append(entry)

    @property
    def outputs(self) -> list[str]:
        return list(self._by_output)

    def last(self, output: str, remote: bool = False) -> Entry | None:
        """Of the attempts in this copy, or with `remote`, of those on the cluster."""
        copy = None if remote else self._copy
        return next(
            (entry for entry in reversed(self._by_output.get(output, ())) if entry.copy == copy), None
        )

    def is_public(self, output: str) -> bool:
        entries = self._by_output.get(output)
        return bool(entries and not (self.last(output) or entries[-1]).step)

    def steps_behind(self, files: Mapping[str, str | None], read: StepReader) -> list[ArchivedStep]:
        """Files are given with their batch ids. It misses steps that ran before the journal was begun."""
        names, seen = [*files], set(files)
        for batch_id in self.granted.keys() & files.values():
            names += self.granted[batch_id].outputs
        steps: dict[str, ArchivedStep | None] = {}
        for name in names:
            entries = (one for up in (name, *folders_above(name)) for one in self._by_output.get(up, ()))
            for step_id in {entry.step for entry in entries if entry.step and entry.step not in steps}:
                step = steps[step_id] = read(step_id)
                if step:
                    names += set(step.inputs) - seen
                    seen.update(step.inputs)
        return list(filter(None, steps.values()))
