import json

import pytest

import pepe_nb as pn


@pytest.fixture
def run(cli, ws):
    traces = [pn.Trace(prompt="Refund \x1b[31mit", reply="Done.", tools=["refund"]) for _ in range(6)]
    traces += [pn.Trace(prompt="Where is it?", reply="Here.", tools=["find"]) for _ in range(8)]
    ws._home.traces.add([*traces, pn.Trace(prompt="Anyone there?")])
    ws.label(traces[:6], "bad")
    ws.label(traces[6:], "good")
    ws.save_cases("weak", [pn.Case(prompt="Refund it", expect={"tool_called": ["refund"]})])
    return lambda *words: cli(*words, "--home", ws.home)


@pytest.mark.parametrize(
    ("words", "code", "text", "first"),
    [
        (["sample", "--seed", 3], 0, "no_reply", {"prompt": "Anyone there?"}),
        (["patterns"], 0, "called refund", {"pattern": "called refund", "bad_share": 1}),
        (["coverage", "--by", "actions", "--per", "conversation"], 0, "40%", {"tools": [], "traces": 9}),
        (["suggest", "--limit", 1], 0, "53% of traffic", {"prompt": "Where is it?"}),
        (["audit", "weak"], 1, "unasked action", {"finding": "doubled action"}),
    ],
)
def test_each_command_as_text_and_as_json(run, words, code, text, first):
    ended = run(*words)
    assert ended.code == code and text in ended.out and "\x1b" not in ended.out
    assert json.loads(run(*words, "--json").out)[0].items() >= first.items()


def test_traces_are_filtered_by_flag(run):
    assert "Anyone there?" in run("traces", "--flag", "no_reply").out
    assert run("traces", "--flag", "nope").code == 2
