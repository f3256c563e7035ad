"""Each kind of chart, drawn from a `detailed` table."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from pepe_nb.analysis.assertions import assertions
from pepe_nb.analysis.display import INK, dollars, duration, percent, rate_colour
from pepe_nb.analysis.pass_k import pass_k
from pepe_nb.analysis.summary import summary
from pepe_nb.analysis.table import UNANSWERED, rows_of
from pepe_nb.errors import PepeError
from pepe_nb.reports import figure
from pepe_nb.reports.figure import BLUE, LITERAL, MUTED, ORANGE, RULE, Chart, new_chart
from pepe_nb.reports.scoreboard import rate_grid
from pepe_nb.text import plural

_ROW = 0.38  # inches, enough for a name on two lines
_MOST_ROWS = 30
_ERRORS = "(error or cancelled)"


def models(table: pd.DataFrame) -> Chart:
    rates = summary(table).sort_values("pass_rate", ascending=False, kind="stable")
    subtitle = "Lines are 95% intervals. Errors count as not passed."
    chart, axes = new_chart("Pass rate by model", subtitle, 0.4 + _ROW * len(rates))
    places = range(len(rates))
    axes.hlines(places, rates["ci_low"], rates["ci_high"], color=BLUE, linewidth=2.5, alpha=0.45)
    axes.plot(rates["pass_rate"], places, "o", color=BLUE, markersize=8)
    figure.rate_axis(axes, "x")
    figure.name_rows(axes, rates["model"].tolist())
    for place, row in enumerate(rows_of(rates)):
        text = f"{percent(row['pass_rate'])} of {plural(row['cases'], 'case')}"
        axes.text(1.01, place, text, transform=axes.get_yaxis_transform(), va="center", size=9, color=INK)
    return chart


def heatmap(table: pd.DataFrame) -> Chart:
    rates = rate_grid(table, "suite")
    subtitle = "From orange (0%) to blue (100%)."
    if len(rates) > _MOST_ROWS:
        subtitle += f" The {_MOST_ROWS} weakest of {len(rates):,} suites."
        rates = rates.loc[rates.mean(axis=1).nsmallest(_MOST_ROWS).index]
    colours = {cell: rate_colour(rate) for cell, rate in np.ndenumerate(rates) if not np.isnan(rate)}
    texts = {cell: percent(rate) for cell, rate in np.ndenumerate(rates)}
    return _grid("Pass rate by suite and model", subtitle, rates, texts, colours)


def failures(table: pd.DataFrame) -> Chart:
    title = "Failures by assertion type"
    unanswered = table["status"].isin(UNANSWERED)
    checks = assertions(table[~unanswered])
    # An error fails every check, which says nothing about any of them.
    errors = table.loc[unanswered, ["model"]].assign(assertion=_ERRORS)
    failed = pd.concat([checks.loc[~checks["passed"], ["model", "assertion"]], errors], ignore_index=True)
    if failed.empty:
        why = "Nothing failed." if table["passed"].all() else "These results don't say which checks failed."
        return figure.blank_chart(title, why)
    totals = failed["assertion"].value_counts().head(_MOST_ROWS)
    subtitle = "Failed checks. Attempts that got no answer are counted apart."
    names = table["model"].unique()
    if len(names) == 1:
        chart, axes = new_chart(title, subtitle, 0.2 + _ROW * len(totals))
        tones = [MUTED if kind == _ERRORS else ORANGE for kind in totals.index]
        bars = axes.barh(range(len(totals)), totals, height=0.6, color=tones)
        axes.bar_label(bars, [f"{count:,}" for count in totals], padding=4, size=9, color=INK)
        axes.set(xticks=[], xlim=(0, totals.max() * 1.1))
        figure.name_rows(axes, totals.index.tolist())
        return chart
    counts = pd.crosstab(failed["assertion"], failed["model"]).reindex(index=totals.index, columns=names)
    counts = counts.fillna(0).astype(int)
    most = counts.to_numpy().max()
    colours = {cell: rate_colour(0.5 - count / most / 2) for cell, count in np.ndenumerate(counts)}
    return _grid(title, subtitle, counts, {cell: f"{n:,}" for cell, n in np.ndenumerate(counts)}, colours)


def cost(table: pd.DataFrame) -> Chart:
    means = table.groupby("model")["cost"].mean()
    missing = "No cost is known: the provider reported none, and the models have no prices."
    return _trade_off(table, means, "Cost", "Mean cost of an attempt", missing, dollars)


def latency(table: pd.DataFrame) -> Chart:
    medians = table.groupby("model")["seconds"].median()
    return _trade_off(table, medians, "Latency", "Median time of an attempt", "No times are known.", duration)


def reliability(table: pd.DataFrame) -> Chart:
    curves = pass_k(table).dropna(subset="pass_k")
    names = curves["model"].unique().tolist()
    subtitle = "The chance that a case passes on all of k tries."
    if curves["k"].max() == 1:
        subtitle += " Run with more repeats to see a curve."
    chart, axes = new_chart("Reliability (pass^k)", subtitle, figure.legend_height(names))
    lines = [
        axes.plot(curve["k"], curve["pass_k"], linewidth=1.6, **figure.mark(index))[0]
        for index, (_, curve) in enumerate(curves.groupby("model", sort=False))
    ]
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlim(0.7, curves["k"].max() + 0.3)
    axes.set_xlabel("k", size=9, color=MUTED)
    figure.rate_axis(axes, "y")
    figure.add_legend(axes, lines, names)
    return chart


def history(table: pd.DataFrame) -> Chart:
    if table["run_id"].isna().any():
        raise PepeError(
            "A history needs a run_id on every row. Use pd.concat on the results of several runs."
        )
    starts = table.groupby("run_id", sort=False)["at"].min().sort_values(kind="stable")
    rates = summary(table, ["model", "run_id"])
    rates["place"] = starts.index.get_indexer(pd.Index(rates["run_id"]))
    names = rates["model"].unique().tolist()
    few = len(names) <= 3
    subtitle = "Oldest run first; times are UTC." + (" Upright lines are 95% intervals." if few else "")
    chart, axes = new_chart("Pass rate over runs", subtitle, figure.legend_height(names))
    lines = []
    for index, (_, part) in enumerate(rates.groupby("model", sort=False)):
        runs, mark = part.sort_values("place"), figure.mark(index)
        places = runs["place"] + (0.06 * (index - (len(names) - 1) / 2) if few else 0)
        lines += axes.plot(places, runs["pass_rate"], lw=1.6, ms=6 if len(starts) < 30 else 3, **mark)
        if few:
            axes.vlines(places, runs["ci_low"], runs["ci_high"], color=mark["color"], alpha=0.3)
    ticks = range(len(starts) - 1, -1, -int(np.ceil(len(starts) / 6)))[::-1]
    shown = starts.iloc[list(ticks)]
    dates = ["" if pd.isna(at) else f"\n{at:%d %b}\n{at:%H:%M}" for at in shown]
    ids = figure.labels(run[:8] for run in shown.index)
    axes.set_xticks(ticks, [run + date for run, date in zip(ids, dates, strict=True)], size=8, **LITERAL)
    axes.set_xlim(-0.5, len(starts) - 0.5)
    figure.rate_axis(axes, "y")
    figure.add_legend(axes, lines, names)
    return chart


def _trade_off(
    table: pd.DataFrame,
    values: "pd.Series[float]",
    what: str,
    label: str,
    missing: str,
    write: Callable[[float], str],
) -> Chart:
    title = f"{what} against pass rate"
    rates = summary(table)
    rates["value"] = rates["model"].map(values)
    known = rates.dropna(subset="value")
    if known.empty:
        return figure.blank_chart(title, missing)
    subtitle = "Up and to the left is better. Lines are 95% intervals."
    if len(known) < len(rates):
        subtitle += f" Not shown: {plural(len(rates) - len(known), 'model')} of unknown {what.lower()}."
    names = known["model"].tolist()
    chart, axes = new_chart(title, subtitle, figure.legend_height(names))
    dots = []
    for index, row in zip(known.index, rows_of(known), strict=True):
        mark: dict[str, Any] = figure.mark(index) | {"linestyle": ""}
        axes.vlines(row["value"], row["ci_low"], row["ci_high"], color=mark["color"], alpha=0.35)
        dots += axes.plot(row["value"], row["pass_rate"], markersize=8, **mark)
    low, high = known["value"].min(), known["value"].max()
    if 0 < low < high / 30:
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(numticks=6), minor_locator=NullLocator())
        label += " (log scale)"
    else:
        axes.set_xlim(-0.03 * (high or 1), 1.1 * (high or 1))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: write(value)))
    axes.grid(True, axis="x", color=RULE, linewidth=0.8)
    axes.set_xlabel(label, size=9, color=MUTED)
    figure.rate_axis(axes, "y")
    figure.add_legend(axes, dots, names)
    return chart


def _grid(
    title: str,
    subtitle: str,
    values: pd.DataFrame,
    texts: dict[tuple[int, ...], str],
    colours: dict[tuple[int, ...], str],
) -> Chart:
    """Labelled cells, with the longer of the table's two sides running down, where names have room."""
    turned = len(values.columns) > max(4, len(values))
    down, across = (values.columns, values.index) if turned else (values.index, values.columns)
    upright = len(across) <= 6
    heads = figure.labels(across, min(28, 64 // len(across)), 4) if upright else figure.labels(across, 28, 1)
    head = 0.15 * max(text.count("\n") + 1 for text in heads) if upright else 0.06 * max(map(len, heads))
    width = max(figure.WIDTH, 3.2 + 0.48 * len(across))
    chart, axes = new_chart(title, subtitle, 0.25 + head + _ROW * len(down), width)
    for cell, text in texts.items():
        y, x = cell[::-1] if turned else cell
        _cell(axes, x, y, text, colours.get(cell, "white"))
    tilt: dict[str, Any] = {} if upright else {"rotation": 50, "ha": "left", "rotation_mode": "anchor"}
    axes.xaxis.tick_top()
    axes.set_xticks(range(len(across)), heads, size=8.5, **tilt, **LITERAL)
    axes.set_xlim(-0.5, max(len(across), 3) - 0.5)
    axes.tick_params(length=0)
    figure.name_rows(axes, down.tolist())
    return chart


def _cell(axes: Axes, x: int, y: int, text: str, colour: str) -> None:
    box = Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=colour, edgecolor="white", lw=2, in_layout=False)
    axes.add_artist(box)
    axes.text(x, y, text, ha="center", va="center", size=9, color=INK, in_layout=False)


CHARTS: dict[str, Callable[[pd.DataFrame], Chart]] = {
    "models": models,
    "heatmap": heatmap,
    "assertions": failures,
    "cost": cost,
    "latency": latency,
    "pass_k": reliability,
    "history": history,
}
