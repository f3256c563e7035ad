"""Comparing groups that share no cases, such as the scored conversations of two releases."""

import numpy as np
import pandas as pd

from pepe_nb.analysis import agents, stats
from pepe_nb.analysis.metrics import Metric
from pepe_nb.analysis.table import UNANSWERED, Row, rows_of

_NOTE = "The two share no cases, so a gap may come from which cases each had."


def compare_groups(
    table: pd.DataFrame, by: list[str], baseline: str | None, metric: Metric, margin: float | None
) -> list[Row]:
    """A row for each value of the `by` columns but the baseline's, within each agent."""
    table = table.assign(_side=agents.labels(table, by), _value=metric.values(table))
    baseline = agents.baseline_among(table["_side"], baseline, agents.noun(by))
    rows = []
    for _, agent in table.groupby("_agent"):
        base = agent[agent["_side"] == baseline]
        for _, rival in agent.drop(base.index).groupby("_side", sort=False):
            (names,) = rows_of(rival[[*by, *agents.AGENT]].head(1))
            rows.append(names | {"baseline": baseline, "note": _NOTE} | _figures(rival, base, metric))
    tested = [row for row in rows if "delta" in row]
    adjusted = stats.holm(np.array([row["p_unadjusted"] for row in tested]))
    for row, p_value in zip(tested, adjusted, strict=True):
        row["p_value"] = p_value
        row.setdefault("verdict", stats.verdict(row, p_value, metric.sign, margin))
    return [{"verdict": "inconclusive"} | row for row in rows]


def _figures(rival: pd.DataFrame, base: pd.DataFrame, metric: Metric) -> Row:
    def measured(*sides: pd.DataFrame) -> Row:
        ours, theirs = (side.groupby("_case")["_value"].mean().dropna().to_numpy() for side in sides)
        row: Row = {"cases": len(ours) + len(theirs)}
        if min(len(ours), len(theirs)) < 2:
            return row
        test = stats.unpaired_means if metric.name else stats.unpaired_rates
        low, high, p_value = test(ours, theirs)
        return row | {
            "delta": ours.mean() - theirs.mean(),
            "ci_low": low,
            "ci_high": high,
            "p_unadjusted": p_value,
        }

    row = measured(rival, base)
    answered = measured(*(side[~side["status"].isin(UNANSWERED)] for side in (rival, base)))
    if (row.get("p_unadjusted", 1) < stats.ALPHA) != (answered.get("p_unadjusted", 1) < stats.ALPHA):
        row["verdict"] = "run again"
    return row
