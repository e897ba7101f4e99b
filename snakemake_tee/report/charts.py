"""The charts that have a row for each rule."""

import math
from collections.abc import Sequence

from snakemake_tee.report import drawing
from snakemake_tee.report.drawing import Chart, axis, bars, duration, marks, text
from snakemake_tee.report.steps import PHASES, PUBLIC, backends, describe
from snakemake_tee.report.summary import Change, Rule, most


def longest(rules: Sequence[Rule]) -> list[Rule]:
    """As many as stay readable, in their order."""
    kept = sorted(range(len(rules)), key=lambda number: -rules[number].sum_seconds)[: drawing.MOST_ROWS]
    return [rules[number] for number in sorted(kept)]


def _labels(rules: Sequence[Rule]) -> list[str]:
    """A row says what sets it apart from the others."""
    several_backends = len({rule.backend for rule in rules} - {PUBLIC}) > 1
    labels = []
    for rule in rules:
        alike = [other for other in rules if (other.rule, other.backend) == (rule.rule, rule.backend)]
        remarks = {
            rule.backend: several_backends or any(o.backend == PUBLIC for o in rules if o.rule == rule.rule),
            f"{rule.threads_allocated} thr.": any(
                o.threads_allocated != rule.threads_allocated for o in alike
            ),
            f"EDMM {'on' if rule.edmm else 'off'}": any(other.edmm != rule.edmm for other in alike),
            f"protection: {rule.protection}": any(other.protection != rule.protection for other in alike),
            "failed": rule.failed == rule.steps,
        }
        labels.append(drawing.label(rule.rule, [remark for remark, applies in remarks.items() if applies]))
    return labels


def _chart(traces: Sequence[Chart], rules: Sequence[Rule], **layout: object) -> Chart:
    source = backends((rule.backend, rule.protection) for rule in rules)
    return drawing.chart(traces, _labels(rules), source, **layout)


def _hover(rule: Rule, *lines: str) -> str:
    return "<br>".join((f"<b>{text(rule.rule)}</b>", *lines, text(describe(rule.backend, rule.protection))))


def _number(value: float | None, decimals: int = 0) -> str:
    return "unknown" if value is None else f"{value:,.{decimals}f}"


def phases(rules: Sequence[Rule]) -> Chart:
    """In seconds on the left, and on the right as shares, where short rules can be read too."""
    totals = [sum(rule.mean_seconds[phase] or 0 for phase in PHASES) for rule in rules]
    size, unit = drawing.time_unit(max(totals))
    traces = []
    for phase in (*PHASES, PUBLIC):
        if phase == PUBLIC:
            seconds = [rule.mean_seconds["run"] if rule.protection == PUBLIC else None for rule in rules]
        else:
            seconds = [
                None if (phase, r.protection) == ("run", PUBLIC) else r.mean_seconds[phase] for r in rules
            ]
        shares = [part and 100 * part / total for part, total in zip(seconds, totals, strict=True)]
        hover = [
            _hover(rule, f"{phase}: {duration(part or 0)} a step, {share or 0:.0f}% of its time")
            for rule, part, share in zip(rules, seconds, shares, strict=True)
        ]
        colour = drawing.PHASE_COLOURS.get(phase, drawing.GREY)
        traces += [
            bars(phase, colour, [part and part / size for part in seconds], hover, legendgroup=phase),
            bars(phase, colour, shares, hover, legendgroup=phase, xaxis="x2", showlegend=False),
        ]
    return _chart(
        traces,
        rules,
        barmode="stack",
        xaxis=axis(f"mean time of a step, in {unit}", domain=[0, 0.6]),
        xaxis2=axis("share of it", domain=[0.65, 1], range=[0, 100], ticksuffix="%", fixedrange=True),
    )


def threads(rules: Sequence[Rule]) -> Chart:
    hover = [
        _hover(
            rule,
            f"requested {_number(rule.threads_requested)}, allocated {rule.threads_allocated}",
            f"CPUs available: {_number(rule.threads_available)}, busy: {_number(rule.busy_cores, 2)}",
            f"{_number(rule.threads_peak)} threads at the peak, idle ones included",
        )
        for rule in rules
    ]
    # A node's many CPUs would flatten the rest, and matter only where they fall short.
    short = [
        r.threads_available if (r.threads_available or math.inf) < r.threads_allocated else None
        for r in rules
    ]
    traces = [
        bars("allocated", drawing.PALE, [rule.threads_allocated for rule in rules], hover),
        bars("busy cores", drawing.STRONG, [rule.busy_cores for rule in rules], hover, width=0.32),
        marks("requested", "line-ns", drawing.INK, [rule.threads_requested for rule in rules], hover),
        marks("peak", "circle", drawing.PHASE_COLOURS["start"], [rule.threads_peak for rule in rules], hover),
        marks("too few CPUs", "x", drawing.ALARM, short, hover),
    ]
    return _chart(traces, rules, xaxis=axis("threads", rangemode="tozero"))


def memory(rules: Sequence[Rule]) -> Chart | None:
    rules = [rule for rule in rules if rule.peak_memory_mib or rule.enclave_mib]
    if not rules:
        return None
    hover = [
        _hover(
            rule,
            f"peak: {_number(rule.peak_memory_mib)} MiB",
            f"enclave: {_number(rule.enclave_mib)} MiB" if rule.enclave_mib else "no enclave",
            f"EPC: {_number(rule.epc_mib)} MiB",
        )
        for rule in rules
    ]
    traces = [
        bars("enclave", drawing.PALE, [rule.enclave_mib for rule in rules], hover),
        bars("peak", drawing.STRONG, [rule.peak_memory_mib for rule in rules], hover, width=0.32),
        marks("EPC", "line-ns", drawing.ALARM, [rule.epc_mib for rule in rules], hover),
    ]
    top = math.log10(most(size for trace in traces for size in trace["x"]) or 1)
    scale = axis("MiB, on a log scale", type="log", range=[0, max(top, 1) + 0.15], dtick=1, tickformat=",d")
    return _chart(traces, rules, xaxis=scale)


def comparison(changes: Sequence[Change], source: str) -> Chart:
    """Both runs' times on the left, and their ratio on the right."""
    rows = [(c, c.a, c.b) for c in changes if c.a and c.b and c.ratio]
    times = [[side.mean_seconds["total"] or 0 for side in sides] for _, *sides in rows]
    kept = sorted(
        sorted(range(len(rows)), key=lambda n: -max(times[n]) * rows[n][0].jobs)[: drawing.MOST_ROWS]
    )
    rows, times = [rows[n] for n in kept], [times[n] for n in kept]
    size, unit = drawing.time_unit(max(map(max, times), default=0))
    hover = [
        f"<b>{text(change.rule)}</b><br>A: {duration(before)}, {text(a.backends)}"
        f"<br>B: {duration(after)}, {text(b.backends)}"
        for (change, a, b), (before, after) in zip(rows, times, strict=True)
    ]
    traces = [
        bars(name, colour, [pair[side] / size for pair in times], hover, width=0.36, offset=0.36 * (side - 1))
        for side, (name, colour) in enumerate((("A", drawing.GREY), ("B", drawing.STRONG)))
    ]
    ratios = [change.ratio or 1 for change, _, _ in rows]
    ratio = marks("B/A", "circle", drawing.INK, ratios, hover)
    ratio |= {"mode": "markers+text", "text": [f" {r:.2f}" for r in ratios], "textposition": "middle right"}
    reach = [math.log10(min([*ratios, 0.8]) / 1.15), math.log10(max([*ratios, 1.25]) * 1.5)]
    return drawing.chart(
        [*traces, ratio | {"xaxis": "x2", "showlegend": False}],
        [drawing.label(change.rule) for change, _, _ in rows],
        source,
        xaxis=axis(f"mean time of a step, in {unit}", domain=[0, 0.6]),
        xaxis2=axis(
            "B's time over A's",
            domain=[0.65, 1],
            type="log",
            range=reach,
            tickvals=[0.01, 0.1, 0.25, 0.5, 1, 2, 4, 10, 100],
        ),
        shapes=[drawing.upright(1, "x2")],
    )
