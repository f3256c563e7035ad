"""Results in a terminal, in the shape of `pepe eval`."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, TextIO

from pepe_nb.errors import PepeError
from pepe_nb.text import printable

Row = Mapping[Any, Any]
_COLOURS = {"green": 32, "red": 31, "yellow": 33, "bold": 1, "dim": 2}
_PLAIN_MARKS = {"✓": "ok", "✗": "x", "▸": ">", "→": "->", "↳": "\\_", "·": "-", "…": "...", "×": "x"}


def say(text: str = "", style: str | None = None, *, error: bool = False) -> None:
    """Print a line whose text can't drive the terminal, in whatever encoding that has."""
    stream: TextIO = sys.stderr if error else sys.stdout
    text, encoding = printable(text), getattr(stream, "encoding", None) or "utf-8"
    plain = {ord(mark): word for mark, word in _PLAIN_MARKS.items() if not mark.encode(encoding, "ignore")}
    text = text.translate(plain).encode(encoding, "replace").decode(encoding)
    if style and stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        text = f"\x1b[{_COLOURS[style]}m{text}\x1b[0m"
    try:
        print(text, file=stream, flush=True)
    except OSError as fault:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or the flush at exit would fail again
        # When a reader such as `head` leaves, the work and its exit code still count.
        if not isinstance(fault, BrokenPipeError):
            raise PepeError(f"Can't write the output: {fault.strerror}. Send it elsewhere.") from None


def print_results(rows: Iterable[Row], *, by_model: bool = False) -> None:
    """Print a finished run, from `results.to_dict("records")`."""
    listed = list(rows)
    printer = Printer(listed, by_model=by_model)
    printer.finish(listed)


class Printer:
    """Prints cases in their planned order, each as soon as it and all before it have finished."""

    def __init__(self, rows: Sequence[Row], *, by_model: bool) -> None:
        self._by_model = by_model
        groups = groupby(range(len(rows)), lambda i: (rows[i]["model"], rows[i]["suite"], rows[i]["case_id"]))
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
        if not self._by_model:
            say(f"total: {_score(rows)}", "bold")
            return
        say("summary", "bold")
        for model in dict.fromkeys(row["model"] for row in rows):
            say(f"  {model:<20} {_score([row for row in rows if row['model'] == model])}")

    def _case(self, tries: list[Row]) -> None:
        row, last = tries[0], self._section[-1] if self._section else None
        new_model = self._by_model and (last is None or last["model"] != row["model"])
        if new_model or last is None or last["suite"] != row["suite"]:
            self._close_section()
            if new_model:
                say(f"== {row['model']} ==", "bold")
            say(f"▸ {row['suite']}", "bold")
        self._section += tries
        if all(attempt["status"] == "cancelled" for attempt in tries):
            return
        passed = sum(attempt["status"] == "passed" for attempt in tries)
        name = " ".join(row["case"].splitlines()) + (f"  ({passed}/{len(tries)})" if len(tries) > 1 else "")
        say(f"  {'✓' if passed == len(tries) else '✗'} {name}", "green" if passed == len(tries) else "red")
        reasons = [reason for attempt in tries for reason in attempt["failures"]]
        for reason in dict.fromkeys(reasons) if len(tries) > 1 else reasons:
            say("      " + reason.replace("\n", "\n      "))

    def _close_section(self) -> None:
        if self._section:
            say(f"  {_score(self._section)}\n")
        self._section = []


def _score(rows: Sequence[Row]) -> str:
    cancelled = sum(row["status"] == "cancelled" for row in rows)
    passed = sum(row["status"] == "passed" for row in rows)
    return f"{passed}/{len(rows)} passed" + (f", {cancelled} cancelled" if cancelled else "")
