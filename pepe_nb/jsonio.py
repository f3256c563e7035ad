"""Reading JSON that people typed, and writing files that are never left half done."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pepe_nb import limits
from pepe_nb.errors import PepeError


class _RepeatedKey(Exception):
    pass


def read_json(path: Path, *, parse_float: Callable[[str], Any] | None = None) -> Any:
    """Read a suite, config or baseline file."""
    try:
        with path.open("rb") as file:
            data = file.read(limits.SUITE_BYTES + 1)
    except OSError as error:
        raise PepeError(f"Can't read {path}: {error.strerror}.") from None
    if len(data) > limits.SUITE_BYTES:
        raise PepeError(f"{path} is over the limit of {limits.SUITE_BYTES // limits.MB} MB. Split it.")
    return parse_json(data, str(path), parse_float=parse_float)


def parse_json(
    data: bytes | str, where: str, *, first_line: int = 1, parse_float: Callable[[str], Any] | None = None
) -> Any:
    """Parse one document. An error gives `where`, the line and the likely cause."""
    try:
        value = json.loads(data, object_pairs_hook=_without_repeats, parse_float=parse_float)
        if _too_deep(value, data):
            raise RecursionError
    except json.JSONDecodeError as error:
        place = f"line {error.lineno + first_line - 1}, column {error.colno}"
        raise PepeError(f"{where}, {place}: {_cause(error)}") from None
    except _RepeatedKey as error:
        raise PepeError(f"{where}: {error}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + first_line
        raise PepeError(f"{where}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    except RecursionError:
        raise PepeError(f"{where}: JSON is nested deeper than the limit of {limits.JSON_DEPTH}.") from None
    except ValueError as error:
        raise PepeError(f"{where}: {error}") from None
    return value


def try_json(text: str | bytes, default: Any = None) -> Any:
    """Parse text that may or may not be JSON, such as a model's tool arguments."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return default
    return default if _too_deep(value, text) else value


def digest(*values: Any) -> str:
    """A stable 16-character hash of JSON-like values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def write_atomically(path: Path, data: bytes) -> None:
    """Replace the file whole or not at all, keeping its mode and any link to it."""
    target = path.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise PepeError(f"Can't write {path}: {error.strerror}. The file is unchanged.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Pepe keeps the first of two equal keys and Python the last, so neither can be assumed.
    found = dict(pairs)
    if len(found) < len(pairs):
        seen: dict[str, Any] = {}
        for key, value in pairs:
            if key in seen:
                first, second = (json.dumps(item, ensure_ascii=False)[:60] for item in (seen[key], value))
                raise _RepeatedKey(
                    f'the key "{key}" is repeated in one object, as {first} and as {second}. '
                    "Keep one, or join them in a list."
                )
            seen[key] = value
    return found


def _too_deep(value: Any, source: Any) -> bool:
    limit = limits.JSON_DEPTH
    if sum(map(source.count, "[{" if isinstance(source, str) else b"[{")) <= limit:
        return False
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limit):
        if not level:
            return False
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
    return bool(level)


def _cause(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 200]
    if not error.doc.strip():
        return "the file is empty."
    if "trailing comma" in error.msg or (before.endswith(",") and rest.startswith(("]", "}"))):
        return "a trailing comma, which JSON does not allow. Remove it."
    if rest.startswith(("//", "/*", "#")):
        return "a comment, which JSON does not allow. Remove it."
    if rest.startswith(tuple("“”„‘’")) or (
        error.msg.startswith("Invalid control") and before.endswith(("”", "”,"))
    ):
        return 'smart quotes. Use straight double quotes (").'
    if rest.startswith("'"):
        return 'single quotes. JSON needs double quotes (").'
    if error.msg.startswith("Invalid \\"):
        return "a lone backslash. In JSON write it twice, as in \\\\d."
    if not rest.strip():
        return "the JSON ends too early. Is a closing bracket missing, or was the file cut off?"
    return f"invalid JSON ({error.msg.removesuffix(' at').lower()})."
