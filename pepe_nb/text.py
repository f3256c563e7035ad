"""Keeping users' and models' text as text, wherever it is shown or stored."""

import html
import os
import re
from collections.abc import Iterable
from typing import Any

# Without this class on a wrapper, Jupyter typesets "$5 and $10" as maths.
NO_MATH = "tex2jax_ignore mathjax_ignore"

_SURROGATE = re.compile("[\ud800-\udfff]")
# Controls drive a terminal and are illegal in XML; bidi overrides reorder what follows them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
_SECRET_NAME = re.compile(r"(KEYS?|TOKEN|SECRET|PASSWORD|CREDENTIALS?)$", re.IGNORECASE)


def clean(text: str) -> str:
    """Replace lone surrogates, which UTF-8, SQLite and Arrow all refuse."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Spell out control characters, all but tab and line feed."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], clean(text).replace("\r\n", "\n"))


def to_html(text: object) -> str:
    return html.escape(printable(str(text)))


def shorten(text: str, width: int) -> str:
    """One line of at most `width` characters."""
    line = " ".join(text[: width * 8].split())
    return line if len(line) <= width and len(text) <= width * 8 else line[: width - 1] + "…"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def escape_cell(text: str) -> str:
    """Stop a spreadsheet from running the text as a formula. `unescape_cell` undoes it exactly."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_cell(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def map_text(value: Any, change: Any) -> Any:
    """A copy of JSON-like data with `change` applied to every string."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {map_text(key, change): map_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_text(item, change) for item in value]
    return value


def known_secrets(keys: Iterable[str] = ()) -> list[str]:
    """These keys and any in the environment, longest first. Short ones would match ordinary words."""
    named = [value for name, value in os.environ.items() if len(value) >= 12 and _SECRET_NAME.search(name)]
    return sorted({*named, *(key for key in keys if len(key) >= 8)}, key=len, reverse=True)


def hide(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "[hidden]")
    return text
