"""The TraceBrowser's search box and filters."""

import re
from collections.abc import Iterable
from contextlib import suppress

from pepe_nb.curation.flags import FLAGS
from pepe_nb.errors import PepeError
from pepe_nb.home import Home
from pepe_nb.store.filters import EVERYTHING, TraceFilter
from pepe_nb.store.words import words_of
from pepe_nb.widgets.panel import Form

_LISTS = ("label", "flag", "agent", "source", "tool", "outcome")
_BLANK = dict.fromkeys((*_LISTS, "find", "since", "until", "field", "value"), "") | {"fresh": False}
_FEW_TRACES = 20_000  # beyond it, indexing the source's fields waits until they are asked for
_MANY_TRACES = 100_000  # beyond it, completing a common word or counting its matches would delay each key
_LIKE_AN_ID = re.compile(r"(conv-)?[0-9a-f-]{8,}")


class Filters:
    def __init__(self, home: Home, *, replays: bool) -> None:
        self._home = home
        self.form: Form = _BLANK | {"replays": replays}
        self.stored = 0  # how many traces there are to filter
        self.choices: dict[str, list[str]] = {}
        self.fields: dict[str, list[str]] | None = None  # the keys of `meta`, and their commonest values

    @property
    def narrowed(self) -> bool:
        return any(self.form[key] for key in _BLANK)

    @property
    def is_large(self) -> bool:
        return self.stored > _MANY_TRACES

    @property
    def words(self) -> list[str]:
        return [word.rstrip("*") for word in words_of(self.form["find"])]

    def offer(self, *, fields: bool = False) -> None:
        """Read what there is to filter by."""
        traces = self._home.traces
        self.choices = traces.choices() | {"flag": list(FLAGS)}
        self.form |= {key: "" for key, names in self.choices.items() if self.form[key] not in names}
        self.stored = traces.count(EVERYTHING)
        if fields or self.fields or self.stored <= _FEW_TRACES:
            self.fields = traces.meta_choices()

    def where(self, promoted: Iterable[str]) -> TraceFilter:
        form = self.form
        return TraceFilter(
            **{key: form[key] or None for key in (*_LISTS, "since", "until")},
            **self._search(form["find"].strip()),
            meta={form["field"]: form["value"].strip()} if form["field"] and form["value"].strip() else None,
            without_ids=list(promoted) if form["fresh"] else None,
            replays=form["replays"] or form["source"] == "eval",
        )

    def clear(self) -> None:
        self.form |= _BLANK

    def _search(self, text: str) -> Form:
        if _LIKE_AN_ID.fullmatch(text):
            with suppress(PepeError):
                return {"ids": self._home.traces.full_ids([text])}
        is_unfinished = text[-1:].isalnum() and not self.is_large  # the last word is still being typed
        return {"find": text + "*" * is_unfinished or None}
