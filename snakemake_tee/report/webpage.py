"""The report as one file that needs no network."""

from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from snakemake_tee import __version__
from snakemake_tee.core.text import count, printable
from snakemake_tee.report import charts, drawing, summary, tables, timeline
from snakemake_tee.report.advice import Advice
from snakemake_tee.report.selection import Selection
from snakemake_tee.report.steps import CLAIMED, PROTECTED, UNPROTECTED, backends_of, grouped
from snakemake_tee.report.verification import STATES

_MOST_PROBLEMS = 20


def is_report(path: Path) -> bool:
    """Or empty. Anything else may be a result that a slip of the hand would replace."""
    with path.open("rb") as file:
        start = file.read(200)
    return not start or b'<meta name="generator" content="snakemake-tee">' in start


def render(
    shown: Selection, baseline: Selection | None, advice: Sequence[Advice], epc_mib: float | None
) -> str:
    steps, verification = shown.steps, shown.verification
    rules = summary.by_rule(steps, epc_mib)
    drawn = charts.longest(rules)
    figures = {
        "timeline": timeline.draw(steps),
        "phases": charts.phases(drawn),
        "threads": charts.threads(drawn),
        "memory": charts.memory(drawn),
    }
    listed = {
        "rules": _table(tables.RULES, rules),
        "steps": _table([*tables.STEPS, tables.STEP_ID], steps),
        "advice": _table(tables.ADVICE, advice),
    }
    changes = summary.compare(baseline, shown) if baseline else []
    if baseline:
        source = f"A: {backends_of(baseline.steps)}; B: {backends_of(steps)}"
        figures["comparison"] = charts.comparison(changes, source)
        listed["comparison"] = _table(tables.CHANGES, changes)

    folder = files(__package__) / "page"
    scripts = [get_plotlyjs(), (folder / "report.js").read_text()]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"duration": drawing.duration, "count": count, "printable": printable}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string((folder / "report.html").read_text()).render(
        project=shown.project,
        shown=shown,
        baseline=baseline,
        ratio=summary.overall_ratio(changes),
        weaknesses=Counter(filter(None, (verification.verified.get(step.record.id) for step in steps))),
        wall_seconds=summary.wall_seconds,
        began=min(step.record.started for step in steps),
        failed=sum(not step.succeeded for step in steps),
        overhead=summary.overhead(steps),
        protection={
            kind: sorted(Counter(step.backend for step in steps if step.protection == kind).items())
            for kind in (UNPROTECTED, CLAIMED, PROTECTED)
        },
        key_on_node=any(step.record.key_on_host for step in steps),
        verification=verification,
        states=_states(shown),
        problems=verification.problems[:_MOST_PROBLEMS],
        advice=advice,
        rules=rules,
        drawn=drawn,
        on_sgx=any(step.model.hardware for step in steps),
        hidden_memory=any(step.model.commits_memory for step in steps),
        keys=tables,
        data={"charts": {name: chart for name, chart in figures.items() if chart}, "tables": listed},
        style=(folder / "report.css").read_text(),
        scripts=scripts,
        script_hashes=[b64encode(sha256(script.encode()).digest()).decode() for script in scripts],
        version=__version__,
    )


def _states(shown: Selection) -> list[tuple[str, int, str]]:
    found = grouped(shown.steps, lambda step: step.verification)
    return [(state, len(found[state]), meaning) for state, meaning in STATES.items() if state in found]


def _table(columns: Sequence[tables.Column], rows: Sequence[object]) -> dict[str, Any]:
    columns, cells = tables.filled(columns, rows)
    return {
        "columns": [{"heading": c.heading, "numeric": c.decimals is not None} for c in columns],
        "rows": cells,
    }
