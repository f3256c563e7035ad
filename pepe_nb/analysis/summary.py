"""Pass rates with intervals, errors, latency and cost, by any columns."""

from typing import Any

import pandas as pd

from pepe_nb.analysis.assertions import observations
from pepe_nb.analysis.stats import wilson
from pepe_nb.analysis.table import By, case_rates, names_in, number_groups, numbers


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
    rates = case_rates(table, "_group").groupby(level="_group")
    low, high = wilson(rates.mean().to_numpy(float), rates.size().to_numpy(float))

    # Several checks of one attempt can be in a group; its time and cost count once.
    table["passed"] = table.groupby(["_group", "_attempt"])["passed"].transform("all").astype(bool)
    table = table.drop_duplicates(["_group", "_attempt"])
    group = table["_group"]

    def total(values: "pd.Series[Any]") -> "pd.Series[Any]":
        return values.groupby(group).sum().where(values.notna().groupby(group).all())

    seconds = numbers(table, "seconds").groupby(group)
    cost, passes = total(numbers(table, "cost")), total(table["passed"])
    figures = pd.DataFrame(
        {
            "cases": rates.size(),
            "attempts": seconds.size(),
            "errors": total(table["status"] == "error").astype("int64"),
            "cancelled": total(table["status"] == "cancelled").astype("int64"),
            "pass_rate": rates.mean().astype(float),
            "ci_low": low,
            "ci_high": high,
            "seconds_median": seconds.median(),
            "seconds_p95": seconds.quantile(0.95),
            "tokens_in": total(numbers(table, "tokens_in")).round().astype("Int64"),
            "tokens_out": total(numbers(table, "tokens_out")).round().astype("Int64"),
            "cost": cost,
            "cost_per_pass": cost / passes.where(passes > 0),
        }
    )
    return keys.join(figures.drop(columns=names, errors="ignore")).reset_index(drop=True)
