"""Reading Pepe's own traces: its database and its older one-file-per-run layout."""

import json
import shutil
import sqlite3
import tempfile
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.importers.base import Format, Turn
from pepe_nb.jsonio import read_json
from pepe_nb.text import sqlite_uri
from pepe_nb.traces.conversation import session_id
from pepe_nb.traces.step import Step, as_text, read_args, reports_error
from pepe_nb.traces.trace import Trace
from pepe_nb.traces.values import Record, count

_CLIP_BYTES = 4000
_HANDOFFS = ("send_to_agent", "run_code")  # tools that call others, which Pepe logs unmarked
_CLOCK_TICK_NS = 50_000_000
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, OverflowError, OSError, RecursionError)


class Pepe(Format):
    """The older files, of one trace each."""

    names = ("pepe",)

    def recognises(self, record: Record) -> bool:
        return "events" in record and "at" in record and "id" in record

    def read(self, record: Record) -> list[Turn]:
        path = self.job.path
        project = path.parent.name if path and path.parent.parent.name == "traces" else None
        return [Turn(from_record(record, project))]


class PepeHome:
    """What the store needs to show a home's own traces beside those that it holds."""

    def __init__(self, path: Path) -> None:
        self.read = partial(read_home, path)
        self.signature = partial(home_signature, path)


def read_home(home: Path, problems: list[str]) -> Iterator[Trace]:
    """Every readable trace in a Pepe home. What can't be read is added to `problems`."""
    try:
        if (database := home / "data" / "pepe.db").exists():
            yield from read_database(database, problems)
    except PepeError as error:
        problems.append(str(error))
    for path in _legacy_files(home):
        try:
            yield from_record(read_json(path), project=path.parent.name)
        except PepeError as error:
            problems.append(f"Skipped {path.name}: {error}")


def home_signature(home: Path) -> list[object]:
    """A value that changes whenever Pepe writes a trace."""
    marks = _signature(*_database_files(home / "data" / "pepe.db"), *_legacy_files(home))
    # A second write within one tick of the file system's clock can leave the time and size as they were.
    recent = any(abs(time.time_ns() - changed) < _CLOCK_TICK_NS for _, changed, _ in marks)
    return [object()] if recent else [*marks]


def read_database(path: Path, problems: list[str]) -> Iterator[Trace]:
    try:
        rows = _rows(*_database_files(path))
    except (sqlite3.Error, OSError) as error:
        raise PepeError(f"Can't read Pepe's traces from {path}: {error}.") from None
    for row in rows:
        try:
            yield from_record(dict(row))
        except PepeError as error:
            problems.append(f"Skipped a row of {path.name}: {error}")


def from_record(record: Any, project: str | None = None) -> Trace:
    """A Trace from a database row or a legacy file's object."""
    try:
        return _trace(record, project)
    except _MALFORMED as error:
        name = record.get("id") if isinstance(record, dict) else None
        raise PepeError(f"trace {name} is unreadable ({type(error).__name__}: {error}).") from None


def _legacy_files(home: Path) -> list[Path]:
    return sorted(path for path in home.glob("data/traces/*/*") if path.suffix.lower() == ".json")


def _database_files(path: Path) -> tuple[Path, Path]:
    real = path.resolve()  # the log is beside the file, not beside a link to it
    return real, real.with_name(real.name + "-wal")


def _signature(*paths: Path) -> list[tuple[Path, int, int]]:
    marks = []
    for path in paths:
        try:
            status = path.stat()
        except OSError:
            continue
        marks.append((path, status.st_mtime_ns, status.st_size))
    return marks


def _rows(path: Path, log: Path) -> list[sqlite3.Row]:
    if not log.exists():
        # With no log the file is whole. `mode=ro` alone would leave side files in Pepe's folder,
        # or fail where that is read-only. If Pepe starts meanwhile, read again below.
        before = _signature(path, log)
        rows = _select(path, "mode=ro&immutable=1")
        if _signature(path, log) == before:
            return rows
    try:
        return _select(path, "mode=ro&readonly_shm=1")  # or SQLite would make or rewrite the log's index
    except sqlite3.OperationalError:
        # A copy with a log but no index for it: SQLite needs somewhere to build one.
        with tempfile.TemporaryDirectory() as folder:
            for part in filter(Path.exists, (path, log)):
                shutil.copyfile(part, Path(folder, part.name))
            return _select(Path(folder, path.name), "mode=rw")


def _select(path: Path, options: str) -> list[sqlite3.Row]:
    with closing(sqlite3.connect(f"{sqlite_uri(path)}?{options}", uri=True)) as db:
        # Pepe clips by bytes, which can split a character.
        db.text_factory = lambda data: data.decode("utf-8", "replace")
        db.row_factory = sqlite3.Row
        return db.execute("SELECT * FROM traces").fetchall()


def _decoded(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str | bytes) else value


def _clipped(text: Any) -> bool:
    return (
        isinstance(text, str)
        and text.endswith(" (clipped)")
        and len(text.encode(errors="replace")) > _CLIP_BYTES
    )


def _trace(record: dict[str, Any], project: str | None) -> Trace:
    outcome = _decoded(record.get("outcome")) or {}
    start = datetime.fromtimestamp(record["at"], UTC)
    steps = _steps([_decoded(event) for event in _decoded(record.get("events")) or []], start)
    usage = [step for step in steps if step.kind == "usage"]
    said = [step.text for step in steps if step.kind == "assistant" and not step.nested]
    session, prompt = record.get("session"), record.get("prompt")
    if isinstance(prompt, bytes):
        prompt = prompt.decode("utf-8", "replace")

    def total(key: str) -> int | None:
        counts = [getattr(step, key) for step in usage]
        return sum(counts) if counts and None not in counts else None

    return Trace(
        id=str(record["id"]),
        at=start,
        agent=record.get("agent") or None,
        source=record.get("source") or (session or "manual").partition(":")[0],
        session=session,
        conversation=session_id(session, record.get("agent") or None) if session else None,
        project=record.get("scope") or ("default" if project == "root" else project),
        prompt=prompt,
        prompt_clipped=_clipped(prompt),
        reply=said[-1] if said else None,
        steps=steps,
        outcome=outcome.get("kind") or "unknown",
        error=outcome.get("reason"),
        model=usage[-1].name if usage else None,
        seconds=None if record.get("ms") is None else record["ms"] / 1000,
        tokens_in=total("tokens_in"),
        tokens_out=total("tokens_out"),
        meta={key: value for step in steps if step.kind == "run" for key, value in step.data.items()},
    )


def _steps(events: list[dict[str, Any]], start: datetime) -> list[Step]:
    steps: list[Step] = []
    # Events carry no call ids: a result answers the oldest open call of that name at its depth.
    waiting: dict[str, deque[Step]] = defaultdict(deque)
    handoffs: list[Step] = []
    delegating = False
    now: datetime | None = start
    for event in events:
        kind, name = str(event.get("t")), event.get("name")
        ms = count(event.get("ms"))
        before, now = now, None if ms is None else start + timedelta(milliseconds=ms)
        # A round's calls come in one block, so a sub-agent's events begin at the first other event.
        if handoffs and kind not in ("tool_call", "tool_denied"):
            delegating = True
        if kind == "tool_call":
            step = _call(event)
            step.at, step.nested, step.parent = now, delegating, _running(handoffs) if delegating else None
            steps.append(step)
            waiting[str(name)].append(step)
            if name in _HANDOFFS:
                step.id = f"handoff{len(steps)}"  # Pepe gives none, and the steps inside it need one
                handoffs.append(step)
        elif kind == "tool_denied" and waiting[str(name)]:
            step = waiting[str(name)][-1]
            step.status, step.reason = "denied", event.get("reason")
        elif kind == "tool_result" and (calls := waiting[str(name)]):
            step = next((call for call in calls if call.nested), calls[0])
            waiting[str(name)] = deque(call for call in calls if call is not step)
            _finish(step, event.get("out"))
            step.seconds = _between(step.at, now)
            if name in _HANDOFFS:
                _close_handoff(step, steps)
                handoffs = [call for call in handoffs if call is not step]
                delegating = bool(handoffs)
        elif (other := _other(kind, event)) is not None:
            other.at, other.nested, other.parent = now, delegating, _running(handoffs) if delegating else None
            if kind == "usage":  # it is logged when the call returns
                other.at, other.seconds = now and before, _between(before, now)
            steps.append(other)
    return steps


def _between(start: datetime | None, end: datetime | None) -> float | None:
    return (end - start).total_seconds() if start and end and end >= start else None


def _running(handoffs: list[Step]) -> str | None:
    """The id of the innermost open hand-off. Those of one round run in the order asked."""
    return next(call.id for call in handoffs if call.parent == handoffs[-1].parent)


def _close_handoff(handoff: Step, steps: list[Step]) -> None:
    """Results come in the order asked, so a later call that was answered sooner was the sub-agent's."""
    for step in reversed(steps):
        if step is handoff:
            return
        if step.kind == "tool" and step.text is not None and not step.nested:
            step.nested, step.parent = True, handoff.id


def _call(event: dict[str, Any]) -> Step:
    raw = event.get("args")
    step = Step("tool", str(event["name"]), args=read_args(raw), clipped=_clipped(raw))
    if isinstance(step.args, str) and not step.clipped:
        step.status = "invalid"
    return step


def _finish(step: Step, output: Any) -> None:
    step.text = "" if output is None else as_text(output)
    step.clipped = step.clipped or _clipped(output)
    if step.status == "ok" and reports_error(step.text):
        step.status = "unknown" if step.text.lower().startswith("error: unknown tool") else "error"


def _other(kind: str, event: dict[str, Any]) -> Step | None:
    if kind in ("assistant", "done"):
        text = event.get("text", event.get("content"))
        return None if text is None else Step("assistant", text=as_text(text), clipped=_clipped(text))
    if kind == "error":
        return Step("error", text=as_text(event.get("reason")))
    label = "model" if kind == "usage" else "name"
    data = {key: value for key, value in event.items() if key not in ("t", "ms", label)}
    step = Step("event:tool" if kind == "tool" else kind, event.get(label), data=data)
    if kind == "usage":
        step.tokens_in, step.tokens_out = count(data.pop("in", None)), count(data.pop("out", None))
    return step
