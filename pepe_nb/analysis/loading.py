"""Loading results from a file, in which a long system prompt is written only once."""

import io
import json
import re
from os import PathLike
from pathlib import Path

import pandas as pd

from pepe_nb.analysis.frames import RESULTS, build_frame, results_frame
from pepe_nb.analysis.table import Row, attempts, typed
from pepe_nb.errors import PepeError, require
from pepe_nb.jsonio import digest, parse_json, read_bounded
from pepe_nb.text import clean

_LONG = 200
_REFERENCE = re.compile(r"\(as in an earlier row: \w+\)")
_SMALLER = "Export fewer runs, or drop the columns reply, recorded, calls and transcript."


def read_results(path: str | PathLike[str]) -> pd.DataFrame:
    """Load results with their dtypes: JSON Lines or Parquet from `export`, or what `eval --json` printed."""
    source = Path(path).expanduser()
    ending = source.suffix.lower()
    if ending in (".csv", ".xlsx", ".xml", ".html", ".md"):
        raise PepeError(f"Can't load results from {source}. Export them as .jsonl or .parquet instead.")
    data = read_bounded(source, _SMALLER)
    if data.startswith(b"PAR1") or ending == ".parquet":
        table = _from_parquet(data, source)
    elif rows := (_from_json if ending == ".json" else _from_jsonl)(data, source):
        table = _from_rows(rows)
    else:
        table = results_frame([])
    try:
        attempts(table)
        return typed(_prompts_restored(table))
    except PepeError as error:
        raise PepeError(f"{source} does not hold results. {error}") from None


def _from_rows(rows: list[Row]) -> pd.DataFrame:
    # `eval --json` keeps a case's own columns under `meta`.
    spread = "meta" if all(isinstance(row.get("meta"), dict) for row in rows) else None
    names = dict.fromkeys(name for row in rows for name in row if name != spread)
    columns = {name: "object" if name in RESULTS else "infer" for name in names}
    table = build_frame(rows, columns, spread=spread)
    return table.assign(**{name: table[name].infer_objects() for name in columns if name in RESULTS})


def _from_json(data: bytes, source: Path) -> list[Row]:
    rows = parse_json(data, str(source))
    if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
        raise PepeError(f"{source} is not a list of results, as eval --json writes. Name JSON Lines .jsonl.")
    return rows


def _from_jsonl(data: bytes, source: Path) -> list[Row]:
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
    return rows


def _from_parquet(data: bytes, source: Path) -> pd.DataFrame:
    arrow = require("pyarrow", "export")
    try:
        return pd.read_parquet(io.BytesIO(data))
    except (arrow.ArrowException, OSError) as error:
        raise PepeError(f"{source} is not a whole Parquet file ({error}). Export it again.") from None


def prompts_once(table: pd.DataFrame) -> pd.DataFrame:
    """The results with each repeat of a long prompt replaced by a short reference to it."""
    if not {"system_prompt", "passed"} <= set(table):
        return table
    prompts = table["system_prompt"].astype(object)
    references = prompts.map(_references(table))
    return table.assign(system_prompt=prompts.mask(references.notna() & references.duplicated(), references))


def _prompts_restored(table: pd.DataFrame) -> pd.DataFrame:
    """Undo `prompts_once`. A reference whose prompt was cut from the file becomes unknown."""
    if "system_prompt" not in table:
        return table
    prompts = {reference: prompt for prompt, reference in _references(table).items()}
    cells = [
        prompts.get(cell) if isinstance(cell, str) and _REFERENCE.fullmatch(cell) else cell
        for cell in table["system_prompt"]
    ]
    return table.assign(system_prompt=pd.Series(cells, table.index, object))


def _references(table: pd.DataFrame) -> dict[str, str]:
    long = {cell for cell in table["system_prompt"] if isinstance(cell, str) and len(cell) > _LONG}
    return {prompt: f"(as in an earlier row: {digest(clean(prompt))})" for prompt in long}
