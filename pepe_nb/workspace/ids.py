"""The ways in which a caller may name some traces or conversations."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from pepe_nb.errors import PepeError
from pepe_nb.traces.conversation import Conversation
from pepe_nb.traces.trace import Trace

if TYPE_CHECKING:
    from pandas import DataFrame

Ids: TypeAlias = "str | Trace | Conversation | Iterable[str | Trace | Conversation] | DataFrame"


def items_of(given: Ids) -> list[str | Trace | Conversation]:
    """Ids, traces and conversations in the order given. A frame gives its `id` or `trace_id` column."""
    found: Any = given
    if hasattr(found, "columns") or (hasattr(found, "iloc") and {"id", "trace_id"} & set(found.index[:50])):
        column = next((name for name in ("trace_id", "id") if name in found), None)
        if column is None:
            raise PepeError("The table has no column id or trace_id. Give rows of ws.traces(), or ids.")
        found = found[column].dropna() if hasattr(found, "columns") else found[column]
    items = list(found) if isinstance(found, Iterable) and not isinstance(found, str) else [found]
    return [item if isinstance(item, Trace | Conversation) else str(item) for item in items]


def ids_of(given: Ids) -> list[str]:
    return [item if isinstance(item, str) else item.id for item in items_of(given)]
