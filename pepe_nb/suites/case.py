"""What must keep happening: a prompt and the checks on its answer."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.grading import assertions_of, read_expect
from pepe_nb.errors import PepeError, closest
from pepe_nb.jsonio import digest
from pepe_nb.text import clean, map_text


class _Part(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True, coerce_numbers_to_str=True)


class Message(_Part):
    role: Literal["user", "assistant"]
    content: str


class RecordedCall(_Part):
    name: str
    args: Any = None
    result: Any
    error: bool = False
    clipped: bool = False


class Case(_Part):
    """One eval case, as it stands in a suite file. Keys that we don't know are kept.

    Example:
        pn.Case(name="price", prompt="What does Pro cost?", expect={"tool_called": ["read_file"]})

    Attributes:
        name: Shown in results; the prompt if not given. Names need not be unique.
        agent: The agent that answers; None for the default one.
        expect: The checks, by key.
        from_trace: The id of the trace that the case was promoted from.
        recorded: That trace's reply, kept for whoever reads a failure. It is never asserted.
        history: Earlier messages that the replay starts from.
        tool_results: Recorded calls, for `tool_results="recorded"`.
        tool_schemas: The description and parameters of those calls' tools.
    """

    name: str = ""
    agent: str | None = None
    prompt: str = Field(min_length=1)
    expect: dict[str, Any] = Field(default_factory=dict)
    from_trace: str | None = None
    recorded: str | None = None
    history: list[Message] | None = None
    tool_results: list[RecordedCall] | None = None
    tool_schemas: dict[str, dict[str, Any]] | None = None

    def __init__(self, /, **data: Any) -> None:
        _catch_misplaced_keys(data)
        try:
            super().__init__(**map_text(data, clean))
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            if first["type"] in ("missing", "string_too_short") or first["input"] is None:
                raise PepeError(f'key "{key}" is missing or empty. Fill it in.') from None
            raise PepeError(f'key "{key}": {first["msg"].lower()}, not {first["input"]!r:.60}.') from None

    @field_validator("name", mode="before")
    @classmethod
    def _null_name(cls, name: Any) -> Any:
        return "" if name is None else name

    @field_validator("expect", mode="before")
    @classmethod
    def _valid_expect(cls, expect: Any) -> dict[str, Any]:
        return read_expect(expect)

    @model_validator(mode="after")
    def _default_name(self) -> "Case":
        if not self.name.strip():
            self.__dict__["name"] = self.prompt if self.prompt.strip() else "case"
            self.model_fields_set.discard("name")
        return self

    def to_dict(self) -> dict[str, Any]:
        """The case as it is written to a file."""
        data = self.model_dump(exclude_unset=True, warnings=False)
        if self.expect:  # it may have been filled in place
            data["expect"] = read_expect(self.expect)
        return {
            key: value for key, value in data.items() if value is not None or key not in Case.model_fields
        }


def messages_of(case: Case) -> list[dict[str, str]]:
    return [{"role": message.role, "content": message.content} for message in case.history or []]


def case_ids(cases: Iterable[Case]) -> list[str]:
    """An id for each case of a suite. It follows the name and the question, and survives edited checks."""
    seen: Counter[str] = Counter()
    ids = []
    for case in cases:
        # The letter stops a spreadsheet from reading an id such as 12e4567 as a number.
        key = "c" + digest(case.name, case.agent, case.prompt, messages_of(case))[:11]
        seen[key] += 1
        ids.append(key if seen[key] == 1 else f"{key}-{seen[key]}")
    return ids


def case_hash(case: Case) -> str:
    """A hash of everything in the case that can change its verdict."""
    calls = [(call.name, call.args, call.result, call.error) for call in case.tool_results or []]
    checks = list(assertions_of(case.expect))
    return digest(case.agent, case.prompt, messages_of(case), checks, calls, case.tool_schemas or {})


def recorded_tools(case: Case) -> list[str]:
    """The tools of the run that the case came from, as far as the case knows them."""
    if case.tool_results:
        return [call.name for call in case.tool_results]
    return [name for key, name in assertions_of(case.expect) if key == "tool_called"]


def _catch_misplaced_keys(data: dict[str, Any]) -> None:
    """Unknown keys are kept, but one that was meant as a check would leave the case green for ever."""
    absent = [name for name in ("prompt", "expect", "agent") if name not in data]
    unchecked = not data.get("expect")
    for key, value in data.items():
        if key in Case.model_fields:
            continue
        if key in CHECKS or (unchecked and closest(key, CHECKS, 0.85)):
            raise PepeError(f'key "{key}" is a check, so it belongs inside "expect".')
        holds_checks = unchecked and isinstance(value, dict) and value.keys() & CHECKS
        if guess := "expect" if holds_checks else closest(key, absent, 0.8):
            raise PepeError(f'unknown key "{key}". Did you mean "{guess}"?')
