"""Charts of the tables that have one chart each: patterns, topics and changes."""

from typing import Any

import numpy as np
import pandas as pd

from pepe_nb.analysis import display
from pepe_nb.analysis.stats import ALPHA
from pepe_nb.analysis.table import numbers, rows_of
from pepe_nb.reports import figure
from pepe_nb.reports.changes import NEEDS_A_LOOK, is_amount, movement, sides, subject
from pepe_nb.reports.figure import BLUE, MOST_ROWS, MUTED, ORANGE, RULE, Chart, row_chart
from pepe_nb.text import plural

_MOST_PATTERNS, _MOST_CHANGES, _FEWEST_CHANGES = 15, 15, 5


def patterns(frame: pd.DataFrame, width: float) -> Chart:
    title, shown = "What the bad ones share", frame.head(_MOST_PATTERNS)
    if shown.empty:
        return figure.blank_chart(title, "No pattern tells the bad conversations from the good.", width)
    subtitle = (
        "Share of bad (orange circle) and good (blue square) conversations. Faint ones could be chance."
    )
    subtitle += figure.only(len(frame), most=_MOST_PATTERNS)
    bad, good, p_values = (numbers(shown, name) for name in ("bad_share", "good_share", "p_value"))
    places, notes = range(len(shown)), (f"p {display.p_value(value)}" for value in p_values)
    chart, axes = row_chart(title, subtitle, shown["pattern"].tolist(), width, notes)
    strength: Any = np.where(p_values < ALPHA, 1, 0.35)
    axes.hlines(places, good, bad, color=RULE, linewidth=3, zorder=1)
    axes.scatter(bad, places, s=60, color=ORANGE, alpha=strength, linewidths=0, zorder=3)
    axes.scatter(good, places, s=50, color=BLUE, marker="s", alpha=strength, linewidths=0, zorder=2)
    figure.rate_axis(axes, "x")
    return chart


def topics(frame: pd.DataFrame, width: float) -> Chart:
    title, rows = "What users ask for", rows_of(frame.head(MOST_ROWS))
    if not rows:
        return figure.blank_chart(title, "There are no topics in this table.", width)
    subtitle = "Share of conversations. No case covers the orange, hatched ones." + figure.only(len(frame))
    notes = []
    for row in rows:
        bad = "" if row.get("bad_share") is None else f"{display.percent(row['bad_share'])} bad"
        notes.append(figure.joined([plural(row["cases"], "case") if row["cases"] else "no case", bad], width))
    chart, axes = row_chart(title, subtitle, [row["name"] for row in rows], width, notes, room=0.2)
    for place, row in enumerate(rows):
        colour, hatch = (BLUE, None) if row["cases"] else (ORANGE, "///")
        bar = axes.barh(place, row["share"], height=0.6, color=colour, hatch=hatch, edgecolor="white")
        axes.bar_label(bar, [display.percent(row["share"])], padding=3, size=9, color=display.INK)
    most = max(row["share"] for row in rows)
    axes.set(xticks=[], xlim=(0, most * (1.3 if figure.is_narrow(width) else 1.1)))
    return chart


def changes(frame: pd.DataFrame, width: float) -> Chart:
    title, every = "What changed", rows_of(frame)
    if not every:
        return figure.blank_chart(title, "There is nothing in this table.", width)
    sure = sum(row["p_value"] < ALPHA for row in every)
    rows = every[: min(_MOST_CHANGES, max(_FEWEST_CHANGES, sure))]
    subtitle = "From the ring to the dot. Orange needs a look, and faint ones could be chance."
    if {"baseline", "versus"} <= set(frame):
        subtitle = f"{sides(rows)}. {subtitle}"
    subtitle += figure.only(len(every), most=len(rows))
    several = len({row.get("versus") for row in rows}) > 1
    names = [subject(row) + (f" ({row['versus']})" if several else "") for row in rows]
    notes = (figure.joined([movement(row), f"p {display.p_value(row['p_value'])}"], width) for row in rows)
    chart, axes = row_chart(title, subtitle, names, width, notes)
    for place, row in enumerate(rows):
        colour = ORANGE if row.get("verdict") in NEEDS_A_LOOK else BLUE
        style: dict[str, Any] = {"color": colour, "alpha": 1 if row["p_value"] < ALPHA else 0.35}
        if is_amount(row):  # it has no place on an axis of shares
            growth = f"{row['after'] / row['before'] - 1:+.0%}".replace("-", "−") if row["before"] else "up"
            axes.text(0, place, f"mean {growth}", va="center", size=9, **style)
            continue
        axes.plot([row["before"], row["after"]], [place, place], linewidth=2, **style)
        axes.plot(row["before"], place, "o", markersize=7, markerfacecolor="white", color=MUTED)
        axes.plot(row["after"], place, "o", markersize=8, markeredgewidth=0, **style)
    most = max((row[side] for row in rows if not is_amount(row) for side in ("before", "after")), default=1)
    axes.set_xlim(-0.06 * most, 1.08 * most)
    figure.plain_axis(axes, "x", lambda share: f"{100 * share:g}%")
    return chart


# Each is known by these columns.
CHARTS = {
    patterns: {"pattern", "bad_share", "good_share"},
    topics: {"topic", "name", "share", "cases"},
    changes: {"what", "kind", "before", "after", "p_value"},
}
