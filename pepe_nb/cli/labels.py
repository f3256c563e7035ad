"""`pepe-nb label` and `labels`."""

from typing import Any

COMMANDS: dict[str, Any] = {}
