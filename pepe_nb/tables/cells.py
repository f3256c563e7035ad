"""One cell as a plain JSON value, on its way into a file or out of one."""

import json
import math
import re
from collections.abc import Callable
from datetime import date, time, timedelta
from typing import Any

from pepe_nb.text import clean

# A text that is too long for a workbook's cell goes on in further columns, with this mark at each break.
CONTINUED, GOES_ON = re.compile(r"(.+) \(continued \d+\)"), "[…continued…]"
_XLSX_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|FFF[EF])_")
# As people type them, and as spreadsheets in other languages save TRUE and FALSE.
_YES = "true t yes y 1 x on ✓ ✔ ☑ ✅ sim sí si ja oui verdadeiro verdadero wahr vrai vero waar"
_NO = "false f no n 0 off ☐ não nao nein nee nej non falso falsch faux onwaar"
_TRUTHS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)


def is_missing(value: Any) -> bool:
    """None, or one of pandas' ways to say it."""
    return value is None or type(value).__name__ in ("NAType", "NaTType") or _is_nan(value)


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip().strip("\u200b\ufeff "))


def is_date(cell: Any) -> bool:
    """Whether it is a date, a time or a length of time."""
    return isinstance(cell, date | time | timedelta) and not is_missing(cell)


def truth(cell: Any) -> bool | None:
    """Whether the cell says yes or no. None if it says neither."""
    return _TRUTHS.get(str(cell).strip().lower().removesuffix(".0").rstrip(".\ufe0f"))


def plain_cell(cell: Any) -> Any:
    """A cell that was read, in built-in types. An empty one is None."""
    if type(cell) is str:
        return cell or None
    return _plain(cell, _read)


def plain_columns(frame: Any) -> dict[str, list[Any]]:
    """A DataFrame's cells as JSON values, to be written."""
    return {
        clean(str(name)): [_plain(cell, _written) for cell in column.tolist()]
        for name, column in frame.items()
    }


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def without_xlsx_escapes(cell: Any) -> Any:
    """The cell with its control characters, which a workbook spells as `_x000D_` and openpyxl leaves so."""
    return _XLSX_ESCAPE.sub(lambda found: chr(int(found[1], 16)), cell) if isinstance(cell, str) else cell


def _plain(value: Any, scalar: Callable[[Any], Any]) -> Any:
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        value = value.tolist()
    if isinstance(value, set):
        value = sorted(value, key=str)
    if isinstance(value, dict):
        return {scalar(str(key)): _plain(item, scalar) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, scalar) for item in value]
    if is_missing(value):
        return None
    return scalar(value)


def _read(value: Any) -> Any:
    return value if isinstance(value, int | float) else str(value)


def _written(value: Any) -> Any:
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if type(value).__name__ == "Timestamp":
        return value.isoformat(timespec="microseconds")
    return value.isoformat() if isinstance(value, date) else clean(str(value))


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)
