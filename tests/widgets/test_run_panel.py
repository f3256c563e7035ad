import json
import sqlite3
import threading
from contextlib import closing

import pandas as pd
import pytest
from support.model_server import fail, prompt_of, say
from support.widgets import (
    buttons,
    fill,
    open_row,
    part,
    press,
    row,
    rows,
    seen,
    text,
    until,
    value_of,
)

import pepe_nb as pn
from pepe_nb.traces.step import Step


@pytest.fixture
def suite(ws):
    return ws.save_cases("support", [{"prompt": f"q{n}", "expect": {"contains": ["yes"]}} for n in range(3)])


@pytest.fixture
def stuck(server):
    """A model that answers the first case, and hangs on the others."""
    server.answer = lambda body: say("yes") if prompt_of(body) == "q0" else server.closing.wait() and None
    return server.model()


def marks(panel):
    return [[" ".join(cell.text.split()) for cell in line.tag.select(".pn-cell")] for line in rows(panel)]


def finished(panel):
    press(panel, "Run")
    return panel.wait(60)


def changed_agent(prompt):
    return pn.Trace(reply="Pro is $35 a month.", steps=[Step("tool", "web_search", "$35", {"q": "pro"})])


def test_it_counts_the_calls_first_and_then_makes_them(ws, suite, server):
    server.answer = lambda body: say("no" if (body["model"], prompt_of(body)) == ("b", "q1") else "yes")
    panel = pn.RunPanel(ws, models=[server.model("a"), server.model("b")])
    fill(panel, "Repeats", "2")
    assert "3 cases × 2 models × 2 repeats = 12 results: at least 12 model calls." in text(panel)
    assert not server.requests and panel.results.empty and "passed" in panel.results
    before = seen(panel)
    results = finished(panel)
    press(before, "Run")  # a second click that waited starts no second run
    assert len(server.requests) == 12 and len(ws.runs()) == 1
    pd.testing.assert_frame_equal(results, ws.results())
    assert marks(panel) == [["✓ 2/2", "✓ 2/2"], ["✓ 2/2", "✗ 0/2"], ["✓ 2/2", "✓ 2/2"]]
    assert "✗ 0/2" in panel._repr_mimebundle_()[0]["text/html"]
    fill(panel, "Only what did not pass", True)
    assert len(rows(panel)) == 1


def test_variants_known_failures_and_skipped_cases(ws, write):
    wants = {"expect": {"contains": ["yes"]}}
    write([{"prompt": "a", "known_failure": True} | wants, {"prompt": "b", "skip": True} | wants])
    panel = pn.RunPanel(ws, agents={"v1": lambda prompt: "no", "v2": lambda prompt: "yes"})
    finished(panel)
    assert marks(panel) == [["✗ known", "✓"], ["– skipped", "– skipped"]]
    assert "v1 0/2 passed v2 1/2 passed" in text(panel)


def test_a_stored_run_is_named_after_what_it_compared(ws, write):
    write([{"prompt": "q", "expect": {"contains": "q"}}])
    ws.run("s", agents={"old": lambda prompt: "q", "new": lambda prompt: "q"}, progress=False)
    assert "✓ s: old, new 20" in text(pn.RunPanel(ws))


def test_a_row_with_a_cross_says_why_before_it_is_opened(ws, write):
    write([{"prompt": word, "expect": {"contains": word}} for word in ("yes", "no")])
    panel = pn.RunPanel(ws, agent=lambda prompt: "yes")
    finished(panel)
    assert [text(each) for each in rows(panel)] == ["yes ✓", 'no reply is missing "no" ✗']


def test_a_stopped_run_is_reopened_resumed_and_compared(ws, suite, server, stuck):
    panel = pn.RunPanel(ws, models=[stuck], concurrency=1)
    press(panel, "Run")
    until(lambda: marks(panel) == [["✓"], ["…"], ["…"]] and len(server.requests) == 2)
    press(panel, "Stop")
    assert list(panel.wait(60).status) == ["passed", "cancelled", "cancelled"]
    assert marks(panel) == [["✓"], ["– not run"], ["– not run"]] and "✗ 1 of 3 done" in text(panel)

    server.answer = lambda body: say("yes")
    panel = pn.RunPanel(ws, models=[stuck])
    assert "1 of 3 passed, 2 not run" in text(panel) and panel.results.empty
    press(panel, "Open")
    assert marks(panel) == [["✓"], ["– not run"], ["– not run"]] and len(panel.results) == 3
    press(panel, "Resume")
    first = panel.wait(60)
    assert first.passed.all() and len(ws.runs()) == 1 and len(server.requests) == 4

    server.answer = lambda body: say("no" if prompt_of(body) == "q1" else "yes")
    finished(panel)
    fill(panel, "Compare with", first.run_id[0])
    fill(panel, "Only what changed", True)
    assert marks(panel) == [["✗ regressed"]] and "Against the other run: 1 regressed." in text(panel)
    fill(panel, "Showing", first.run_id[0])
    assert panel.results.passed.all()


def test_a_run_resumes_with_what_was_chosen_for_it_but_never_turns_live(ws, suite, write, server):
    write([{"prompt": "other", "expect": {"contains": "yes"}}])
    given = {"suite": "support", "models": [server.model("a"), server.model("b")], "tool_results": "safe"}
    for tool_results in ("recorded", "live"):
        server.answer = lambda body: fail(400)
        panel = pn.RunPanel(ws, **given, repeats=3)
        chosen = {"support (3)": False, "s (1)": True, "a": False, "Repeats": "2"}
        for label, value in (chosen | {"Tool results": tool_results}).items():
            fill(panel, label, value)
        assert list(finished(panel).status) == ["error", "error"]
        server.answer = lambda body: say("yes")
        press(panel := pn.RunPanel(ws, **given, repeats=3), "Resume")
        assert list(panel.wait(60).passed) == [True, True] * (tool_results == "recorded"), text(panel)
    assert "This run was “live" in text(panel)


def test_a_run_resumes_with_its_own_cases_whichever_the_panel_was_given(ws, suite, server):
    server.answer = lambda body: fail(400) if prompt_of(body) == "q2" else say("yes")
    ws.run("support", server.model(), progress=False)
    server.answer = lambda body: say("yes")
    press(panel := pn.RunPanel(ws, models=server.model(), cases="q0"), "Resume")
    assert list(panel.wait(60).passed) == [True] * 3


def test_a_new_panel_shows_and_stops_the_old_ones_run(ws, suite, server, stuck):
    old = pn.RunPanel(ws, models=[stuck], concurrency=1)
    old.start()
    until(lambda: len(server.requests) == 2)
    new = pn.RunPanel(ws, models=[stuck])
    assert "A run is still going: support · 1 of 3 done" in text(new)
    press(new, "Show")
    assert marks(new) == [["✓"], ["…"], ["…"]]
    press(new, "Stop")
    until(lambda: marks(new) == [["✓"], ["– not run"], ["– not run"]])
    assert list(old.wait(60).status) == ["passed", "cancelled", "cancelled"] and not buttons(new, "Stop")


def test_a_cell_that_is_open_follows_its_repeats(ws, write):
    write([{"prompt": "q", "expect": {"contains": ["yes"]}}])
    go, replies = threading.Event(), iter(["yes", None, "yes"])

    def agent(prompt):
        if (reply := next(replies)) is None and go.wait(60):
            raise RuntimeError("It broke")
        return reply

    panel = pn.RunPanel(ws, agent=agent, repeats=3, concurrency=1)
    panel.start()
    until(lambda: marks(panel) == [["… 1/3"]])
    press(panel, "… 1/3")
    assert "✓ says “yes”" in text(part(panel, ".pn-detail"))
    go.set()
    panel.wait(60)
    assert marks(panel) == [["✗ 2/3 passed, 1 error"]] and "It broke" in text(part(panel, ".pn-verdicts"))
    press(panel, "3: passed")
    assert "It broke" not in text(part(panel, ".pn-detail"))


def test_models_come_from_the_config_or_are_typed(ws, suite, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    (ws.home / "config.json").write_text(
        json.dumps({"models": {"a": {"model": "a", "base_url": server.url}}})
    )
    panel = pn.RunPanel(ws)
    fill(panel, "a", True)
    fill(panel, "Another model", "nonsense")
    press(panel, "Run")
    assert "nonsense" in text(part(panel, ".pn-answer")) and not server.requests
    fill(panel, "nonsense", False)
    fill(panel, "Another model", "openai:b")
    assert list(finished(panel).model.unique()) == ["a", "openai:b"]


def test_the_choice_of_tool_results_counts(ws, refunds):
    agent, done = refunds
    panel = pn.RunPanel(ws, agent=agent)
    assert value_of(panel, "Tool results") == "auto" and finished(panel).passed.all() and not done
    assert "Actions will really run" not in text(panel)
    fill(panel, "Tool results", "live")
    assert "Actions will really run" in text(panel) and finished(panel).passed.all() and done == [7]


def refunding(order=7, amount=20, questions=1):
    """An agent that looks an order up, asks so many times, and refunds order 7."""

    @pn.tool
    def get_order(order):
        raise AssertionError("it must not run")

    @pn.tool
    def refund(order, amount):
        with closing(sqlite3.connect(pn.environment())) as db, db:
            db.execute("UPDATE orders SET refunded = ? WHERE id = ?", (amount, order))
        return {"done": True}

    def agent(prompt, history):
        if not history and order:
            get_order(order=order)
        if len(history) < 2 * questions:
            return "Shall I refund it?"
        refund(order=7, amount=amount)
        return "It is refunded."

    return pn.FunctionAgent(agent, tools=[get_order, refund], version="1")


def test_a_diverged_try_stands_apart_from_a_failed_one(ws, add_refund):
    ws.promote(add_refund(7), "support")
    agents = {"lost": refunding(order=8, questions=9), "wrong": refunding(amount=200)}
    panel = pn.RunPanel(ws, agents=agents, tool_results="recorded")
    assert list(finished(panel).status) == ["diverged", "failed"]
    assert marks(panel) == [["? diverged", "✗"]] and "0/1 passed, 1 diverged" in text(panel)
    press(panel, "? diverged")
    assert "No verdict, since the replay left its recording" in text(part(panel, ".pn-verdicts"))
    assert part(panel, ".pn-differs").tag["data-tool"] == "get_order" and not buttons(panel, "Accept")
    press(panel, "✗")
    assert text(part(panel, ".pn-wrong")) == "amount: 200 ✗ expected 20"


def test_a_turn_that_the_customer_added_is_marked(ws, add_refund):
    ws.promote(add_refund(7), "support")
    panel = pn.RunPanel(ws, agent=refunding(questions=2), tool_results="recorded")
    finished(panel)
    press(panel, "✓")
    assert text(part(panel, ".pn-side + .pn-side .pn-customer")).startswith("added turn")


def test_an_environment_is_chosen_on_the_page_and_a_wrong_state_reads_as_a_diff(ws, add_refund, tmp_path):
    with closing(sqlite3.connect(shop := tmp_path / "shop.db")) as db, db:
        db.executescript(
            "CREATE TABLE orders (id INTEGER PRIMARY KEY, refunded); INSERT INTO orders VALUES (7, 0)"
        )
    before = shop.read_bytes()
    ws.promote(add_refund(7), "support", state=True)
    panel = pn.RunPanel(ws, agent=refunding(order=None, amount=200))
    fill(panel, "Environment", "copy")
    assert "Type the path" in text(panel) and "All of them run" in text(panel)
    fill(panel, "Path to copy", str(shop))
    assert list(finished(panel).status) == ["failed"] and shop.read_bytes() == before
    press(panel, "✗")
    for where in (".pn-verdicts", ".pn-state.pn-differs"):
        assert "orders[7].refunded was 200, expected 20" in text(part(panel, where))
    assert value_of(pn.RunPanel(ws, environment=pn.Copy(shop)), "Environment") == "given"


@pytest.mark.parametrize(
    ("button", "old_passes"), [("Accept the new behaviour", False), ("Allow both", True)]
)
def test_accepting_writes_what_the_api_does_and_keeps_the_edits(ws, add_refund, saved, button, old_passes):
    old = add_refund(7)
    case = ws.promote(old, "s").to_dict()
    case["expect"]["actions"][0]["ignore"] = ["note"]
    ws.save_cases("s", [case | {"expect": case["expect"] | {"not_contains": ["sorry"]}}])
    panel = pn.RunPanel(ws, agent=refunding(amount=25), tool_results="recorded")
    [change] = ws.accept(finished(panel), keep_old=old_passes, dry_run=True).itertuples()
    press(panel, "✗")
    preview = part(panel, f".pn-preview[data-id={old_passes}] .pn-diff").tag
    assert [" ".join(line.text.split()) for line in preview.select(".pn-bad")] == ['- "amount": 20,']
    assert "25" in "".join(line.text for line in preview.select(".pn-good"))
    press(panel, button)
    expect = saved()[0]["expect"]
    assert change.after == expect["actions"]
    assert expect["actions"][0]["ignore"] == ["note"] and expect["not_contains"] == ["sorry"]
    assert finished(panel).passed.all() and ws.score(old, expect).passed[0] == old_passes


def test_accepting_shows_the_new_recording_and_can_be_undone_after_another_run(ws, add):
    ws.promote(add("Price?"), "support", contains=["$29", "month"])
    path = ws.home / "evals/support.json"
    before = path.read_bytes()
    panel = pn.RunPanel(ws, agent=changed_agent)
    finished(panel)
    press(panel, "✗")
    for words in ("tool read_file was not called", "Pro costs $29", "Pro is $35", '+ "web_search"'):
        assert words in text(row(panel, "Price?"))
    shown = seen(panel)
    press(shown, "Accept the new behaviour")
    press(shown, "Accept the new behaviour")
    [case] = json.loads(path.read_text())
    assert case["expect"] == {"contains": ["month"], "tool_called": ["web_search"]}
    assert not panel.results.passed.any()  # a result is never rewritten
    assert finished(panel).passed.all()
    press(panel, "✓")
    recorded = text(part(panel, ".pn-side"))
    assert "web_search" in recorded and "$29" not in recorded and "read_file" not in recorded
    editor = pn.SuiteEditor(ws)
    open_row(editor, "Price?")
    fill(editor, "It must call", "read_file")
    assert "The recording fails" in text(editor)
    press(pn.RunPanel(ws, agent=changed_agent), "Undo")
    assert path.read_bytes() == before


def test_accepting_says_what_it_would_leak(ws, suite):
    panel = pn.RunPanel(ws, agent=lambda prompt: "Ask ana@mail.org about the 30 days")
    finished(panel)
    press(panel, "✗")
    press(panel, "Accept the new behaviour")
    assert "an e-mail address" in text(panel) and "ana@" not in suite.read_text()
    press(panel, "accept anyway")
    assert "ana@" in suite.read_text()


@pytest.mark.parametrize("answer", [fail(400, "bad request"), say("")])
def test_an_error_or_an_empty_reply_cannot_be_accepted(ws, suite, server, answer):
    server.answer = lambda body: answer
    panel = pn.RunPanel(ws, models=[server.model()])
    finished(panel)
    press(panel, "✗")
    assert all(each.has_attr("disabled") for each in buttons(panel, "Accept") + buttons(panel, "Allow"))


def test_delete_takes_the_case_that_ran_and_no_other(ws, suite):
    panel = pn.RunPanel(ws, agent=lambda prompt: "no")
    finished(panel)
    cases = json.loads(suite.read_text())
    for prompt, left in (("q2", [cases[2] | {"expect": {"contains": ["no"]}}, cases[1]]), ("q1", None)):
        press(row(panel, prompt), "✗")
        shown = seen(panel)
        if left:
            suite.write_text(json.dumps(left))
        press(shown, "Delete the case")
        assert ("edited or removed since the run" in text(panel)) == bool(left)
    assert list(ws.cases("support").prompt) == ["q2"]


def test_with_no_suite_nothing_can_run(ws):
    panel = pn.RunPanel(ws, agent=lambda prompt: "yes")
    assert "Choose a suite" in text(panel) and "No results yet" in text(panel)
    ws.save_cases("new", [{"prompt": "q", "expect": {"contains": ["yes"]}}])
    press(panel, "Refresh")
    assert finished(panel).passed.all()


def test_a_run_that_cannot_be_stored_says_so(ws, suite, add):
    add("Hello")
    with closing(sqlite3.connect(ws.home / "pepe_nb" / "store.db")) as db:
        db.execute("CREATE TRIGGER full BEFORE INSERT ON runs BEGIN SELECT RAISE(ABORT, 'no room'); END")
    panel = pn.RunPanel(ws, agent=lambda prompt: "yes")
    with pytest.raises(pn.PepeError, match="no room"):
        finished(panel)
    assert "no room" in text(panel) and marks(panel) == [["– not run"]] * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"suite": "suport"}, "Did you mean 'support'"),
        ({"page_size": 0}, "1 to"),
    ],
)
def test_bad_arguments(ws, suite, arguments, message):
    with pytest.raises(pn.PepeError, match=message):
        pn.RunPanel(ws, **arguments)


def test_a_click_counts_though_the_run_has_ended_since_the_page_was_drawn(ws, write, monkeypatch):
    path = write([{"prompt": word, "expect": {"contains": word}} for word in ("wrong", "slow")])
    begun, ended, begin = threading.Event(), threading.Event(), ws._home.history.begin
    monkeypatch.setattr(ws._home.history, "begin", lambda *run: begun.wait(60) and begin(*run))
    panel = pn.RunPanel(ws, agent=lambda prompt: "No." if prompt == "wrong" else ended.wait(60) and "slow")
    press(panel, "Run")  # drawn before the run is stored
    begun.set()
    until(lambda: marks(panel) == [["✗"], ["…"]])
    press(panel, "✗")
    with panel._lock:  # so nothing is drawn in between
        ended.set()
        panel._run.wait(60)
        press(panel, "Delete the case")
    assert "wrong" not in path.read_text(), text(panel)


def test_its_results_have_their_topics_as_those_of_run_do(ws, month):
    ws.promote(ws.traces(search="Coupon").id[0], "s")
    panel = pn.RunPanel(ws, agent=lambda prompt: "No.")
    assert finished(panel).topic[0] == panel.results.topic[0] == ws.results().topic[0]
