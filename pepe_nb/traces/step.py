"""One thing that happened in a turn. A step of the kind `tool` is the one form of a tool call."""

import json
import re
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import Any

from pepe_nb.jsonio import try_json

# A call with one of these statuses never reached its tool.
NEVER_RAN = {
    "denied": "the call was denied",
    "unknown": "the agent has no such tool",
    "invalid": "its arguments were not valid",
    "unrecorded": "the call has no recorded result",
    "unanswered": "the turn ended before the call was run",
}

# "Error log deleted." tells what was done to a thing of that name.
_DONE_TO_AN_ERROR = re.compile(
    r"Error (?!\w+ing\b|(?:in|on|while|when|from|at|code|\d+)\b)(?!.*\b(?:not|no|never)\b)[\w #'-]+ "
    r"(?:deleted|removed|cleared|created|added|saved|updated|closed|resolved|archived|filed|sent|written)"
    r"(?: successfully)?\.?"
)


@dataclass(slots=True)
class Step:
    """One thing that happened in a turn.

    Attributes:
        kind: `assistant` (text), `tool` (a call with its result), `server_tool` (a call that the provider
            ran), `user` (a message within the turn), `usage` (a model call), `error`, or the source's own.
        name: The tool's name, or the model's for `usage`.
        text: The speaker's words, the tool's result or the error. None if it was not captured.
        args: A call's arguments: a dict, the raw text if they did not parse, None if not captured.
        status: For a call: `ok`, `error` (the tool failed), or why it never ran: `denied`, `unknown`,
            `invalid`, `unrecorded` or `unanswered`.
        nested: It happened inside a tool, as a sub-agent's calls do, so a replay may not see it.
        clipped: The source kept only the start of `text` or `args`.
        data: Whatever else the source recorded.
        id: The id that the model or the source gave the call.
        parent: The id of the call that it happened inside.
        at: When it began, in UTC.
        seconds: How long it took; for a cached model call, how long it first took.
        tokens_in: Like `tokens_out` and `cost`, a model call's usage. It includes `tokens_cached`.
        cached: The answer came from the cache or a recording, so nothing ran.
        is_json: `text` is the JSON of the tool's return value.
        reason: Why a call never ran. For an error, whose fault it was: `case`, `model` or `server`.
        notes: What a reader of the result should know about this step.
    """

    kind: str
    name: str | None = None
    text: str | None = None
    args: Any = None
    status: str = "ok"
    nested: bool = False
    clipped: bool = False
    data: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    id: str | None = None
    parent: str | None = None
    at: datetime | None = None
    seconds: float | None = None
    tokens_in: int | None = None
    tokens_out: int | None = None
    tokens_cached: int | None = None
    cost: float | None = None
    cached: bool = False
    is_json: bool = False
    reason: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def ran(self) -> bool:
        """Whether the call reached its tool, even if the tool then failed."""
        return self.status not in NEVER_RAN

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data, which `from_dict` reads back."""
        data = {key: value for key, blank in _BLANK if (value := getattr(self, key)) != blank}
        if self.at:
            data["at"] = self.at.isoformat()
        if self.notes:
            data["notes"] = list(self.notes)
        return data

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Step":
        """The step that `to_dict` wrote, in this release or an earlier one."""
        step = cls(**data) if "kind" in data else cls("", **data)
        if step.data and (moved := _ONCE_IN_DATA.get(step.kind)):
            for old, new in moved.items():
                if old in step.data:
                    setattr(step, new, step.data[old])
            step.cached = step.cached or "stored_seconds" in step.data
            step.data = {key: value for key, value in step.data.items() if key not in moved}
        step.at = datetime.fromisoformat(data["at"]) if data.get("at") else None
        step.notes = tuple(step.notes)
        return step


_BLANK = [(key, getattr(Step(""), key)) for key in Step.__dataclass_fields__]
# Where store format 1 kept what now has a field.
_ONCE_IN_DATA = {
    "usage": {
        "in": "tokens_in",
        "out": "tokens_out",
        "cost": "cost",
        "stored_seconds": "seconds",
        "notes": "notes",
    },
    "tool": {"json": "is_json", "reason": "reason", "recorded": "cached"},
    "error": {"scope": "reason"},
}


def reports_error(result: str | None) -> bool:
    """Whether a tool's result starts with "Error", or is a JSON object with a non-empty `error`."""
    text = (result or "").lstrip()
    if text.startswith("{") and '"error"' in text:
        return isinstance(value := try_json(text), dict) and bool(value.get("error"))
    if not text.startswith(("Error", "ERROR")) or text[5:6].isalpha():  # "Errors: 0" is a count
        return False
    return not _DONE_TO_AN_ERROR.fullmatch(text.rstrip())


def read_args(raw: Any) -> Any:
    """Tool arguments as a dict, or as raw text where they are not a JSON object."""
    if raw is None or (isinstance(raw, str) and raw.strip() in ("", "null")):
        return {}
    value = try_json(raw) if isinstance(raw, str) else raw
    if isinstance(value, str):  # some servers encode them twice
        value = try_json(value)
    if isinstance(value, dict):
        return value
    return raw if isinstance(raw, str) else as_text(raw)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
