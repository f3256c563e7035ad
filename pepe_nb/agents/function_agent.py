"""A function as an agent, with a statement of which tools it has."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class FunctionAgent:
    """Your own function as an agent, with every tool that it has."""

    function: Callable[..., Any]
    tools: Sequence[Any] | None = None
    version: str | None = None
    _: KW_ONLY
    name: str | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)
