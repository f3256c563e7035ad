"""Help choosing what to keep: where the gaps are, which traces close them, and which cases are blind."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pandas import DataFrame

from pepe_nb.analysis.frames import TRACES, build_frame
from pepe_nb.curation.audit import audit_cases, needed_calls
from pepe_nb.curation.phrases import candidate_phrases
from pepe_nb.errors import PepeError, warn
from pepe_nb.home import Home
from pepe_nb.store.traces import Names, TraceFilter
from pepe_nb.suites.case import Case, case_ids
from pepe_nb.suites.promotion import assertable_tools, refusal
from pepe_nb.text import plural
from pepe_nb.traces.trace import Trace

COVERAGE = {
    "agent": "str", "tools": "object", "traces": "int64", "share": "float64", "cases": "int64",
    "errors": "int64", "example": "str",
}  # fmt: skip
SUGGESTIONS = TRACES | {"why": "str", "contains": "object"}
FINDINGS = {"suite": "str", "case": "str", "case_id": "str", "finding": "str", "detail": "str"}

_ALIKE = 0.8  # the share of their words that two prompts have in common, to count as one question
_BATCH = 1000  # prompts are ranked this many at a time, newest first, so most are never looked at
# Scripts that have no spaces count a character as a word.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+")
_HAS_DIGIT = re.compile(r"\d")

Row = dict[str, Any]


@dataclass
class _Group:
    """The real traffic of one agent with one set of tools, and the cases that stand for it."""

    agent: str | None
    tools: list[str]
    rows: list[Row]
    cases: list[Case] = field(default_factory=list)


def coverage(home: Home, agent: Names = None) -> DataFrame:
    """One row for each agent and set of tools in real traffic, the busiest first."""
    groups = _groups(home, agent, _own_cases(home))
    total = sum(len(group.rows) for group in groups)
    rows = (
        {
            "agent": group.agent,
            "tools": group.tools,
            "traces": len(group.rows),
            "share": len(group.rows) / total,
            "cases": len(group.cases),
            "errors": sum(row["outcome"] == "error" for row in group.rows),
            "example": next((row["prompt"] for row in group.rows if row["prompt"]), None),
        }
        for group in groups
    )
    return build_frame(rows, COVERAGE)


def suggest(home: Home, n: int = 10, agent: Names = None) -> DataFrame:
    """Up to `n` traces to promote: one for each group with no case, then by traffic for each case."""
    if isinstance(n, bool) or not hasattr(n, "__index__") or n < 0:
        raise PepeError(f"n must be a whole number, 0 or more, not {n!r}.")
    cases = _own_cases(home)
    groups = _groups(home, agent, cases)
    total = sum(len(group.rows) for group in groups)
    promoted = {case.from_trace for case in cases}
    asked = {(group.agent, _words(case.prompt)) for group in groups for case in group.cases}
    sources = [_candidates(home, group, promoted, asked) for group in groups]

    def gap(index: int, held: int) -> tuple[bool, float, int, int]:
        return held > 0, -len(groups[index].rows) / (held + 1), index, held

    queue = sorted(gap(index, len(group.cases)) for index, group in enumerate(groups))
    rows: list[Row] = []
    while queue and len(rows) < n:
        *_, index, held = heapq.heappop(queue)
        if found := next(sources[index], None):
            row, trace = found
            phrases = candidate_phrases(trace)
            why = _why(groups[index], total)
            if not phrases and not assertable_tools(trace):
                why += " Give it a phrase, or it asserts nothing."
            rows.append(row | {"why": why, "contains": phrases})
            heapq.heappush(queue, gap(index, held + 1))
    return build_frame(rows, SUGGESTIONS)


def audit(home: Home, suite: str) -> DataFrame:
    """One row for each finding, in the order of the suite's cases."""
    cases = home.suites.load(suite)
    name, ids = home.suites.path(suite).stem, case_ids(cases)
    traces = {}
    for row in _origins(home, cases):
        with suppress(PepeError):  # the case itself then stands in for the trace
            traces[row["id"]] = home.traces.get(row["id"])
    rows = (
        {"suite": name, "case": cases[index].name, "case_id": ids[index], "finding": kind, "detail": detail}
        for index, kind, detail in audit_cases(cases, traces)
    )
    return build_frame(rows, FINDINGS)


def _own_cases(home: Home) -> list[Case]:
    cases = []
    for suite in home.suites.own():
        try:
            cases += home.suites.load(suite)
        except PepeError as error:
            warn([f"Suite {suite!r} was not counted. {error}"])
    return cases


def _origins(home: Home, cases: list[Case]) -> list[Row]:
    return home.traces.rows(TraceFilter(ids=[case.from_trace for case in cases if case.from_trace]))


def _groups(home: Home, agent: Names, cases: list[Case]) -> list[_Group]:
    traffic = defaultdict(list)
    for row in home.traces.rows(TraceFilter(agent=agent, replays=False)):
        traffic[row["agent"], frozenset(row["tools"])].append(row)
    warn(home.traces.warnings())
    groups = {key: _Group(key[0], sorted(key[1]), rows) for key, rows in traffic.items()}

    # A promoted case asserts no denied or nested call, so its trace says better where it belongs.
    origins = {row["id"]: row for row in _origins(home, cases)}
    written = {case.agent for case in cases if case.from_trace not in origins}
    seen = home.traces.choices()["agent"] if written else []
    names = {name: _traffic_name(home, name, seen) for name in written}
    for case in cases:
        if origin := origins.get(case.from_trace):
            key = origin["agent"], frozenset(origin["tools"])
        else:
            key = names[case.agent], frozenset(call.name for call in needed_calls(case.expect))
        if key in groups:
            groups[key].cases.append(case)
    return sorted(groups.values(), key=lambda group: (-len(group.rows), group.agent or "", group.tools))


def _traffic_name(home: Home, name: str | None, seen: list[str]) -> str | None:
    """What traces call the agent that a case names in short, or leaves to the default."""
    if name in seen:
        return name
    handle = name
    with suppress(PepeError):
        handle = home.config().agent(name).name
    if handle is None or handle in seen:
        return handle
    alike = [known for known in seen if f"/{known}".endswith(f"/{handle}") or handle.endswith(f"/{known}")]
    return alike[0] if len(alike) == 1 else name


def _candidates(
    home: Home, group: _Group, promoted: set[str | None], asked: set[tuple[str | None, tuple[str, ...]]]
) -> Iterator[tuple[Row, Trace]]:
    """The group's promotable traces, common questions first, each unlike its cases and those before it.

    Args:
        asked: The prompts that each agent has a case or a suggestion for, in any group. It is added to.
    """
    kept = {_gist(_words(case.prompt)) for case in group.cases}
    rows = [
        row for row in group.rows if row["outcome"] == "ok" and row["prompt"] and row["id"] not in promoted
    ]
    for start in range(0, len(rows), _BATCH):
        batch = [(row, words := _words(row["prompt"]), _gist(words)) for row in rows[start : start + _BATCH]]
        counts = Counter(gist for _, _, gist in batch)
        for row, words, gist in sorted(batch, key=lambda item: (not item[0]["reply"], -counts[item[2]])):
            if gist in kept or (group.agent, words) in asked:
                continue
            if any(len(gist & other) >= _ALIKE * len(gist | other) for other in kept):
                continue
            try:
                trace = home.traces.get(row["id"])
            except PepeError:
                continue
            if not refusal(trace):
                kept.add(gist)
                asked.add((group.agent, words))
                yield row, trace


def _words(prompt: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(prompt.casefold()) or prompt.split())


def _gist(words: tuple[str, ...]) -> frozenset[str]:
    """The words without order or particulars: "order 1002" asks what "order 2077" does."""
    return frozenset(word if word.isalpha() or not _HAS_DIGIT.search(word) else "#" for word in words)


def _why(group: _Group, total: int) -> str:
    share = len(group.rows) / total
    tools = " + ".join(group.tools) or "no tools"
    cases = plural(len(group.cases), "case") if group.cases else "no case"
    size = f"{share:.0%}" if share >= 0.01 else "under 1%"
    return f"{group.agent or 'The default agent'} with {tools} is {size} of traffic and has {cases}."
