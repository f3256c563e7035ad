"""What the caller asks of a promotion."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pepe_nb.checks.base import listed
from pepe_nb.checks.grading import (
    asserts_nothing,
    read_expect,
)
from pepe_nb.errors import PepeError


@dataclass(frozen=True, kw_only=True)
class Choices:
    """How to promote. `Workspace.promote` says what each means."""

    name: str | None = None
    contains: str | Iterable[str] | None = None
    tools: str | Iterable[str] | None = None
    prompt: str | None = None
    keep_tool_results: bool = False
    actions: bool | None = None
    state: bool = False
    expect: Mapping[str, Any] | None = None
    known_failure: bool = False
    redact: bool | Callable[[str], str] | None = None
    update: bool = False
    judge_model: Any = None
    stated: dict[str, Any] = field(init=False, compare=False)  # the checks that the caller wrote

    def __post_init__(self) -> None:
        if not isinstance(self.actions, bool | None):
            raise PepeError('actions is True or False. To list them yourself, use expect={"actions": [...]}.')
        if not isinstance(self.state, bool):
            raise PepeError('state is True or False. To give values yourself, use expect={"state": {...}}.')
        if self.state and (self.actions or self.expect is not None):
            raise PepeError(
                "state=True takes the place of the recorded actions, so leave out actions= and expect=."
            )
        if not (isinstance(self.redact, bool | None) or callable(self.redact)):
            raise PepeError("redact is True, False, or a function that takes a text and returns it redacted.")
        expect = read_expect(self.expect)
        if self.expect is not None and asserts_nothing(expect):
            raise PepeError('expect has no checks. Write it like {"contains": ["refund"]}.')
        for key, option in (("contains", "contains"), ("tool_called", "tools")):
            if (given := getattr(self, option)) is not None:  # it may be a generator or a pandas column
                object.__setattr__(self, option, listed(given))
            if values := getattr(self, option):
                expect[key] = [*listed(expect.get(key)), *values]
        object.__setattr__(self, "stated", read_expect(expect))

    @property
    def redacts_on_writing(self) -> bool:
        """An update is redacted together with the case that it joins, so that both get the same stand-ins."""
        return bool(self.redact) and self.update
