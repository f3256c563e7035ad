"""Results in a terminal, in the shape of `pepe eval`."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, TextIO

from pepe_nb.errors import PepeError
from pepe_nb.text import plural, printable

Row = Mapping[Any, Any]
_COLOURS = {"green": 32, "red": 31, "yellow": 33, "bold": 1, "dim": 2}
_PLAIN_MARKS = {"✓": "ok", "✗": "x", "▸": ">", "→": "->", "↳": "\\_", "·": "-", "…": "...", "×": "x"}


def say(text: str = "", style: str | None = None, *, error: bool = False) -> None:
    """Print a line whose text can't drive the terminal, in whatever encoding that has."""
    stream: TextIO = sys.stderr if error else sys.stdout
    text, encoding = printable(text), getattr(stream, "encoding", None) or "utf-8"
    plain = {ord(mark): word for mark, word in _PLAIN_MARKS.items() if not mark.encode(encoding, "ignore")}
    text = text.translate(plain).encode(encoding, "replace").decode(encoding)
    terminal = getattr(stream, "rich_proxied_file", stream)  # under a progress bar, rich stands in for it
    if style and terminal.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        text = f"\x1b[{_COLOURS[style]}m{text}\x1b[0m"
    try:
        print(text, file=stream, flush=True)
    except OSError as fault:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or the flush at exit would fail again
        # When a reader such as `head` leaves, the work and its exit code still count.
        if not isinstance(fault, BrokenPipeError):
            raise PepeError(f"Can't write the output: {fault.strerror}. Send it elsewhere.") from None


def compares_models(rows: Sequence[Row]) -> bool:
    """Agents with different models also give several labels, but each case runs only once then."""
    return len({(row.get("variant"), row["suite"], row["case_id"], row["repeat"]) for row in rows}) < len(
        rows
    )


def print_results(rows: Iterable[Row], *, by_model: bool = False) -> None:
    """Print a finished run, from `results.to_dict("records")`."""
    listed = list(rows)
    Printer(listed, by_model=by_model).finish(listed)


class Printer:
    """Prints cases in their planned order, each as soon as it and all before it have finished."""

    def __init__(self, rows: Sequence[Row], *, by_model: bool) -> None:
        self._sides = ["variant"] * (len({row.get("variant") for row in rows}) > 1) + ["model"] * by_model
        groups = groupby(
            range(len(rows)), lambda i: (self._side(rows[i]), rows[i]["suite"], rows[i]["case_id"])
        )
        self._cases = [list(positions) for _, positions in groups]
        self._finished: dict[int, Row] = {}
        self._printed = 0
        self._section: list[Row] = []

    def add(self, position: int, row: Row) -> None:
        self._finished[position] = row
        while self._printed < len(self._cases) and all(
            i in self._finished for i in self._cases[self._printed]
        ):
            self._case([self._finished[i] for i in self._cases[self._printed]])
            self._printed += 1

    def finish(self, rows: Sequence[Row]) -> None:
        for position, row in enumerate(rows):
            self.add(position, row)
        self._close_section()
        if not self._sides:
            say(f"total: {_score(rows)}", "bold")
            return
        say("summary", "bold")
        for side in dict.fromkeys(map(self._side, rows)):
            say(f"  {side:<20} {_score([row for row in rows if self._side(row) == side])}")

    def _side(self, row: Row) -> str:
        return " · ".join(row[key] for key in self._sides)

    def _case(self, tries: list[Row]) -> None:
        row, last = tries[0], self._section[-1] if self._section else None
        new_side = self._sides and (last is None or self._side(last) != self._side(row))
        if new_side or last is None or last["suite"] != row["suite"]:
            self._close_section()
            if new_side:
                say(f"== {self._side(row)} ==", "bold")
            say(f"▸ {row['suite']}", "bold")
        self._section += tries
        if all(attempt["status"] == "cancelled" for attempt in tries):
            return
        passed = sum(attempt["status"] == "passed" for attempt in tries)
        name = " ".join(row["case"].splitlines()) + (f"  ({passed}/{len(tries)})" if len(tries) > 1 else "")
        excuses = set(map(_excuse, (attempt for attempt in tries if attempt["status"] != "passed")))
        if passed == len(tries):
            say(f"  ✓ {name}", "green")
        elif {attempt["status"] for attempt in tries} <= {"passed", "diverged"}:
            say(f"  ? {name}  (diverged)", "yellow")
        elif None in excuses:
            say(f"  ✗ {name}", "red")
        else:
            say(f"  - {name}  ({', '.join(sorted(filter(None, excuses)))})", "yellow")
        reasons = [reason for attempt in tries for reason in attempt["failures"]]
        for reason in dict.fromkeys(reasons) if len(tries) > 1 else reasons:
            say("      " + reason.replace("\n", "\n      "))

    def _close_section(self) -> None:
        if self._section:
            say(f"  {_score(self._section)}\n")
        self._section = []


def _excuse(row: Row) -> str | None:
    """Why a row that did not pass is no alarm."""
    if row["status"] == "failed":
        return "known failure" if row.get("known_failure") else "flaky" if row.get("flaky") else None
    return "skipped" if row["status"] == "skipped" else None


def _score(rows: Sequence[Row]) -> str:
    counts = Counter(_excuse(row) or row["status"] for row in rows)
    others = [
        f"{counts[kind]} {kind}" for kind in ("diverged", "cancelled", "skipped", "flaky") if counts[kind]
    ]
    known = [plural(counts["known failure"], "known failure")] if counts["known failure"] else []
    return ", ".join([f"{counts['passed']}/{len(rows)} passed", *others, *known])
