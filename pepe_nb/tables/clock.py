"""Times as people and spreadsheets write them. One that could be either of two days is never guessed."""

import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from pepe_nb.notes import Note
from pepe_nb.traces.values import moment, number

_NUMERIC = re.compile(r"(?<![\d/.:-])(\d{1,2})[/.-] ?(\d{1,2})[/.-] ?(?:\d{4}|\d{2})(?![\d/])")
_HAS_DAY = re.compile(r"\d{4}\D+\d|\d\D+\d{4}|\d[ -][A-Za-z]{3,9}[ -]\d\d")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)


class Clock:
    """Reads one file's times, which are taken to put the day in the same place throughout.

    Attributes:
        notes: Why a time was not read, for the first of each kind.
    """

    def __init__(self, dayfirst: bool | None = None) -> None:
        self._dayfirst = dayfirst
        self._format: str | None = None
        self.notes: list[Note] = []

    def learn(self, values: Iterable[Any]) -> None:
        """Find out from dates such as 25/03/2026 whether the day comes first."""
        for value in values if self._dayfirst is None else ():
            found = _NUMERIC.search(value) if isinstance(value, str) else None
            if found and max(int(found[1]), int(found[2])) > 12:
                self._dayfirst = int(found[1]) > 12
                return

    def read(self, value: Any, place: str) -> datetime | None:
        """The time in UTC. If there is a value and this is None, a note says why, and at which place."""
        if value is None or isinstance(value, datetime):
            return value
        amount = number(value)
        if amount is not None and amount < 8e4:  # a spreadsheet's days, or else a length of time
            return _SPREADSHEET_EPOCH + timedelta(seconds=round(amount * 86400)) if amount > 2e4 else None
        is_date = amount is not None and amount < 10**8  # too early to count seconds since 1970
        if found := moment(f"{amount:.0f}T00:00" if is_date else value):
            return found
        text = " ".join(str(value).split())
        self.learn([text])
        day = _NUMERIC.search(text)
        if day and self._dayfirst is None and int(day[1]) != int(day[2]):
            self._note("ambiguous_time", place, text)
            return None
        if day or _HAS_DAY.search(text):
            found = self._written(text, bool(day and self._dayfirst))
        if found is None:
            self._note("unread_time", place, text)
        return found

    def _written(self, text: str, dayfirst: bool) -> datetime | None:
        import pandas as pd
        from pandas.tseries.api import guess_datetime_format

        found = None
        with suppress(ValueError):  # the last format is a hundred times quicker than the parser
            found = datetime.strptime(text, self._format or "?")
        if found is None:
            with suppress(ValueError, OverflowError, Warning), warnings.catch_warnings():
                # pandas only warns when it swaps day and month, or drops a zone.
                warnings.simplefilter("error")
                found = pd.to_datetime(text, dayfirst=dayfirst).to_pydatetime()
                self._format = guess_datetime_format(text, dayfirst=dayfirst)
        return found and moment(found.isoformat())

    def _note(self, code: str, place: str, text: str) -> None:
        if all(note.code != code for note in self.notes):
            self.notes.append(Note(code, place, time=f"{text!r:.40}"))
