import json
import subprocess
import sys

import pandas as pd
import pytest
from support.samples import attempt

import pepe_nb as pn
from pepe_nb.analysis.history import history


def of(*runs):
    """Each run is a case's tries as letters, or those with the run's fields."""
    given = [(each, {}) if isinstance(each, str) else each for each in runs]
    return history(
        (day * 86400.0, [attempt("x", letter, run_id=f"r{day}", **fields) for letter in letters])
        for day, (letters, fields) in enumerate(given, 1)
    )


def test_it_says_when_a_case_began_to_fail_and_what_changed_there():
    prompt = {"system_prompt": "Be brief.", "agent_hash": "y"}
    model = prompt | {"model": "b", "agent_hash": "z"}
    tools = model | {"agent_hash": "more tools"}
    frame = of(
        "P", ("F", prompt), ("E", prompt), ("F", model), ("F", tools), ("P", tools | {"case_hash": "2"})
    )
    assert frame.changed.tolist() == ["", "prompt", "", "model", "agent", "case"]
    assert frame.pass_rate.tolist() == [1, 0, 0, 0, 0, 1]
    assert frame.failing_since.dt.day.fillna(0).tolist() == [0, 3, 3, 3, 3, 0]
    assert frame.flakiness.isna().all()


def test_only_a_turn_with_nothing_changed_is_flaky():
    assert of("PP", "PF", "F").flakiness.tolist() == [0, 1 / 3, 1 / 4]
    assert of(("F", {"retries": ["passed"]})).flakiness.tolist() == [1]


def test_models_side_by_side_each_follow_their_own_earlier_run():
    def both(b):
        return [attempt("x", "P"), attempt("x", b, model="b")]

    frame = history([(1.0, both("P")), (2.0, both("F"))])
    assert set(frame.changed) == {""}
    assert frame.failing_since.notna().tolist() == [False, False, False, True]


def test_what_never_ran_has_no_row_and_twins_stay_apart():
    assert of("P", "C", "S").run_id.tolist() == ["r1"]
    twins = history([(1.0, [attempt("x", "P"), attempt("x", "F", case_id="other")])])
    assert twins.case.tolist() == ["x", "x (2)"]


def test_from_stored_runs(ws, write):
    assert ws.history().empty
    assert pd.api.types.is_datetime64_any_dtype(ws.history()["at"])
    write([{"prompt": word, "expect": {"contains": word}} for word in ("yes", "no")])
    for reply in ("yes no", "yes"):
        ws.run("s", agent=lambda prompt, reply=reply: reply, progress=False)
    ws.score(ws.results(), {"contains": "yes"}, progress=False)
    frame = ws.history("s")
    assert frame[["case", "pass_rate"]].to_numpy().tolist() == [["no", 1], ["no", 0], ["yes", 1], ["yes", 1]]
    assert len(ws.history()) == 4
    assert ws.history(cases="no").reason.iloc[-1] == 'reply is missing "no"'
    assert "100%" in [text.get_text() for text in pn.plot(frame).axes[0].texts]
    with pytest.raises(pn.PepeError, match="Did you mean 'yes'"):
        ws.history(cases="yess")

    command = [sys.executable, "-m", "pepe_nb", "--home", ws.home, "history"]
    assert "✓✗" in subprocess.check_output(command, encoding="utf-8")
    assert len(json.loads(subprocess.check_output([*command, "s", "--case", "no", "--json"]))) == 2
