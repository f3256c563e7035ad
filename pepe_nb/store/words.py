"""The words of a trace and of a query, made alike so that they match in any script."""

import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from pepe_nb.jsonio import try_json
from pepe_nb.text import clean

# Accents on Latin, Greek and Cyrillic letters, the optional vowels of Hebrew and Arabic, and joiners.
_OPTIONAL = "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u064b-\u065f\ufe0f\u200c\u200d\xad]"
# Where words have no spaces between them, each character is indexed and a word is sought as a phrase:
# Thai, Lao, Tibetan, Burmese, Khmer, Chinese, Japanese, Korean, and symbols such as emoji.
_UNSPACED = (
    "[\u0e00-\u109f\u1780-\u17ff\u2e80-\ua4cf\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"
    "\xa9\xae\xb0\u2100-\u2bff\U0001f000-\U0001faff]+"
)
# The index drops punctuation, but $50 is not 50% or any 50. So each of these signs becomes a word.
_SIGN = re.compile("[$%\xa2-\xa5\u20a0-\u20c0]")
_TERM = re.compile(r'["“]([^"“”]+)["”]|(\S+)')
_HUMP = re.compile("(?<=[a-z])(?=[A-Z])")


def words_of(query: str) -> list[str]:
    """The words that must all be found. Quotes make a phrase one, and a last `*` stands for any ending."""
    terms = [phrase or word for phrase, word in _TERM.findall(clean(query))]
    return [term for term in terms if any(map(_is_wordy, term))] or terms


def _is_wordy(character: str) -> bool:
    kind = unicodedata.category(character)
    return kind[0] in "LN" or kind == "So" or bool(_SIGN.match(character))


def as_match(word: str) -> str:
    """The word in the index's query language, where it can only be text."""
    quoted = folded(word).replace('"', " ").replace("\0", " ")
    return f'"{quoted}"{"*" if word.endswith("*") else ""}'


def folded(text: str) -> str:
    if not text.isascii():
        bare = re.sub(_OPTIONAL, "", unicodedata.normalize("NFKD", clean(text)).casefold())
        text = re.sub(_UNSPACED, lambda run: f" {' '.join(run[0])} ", unicodedata.normalize("NFC", bare))
    elif "$" not in text and "%" not in text:
        return text
    return _SIGN.sub(lambda sign: f" 0sign{ord(sign[0])} ", text)


def text_of(verdict: str | None, data: str, *columns: str | None) -> str:
    """All that can be found in a trace, from its row."""
    parts = [*columns, verdict and json.loads(verdict)[1]]
    for kind, name, text, args, *_ in try_json(data, [[]])[0]:
        if kind != "usage":
            parts += [
                name,
                name and not name.islower() and _HUMP.sub(" ", name),
                *_texts(args),
                *_texts(text),
            ]
    return "\n".join([folded(part) for part in parts if part]).replace("\0", " ")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        # In JSON text, an escape such as \n or \u00e3 would spoil the word that it touches.
        inner = try_json(value) if "\\" in value and value.lstrip()[:1] in '{["' else None
        yield from (value,) if inner is None else _texts(inner)
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value is not None and value is not True:
        yield str(value)
