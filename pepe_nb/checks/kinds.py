"""Whether a tool only looks things up, or acts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

_LOOKS = {"get", "list", "read", "search", "find", "lookup", "fetch", "query", "think", "calculate"}


class Kind(NamedTuple):
    kind: str  # lookup or action
    why: str
    stated: bool  # marked or declared; a guess never lets a tool run


@dataclass(frozen=True)
class ToolKinds:
    """A home's marks, by name or pattern. They win over a tool's declaration, and that over a guess."""

    marks: Mapping[str, str] = field(default_factory=dict)

    def of(self, name: str, declared: str | None = None) -> Kind:
        if marked := next((kind for mark, kind in self.marks.items() if fnmatchcase(name, mark)), None):
            return Kind(marked, "marked", True)
        if declared:
            return Kind(declared, "declared", True)
        verb = re.split(r"[^a-z]", name)[0]
        return Kind("lookup" if verb in _LOOKS else "action", "guessed from its name", False)
