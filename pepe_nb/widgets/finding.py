"""How the TraceBrowser finds its rows: by a search and filters, or from a table of the whole traffic."""

import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

from pepe_nb.analysis.table import rows_of
from pepe_nb.curation.coverage import Gap
from pepe_nb.curation.flags import FLAGS
from pepe_nb.errors import PepeError
from pepe_nb.notes import gathered, warn
from pepe_nb.reports.changes import headline, movement, sides, subject
from pepe_nb.store.filters import TraceFilter
from pepe_nb.store.words import words_of
from pepe_nb.widgets.panel import Form
from pepe_nb.workspace.workspace import Workspace

SUGGESTED, TOPICS, COVERAGE, PATTERNS, TOOLS = "Suggested", "Topics", "Coverage", "Patterns", "Tools"
TABLES = (TOPICS, COVERAGE, PATTERNS, TOOLS)
_ROWS, _SUGGESTIONS, _EXAMPLES = 50, 20, 200
_LISTS = ("label", "flag", "agent", "source", "tool", "outcome", "topic")
_BLANK = dict.fromkeys((*_LISTS, "find", "since", "until", "field", "value"), "") | {"fresh": False}
_FEW_TRACES = 20_000  # beyond it, indexing the source's fields waits until they are asked for
_MANY_TRACES = 100_000  # beyond it, completing a common word or counting its matches would delay each key
_LIKE_AN_ID = re.compile(r"conv-[0-9a-f]+|[0-9a-f-]{8,}")


class Filters:
    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self.form: Form = _BLANK | {"replays": False}
        self.stored = 0  # how many traces there are to filter
        self.choices: dict[str, list[str]] = {}
        self.topics: dict[str, str] = {}  # names, by id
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
        self.topics = self._ws._topic_names()
        self.choices = self._ws._filter_choices() | {"flag": list(FLAGS), "topic": list(self.topics)}
        self.form |= {key: "" for key, names in self.choices.items() if self.form[key] not in names}
        self.stored = self._ws._trace_count()
        if fields or self.fields or self.stored <= _FEW_TRACES:
            self.fields = self._ws._meta_choices()

    def where(self, promoted: Iterable[str]) -> TraceFilter:
        form = self.form
        return TraceFilter(
            **{key: form[key] or None for key in (*_LISTS, "since", "until")},
            **self._search(form["find"].strip()),
            meta={form["field"]: form["value"].strip()} if form["field"] and form["value"].strip() else None,
            without_ids=list(promoted) if form["fresh"] else None,
            replays=form["replays"],
        )

    def clear(self) -> None:
        self.form |= _BLANK

    def _search(self, text: str) -> Form:
        if _LIKE_AN_ID.fullmatch(text) and (key := self._ws._id_starting(text)):
            return {"ids": [key]}
        is_unfinished = text[-1:].isalnum() and not self.is_large  # the last word is still being typed
        return {"find": text + "*" * is_unfinished or None}


class Overviews:
    """Works a tab out when it is opened, and not at each redraw.

    Attributes:
        form: How coverage and suggestions group the traffic.
        period: What the topics' changes compare: the times around a date, or a field's values.
        reasons: Why each id is suggested.
        members: By the title of a row that has been shown, how to find its ids.
    """

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._rows: list[Any] = []
        self.form: Form = {"by": "tools", "per": "turn"}
        self.period: Form = {"at": "", "by": ""}
        self._changes: list[Any] = []
        self._compared = ""
        self.reasons: dict[str, str] = {}
        self.members: dict[str, Callable[[], list[str]]] = {}

    def load(self, tab: str) -> None:
        self._rows = []
        with gathered() as notes:
            self._load(tab)
        warn(note for note in notes if note.code not in ("patterns_need_labels", "suite_not_counted"))

    def _load(self, tab: str) -> None:
        if tab == SUGGESTED:
            suggested = self._ws.suggest(_SUGGESTIONS, **self.form)
            self.reasons = dict(zip(suggested["id"], suggested["why"], strict=True))
        elif tab == TOPICS and self._ws._has_topics():
            self._load_topics()
        elif tab == COVERAGE:
            self._rows = [(self._title(gap), gap) for gap in self._ws._gaps(**self.form)]
            self.members |= {title: gap.ids for title, gap in self._rows[:_ROWS]}
        elif tab == PATTERNS:
            found = self._ws.patterns(examples=sys.maxsize).itertuples()
            self._rows = [(f"labelled conversations: {each.pattern}", each) for each in found]
            self.members |= {title: each.examples.copy for title, each in self._rows[:_ROWS]}
        elif tab == TOOLS:
            self._rows = self._ws._tool_rows()

    def view(self, tab: str) -> dict[str, Any] | None:
        if tab not in TABLES:
            return None
        return {
            "all": self._rows,
            "rows": self._rows[: None if tab == TOOLS else _ROWS],
            "form": self.form,
            "period": self.period,
            "compared": self._compared,
            "changes": self._changes,
        }

    def _load_topics(self) -> None:
        """Those that grew and have no case come first."""
        topics = rows_of(self._ws.topics(progress=False))
        try:
            at, by = self.period["at"] or None, self.period["by"] or None
            tried = rows_of(self._ws.changes(None if by else at, by=by, examples=_EXAMPLES))
            self._compared = ". ".join(filter(None, [sides(tried), headline(tried)]))
        except PepeError as error:  # the topics are still worth seeing, as in a log with no times
            tried, self._compared = [], f"No changes are shown. {error}"
        sure = [row | {"title": subject(row), "movement": movement(row)} for row in tried if row["verdict"]]
        has_two_sides = len({row["versus"] for row in tried}) == 1
        for row in () if has_two_sides else sure:
            row["title"] += f", with {row['versus']}"
        # With more sides, a topic may have several changes, so they are listed with the rest.
        of_topic = {row["topic"]: row for row in sure if row["kind"] == "topic" and has_two_sides}
        self._changes = [row for row in sure if row["topic"] not in of_topic]
        self.members |= {f"examples of “{row['title']}”": row["examples"].copy for row in self._changes}
        self._rows = [topic | {"change": of_topic.get(topic["topic"])} for topic in topics]
        self._rows.sort(key=lambda row: not (row["change"] and row["change"]["verdict"] == "uncovered"))

    def _title(self, gap: Gap) -> str:
        whose = f" of {gap.agent}" if gap.agent else ""
        return f"{self.form['per']}s{whose} whose {self.form['by']} are: {', '.join(gap.tools) or 'none'}"
