"""Which failure a failed check is, so that a baseline or a known failure excuses that one and no other.

What the agent did is compared by value: another wrong amount, order or file is another failure. What it said
is compared only by the fact or field that was wrong, since a model seldom gives one wrong answer twice.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from pepe_nb.checks.actions import acts
from pepe_nb.checks.base import Difference, Setting
from pepe_nb.checks.matching import as_json
from pepe_nb.checks.replies import prompts
from pepe_nb.checks.texts import ADDRESS, RANDOM_ID, is_prose
from pepe_nb.jsonio import digest
from pepe_nb.tools.evidence import name_words
from pepe_nb.tools.sql import is_sql, normal_sql
from pepe_nb.traces.trace import Trace

Row = Mapping[str, Any]  # a result, or a verdict

_LONGEST = 120
_MOST = 50
_AMOUNT = re.compile(r"(?<=[$€£¥₹])\d+(?:\.\d*[1-9])?")
# A random id, or a clock's reading to the second, in lower case.
_FRESH = re.compile(
    rf"{RANDOM_ID.pattern}|\d{{4}}-\d\d-\d\d[t ]\d\d:\d\d:(?!00(?!\.0*[1-9]))[\d.]+|\b1\d{{9}}\.\d+"
)
# These could fail in several ways before verdicts had `faults`.
_ONCE_IN_WORDS = ("actions", "json_field", "tool_args", "tool_not_called")


def faults_of(differences: Iterable[Difference], run: Trace, setting: Setting) -> list[dict[str, str]]:
    """The differences as a verdict keeps them, without what another run would word or make up anew."""

    @cache
    def shown() -> str:
        calls = [*run.calls, *(call for message in run.earlier for call in message.calls)]
        looked_up = (call.text for call in calls if not acts(call, run, setting))
        earlier = (message.text for message in run.earlier)
        return "\n".join(filter(None, [run.system_prompt, *prompts(run), *earlier, *looked_up])).lower()

    def kept(text: str) -> str:
        for fresh in _FRESH.findall(text.lower()):
            if fresh not in shown():
                text = re.sub(re.escape(fresh), "(new)", text, flags=re.I)
        return text if len(text) <= _LONGEST else digest(text)

    faults: list[dict[str, str]] = []
    for _, at, found, wanted, call in differences:
        only_looks = call is not None and not acts(call, run, setting)
        parts = {
            "tool": call and call.name,
            "at": kept(at),
            "found": found is not None and not only_looks and kept(_substance(found, at)),
            "wanted": wanted is not None and digest(wanted),
        }
        fault = {name: part for name, part in parts.items() if isinstance(part, str) and part}
        if not (only_looks and fault in faults):  # two wrong refunds are worse than one, but not two searches
            faults.append(fault)
    return [*faults[:_MOST], {"found": digest(faults[_MOST:])}] if faults[_MOST:] else faults


def new_failures(now: Row, earlier: Sequence[Row]) -> list[Row]:
    """The failed `checks` of a result that the earlier results don't have failing in the same way."""
    return [
        verdict for verdict in now["checks"] if not (verdict.get("passed") or _known(verdict, now, earlier))
    ]


def check_id(verdict: Row) -> str:
    return digest(verdict["assertion"], verdict.get("expected"))


def lacks_faults(verdict: Row) -> bool:
    """Whether it may be from an earlier release, which said only in words how it failed."""
    return "faults" not in verdict and verdict["assertion"] in _ONCE_IN_WORDS


def _known(verdict: Row, now: Row, earlier: Sequence[Row]) -> bool:
    check, known = check_id(verdict), Counter[str]()
    for row in earlier:
        for old in row["checks"]:
            if old.get("passed") or check_id(old) != check:
                continue
            if not (lacks_faults(old) or lacks_faults(verdict)):
                known |= _counted(old)
            elif old.get("reason") == verdict.get("reason"):
                # A reason may leave out or cut the arguments, so the calls must bear it out.
                tools = {fault.get("tool") for fault in verdict.get("faults", ()) if "found" in fault}
                if _calls(now, tools) <= _calls(row, tools):
                    return True
    return _counted(verdict) <= known


def _counted(verdict: Row) -> Counter[str]:
    return Counter(map(digest, verdict.get("faults") or [{}]))


def _calls(row: Row, tools: set[str]) -> Counter[tuple[str, str]]:
    calls = (call for call in row.get("calls", ()) if call["name"] in tools)
    return Counter((call["name"], _substance(call.get("args"), "")) for call in calls)


def _substance(value: Any, key: str) -> str:
    """The value as text that is the same for its other spellings. Of prose, only amounts and addresses."""
    if isinstance(value, dict):
        fields = (f"{name}: {_substance(part, name)}" for name, part in value.items() if part is not None)
        return f"{{{', '.join(sorted(fields))}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(sorted(_substance(part, key) for part in value))}]"
    if not isinstance(value, str):
        return f"{value:.14g}" if isinstance(value, float) else json.dumps(as_json(value))
    if is_prose(value, name_words(key) or [""]):
        particulars = {*_AMOUNT.findall(value.replace(",", "")), *ADDRESS.findall(value.lower())}
        return f"({' '.join(['words', *sorted(particulars)])})"
    return repr((is_sql(value) and normal_sql(value)) or " ".join(value.split()))
