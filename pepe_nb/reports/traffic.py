"""Charts of real traffic: the traces, conversations and steps frames."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from pepe_nb.analysis import agents, display
from pepe_nb.analysis.table import lists, numbers, typed
from pepe_nb.errors import PepeError
from pepe_nb.reports import figure
from pepe_nb.reports.figure import BLUE, MOST_ROWS, ORANGE, RULE, Chart, new_chart, row_chart
from pepe_nb.text import plural

_PERIODS = {"minute": "1min", "hour": "1h", "day": "1D", "week": "7D", "30 days": "30D", "year": "365D"}
_MOST_BARS = 62


def tools(frame: pd.DataFrame, by: list[str], width: float) -> Chart:
    if _is_steps(frame):
        calls = frame[frame["kind"] == "tool"]
        failed = calls["status"].notna() & (calls["status"] != "ok")
        title, subtitle = "Tool use and errors", "Calls to each tool. Orange ones failed or never ran."
    else:
        _need(frame, "tools")
        calls = (
            frame.assign(name=pd.Series(lists(frame["tools"]), dtype=object))
            .explode("name", ignore_index=True)
            .dropna(subset="name")
        )
        failed = pd.Series(False, calls.index)
        title, subtitle = "Tool use", "Calls to each tool. Plot ws.steps() to see their errors too."
    if calls.empty:
        return figure.blank_chart(title, "No tool was called.", width)
    groups = failed.groupby(agents.labels(calls, [*by, "name"]).to_numpy(), sort=False)
    counts = groups.agg(["size", "sum"]).sort_values("size", ascending=False, kind="stable")
    subtitle += figure.only(len(counts), "most used")
    counts = counts.head(MOST_ROWS)
    notes = (
        figure.joined([f"{n:,}", f"{bad:,} failed" if bad else ""], width) for n, bad in counts.to_numpy()
    )
    chart, axes = row_chart(title, subtitle, counts.index.tolist(), width, notes, room=0.2)
    places = range(len(counts))
    axes.barh(places, counts["size"] - counts["sum"], left=counts["sum"], height=0.6, color=BLUE)
    axes.barh(places, counts["sum"], height=0.6, color=ORANGE)
    axes.set_xticks([])
    return chart


def latency(frame: pd.DataFrame, by: list[str], width: float) -> Chart:
    if "seconds" not in frame:
        raise PepeError("This table has no column seconds. For latency, plot ws.traces() or ws.steps().")
    series = {"": numbers(frame, "seconds")}
    return _spread(frame, by, width, "Latency", series, display.duration)


def tokens(frame: pd.DataFrame, by: list[str], width: float) -> Chart:
    _need(frame, "tokens_in")
    series = {"in": numbers(frame, "tokens_in"), "out": numbers(frame, "tokens_out")}
    return _spread(frame, by, width, "Tokens", series, lambda value: display.count(round(value)))


def outcomes(frame: pd.DataFrame, by: list[str], width: float) -> Chart:
    if _is_steps(frame):
        frame = frame[frame["kind"] == "tool"]
    by = by or ["status" if _is_steps(frame) else "outcome"]
    _need(frame, "at", *by)
    title = "Outcomes over time" if by[0] in ("outcome", "status") else f"Traffic by {', '.join(by)}"
    times = typed(frame[["at"]])["at"].dt.tz_localize(None)
    if times.isna().all():
        return figure.blank_chart(title, "None of these has a time, since their source gave none.", width)
    span = times.max() - times.min()
    period = next((name for name, size in _PERIODS.items() if span / pd.Timedelta(size) < _MOST_BARS), "year")
    kinds = agents.labels(frame, by)
    kinds = kinds.where(kinds.isin(kinds.value_counts().index[:6]), "(others)")
    counts = pd.crosstab(times.dt.floor(_PERIODS[period]), kinds)
    names = sorted(counts.columns, key=lambda name: (name not in ("ok", "good"), -counts[name].sum()))
    subtitle = f"{_unit(frame).capitalize()}s each {period}; times are UTC."
    if undated := int(times.isna().sum()):
        subtitle += f" Not shown: {undated:,} with no time."
    chart, axes = new_chart(title, subtitle, figure.legend_height(names, width), width)
    step, base, bars = pd.Timedelta(_PERIODS[period]), np.zeros(len(counts)), []
    days = step / pd.Timedelta("1D")  # matplotlib's unit of time
    # Blue is kept for what went well, where anything can.
    first = by[0] in ("outcome", "status", "label") and names[0] not in ("ok", "good")
    for index, name in enumerate(names, first):
        colour = figure.mark(index)["color"]
        bars.append(axes.bar(counts.index, counts[name], days * 0.85, base, align="edge", color=colour)[0])
        base = base + counts[name].to_numpy()
    axes.set_xlim(counts.index[0] - 2 * step, counts.index[-1] + 3 * step)
    dates = AutoDateLocator(minticks=2, maxticks=int(width))  # type: ignore[no-untyped-call]
    axes.xaxis.set(major_locator=dates, major_formatter=ConciseDateFormatter(dates))  # type: ignore[no-untyped-call]
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.grid(True, axis="y", color=RULE, linewidth=0.8)
    figure.add_legend(axes, bars, names)
    return chart


def _spread(
    frame: pd.DataFrame,
    by: list[str],
    width: float,
    what: str,
    series: dict[str, Any],
    write: Callable[[float], str],
) -> Chart:
    """The median, middle half and 5th to 95th percentile of each series, in each group."""
    if _is_steps(frame) and not by:
        groups = frame["name"].where(frame["name"].notna(), frame["kind"]).astype(object)
    else:
        several = (name for name in ("model", "agent") if name in frame and frame[name].nunique() > 1)
        groups = agents.labels(frame, by or list(several)[:1])
    parts = {
        f"{group}, {name}" if name else str(group): part.dropna()
        for group, rows in pd.DataFrame(series).groupby(groups.to_numpy(), sort=False)
        for name, part in rows.items()
        if part.notna().any()
    }
    title, unit = f"{what} of a {_unit(frame)}", _unit(frame)
    if not parts:
        return figure.blank_chart(title, "Not known: the source gave no such figures.", width)
    subtitle = "Dot: median. Thick line: the middle half. Thin line: 5th to 95th percentile."
    if unknown := int(pd.DataFrame(series).isna().all(axis=1).sum()):
        subtitle += f" Unknown for {plural(unknown, unit)}."
    subtitle += figure.only(len(parts), "commonest")
    names = sorted(parts, key=lambda name: -len(parts[name]))[:MOST_ROWS]
    marks = np.array([parts[name].quantile([0.05, 0.25, 0.5, 0.75, 0.95]) for name in names]).T
    chart, axes = row_chart(title, subtitle, names, width, map(write, marks[2]), room=0.6)
    places = range(len(names))
    axes.hlines(places, marks[0], marks[4], color=BLUE, linewidth=1.2, alpha=0.6)
    axes.hlines(places, marks[1], marks[3], color=BLUE, linewidth=6, alpha=0.4)
    axes.plot(marks[2], places, "o", color=BLUE, markersize=7)
    figure.amount_axis(axes, marks[0].min(), marks[4].max(), write, "")
    return chart


def _is_steps(frame: pd.DataFrame) -> bool:
    return {"kind", "name", "status"} <= set(frame) and "outcome" not in frame


def _unit(frame: pd.DataFrame) -> str:
    return (
        "step" if _is_steps(frame) else "conversation" if "turns" in frame and "turn" not in frame else "turn"
    )


def _need(frame: pd.DataFrame, *names: str) -> None:
    if missing := [name for name in names if name not in frame]:
        raise PepeError(f"This chart needs the column {', '.join(missing)}. Keep it in the table.")


def default_kind(frame: pd.DataFrame) -> str | None:
    """The chart that suits a frame of traffic best; None if it is no such frame."""
    if _is_steps(frame):
        return "tools"
    if "outcome" in frame:
        return "outcomes" if "at" in frame and frame["at"].notna().any() else "tools"
    return None


CHARTS: dict[str, Callable[[pd.DataFrame, list[str], float], Chart]] = {
    "tools": tools,
    "latency": latency,
    "tokens": tokens,
    "outcomes": outcomes,
}
