"""Turns the owner's plan into an approval, pinning every input that no approved job makes."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from snakemake_tee.core.attestation_policy import PATHS
from snakemake_tee.core.errors import TeeError, combined, raised_by
from snakemake_tee.core.jobs import UNDECIDED, DescribedJob, Job
from snakemake_tee.core.names import folders_above, lies_in
from snakemake_tee.core.policy import FILE_NAME
from snakemake_tee.core.project import Project
from snakemake_tee.core.public_work import MAKE_IT_HERE, PublicWork
from snakemake_tee.owner import cluster_made
from snakemake_tee.owner.approving.cluster import Cluster
from snakemake_tee.owner.inventory import Entry
from snakemake_tee.planning import discovery
from snakemake_tee.protocol.approval import Approval, ApprovedJob
from snakemake_tee.protocol.digests import digest, lock_digest, policy_digest, tools_digest
from snakemake_tee.protocol.grants import Definition
from snakemake_tee.protocol.messages import InputFacts, PublicFile
from snakemake_tee.toolset.cache import public_files
from snakemake_tee.toolset.for_job import python_modules


def draft(
    project: Project,
    cluster: Cluster,
    inventory: Mapping[str, Entry],
    specs: Sequence[DescribedJob],
    public_results: Sequence[str],
    arguments: Sequence[str],
    envvars: Sequence[str],
    work: PublicWork,
) -> Approval:
    """`specs` are the confidential and keyless jobs at their most threads, each after its sources."""
    policy = cluster.policy
    root = policy.attestation.insecure_test_root
    return Approval(
        time=int(time.time()),
        arguments=list(arguments),
        backend=cluster.lock.backend,
        project=cluster.lock.project,
        lock=lock_digest(cluster.lock),
        policy=policy_digest(policy),
        max_mem_mb=policy.max_mem_mb,
        attestation=policy.attestation.model_copy(update=dict.fromkeys(PATHS)),
        insecure_test_root=root.read_bytes().hex() if root else None,
        jobs=pinned(project, cluster, inventory, specs, envvars, work, {}, {}),
        public_results=sorted(public_results),
    )


def pinned(
    project: Project,
    cluster: Cluster,
    inventory: Mapping[str, Entry],
    specs: Sequence[DescribedJob],
    envvars: Sequence[str],
    work: PublicWork,
    earlier: Mapping[str, ApprovedJob],
    made: Mapping[str, str],
) -> dict[str, ApprovedJob]:
    """The entries for these jobs, which may read what the `earlier` ones make.

    `made` has the keys of those that are known to have left a file, declared or not.
    """
    definitions = {key: job.definition for key, job in earlier.items()}
    outputs = {name: key for key, one in definitions.items() for name in (*one.outputs, *one.logs)}
    outputs |= {output.path: spec.job.key for spec in specs for output in spec.job.outputs}
    outputs |= {
        name: key for name, key in made.items() if not lies_in(name, outputs) and name not in inventory
    }
    is_clusters = cluster_made.recogniser(cluster.owner, cluster.policy)
    drafter = _Drafter(project, inventory, cluster, envvars, outputs, work, is_clusters, dict(earlier))
    for key, job in earlier.items():
        makers = set(job.made_by.values())
        drafter.ancestors[key] = makers.union(*(drafter.ancestors.get(maker, ()) for maker in makers))
    if problems := [error for spec in specs for error in raised_by(drafter.add, spec)]:
        raise combined("this plan cannot be approved:", problems)
    return {spec.job.key: drafter.jobs[spec.job.key] for spec in specs}


@dataclass
class _Drafter:
    project: Project
    inventory: Mapping[str, Entry]
    cluster: Cluster
    envvars: Sequence[str]
    outputs: Mapping[str, str]
    """The approved jobs' outputs, with those jobs' keys."""
    work: PublicWork
    is_clusters: Callable[[str], bool]
    jobs: dict[str, ApprovedJob] = field(default_factory=dict)
    ancestors: dict[str, set[str]] = field(default_factory=dict)

    def add(self, spec: DescribedJob) -> None:
        try:
            self._add(spec)
        except TeeError as error:
            if not spec.job.keyless:
                raise
            raise TeeError(
                error.cause,
                f"{error.remedy} The rule is public, and runs attested since a confidential job needs it. "
                f"If it cannot, {MAKE_IT_HERE}.",
            ) from None

    def _add(self, spec: DescribedJob) -> None:
        job = spec.job
        if UNDECIDED in spec.payload.command + job.params_text:
            raise TeeError(
                f"the command or params of rule {job.rule} depend on files that do not exist yet",
                "Compute them within the command.",
            )
        made_by, may_read = self._from_other_jobs(job, job.key)
        if job.keyless:
            made_by, may_read = self._without_sealed(spec, made_by, may_read)
            spec = replace(spec, sealed_inputs={})
        checksums, left = self._from_downloads(spec)
        modules = [self.project.name(file) for file in python_modules(spec.payload)]
        sealed = {}
        for name in job.inputs:
            if name not in made_by and name not in checksums and not self.project.path(name).exists():
                raise self._unpinned(job.policy_name(name), job.rule)
        for name, declared in spec.sealed_inputs.items():
            if not self._producer(name) and (entry := self._entry(name)):
                sealed[name] = entry
            elif declared and not self._producer(name):
                raise TeeError(f"{name} is sealed, but was not sealed on this machine", "Seal it here again.")
        declared_files = {*discovery.declared_files(self.project, job), *job.references}
        declared_files.update(*map(discovery.index_names, job.references))
        given = (name for name in (*spec.public_inputs, *modules) if not self._comes_from_cluster(name))
        names = [name for name in given if not os.path.isabs(name) or name in declared_files]
        names = self._owners(names, job, made_by)
        public = public_files(self.project, names)
        folders = [name for name in names if name not in public]
        self._check_checksums(public, job)
        public |= checksums
        prepared, by_command = self.cluster.prepare(spec, public, folders)
        payload, programs = prepared.described.payload, self.cluster.programs(prepared, by_command)
        self.jobs[job.key] = ApprovedJob(
            definition=Definition.of(prepared.described),
            command=payload.command,
            config=payload.config and digest(payload.config),
            max_threads=job.threads,
            programs={command: place.sha256 for command, place in programs.items() if place.sha256},
            tools=tools_digest(prepared.tools, payload.environment),
            sealed=sealed,
            public=public,
            made_by=made_by,
            may_read=may_read,
            upstream=sorted({self.jobs[key].digest for key in made_by.values() if key in self.jobs}),
            temporary=[output.path for output in job.outputs if output.temporary],
            touched=sorted(
                out.path for out in prepared.described.job.outputs if not (out.required or out.log)
            ),
            folders=folders,
            variables={name: digest(spec.payload.environment[name]) for name in self.envvars},
            unattested=sorted(left),
            keyless=job.keyless,
            public_work=job.keyless
            and job.key not in self.work.derived
            and all(map(self._is_public_work, made_by.values())),
        )

    def _is_public_work(self, key: str) -> bool:
        return key in self.jobs and self.jobs[key].public_work

    def _without_sealed(
        self, spec: DescribedJob, made_by: dict[str, str], may_read: dict[str, str]
    ) -> tuple[dict[str, str], dict[str, str]]:
        """A keyless job does without a sealed file that is only guessed to be its input."""
        plain = {
            name: key
            for name, key in made_by.items()
            if key not in self.jobs or lies_in(name, self.jobs[key].definition.released)
        }
        certain = [name for name, is_certain in spec.sealed_inputs.items() if is_certain]
        for name in (*certain, *(made_by.keys() - plain.keys()).intersection(spec.job.inputs)):
            raise TeeError(
                f"{spec.job.label} would read the sealed file {name}", f'Add "{name}" to its `input:`.'
            )
        return plain, {name: key for name, key in may_read.items() if self._is_public_work(key)}

    def _from_downloads(self, spec: DescribedJob) -> tuple[dict[str, PublicFile], set[str]]:
        """What it gets by checksum, such as an input and its index, and all that their jobs leave."""
        job, known = spec.job, self.work.checksums
        makers = {self.work.vouched_for[name] for name in job.inputs if name in self.work.vouched_for}
        lasting = [out for maker in makers for out in maker.outputs if not out.temporary]
        results = {out.path for out in lasting if not out.log or out.path in known}
        words = discovery.words_in(spec.payload.command, job.params) if makers else ()
        read = set(discovery.led_to(words, job.inputs, results))
        read.update(up for word in words for up in folders_above(os.path.normpath(word)) if up in results)
        for name in sorted(read - known.keys()):
            raise TeeError(
                f"rule {job.rule} may read {name}, which rule {self.work.vouched_for[name].rule} makes "
                "unattested, and which has no checksum",
                f"Give its SHA-256 as well, or make it in a rule of its own. Or {MAKE_IT_HERE}.",
            )
        given = sorted(read.union(job.inputs) & known.keys())
        left = {out.path for out in lasting}.union(*(self.work.left_before[maker] for maker in makers))
        left = {name for name in left if not (os.path.isabs(name) or self._producer(name))}
        return {name: PublicFile(sha256=known[name], size=None) for name in given}, left

    def _comes_from_cluster(self, name: str) -> bool:
        return (
            bool(self._producer(name)) or name in self.work.checksums or lies_in(name, self.work.vouched_for)
        )

    def _owners(self, names: list[str], job: Job, made_by: Mapping[str, str]) -> list[str]:
        """Without copies of what its attested sources leave undeclared, which it gets by their receipts."""
        has_attested_source = any(self.jobs[key].keyless for key in made_by.values() if key in self.jobs)
        for name in filter(self.is_clusters, names):
            if lies_in(name, job.inputs) or not has_attested_source:
                raise TeeError(
                    f"rule {job.rule} reads {name}, which you once left to the cluster, so this copy may "
                    "have come from there",
                    f"If you vouch for it, list it under `pin` in {FILE_NAME}. Otherwise delete it.",
                )
        return [name for name in names if not self.is_clusters(name)]

    def _check_checksums(self, public: Mapping[str, PublicFile], job: Job) -> None:
        for name, file in public.items():
            listed = self.cluster.policy.checksums.get(job.policy_name(name))
            if (listed or self.work.expected.get(name, file.sha256)) != file.sha256:
                raise TeeError(
                    f"{name} does not have the checksum that {FILE_NAME if listed else 'its rule'} gives",
                    "Delete this copy of it, or correct the checksum.",
                )

    def _from_other_jobs(self, job: Job, own_key: str) -> tuple[dict[str, str], dict[str, str]]:
        """What the job must get, and what it gets if it is there. None of it need exist here yet."""
        made_by = {name: key for given in job.inputs for name, key in self._producers(given)}
        ancestors = set(made_by.values()).union(*(self.ancestors.get(key, ()) for key in made_by.values()))
        self.ancestors[own_key] = ancestors
        earlier = {
            name: up for key in ancestors if (up := self.jobs.get(key)) for name in up.definition.outputs
        }

        named = discovery.Listing(self.project).named_paths(job).union(job.references)
        # These are given whole. What a glob finds in a copy of one must not change the plan.
        whole = {name for name, key in made_by.items() if key in self.jobs and self.jobs[key].keyless}
        named = {name for name in named if whole.isdisjoint(folders_above(name))}
        # In order, since two files may share an index's name, and the last one's job is taken for its maker.
        undeclared = {name: key for name in sorted(named) if (key := self._producer(name))}
        undeclared |= {name: self.outputs[name] for name in sorted(discovery.covered(job, named, earlier))}
        for base in (*made_by, *undeclared):
            for name in discovery.index_names(base):
                undeclared[name] = self._producer(name) or self._producer(base) or own_key
        # What is sure to have been made by then is required, so the cluster cannot withhold it.
        made_by |= {
            name: key
            for name, key in undeclared.items()
            if name in earlier and name not in earlier[name].temporary
        }
        may_read = {name: key for name, key in undeclared.items() if name not in made_by and key != own_key}
        return dict(sorted(made_by.items())), dict(sorted(may_read.items()))

    def _producer(self, name: str) -> str | None:
        return next(
            (self.outputs[up] for up in map(str, (name, *PurePosixPath(name).parents)) if up in self.outputs),
            None,
        )

    def _producers(self, name: str) -> Iterator[tuple[str, str]]:
        """An input is an output, lies in one, or is a folder that holds some."""
        if key := self._producer(name):
            yield name, key
        elif self.project.path(name).is_dir():
            yield from (
                (output, key) for output, key in self.outputs.items() if output.startswith(f"{name}/")
            )

    def _entry(self, name: str) -> InputFacts | None:
        """Only the inventory says what a file is, never a header, which the cluster may have sent."""
        for bound in (name, self.project.name(self.project.path(name).resolve())):
            if entry := self.inventory.get(bound):
                return InputFacts(bound, entry.identity, entry.key_id, entry.size)
        return None

    def _unpinned(self, name: str, rule: str) -> TeeError:
        return TeeError(
            f"rule {rule} reads {name}, which is not here to be pinned, and which no job can make attested",
            f"Put it here, or give its SHA-256 under `checksums` in {FILE_NAME}.",
        )
