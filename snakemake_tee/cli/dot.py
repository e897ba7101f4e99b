"""The job graph in Graphviz's language, with the confidential part coloured."""

from collections.abc import Iterator

from snakemake_tee.core.text import printable
from snakemake_tee.planning.porting import PortingReport

_FILL = {"confidential": "#f6c177", "public": "#ffffff"}


def _quoted(*lines: str) -> str:
    """Graphviz gives meaning to backslashes and HTML entities, even between quotes."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line).translate(escapes) for line in lines) + '"'


def graph(report: PortingReport, by_rule: bool) -> Iterator[str]:
    nodes: dict[tuple[str, ...], int] = {}
    number, pending = {}, set()
    for job, reason in report.plan.reasons.items():
        wildcards = () if by_rule else (f"{name}: {value}" for name, value in job.wildcards.items())
        label = (job.rule, *wildcards, "confidential" if reason else "public")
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
        (number[before], number[job]): bool(report.plan.reasons[before] and not report.plan.reasons[job])
        for job in number
        for before in report.workflow.needs[job]
    }
    for (start, end), is_release in sorted(edges.items()):
        yield f"  {start} -> {end}{' [label=released]' if is_release else ''};"
    yield "}"
