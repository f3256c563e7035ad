"""Stored runs and their results."""

import json
from collections.abc import Iterable
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.store.database import Database
from pepe_nb.store.traces import insert_trace
from pepe_nb.traces.trace import Trace

_PUT = "INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?)"


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    def begin(self, run_id: str, at: float, settings: dict[str, Any], rows: Iterable[dict[str, Any]]) -> None:
        """Store a run with a row for every attempt, so that a killed run never looks complete."""
        with self._database.write() as db:
            db.execute("INSERT INTO runs VALUES (?, ?, ?)", (run_id, at, json.dumps(settings)))
            db.executemany(_PUT, (_values(position, row) for position, row in enumerate(rows)))

    def put(self, position: int, row: dict[str, Any], trace: Trace | None) -> None:
        with self._database.write() as db:
            if trace:
                insert_trace(db, trace)
            db.execute(_PUT, _values(position, row))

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
                sum(status = 'error'), sum(status = 'cancelled'),
                CASE WHEN count(cost) = count(*) THEN sum(cost) END
            FROM runs JOIN results ON run_id = id GROUP BY id ORDER BY at DESC
        """
        names = ("run_id", "at", "settings", "attempts", "passed", "failed", "errors", "cancelled", "cost")
        with self._database.read() as db:
            rows = [dict(zip(names, row, strict=True)) for row in db.execute(query)]
        for row in rows:
            row |= json.loads(row.pop("settings"))
            row["pass_rate"] = row["passed"] / row["attempts"]
            row["status"] = (
                "incomplete" if row["cancelled"] else "passed" if row["pass_rate"] == 1 else "failed"
            )
        return rows

    def delete(self, run_id: str) -> None:
        """Delete a run, and those of its traces that no other run refers to."""
        only_here = """
            SELECT trace_id FROM results WHERE run_id = ?1
            EXCEPT SELECT trace_id FROM results WHERE run_id != ?1
        """
        with self._database.write() as db:
            for table in ("traces", "trace_details"):
                db.execute(f"DELETE FROM {table} WHERE id IN ({only_here})", (run_id,))
            db.execute("DELETE FROM results WHERE run_id = ?", (run_id,))
            db.execute("DELETE FROM runs WHERE id = ?", (run_id,))


def _values(position: int, row: dict[str, Any]) -> tuple[Any, ...]:
    return row["run_id"], position, row["status"], row["trace_id"], row["cost"], json.dumps(row, default=str)
