"""Reading one cell of a table of cases, which may have been through pandas or a spreadsheet.

A cell is read by what its check or key accepts, so a new one needs nothing here.
"""

import ast
import functools
import io
import json
import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.grading import PHRASE_KEYS, is_text_key, read_expect
from pepe_nb.errors import PepeError, closest
from pepe_nb.jsonio import same_json, try_json
from pepe_nb.suites.case import Case
from pepe_nb.tables.cells import GOES_ON, is_blank, is_date, truth, without_xlsx_escapes
from pepe_nb.text import escape_cell, unescape_cell

TEXT_COLUMNS = ("name", "agent", "prompt", "from_trace", "recorded")
LIST_CHECKS = (*PHRASE_KEYS, "tool_called", "tool_not_called", "tool_order")
NO_HEADER = re.compile(r"(column |Unnamed: )\d+(\.\d+)?|__index_level_0__")

_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_OPENS_LIST = re.compile(r"""\s*\[\s*['"“”‘’{\[]""")
_SEPARATOR = re.compile(r"[,;|\n]")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000")
_DECIMAL_COMMA = re.compile(r"(?![1-9]\d{0,2},\d{3}$)\d+,\d+")  # 1,250 may be either
_TEXT_FORMULA = re.compile(r'="([^"]*)"')  # the way to keep 007 whole in a CSV file
# A formula's error in any language, a column too narrow to show its value, and a number cut to fit one.
_LEFTOVER = re.compile(
    r"#[¡¿]?[A-ZÀ-ÝА-Я/0]{3,12}[!?]|#N/?[ADV]|#Н/Д|Err:\d{3}|#{5,}|#UNCALCULATED! .*|\d[.,]\d{5}E\+1\d",
    re.DOTALL,
)
_PLACEHOLDERS = ("-", "--", "–", "—", "?", "n/a", "n.a.", "na", "<na>", "nan", "nat", "none", "null", "tbd")
# Any other single word may be a "no" that we don't know, such as "keep" or "nie".
_REASON = re.compile(
    r"skip(ped)?|flaky|slow|broken|todo|wip|later|obsolete|outdated|deprecated|duplicate|blocked|disabled"
    r"|ambiguous|unclear|pending|stale|invalid|irrelevant|unsupported|unstable|expensive|legacy|draft"
    r"|ignored?|excluded?"
    r"|\S*([a-z]-|#)\d+|\S{13,}|.*\w\W*\s\W*\w.*",
    re.DOTALL,
)
_NOT_A_REASON = re.compile(
    r"(no|not|never|don.?t|do not)[ -](to |be )?skip|(no|n|false)[,:;(]|(no|n) [-(]|(keep|run|include)\b"
)
_SENTENCE = re.compile(r"[A-ZÀ-Þ][^,;|\n]*, (I\b|[a-zà-ÿ])[^,;|\n]* [^,;|\n]+")  # "Sorry, I can't help"
_SHORT_DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}|\d{1,2}[-/]\d{1,4}")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


@functools.lru_cache(maxsize=1024)
def plain_name(header: Any) -> str:
    words = str(header).removeprefix("\ufeff").strip().lower()
    return re.sub(r"[\s_-]+", "_", words).removeprefix("expect.")


def misspelt_check(name: str) -> str | None:
    """The check that a column's name is close to. One named by an everyday word has no near misses."""
    guess = closest(name, [check for check, kind in CHECKS.items() if not kind.everyday], 0.85)
    return None if guess and guess[1:] == name[1:] else guess  # "batches" is a word, and no slip


def unescaped(cell: Any) -> Any:
    """The cell without what a file added to protect it."""
    return unescape_cell(without_xlsx_escapes(cell)) if isinstance(cell, str) else cell


def json_columns(rows: Sequence[Mapping[Any, Any]]) -> set[Any]:
    """The columns of mixed types in a Parquet file, in which pn.export writes even text as JSON."""

    def is_json(column: Any) -> bool:
        given = [cell for row in rows if not is_blank(cell := row.get(column))]
        kinds = {type(try_json(cell)) if isinstance(cell, str) else type(None) for cell in given}
        return str in kinds and len(kinds) > 1 and type(None) not in kinds

    return {column for column in (rows[0] if rows else ()) if column not in TEXT_COLUMNS and is_json(column)}


def read_check(key: str, cell: Any) -> Any:
    """The value that a filled cell gives a check. None if it says no to one that is only on or off."""
    cell = _as_typed(key, cell)
    if CHECKS[key].custom:
        return read_data(key, cell)
    if key in ("grounded", "explains") and truth(cell) is not None:
        return truth(cell) or None
    if key not in ("equals", "similar", "matches") and is_placeholder(cell):
        meant = f' To mean it, write ["{cell}"].' if is_check(key, [str(cell)]) else ""
        raise PepeError(f'column "{key}" holds {cell!r}. For no check, empty the cell.{meant}')
    if _THOUSANDS.fullmatch(str(cell)) and is_check(key, 1) and not is_check(key, 0.5):
        raise PepeError(f'column "{key}" holds {cell!r}, whose point may mark a thousand. Leave it out.')
    if key in LIST_CHECKS:
        return _read_list(key, cell)
    if key == "matches" or (is_text_key(key) and not is_listed(cell)):
        return _read_text(cell)
    value = _read_list(key, cell) if is_text_key(key) else read_data(key, cell)
    if isinstance(value, list | dict):
        return value
    for reading in (value, comma_number(cell), truth(cell), as_text(cell), [as_text(cell)]):
        if reading is not None and is_check(key, reading):
            return reading
    return value  # the check will say what it takes


def read_field(key: str, cell: Any) -> Any:
    """The value that a filled cell gives a key of the case."""
    if key not in Case.model_fields:
        parsed = literal(cell) if isinstance(cell, str) else None
        return parsed if isinstance(parsed, list | dict) else as_value(cell)
    cell = _as_typed(key, cell)
    if _takes(key, "true"):
        return _read_flag(key, cell)
    if _takes(key, '"text"'):
        return _read_text(cell)
    if _takes(key, '["text"]'):
        return _read_list(key, cell)
    is_passage = key == "context" and isinstance(cell, str) and literal(cell) is None
    return cell if is_passage else read_data(key, cell)


def is_check(key: str, value: Any) -> bool:
    try:
        read_expect({key: value})
    except PepeError:
        return False
    return True


def is_field(key: str, value: Any) -> bool:
    """Whether the value is one for this key of a case, and doesn't only share its name."""
    try:
        return key not in (Case(**{"prompt": "?", key: value}).model_extra or {})
    except PepeError:
        return False


def is_placeholder(cell: Any) -> bool:
    """Whether it is what people, and pandas, write in a cell to say that it has nothing."""
    return str(cell).strip().lower() in _PLACEHOLDERS


@functools.cache
def _takes(key: str, sample: str) -> bool:
    return is_field(key, json.loads(sample))


def _read_flag(key: str, cell: Any) -> Any:
    if (said := truth(cell)) is not None:
        return said
    text, takes_reason = str(cell).strip().lower(), _takes(key, '"text"')
    if text in _PLACEHOLDERS and text not in ("?", "tbd"):
        return False
    value = read_data(key, cell)
    is_reason = _REASON.fullmatch(text) and not _NOT_A_REASON.match(text)
    if is_field(key, value) and (is_reason or not isinstance(value, str)):
        return value
    choices = "yes, no, or a reason of a few words" if takes_reason else "yes or no"
    raise PepeError(f'column "{key}" holds {cell!r:.80}, which could mean either. Write {choices}.')


def _as_typed(column: str, cell: Any) -> Any:
    """Refuse what a spreadsheet left in place of what was typed."""
    if is_date(cell):
        raise PepeError(
            f'column "{column}" holds a date or time ({cell}), so what was typed is lost. '
            "Format the column as text and type it again."
        )
    if not isinstance(cell, str):
        return cell
    if cell.endswith(GOES_ON):
        raise PepeError(
            f'column "{column}" has lost its end. Keep the columns that continue it, or drop it too.'
        )
    if _LEFTOVER.fullmatch(cell.strip()):
        raise PepeError(
            f'column "{column}" holds {cell!r:.80}, which a spreadsheet left in place of a value. '
            f'Correct the cell, and save the sheet again. To mean that text, write ="{cell:.80}".'
        )
    return found[1] if (found := _TEXT_FORMULA.fullmatch(cell)) else cell


def _read_text(cell: Any) -> Any:
    return as_text(cell) if isinstance(cell, int | float) else cell


def typed_text(column: str, cell: Any, *, dates: bool = False) -> str:
    """A prompt or an answer. With `dates`, a date is written out and not refused."""
    if dates and is_date(cell):
        return str(cell).removesuffix(" 00:00:00")
    return "" if cell is None else as_text(_as_typed(column, cell))


def as_text(cell: Any) -> str:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, sort_keys=True, default=str)
    return str(as_value(cell))


def as_value(cell: Any) -> Any:
    """The cell as JSON can hold it. A column with an empty cell reads 42 as 42.0."""
    if is_date(cell):
        return str(cell)
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def comma_number(cell: Any) -> float | None:
    """The number in a cell such as 0,25, as spreadsheets in many languages save it."""
    return float(str(cell).replace(",", ".")) if _DECIMAL_COMMA.fullmatch(str(cell)) else None


def is_listed(cell: Any) -> bool:
    return isinstance(cell, list) or bool(_OPENS_LIST.match(str(cell)))


def _read_list(column: str, cell: Any) -> list[Any]:
    """A list, one written out, or a single item. Tool names may be parted by commas; phrases may not."""
    if isinstance(cell, str):
        cell = _written_list(column, cell)
    if isinstance(cell, list):
        return [_read_text(item) for item in cell]
    may_be_several = _SEPARATOR.search(re.sub(r"\d,\d", "", str(cell))) and not _SENTENCE.fullmatch(str(cell))
    if column == "not_contains" and may_be_several:
        # Taken whole, "sorry, cannot" would forbid neither word.
        raise PepeError(
            f'column "{column}" holds {cell!r:.80}, which may be one phrase or several. '
            'Write it as ["one, whole"] or ["one", "two"].'
        )
    if not (column.startswith("tool_") and isinstance(cell, str)):
        return [_read_text(cell)]
    names = [name.strip() for name in _SEPARATOR.split(cell) if name.strip()]
    if not names or any(re.search(r"""[\s'"“”‘’\[\]]""", name) for name in names):
        raise PepeError(f'column "{column}" holds {cell!r:.80}. Write the tools as ["one", "two"].')
    return names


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


def read_data(column: str, cell: Any) -> Any:
    """A number, list or object, which may be written out. Other text stays as it is."""
    if not isinstance(cell, str):
        return as_value(cell)
    parsed = literal(cell)
    if parsed is None and (cell.lstrip().startswith("{") or _OPENS_LIST.match(cell)):
        raise PepeError(f'column "{column}" holds {cell!r:.80}, which is not valid JSON. Check its quotes.')
    return as_value(parsed) if isinstance(parsed, int | float | list | dict) else cell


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


def written_as_list(phrase: Any) -> bool:
    """Whether a phrase is really a list that was turned into text on the way."""
    parsed = literal(phrase) if isinstance(phrase, str) and phrase.lstrip().startswith("[") else None
    return isinstance(parsed, list) and bool(parsed) and all(isinstance(item, str) for item in parsed)


def is_echo(cell: Any, before: Any, *, guessed: bool) -> bool:
    """Whether the cell is `before`, as a file gives it back.

    Args:
        guessed: pandas may have guessed at the cell's type, as it reads 7 for "007" and nothing for "NA".
    """
    if before is None:
        return False
    if isinstance(before, bool):
        return truth(cell) == before
    if not isinstance(before, str):
        value = comma_number(cell) or (literal(cell) if isinstance(cell, str) else cell)
        return _close(value, before) if isinstance(before, int | float) else same_json(value, before)
    start = before.partition("\0")[0]  # pandas stops reading a cell at a NUL, which pn.export spells out
    if is_blank(cell):  # a formula has no value until a spreadsheet has opened it
        return is_blank(start) or (guessed and (start.startswith("=") or _read_by_pandas(start) is None))
    if isinstance(cell, str):
        spellings = (before, f" {before}", escape_cell(before).replace("\0", "\\u0000"), start)
        return one_newline(cell) in map(one_newline, spellings) or unescaped(cell) == before
    if isinstance(cell, float):
        return _close(cell, start) or _close(cell, _read_by_pandas(start))
    return str(cell) == start or str(cell) == as_text(_read_by_pandas(start))


def is_rounded(cell: Any, before: Any) -> bool:
    """Whether a long number, such as a trace's id, came back with 15 digits or as 1.78636E+15."""
    if not (isinstance(before, str) and len(before) >= 12 and before.isdecimal()):
        return False
    if "E+" in str(cell) or isinstance(cell, float):
        return any(_close(cell, f"{float(before):.{digits}e}") for digits in (2, 5, 14))
    return len(before) > 15 and not str(cell)[15:].strip("0") and _close(cell, before)


def is_retyped(cell: Any, before: Any) -> bool:
    """Whether the cell is what a spreadsheet makes of the text `before`: 7 of 007, or 2-Jan of 1/2."""
    if not isinstance(before, str) or is_blank(cell):
        return False
    text, before = str(cell).strip().lower(), before.strip().lower()
    if _SHORT_DATE.fullmatch(before):
        for number, month in enumerate(_MONTHS, 1):
            text = text.replace(month, str(number))
        parts, was = ({int(part) % 100 for part in re.findall(r"\d+", each)} for each in (text, before))
        reshaped = re.sub(r"\d", "0", str(cell)) != re.sub(r"\d", "0", before)
        return reshaped and was <= parts and not re.search(r"[^\d\s/.:-]", text)
    if before in ("true", "false"):
        return str(cell).isupper() and truth(cell) == truth(before)
    try:
        return Decimal(text) == Decimal(before)
    except ArithmeticError:
        return False


def one_newline(text: str) -> str:
    return re.sub(r"\r+\n?", "\n", text)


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
