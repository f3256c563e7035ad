"""`pepe-nb coverage`, `patterns` and `audit`."""

from typing import Any

COMMANDS: dict[str, Any] = {}
