"""Pass rates with intervals, errors, latency and cost, by any columns."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pepe_nb.analysis.assertions import observations
from pepe_nb.analysis.stats import wilson
from pepe_nb.analysis.table import By, names_in, number_groups, numbers


def summary(results: pd.DataFrame, by: By = "model") -> pd.DataFrame:
    """One row per group, in order of appearance.

    The case is the unit: its repeats are averaged first, and the 95% interval is Wilson's on the number of
    cases. Errored and cancelled attempts count as not passed.

    Args:
        results: Any table with `suite`, `case`, `model` and `passed`.
        by: A column or several, or None for one overall row. With `assertion`, the rate is of checks.

    Returns:
        The `by` columns, `cases`, `attempts`, `errors`, `cancelled`, `pass_rate`, `ci_low`, `ci_high`,
        `seconds_median`, `seconds_p95`, the totals `tokens_in`, `tokens_out` and `cost`, and `cost_per_pass`
        (cost over passed attempts). A total is missing unless every attempt's part of it is known.
    """
    names = names_in(by)
    table = observations(results, names)
    keys = number_groups(table, names)
    group, passed = table["_group"].to_numpy(), table["passed"].to_numpy()
    case_rows, case_rates = _pass_rates(group, table["_case"].to_numpy(), passed)
    cases = np.bincount(group[case_rows])
    rate = np.bincount(group[case_rows], case_rates) / cases
    low, high = wilson(rate, cases)

    # Several checks of one attempt can be in a group; its time and cost count once.
    rows, shares = _pass_rates(group, table["_attempt"].to_numpy(), passed)
    group, status = group[rows], table["status"].to_numpy()[rows]

    def total(name: str) -> NDArray[Any]:
        # One NaN makes the sum NaN, so a partial sum never poses as a total.
        return np.bincount(group, numbers(table, name)[rows]).astype(float)

    seconds = pd.Series(numbers(table, "seconds")[rows]).groupby(group)
    cost, passes = total("cost"), np.bincount(group, shares == 1)
    figures = {
        "cases": cases,
        "attempts": np.bincount(group),
        "errors": np.bincount(group, status == "error").astype(np.int64),
        "cancelled": np.bincount(group, status == "cancelled").astype(np.int64),
        "pass_rate": rate,
        "ci_low": low,
        "ci_high": high,
        "seconds_median": seconds.median().to_numpy(),
        "seconds_p95": seconds.quantile(0.95).to_numpy(),
        "tokens_in": pd.array(total("tokens_in").round(), dtype="Int64"),
        "tokens_out": pd.array(total("tokens_out").round(), dtype="Int64"),
        "cost": cost,
        "cost_per_pass": cost / np.where(passes > 0, passes, np.nan),
    }
    kept = {name: values for name, values in figures.items() if name not in names}
    return pd.concat([keys, pd.DataFrame(kept)], axis=1)


def _pass_rates(
    group: NDArray[Any], unit: NDArray[Any], passed: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each unit (a case or an attempt) of each group: its first row, and its share of passes."""
    _, first, number = np.unique(
        group * (unit.max(initial=0) + 1) + unit, return_index=True, return_inverse=True
    )
    return first, np.bincount(number, passed) / np.bincount(number)
