"""Reading one cell of a cases table, which may have been through a CSV file or a spreadsheet."""

import ast
import datetime
import functools
import io
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from pepe_nb.checks.checks import CHECKS, ONCE_FREE
from pepe_nb.checks.grading import PHRASE_KEYS
from pepe_nb.errors import PepeError, closest
from pepe_nb.jsonio import same_json, try_json
from pepe_nb.text import escape_cell, unescape_cell

TEXT_COLUMNS = ("name", "agent", "prompt", "from_trace", "recorded")
DATA_COLUMNS = ("history", "tool_results", "tool_schemas")
LIST_CHECKS = (*PHRASE_KEYS, "tool_called", "tool_not_called", "tool_order")
LOST_TO_A_DATE = (
    'column "{column}" holds a date or time ({cell}), so what was typed is lost. '
    "Format the column as text and type it again."
)
_FLAGS = ("known_failure", "from_failure", "skip")
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_XLSX_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|FFF[EF])_")  # pandas leaves these undecoded
_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_OPENS_LIST = re.compile(r"""\s*\[\s*['"“”‘’{]""")


@functools.lru_cache(maxsize=1024)
def plain_name(header: Any) -> str:
    words = str(header).removeprefix("\ufeff").strip().lower()
    return re.sub(r"[\s_-]+", "_", words).removeprefix("expect.")


def misspelt_check(name: str) -> str | None:
    """The check that a column's name is close to. One named by an everyday word has no near misses."""
    return closest(name, [check for check in CHECKS if "_" in check or check not in ONCE_FREE], 0.85)


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def unescaped(cell: Any) -> Any:
    """The cell without what a file added to protect it."""
    if not isinstance(cell, str):
        return cell
    return unescape_cell(_XLSX_ESCAPE.sub(lambda found: chr(int(found[1], 16)), cell))


def json_columns(rows: Sequence[Mapping[Any, Any]]) -> set[Any]:
    """The columns of mixed types in a Parquet file, in which pn.export writes even text as JSON."""

    def is_json(column: Any) -> bool:
        given = [cell for row in rows if not is_blank(cell := row.get(column))]
        kinds = {type(try_json(cell)) if isinstance(cell, str) else type(None) for cell in given}
        return str in kinds and len(kinds) > 1 and type(None) not in kinds

    return {column for column in (rows[0] if rows else ()) if column not in TEXT_COLUMNS and is_json(column)}


def is_echo(cell: Any, before: Any, *, guessed: bool) -> bool:
    """Whether the cell is `before`, as a file gives it back.

    Args:
        guessed: pandas may have guessed at the cell's type, as it reads 7 for "007" and nothing for "NA".
    """
    if before is None:
        return False
    if not isinstance(before, str):
        value = literal(cell) if isinstance(cell, str) else cell
        if isinstance(before, bool):
            return _TRUTHS.get(str(read_number(cell)).strip().lower()) == before
        return _close(value, before) if isinstance(before, int | float) else same_json(value, before)
    start = before.partition("\0")[0]  # pandas stops reading a cell at a NUL, which pn.export spells out
    if is_blank(cell):  # a formula has no value until a spreadsheet has opened it
        return is_blank(start) or (guessed and (start.startswith("=") or _read_by_pandas(start) is None))
    if isinstance(cell, str):
        spellings = (before, f" {before}", escape_cell(before).replace("\0", "\\u0000"), start)
        return _one_newline(cell) in map(_one_newline, spellings) or unescaped(cell) == before
    if isinstance(cell, float):
        return _close(cell, start) or _close(cell, _read_by_pandas(start))
    return str(cell) == start or str(cell) == as_text(_read_by_pandas(start))


def is_rounded_id(cell: Any, before: Any) -> bool:
    """Pepe's trace ids have 16 digits, and a spreadsheet keeps 15 or saves 1.78636E+15."""
    if not isinstance(before, str) or len(before) < 12:
        return False
    return _close(before, before) and any(_close(cell, f"{float(before):.{n}e}") for n in (2, 5, 14))


def read_cell(key: str, cell: Any, *, check: bool = True) -> Any:
    """The value that a filled cell gives a check, or else a key of the case."""
    if check:
        return _read_check(key, cell)
    if key in (*TEXT_COLUMNS, "system_prompt", "accepted_from"):
        return read_text(key, cell)
    if key in DATA_COLUMNS:
        return read_data(key, cell)
    if key == "later_prompts":
        return read_list(key, cell, tools=False)
    if key in _FLAGS:
        return _TRUTHS.get(str(read_number(cell)).strip().lower(), cell)
    parsed = literal(cell) if isinstance(cell, str) else None
    return parsed if isinstance(parsed, list | dict) else read_number(cell)


def _read_check(key: str, cell: Any) -> Any:
    if key in LIST_CHECKS:
        return read_list(key, cell, tools=key not in PHRASE_KEYS)
    if CHECKS[key].custom:
        return read_data(key, cell)
    if key == "equals" and (isinstance(cell, list) or _OPENS_LIST.match(str(cell))):
        return read_list(key, cell, tools=False)
    if key in ("matches", "equals") or (key == "similar" and not str(cell).lstrip().startswith("{")):
        return read_text(key, cell)
    return read_data(key, cell)


def is_misread_answer(text: str) -> bool:
    """Whether this text, alone in an `equals` cell, would be read as a list or as no check."""
    return is_blank(text) or bool(_OPENS_LIST.match(text))


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def as_text(cell: Any) -> str:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, sort_keys=True, default=str)
    return str(read_number(cell))


def read_text(column: str, cell: Any) -> Any:
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        raise PepeError(LOST_TO_A_DATE.format(column=column, cell=cell))
    return as_text(cell) if isinstance(cell, int | float) else cell


def read_number(cell: Any) -> Any:
    """A column with an empty cell reads 42 as 42.0."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def read_list(column: str, cell: Any, *, tools: bool) -> list[Any]:
    """A list, one written out, or a single item. Tool names may be parted by commas; phrases may not."""
    if isinstance(cell, str):
        cell = _written_list(column, cell)
    if isinstance(cell, list):
        return [read_text(column, item) for item in cell]
    if not (tools and isinstance(cell, str)):
        return [read_text(column, cell)]
    names = [name.strip() for name in re.split(r"[,;|\n]", cell) if name.strip()]
    if any(re.search(r"""[\s'"“”‘’\[\]]""", name) for name in names):
        raise PepeError(f'column "{column}" holds {cell!r:.80}. Write the tools as ["one", "two"].')
    return names


def read_data(column: str, cell: Any) -> Any:
    """A number, list or object, which may be written out. Other text stays as it is."""
    if not isinstance(cell, str):
        return read_number(cell)
    parsed = literal(cell)
    if parsed is None and (cell.lstrip().startswith("{") or _OPENS_LIST.match(cell)):
        raise PepeError(f'column "{column}" holds {cell!r:.80}, which is not valid JSON. Check its quotes.')
    return read_number(parsed) if isinstance(parsed, int | float | list | dict) else cell


def literal(text: str) -> Any:
    """JSON as pn.export writes it, or a Python literal as DataFrame.to_csv does; else None."""
    if (value := try_json(text)) is not None:
        return value
    if re.search(r"\0\s*\0", _QUOTED.sub("\0", text)):
        return None  # ['a' 'b'], as NumPy prints it, which Python would join into 'ab'
    if re.search(r"\\[^\\'\"abfnrtvxuU]", text.replace("\\\\", "")):
        return None  # a lone backslash, which Python would only warn of
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def _written_list(column: str, text: str) -> Any:
    parsed, bare = literal(text), text.strip()
    if isinstance(parsed, list):
        # Read again, so that the phrase 1.50 keeps its zero.
        return try_json(text, parsed, parse_float=str)
    if isinstance(parsed, tuple | set) and parsed and all(isinstance(item, str) for item in parsed):
        return sorted(parsed) if isinstance(parsed, set) else list(parsed)
    if _OPENS_LIST.match(text) or (bare.startswith("[") and bare.endswith("]") and re.search("[,;]", bare)):
        raise PepeError(
            f'column "{column}" holds {text!r:.80}, which looks like a list but is not one. '
            'Write it as ["one", "two"], with straight quotes.'
        )
    return text


def _read_by_pandas(text: str) -> Any:
    import pandas as pd

    quoted = io.StringIO('"{}"'.format(text.replace('"', '""')))
    (cell,) = pd.read_csv(quoted, header=None, skip_blank_lines=False)[0].tolist()
    return None if pd.isna(cell) else cell


def _close(one: Any, other: Any) -> bool:
    """Whether they are the same number, to the 15 digits that a spreadsheet keeps."""
    try:
        return math.isclose(float(one), float(other), rel_tol=1e-14)
    except (TypeError, ValueError, OverflowError):
        return False


def _one_newline(text: str) -> str:
    return re.sub(r"\r+\n?", "\n", text)
