"""Results, one check to a row."""

import pandas as pd

from pepe_nb.analysis.frames import RESULTS, build_frame
from pepe_nb.analysis.table import ANSWERED, attempts, lists, typed
from pepe_nb.errors import PepeError
from pepe_nb.text import clean

_KEYS = ("run_id", "suite", "case", "case_id", "agent", "model", "repeat", "status", "trace_id")
_CHECK = {"assertion": "str", "expected": "object", "passed": "bool", "reason": "str", "score": "float64"}


def assertions(results: pd.DataFrame) -> pd.DataFrame:
    """One row per check of each result.

    Returns:
        The result's keys and `status`, then `assertion` (`contains`, `tool_called`, ...), `expected`,
        `passed`, `reason` and `score` (for a check that gives a number), then `variant` and the cases' own
        columns. The checks of a result with no verdict, such as an errored or diverged one, are not passed
        and have no score. A case with no checks has no rows.
    """
    table = _per_check(attempts(results))
    own = [name for name in results if name not in {*RESULTS, *_CHECK} and not str(name).startswith("_")]
    return typed(table[[*(key for key in _KEYS if key in results), *_CHECK, "variant", *own]])


def observations(results: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """A row per attempt, or per check if `by` names a check's column. `_attempt` numbers the attempts."""
    table = attempts(results)
    table["_attempt"] = table.index
    return _per_check(table) if any(name in _CHECK and name not in table for name in by) else table


def _per_check(table: pd.DataFrame) -> pd.DataFrame:
    if "checks" not in table:
        raise PepeError(
            "The table has no column checks, so it can't be split by assertion. Keep that column."
        )
    cells = lists(table["checks"])
    owners = table.loc[table.index.repeat([len(checks) for checks in cells])].reset_index(drop=True)
    rows = (
        {**check, "passed": bool(check.get("passed")), "reason": clean(check.get("reason") or "") or None}
        for checks in cells
        for check in checks
    )
    found = build_frame(rows, _CHECK)
    answered = owners["status"].isin(ANSWERED)
    found["passed"] &= answered
    found["score"] = found["score"].where(answered)
    return owners.assign(**{name: found[name] for name in _CHECK})
