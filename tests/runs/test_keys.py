"""Keys stay out of a run's rows, whichever part of a row they came in by."""

import pytest
from support.replay import run

import pepe_nb as pn

KEY = "sk-fake-0123456789abcdefghij"


@pytest.fixture(autouse=True)
def key_in_the_environment(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)


def test_a_check_that_spells_out_the_key_fails_again_when_rescored(ws):
    def agent(prompt):
        return KEY if prompt == "Q0" else 1 / 0

    first = run(ws, agent, *[{"expect": {"not_contains": [KEY]}}] * 2)
    for results in (first, ws.rescore(progress=False)):
        assert list(results.status) == ["failed", "error"]
        assert KEY not in repr(results.to_dict())


def test_scoring_a_trace_that_was_never_stored(ws):
    trace = pn.Trace(prompt=f"Use {KEY}", reply="Done", meta={"auth": KEY})
    row = ws.score([trace], {"contains": "Done"}, progress=False).iloc[0]
    assert (row.passed, row.prompt, row.auth) == (True, "Use [hidden]", "[hidden]")
