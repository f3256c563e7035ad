"""Writing frames to files."""

import re
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from pepe_nb.analysis.loading import prompts_once
from pepe_nb.analysis.table import refuse_repeated_columns
from pepe_nb.errors import PepeError, require, unknown
from pepe_nb.jsonio import write_atomically
from pepe_nb.reports.junit import to_junit
from pepe_nb.suites.files import LEAK_CHECKS
from pepe_nb.tables.cells import as_json, plain_columns
from pepe_nb.tables.writing import to_csv, to_xlsx
from pepe_nb.text import hide, known_secrets

_ALIASES = {"xml": "junit", "ndjson": "jsonl"}
# JSON allows these inside a string, but some readers of JSON Lines end the line there.
_LINE_BREAKS = re.compile("[\x85\u2028\u2029]")


def export(frame: pd.DataFrame, path: str | PathLike[str], format: str | None = None) -> Path:
    """Write results, cases or any other frame to a file, and return its path.

    Args:
        frame: The table. A named index, as after `groupby` or `pivot`, is written as columns.
        path: Ends in `.csv`, `.xlsx`, `.parquet`, `.jsonl` or `.xml` (JUnit, for results only).
        format: `csv`, `xlsx`, `parquet`, `jsonl` or `junit`, to override the path's ending.

    In CSV and xlsx, lists and dicts are JSON, and text that a spreadsheet would run as a formula gets a
    leading apostrophe. JSON Lines and Parquet load back with `read_results`. A long system prompt is
    written once, and later rows refer to it. API keys and the like become `[hidden]`.
    """
    target = Path(path).expanduser()
    name = (format or target.suffix).lower().removeprefix(".")
    write = _WRITERS.get(_ALIASES.get(name, name))
    if write is None:
        raise PepeError(
            f"Can't export to {target}: {unknown('format', name, _WRITERS)} "
            "End the name in .csv, .xlsx, .parquet, .jsonl or .xml, or pass format=."
        )
    table = _without_keys(_flat(frame))
    # Parquet stores a repeated text once by itself.
    write_atomically(target, write(table if write is _to_parquet else prompts_once(table)))
    return target


def _flat(frame: Any) -> pd.DataFrame:
    from pandas.io.formats.style import Styler

    table = frame.data if isinstance(frame, Styler) else frame  # type: ignore[attr-defined]
    if isinstance(table, pd.Series):
        table = table.to_frame()
    if not isinstance(table, pd.DataFrame):
        raise PepeError(f"Expected a DataFrame to export, not {type(frame).__name__}.")
    names = [
        " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in table.columns
    ]
    table = table.set_axis(names, axis=1)
    table.attrs = {}  # Parquet would carry them along unseen
    refuse_repeated_columns(table)
    # Row numbers left by a filter or a concat mean nothing; labels do.
    numbered = table.index.names == [None] and pd.api.types.is_integer_dtype(table.index)
    redundant = set(table.index.names) <= set(names)
    return table.reset_index(drop=numbered or redundant or table.index.empty)


def _without_keys(table: pd.DataFrame) -> pd.DataFrame:
    # Cases come back from a sheet, so the checks that look for a leak must keep what they look for.
    kept = LEAK_CHECKS if {"prompt", "case_id"} <= set(table) and "passed" not in table else ()
    names = [name for name in table if table[name].dtype.kind == "O" and name not in kept]
    columns, secrets = plain_columns(table[names]), known_secrets()
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    safe = [list(hide(row, secrets).values()) for row in rows]
    for name, before, after in zip(names, columns.values(), zip(*safe, strict=True), strict=False):
        if list(after) != before:
            table[name] = pd.Series(after, table.index, object)
    return table


def _to_jsonl(table: pd.DataFrame) -> bytes:
    columns = plain_columns(table)
    lines = (as_json(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True))
    text = "".join(f"{line}\n" for line in lines)
    return _LINE_BREAKS.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()


def _to_parquet(table: pd.DataFrame) -> bytes:
    require("pyarrow", "export")
    loose = plain_columns(table.loc[:, table.dtypes == "object"])
    for name, cells in loose.items():
        # A Parquet column has one type, and a check's `expected` can be anything.
        kinds = {type(cell) for cell in cells if cell is not None}
        words = kinds == {list} and all(isinstance(item, str) for cell in cells for item in cell or ())
        if not words and (len(kinds) > 1 or kinds & {list, dict}) and kinds != {int, float}:
            loose[name] = [None if cell is None else as_json(cell) for cell in cells]
    table = table.assign(**{name: pd.Series(cells, dtype=object) for name, cells in loose.items()})
    return table.to_parquet(index=False)


_WRITERS: dict[str, Callable[[pd.DataFrame], bytes]] = {
    "csv": to_csv,
    "xlsx": to_xlsx,
    "parquet": _to_parquet,
    "jsonl": _to_jsonl,
    "junit": to_junit,
}
