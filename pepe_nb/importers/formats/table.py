"""Tables, and flat JSON records, with a prompt, a reply and tool names for each trace."""

import ast
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pepe_nb.errors import PepeError, unknown
from pepe_nb.importers.base import Format, Job, Turn, in_runs, owner_of
from pepe_nb.importers.formats.chat import PASSAGE_KEYS
from pepe_nb.jsonio import try_json
from pepe_nb.notes import Note
from pepe_nb.tables.reading import header, read_tables
from pepe_nb.text import unescape_cell
from pepe_nb.traces import values
from pepe_nb.traces.message import Earlier
from pepe_nb.traces.shapes.calls import read_call, read_result
from pepe_nb.traces.shapes.tools import read_schemas
from pepe_nb.traces.step import Step, as_text
from pepe_nb.traces.thinking import without_thinking
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.turns import add_passages, note_gaps, read_context, system_prompt_of
from pepe_nb.traces.values import Record, count, decoded, fields, first, label, listed, number
from pepe_nb.traces.verdicts import read_verdict

# Each field's headers, the likeliest first.
FIELDS = {
    "prompt": ("prompt", "question", "input", "query", "user_input"),
    "reply": ("reply", "answer", "response", "output", "completion", "actual_output"),
    "tools": ("tools", "tool_calls"),
    "contexts": PASSAGE_KEYS,
    "at": ("at", "timestamp", "created_at", "date", "time"),
    "session": ("session", "session_id", "conversation_id", "thread_id"),
    "system_prompt": ("system_prompt", "system"),
    **{name: (name,) for name in ("id", "agent", "model", "history", "outcome", "error")},
    **{name: (name,) for name in ("seconds", "tokens_in", "tokens_out", "cost")},
}
_HEADERS = {name for names in FIELDS.values() for name in names}
_FOOTER = re.compile(r"\s*((grand )?totals?|sum|```):?\s*", re.IGNORECASE)
_EXPECTED = re.compile(r"__expected|expected|ground_truth|ideal|reference|target")


def checked_columns(columns: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(columns, Mapping | None):
        raise PepeError(f'columns must be a dict such as {{"prompt": "Question"}}, not {columns!r:.60}.')
    for field in columns or ():
        if header(str(field)) not in FIELDS:
            raise PepeError(
                f"In columns: {unknown('field', str(field), FIELDS)} Its keys are our names for yours."
            )
    return {header(str(field)): header(str(name)) for field, name in (columns or {}).items()}


def rows(source: Any, job: Job) -> Iterator[list[tuple[str, Record]]]:
    """A table's rows in runs, once its whole columns have shown how it writes dates and numbers."""

    def is_header(cells: Sequence[str]) -> bool:
        return len(cells) > 1 and _has(cells, "prompt", job) and _has(cells, "reply", job)

    for table in read_tables(source, is_header):
        if "prompt" in map(header, table.columns):  # otherwise the rows may be another format's records
            table.columns = [header(name) if header(name) in _HEADERS else name for name in table.columns]
        numeric = []
        for name in table.columns:
            if header(name) in (*FIELDS["at"], job.columns.get("at")):
                job.clock.learn(table.column(name))
            elif table.name and header(name) not in (*_HEADERS, *job.columns.values()):
                numeric += [name] if table.is_numeric(name) else []
        for run in in_runs(table.rows(), lambda placed: sum(map(sys.getsizeof, placed[1].values()))):
            yield [
                (place, row | {name: row[name] and try_json(row[name]) for name in numeric})
                for place, row in run
            ]


def why_not(record: Record, job: Job) -> str:
    """What a row lacks."""
    names = list(map(header, record))
    if missing := [name for name in job.columns.values() if name not in names]:
        return f"In columns: {unknown('header', missing[0], record)}"
    if not _has(names, "reply", job) and any(map(_EXPECTED.match, names)):
        return "It holds test cases, with no replies. Read those with ws.import_cases."
    return (
        "A table needs prompt and reply columns, and tools if it can. Name your own headers with "
        'columns={"prompt": HEADER, "reply": HEADER} (--column prompt=HEADER).'
    )


def _has(names: Any, field: str, job: Job) -> bool:
    wanted = (job.columns[field],) if field in job.columns else FIELDS[field]
    return any(header(name) in wanted for name in names)


class Rows(Format):
    names = ("table",)

    def recognises(self, record: Record) -> bool:
        names = set(map(header, record))
        stated = names.issuperset(self.job.columns.values())
        return stated and _has(names, "prompt", self.job) and _has(names, "reply", self.job)

    def read(self, record: Record) -> list[Turn]:
        row = _Row(record, self.job.columns)
        if isinstance(asked := decoded(row.get("prompt")), dict) and '"role"' in as_text(asked):
            raise PepeError(f"its prompt holds messages, in a shape that is not known: {list(asked)!r:.100}.")
        return [self._turn(row)]

    def read_if_fits(self, record: Record) -> list[Turn] | None:
        """Under these keys, another record may hold messages."""
        row = _Row(record, self.job.columns)
        holds_data = any(isinstance(decoded(row.get(field)), dict | list) for field in ("prompt", "reply"))
        return None if holds_data else [self._turn(row)]

    def _turn(self, row: "_Row") -> Turn:
        return Turn(self._trace(row), row.text("id"), row.logged(), owner_of(row.cells))

    def _trace(self, row: "_Row") -> Trace:
        prompt, reply = row.text("prompt") or "", without_thinking(row.text("reply") or "") or None
        if "input" in row.cells and "prompt" not in self.job.columns and prompt == (row.cells["input"] or ""):
            halves = label(row.cells, "instruction"), prompt  # as Alpaca has them
            prompt = "\n\n".join(filter(None, halves))
        if not prompt.strip():
            raise PepeError("its prompt is empty.")
        if reply is None and _FOOTER.fullmatch(prompt):
            raise PepeError(f"{prompt!r} with no reply is taken for the table's footer.")
        if isinstance(row.get("prompt"), dict | list):
            self.job.note(Note("import_json_prompts", str(self.job.path or "the table")))
        called, schemas = _calls(row.get("tools")), {}
        if _are_schemas(row.get("tools")):
            schemas, called = read_schemas(row.get("tools")), _calls(row.cells.get("tool_calls"))
        earlier = row.history()
        self.job.count_unread(name for message in earlier for name in message.unread)
        trace = Trace(
            at=self.job.clock.read(row.get("at"), self.job.where),
            agent=row.text("agent"),
            source="table",
            session=row.text("session"),
            prompt=prompt,
            reply=reply,
            outcome=row.outcome(),
            steps=called + ([Step("assistant", text=reply)] if reply else []),
            error=row.failure(),
            model=row.text("model"),
            seconds=self._number(row, "seconds", number),
            tokens_in=self._number(row, "tokens_in", count),
            tokens_out=self._number(row, "tokens_out", count),
            cost=self._number(row, "cost", number),
            earlier=Earlier([message for message in earlier if message.role != "system"]),
            tool_schemas=schemas,
            system_prompt=row.text("system_prompt") or system_prompt_of(earlier),
            tools_visible="tool_calls" in row.cells if schemas else row.has("tools"),
            id="",
        )
        note_gaps(trace, earlier)
        add_passages(trace, _passages(row.get("contexts")))
        unread = ["id", *["at"] * (trace.at is None), *["history"] * (not earlier)]
        trace.meta = row.others([*unread, *(key for key in _NUMBERS if getattr(trace, key) is None)])
        # An empty cell counts too: a column for verdicts shows that `success` is none.
        named = self.job.columns.values()
        trace.verdict = read_verdict({key: cell for key, cell in row.cells.items() if key not in named})
        return trace

    def _number(self, row: "_Row", field: str, read: Callable[[Any], Any]) -> Any:
        if (cell := row.get(field)) is None:
            return None
        found = read(_plain_number(cell, whole=read is count))
        if found is None and str(cell).strip():
            self.job.unread[f"{field} that is not a plain number such as 1234.5 (kept in meta)"] += 1
        return found


_NUMBERS = ("seconds", "tokens_in", "tokens_out", "cost")


@lru_cache(maxsize=256)
def _layout(keys: tuple[str, ...], columns: tuple[tuple[str, str], ...]) -> tuple[list[str], Record]:
    """The keys as headers, and those among them that may hold each field."""
    headers, own = list(map(header, keys)), dict(columns)
    usual = {field: [name for name in names if name not in own.values()] for field, names in FIELDS.items()}
    wanted = usual | {field: [name] for field, name in columns}
    return headers, {field: [name for name in names if name in headers] for field, names in wanted.items()}


class _Row:
    def __init__(self, record: Record, columns: Mapping[str, str]) -> None:
        self._record = record
        self._headers, self._names = _layout(tuple(record), tuple(columns.items()))
        self.cells = dict(zip(self._headers, record.values(), strict=True))

    def has(self, field: str) -> bool:
        return bool(self._names[field])

    def get(self, field: str) -> Any:
        return first(self.cells, *self._names[field])

    def text(self, field: str) -> str | None:
        value = self.get(field)
        if isinstance(value, float) and value.is_integer():  # pandas reads 42 as 42.0 beside an empty cell
            value = int(value)
        return None if value is None else unescape_cell(as_text(value))

    def outcome(self) -> str:
        return (self.text("outcome") or "").strip().lower() or "ok"

    def history(self) -> Earlier:
        cell = decoded(self.get("history"))
        return read_context(listed(fields(cell).get("messages") or cell))

    def failure(self) -> str | None:
        error = self.get("error")
        spelt_out = {"true": True, "false": False}.get(str(error).lower(), error)  # as in a CSV
        return values.failure(self.cells | {"error": spelt_out})

    def others(self, also: Sequence[str]) -> Record:
        """The cells that no field took, and those of the fields in `also`."""
        used = {
            next((name for name in names if self.cells[name] not in (None, "")), None)
            for field, names in self._names.items()
            if names and field not in also
        }
        return {
            key: unescape_cell(value) if isinstance(value, str) else value
            for name, (key, value) in zip(self._headers, self._record.items(), strict=True)
            if value not in (None, "") and name not in used
        }

    def logged(self) -> list[Any]:
        """The cells that make it this turn, without what depends on the kind of file. Others may be added."""
        texts = [self.text(field) for field in ("prompt", "reply", "agent", "session", "model", "outcome")]
        lists = [re.sub(r"[\W_]", "", self.text(field) or "") for field in ("tools", "history", "contexts")]
        time = re.sub(r"\D", "", self.text("at") or "").rstrip("0")
        return [*texts, *lists, time, self.cells.get("instruction"), *filter(None, owner_of(self.cells))]


def _plain_number(cell: Any, *, whole: bool) -> Any:
    """Without the separators that can mean only one thing. 1,200 seconds could be either."""
    if not isinstance(cell, str):
        return cell
    text = "".join(cell.split()).removeprefix("$")
    if whole and re.fullmatch(r"\d{1,3}([,.']\d{3})+", text):
        return re.sub(r"\D", "", text)
    if found := re.fullmatch(r"(\d{1,3}(?:([,.'])\d{3})+)(?!\2)[,.](\d+)", text):  # 1,234.5 or 1.234,5
        return f"{found[1].replace(found[2], '')}.{found[3]}"
    return text if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text) else text.replace(",", ".")


def _are_schemas(cell: Any) -> bool:
    tools = [fields(fields(item).get("function") or item) for item in listed(decoded(cell))]
    return any("description" in tool and ("parameters" in tool or "input_schema" in tool) for tool in tools)


def _passages(cell: Any) -> Any:
    """A cell holds a list of passages, as JSON or as Python prints it, or else one passage."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        with suppress(PepeError):
            return _listed(cell.strip())
    return cell


def _calls(cell: Any) -> list[Step]:
    if isinstance(cell, str):
        cell = _listed(cell.strip())
    steps = []
    for item in listed(cell):
        if isinstance(item, str):
            steps += [Step("tool", item.strip())] if item.strip() else []
        elif call := read_call(item):
            if (returned := first(fields(item), "result", "output")) is not None:
                result = read_result(returned, item)
                call.text, call.status = result.text, result.status
            steps.append(call)
        else:
            raise PepeError(f'{item!r:.60} is not a tool name. Write the tools as ["find", "refund"].')
    return steps


def _listed(text: str) -> Any:
    if not text.startswith(("[", "(", "{")):
        return text.replace(";", ",").replace("\n", ",").split(",")
    if (found := try_json(text)) is not None:
        return found
    try:
        # NumPy prints an array without commas, and Python would join its names into one.
        return ast.literal_eval(re.sub(r"""(['"])\s+(['"])(?!\s*[,\]])""", r"\1, \2", text))
    except (SyntaxError, ValueError, MemoryError):
        raise PepeError(f'{text!r:.60} is not a list. Write the tools as ["find", "refund"].') from None
