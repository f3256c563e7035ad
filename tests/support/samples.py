"""Results frames for the tests, written as a letter an attempt: Passed, Failed, Error, Cancelled, Skipped,
Diverged."""

import pandas as pd

from pepe_nb.analysis.frames import results_frame
from pepe_nb.runs.result import Result

STATUS = {"P": "passed", "F": "failed", "E": "error", "C": "cancelled", "S": "skipped", "D": "diverged"}
REASON = {
    "P": None,
    "F": "tool read_file was not called",
    "E": "429 rate limit",
    "C": "cancelled",
    "S": "later",
    "D": "find_order(7) was never recorded",
}
AWKWARD = [
    "=1+1",
    "<script>document.title='ran'</script>",
    "$5 and $10",
    r"$\frac{$",
    "bell\x07 nul\x00 esc\x1b[31m",
    "_a | *b* `c` [d](e) @team",
    "<r>&</r>",
    'café "quoted",\r\nnext\u2028line',
]


def attempt(case, letter, /, **fields):
    reason = REASON[letter]
    row = {
        "run_id": "r1",
        "suite": "support",
        "case": case,
        "case_id": f"id {case}",
        "agent": "support",
        "model": "a",
        "repeat": 1,
        "status": STATUS[letter],
        "failures": [reason] if reason else [],
        "checks": [check("tool_called", "read_file", reason)],
        "prompt": f"Ask {case}",
        "tools": ["read_file"] if letter == "P" else [],
        "at": 1_790_000_000.25,
        "case_hash": f"hash {case}",
        "agent_hash": "x",
        "recorded": "You have 30 days.",
        "recorded_tools": ["read_file"],
    }
    if letter in "PF":
        row |= {"reply": "30 days." if letter == "P" else "No idea.", "seconds": 1.0}
        row |= {"tokens_in": 20, "tokens_out": 5, "cost": 0.01}
    else:
        row["error"] = reason
    return Result(**row | fields).to_dict()


def check(assertion, expected, reason=None):
    return {"assertion": assertion, "expected": expected, "passed": reason is None, "reason": reason}


def run(outcomes, **fields):
    """`run("PF PP")` is two cases, c0 and c1, with two repeats each."""
    return results_frame(
        attempt(f"c{number}", letter, **{"repeat": repeat} | fields)
        for number, letters in enumerate(outcomes.split())
        for repeat, letter in enumerate(letters, 1)
    )


def models(**outcomes):
    return pd.concat(run(letters, model=name) for name, letters in outcomes.items())


def awkward():
    """Each awkward text in every place that users or models can fill."""
    return results_frame(
        attempt(
            text,
            "F",
            suite=text,
            model=text,
            prompt=text,
            reply=text,
            recorded=text,
            failures=[text],
            tools=[text],
            calls=[{"name": text, "args": {text: text}, "status": "ok"}],
            notes=[text],
            checks=[check(text, text, text), check("tool_args", {"n": [1, None]})],
            run_id=text,
        )
        for text in AWKWARD
    )
