"""A table of questions and expected answers, read as cases."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.grading import asserts_nothing
from pepe_nb.errors import PepeError, unknown
from pepe_nb.jsonio import digest, try_json
from pepe_nb.suites import cells, promptfoo
from pepe_nb.suites.case import Case
from pepe_nb.suites.cells import plain_name
from pepe_nb.suites.files import Entry
from pepe_nb.suites.rows import Row, Table, columns_of, read_tables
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
_ORDINARY = ("number", "similar", "actions")
_ANSWER_AT = {"number": "value", "similar": "text", "judge": "reference"}  # beside the check's settings
_RUBRIC = "The reply gives the same answer as the reference answer. Its wording may differ."
_DATE = re.compile(r"\d{4}-\d\d-\d\d 00:00:00")
_NO_HEADER = re.compile(r"(column |Unnamed: )\d+|__index_level_0__")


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
    notes: list[str] = field(default_factory=list)


def read_dataset(
    source: Any, prompt: str | None, expected: str | None, check: str | Mapping[str, Any] | None
) -> Dataset:
    prompt, expected = (None if name is None else str(name) for name in (prompt, expected))
    wanted = [*_PROMPTS[0], *_PROMPTS[1]] if prompt is None else [prompt, *_PLACEHOLDER.findall(prompt)]
    names = set(map(plain_name, wanted))

    def is_header(columns: Sequence[str]) -> bool:
        return any(plain_name(column) in names or promptfoo.is_expected(column) for column in columns)

    tables, dataset = read_tables(source, is_header), Dataset()
    read = {place: table for place, table in tables.items() if is_header(columns_of(table))} or tables
    dataset.notes += [
        f"{place} has no prompt column, and was left out." for place in tables if place not in read
    ]
    dated = hasattr(source, "columns") or str(source).lower().endswith((".xlsx", ".xlsm", ".parquet"))
    for place, table in read.items():
        try:
            reader = _Reader(table, prompt, expected, check, dated=dated)
        except PepeError as error:
            raise PepeError(f"{place}: {error}") from None
        reader.read_into(dataset)
    if not dataset.cases:
        raise PepeError(" ".join(["Nothing was imported.", *(dataset.notes or ["The table has no rows."])]))
    return dataset


def filled(cells: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in cells.items() if value is not None}


class _Reader:
    """Reads one sheet, having settled what each of its columns is for."""

    def __init__(
        self,
        table: Table,
        prompt: str | None,
        expected: str | None,
        check: str | Mapping[str, Any] | None,
        *,
        dated: bool,
    ) -> None:
        self._table, self._dated = table, dated
        self._columns = [
            column
            for column in columns_of(table)
            if not _NO_HEADER.fullmatch(column) or not _is_numbering(row[column] for row in table.values())
        ]
        self._exported = {"suite", "case_id"} <= set(self._columns)  # by pn.export, from ws.cases
        self._json = cells.json_columns(list(table.values())) if self._exported else set()
        self._promptfoo = [column for column in self._columns if promptfoo.is_expected(column)]
        self._check, self._settings = _read_check(check)

        self._prompt = prompt if prompt and _PLACEHOLDER.search(prompt) else self._prompt_column(prompt)
        used = [self._column(name) for name in _PLACEHOLDER.findall(self._prompt)]
        free = [c for c in self._columns if c != self._prompt and not promptfoo.is_special(c)]
        self._expected = self._expected_column(expected, [column for column in free if column not in used])
        if check is not None and not (self._expected or self._promptfoo):
            raise PepeError(
                f"check= needs expected answers. Name their column with expected=: {_some(free)}."
            )
        self._roles = {column: self._role(column) for column in free if column != self._expected}
        self._unseen = [c for c, (part, _) in self._roles.items() if part == "meta" and c not in used]
        if self._expected and ("expect", self._check) in self._roles.values() and not self._exported:
            raise PepeError(
                f'both {self._expected!r} and the column "{self._check}" give that check. Keep one.'
            )

    def _column(self, name: str) -> str:
        found = [column for column in self._columns if plain_name(column) == plain_name(name)]
        if not found:
            raise PepeError(unknown("column", name, self._columns))
        return name if name in found else found[0]

    def _prompt_column(self, given: str | None) -> str:
        if given is not None:
            return self._column(given)
        groups = ([column for column in self._columns if plain_name(column) in names] for names in _PROMPTS)
        found = ["prompt"] if self._exported else next(filter(None, groups), [])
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
        found = [] if self._promptfoo or self._exported else list(filter(looks_expected, free))
        if len(found) > 1:
            raise PepeError(
                f"say which column is the expected answer, with expected= (--expected): {_some(found)}."
            )
        return found[0] if found else None

    def _role(self, column: str) -> tuple[str, str]:
        """Where the column's cells go (`expect`, `meta`, the `case` itself or nowhere), and their key."""
        name, marked = plain_name(column), column.lower().startswith("expect.")
        if column.lower().startswith("meta."):
            return "meta", column[len("meta.") :]
        if self._exported and name in ("suite", "case_id"):
            return "nowhere", name
        own = f"expect.{name}" in self._columns or (name in _ORDINARY and (self._expected or self._promptfoo))
        if name in CHECKS and (marked or not own):
            return "expect", name
        if marked:
            raise PepeError(unknown("check", name, CHECKS))
        if name in Case.model_fields and name != "prompt":
            return "meta" if self._only_shares_a_name(column, name) else "case", name
        return "case" if self._exported else "meta", column

    def _only_shares_a_name(self, column: str, key: str) -> bool:
        """Whether no cell fits the case's key of that name, as with passages under `context`."""
        if self._exported or key in ("expect", "meta"):
            return False
        given = [row[column] for row in self._table.values() if not cells.is_blank(row[column])]
        try:
            return bool(given) and all(_is_foreign(key, cells.read_cell(key, c, check=False)) for c in given)
        except PepeError:  # reading the row will say where
            return False

    def read_into(self, dataset: Dataset) -> None:
        gaps: dict[str, list[str]] = defaultdict(list)
        unsupported: dict[str, list[str]] = defaultdict(list)
        asked: dict[str, Any] = {}
        for place, row in self._table.items():
            try:
                entry, gap = self._read(row)
            except promptfoo.Unsupported as error:
                unsupported[str(error)].append(place)
            except PepeError as error:
                raise PepeError(f"Nothing was imported: {place}: {error}") from None
            else:
                dataset.cases += [entry] if entry else []
                gaps[gap].append(place)
                answer = entry["expect"].get(self._check) if entry and self._expected else None
                if entry and answer is not None and asked.setdefault(_question(entry), answer) != answer:
                    gaps["repeated an earlier prompt, with another answer"].append(place)
        if unsupported:
            named = (f"{name} ({_places(places)})" for name, places in unsupported.items())
            head = (
                "Nothing was imported, since these of promptfoo's have no equal here. Change or remove them:"
            )
            raise PepeError("\n- ".join([head, *named]))
        dataset.notes += [
            f"{plural(len(at), 'row')} {gap}: {_places(at)}." for gap, at in gaps.items() if gap
        ]
        dataset.notes += self._unchecked()
        dataset.answer_check = self._check if self._expected else dataset.answer_check
        dataset.from_promptfoo |= bool(self._promptfoo)
        dataset.reading += [line for line in self._reading() if line not in dataset.reading]

    def _unchecked(self) -> Iterator[str]:
        """A note on each column that may have been meant as a check."""
        for column, (part, key) in self._roles.items():
            if part not in ("meta", "case") or key != column or column == "expect":
                continue
            advice = f"Head it 'meta.{column}' if that is right"
            if may_be_expected(column):
                yield f"Column {column!r} is not checked. {advice}, or name it with expected= (--expected)."
            elif (guess := cells.misspelt_check(plain_name(column))) and guess != plain_name(column):
                yield f"Column {column!r} is not checked. {advice}, or did you mean {guess!r}?"

    def _reading(self) -> list[str]:
        def used(part: str) -> list[str]:
            columns = (column for column, role in self._roles.items() if role[0] == part)
            return [c for c in columns if any(row[c] is not None for row in self._table.values())]

        answer = [f"{self._expected!r}, by {self._check}"] if self._expected else []
        lines = {
            "Prompt": repr(self._prompt),
            "Checks": ", ".join([*answer, *map(repr, [*self._promptfoo, *used("expect")])]),
            "Keys of the case": _some(used("case")),
            "Meta, which the agent doesn't see": _some(self._unseen),
        }
        return [f"{what}: {columns}" for what, columns in lines.items() if columns]

    def _read(self, row: Row) -> tuple[Entry | None, str]:
        """The row's case, unless it is left out, and what it lacks."""
        if self._exported:
            row = row | {column: try_json(row[column] or "") for column in self._json}
            row = {column: cells.unescaped(cell) for column, cell in row.items()}
        prompt = self._text(row, self._prompt) if self._prompt in row else self._fill(self._prompt, row)
        parts = [self._column(name) for name in _PLACEHOLDER.findall(self._prompt)] or [self._prompt]
        if all(cells.is_blank(row[column]) for column in parts):
            return None, "had no prompt, and made no case"
        entry: Entry = {"prompt": prompt, "expect": {}, "meta": {}}
        for column, (part, key) in self._roles.items():
            if part != "nowhere":
                self._put(entry, part, key, row[column])
        if self._promptfoo and any(str(row[column]).startswith("file://") for column in parts):
            raise promptfoo.Unsupported("a variable from a file")
        promptfoo.apply(row, entry, lambda text: self._fill(text, row))
        answer = self._answer(row, self._expected) if self._expected else None
        if answer is not None:
            entry["expect"][self._check] = answer
        Case(**filled(entry | {"expect": filled(entry["expect"])}))
        checks = (
            self._expected or self._promptfoo or any(part == "expect" for part, _ in self._roles.values())
        )
        if asserts_nothing(entry["expect"]):
            if checks and not self._exported:
                return None, "had no expected answer, and made or changed no case"
            return entry, "had no checks, so any reply passes (name a column of answers with expected=)"
        if self._expected and answer is None:
            return entry | {
                "expect": entry["expect"] | {self._check: None}
            }, "had other checks, but no answer"
        return entry, ""

    def _put(self, entry: Entry, part: str, key: str, cell: Any) -> None:
        cell = None if cells.is_blank(cell) else cell
        value = cell if cell is None or part == "meta" else cells.read_cell(key, cell, check=part == "expect")
        if part != "case":
            entry[part][key] = value
        elif key in ("expect", "meta") and isinstance(value, dict):
            entry[key] |= value
        elif key == "expect" and value is not None:
            raise PepeError(
                'column "expect" is for checks as JSON. If it holds answers, pass expected="expect".'
            )
        elif value is not None and (key == "meta" or not self._exported) and _is_foreign(key, value):
            entry["meta"][key] = cell  # such as a passage under `context`
        elif key not in ("expect", "meta"):
            entry[key] = value

    def _answer(self, row: Row, column: str) -> Any:
        cell, check = row[column], self._check
        if cells.is_blank(cell) or cell == []:
            return None
        if CHECKS[check].custom:
            answer = cell
        elif check == "equals" and isinstance(cell, dict):
            raise PepeError(
                f'column {column!r} holds an object. Give a column of texts, or use check="json_field" '
                "for a reply in JSON with those values."
            )
        elif check in ("similar", "judge") or (check == "equals" and not isinstance(cell, list)):
            answer = self._text(row, column)
        else:
            answer = cells.read_cell(
                check, cell if isinstance(cell, list | dict) else self._text(row, column)
            )
        return {**self._settings, _ANSWER_AT.get(check, "expected"): answer} if self._settings else answer

    def _text(self, row: Row, column: str) -> str:
        cell = row[column]
        if isinstance(cell, list) and column == self._prompt:
            raise PepeError(
                f"column {column!r} holds a list. A prompt is text; put earlier messages in 'history'."
            )
        if self._dated and column == self._expected and _DATE.fullmatch(str(cell)):
            raise PepeError(cells.LOST_TO_A_DATE.format(column=column, cell=cell))
        return "" if cell is None else cells.as_text(cell)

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


def _is_foreign(key: str, value: Any) -> bool:
    """Whether the column only shares its name with a key of a case."""
    try:
        return key in (Case(prompt="?", **{key: value}).model_extra or {})
    except PepeError:
        return True


def _question(entry: Entry) -> str:
    """All that the agent gets of a case."""
    return digest([entry.get(key) for key in ("prompt", "agent", "history", "context", "later_prompts")])


def _is_numbering(column: Iterable[Any]) -> bool:
    return all(cells.is_blank(cell) or str(cell).isdigit() for cell in column)


def _some(columns: Sequence[str]) -> str:
    return ", ".join(map(repr, columns[:20])) + ", ..." * (len(columns) > 20)


def _places(places: Sequence[str]) -> str:
    """The first in full, then a few row numbers."""
    numbers = [place.rpartition(" ")[2] for place in places[1:8]]
    return ", ".join([places[0], *numbers]) + ", ..." * (len(places) > 8)
