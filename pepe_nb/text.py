"""Keeping users' and models' text as text, and keys out of it, wherever it is shown or stored."""

import html
import json
import os
import re
import string
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar, cast

T = TypeVar("T")

# Without this class on a wrapper, Jupyter typesets "$5 and $10" as maths.
NO_MATH = "tex2jax_ignore mathjax_ignore"

_SURROGATE = re.compile("[\ud800-\udfff]")
# Controls drive a terminal and are illegal in XML; bidi overrides reorder what follows them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")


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


def sqlite_uri(path: Path) -> str:
    """An absolute path as SQLite takes it. It refuses a host, so a Windows share goes in the path."""
    uri = path.as_uri()
    return uri if uri.startswith("file:///") else uri.replace("file://", "file:////", 1)


HIDDEN = "[hidden]"
_KEY_START, _SURELY_KEY, _LONGEST_KEY = 8, 24, 16_000  # characters
_CUT_MARKS = ("…", "...", " (clipped)", '" <> ...')
_SECRET_NAMES = ("KEY", "KEYS", "TOKEN", "SECRET", "PASSWORD", "CREDENTIAL", "CREDENTIALS")
_SECRET_WORD = re.compile(r"(?:^|_)(?:(?:API)?KEYS?|TOKEN|SECRET|PASS|PASSWORD|URL|URI|DSN|PROXY)(?:_|\d|$)")

# How keys start, as their issuers document it. Each runs on through letters, digits, `-` and `_`.
# Each opens with a plain letter, which lets the search skip most of a word.
_PREFIXES = (
    r"sk-(?=[\w-]{0,200}[A-Za-z0-9]{12})[\w-]{17}",  # OpenAI, Anthropic, OpenRouter and many more
    r"sk_(?:live_|test_|[0-9a-f]{32})",  # Stripe, ElevenLabs
    r"rk_(?:live|test)_",
    r"whsec_",
    r"gsk_\w{20}",  # Groq
    r"xai-\w{20}",
    r"csk-\w{20}",  # Cerebras
    r"pplx-\w{20}",
    r"nvapi-",
    r"r8_\w{20}",  # Replicate
    r"hf_[A-Za-z0-9]{30}",
    r"tvly-",
    r"fw_[A-Za-z0-9]{20}",  # Fireworks
    r"pcsk_",  # Pinecone
    r"lsv2_",  # LangSmith
    r"A[KS]IA[A-Z0-9]{16}\b",  # AWS
    r"ABSK[\w+/]{32,}",
    r"bedrock-api-key-[\w+/]+",
    r"AIza[\w-]{30}",  # Google
    r"ya29\.[\w.-]+\w",
    r"GOCSPX-",
    r"dop_v1_",  # DigitalOcean
    r"dapi[0-9a-f]{32}",  # Databricks
    r"sb_secret_",  # Supabase
    r"hvs\.\w{20}",  # Vault
    r"gh[opsur]_\w{20}",
    r"github_pat_",
    r"glpat-",
    r"npm_[A-Za-z0-9]{30}",
    r"pypi-Ag",
    r"xox[abeprs]-",  # Slack
    r"xapp-\d",
    r"T[A-Z0-9]{8,12}/B[A-Z0-9]{8,12}/",  # a webhook's path
    r"AA(?<=\d{8}:AA)[\w-]{33}",  # Telegram
    r"pat-(?:na|eu)\d-",  # HubSpot
    r"lin_api_",  # Linear
    r"ntn_\w{40}",  # Notion
    r"sq0(?:atp|csp)-",  # Square
    r"SG\.[\w-]{16,}\.",  # SendGrid
    r"shp(?:at|ca|pa|ss)_",  # Shopify
    r"ATATT3",  # Atlassian
    r"eyJ[\w-]{8,8000}+\.[\w-]*\.(?:[\w-]+\.[\w-]+\.(?=[\w-]))?",  # a JWT
)
_PREFIXED = re.compile(rf"(?:{'|'.join(_PREFIXES)})[\w-]*", re.ASCII)
_HEX = re.compile(r"[0-9a-f-]+")  # an id, in which no prefix can be
# A key with no prefix is known by the name before it. A page's or a session's "token" is an id.
_NAMED = re.compile(
    r"(?:(?:api|secret|access|account|subscription|private)[-_ ]?key"
    r"|(?:access|refresh|auth|api|security|bot|github|aws_session)[-_ ]?token|secret|password|&sig)"
    r"(?:[\\'\" ]*[:=]| is:?)[\\'\" ]*\Z"
    r"|authorization[\\'\": =]+(?:basic|token|bearer) \Z|--(?:api-key|token) \Z"
)
_NAME_ENDS = ("key", "token", "secret", "password", "basic", "bearer", "sig", " is")
_BEARER = re.compile(r"earer +([\w.~+/-]{11,}[\w~+/-]=*)", re.ASCII)
_RANDOM = re.compile(r"[^\W_]{24}|[^\W_]{11}\d|\d[^\W_]{11}|\d[A-Za-z].*\d[A-Za-z].*\d[A-Za-z]")
_WORD = re.compile(r"[\w+/=-]+")
_NOT_WORDS = re.compile(r"[a-z][A-Z]|\d[A-Za-z]|[A-Za-z]\d|[^\W_]{20}")
_ESCAPE = re.compile(r"\\[nrt]|\\u\w{4}|%\w\w")
_URL_PASSWORD = re.compile(
    r"""(://[^\s:/"'\\<>]{0,128}:)"""
    r"(?![$*]|%[(s]|\[hidden|(?i:pass|password)@)"  # what only stands for one
    r"""([^\s/"'\\<>{}]{1,256})(?=@[\w\[])"""
)
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(?=[^\"]{0,200}?[A-Za-z0-9+/]{32})"
    r"(?:[^\"]{0,16000}?-----END [A-Z0-9 ]*-----|(?:(?:\s|\\+[nr])*+[A-Za-z0-9+/=]++)*)"  # or it was cut
)
_KEY_CHARACTERS = string.ascii_letters + string.digits + "_-.+/"
_MARKS = bytes(ord("k" if chr(code) in _KEY_CHARACTERS else " ") for code in range(256))
_LONG_WORD = b"k" * 20


def known_secrets(keys: Iterable[str] = ()) -> list[str]:
    """These keys and any in the environment, longest first. Short ones would match ordinary words."""
    found = {key.strip() for key in keys if len(key.strip()) >= 8}
    for name in filter(_may_name_secret, os.environ):
        value = os.environ.get(name, "").strip()
        found.update(password for _, password in _URL_PASSWORD.findall(value) if _RANDOM.search(password))
        is_secret = name.upper().endswith(_SECRET_NAMES) or (_RANDOM.search(value) and _WORD.fullmatch(value))
        # A variable such as GOOGLE_APPLICATION_CREDENTIALS names the file that holds the key.
        if is_secret and len(value) >= 12 and not os.path.exists(value):  # noqa: PTH110
            found.add(value)
    return sorted(found, key=len, reverse=True)


@lru_cache(maxsize=1024)  # it is asked of every variable at every recorded turn
def _may_name_secret(name: str) -> bool:
    return name.upper().endswith(_SECRET_NAMES) or bool(_SECRET_WORD.search(name.upper()))


def hide(value: T, secrets: Iterable[str] | None = None) -> T:
    """Text or JSON-like data with its keys replaced by `[hidden]`; the same object if it holds none.

    Args:
        secrets: The keys to hide besides those known by their shape. By default, the environment's.
    """
    secrets = known_secrets() if secrets is None else list(secrets)
    written = value if isinstance(value, str) else repr(value)
    return cast(T, map_text(value, hider(written, secrets))) if holds_key(written, secrets) else value


def holds_key(written: str, secrets: Iterable[str]) -> bool:
    """Whether this text, or the JSON or repr of some data, may have something to hide."""
    return bool(
        _started_in(written, secrets)
        or _keys_by_shape(written)
        or ("@" in written and _URL_PASSWORD.search(written))
        or ("PRIVATE KEY" in written and _PRIVATE_KEY.search(written))
    )


def hider(written: str, secrets: Iterable[str]) -> Callable[[str], str]:
    """A function that hides keys in any part of `written`. A key that one part names is hidden in all."""
    known = _started_in(written, secrets)
    found = sorted(set(_keys_by_shape(written)), key=len, reverse=True)
    by_shape = re.compile("|".join(map(re.escape, found)))

    def hidden(text: str) -> str:
        text = _PRIVATE_KEY.sub(HIDDEN, text)
        for secret in known:
            for spelling in _spellings(secret):
                if spelling[:_KEY_START] in text:
                    text = _without_cut(text.replace(spelling, HIDDEN), spelling)
        text = _URL_PASSWORD.sub(rf"\1{HIDDEN}", text)
        return by_shape.sub(HIDDEN, text) if found else text

    return hidden


def _keys_by_shape(text: str) -> list[str]:
    keys = [key for key in _BEARER.findall(text) if _RANDOM.search(key)] if "earer " in text else []
    for start, end in _long_words(text):
        end = min(end, start + _LONGEST_KEY)
        if end - start < 100 and _is_name(text[start:end]):
            continue
        if not _HEX.fullmatch(text, start, end) and (prefixed := _PREFIXED.search(text, start, end)):
            keys += _prefixed_keys(prefixed, start, end)
        # Most of the rest are ids, so the pattern is tried only where it is likely to match.
        before = text[max(start - 40, 0) : start].lower()
        if before.rstrip("\\'\" :=").endswith(_NAME_ENDS) and _NAMED.search(before):
            word = text[start:end].rstrip(".")
            if _RANDOM.search(word) and any(map(str.isdigit, word)) and not word.startswith(("/", "./")):
                keys.append(word)
    return keys


@lru_cache(maxsize=4096)  # the names of tools and attributes come again and again
def _is_name(word: str) -> bool:
    return not (any(map(str.isdigit, word)) or _PREFIXED.search(word))


def _long_words(text: str) -> Iterator[tuple[int, int]]:
    """Where each word that is long enough for a key starts and ends. It is far quicker than a pattern."""
    marks = text.encode("ascii", "replace").translate(_MARKS) + b" "
    end = 0
    while (start := marks.find(_LONG_WORD, end)) >= 0:
        yield start, (end := marks.find(b" ", start))


def _prefixed_keys(first: re.Match[str], start: int, end: int) -> Iterator[str]:
    text = first.string
    for found in _PREFIXED.finditer(text, first.start(), end):
        lead = text[start : found.start()]
        if len(lead) > 100:  # an encoded file, in which any prefix turns up by chance
            return
        starts_word = not lead[-1:].isalnum() or _ESCAPE.fullmatch(text, start - 1, found.start())
        if starts_word and len(found[0]) >= len(_LONG_WORD) and _NOT_WORDS.search(found[0]):
            yield found[0]


def _started_in(written: str, secrets: Iterable[str]) -> list[str]:
    """Those secrets whose start is in this text, or in the JSON or repr of some data."""
    return [
        secret for secret in secrets if any(start in written for start in _spellings(secret[:_KEY_START]))
    ]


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
