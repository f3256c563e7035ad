"""Charts of results and of traffic."""

from typing import TYPE_CHECKING

import pandas as pd

from pepe_nb.analysis.metrics import Metric
from pepe_nb.analysis.table import By, detailed, names_in, require_columns
from pepe_nb.errors import PepeError, unknown

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot(
    results: pd.DataFrame,
    kind: str = "models",
    by: By = None,
    metric: str | None = None,
    *,
    width: float = 8.0,
) -> "Figure":
    """A colour-blind safe chart, as a matplotlib figure to display, adjust or save.

    Args:
        results: Any table with `suite`, `case`, `model` and `passed`; or a frame from `ws.traces()`,
            `ws.conversations()`, `ws.steps()`, `ws.patterns()`, `ws.topics()`, `ws.changes()` or
            `ws.history()`.
        kind: For results: `models` (pass rates with intervals), `heatmap` (suite by model), `assertions`
            (failures by assertion type), `cost` or `latency` (against pass rate), `pass_k`, or `history`
            (pass rate by run, for a concat of runs). For traffic: `tools` (calls and errors), `latency`,
            `tokens` or `outcomes` (over time); by default, whichever suits the frame.
        by: The column or columns that get a mark each; by default variants and models. In a heatmap, one
            that sorts the cases, such as a topic, takes the place of the suite.
        metric: Draw the mean of a check's score, `seconds`, `cost` or a token count in place of the pass
            rate, in `models`, `cost`, `latency` and `history`.
        width: In inches. Below 6 the chart is laid out for a phone; 4 fills one.
    """
    from pepe_nb.reports import charts, fonts, overviews, traffic

    if not width >= 3:
        raise PepeError(f"A chart's width is in inches, from 3 up, not {width!r}.")
    columns = set(results) if isinstance(results, pd.DataFrame) else set()
    is_traffic = bool(columns) and not {"case", "passed"} <= columns
    overview = next((draw for draw, needed in overviews.CHARTS.items() if needed <= columns), None)
    if is_traffic and {"run_id", "pass_rate", "changed"} <= columns:
        chart = charts.cases_by_run(results, width)
    elif is_traffic and (suited := overview.__name__ if overview else traffic.default_kind(results)):
        kind, kinds = suited if kind == "models" else kind, [suited] if overview else list(traffic.CHARTS)
        if kind not in kinds:
            raise PepeError(f"Can't plot this table: {unknown('kind', str(kind), kinds)}")
        if metric is not None:
            raise PepeError("metric= is for results. For traffic, choose the kind latency or tokens.")
        require_columns(results, names_in(by))
        frame = results.reset_index(drop=True)
        chart = overview(frame, width) if overview else traffic.CHARTS[kind](frame, names_in(by), width)
    else:
        if kind not in charts.CHARTS:
            raise PepeError(f"Can't plot these results: {unknown('kind', str(kind), charts.CHARTS)}")
        if metric is not None and kind not in charts.WITH_A_METRIC:
            raise PepeError(
                f"The chart {kind} has no use for a metric. Try {', '.join(charts.WITH_A_METRIC)}."
            )
        table = detailed(results)
        if (table["status"] == "skipped").all():
            why = "Every case was skipped." if len(table) else "Check the filter that made this table."
            raise PepeError(f"There are no results to plot. {why}")
        chart = charts.CHARTS[kind](charts.View(table, by, Metric(metric), width))
    fonts.cover(chart)
    return chart
