"""Reading JSON that people typed, and writing files that are never left half done."""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import orjson
from jiter import from_json

from pepe_nb import limits
from pepe_nb.errors import PepeError
from pepe_nb.text import clean

_KEY_OR_BRACE = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[{}]')
_PLAIN = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME
_SORTED = _PLAIN | orjson.OPT_SORT_KEYS
_sorted = json.JSONEncoder(sort_keys=True, default=str).encode


class _RepeatedKey(Exception):
    pass


def read_json(path: Path, *, parse_float: Callable[[str], Any] | None = None) -> Any:
    """Read a suite or config file."""
    return parse_json(read_bounded(path, "Split it."), str(path), parse_float=parse_float)


def read_bounded(path: Path, advice: str) -> bytes:
    """A file's bytes, or an error that ends in `advice` if there are too many."""
    try:
        with path.open("rb") as file:
            data = file.read(limits.SUITE_BYTES + 1)
    except OSError as error:
        raise PepeError(f"Can't read {path}: {error.strerror}.") from None
    if len(data) > limits.SUITE_BYTES:
        raise PepeError(f"{path} is over the limit of {limits.SUITE_BYTES // limits.MB} MB. {advice}")
    return data


def parse_json(
    data: bytes | str, where: str, *, first_line: int = 1, parse_float: Callable[[str], Any] | None = None
) -> Any:
    """Parse one document. An error gives `where`, the line and the likely cause."""
    try:
        value = json.loads(data, object_pairs_hook=_without_repeats, parse_float=parse_float)
        if _too_deep(value, data):
            raise RecursionError
    except json.JSONDecodeError as found:
        fault = _at_the_comma(found)
        place = f"line {fault.lineno + first_line - 1}, column {fault.colno}"
        raise PepeError(f"{where}, {place}: {_cause(fault)}") from None
    except _RepeatedKey:
        key, first, second = _first_repeat(data, first_line)
        raise PepeError(
            f"{where}, line {second}: the key {key} is repeated in one object (it is on line {first} too). "
            "Keep one, or join their values in a list."
        ) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + first_line
        raise PepeError(f"{where}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    except RecursionError:
        raise PepeError(f"{where}: JSON is nested deeper than the limit of {limits.JSON_DEPTH}.") from None
    except MemoryError:
        raise PepeError(f"{where}: there is not enough memory to read it. Split it.") from None
    except ValueError as error:
        raise PepeError(f"{where}: {error}") from None
    return value


def try_json(
    text: str | bytes, default: Any = None, *, parse_float: Callable[[str], Any] | None = None
) -> Any:
    """Parse text that may or may not be JSON, such as a model's tool arguments."""
    if parse_float is None and len(text) > 1:
        # jiter is several times quicker, but refuses lone surrogates and UTF-16.
        try:
            value = from_json(text.encode() if isinstance(text, str) else text, cache_mode="keys")
            return default if len(text) > 2 * limits.JSON_DEPTH and _too_deep(value, text) else value
        except ValueError:
            pass
    try:
        value = json.loads(text, parse_float=parse_float)
    except (ValueError, RecursionError):
        return default
    return default if _too_deep(value, text) else value


def same_json(one: Any, other: Any) -> bool:
    """Equality as JSON has it: 1 equals 1.0, but not true."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same_json(item, other[key]) for key, item in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same_json, one, other))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


def dumps(value: Any) -> str:
    """Compact JSON. What is not JSON is written as its text, and a lone surrogate is replaced."""
    try:
        return orjson.dumps(value, str, _PLAIN).decode()
    except TypeError:  # such a surrogate, a huge number, or a key that is not text
        return clean(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str))


def sorted_json(value: Any) -> bytes:
    """The same bytes for the same data, however its file spelt it. Ids are hashed from them."""
    try:
        return orjson.dumps(value, str, _SORTED)
    except TypeError:
        return json.dumps(value, sort_keys=True, default=str).encode()


def digest(*values: Any) -> str:
    """A stable 16-character hash of JSON-like values."""
    # A text alone needs no encoder to be set up, which takes longer than the hash.
    written = f"[{', '.join(map(_sorted, values))}]"
    return hashlib.sha256(written.encode()).hexdigest()[:16]


def write_atomically(path: Path, data: bytes) -> None:
    """Replace the file whole or not at all, keeping its mode and any link to it."""
    target = path.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced by a file
            path.write_bytes(data)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise PepeError(f"Can't write {path}: {error.strerror}. The file is unchanged.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Pepe keeps the first of two equal keys and Python the last, so neither can be assumed.
    found = dict(pairs)
    if len(found) < len(pairs):
        raise _RepeatedKey
    return found


def _first_repeat(data: bytes | str, first_line: int) -> tuple[str, int, int]:
    """The first repeated key and its two lines, which the parser does not tell."""
    text = data if isinstance(data, str) else data.decode(json.detect_encoding(data), "surrogatepass")
    objects: list[dict[str, int]] = []
    for token in _KEY_OR_BRACE.finditer(text):
        if token[0] == "{":
            objects.append({})
        elif token[0] == "}":
            objects.pop()
        elif (
            token[2]
            and (first := objects[-1].setdefault(json.loads(token[1]), token.start())) < token.start()
        ):
            break
    return (
        token[1][:80],
        first_line + text.count("\n", 0, first),
        first_line + text.count("\n", 0, token.start()),
    )


def _too_deep(value: Any, source: Any) -> bool:
    limit = limits.JSON_DEPTH
    if (
        len(source) <= 2 * limit
        or sum(map(source.count, "[{" if isinstance(source, str) else b"[{")) <= limit
    ):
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


def _at_the_comma(error: json.JSONDecodeError) -> json.JSONDecodeError:
    """Before Python 3.13, a trailing comma is blamed on the bracket after it."""
    before = error.doc[: error.pos].rstrip()
    if before.endswith(",") and error.doc.startswith(("]", "}"), error.pos):
        return json.JSONDecodeError("trailing comma", error.doc, len(before) - 1)
    return error


def _cause(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 200]
    if not error.doc.strip():
        return "the file is empty."
    if "trailing comma" in error.msg:
        return "a trailing comma, which JSON does not allow. Remove it."
    if rest.startswith(("//", "/*", "#")):
        return "a comment, which JSON does not allow. Remove it."
    if rest.startswith(tuple("“”„‘’")) or (
        error.msg.startswith("Invalid control") and before.endswith(("”", "”,"))
    ):
        return 'smart quotes. Use straight double quotes (").'
    if rest.startswith("```"):
        return "a Markdown code fence. Remove the lines that start with ```."
    if rest.startswith("'"):
        return 'single quotes. JSON needs double quotes (").'
    if error.msg.startswith("Invalid \\"):
        return "a lone backslash. In JSON write it twice, as in \\\\d."
    if not rest.strip():
        return "the JSON ends too early. Is a closing bracket missing, or was the file cut off?"
    return f"invalid JSON ({error.msg.removesuffix(' at').lower()})."
