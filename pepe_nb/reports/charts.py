"""Each kind of chart, drawn from a `detailed` table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from rich.cells import cell_len

from pepe_nb.analysis import agents
from pepe_nb.analysis.assertions import observations
from pepe_nb.analysis.display import INK, percent, rate_colour
from pepe_nb.analysis.metrics import Metric
from pepe_nb.analysis.pass_k import pass_k
from pepe_nb.analysis.summary import summary
from pepe_nb.analysis.table import ANSWERED, UNANSWERED, By, names_in, rows_of
from pepe_nb.errors import PepeError
from pepe_nb.reports import figure
from pepe_nb.reports.figure import BLUE, LITERAL, MOST_ROWS, MUTED, ORANGE, Chart, new_chart, row_chart
from pepe_nb.reports.scoreboard import rate_grid
from pepe_nb.text import plural

_DIVERGED = "(diverged)"
_ERRORS = "(error or cancelled)"
_RATE = ("pass_rate", "ci_low", "ci_high", "cases")


@dataclass
class View:
    """What to draw: the results, the columns that get a mark each, the figure, and the width in inches."""

    results: pd.DataFrame
    by: By
    metric: Metric
    width: float

    @cached_property
    def columns(self) -> list[str]:
        return agents.kept_apart(self._rows, names_in(self.by) or agents.agent_columns(self._rows))

    @cached_property
    def table(self) -> pd.DataFrame:
        """The rows that ran, with their group's name in `_mark`."""
        return self._rows.assign(_mark=agents.labels(self._rows, self.columns))

    @cached_property
    def _rows(self) -> pd.DataFrame:
        return observations(self.results[self.results["status"] != "skipped"], names_in(self.by))

    @property
    def noun(self) -> str:
        return " and ".join(name.removesuffix("_id") for name in self.columns)

    @property
    def what(self) -> str:
        return f"mean {self.metric.name}" if self.metric.name else "pass rate"

    @property
    def heading(self) -> str:
        return self.what[0].upper() + self.what[1:]

    def figures(self, table: pd.DataFrame, *more: str) -> pd.DataFrame:
        """Each mark's `value`, with its interval from `low` to `high`, on so many `cases`."""
        found = summary(table, ["_mark", *more], self.metric.name)
        source = ("mean", "mean_low", "mean_high", "measured") if self.metric.name else _RATE
        named = dict(zip(source, ("value", "low", "high", "cases"), strict=True))
        return found[["_mark", *more, *source]].rename(columns=named).dropna(subset="value")

    def value_axis(self, axes: Axes, which: str) -> None:
        if self.metric.name:
            figure.plain_axis(axes, which, self.metric.text)
        else:
            figure.rate_axis(axes, which)


def models(view: View) -> Chart:
    title = f"{view.heading} by {view.noun}"
    found = view.figures(view.table).sort_values("value", ascending=view.metric.sign < 0, kind="stable")
    if found.empty:
        return figure.blank_chart(title, f"No {view.metric.name} is known.", view.width)
    errors = "are left out" if view.metric.name else "count as not passed"
    subtitle = f"Lines are 95% intervals. Errors {errors}.{figure.only(len(found), 'weakest')}"
    found, joint = found.tail(MOST_ROWS), "on" if view.metric.name else "of"
    notes = (
        view.metric.text(row["value"])
        + ("" if figure.is_narrow(view.width) else f" {joint} {plural(row['cases'], 'case')}")
        for row in rows_of(found)
    )
    chart, axes = row_chart(title, subtitle, found["_mark"].tolist(), view.width, notes)
    axes.hlines(range(len(found)), found["low"], found["high"], color=BLUE, linewidth=2.5, alpha=0.45)
    axes.plot(found["value"], range(len(found)), "o", color=BLUE, markersize=8)
    view.value_axis(axes, "x")
    return chart


def heatmap(view: View) -> Chart:
    topics = agents.about_cases(view.table, view.by)
    across = [name for name in view.columns if name not in topics] or agents.agent_columns(view.table)
    rates, down = rate_grid(view.table, topics or "suite", across), ", ".join(topics) or "suite"
    rates.index = pd.Index([agents.label(key if isinstance(key, tuple) else [key]) for key in rates.index])
    subtitle = "From orange (0%) to blue (100%)." + figure.only(len(rates), "weakest")
    rates = _weakest(rates) if len(rates) > MOST_ROWS else rates
    title = f"Pass rate by {down} and {agents.noun(across)}"
    return _grid(title, subtitle, rates.map(percent), rates, view.width)


def cases_by_run(history: pd.DataFrame, width: float) -> Chart:
    """For the frame of `ws.history`: the cases that failed most, in the latest runs."""
    title, most_runs = "Pass rate by case and run", 4 if figure.is_narrow(width) else 10
    if history.empty:
        return figure.blank_chart(title, "There are no runs.", width)
    runs = history.sort_values("at").drop_duplicates("run_id").tail(most_runs)
    table = history[history["run_id"].isin(runs["run_id"])]
    names = [name for name in ("suite", "case") if name == "case" or table[name].nunique() > 1]
    names += [name for name in agents.AGENT if agents.varies(table, name, ["suite", "case", "run_id"])]
    table = table.assign(_row=agents.labels(table, names)).drop_duplicates(["_row", "run_id"])
    rates = table.pivot(index="_row", columns="run_id", values="pass_rate")[runs["run_id"]]
    subtitle = "What changed since the run before is named in the cell." + figure.only(len(rates), "weakest")
    rates = _weakest(rates)
    changed = table.pivot(index="_row", columns="run_id", values="changed").reindex_like(rates).fillna("")
    texts = rates.map(percent) + changed.map(lambda what: f"\n{what.replace(', ', '+')}".rstrip())
    texts.columns = pd.Index([f"{at:%m-%d %H:%M}" for at in runs["at"]])
    return _grid(title, subtitle, texts, rates, width, may_turn=False)


def failures(view: View) -> Chart:
    title, table = "Failures by assertion type", view.table
    checks = observations(table[table["status"].isin(ANSWERED)], ["assertion"])
    # An error fails every check, which says nothing about any of them.
    errors = table.loc[table["status"].isin(UNANSWERED), ["_mark", "status"]]
    errors["assertion"] = np.where(errors["status"] == "diverged", _DIVERGED, _ERRORS)
    failed = pd.concat([checks.loc[~checks["passed"], ["_mark", "assertion"]], errors], ignore_index=True)
    if failed.empty:
        why = "Nothing failed." if table["passed"].all() else "These results don't say which checks failed."
        return figure.blank_chart(title, why, view.width)
    totals = failed["assertion"].value_counts().head(MOST_ROWS)
    subtitle = "Failed checks. Attempts that got no answer are counted apart."
    names, kinds = table["_mark"].unique(), totals.index.tolist()
    if len(names) == 1:
        chart, axes = row_chart(title, subtitle, kinds, view.width, room=0.2)
        tones = [MUTED if kind in (_ERRORS, _DIVERGED) else ORANGE for kind in kinds]
        bars = axes.barh(range(len(totals)), totals, height=0.6, color=tones)
        axes.bar_label(bars, [f"{count:,}" for count in totals], padding=4, size=9, color=INK)
        axes.set(xticks=[], xlim=(0, totals.max() * 1.2))
        return chart
    counts = pd.crosstab(failed["assertion"], failed["_mark"]).reindex(index=totals.index, columns=names)
    counts = counts.fillna(0).astype(int)
    return _grid(
        title, subtitle, counts.map("{:,}".format), 0.5 - counts / counts.to_numpy().max() / 2, view.width
    )


def cost(view: View) -> Chart:
    label = "Mean cost of an attempt" + (", estimated" if view.table["cost_estimated"].any() else "")
    missing = "No cost is known: the provider reported none, and the models have no prices."
    return _trade_off(view, Metric("cost"), "mean", "Cost", label, missing)


def latency(view: View) -> Chart:
    label = "Median time of an attempt"
    return _trade_off(view, Metric("seconds"), "median", "Latency", label, "No times are known.")


def reliability(view: View) -> Chart:
    curves = pass_k(view.table, by="_mark").dropna(subset="pass_k")
    names = curves["_mark"].unique().tolist()
    subtitle = "The chance that a case passes on all of k tries."
    if curves["k"].max() == 1:
        subtitle += " Run with more repeats to see a curve."
    chart, axes = new_chart(
        "Reliability (pass^k)", subtitle, figure.legend_height(names, view.width), view.width
    )
    lines = [
        axes.plot(curve["k"], curve["pass_k"], linewidth=1.6, **figure.mark(index))[0]
        for index, (_, curve) in enumerate(curves.groupby("_mark", sort=False))
    ]
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlim(0.7, curves["k"].max() + 0.3)
    axes.set_xlabel("k", size=9, color=MUTED)
    figure.rate_axis(axes, "y")
    figure.add_legend(axes, lines, names)
    return chart


def history(view: View) -> Chart:
    if view.table["run_id"].isna().any():
        raise PepeError(
            "A history needs a run_id on every row. Use pd.concat on the results of several runs."
        )
    # An agent keeps its line as it changes from run to run: that is what a history is for.
    table = view.table.assign(variant=view.table["_variant"])
    by = [name for name in names_in(view.by) if name not in ("run_id", "run_name")] or agents.agent_columns(
        table
    )
    table["_mark"] = agents.labels(table, agents.kept_apart(table, ["run_id", *by])[1:])
    runs = table.groupby("run_id", sort=False).agg(at=("at", "min"), name=("run_name", "first"))
    runs = runs.sort_values("at", kind="stable")
    found = view.figures(table, "run_id")
    found["place"] = runs.index.get_indexer(pd.Index(found["run_id"]))
    names = found["_mark"].unique().tolist()
    few = len(names) <= 3
    subtitle = "Oldest run first; times are UTC." + (" Upright lines are 95% intervals." if few else "")
    height = figure.legend_height(names, view.width)
    chart, axes = new_chart(f"{view.heading} over runs", subtitle, height, view.width)
    lines = []
    for index, (_, part) in enumerate(found.groupby("_mark", sort=False)):
        points, mark = part.sort_values("place"), figure.mark(index)
        places = points["place"] + (0.06 * (index - (len(names) - 1) / 2) if few else 0)
        lines += axes.plot(places, points["value"], lw=1.6, ms=6 if len(runs) < 30 else 3, **mark)
        if few:
            axes.vlines(places, points["low"], points["high"], color=mark["color"], alpha=0.3)
    ticks = range(len(runs) - 1, -1, -int(np.ceil(len(runs) / figure.most_ticks(axes))))[::-1]
    shown = rows_of(runs.iloc[list(ticks)].reset_index())
    dates = [f"\n{run['at']:%d %b}\n{run['at']:%H:%M}" if run["at"] else "" for run in shown]
    ids = figure.labels((run["name"] or run["run_id"][:8] for run in shown), 12)
    axes.set_xticks(ticks, [run + date for run, date in zip(ids, dates, strict=True)], **LITERAL)
    axes.set_xlim(-0.5, len(runs) - 0.5)
    view.value_axis(axes, "y")
    figure.add_legend(axes, lines, names)
    return chart


def _trade_off(view: View, spent: Metric, average: str, what: str, label: str, missing: str) -> Chart:
    title = f"{what} against {view.what}"
    found = view.figures(view.table)
    found["spent"] = found["_mark"].map(view.table.groupby("_mark")[str(spent.name)].agg(average))
    known = found.dropna(subset="spent")
    if known.empty:
        return figure.blank_chart(title, missing, view.width)
    subtitle = (
        f"{'Up' if view.metric.sign > 0 else 'Down'} and to the left is better. Lines are 95% intervals."
    )
    if unknown := len(found) - len(known):
        subtitle += f" Not shown: {plural(unknown, agents.noun(view.columns))} of unknown {what.lower()}."
    names = known["_mark"].tolist()
    chart, axes = new_chart(title, subtitle, figure.legend_height(names, view.width), view.width)
    dots = []
    for index, (x, y, low, high) in zip(
        known.index, known[["spent", "value", "low", "high"]].to_numpy(), strict=True
    ):
        mark: dict[str, Any] = figure.mark(index) | {"linestyle": ""}
        axes.vlines(x, low, high, color=mark["color"], alpha=0.35)
        dots += axes.plot(x, y, markersize=8, **mark)
    figure.amount_axis(axes, known["spent"].min(), known["spent"].max(), spent.text, label)
    view.value_axis(axes, "y")
    figure.add_legend(axes, dots, names)
    return chart


def _weakest(rates: pd.DataFrame) -> pd.DataFrame:
    return rates.iloc[rates.mean(axis=1).argsort(kind="stable")[:MOST_ROWS]]


def _grid(
    title: str, subtitle: str, texts: pd.DataFrame, rates: pd.DataFrame, width: float, may_turn: bool = True
) -> Chart:
    """Cells coloured by their rates. The longer of the table's two sides runs down, where names have room."""
    narrow = figure.is_narrow(width)
    if may_turn and len(texts.columns) > max(2 if narrow else 4, len(texts)):
        texts, rates = texts.T, rates.T
    across = texts.columns
    room = 28 if narrow else 64  # characters, across all the headings
    upright = len(across) <= (2 if narrow else 6)
    heads = (
        figure.labels(across, min(28, room // len(across)), 4) if upright else figure.labels(across, 28, 1)
    )
    head = (
        0.15 * max(text.count("\n") + 1 for text in heads) if upright else 0.075 * max(map(cell_len, heads))
    )
    width = max(width, (1.6 if narrow else 3.2) + 0.45 * len(across))
    chart, axes = row_chart(title, subtitle, texts.index.tolist(), width, room=0.25 + head)
    for (y, x), rate in np.ndenumerate(rates):
        colour = "white" if np.isnan(rate) else rate_colour(rate)
        box = Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=colour, edgecolor="white", lw=2, in_layout=False)
        axes.add_artist(box)
        axes.text(x, y, str(texts.iat[y, x]), ha="center", va="center", size=9, color=INK, in_layout=False)
    slant = {"rotation": 90} if narrow else {"rotation": 50, "ha": "left", "rotation_mode": "anchor"}
    tilt: dict[str, Any] = {} if upright else slant
    axes.xaxis.tick_top()
    axes.set_xticks(range(len(across)), heads, size=9, **tilt, **LITERAL)
    axes.set_xlim(-0.5, max(len(across), 2 if narrow else 3) - 0.5)
    axes.tick_params(length=0)
    return chart


WITH_A_METRIC = ("models", "cost", "latency", "history")
CHARTS: dict[str, Callable[[View], Chart]] = {
    "models": models,
    "heatmap": heatmap,
    "assertions": failures,
    "cost": cost,
    "latency": latency,
    "pass_k": reliability,
    "history": history,
}
