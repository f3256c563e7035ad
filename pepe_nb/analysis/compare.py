"""Is another model better than the baseline, or is the gap noise?"""

import numpy as np
import pandas as pd

from pepe_nb.analysis import stats
from pepe_nb.analysis.frames import build_frame
from pepe_nb.analysis.table import UNANSWERED, Row, attempts, rows_of
from pepe_nb.errors import PepeError, unknown, warn
from pepe_nb.text import plural

_COLUMNS = {
    "model": "str", "baseline": "str", "delta": "float64", "ci_low": "float64", "ci_high": "float64",
    "p_value": "float64", "wins": "int64", "losses": "int64", "verdict": "str", "cases": "int64",
    "cases_needed": "Int64", "p_unadjusted": "float64", "note": "str",
}  # fmt: skip


def compare(results: pd.DataFrame, baseline: str | None = None) -> pd.DataFrame:
    """Each model against the baseline, paired on the cases that both ran.

    Args:
        results: Any table with `suite`, `case`, `model` and `passed`.
        baseline: A model's name. By default, the first in the table.

    Returns:
        A row per other model. `delta` is its pass rate less the baseline's, with a 95% interval from
        `ci_low` to `ci_high`. `wins` and `losses` count the `cases` on which it did better and worse.
        `p_value` (exact McNemar's with one repeat) is after Holm's correction of `p_unadjusted`. `verdict`
        is `better` or `worse` below 0.05, else `inconclusive`, and then `cases_needed` says about how many
        cases in all would settle it. `note` puts that in words, with anything else that bears on the verdict.
    """
    table = attempts(results)
    found = against(table, baseline)
    if found.empty and not table.empty:
        warn(["The results hold one model, so there is nothing to compare. Run with models=[a, b]."])
    if not found.empty:
        found["note"] = [f"{_to_settle(row)} {row['note']}".strip() for row in rows_of(found)]
    return found


def against(table: pd.DataFrame, baseline: str | None) -> pd.DataFrame:
    """`compare`, on a table that `attempts` has checked, with only the caveats in `note`."""
    if table.empty:
        return build_frame([], _COLUMNS)
    table = table.assign(model=table["model"].astype(str))
    models = list(table["model"].unique())
    baseline = baseline_among(models, baseline)
    rates = table.groupby(["model", "_case"], sort=False)["passed"].mean()

    rows: list[Row] = []
    tested = []
    for model in models:
        if model == baseline:
            continue
        paired = (rates.loc[model] - rates.loc[baseline]).dropna()
        gaps = paired.to_numpy(float)
        row: Row = {"model": model, "baseline": baseline, "verdict": "inconclusive"}
        row |= {"cases": len(gaps), "wins": (gaps > 0).sum(), "losses": (gaps < 0).sum()}
        row["note"] = " ".join(_caveats(table[table["model"].isin([model, baseline])], paired.index))
        rows.append(row)
        if len(gaps):
            row["delta"] = 0.0 if abs(gaps.mean()) < 1e-12 else gaps.mean()
            row["ci_low"], row["ci_high"], row["p_unadjusted"] = stats.paired_test(gaps)
            tested.append((row, gaps))

    adjusted = stats.holm(np.array([row["p_unadjusted"] for row, _ in tested]))
    for (row, gaps), p_value in zip(tested, adjusted, strict=True):
        row["p_value"] = p_value
        if p_value < stats.ALPHA:
            row["verdict"] = "better" if row["delta"] > 0 else "worse"
        else:
            row["cases_needed"] = stats.cases_needed(gaps, len(tested))
    return build_frame(rows, _COLUMNS)


def baseline_among(models: list[str], baseline: object) -> str:
    name = models[0] if baseline is None else str(getattr(baseline, "name", baseline))
    if isinstance(baseline, pd.DataFrame):
        raise PepeError("The baseline should be a model's name. To compare two runs, use pn.diff.")
    if name not in models:
        raise PepeError(f"The baseline is not in these results: {unknown('model', name, models)}")
    return name


def _to_settle(row: Row) -> str:
    if row["cases_needed"] is None:
        return ""
    aim = "settle a gap of this size" if row["delta"] else f"show a gap of one case in {row['cases']:,}"
    return f"About {row['cases_needed']:,} cases would {aim}."


def _caveats(both: pd.DataFrame, shared: "pd.Index[int]") -> list[str]:
    if shared.empty:
        return ["The two models have no case in common. Run both on the same suite."]
    notes = []
    paired = both[both["_case"].isin(shared)]
    if alone := both["_case"].nunique() - len(shared):
        notes.append(f"Left out: {plural(alone, 'case')} that only one of the two ran.")
    if unanswered := int(paired["status"].isin(UNANSWERED).sum()):
        notes.append(f"{plural(unanswered, 'error')} counted as not passed.")
    if "case_hash" in paired and (edited := int((paired.groupby("_case")["case_hash"].nunique() > 1).sum())):
        notes.append(f"The checks of {plural(edited, 'case')} were edited between these runs.")
    return notes
