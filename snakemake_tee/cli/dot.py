"""The job graph in Graphviz's language, with the confidential part coloured."""

from collections.abc import Iterator

from snakemake_tee.core.jobs import Job
from snakemake_tee.core.text import printable
from snakemake_tee.planning.porting import CLASSES, PortingReport

_FILL = {"confidential": "#f6c177", "public": "#ffffff", "undecided": "#dddddd"}


def _quoted(*lines: str) -> str:
    """Graphviz gives meaning to backslashes and HTML entities, even between quotes."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line).translate(escapes) for line in lines) + '"'


def _is_release(report: PortingReport, before: Job, job: Job) -> bool:
    """A public job may also follow a confidential checkpoint for the mere names of its files."""
    plan = report.plan
    return bool(plan.reasons[before] and not plan.reasons[job] and report.policy.released_outputs(before))


def graph(report: PortingReport, by_rule: bool) -> Iterator[str]:
    nodes: dict[tuple[str, ...], int] = {}
    number, pending = {}, set()
    for job in report.plan.reasons:
        wildcards = () if by_rule else (f"{name}: {value}" for name, value in job.wildcards.items())
        label = (job.rule, *wildcards, CLASSES[report.plan.class_of(job)])
        number[job] = nodes.setdefault(label, len(nodes))
        if job.pending:
            pending.add(number[job])

    yield "digraph plan {"
    yield '  node [shape=box, fontname="sans-serif", fontsize=10];'
    yield '  edge [color="#666666", fontname="sans-serif", fontsize=9];'
    for label, node in nodes.items():
        style = "rounded,filled" if node in pending else "rounded,filled,dashed"
        yield f'  {node} [label={_quoted(*label)}, style="{style}", fillcolor="{_FILL[label[-1]]}"];'
    edges = {
        (number[before], number[job]): _is_release(report, before, job)
        for job in number
        for before in report.workflow.needs[job]
    }
    for (start, end), is_release in sorted(edges.items()):
        yield f"  {start} -> {end}{' [label=released]' if is_release else ''};"
    yield "}"
