"""What the TraceBrowser shows of the traffic as a whole: suggestions, flags, coverage, patterns and tools."""

from typing import Any

from pandas import DataFrame

from pepe_nb.checks.kinds import ToolKinds
from pepe_nb.widgets.listing import Item
from pepe_nb.workspace import Workspace

_ROWS, _SUGGESTIONS = 50, 20


class Insights:
    TABS = ("Tools",)

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._tables: dict[str, list[dict[Any, Any]]] = {}
        self.reasons: dict[str, str] = {}  # why each id is suggested

    def load(self, tab: str, *, suggest: bool = False) -> None:
        if suggest:
            self.reasons = {row["id"]: row["why"] for row in _records(self._ws.suggest(_SUGGESTIONS))}
        elif tab in self.TABS:
            self._tables[tab] = []
            self._tables[tab] = _records(getattr(self._ws, tab.lower())())

    def view(self, tab: str) -> dict[str, Any] | None:
        return {"rows": self._tables.get(tab, []), "most": _ROWS} if tab in self.TABS else None

    def members(self, table: str, key: str) -> tuple[str, list[str]]:
        raise NotImplementedError

    def flags(self, item: Item, kinds: ToolKinds) -> dict[str, str]:
        return {}


def _records(frame: DataFrame) -> list[dict[Any, Any]]:
    return frame.astype(object).where(frame.notna(), None).to_dict("records")
