"""When two texts are the same in substance: code and SQL up to layout, and a message by what it mentions."""

import re
from contextlib import suppress
from datetime import datetime

from pepe_nb.checks.terms import UNSPACED, keys_of
from pepe_nb.jsonio import same_json, try_json
from pepe_nb.tools.evidence import words_of
from pepe_nb.tools.sql import is_sql, normal_sql

ADDRESS = re.compile(r"""[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+|https?://[^\s<>"')\]*`]+(?<![.,;:!?])""")
_MAIL = re.compile(r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)*\.[a-zA-Z]{2,}")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.+Z-]*")
# The whole text is a command with flags, JSON, or lines of settings.
_SETTINGS = re.compile(
    r"""\s* (?: [^\n]*\ --[a-z][^\n.!?]*\Z | [\[{]\s*["{]
              | (?: (?:[a-z_][\w.-]*+: | [\w.-]++\ ?=) \ ?\S*+\s*+ (?:-\ \S++\s*+)*+ )++ \Z )""",
    re.X,
)
_LINE_OF_CODE = re.compile(
    r"""\s* (?: (?:async\ )?(?:def|class|function|func|fn)\ \w+\ ?[(:{<] | (?:const|let|var)\ [\w{\[].*=
              | import\ [\w.]+(?:\ as\ \w+)?;?$ | (?:from|import)\ .+\ (?:import|from)\ \S | \#include\b
              | (?:if|for|while|with|elif|else|try|except)\b.*[:{]$ | return\b[^.]*$ | \#!/
              | [\w.\[\]]+\ ?[-+*:]?=\ ?\S | [\w.]+\(.*\);?$ | .*[{}]$ | .*\);$ | [)\]}]
              | </?[a-z!?][^>]*>$ | @@\ | \*\*\*\ Begin\ Patch )""",
    re.X,
)
_STRING = re.compile(r'''(""".*?"""|"(?:[^"\\\n]|\\.)*"|(?<!\w\w\w)'(?:[^'\\\n]|\\.)*'|`[^`]*`)''', re.S)
# The agent's own account of what it does, of which no part need be said again.
ASIDE_KEYS = words_of("summary reason explanation justification rationale thought")
PROSE_KEYS = ASIDE_KEYS | words_of(
    """note notes message msg body text content comment comments description details memo feedback question
    prompt instructions remarks answer reply response desc"""
)
_HEADING_KEYS = words_of("subject title headline caption task context")
_EXACT_KEYS = words_of(
    """command cmd args argv arguments sql query statement filter where selector code script expression cron
    path address street name patch diff"""
)
_SENTENCE = 6  # words
# A UUID, a ULID, or hex in which a letter follows a digit. Letters and then digits are an order's number.
RANDOM_ID = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|01[a-hjkmnp-tv-z][0-9a-hjkmnp-tv-z]{23}"
    r"|(?=[a-f]*+\d++[a-f])[0-9a-f]{10,}"
)


def is_prose(text: str, key: list[str]) -> bool:
    """Whether a model would word it otherwise next time. `key` is the words of the argument's name."""
    words, unspaced = text.split(), len(re.findall(f"[{UNSPACED}]", text))
    if is_code(text):
        return False
    if key[-1] in PROSE_KEYS or key[-1] in _HEADING_KEYS:
        return len(words) + unspaced // 4 > 1
    if _EXACT_KEYS.intersection(key):
        return False
    # Names and addresses are mostly capitals and digits, and sentences mostly not.
    ordinary = sum(word[0].isalpha() and not word[0].isupper() for word in words)
    return (len(words) >= _SENTENCE and ordinary * 2 > len(words)) or (unspaced > 12 and text[-1] in "。！？")


def is_code(text: str) -> bool:
    """Whether the text is what an action does, and not words about it."""
    if is_sql(text) or _SETTINGS.match(text):
        return True
    lines = [line.rstrip() for line in text.splitlines()[:200] if line.strip() and line.strip()[:2] != "# "]
    coded = sum(_LINE_OF_CODE.match(line[:500]) is not None for line in lines)
    return coded > 0 and coded * 3 >= len(lines)


def same_text(actual: str, wanted: str) -> bool:
    """Whether they are one mail address or moment in two spellings, or SQL, JSON or code in two layouts."""
    if actual == wanted:
        return True
    if _MAIL.fullmatch(wanted):
        return actual.lower() == wanted.lower()
    if _MOMENT.fullmatch(wanted) and _MOMENT.fullmatch(actual):
        with suppress(ValueError):
            return datetime.fromisoformat(actual).isoformat() == datetime.fromisoformat(wanted).isoformat()
    if not is_code(wanted):
        return False
    if (statement := normal_sql(wanted)) is not None:
        return statement == normal_sql(actual)
    if isinstance(data := try_json(wanted), dict | list):
        return same_json(data, try_json(actual))
    return _without_layout(actual) == _without_layout(wanted)


def mentions(text: str, fact: str) -> bool:
    """Whether the text has this address, or this name or amount in any spelling."""
    if ADDRESS.fullmatch(fact):
        return fact.casefold() in map(str.casefold, ADDRESS.findall(text))
    return f" {' '.join(keys_of(fact))} " in f" {' '.join(keys_of(ADDRESS.sub('', text)))} "


def _without_layout(code: str) -> tuple[list[str], list[tuple[int, str]]]:
    """Its strings, and each statement with how deep it is indented. In brackets, lines don't count."""
    pieces = _STRING.split(code)
    strings = [each[1:-1] if re.fullmatch(r"""["'][^"'$\\]*["']""", each) else each for each in pieces[1::2]]
    statements: list[tuple[int, str]] = []
    indents, open_brackets = [0], 0
    for line in filter(str.strip, '"'.join(pieces[::2]).expandtabs().splitlines()):
        if statements and (open_brackets > 0 or line.strip() == "{"):
            statements[-1] = (statements[-1][0], f"{statements[-1][1]}\n{line}")
        else:
            indent = len(line) - len(line.lstrip())
            indents = [*(each for each in indents if each < indent), indent]
            statements.append((len(indents), line))
        open_brackets += sum(map(line.count, "([{")) - sum(map(line.count, ")]}"))
    return strings, [(depth, _unspaced(statement)) for depth, statement in statements]


def _unspaced(statement: str) -> str:
    text = " ".join(re.sub(r",\s*\n\s*(?=[)\]}])", "", statement).split())
    text = re.sub(r" ?([()\[\]{},;:]) ?", r"\1", text)
    return re.sub(r" ([-+*/%=<>!&|]+) ", r"\1", text)  # on both sides only, since `a -b` may be a flag
