import json

import pandas as pd
import pytest
from support.model_server import fail, prompt_of, say
from support.widgets import buttons, control, live_widgets, press, row, rows, text, until

import pepe_nb as pn
from pepe_nb.traces.step import Step


@pytest.fixture
def suite(ws):
    return ws.save_cases("support", [{"prompt": f"q{n}", "expect": {"contains": ["yes"]}} for n in range(3)])


def marks(panel):
    return [[button.description for button in buttons(line, "")] for line in rows(panel)]


def finished(panel):
    press(panel, "Run")
    return panel.wait(30)


def changed_agent(prompt):
    return pn.Trace(reply="Pro is $35 a month.", steps=[Step("tool", "web_search", "$35", {"q": "pro"})])


def test_it_counts_the_calls_first_and_then_makes_them(ws, suite, server):
    server.answer = lambda body: say("no" if (body["model"], prompt_of(body)) == ("b", "q1") else "yes")
    panel = pn.RunPanel(ws, models=[server.model("a"), server.model("b")])
    control(panel, "Repeats").value = 2
    assert "3 cases × 2 models × 2 repeats = 12 turns: at least 12 model calls." in text(panel)
    assert not server.requests and panel.results.empty and "passed" in panel.results
    results = finished(panel)
    assert len(server.requests) == 12
    pd.testing.assert_frame_equal(results, ws.results())
    assert marks(panel) == [["✓ 2/2", "✓ 2/2"], ["✓ 2/2", "✗ 0/2"], ["✓ 2/2", "✓ 2/2"]]
    assert "✗ 0/2" in panel._repr_mimebundle_()["text/html"]
    control(panel, "Only the crosses").value = True
    assert len(rows(panel)) == 1
    made = live_widgets()
    finished(panel)
    assert live_widgets() == made


def test_the_grid_is_live_and_stop_keeps_what_finished(ws, suite, server):
    server.answer = lambda body: say("yes") if prompt_of(body) == "q0" else server.closing.wait() and None
    panel = pn.RunPanel(ws, models=[server.model()], concurrency=1)
    press(panel, "Run")
    until(lambda: marks(panel) == [["✓"], ["…"], ["…"]] and len(server.requests) == 2)
    buttons(panel, "Run")[0].click()  # a second click starts no second run
    press(panel, "Stop")
    assert list(panel.wait(30).status) == ["passed", "cancelled", "cancelled"]
    assert marks(panel) == [["✓"], ["– not run"], ["– not run"]]
    assert "✗ 1 of 3 done" in text(panel) and len(ws.runs()) == 1 and len(server.requests) == 2
    assert not buttons(panel, "Run")[0].disabled


def test_models_come_from_the_config_or_are_typed(ws, suite, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    (ws.home / "config.json").write_text(
        json.dumps({"models": {"a": {"model": "a", "base_url": server.url}}})
    )
    panel = pn.RunPanel(ws)
    control(panel, "Models").value = ["a"]
    control(panel, "Another model").value = "nonsense"
    assert "nonsense" in text(panel) and buttons(panel, "Run")[0].disabled
    control(panel, "Models").value = ["a"]
    control(panel, "Another model").value = "openai:b"
    assert list(finished(panel).model.unique()) == ["a", "openai:b"]


def test_a_cross_opens_both_runs_and_the_new_one_can_be_accepted(ws, add):
    ws.promote(add("Price?"), "support", contains=["$29", "month"], keep_tool_results=True)
    path = ws.home / "evals/support.json"
    before = path.read_bytes()
    panel = pn.RunPanel(ws, agent=changed_agent)
    finished(panel)
    press(panel, "✗")
    for words in ("tool read_file was not called", "Pro costs $29", "Pro is $35", "calls web_search"):
        assert words in text(row(panel, "Price?"))
    press(panel, "Accept the new behaviour")
    press(panel, "Undo")
    assert path.read_bytes() == before
    press(panel, "Accept the new behaviour")
    [case] = json.loads(path.read_text())
    assert case["expect"] == {"contains": ["month"], "tool_called": ["web_search"]}
    assert (case["recorded"], case["tool_results"][0]["name"]) == ("Pro is $35 a month.", "web_search")
    assert not panel.results.passed.any()  # a result is never rewritten
    assert finished(panel).passed.all()
    press(panel, "✓")
    assert "$29" not in text(panel)


def test_accepting_says_when_nothing_would_be_left(ws, suite):
    panel = pn.RunPanel(ws, agent=lambda prompt: "no")
    finished(panel)
    press(panel, "✗")
    assert "If accepted, the case asserts nothing" in text(panel)


@pytest.mark.parametrize("answer", [fail(400, "bad request"), say("")])
def test_an_error_or_an_empty_reply_cannot_be_accepted(ws, suite, server, answer):
    server.answer = lambda body: answer
    before = suite.read_bytes()
    panel = pn.RunPanel(ws, models=[server.model()])
    finished(panel)
    press(panel, "✗")
    [accept] = buttons(panel, "Accept")
    accept.click()
    assert accept.disabled and suite.read_bytes() == before


def test_delete_takes_the_case_that_ran_and_no_other(ws, suite):
    panel = pn.RunPanel(ws, agent=lambda prompt: "no")
    finished(panel)
    cases = json.loads(suite.read_text())
    suite.write_text(json.dumps([cases[2] | {"expect": {"contains": ["no"]}}, cases[1]]))
    for prompt in ("q1", "q2"):
        press(row(panel, prompt), "✗")
        press(panel, "Delete the case")
    assert list(ws.cases("support").prompt) == ["q2"]
    assert "edited or removed since the run" in text(panel)


def test_with_no_suite_nothing_can_run(ws):
    panel = pn.RunPanel(ws, agent=lambda prompt: "yes")
    assert "Choose a suite" in text(panel) and buttons(panel, "Run")[0].disabled
    ws.save_cases("new", [{"prompt": "q", "expect": {"contains": ["yes"]}}])
    press(panel, "Refresh")
    assert finished(panel).passed.all()


def test_a_run_that_cannot_be_stored_says_so(ws, suite):
    (ws.home / "pepe_nb" / "store.db").mkdir()
    panel = pn.RunPanel(ws, agent=lambda prompt: "yes")
    with pytest.raises(pn.PepeError, match="store"):
        finished(panel)
    assert "Can't use the store" in text(panel) and not panel.results.passed.any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"suite": "suport"}, "Did you mean 'support'"),
        ({"repeat": 2}, "'repeats'"),
        ({"page_size": 0}, "1 to"),
    ],
)
def test_bad_arguments(ws, suite, arguments, message):
    with pytest.raises(pn.PepeError, match=message):
        pn.RunPanel(ws, **arguments)
