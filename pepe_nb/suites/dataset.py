"""A table of questions and expected answers, read as cases."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.grading import asserts_nothing
from pepe_nb.errors import PepeError, unknown
from pepe_nb.jsonio import digest, try_json
from pepe_nb.notes import Note, lines
from pepe_nb.suites import cells, promptfoo
from pepe_nb.suites.case import Case
from pepe_nb.suites.cells import plain_name
from pepe_nb.suites.files import Entry
from pepe_nb.suites.table import ORIGIN_COLUMNS
from pepe_nb.tables.cells import is_blank, is_date
from pepe_nb.tables.reading import Row, Table, read_tables
from pepe_nb.text import plural

# The second group counts only where a table has none of the first.
_PROMPTS = (
    ("prompt", "question", "input", "query", "instruction", "user_input", "user_message"),
    ("problem", "request", "message", "text", "body"),
)
_EXPECTED = re.compile(
    r"(expected|reference|gold(en)?|ideal|correct|target)(_?(answer|output|re(ply|sponse|sult)|text|value))?s?"
    r"|answers?|ground_?truth"
)
_PLACEHOLDER = re.compile(r"\{\{\s*(.*?)\s*\}\}")
# Beside an expected answer, a column with one of these names is likelier to be the table's own.
_ORDINARY = ("number", "similar", "actions", "files_changed")
_LOGGED = ("tool_calls", "tools_called", "commands_run", "matched", "judged", "judges")  # near a check's name
_ANSWER_AT = {"number": "value", "similar": "text", "judge": "reference"}  # beside the check's settings
_FOOTER = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)
_RUBRIC = "The reply gives the same answer as the reference answer. Its wording may differ."


def looks_expected(column: str) -> bool:
    return bool(_EXPECTED.fullmatch(plain_name(column))) or promptfoo.is_expected(column)


def may_be_expected(column: str) -> bool:
    return looks_expected(column) or "expected" in column.lower()


@dataclass
class Dataset:
    """What was read. In a case, None stands for an empty cell, which clears what an earlier import set."""

    cases: list[Entry] = field(default_factory=list)
    answer_check: str | None = None
    from_promptfoo: bool = False
    reading: list[str] = field(default_factory=list)  # what each column was taken for
    notes: list[Note] = field(default_factory=list)


def read_sheets(source: Any, prompt: str | None) -> tuple[list[Table], list[Note]]:
    """The sheets that have the prompt's column, or else all of them, and a note on each that is left out."""
    wanted = [*_PROMPTS[0], *_PROMPTS[1]] if prompt is None else [prompt, *_PLACEHOLDER.findall(prompt)]
    names = set(map(plain_name, wanted))

    def is_header(columns: Sequence[str]) -> bool:
        return any(plain_name(column) in names or promptfoo.is_expected(column) for column in columns)

    tables = [table for table in read_tables(source, is_header, as_typed=True) if any(table.rows())]
    if not tables:
        raise PepeError("Nothing was imported. The table has no rows.")
    if not any(is_header(table.columns) for table in tables):
        return tables, []
    notes = [Note("sheet_left_out", table.name) for table in tables if not is_header(table.columns)]
    return [table for table in tables if is_header(table.columns)], notes


def read_dataset(
    tables: list[Table], prompt: str | None, expected: str | None, check: str | Mapping[str, Any] | None
) -> Dataset:
    dataset = Dataset()
    for table in tables:
        rows = dict(table.rows())
        try:
            reader = _Reader(table.columns, rows, prompt, expected, check)
        except PepeError as error:
            raise PepeError(f"{table.name or 'The table'}: {error}") from None
        reader.read_into(dataset)
    if not dataset.cases:
        raise PepeError(" ".join(["Nothing was imported.", *lines(dataset.notes)]))
    return dataset


def is_exported(columns: list[str]) -> bool:
    """Whether the table is one of `ws.cases`."""
    return {"suite", "case_id"} <= set(columns)


def filled(cells: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in cells.items() if value is not None}


class _Reader:
    """Reads one sheet, having settled what each of its columns is for."""

    def __init__(
        self,
        columns: list[str],
        rows: dict[str, Row],
        prompt: str | None,
        expected: str | None,
        check: str | Mapping[str, Any] | None,
    ) -> None:
        self._rows = rows
        self._columns = [
            column
            for column in columns
            if not (cells.NO_HEADER.fullmatch(column) and _is_numbering(row[column] for row in rows.values()))
        ]
        self._promptfoo = [column for column in self._columns if promptfoo.is_expected(column)]
        self._check, self._settings = _read_check(check)

        self._prompt = prompt if prompt and _PLACEHOLDER.search(prompt) else self._prompt_column(prompt)
        used = [self._column(name) for name in _PLACEHOLDER.findall(self._prompt)]
        free = [c for c in self._columns if c != self._prompt and not promptfoo.is_special(c)]
        if is_exported(free):
            free = [column for column in free if column not in ORIGIN_COLUMNS]
        self._expected = self._expected_column(expected, [column for column in free if column not in used])
        self._has_answers = bool(self._expected or self._promptfoo)
        if check is not None and not self._has_answers:
            raise PepeError(
                f"check= needs expected answers. Name their column with expected=: {_some(free)}."
            )
        self._roles = {column: self._role(column) for column in free if column != self._expected}
        self._unseen = [c for c, (part, _) in self._roles.items() if part == "meta" and c not in used]
        if self._expected and ("expect", self._check) in self._roles.values():
            raise PepeError(
                f'both {self._expected!r} and the column "{self._check}" give that check. Keep one.'
            )
        for (_, key), times in Counter(self._roles.values()).items():
            if times > 1:
                raise PepeError(f"{times} columns are named {key!r}. Keep one.")

    def _column(self, name: str) -> str:
        found = [column for column in self._columns if plain_name(column) == plain_name(name)]
        if not found:
            raise PepeError(unknown("column", name, self._columns))
        return name if name in found else found[0]

    def _prompt_column(self, given: str | None) -> str:
        if given is not None:
            return self._column(given)
        groups = ([column for column in self._columns if plain_name(column) in names] for names in _PROMPTS)
        found = next(filter(None, groups), [])
        if len(found) != 1:
            raise PepeError(
                f"say which column is the prompt, with prompt= (--prompt): {_some(found or self._columns)}."
            )
        return self._column(found[0])

    def _expected_column(self, given: str | None, free: list[str]) -> str | None:
        if given is not None:
            if (column := self._column(given)) == self._prompt:
                raise PepeError(f"column {column!r} can't be both the prompt and the expected answer.")
            return None if column in self._promptfoo else column
        found = [] if self._promptfoo else list(filter(looks_expected, free))
        if len(found) > 1:
            raise PepeError(
                f"say which column is the expected answer, with expected= (--expected): {_some(found)}."
            )
        return found[0] if found else None

    def _role(self, column: str) -> tuple[str, str]:
        """Where the column's cells go (`expect`, `meta` or the `case` itself), and their key."""
        name, marked = plain_name(column), column.lower().startswith("expect.")
        if column.lower().startswith("meta."):
            return "meta", column[len("meta.") :]
        if name in CHECKS and (marked or self._is_check(column, name)):
            return "expect", name
        if marked:
            raise PepeError(unknown("check", name, CHECKS))
        if name in Case.model_fields and name != "prompt":
            return "case" if self._is_field(column, name) else "meta", name
        is_own = name in CHECKS or (self._has_answers and name in _LOGGED)
        if not is_own and (guess := cells.misspelt_check(name)) and self._filled(column):
            raise PepeError(
                f"unknown column {column!r}. Did you mean {guess!r}? If not, head it 'meta.{column}'."
            )
        return "meta", column

    def _is_check(self, column: str, key: str) -> bool:
        """An everyday word, such as `state`, may well head a column of the table's own."""
        if f"expect.{key}" in self._columns:
            return False
        if key in _ORDINARY:
            return not self._has_answers
        if not CHECKS[key].everyday or key == "equals":
            return True
        for cell in self._filled(column):
            try:
                value = cells.read_check(key, cell)
            except PepeError:
                if str(cell).lstrip().startswith(("[", "{")):  # reading the row will name the slip
                    return True
                continue
            # Beside an answer, plain text or a number is likelier to describe the row.
            is_meant = isinstance(value, list | dict | bool) or not self._has_answers
            if is_meant and cells.is_check(key, value):
                return True
        return False

    def _is_field(self, column: str, key: str) -> bool:
        """Whether any cell fits the case's key of that name, as passages under `context` don't."""
        try:
            values = [cells.read_field(key, cell) for cell in self._filled(column)]
        except PepeError:  # reading the row will say where
            return True
        return key in ("expect", "meta") or not values or any(cells.is_field(key, value) for value in values)

    def _filled(self, column: str) -> list[Any]:
        return [row[column] for row in self._rows.values() if not is_blank(row[column])]

    def read_into(self, dataset: Dataset) -> None:
        gaps: dict[str | None, list[str]] = defaultdict(list)
        unsupported: dict[str, list[str]] = defaultdict(list)
        asked: dict[str, Any] = {}
        for place, row in self._rows.items():
            try:
                entry, gap = self._read(row)
            except promptfoo.Unsupported as error:
                unsupported[str(error)].append(place)
                continue
            except PepeError as error:
                raise PepeError(f"Nothing was imported: {place}: {error}") from None
            gaps[gap].append(place)
            if entry:
                dataset.cases.append(entry)
                answer = entry["expect"].get(self._check) if self._expected else None
                if answer is not None and asked.setdefault(_question(entry), answer) != answer:
                    gaps["rows_disagree"].append(place)
        if unsupported:
            named = (f"{name} ({_places(places)})" for name, places in unsupported.items())
            head = (
                "Nothing was imported, since these of promptfoo's have no equal here. Change or remove them:"
            )
            raise PepeError("\n- ".join([head, *named]))
        dataset.notes += [
            Note(gap, _places(at), rows=plural(len(at), "row")) for gap, at in gaps.items() if gap
        ]
        for column, role in self._roles.items():
            is_logged = plain_name(column) in _LOGGED and self._filled(column)
            if role == ("meta", column) and (may_be_expected(column) or is_logged):
                dataset.notes.append(Note("column_not_checked", repr(column)))
        dataset.answer_check = self._check if self._expected else dataset.answer_check
        dataset.from_promptfoo |= bool(self._promptfoo)
        dataset.reading += [line for line in self._reading() if line not in dataset.reading]

    def _reading(self) -> list[str]:
        def used(part: str) -> list[str]:
            columns = (column for column, role in self._roles.items() if role[0] == part)
            return [c for c in columns if any(row[c] is not None for row in self._rows.values())]

        answer = [f"{self._expected!r}, by {self._check}"] if self._expected else []
        parts = {
            "Prompt": repr(self._prompt),
            "Checks": ", ".join([*answer, *map(repr, [*self._promptfoo, *used("expect")])]),
            "Keys of the case": _some(used("case")),
            "Meta, which the agent doesn't see": _some(self._unseen),
        }
        return [f"{what}: {columns}" for what, columns in parts.items() if columns]

    def _read(self, row: Row) -> tuple[Entry | None, str | None]:
        """The row's case, unless it is left out, and the code of a note on what it lacks."""
        prompt = self._text(row, self._prompt) if self._prompt in row else self._fill(self._prompt, row)
        parts = [self._column(name) for name in _PLACEHOLDER.findall(self._prompt)] or [self._prompt]
        if all(is_blank(row[column]) for column in parts):
            return None, "rows_without_prompt"
        entry: Entry = {"prompt": prompt, "expect": {}, "meta": {}}
        for column, (part, key) in self._roles.items():
            self._put(entry, part, key, row[column])
        if self._promptfoo and any(str(row[column]).startswith("file://") for column in parts):
            raise promptfoo.Unsupported("a variable from a file")
        promptfoo.apply(row, entry, lambda text: self._fill(text, row))
        answer = self._answer(row, self._expected) if self._expected else None
        if answer is not None:
            entry["expect"][self._check] = answer
        Case(**filled(entry | {"expect": filled(entry["expect"])}))
        if asserts_nothing(entry["expect"]):
            has_checks = any(part == "expect" for part, _ in self._roles.values())
            if self._has_answers or has_checks:
                return None, "rows_without_answer"
            return entry, "rows_without_checks"
        if self._expected and answer is None:
            if _FOOTER.fullmatch(prompt):
                return None, "rows_without_answer"
            entry["expect"][self._check] = None
            return entry, "rows_with_other_checks"
        return entry, None

    def _put(self, entry: Entry, part: str, key: str, cell: Any) -> None:
        if is_blank(cell):
            value = None
        elif part == "meta":
            value = str(cell) if is_date(cell) else cell
        else:
            value = cells.read_check(key, cell) if part == "expect" else cells.read_field(key, cell)
        if part != "case":
            entry[part][key] = value
        elif key in ("expect", "meta") and isinstance(value, dict):
            entry[key] |= value
        elif key == "expect" and value is not None:
            raise PepeError(
                'column "expect" is for checks as JSON. If it holds answers, pass expected="expect".'
            )
        elif value is not None and not cells.is_field(key, value):
            entry["meta"][key] = cell  # such as a passage under `context`
        elif key not in ("expect", "meta"):
            entry[key] = value

    def _answer(self, row: Row, column: str) -> Any:
        cell, check = row[column], self._check
        if is_blank(cell) or cell == []:
            return None
        if CHECKS[check].custom:
            answer = str(cell) if is_date(cell) else cell
        elif check == "equals" and isinstance(cell, dict):
            raise PepeError(
                f'column {column!r} holds an object. Give a column of texts, or use check="json_field" '
                "for a reply in JSON with those values."
            )
        elif check in ("similar", "judge") or (check == "equals" and not _lists_answers(cell)):
            answer = self._text(row, column)
        else:
            # As an answer, "N/A" is meant.
            is_phrase = cells.is_placeholder(cell) and check in ("contains", "facts")
            answer = [cell] if is_phrase else cells.read_check(check, cell)
        return {**self._settings, _ANSWER_AT.get(check, "expected"): answer} if self._settings else answer

    def _text(self, row: Row, column: str) -> str:
        cell = row[column]
        if isinstance(cell, list) and column == self._prompt:
            raise PepeError(
                f"column {column!r} holds a list. A prompt is text; put earlier messages in 'history'."
            )
        return cells.typed_text(column, cell, dates=column != self._expected)

    def _fill(self, template: str, row: Row) -> str:
        return _PLACEHOLDER.sub(lambda found: self._text(row, self._column(found[1])), template)


def _read_check(check: str | Mapping[str, Any] | None) -> tuple[str, dict[str, Any]]:
    """The check's name and its settings."""
    given = {check or "equals": {}} if isinstance(check, str | None) else check
    if (
        not isinstance(given, Mapping)
        or len(given) != 1
        or not all(isinstance(v, Mapping) for v in given.values())
    ):
        raise PepeError('check is a name, or one with settings, such as {"number": {"tolerance": 0.5}}.')
    ((name, settings),) = given.items()
    if name not in CHECKS:
        raise PepeError(f"{unknown('check', str(name), CHECKS)} (One of your own needs @pn.register_check.)")
    if settings and name not in _ANSWER_AT and not CHECKS[name].custom:
        raise PepeError(f'the check "{name}" has no settings.')
    return name, {"rubric": _RUBRIC, **settings} if name == "judge" else dict(settings)


def _lists_answers(cell: Any) -> bool:
    """A list, or one as Python prints it into a CSV. Text that is JSON may be the very reply wanted."""
    return isinstance(cell, list) or (cells.written_as_list(cell) and try_json(cell) is None)


def _question(entry: Entry) -> str:
    """All that the agent gets of a case."""
    return digest([entry.get(key) for key in ("prompt", "agent", "history", "context", "later_prompts")])


def _is_numbering(column: Iterable[Any]) -> bool:
    return all(is_blank(cell) or str(cell).isdigit() for cell in column)


def _some(columns: Sequence[str]) -> str:
    return ", ".join(map(repr, columns[:20])) + ", ..." * (len(columns) > 20)


def _places(places: Sequence[str]) -> str:
    """The first in full, then a few row numbers."""
    numbers = [place.rpartition(" ")[2] for place in places[1:8]]
    return ", ".join([places[0], *numbers]) + ", ..." * (len(places) > 8)
