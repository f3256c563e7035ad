"""Stored runs and their results, and the model responses kept for `cache=True`."""

import json
import threading
from collections import defaultdict, deque
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from pepe_nb.checks.noise import beyond_noise
from pepe_nb.errors import PepeError
from pepe_nb.store.database import Database
from pepe_nb.store.packing import forget_unused
from pepe_nb.store.sql import safe_dumps
from pepe_nb.store.writer import delete_conversations, write_traces
from pepe_nb.text import hide
from pepe_nb.traces.trace import Trace

_PUT = "INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?)"
_COUNTS = ("attempts", "passed", "failed", "errors", "diverged", "cancelled", "skipped", "excused", "cost")


class History:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._queue: deque[tuple[int, dict[str, Any], list[Trace]]] = deque()
        self._flushing = threading.Lock()  # so that no run goes on while another thread holds its rows

    def begin(self, run_id: str, at: float, settings: dict[str, Any], rows: Iterable[dict[str, Any]]) -> None:
        """Store a run with a row for every attempt, so that a killed run never looks complete."""
        secrets = self._database.secrets()
        values = [_values(position, row, secrets) for position, row in enumerate(rows)]
        with self._database.write() as db:
            db.execute("INSERT INTO runs VALUES (?, ?, ?)", (run_id, at, safe_dumps(settings, secrets)))
            db.executemany(_PUT, values)

    def amend(self, run_id: str, key: str, value: Any) -> None:
        """Replace one of a run's settings."""
        query = "UPDATE runs SET settings = json_set(settings, ?, json(?)) WHERE id = ?"
        with self._database.write() as db:
            db.execute(query, (f"$.{key}", safe_dumps(value, self._database.secrets()), run_id))

    def put(self, position: int, row: dict[str, Any], traces: list[Trace]) -> None:
        """Queue an attempt's row, and the turns that it replayed, for `flush`."""
        self._queue.append((position, row, traces))

    def flush(self) -> None:
        """Store all that is queued, with one wait for the disk. If that fails, it is dropped."""
        with self._flushing:
            if not (attempts := [self._queue.popleft() for _ in range(len(self._queue))]):
                return
            secrets = self._database.secrets()
            with self._database.write() as db:
                for run_id, group in groupby(attempts, key=lambda attempt: attempt[1]["run_id"]):
                    if replayed := [trace for _, _, traces in group for trace in traces]:
                        write_traces(db, replayed, secrets, run=run_id)
                db.executemany(_PUT, [_values(position, row, secrets) for position, row, _ in attempts])

    def find(self, key: str | None) -> tuple[str, dict[str, Any]]:
        """The id and settings of the run with this id or unique prefix; of the latest run for None."""
        query = "SELECT id, settings FROM runs WHERE instr(id, ?) = 1 ORDER BY at DESC LIMIT 2"
        with self._database.read() as db:
            found = db.execute(query, ("" if key is None else str(key),)).fetchall()
        if key is None and not found:
            raise PepeError("There are no runs yet. Start one with ws.run(suite) or pepe-nb eval SUITE.")
        if not found or key == "":
            raise PepeError(f"No run has the id {key!r}. List them with ws.runs() or pepe-nb runs.")
        if key is not None and len(found) > 1:
            raise PepeError(f"{key!r} is the start of several run ids. Give more of it.")
        return found[0][0], json.loads(found[0][1])

    def results(self, run_id: str) -> list[dict[str, Any]]:
        with self._database.read() as db:
            rows = db.execute("SELECT data FROM results WHERE run_id = ? ORDER BY position", (run_id,))
            return [json.loads(data) for (data,) in rows]

    def runs(self) -> list[dict[str, Any]]:
        """A row for each run, newest first."""
        query = """
            SELECT id, at, settings, count(*), sum(status = 'passed'), sum(status = 'failed'),
                sum(status = 'error'), sum(status = 'diverged'), sum(status = 'cancelled'),
                sum(status = 'skipped'), sum(excused),
                CASE WHEN sum(cost IS NULL AND status != 'skipped') = 0 THEN sum(cost) END
            FROM runs JOIN results ON run_id = id GROUP BY id ORDER BY at DESC
        """
        with self._database.read() as db:
            found = db.execute(query).fetchall()
        rows = []
        for run_id, at, settings, *counts in found:
            row = {"name": None, "variants": ["default"], **json.loads(settings), "run_id": run_id, "at": at}
            row |= zip(_COUNTS, counts, strict=True)
            tried, fine = row["attempts"] - row["skipped"], row["passed"] + row.pop("excused")
            row["pass_rate"] = row["passed"] / tried if tried else None
            row["status"] = _status(row, tried, fine)
            if row["status"] == "passed" and row["failed"] and self._too_flaky(run_id):
                row["status"] = "failed"
            rows.append(row)
        return rows

    def _too_flaky(self, run_id: str) -> bool:
        by_agent = defaultdict(list)
        for row in self.results(run_id):
            by_agent[row.get("variant"), row.get("model")].append(row)
        return any(map(beyond_noise, by_agent.values()))

    def delete(self, run_id: str) -> None:
        """Delete a run, and the replays that no other run refers to. Real traffic and labels stay."""
        orphans = """
            SELECT n FROM conversations WHERE run IS NOT NULL AND run NOT IN (SELECT id FROM runs)
            EXCEPT SELECT n FROM results JOIN conversations ON id = trace_id
            EXCEPT SELECT thread FROM results JOIN traces ON id = trace_id
        """
        with self._database.write() as db:
            db.execute("DELETE FROM results WHERE run_id = ?", (run_id,))
            db.execute("DELETE FROM runs WHERE id = ?", (run_id,))
            if threads := [thread for (thread,) in db.execute(orphans)]:
                delete_conversations(db, threads)
                forget_unused(db)


def _status(counts: dict[str, Any], tried: int, fine: int) -> str:
    if not tried:
        return "skipped"
    if counts["cancelled"]:
        return "incomplete"
    if fine == tried:
        return "passed"
    return "diverged" if fine + counts["diverged"] == tried else "failed"


def _values(position: int, row: dict[str, Any], secrets: list[str]) -> tuple[Any, ...]:
    excused = row["status"] == "failed" and bool(row.get("known_failure") or row.get("flaky"))
    return (
        row["run_id"],
        position,
        row["status"],
        row["trace_id"],
        row["cost"],
        safe_dumps(row, secrets),
        excused,
    )


class Responses:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, key: str) -> tuple[Any, float] | None:
        """The response's body, and how long it took when it was made."""
        with self._database.read() as db:
            row = db.execute("SELECT response, seconds FROM responses WHERE key = ?", (key,)).fetchone()
        return (json.loads(row[0]), row[1]) if row else None

    def put(self, key: str, response: Any, seconds: float) -> None:
        """Keep it, unless it holds a key: with that hidden, a leak would pass when it is replayed."""
        body = json.dumps(response)
        if hide(body, self._database.secrets()) == body:
            with self._database.write() as db:
                db.execute("INSERT OR REPLACE INTO responses VALUES (?, ?, ?)", (key, body, seconds))

    def rows(self) -> list[dict[str, Any]]:
        """Everything kept, as the lines of a recordings file."""
        with self._database.read() as db:
            rows = db.execute("SELECT * FROM responses ORDER BY key").fetchall()
        return [{"key": key, "response": json.loads(body), "seconds": seconds} for key, body, seconds in rows]
