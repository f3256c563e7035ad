"""The special columns of promptfoo's test sheets."""

import re
from collections.abc import Callable
from typing import Any

from pepe_nb.errors import PepeError
from pepe_nb.jsonio import try_json
from pepe_nb.suites import cells
from pepe_nb.tables.cells import is_blank
from pepe_nb.tables.reading import Row
from pepe_nb.traces.values import listed

# Every check that an `__expected` cell can become.
CHECKS = ("equals", "contains", "not_contains", "matches", "json_schema", "judge", "max_seconds", "max_cost")

_ASSERTION = re.compile(
    r"(?P<type>[a-z][a-z\d-]*)(?:\((?P<threshold>\d*\.?\d+)\))?(?::(?P<value>.*))?", re.DOTALL
)
# A cell that starts with no type is the text that the reply must equal.
_TYPES = re.compile(
    r"""(not-)? ( i?contains(-.+)? | equals | regex | starts-with | word-count | levenshtein | similar
    | is-(json|html|sql|xml|refusal|valid-.+) | latency | cost | perplexity(-score)? | finish-reason
    | javascript | fn | eval | python | ruby | file | package | webhook | bleu | gleu | meteor | rouge-.
    | grade | .+-rubric | model-graded-.+ | factuality | g-eval | pi | classifier | moderation | guardrails
    | (answer|conversation)-relevance | context-(faithfulness|recall|relevance) | select-best | max-score
    | human | tool-call-f1 | skill-used | trace-(error-spans|span-.+) | trajectory )""",
    re.VERBOSE,
)
_PHRASES = {
    "contains": "contains",
    "contains-all": "contains",
    "not-contains": "not_contains",
    "not-contains-any": "not_contains",
}
_LISTED = re.compile(r'\s*(?:"((?:[^"\\]|\\.)*)"\s*(?=,|$)|([^,]+))')


class Unsupported(PepeError):
    """Its text is the name of what we have no equal of."""


def is_special(column: str) -> bool:
    return column.startswith("__") and not column.endswith("__")  # not Parquet's __index_level_0__


def is_expected(column: str) -> bool:
    return column.lower().startswith("__expected")


def apply(row: Row, entry: dict[str, Any], fill: Callable[[str], str]) -> None:
    """Add to the case what the row's special columns say.

    Args:
        fill: Puts the row's cells in place of each `{{column}}`.
    """
    for column in filter(is_special, row):
        text = (
            ""
            if is_blank(row[column])
            else cells.typed_text(column, row[column], dates=not is_expected(column))
        )
        kind, _, key = column.partition(":")
        kind = kind.lower()
        if kind == "__metadata" and key.endswith("[]"):
            items = [item.strip().replace("\\,", ",") for item in re.split(r"(?<!\\),", text)]
            entry["meta"][key[:-2]] = items if text else None
        elif (kind == "__metadata" and key) or kind == "__metric":
            entry["meta"][key or "metric"] = text or None
        elif not text:
            continue
        elif is_expected(column):
            _add(entry["expect"], *_check(text.strip(), fill))
        elif kind == "__description":
            entry["name"] = text
        elif kind == "__prefix":
            entry["prompt"] = text + entry["prompt"]
        elif kind == "__suffix":
            entry["prompt"] += text
        else:
            raise Unsupported(column)


def _check(text: str, fill: Callable[[str], str]) -> tuple[str, Any]:
    found = _ASSERTION.fullmatch(text)
    a_word = text.isalpha() and text not in ("moderation", "guardrails")  # such as the answer "python"
    if a_word or not found or not _TYPES.fullmatch(name := found["type"]):
        return "equals", fill(text)
    value, threshold = fill(found["value"] or "").strip(), found["threshold"]
    if value.startswith(("file://", "package:")):
        raise Unsupported(f"{name} from a file")
    if name == "latency" and threshold:
        return "max_seconds", float(threshold) / 1000
    if name == "cost" and threshold:
        return "max_cost", float(threshold)
    if name == "is-json" and isinstance(schema := try_json(value or "{}"), dict):
        return "json_schema", schema
    if value and name in ("llm-rubric", "grade"):
        return "judge", [{"rubric": value, "min_score": float(threshold)} if threshold else value]
    if value and name in ("equals", "regex"):
        return "equals" if name == "equals" else "matches", value
    if check := _PHRASES.get(name.replace("icontains", "contains")):
        items = [bare.strip() or quoted.replace('\\"', '"') for quoted, bare in _LISTED.findall(value)]
        if phrases := list(filter(None, items if name.endswith(("-all", "-any")) else [value])):
            return check, phrases
        raise PepeError(f"{text!r} names no phrase. Write it like {name}:Paris.")
    if name in ("latency", "cost", "is-json", "llm-rubric", "grade", "equals", "regex"):
        example = {"latency": "(2000)", "cost": "(0.01)", "is-json": ':{"type": "object"}'}.get(name, ":TEXT")
        raise PepeError(f"{text!r:.80} can't be read. Write it like {name}{example}.")
    raise Unsupported(name)


def _add(expect: dict[str, Any], check: str, value: Any) -> None:
    if isinstance(value, list):
        expect[check] = [*listed(expect.get(check)), *value]
    elif expect.get(check) in (None, value):
        expect[check] = value
    else:
        raise PepeError(f'a case has one "{check}" check, and this row gives two. Give each its own row.')
