"""Pass rates in a wide, coloured table."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from pepe_nb.analysis import agents
from pepe_nb.analysis.assertions import observations
from pepe_nb.analysis.display import INK, percent, rate_colour
from pepe_nb.analysis.table import By, distinct, is_missing, names_in, number_groups
from pepe_nb.text import NO_MATH, to_html

if TYPE_CHECKING:
    from pandas.io.formats.style import Styler

_STYLES: Any = [
    {"selector": "td", "props": "text-align: center"},
    {"selector": "th", "props": "max-width: 28em; overflow-wrap: anywhere; white-space: normal"},
    {"selector": "th.col_heading", "props": "text-align: center; vertical-align: bottom; min-width: 10em"},
    {"selector": "th.row_heading, th.index_name", "props": "text-align: left; min-width: 9em"},
]


def scoreboard(results: pd.DataFrame, by: By = "suite", across: By = None) -> "Styler":
    """Pass rates with suites or cases down and agents across, from orange (0%) to blue (100%).

    Args:
        results: Any table with `suite`, `case`, `model` and `passed`.
        by: What goes down the side: `"suite"`, `"case"`, `"assertion"`, or any other columns.
        across: The column or columns that go across; by default variants and models.

    Returns:
        A pandas Styler. Its `.data` is the DataFrame of rates, missing where an agent did not run a case.
    """
    rates = rate_grid(results, by, across)
    style = rates.style.format(lambda rate: to_html(percent(rate)))  # type: ignore[arg-type]
    style.format_index(to_html, axis=0).format_index(to_html, axis=1).map(_cell_style)  # type: ignore[arg-type]
    return style.set_table_styles(_STYLES).set_table_attributes(f'class="{NO_MATH}"')


def rate_grid(results: pd.DataFrame, by: By, across: By = None) -> pd.DataFrame:
    names = [name for name in names_in(by) if name not in (names_in(across) or ["model"])]
    if "case" in names and "suite" not in names:
        names.insert(0, "suite")
    table = observations(results, [*names, *names_in(across)])
    usual = [name for name in agents.agent_columns(table) if name not in names] or ["model"]
    columns = agents.kept_apart(table, [*names, *(names_in(across) or usual)])
    table["_column"] = agents.labels(table, [name for name in columns if name not in names])
    if "case" in names:
        # Two cases of one name get a row each.
        cases = table.drop_duplicates("_case").set_index("_case")
        labels = cases["case"].astype(str).groupby(cases["suite"], observed=True).transform(distinct)
        table["case"] = table["_case"].map(labels)
    keys = number_groups(table, names)
    table["_rate"] = table["passed"].astype(float).mask(table["status"] == "skipped")
    rates = table.groupby(["_group", "_column", "_case", "_agent"])["_rate"].mean()
    grid = rates.groupby(level=[0, 1, 2]).mean().groupby(level=[0, 1]).mean().unstack("_column")
    grid = grid.reindex(index=keys.index, columns=list(table["_column"].unique())).astype(float)
    labelled = keys.map(lambda key: str(key) if isinstance(key, list | dict) else key)
    grid.index = labelled.set_index(names).index if names else pd.Index(["all"] * len(grid))
    return grid.rename_axis(columns=None)


def _cell_style(rate: float) -> str:
    return "" if is_missing(rate) else f"background-color: {rate_colour(rate)}; color: {INK}"
