"""Reading one cell of a cases table, which may have been through a CSV file or a spreadsheet."""

import ast
import datetime
import math
import re
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.jsonio import same_json, try_json
from pepe_nb.text import escape_cell, unescape_cell

# Text that pandas reads from a file as a missing value.
_READ_AS_MISSING = {
    "#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN",
    "<NA>", "N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null",
}  # fmt: skip
_XLSX_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|FFF[EF])_")  # pandas leaves these undecoded
_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_OPENS_LIST = re.compile(r"""\s*\[\s*['"“”‘’{]""")


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def unescaped(cell: Any) -> Any:
    """The cell without what a file added to protect it."""
    if not isinstance(cell, str):
        return cell
    return unescape_cell(_XLSX_ESCAPE.sub(lambda found: chr(int(found[1], 16)), cell))


def is_echo(cell: Any, before: Any) -> bool:
    """Whether the cell is what `before` can become on the way through a file, such as 7 for "007"."""
    if before is None:
        return False
    if not isinstance(before, str):
        value = literal(cell) if isinstance(cell, str) else cell
        if isinstance(before, int | float):
            return _close(value, before, 1e-14) or (isinstance(before, bool) and _is_word(cell, before))
        return same_json(value, before)
    if is_blank(cell):  # a formula has no value until a spreadsheet has opened it
        start = before.partition("\0")[0]
        return is_blank(start) or start in _READ_AS_MISSING or start.startswith("=")
    if isinstance(cell, str):
        stored = (before, escape_cell(before))
        # pn.export spells a NUL out, pandas stops reading a cell at a real one, and
        # some writers put a space after each comma.
        spellings = (*stored, f" {before}", stored[1].replace("\0", "\\u0000"), before.partition("\0")[0])
        return _one_newline(cell) in map(_one_newline, spellings) or unescaped(cell) == before
    if before.strip().lower() in ("true", "false"):
        return bool(cell == (before.strip().lower() == "true"))
    return not isinstance(cell, bool) and _close(cell, before, 1e-14 if isinstance(cell, float) else 0)


def is_rounded_id(cell: Any, before: Any) -> bool:
    """Pepe's trace ids have 16 digits, and a spreadsheet keeps 15 or saves 1.78636E+15."""
    if not isinstance(before, str) or len(before) < 12:
        return False
    return any(
        _close(before, before, 0) and _close(cell, f"{float(before):.{n}e}", 1e-14) for n in (2, 5, 14)
    )


def read_text(column: str, cell: Any) -> Any:
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        raise PepeError(
            f'column "{column}" holds a date or time ({cell}), so what was typed is lost. '
            "Format the column as text and type it again."
        )
    return str(read_number(cell)) if isinstance(cell, int | float) else cell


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


def _close(one: Any, other: Any, tolerance: float) -> bool:
    try:
        return math.isclose(float(one), float(other), rel_tol=tolerance)
    except (TypeError, ValueError, OverflowError):
        return False


def _is_word(cell: Any, truth: bool) -> bool:
    return str(cell).strip().lower() == str(truth).lower()


def _one_newline(text: str) -> str:
    return re.sub(r"\r+\n?", "\n", text)
