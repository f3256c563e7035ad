"""A function as an agent, with a statement of which tools it has."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.recording.own_tools import listed_tools


@dataclass(frozen=True, eq=False)
class FunctionAgent:
    """Your own function as an agent, with the two facts that can't be read from its code.

    Example:
        pn.FunctionAgent(answer, tools=[find_order, refund], version="prompt 3")

    Attributes:
        function: It takes the prompt, and may take `model`, `history`, `context`, `session` and
            `environment`.
        tools: Every tool that it has, as functions, a framework's tool objects, JSON schemas or names;
            `[]` if it has none. Where all are under `@pn.tool`, a call can't be missed, and no
            action can run by mistake in a replay.
        version: Any text that you change when the agent changes. `resume=` refuses another version.
        name: Its name in results; by default the function's.
    """

    function: Callable[..., Any]
    tools: Sequence[Any] | None = None
    version: str | None = None
    _: KW_ONLY
    name: str | None = None

    def __post_init__(self) -> None:
        if not callable(self.function) or isinstance(self.function, FunctionAgent):
            raise PepeError(f"pn.FunctionAgent takes a function of the prompt, not {self.function!r:.60}.")
        if self.tools is not None:
            listed_tools(self.tools)  # so that a mistake is raised on the line that made it
            object.__setattr__(self, "tools", tuple(self.tools))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function."""
        return self.function(*args, **kwargs)
