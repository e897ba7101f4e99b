"""When each step ran, and how many threads were handed out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from snakemake_tee.report import drawing
from snakemake_tee.report.drawing import Chart, duration, text
from snakemake_tee.report.steps import RecordedStep, backends_of, describe, grouped
from snakemake_tee.report.summary import span

MOST_STEPS_IN_PHASES = 500
_MOST_LANES = 8
_THREADS_PIXELS = 90
_COLOURS = drawing.PHASE_COLOURS | {
    "confidential": drawing.STRONG,
    "public": drawing.GREY,
    "failed": drawing.ALARM,
}


def draw(steps: Sequence[RecordedStep]) -> Chart:
    begins, borders = _end_to_end(steps)
    size, unit = drawing.time_unit(borders[-1])
    rows = _rows(steps)
    in_phases = len(steps) <= MOST_STEPS_IN_PHASES
    pieces: dict[str, list[tuple[float, float, float, float, str]]] = {kind: [] for kind in _COLOURS}
    for row, (_, members) in enumerate(rows):
        lanes = _lanes(members, begins)
        thickness = 0.8 / (max(lanes.values()) + 1)
        for step, lane in lanes.items():
            place, hover = row - 0.4 + (lane + 0.5) * thickness, _hover(step)
            for kind, offset, seconds in _pieces(step, in_phases):
                begin = (begins[step] + offset) / size
                pieces[kind].append((begin, seconds / size, place, thickness * 0.9, hover))

    traces = []
    for kind, found in pieces.items():
        if found:
            *numbers, hovers = zip(*found, strict=True)
            base, lengths, y, width = ([round(value, 6) for value in column] for column in numbers)
            trace = drawing.bars(kind, _COLOURS[kind], lengths, hovers, base=base, y=y, width=width)
            # An outline keeps a step in sight that is shorter than a pixel.
            outline = 1.5 if kind == "failed" else 0 if in_phases else 0.4
            trace["marker"]["line"] = {"color": _COLOURS[kind], "width": outline}
            traces.append(trace)
    lower = _THREADS_PIXELS / (_THREADS_PIXELS + drawing.ROW_PIXELS * len(rows))
    gaps = ", without the time between runs" if len(borders) > 1 else ""
    return drawing.chart(
        [*traces, _threads(steps, begins, size)],
        [label for label, _ in rows],
        backends_of(steps),
        extra_height=_THREADS_PIXELS,
        xaxis=drawing.axis(f"time in {unit}{gaps}", anchor="y2", range=[0, borders[-1] / size]),
        yaxis={"domain": [lower, 1]},
        yaxis2=drawing.axis("", domain=[0, lower * 0.8], rangemode="tozero", fixedrange=True, nticks=3),
        shapes=[drawing.upright(at / size, dash="dot") for at in borders[:-1][: drawing.MOST_ROWS]],
    )


def _end_to_end(steps: Sequence[RecordedStep]) -> tuple[dict[RecordedStep, float], list[float]]:
    """When each step began, and each run ended, if no time had passed between the runs."""
    runs = sorted(grouped(steps, lambda step: step.record.run).values(), key=span)
    begins: dict[RecordedStep, float] = {}
    borders, skipped, reached = [], 0.0, 0.0
    for run in runs:
        first, last = span(run)
        if first > reached:
            borders.append(reached - skipped)
            skipped += first - reached
        reached = max(reached, last)
        begins |= {step: step.record.started.timestamp() - skipped for step in run}
    return begins, [*borders[1:], reached - skipped]


def _rows(steps: Sequence[RecordedStep]) -> list[tuple[str, list[RecordedStep]]]:
    rules = grouped(steps, lambda step: step.rule)
    longest = sorted(rules, key=lambda rule: -sum(step.total for step in rules[rule]))
    rest = set(longest[drawing.MOST_ROWS :])
    rows = [(drawing.label(rule), members) for rule, members in rules.items() if rule not in rest]
    return rows + ([(f"<i>{len(rest)} more</i>", [s for s in steps if s.rule in rest])] if rest else [])


def _lanes(steps: Sequence[RecordedStep], begins: dict[RecordedStep, float]) -> dict[RecordedStep, int]:
    """Steps that overlap get lanes of their own, while there are any left."""
    free_at: list[float] = []
    lanes = {}
    for step in sorted(steps, key=begins.__getitem__):
        lane = next((number for number, at in enumerate(free_at) if at <= begins[step]), len(free_at))
        if lane == _MOST_LANES:
            lane = free_at.index(min(free_at))
        free_at[lane : lane + 1] = [begins[step] + step.total]
        lanes[step] = lane
    return lanes


def _pieces(step: RecordedStep, in_phases: bool) -> Iterator[tuple[str, float, float]]:
    phases = dict(step.phases)
    if (queue := phases.pop("queue", None)) and in_phases:
        yield "queue", -queue, queue
    if not step.succeeded:
        yield "failed", 0, step.total
    elif not step.record.confidential:
        yield "public", 0, step.total
    elif in_phases:
        yield from zip(phases, accumulate(phases.values(), initial=0.0), phases.values(), strict=False)
    else:
        yield "confidential", 0, step.total


def _hover(step: RecordedStep) -> str:
    phases = ", ".join(f"{phase} {duration(seconds)}" for phase, seconds in step.phases.items())
    lines = (
        f"<b>{text(step.rule)}</b> {text(step.wildcards)}",
        f"{step.record.status} in {duration(step.total)}: {phases}",
        text(describe(step.backend, step.protection)),
    )
    return "<br>".join(lines)


def _threads(steps: Sequence[RecordedStep], begins: dict[RecordedStep, float], size: int) -> dict[str, Any]:
    changes: Counter[float] = Counter()
    for step in steps:
        changes[round(begins[step] / size, 6)] += step.threads
        changes[round((begins[step] + step.total) / size, 6)] -= step.threads
    times = sorted(changes)
    return {
        "type": "scatter",
        "mode": "lines",
        "name": "threads allocated",
        "x": times,
        "y": list(accumulate(changes[time] for time in times)),
        "yaxis": "y2",
        "fill": "tozeroy",
        "fillcolor": drawing.PALE,
        "line": {"shape": "hv", "width": 1, "color": drawing.STRONG},
        "hovertemplate": "%{y} threads allocated<extra></extra>",
    }
