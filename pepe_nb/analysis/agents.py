"""Who answered: telling a table's agents apart, and naming them.

An agent is a variant on a model. `table.attempts` has already given each version of an agent its own variant.
"""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from pepe_nb.analysis.table import By, distinct, is_missing, names_in, numbered, require_columns
from pepe_nb.errors import PepeError, unknown

AGENT = ["variant", "model"]


def varies(table: pd.DataFrame, name: str, within: Sequence[str]) -> bool:
    """Whether the column has several values among rows that agree on the others."""
    coarse, fine = (numbered(table, names).max(initial=0) for names in (within, [*within, name]))
    return bool(fine > coarse)


def kept_apart(table: pd.DataFrame, by: By) -> list[str]:
    """The columns to group by. `model` brings `variant` along where one model ran as several agents."""
    names = names_in(by)
    require_columns(table, names)
    if "model" in names and varies(table, "variant", names):
        names.insert(names.index("model"), "variant")
    return names


def agent_columns(table: pd.DataFrame) -> list[str]:
    """The columns that it takes to name the table's agents."""
    return [name for name in AGENT if table[name].nunique() > 1] or ["model"]


def about_cases(table: pd.DataFrame, by: By) -> list[str]:
    """Those of the columns that sort cases, as `suite` or a topic does, and say nothing of who answered."""
    names = [name for name in names_in(by) if name not in AGENT]
    require_columns(table, names)
    return [name for name in names if name == "assertion" or not varies(table, name, ["_case"])]


def labels(table: pd.DataFrame, names: Sequence[str]) -> "pd.Series[Any]":
    """Each row's values in these columns as one name, such as `v2 / gpt-x`."""
    groups = numbered(table, names)
    firsts = table[list(names)][~pd.Series(groups).duplicated().to_numpy()]
    texts = distinct(label(row) for row in firsts.to_numpy(object))
    return pd.Series([texts[group] for group in groups], table.index, object)


def label(values: Any) -> str:
    return " / ".join("(none)" if is_missing(value) else str(value) for value in values) or "all"


def baseline_among(sides: "pd.Series[Any]", wanted: str | None, noun: str) -> str:
    """The side that the others are set against: the one that was named, or else the first."""
    known = list(sides.unique())
    if wanted is not None and wanted not in known:
        raise PepeError(f"The baseline is not in these results: {unknown(noun, wanted, known)}")
    return str(known[0] if wanted is None else wanted)


def noun(names: Sequence[str]) -> str:
    """What one of the groups is called."""
    return names[0].removesuffix("_id").removesuffix("_name") if len(names) == 1 else "agent"
