"""What the TraceBrowser shows of the traffic as a whole: suggestions, coverage, patterns and tools."""

from collections.abc import Callable
from typing import Any
from warnings import catch_warnings

from pepe_nb.curation.coverage import Gap, coverage
from pepe_nb.curation.patterns import patterns
from pepe_nb.curation.suggestions import suggest
from pepe_nb.errors import PepeWarning
from pepe_nb.front.promoting import tool_rows
from pepe_nb.home import Home
from pepe_nb.widgets.panel import Form
from pepe_nb.widgets.verdicts import in_page_words

SUGGESTED, COVERAGE, PATTERNS, TOOLS = "Suggested", "Coverage", "Patterns", "Tools"
TABLES = (COVERAGE, PATTERNS, TOOLS)
_ROWS, _SUGGESTIONS = 50, 20


class Insights:
    """Works a tab out when it is opened, and not at each redraw.

    Attributes:
        form: How coverage and suggestions group the traffic.
        reasons: Why each id is suggested.
        members: By the title of a row that has been shown, how to find its ids.
    """

    def __init__(self, home: Home) -> None:
        self._home = home
        self._rows: list[Any] = []
        self.form: Form = {"by": "tools", "per": "turn"}
        self.reasons: dict[str, str] = {}
        self.members: dict[str, Callable[[], list[str]]] = {}

    def load(self, tab: str) -> None:
        self._rows = []
        with catch_warnings(action="ignore", category=PepeWarning):  # the page says those things itself
            self._load(tab)

    def _load(self, tab: str) -> None:
        if tab == SUGGESTED:
            suggested = suggest(self._home, _SUGGESTIONS, **self.form)
            self.reasons = {row["id"]: in_page_words(row["why"]) for row in suggested}
        elif tab == COVERAGE:
            self._rows = [(self._title(gap), gap) for gap in coverage(self._home, **self.form)]
            self.members |= {title: gap.ids for title, gap in self._rows[:_ROWS]}
        elif tab == PATTERNS:
            self._rows = [(f"labelled conversations: {each.pattern}", each) for each in patterns(self._home)]
            self.members |= {title: list(each.ids).copy for title, each in self._rows[:_ROWS]}
        elif tab == TOOLS:
            self._rows = list(tool_rows(self._home))

    def view(self, tab: str) -> dict[str, Any] | None:
        if tab not in TABLES:
            return None
        return {"all": self._rows, "rows": self._rows[: None if tab == TOOLS else _ROWS], "form": self.form}

    def _title(self, gap: Gap) -> str:
        whose = f" of {gap.agent}" if gap.agent else ""
        return f"{self.form['per']}s{whose} whose {self.form['by']} are: {', '.join(gap.tools) or 'none'}"
