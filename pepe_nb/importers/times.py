"""Times as people and spreadsheets write them. One that could be either of two days is never guessed."""

import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from pepe_nb.importers.base import Job
from pepe_nb.traces.values import moment, number

_NUMERIC = re.compile(r"(?<![\d/.:-])(\d{1,2})[/.-] ?(\d{1,2})[/.-] ?(?:\d{4}|\d{2})(?![\d/])")
_HAS_DAY = re.compile(r"\d{4}\D+\d|\d\D+\d{4}|\d[ -][A-Za-z]{3,9}[ -]\d\d")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)


class Clock:
    """Reads one import's times. A file's dates are taken to put the day in the same place throughout."""

    def __init__(self, job: Job) -> None:
        self._job, self._file = job, 0
        self._dayfirst: bool | None = None
        self._format: str | None = None
        self._noted: set[str] = set()

    def learn(self, values: Iterable[Any]) -> None:
        """Find out from dates such as 25/03/2026 whether the day comes first."""
        if self._file != self._job.file:
            self._file, self._dayfirst, self._format = self._job.file, self._job.dayfirst, None
        for value in values if self._dayfirst is None else ():
            found = _NUMERIC.search(value) if isinstance(value, str) else None
            if found and max(int(found[1]), int(found[2])) > 12:
                self._dayfirst = int(found[1]) > 12
                return

    def read(self, value: Any) -> datetime | None:
        """The time in UTC. If there is a value and this is None, the import's warning says why."""
        if value is None or isinstance(value, datetime):
            return value
        amount = number(value)
        if amount is not None and amount < 10**8:  # too early to count seconds since 1970
            if amount < 8e4:  # a spreadsheet's days, or else a length of time
                return _SPREADSHEET_EPOCH + timedelta(seconds=round(amount * 86400)) if amount > 2e4 else None
            return moment(f"{amount:.0f}T00:00") or self._unread(value)
        if found := moment(value):
            return found
        text = " ".join(str(value).split())
        self.learn([text])
        if (day := _NUMERIC.search(text)) and self._dayfirst is None and int(day[1]) != int(day[2]):
            self._note(
                "order",
                f"the time {text!r:.40} is ambiguous: its day may come first or its month. Such times are "
                "only kept in meta. Say which with dayfirst=True or False (--day-first or --month-first).",
            )
            return None
        return (
            (day or _HAS_DAY.search(text)) and self._written(text, bool(day and self._dayfirst))
        ) or self._unread(value)

    def _written(self, text: str, dayfirst: bool = False) -> datetime | None:
        import pandas as pd
        from pandas.tseries.api import guess_datetime_format

        found = None
        with suppress(ValueError):  # the last format is a hundred times quicker than the parser
            found = datetime.strptime(text, self._format or "?")
        if found is None:
            with suppress(ValueError, OverflowError, Warning), warnings.catch_warnings():
                warnings.simplefilter(
                    "error"
                )  # pandas only warns when it swaps day and month, or drops a zone
                found = pd.to_datetime(text, dayfirst=dayfirst).to_pydatetime()
                self._format = guess_datetime_format(text, dayfirst=dayfirst)
        return found and moment(found.isoformat())

    def _unread(self, value: Any) -> datetime | None:
        self._note(
            "unread", f"{value!r:.40} is not a time that can be read. Such times are only kept in meta."
        )

        return None

    def _note(self, kind: str, sentence: str) -> None:
        if kind not in self._noted:
            self._noted.add(kind)
            self._job.note(f"At {self._job.where}, {sentence}")
