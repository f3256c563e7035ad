"""What must keep happening: a prompt and the checks on its answer."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from pepe_nb.checks.base import Ask, Setting, Verdict, passages_in
from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.grading import assertions_of, read_expect
from pepe_nb.errors import PepeError, closest
from pepe_nb.jsonio import digest
from pepe_nb.tables.cells import truth
from pepe_nb.text import clean, map_text
from pepe_nb.tools.kinds import ACTION, LOOKUP, ToolKinds
from pepe_nb.traces.message import Earlier, Message, as_history
from pepe_nb.traces.turns import read_context

# Suites may have had these keys before they meant anything here. A value of another shape stays an extra key.
_SHAPES: dict[str, Callable[[Any], bool]] = {
    "later_prompts": lambda value: (
        isinstance(value, list) and all(isinstance(v, str | int | float) for v in value)
    ),
    "context": lambda value: (
        isinstance(value, list) and all(isinstance(v, dict) and "role" in v for v in value)
    ),
    "exchanges": lambda value: (
        isinstance(value, list) and all(isinstance(v, dict) and v.keys() <= {"asked", "then"} for v in value)
    ),
    "system_prompt": lambda value: isinstance(value, str),
    "tool_kinds": lambda value: (
        isinstance(value, dict) and all(v in (LOOKUP, ACTION) for v in value.values())
    ),
    "meta": lambda value: isinstance(value, dict) and all(isinstance(key, str) for key in value),
    "known_failure": lambda value: isinstance(value, bool),
    "from_failure": lambda value: isinstance(value, bool),
    "accepted_from": lambda value: isinstance(value, str),
    "learnt_from": lambda value: isinstance(value, list) and all(isinstance(v, str) for v in value),
    "skip": lambda value: isinstance(value, bool | str),
}


class _Part(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True, coerce_numbers_to_str=True)


class Said(_Part):
    role: Literal["user", "assistant"]
    content: str


class RecordedCall(_Part):
    name: str
    args: Any = None
    result: Any
    error: bool = False
    clipped: bool = False
    raised: bool = True  # of an error; False if the tool returned it as its result
    other_run: bool = False  # an action that the recorded run didn't take, and another good one did


class Exchange(_Part):
    asked: str = ""
    then: list[str] = Field(default_factory=list)


class Case(_Part):
    """One eval case, as it stands in a suite file. Keys that we don't know are kept.

    Example:
        pn.Case(name="price", prompt="What does Pro cost?", expect={"tool_called": ["read_file"]})

    Attributes:
        prompt: The user's message, and the only key that is required.
        name: Shown in results; the prompt if not given. Names need not be unique.
        agent: The agent that answers; None for the default one.
        expect: The checks, by key.
        from_trace: The id of the trace that the case was promoted from.
        recorded: That trace's reply, kept for whoever reads a failure. It is never asserted.
        history: Earlier messages that the replay starts from.
        tool_results: The recorded calls and their results, which answer a replay's calls.
        borrowed_results: Lookups from other stored conversations, as they stood before any action.
        tool_schemas: The description and parameters of each tool that was on offer.
        later_prompts: The user's turns after `prompt`. With it, the checks apply to the whole conversation.
        exchanges: For each prompt, the question that it answered and the actions that came next.
        context: The history with its tool calls and their results, in OpenAI's chat form.
        system_prompt: The recorded agent's, for `agent="recorded"`.
        tool_kinds: `lookup` or `action`, for each tool that declared it.
        meta: Fields that become columns of the case's results, as its unknown keys do.
        known_failure: It fails today, and that does not fail a gate.
        skip: True or a reason, to leave it out of runs.
        from_failure: What it was promoted from went wrong, and fails it.
        accepted_from: The id of the replay whose behaviour was accepted in place of the first one's.
        learnt_from: The ids of the good runs that `ws.learn` made it from.
    """

    name: str = ""
    agent: str | None = None
    prompt: str = Field(min_length=1)
    expect: dict[str, Any] = Field(default_factory=dict)
    from_trace: str | None = None
    recorded: str | None = None
    history: list[Said] | None = None
    tool_results: list[RecordedCall] | None = None
    borrowed_results: list[RecordedCall] | None = None
    tool_schemas: dict[str, dict[str, Any]] | None = None
    later_prompts: list[str] | None = None
    exchanges: list[Exchange] | None = None
    context: list[dict[str, Any]] | None = None
    system_prompt: str | None = None
    tool_kinds: dict[str, str] | None = None
    meta: dict[str, Any] | None = None
    known_failure: bool = False
    skip: bool | str = False
    from_failure: bool = False
    accepted_from: str | None = None
    learnt_from: list[str] | None = None

    def __init__(self, /, **data: Any) -> None:
        _catch_misplaced_keys(data)
        data = map_text(data, clean)
        foreign = {key: data.pop(key) for key, fits in _SHAPES.items() if key in data and not fits(data[key])}
        try:
            super().__init__(**data)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            if first["type"] in ("missing", "string_too_short") or first["input"] is None:
                raise PepeError(f'key "{key}" is missing or empty. Fill it in.') from None
            raise PepeError(f'key "{key}": {first["msg"].lower()}, not {first["input"]!r:.60}.') from None
        self.__pydantic_extra__ = (self.model_extra or {}) | {
            k: v for k, v in foreign.items() if v is not None
        }

    @property
    def is_conversation(self) -> bool:
        """Whether its checks apply to a whole conversation."""
        return self.later_prompts is not None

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


def earlier_of(case: Case) -> Earlier:
    """What a replay starts from. A history that was edited wins over the context that it was made from."""
    history = messages_of(case)
    if case.context:
        earlier = read_context(case.context)
        if not history or as_history(earlier) == history:
            return earlier
    return Earlier([Message(message["role"], message["content"]) for message in history])


def prompts_of(case: Case) -> list[str]:
    return [case.prompt, *(case.later_prompts or ())]


def meta_of(case: Case) -> dict[str, Any]:
    """Its `meta` and its extra keys."""
    return (case.meta or {}) | (case.model_extra or {})


def skip_reason(case: Case) -> str | None:
    """Why the case is left out of runs, if it is. A sheet gives "false" as text, or 1 for true."""
    said = str(case.skip or (case.model_extra or {}).get("skip") == 1).strip()
    if truth(said) is False or said.lower() in ("", "-", "n/a", "na", "nan", "none", "null"):
        return None
    return "skipped" if truth(said) else f"skipped: {said}"


def setting_for(
    case: Case, kinds: ToolKinds, ask: Ask | None = None, standing: Sequence[Verdict] = ()
) -> Setting:
    schemas, declared = case.tool_schemas or {}, case.tool_kinds or {}
    return Setting(kinds, ask, standing, schemas, declared, case.from_failure, meta=meta_of(case))


def case_ids(cases: Iterable[Case]) -> list[str]:
    """An id for each case of a suite. It follows the name and the question, and survives edited checks."""
    seen: Counter[str] = Counter()
    ids = []
    for case in cases:
        # The letter stops a spreadsheet from reading an id such as 12e4567 as a number.
        key = (
            "c"
            + digest(case.name, case.agent, case.prompt, messages_of(case), *_if_set(case.later_prompts))[:11]
        )
        seen[key] += 1
        ids.append(key if seen[key] == 1 else f"{key}-{seen[key]}")
    return ids


def case_hash(case: Case) -> str:
    """A hash of everything in the case that can change its verdict."""
    calls = _outline(case.tool_results)
    checks = list(assertions_of(case.expect))
    added = _if_set(case.later_prompts, case.context or None, case.tool_kinds or None)
    exchanges = [(exchange.asked, exchange.then) for exchange in case.exchanges or []]
    passages = passages_in(meta_of(case))
    added += _if_set(_outline(case.borrowed_results) or None, exchanges or None, passages or None)
    return digest(case.agent, case.prompt, messages_of(case), checks, calls, case.tool_schemas or {}, *added)


def recordings_hash(case: Case) -> str:
    return digest(_outline(case.tool_results))


def _outline(calls: list[RecordedCall] | None) -> list[tuple[Any, ...]]:
    return [(call.name, call.args, call.result, call.error) for call in calls or []]


def _if_set(*values: Any) -> tuple[Any, ...]:
    """Nothing where none is set, so that a case without them keeps the id and hash that 0.1.0 gave it."""
    return values if any(value is not None for value in values) else ()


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
        checks = {name for name, kind in CHECKS.items() if not kind.everyday}
        if key in checks or (unchecked and closest(key, checks, 0.85)):
            raise PepeError(f'key "{key}" is a check, so it belongs inside "expect".')
        holds_checks = unchecked and isinstance(value, dict) and value.keys() & checks
        if guess := "expect" if holds_checks else closest(key, absent, 0.8):
            raise PepeError(f'unknown key "{key}". Did you mean "{guess}"?')
