"""Writing frames to files, and loading results back."""

import io
import json
import re
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from pepe_nb import limits
from pepe_nb.analysis.cells import as_json, plain_columns
from pepe_nb.analysis.frames import results_frame
from pepe_nb.analysis.junit import to_junit
from pepe_nb.analysis.spreadsheets import to_csv, to_xlsx
from pepe_nb.analysis.table import attempts, refuse_repeated_columns, typed
from pepe_nb.errors import PepeError, require, unknown
from pepe_nb.jsonio import parse_json, write_atomically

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
    leading apostrophe. JSON Lines and Parquet load back with `read_results`.
    """
    target = Path(path).expanduser()
    name = (format or target.suffix).lower().removeprefix(".")
    write = _WRITERS.get(_ALIASES.get(name, name))
    if write is None:
        raise PepeError(
            f"Can't export to {target}: {unknown('format', name, _WRITERS)} "
            "End the name in .csv, .xlsx, .parquet, .jsonl or .xml, or pass format=."
        )
    write_atomically(target, write(_flat(frame)))
    return target


def read_results(path: str | PathLike[str]) -> pd.DataFrame:
    """Load results that `export` wrote as JSON Lines or Parquet, with their dtypes."""
    source = Path(path).expanduser()
    if source.suffix.lower() in (".csv", ".xlsx", ".xml", ".html", ".md"):
        raise PepeError(f"Can't load results from {source}. Export them as .jsonl or .parquet instead.")
    try:
        with source.open("rb") as file:
            data = file.read(limits.SUITE_BYTES + 1)
    except OSError as error:
        raise PepeError(f"Can't read {source}: {error.strerror}.") from None
    if len(data) > limits.SUITE_BYTES:
        raise PepeError(
            f"{source} is over the limit of {limits.SUITE_BYTES // limits.MB} MB. Export fewer runs, or drop "
            "the columns reply, recorded and calls, which a baseline doesn't need."
        )
    parquet = data.startswith(b"PAR1") or source.suffix.lower() == ".parquet"
    table = _from_parquet(data, source) if parquet else _from_jsonl(data, source)
    try:
        attempts(table)
        return typed(table)
    except PepeError as error:
        raise PepeError(f"{source} does not hold results. {error}") from None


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
    refuse_repeated_columns(table)
    # Row numbers left by a filter or a concat mean nothing; labels do.
    numbered = table.index.names == [None] and pd.api.types.is_integer_dtype(table.index)
    redundant = set(table.index.names) <= set(names)
    return table.reset_index(drop=numbered or redundant or table.index.empty)


def _to_jsonl(table: pd.DataFrame) -> bytes:
    columns = plain_columns(table)
    lines = (as_json(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True))
    text = "".join(f"{line}\n" for line in lines)
    return _LINE_BREAKS.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()


def _from_jsonl(data: bytes, source: Path) -> pd.DataFrame:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise PepeError(f"{source} is not JSON Lines in UTF-8, nor Parquet. Export it again.") from None
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        listed = line.lstrip().startswith("[")
        if listed or not isinstance(row := parse_json(line, str(source), first_line=number), dict):
            raise PepeError(
                f"{source}, line {number}: expected one result, as a JSON object on one line. "
                'Write the file with pn.export(results, "baseline.jsonl").'
            )
        rows.append(row)
    return pd.DataFrame(rows, dtype=object).infer_objects() if rows else results_frame([])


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


def _from_parquet(data: bytes, source: Path) -> pd.DataFrame:
    arrow = require("pyarrow", "export")
    try:
        return pd.read_parquet(io.BytesIO(data))
    except (arrow.ArrowException, OSError) as error:
        raise PepeError(f"{source} is not a whole Parquet file ({error}). Export it again.") from None


_WRITERS: dict[str, Callable[[pd.DataFrame], bytes]] = {
    "csv": to_csv,
    "xlsx": to_xlsx,
    "parquet": _to_parquet,
    "jsonl": _to_jsonl,
    "junit": to_junit,
}
