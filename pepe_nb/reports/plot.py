"""Charts of results."""

from typing import TYPE_CHECKING

import pandas as pd

from pepe_nb.analysis.table import detailed
from pepe_nb.errors import PepeError, unknown

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot(results: pd.DataFrame, kind: str = "models") -> "Figure":
    """A colour-blind safe chart, as a matplotlib figure to display, adjust or save.

    Args:
        results: Any table with `suite`, `case`, `model` and `passed`.
        kind: `models` (pass rates with intervals), `heatmap` (suite by model), `assertions` (failures by
            assertion type), `cost` or `latency` (against pass rate), `pass_k`, or `history` (pass rate by
            run, for a concat of runs).
    """
    from pepe_nb.reports.charts import CHARTS

    if kind not in CHARTS:
        raise PepeError(f"Can't plot: {unknown('kind', str(kind), CHARTS)}")
    table = detailed(results)
    if table.empty:
        raise PepeError("There are no results to plot. Check the filter that made this table.")
    return CHARTS[kind](table)
