"""Pass rates and means with intervals, errors, latency and cost, by any columns."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pepe_nb.analysis import stats
from pepe_nb.analysis.agents import kept_apart
from pepe_nb.analysis.assertions import observations
from pepe_nb.analysis.metrics import Metric
from pepe_nb.analysis.table import By, names_in, number_groups, numbers


def summary(results: pd.DataFrame, by: By = "model", metric: str | None = None) -> pd.DataFrame:
    """One row per group, in order of appearance.

    The case is the unit: its repeats are averaged first, and the 95% interval is Wilson's on the number of
    cases. Errored, diverged and cancelled attempts count as not passed. Skipped ones are outside the rate.

    Args:
        results: Any table with `suite`, `case`, `model` and `passed`.
        by: A column or several, or None for one overall row. With `assertion`, the rate is of checks.
            `model` brings `variant` along where one model ran as several agents.
        metric: A check that gives a score, or `seconds`, `cost`, `tokens_in`, `tokens_out`, `tokens` or
            another column of numbers.

    Returns:
        The `by` columns, `cases`, `attempts`, `errors`, `cancelled`, `pass_rate`, `ci_low`, `ci_high`,
        `seconds_median`, `seconds_p95`, the totals `tokens_in`, `tokens_out` and `cost`, `cost_per_pass`
        (cost over passed attempts), `skipped` and `diverged`. A total is missing unless every attempt's part
        is known. A metric adds `mean`, `mean_low`, `mean_high`, and `measured`, the cases that have a value.
    """
    table = observations(results, names_in(by))
    names = kept_apart(table, by)
    keys = number_groups(table, names)
    rates = _per_case(table, Metric().values(table)).groupby(level="_group")
    rate = rates.mean().to_numpy()
    low, high = stats.wilson(rate, np.maximum(rates.count().to_numpy(), 1))

    # Several checks of one attempt can be in a group; its time and cost count once.
    tries = table.groupby(["_group", "_attempt"], sort=False)
    rows = tries.cumcount().to_numpy() == 0
    group, status = table["_group"].to_numpy()[rows], table["status"].to_numpy()[rows]

    def count(wanted: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(group, wanted).astype(np.int64)

    def total(name: str) -> NDArray[Any]:
        # One NaN makes the sum NaN, so a partial sum never poses as a total.
        sums = np.bincount(group, np.where(status == "skipped", 0, numbers(table, name)[rows]))
        return np.where(np.isnan(rate), np.nan, sums)

    seconds = pd.Series(numbers(table, "seconds")[rows]).groupby(group)
    cost, passes = total("cost"), count(tries["passed"].all().to_numpy())
    figures = {
        "cases": rates.size().to_numpy(),
        "attempts": np.bincount(group),
        "errors": count(status == "error"),
        "cancelled": count(status == "cancelled"),
        "pass_rate": rate,
        "ci_low": low,
        "ci_high": high,
        "seconds_median": seconds.median().to_numpy(),
        "seconds_p95": seconds.quantile(0.95).to_numpy(),
        "tokens_in": pd.array(total("tokens_in").round(), dtype="Int64"),
        "tokens_out": pd.array(total("tokens_out").round(), dtype="Int64"),
        "cost": cost,
        "cost_per_pass": cost / np.where(passes > 0, passes, np.nan),
        "skipped": count(status == "skipped"),
        "diverged": count(status == "diverged"),
    }
    if metric is not None:
        figures |= _means(table, Metric(metric))
    kept = {name: values for name, values in figures.items() if name not in names}
    return pd.concat([keys, pd.DataFrame(kept)], axis=1)


def _per_case(table: pd.DataFrame, values: NDArray[Any]) -> "pd.Series[float]":
    """Each case's mean in each group. Agents weigh the same, however many repeats each had."""
    keys = [table[name] for name in ("_group", "_case", "_agent")]
    return pd.Series(values, table.index, float).groupby(keys).mean().groupby(level=[0, 1]).mean()


def _means(table: pd.DataFrame, metric: Metric) -> dict[str, NDArray[Any]]:
    cases = _per_case(table, metric.values(table)).groupby(level="_group")
    scored = metric.sign > 0
    ends = np.array([stats.mean_interval(part.dropna().to_numpy(), scored=scored) for _, part in cases])
    low, high = ends.reshape(-1, 2).T
    return {
        "mean": cases.mean().to_numpy(),
        "mean_low": low,
        "mean_high": high,
        "measured": cases.count().to_numpy(),
    }
