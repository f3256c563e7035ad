"""A text's words and numbers, as keys that are the same for their other spellings."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from pepe_nb.checks.figures import EXACT, figures_in, spelt_alike

UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # scripts in which each character is taken for a word
WORD = re.compile(rf"[{UNSPACED}]|[^\W_{UNSPACED}]+(?:[+#]{{1,2}}(?!\w))?")
_ENDING = re.compile(r"(?<=\w{3})(?:(?<![su])s|ed|ing|(?<=\w{4})al|(?<=[ic]a)ns?)\Z")
_BRITISH = (
    (r"(?<=\w{3})our", "or"),
    (r"(?<=\w[tb])re\Z", "er"),
    (r"(?<=\w{3}[iy])z", "s"),
    ("[ao]e(?=..)", "e"),
)


class Term(NamedTuple):
    """A word or a number, and where it stands in a text from `spelt_alike`."""

    key: str  # the same for its other spellings
    start: int
    end: int


def terms_in(text: str) -> list[Term]:
    terms: list[Term] = []
    done = 0
    for figure in figures_in(text):
        terms += [Term(_key(word[0]), *word.span()) for word in WORD.finditer(text, done, figure.start)]
        terms.append(Term(f"{figure.value.normalize(EXACT):f}", figure.start, figure.end))
        done = figure.end
    return terms + [Term(_key(word[0]), *word.span()) for word in WORD.finditer(text, done)]


def keys_of(text: str) -> list[str]:
    return [term.key for term in terms_in(spelt_alike(text))]


@lru_cache(maxsize=65_536)
def _key(word: str) -> str:
    """Without letter case, accents, an English ending or a British spelling."""
    word = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", word.casefold()))
    if not word.isalpha():
        return word.lstrip("0") or "0"
    word = re.sub(r"(?<=\w[aeiou])([bdglmnprt])\1(?=(?:ed|ing)\Z)", r"\1", word)  # shipped, cancelling
    word = re.sub(r"(?<=\w{2})ll\Z", "l", _ENDING.sub("", word))
    for british, american in _BRITISH:
        word = re.sub(british, american, word)
    return re.sub(r"(?<=\w{3})e\Z", "", re.sub(r"(?<=\w{3})y\Z", "i", word))
