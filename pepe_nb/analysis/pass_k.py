"""How reliably cases pass when they are tried again."""

from collections.abc import Iterable
from math import comb, nan
from numbers import Integral

import pandas as pd

from pepe_nb.analysis.agents import kept_apart
from pepe_nb.analysis.assertions import observations
from pepe_nb.analysis.frames import build_frame
from pepe_nb.analysis.table import By, names_in, number_groups
from pepe_nb.errors import PepeError

_COLUMNS = {"_group": "int64", "k": "int64", "pass_k": "float64", "pass_at_k": "float64", "cases": "int64"}


def pass_k(results: pd.DataFrame, k: int | Iterable[int] | None = None, by: By = "model") -> pd.DataFrame:
    """The unbiased pass^k and pass@k, one row per group and k.

    Args:
        results: Any table with `suite`, `case`, `model` and `passed`. A case's rows from one agent are its
            repeats, across runs too. Skipped cases are left out.
        k: One number or several. By default, from 1 to the most repeats that a case has.
        by: A column or several, or None for all results together. `model` brings `variant` along
            where one model ran as several agents.

    Returns:
        The `by` columns, `k`, `pass_k` (the chance that all of k tries pass), `pass_at_k` (that one does)
        and `cases`. Both chances are missing if any case in the group has fewer than k repeats.
    """
    table = observations(results, names_in(by))
    keys = number_groups(table, kept_apart(table, by))
    table, unit = table[table["status"] != "skipped"], ["_group", "_case", "_agent"]
    passes = table.groupby([*unit, "_attempt"], sort=False, observed=True)["passed"].all()
    tallies = passes.groupby(level=unit, sort=False, observed=True).agg(["size", "sum"])
    sizes = range(1, max(tallies["size"], default=0) + 1) if k is None else _checked(k)

    rows = []
    for group, part in tallies.groupby(level="_group"):
        pairs = list(zip(part["size"].tolist(), part["sum"].tolist(), strict=True))
        cases = part.index.get_level_values("_case").nunique()
        for size in sizes:
            every = _all_drawn(pairs, size)
            none = _all_drawn([(tries, tries - passed) for tries, passed in pairs], size)
            rows.append({"_group": group, "k": size, "pass_k": every, "pass_at_k": 1 - none, "cases": cases})
    figures = build_frame(rows, _COLUMNS).set_index("_group")
    return keys.join(figures, how="inner").reset_index(drop=True)


def _all_drawn(pairs: list[tuple[int, int]], k: int) -> float:
    """The mean chance that k of a case's tries, drawn without replacement, are all among its hits."""
    return sum(comb(hits, k) / comb(tries, k) if tries >= k else nan for tries, hits in pairs) / len(pairs)


def _checked(k: int | Iterable[int]) -> list[int]:
    sizes = list(k) if isinstance(k, Iterable) else [k]
    if not sizes or not all(isinstance(size, Integral) and size >= 1 for size in sizes):
        raise PepeError(f"k should be a whole number from 1 up, or a list of them, not {k!r}.")
    return [int(size) for size in dict.fromkeys(sizes)]
