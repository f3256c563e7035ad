"""The rows of the changes table in words, the same in the terminal, the chart and the page."""

from collections.abc import Mapping
from typing import Any

from pepe_nb.analysis import display
from pepe_nb.text import plural

Row = Mapping[str, Any]

NEEDS_A_LOOK = ("worse", "uncovered")

_AMOUNTS = {"turns": display.number, "cost": display.dollars, "time": display.duration}
_SUBJECTS = {
    "topic": "topic: {}",
    "tool": "called {}",
    "tool_error": "{} failed",
    "flag": "flagged {}",
    "outcome": "ended in {}",
    "label": "labelled {}",
    "time": "time taken",
}


def is_amount(row: Row) -> bool:
    return row["kind"] in _AMOUNTS


def subject(row: Row) -> str:
    return _SUBJECTS.get(row["kind"], "{}").format(row["what"])


def movement(row: Row) -> str:
    write = _AMOUNTS.get(row["kind"], lambda share: display.percent(share, 1 if share < 0.1 else 0))
    return f"{write(row['before'])} → {write(row['after'])}"


def sides(rows: list[dict[str, Any]]) -> str:
    """What was compared with what."""
    if not rows:
        return ""
    others = ", ".join(sorted({row["versus"] for row in rows}))
    return f"{others[0].upper()}{others[1:]}, compared with {rows[0]['baseline']}"


def headline(rows: list[dict[str, Any]]) -> str:
    found = [row["verdict"] for row in rows if row["verdict"]]
    if not rows:
        return "There is too little to compare."
    if not found:
        return f"Nothing changed by more than chance would explain, of {plural(len(rows), 'thing')} tried."
    parts = {
        "worse": "got worse",
        "uncovered": "grew with no case",
        "better": "got better",
        "changed": "changed" if set(found) == {"changed"} else "changed otherwise",
    }
    said = ", ".join(f"{found.count(key):,} {words}" for key, words in parts.items() if key in found)
    return f"Of {plural(len(rows), 'thing')} tried, {said}."
