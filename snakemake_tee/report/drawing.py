"""What all charts share. A chart is plain data for plotly.js."""

import html
from collections.abc import Sequence
from functools import cache
from typing import Any

from snakemake_tee.core.text import printable

Chart = dict[str, Any]

MOST_ROWS = 40
ROW_PIXELS = 28
INK, FAINT, GRID, ALARM = "#1c2430", "#5b6675", "#e4e8ee", "#c0262d"
CAUTION = "#8a5300"
STRONG, PALE, GREY = "#2563a8", "#c9dcf0", "#a3adba"
# The command is blue, and what confidentiality adds is warm.
PHASE_COLOURS = {
    "queue": "#d9dde3",
    "prepare": "#f3cf7a",
    "start": "#e8923a",
    "keys": "#a8481c",
    "run": STRONG,
    "commit": "#8e6bb5",
}
_LONGEST_LABEL = 30


@cache
def text(words: str, longest: int = 120) -> str:
    """Plotly reads tags, entities, TeX and `%{...}` in what it is given. A long name keeps both ends."""
    words = printable(words)
    if len(words) > longest:
        words = f"{words[: longest // 2 - 1]}…{words[-longest // 2 :]}"
    return html.escape(words, quote=False).translate({ord("%"): "&#37;", ord("$"): "&#36;"})


def label(name: str, remarks: Sequence[str] = ()) -> str:
    remark = f' <span style="color:{FAINT}">· {text(", ".join(remarks))}</span>' if remarks else ""
    return text(name, _LONGEST_LABEL) + remark


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    size, unit = time_unit(seconds)
    return f"{seconds / size:.1f} {unit}"


def time_unit(longest: float) -> tuple[int, str]:
    return (3600, "h") if longest >= 7200 else (60, "min") if longest >= 300 else (1, "s")


def axis(title: str, **settings: object) -> dict[str, object]:
    named = {"text": title, "font": {"size": 12, "color": FAINT}, "standoff": 8}
    return {"title": named, "gridcolor": GRID, "zeroline": False, "automargin": True, **settings}


def _in_rows(name: str, values: Sequence[float | None], hover: Sequence[str]) -> Chart:
    return {"name": name, "x": values, "y": list(range(len(values))), "hovertext": hover, "hoverinfo": "text"}


def upright(x: float, axis: str = "x", **style: str) -> Chart:
    line = {"color": FAINT, "width": 1, **style}
    return {"type": "line", "xref": axis, "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": line}


def bars(
    name: str, colour: str, lengths: Sequence[float | None], hover: Sequence[str], **more: object
) -> Chart:
    bar = {"type": "bar", "orientation": "h", "width": 0.66, "marker": {"color": colour}}
    return _in_rows(name, lengths, hover) | bar | more


def marks(name: str, symbol: str, colour: str, places: Sequence[float | None], hover: Sequence[str]) -> Chart:
    line = symbol.startswith("line")
    return _in_rows(name, places, hover) | {
        "type": "scatter",
        "mode": "markers",
        "marker": {
            "symbol": symbol,
            "size": 15 if line else 8,
            "color": colour,
            "line": {"color": colour if line else "white", "width": 2.5 if line else 1},
        },
        "cliponaxis": False,
    }


def chart(traces: Sequence[Chart], labels: Sequence[str], source: str, **layout: Any) -> Chart:
    """One row for each label. `source` names the backends, and stays with the chart when it is saved."""
    rows = {
        "tickvals": list(range(len(labels))),
        "ticktext": labels,
        "range": [len(labels) - 0.5, -0.5],
        "fixedrange": True,
        "showgrid": False,
        "zeroline": False,
        "automargin": True,
        "ticklabelstandoff": 8,
    }
    lines = [text(part, 200) for part in source.split("; ")]
    above = 50 + 16 * len(lines)
    title = {"text": "<br>".join(lines), "font": {"size": 12, "color": CAUTION}, "x": 0, "xref": "container"}
    return {
        "data": [trace for trace in traces if any(value is not None for value in trace["x"])],
        "layout": {
            "height": layout.pop("extra_height", 0) + above + 50 + ROW_PIXELS * len(labels),
            "margin": {"l": 10, "r": 20, "t": above, "b": 50},
            "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
            "title": title | {"y": 1, "yref": "container", "yanchor": "top", "pad": {"t": 12}},
            "showlegend": True,
            "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
            "hovermode": "closest",
            "hoverlabel": {"align": "left", "bgcolor": "white", "font": {"color": INK}},
            "barmode": "overlay",
            **layout,
            "yaxis": rows | layout.get("yaxis", {}),
        },
    }
