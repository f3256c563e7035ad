"""How two agents' system prompts differ."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher

Line = tuple[
    str, list[tuple[str, bool]]
]  # "+", "-", " " or "…", then pieces of text and whether each changed

_MOST_DIFFS = 6
_MOST_LINES = 120
_MOST_WORDS = 1000  # matching words is quadratic
_CONTEXT = 160


@dataclass
class PromptDiff:
    old: str  # the two agents' names
    new: str
    lines: list[Line]
    more: int  # lines left out


def prompt_diffs(pairs: Iterable[tuple[str, str, str | None, str | None]]) -> list[PromptDiff]:
    """The commonest differences, from two names and their two prompts on each case. None is unknown."""
    differing = Counter(
        pair for pair in pairs if pair[2] is not None and pair[3] is not None and pair[2] != pair[3]
    )
    # The same two prompts on several models are one difference.
    firsts: dict[tuple[str | None, str | None], tuple[str, str]] = {}
    for (old, new, was, now), _ in differing.most_common():
        firsts.setdefault((was, now), (old, new))
    diffs = []
    for (was, now), (old, new) in list(firsts.items())[:_MOST_DIFFS]:
        lines = list(_lines((was or "").split("\n"), (now or "").split("\n")))
        diffs.append(PromptDiff(old, new, lines[:_MOST_LINES], max(0, len(lines) - _MOST_LINES)))
    return diffs


def _lines(old: list[str], new: list[str]) -> Iterator[Line]:
    for number, hunk in enumerate(SequenceMatcher(None, old, new).get_grouped_opcodes(1)):
        if number:
            yield "…", []
        for action, start, stop, new_start, new_stop in hunk:
            was, now = old[start:stop], new[new_start:new_stop]
            if action == "equal":
                yield from ((" ", [(_ends(line), False)]) for line in was if line.strip())
            elif len(was) == len(now):
                for pair in zip(was, now, strict=True):
                    yield from _words(*pair)
            else:
                yield from (("-", [(line, False)]) for line in was)
                yield from (("+", [(line, False)]) for line in now)


def _words(old: str, new: str) -> list[Line]:
    """A line before and after, with the words that changed marked."""
    was, now = (re.findall(r"[A-Za-z0-9]+\s*|.\s*", line, re.DOTALL) for line in (old, new))
    matcher = SequenceMatcher(None, was, now, autojunk=max(len(was), len(now)) > _MOST_WORDS)
    if matcher.ratio() < 0.4:
        return [("-", [(old, False)]), ("+", [(new, False)])]
    lines: list[Line] = [("-", []), ("+", [])]
    for action, start, stop, new_start, new_stop in matcher.get_opcodes():
        for (_, pieces), words in zip(lines, (was[start:stop], now[new_start:new_stop]), strict=True):
            if text := "".join(words):
                pieces.append((_ends(text), False) if action == "equal" else (text, True))
    return lines


def _ends(text: str) -> str:
    """Unchanged text, without its middle if it is long."""
    return text if len(text) <= 2 * _CONTEXT else f"{text[:_CONTEXT]} … {text[-_CONTEXT:]}"
