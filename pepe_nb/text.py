"""Keeping users' and models' text as text, wherever it is shown or stored."""

import html
import json
import os
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

# Without this class on a wrapper, Jupyter typesets "$5 and $10" as maths.
NO_MATH = "tex2jax_ignore mathjax_ignore"

HIDDEN = "[hidden]"
_KEY_START, _SURELY_KEY = 8, 24  # characters
_CUT_MARKS = ("…", "...", " (clipped)", '" <> ...')

_SURROGATE = re.compile("[\ud800-\udfff]")
# Controls drive a terminal and are illegal in XML; bidi overrides reorder what follows them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
_SECRET_NAMES = ("KEY", "KEYS", "TOKEN", "SECRET", "PASSWORD", "CREDENTIAL", "CREDENTIALS")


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


def cleaned(value: Any) -> Any:
    """JSON-like data without lone surrogates. It is copied only if it holds any."""
    return map_text(value, clean) if "\\ud" in repr(value) else value


def known_secrets(keys: Iterable[str] = ()) -> list[str]:
    """These keys and any in the environment, longest first. Short ones would match ordinary words."""
    named = (os.environ.get(name, "").strip() for name in os.environ if name.upper().endswith(_SECRET_NAMES))
    # A variable such as GOOGLE_APPLICATION_CREDENTIALS names the file that holds the key.
    found = {value for value in named if len(value) >= 12 and not os.path.isfile(value)}  # noqa: PTH113
    return sorted(found | {key.strip() for key in keys if len(key.strip()) >= 8}, key=len, reverse=True)


def may_hold(written: str, secrets: Iterable[str]) -> list[str]:
    """Those secrets whose start is in this text, or in the JSON or repr of some data."""
    return [
        secret for secret in secrets if any(start in written for start in _spellings(secret[:_KEY_START]))
    ]


def hide(text: str, secrets: Iterable[str]) -> str:
    """Replace each secret, also inside JSON text, and also where a cut has left only its start."""
    for secret in secrets:
        for spelling in _spellings(secret):
            if spelling[:_KEY_START] in text:
                text = _without_cut(text.replace(spelling, HIDDEN), spelling)
    return text


@lru_cache(maxsize=256)
def _spellings(secret: str) -> tuple[str, ...]:
    escaped = json.dumps(secret)[1:-1]
    return tuple(dict.fromkeys((secret, escaped, repr(secret)[1:-1], repr(escaped)[1:-1])))


def _without_cut(text: str, secret: str) -> str:
    head, *pieces = text.split(start := secret[:_KEY_START])
    for place, piece in enumerate(pieces, 1):
        shared = len(os.path.commonprefix([start + piece, secret]))  # noqa: RUF071
        rest = (start + piece)[shared:]
        # Without a mark, only a long start counts: a password may begin with an ordinary word.
        was_cut = (
            rest.startswith(_CUT_MARKS)
            or shared >= _SURELY_KEY
            or (shared > 15 and not rest and place == len(pieces))
        )
        head += HIDDEN + rest if was_cut else start + piece
    return head
