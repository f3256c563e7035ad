"""Tables, and flat JSON records, with a prompt, a reply and tool names for each trace."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pepe_nb.errors import PepeError, unknown
from pepe_nb.importers import sheets
from pepe_nb.importers.base import Job, Reader
from pepe_nb.importers.chat.joining import Joiner
from pepe_nb.importers.sheets import header
from pepe_nb.importers.times import Clock
from pepe_nb.jsonio import digest, try_json
from pepe_nb.text import unescape_cell
from pepe_nb.traces import values
from pepe_nb.traces.message import Earlier, as_history
from pepe_nb.traces.shapes.calls import read_call, read_result
from pepe_nb.traces.shapes.tools import read_schemas
from pepe_nb.traces.step import Step, as_text
from pepe_nb.traces.thinking import without_thinking
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.turns import note_gaps, read_context, system_prompt_of
from pepe_nb.traces.values import Record, count, decoded, fields, first, label, listed, number
from pepe_nb.traces.verdicts import read_verdict

# Each field's headers, the likeliest first.
FIELDS = {
    "prompt": ("prompt", "question", "input", "query"),
    "reply": ("reply", "answer", "response", "output", "completion"),
    "tools": ("tools", "tool_calls"),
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


def table_rows(source: Any, job: Job) -> Iterator[tuple[str, Record]]:
    """A table's rows, once its whole columns have shown how it writes dates and numbers."""

    def is_header(cells: Sequence[str]) -> bool:
        return len(cells) > 1 and _has(cells, "prompt", job) and _has(cells, "reply", job)

    for place, names, frame in sheets.read_sheets(source, is_header):
        frame, known = frame.copy(deep=False), list(map(header, names))
        for position, name in enumerate(known):
            if name in FIELDS["at"] or name == job.columns.get("at"):
                job.shared(Clock).learn(frame.iloc[:, position])
            elif place and name not in (*_HEADERS, *job.columns.values()):
                frame.isetitem(position, sheets.as_numbers(frame.iloc[:, position]))
        if "prompt" in known:  # otherwise the rows may be another format's records
            names = [plain if plain in _HEADERS else name for name, plain in zip(names, known, strict=True)]
        yield from sheets.rows_of((place, names, frame))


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


class Rows(Reader):
    formats = ("table",)

    def recognises(self, record: Record) -> bool:
        names = set(map(header, record))
        stated = names.issuperset(self.job.columns.values())
        return stated and _has(names, "prompt", self.job) and _has(names, "reply", self.job)

    def read(self, record: Record) -> Iterator[Trace]:
        row = _Row(record, self.job.columns)
        if isinstance(asked := decoded(row.get("prompt")), dict) and '"role"' in as_text(asked):
            raise PepeError(f"its prompt holds messages, in a shape that is not known: {list(asked)!r:.100}.")
        trace = self._trace(row)
        key, joiner = row.id(), self.job.shared(Joiner)
        trace.id = joiner.once(key)
        if trace.id != key == row.text("id"):  # rows that share an id are told apart by what they hold
            trace.id = joiner.once(row.id(own=False))
        yield trace

    def _trace(self, row: "_Row") -> Trace:
        prompt, reply = row.text("prompt") or "", without_thinking(row.text("reply") or "") or None
        if "input" in row.cells and "prompt" not in self.job.columns and prompt == (row.cells["input"] or ""):
            prompt = "\n\n".join(
                filter(None, (label(row.cells, "instruction"), prompt))
            )  # Alpaca's two halves
        if not prompt.strip():
            raise PepeError("its prompt is empty.")
        if reply is None and _FOOTER.fullmatch(prompt):
            raise PepeError(f"{prompt!r} with no reply is taken for the table's footer.")
        if isinstance(row.get("prompt"), dict | list):
            self.job.note("Some prompts are JSON and not text, and were kept as JSON.")
        called, schemas = _calls(row.get("tools")), {}
        if _are_schemas(row.get("tools")):
            schemas, called = read_schemas(row.get("tools")), _calls(row.cells.get("tool_calls"))
        earlier = row.history()
        self.job.count_unread(earlier)
        error, low_score = row.failure()
        trace = Trace(
            at=self.job.shared(Clock).read(row.get("at")), agent=row.text("agent"), source="table",
            session=row.text("session"), prompt=prompt, reply=reply, outcome=row.outcome(),
            steps=called + ([Step("assistant", text=reply)] if reply else []), error=error or low_score,
            model=row.text("model"), seconds=self._number(row, "seconds", number),
            tokens_in=self._number(row, "tokens_in", count),
            tokens_out=self._number(row, "tokens_out", count),
            cost=self._number(row, "cost", number), earlier=earlier, tool_schemas=schemas,
            system_prompt=row.text("system_prompt") or system_prompt_of(earlier),
            tools_visible="tool_calls" in row.cells if schemas else row.has("tools"),
            scored_down=bool(low_score and not error and row.outcome() == "ok"), id="",
        )  # fmt: skip
        trace.follow(Earlier([message for message in earlier if message.role != "system"]))
        note_gaps(trace, earlier)
        unread = ["id", *["at"] * (trace.at is None), *["history"] * (not earlier)]
        trace.meta = row.others([*unread, *(key for key in _NUMBERS if getattr(trace, key) is None)])
        trace.verdict = read_verdict({header(key): value for key, value in trace.meta.items()})
        return trace

    def _number(self, row: "_Row", field: str, read: Callable[[Any], Any]) -> Any:
        cell = row.get(field)
        if (
            (found := read(_plain_number(cell, whole=read is count))) is None
            and cell is not None
            and str(cell).strip()
        ):
            self.job.unread[f"{field} that is not a plain number such as 1234.5 (kept in meta)"] += 1
        return found


class PlainRows(Rows):
    """A row by our own column names, whatever its other columns look like."""

    def recognises(self, record: Record) -> bool:
        return "prompt" in record and "reply" in record and not self.job.columns


_NUMBERS = ("seconds", "tokens_in", "tokens_out", "cost")


def row_id(record: Record) -> str:
    return _Row(record, {}).id()


class _Row:
    def __init__(self, record: Record, columns: Mapping[str, str]) -> None:
        self._record, self._columns = record, columns
        self.cells = {header(key): value for key, value in record.items()}

    def _names(self, field: str) -> Sequence[str]:
        if field in self._columns:
            return (self._columns[field],)
        return [name for name in FIELDS[field] if name not in self._columns.values()]

    def has(self, field: str) -> bool:
        return any(name in self.cells for name in self._names(field))

    def get(self, field: str) -> Any:
        return first(self.cells, *self._names(field))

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

    def failure(self) -> tuple[str | None, str | None]:
        """What went wrong, and the verdict that makes the outcome an error."""
        cells = self.cells | {"error": self.get("error")}
        for key in ("error", "success"):  # a CSV spells these out
            cells[key] = {"true": True, "false": False}.get(str(cells.get(key)).lower(), cells.get(key))
        return values.failure(cells), values.low_score(cells)

    def others(self, also: Sequence[str]) -> Record:
        """The cells that no field took, and those of the fields in `also`."""
        used = {
            next((name for name in self._names(field) if self.cells.get(name) not in (None, "")), None)
            for field in FIELDS
            if field not in also
        }
        return {
            key: unescape_cell(value) if isinstance(value, str) else value
            for key, value in self._record.items()
            if value not in (None, "") and header(key) not in used
        }

    def id(self, own: bool = True) -> str:
        """Stored ids depend on just these fields, read in just this way."""
        given = self.text("id") or ""
        if own and values.is_unique(given):
            return given
        at = values.moment(first(self.cells, self._columns.get("at", "at"), "timestamp"))
        session = (
            self.text("session")
            if first(self.cells, self._columns.get("session", "session"), "session_id") is not None
            else None
        )
        outcome = "error" if self.outcome() == "ok" and any(self.failure()) else self.outcome()
        about = (at, self.text("agent"), session, self.text("model"), outcome, as_history(self.history()))
        calls = [(step.name, step.args) for step in _calls(self.get("tools"))]
        return digest(
            given, self.text("prompt") or self.cells.get("instruction"), self.text("reply"), calls, about
        )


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
        return ast.literal_eval(re.sub(r"'\s+'", "', '", text))
    except (SyntaxError, ValueError, MemoryError):
        raise PepeError(f'{text!r:.60} is not a list. Write the tools as ["find", "refund"].') from None
