"""The widgets under real hands: a mouse and a keyboard, in JupyterLab, beside a kernel that may be busy."""

import json
import re
import threading

import pytest
from playwright.sync_api import expect
from support.browser import Notebook, chromium, command, jupyterlab
from support.model_server import fail, prompt_of, say
from support.widgets import until

import pepe_nb as pn
from pepe_nb.traces.step import Step

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)

AWKWARD = "Is it $5 or $10? <img src=x onerror=\"document.title='ran'\"> ![cat](http://127.0.0.1:1/cat.png)"
YES = {"expect": {"contains": ["yes"]}}


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    with chromium(height=900) as page, jupyterlab(tmp_path_factory.mktemp("lab")) as lab:
        yield Notebook(lab, page)


@pytest.fixture
def show(notebook, ws, server):
    """Make a widget with `ws` and `model`, and return it as it is on the page."""
    errors = []
    notebook.page.on("pageerror", listener := lambda error: errors.append(error.stack))
    setup = f"ws = pn.Workspace({str(ws.home)!r})\nmodel = pn.Model('m', base_url={server.url!r})"
    yield lambda line: notebook.show(f"{setup}\nshown = {line}")
    notebook.page.remove_listener("pageerror", listener)
    assert not [stack for stack in errors if "blob:" in stack]  # where our own script comes from


@pytest.fixture
def phone(notebook):
    notebook.page.set_viewport_size({"width": 390, "height": 800})
    yield
    notebook.page.set_viewport_size({"width": 1280, "height": 900})


@pytest.fixture
def patient(notebook):
    """Stop the page's clock, since keys that wait long for a slow kernel are dropped."""
    notebook.page.evaluate(
        "() => { const now = Date.now(); window.realNow = Date.now; Date.now = () => now }"
    )
    yield
    notebook.page.evaluate("() => { Date.now = window.realNow }")


def button(widget, name):
    return widget.get_by_role("button", name=name, exact=True).first


def row(widget, words):
    return widget.locator(".pn-row", has_text=words)


def open_row(widget, words):
    row(widget, words).locator(".pn-opener").click()
    expect(row(widget, words)).to_have_class(re.compile("pn-open"))


def double_click(target):
    """As a hand does it: the page has time to change under the second click."""
    mouse, widget = target.page.mouse, target.page.locator(".pn")
    target.click()  # unlike the bare mouse, it makes sure of its target while the page is still moving
    settled(widget)
    mouse.down(click_count=2)
    mouse.up(click_count=2)
    settled(widget)


def settled(widget):
    expect(widget.locator("[aria-busy]")).to_have_count(0)


def ended(panel, tally):
    """Every result may be in a moment before the run ends, and then the page moves."""
    expect(panel).to_contain_text(tally)
    expect(button(panel, "Run")).to_be_enabled()


def keys(widget, *pressed):
    for key in pressed:
        widget.page.keyboard.press(key)


def prompts(ws, suite="recorded"):
    path = ws.home / "evals" / f"{suite}.json"
    return [case["prompt"] for case in json.loads(path.read_text())] if path.exists() else []


def test_the_reader_opens_at_the_chosen_turn(ws, show):
    orders = json.dumps([{"order": n, "note": f"parcel number {n} " * 5} for n in range(400)])
    turns = [
        pn.Trace(prompt=f"Question {n}.", reply="A long answer.\n\n" * 5, session="s") for n in range(1, 30)
    ]
    steps = [
        Step("tool", "list_orders", orders, seconds=1.5),
        Step("tool", "refund", "Error: late", status="error"),
    ]
    ws._home.traces.add([*turns, pn.Trace(prompt=AWKWARD, reply="It is **done**.", steps=steps, session="s")])
    browser = show("pn.TraceBrowser(ws, page_size=40)")
    button(browser, "Turns").click()
    open_row(browser, "Is it $5")
    reader = browser.get_by_role("region", name="Reader")
    expect(reader.locator("strong", has_text="done")).to_be_in_viewport()
    expect(reader.get_by_text("Question 1.")).not_to_be_in_viewport()
    expect(reader.locator(".pn-lookup")).to_contain_text("1.5 s")
    expect(reader.locator(".pn-action")).to_contain_text("failed")
    expect(reader).to_contain_text("Is it $5 or $10? <img src=x")
    expect(browser.locator("img, mjx-container")).to_have_count(0)
    assert browser.bounding_box()["height"] < 900

    for fold in ("400 items", "300 to 399"):
        reader.get_by_text(fold).click()
    expect(reader.get_by_text("399: 2 fields")).to_be_visible()
    browser.get_by_label("Search", exact=True).fill('"number 250"')
    expect(reader.locator("mark.pn-here")).to_be_in_viewport()


def test_a_key_finds_each_action_and_the_form_leaves_it_in_sight(ws, show):
    said = {"reply": "A long answer. " * 400, "session": "s"}
    calls = [[], [Step("tool", "refund", "done")], [], [Step("tool", "get_order", "Error", status="error")]]
    ws._home.traces.add(pn.Trace(prompt=f"Turn {n}", steps=steps, **said) for n, steps in enumerate(calls))
    browser = show("pn.TraceBrowser(ws)")
    reader = browser.get_by_role("region", name="Reader")
    reader.focus()
    for name in ("refund", "get_order", "refund"):
        expect(reader.get_by_text(name)).not_to_be_in_viewport()
        keys(browser, "a")
        expect(reader.get_by_text(name)).to_be_in_viewport()
    height = reader.bounding_box()["height"]
    keys(browser, "e")
    expect(button(browser, "Save this case")).to_be_in_viewport()
    expect(reader.get_by_text("refund")).to_be_in_viewport()
    assert reader.bounding_box()["height"] >= height


def test_a_trace_in_a_cell_opens_on_its_turn(notebook):
    history = "[{'role': role, 'content': 'old'} for role in ('user', 'assistant') * 30]"
    notebook.run(1, f"pn.Trace(prompt={AWKWARD!r}, reply='It is **done**.', history={history})")
    shown = notebook.page.locator(".jp-RenderedHTML .pn-read")
    expect(shown.locator("strong")).to_be_in_viewport()
    expect(shown.locator("img, mjx-container")).to_have_count(0)
    assert shown.bounding_box()["height"] < 300


def test_labelling_and_promoting_with_the_keyboard_alone(ws, add, show, notebook, patient):
    for number in reversed(range(5)):
        add(f"question {number}")
    browser = show("pn.TraceBrowser(ws, page_size=2)")
    cells = notebook.sources()
    browser.get_by_role("region", name="Reader").focus()
    keys(browser, *"gjbn", *"paid up", "Enter", *"jgp")  # over the end of a page, and with no pause
    expect(row(browser, "question 2")).to_contain_text("In suite")
    keys(browser, *"addkkk", "x")  # JupyterLab's own, for adding, deleting and cutting cells
    expect(browser).to_contain_text("2 of 5 labelled · 1 good · 1 bad")
    assert list(ws.traces().label.fillna("")) == ["", "bad", "good", "", ""]
    assert list(ws.labels().note.dropna()) == ["paid up"]
    assert prompts(ws) == ["question 2"] and notebook.sources() == cells


def test_filters_and_the_tables_rows_choose_what_is_listed(ws, add, show):
    failed = [Step("tool", "refund", "Error: late", status="error")]
    ws.label([add(f"late {n}", steps=failed, meta={"desk": f"d{n}"}) for n in range(4)], "bad")
    ws.label([add(f"fine {n}") for n in range(5)], "good")
    browser = show("pn.TraceBrowser(ws)")
    listed = browser.locator(".pn-row")
    browser.get_by_label("Label", exact=True).select_option("good")
    expect(listed).to_have_count(5)
    button(browser, "Clear the filters").click()
    expect(listed).to_have_count(9)
    browser.get_by_label("Flag", exact=True).select_option("tool_error")
    expect(listed).to_have_count(4)
    browser.get_by_label("Meta field").select_option("desk")
    browser.get_by_label("Meta value").fill("d2")
    expect(listed).to_have_text([re.compile("late 2")])
    for tab, words, count in (("Coverage", "read_file", 5), ("Patterns", "refund", 4)):
        button(browser, tab).click()
        browser.locator("tr", has_text=words).first.click()  # anywhere on the row
        expect(listed).to_have_count(count)


def test_a_click_behind_a_running_cell_does_what_it_showed(ws, add, show, notebook):
    for number in range(1040, 1015, -1):
        add(f"Where is order {number}?")
    browser = show("pn.TraceBrowser(ws)")
    with notebook.busy():
        button(browser, "Next ›").click()
        button(row(browser, "order 1018"), "promote").click()
        expect(browser.get_by_text("The kernel is busy")).to_be_in_viewport()
    expect(browser.get_by_role("alert")).to_contain_text("order 1018")
    expect(browser).not_to_contain_text("The kernel is busy")
    assert prompts(ws) == ["Where is order 1018?"]


def test_undo_takes_back_that_case_and_does_nothing_else(ws, add, show):
    add("below"), add("above")
    browser = show("pn.TraceBrowser(ws)")
    above = row(browser, "above")
    double_click(button(above, "promote"))
    browser.get_by_label("Into suite").select_option(label="New suite…")
    browser.get_by_placeholder("Name of the new suite").fill("other")
    button(above, "promote").click()
    expect(above).to_contain_text("In suite “other”")
    browser.get_by_label("Into suite").select_option("recorded")
    expect(button(above, "Take it out of “other”")).to_be_visible()
    double_click(button(above, "Undo"))
    assert (prompts(ws), prompts(ws, "other")) == ([], ["above"])
    double_click(button(above, "Undo"))
    assert not list((ws.home / "evals").iterdir())


def test_the_answer_to_the_last_row_in_sight_is_in_sight(add, show):
    for number in range(20):
        add(f"Write to user{number}@mail.org")
    browser = show("pn.TraceBrowser(ws)")
    button(row(browser, "user0@"), "promote").click()
    expect(button(browser, "promote anyway")).to_be_in_viewport()


def test_each_row_keeps_its_edits(ws, add, show):
    add("first"), add("second"), add("third")
    browser = show("pn.TraceBrowser(ws)")
    for prompt in ("first", "second"):
        open_row(browser, prompt)
        button(browser, "Edit the case first").click()
        browser.get_by_label("Name", exact=True).fill(f"my {prompt}")
    button(browser, "+ $29").click()
    button(browser, "Close").click()
    for prompt in ("first", "second"):
        button(row(browser, prompt), "promote").click()
        expect(row(browser, prompt)).to_contain_text("In suite")
    cases = ws.cases("recorded")
    assert list(cases.name) == ["my first", "my second"] and cases.contains[1] == ["$29"]


def test_personal_data_takes_a_separate_choice(ws, add, show):
    add("plain"), add("My phone is +1 415 555 2671"), add("Write to ana@mail.org")
    browser = show("pn.TraceBrowser(ws)")
    double_click(button(row(browser, "Write to"), "promote"))
    keys(browser, "Enter", "Space")
    browser.get_by_label("Select the page").check()
    double_click(button(browser, "promote 3"))
    button(browser, "promote 2").click()
    settled(browser)
    expect(browser).to_contain_text("2 cases not saved")
    assert prompts(ws) == ["plain"]
    button(row(browser, "Write to"), "promote anyway").click()
    button(browser, "Redact and promote 1").click()
    expect(row(browser, "My phone")).to_contain_text("In suite")
    assert prompts(ws)[1] == "Write to ana@mail.org" and "415 555 2671" not in prompts(ws)[2]


def test_a_failure_becomes_a_test_and_a_kind_is_corrected(ws, add_refund, write, saved, show):
    add_refund(7, amount=200)
    broken = write("[{,", "broken.json")
    browser = show("pn.TraceBrowser(ws)")
    expect(browser).to_contain_text("look unpromoted")
    broken.unlink()
    button(browser, "Bad").click()
    expect(browser).not_to_contain_text("look unpromoted")
    browser.get_by_text("Tool kinds").click()
    button(browser.get_by_role("group", name="The kind of get_order"), "action").click()
    expect(browser.locator(".pn-action")).to_have_count(2)
    button(browser, "write what should have happened").click()
    actions = browser.get_by_label("should have taken")
    expect(actions).to_be_focused()
    actions.fill(actions.input_value().replace("200", "20"))
    button(browser, "Save this case").click()
    expect(browser).to_contain_text("does get_order, refund and no other action")
    assert saved("recorded")[0]["expect"]["actions"][1]["args"]["amount"] == 20


def test_the_editor_saves_what_is_typed_and_does_each_thing_once(ws, write, saved, show, notebook):
    write([{"prompt": f"case {n}"} for n in range(3)]), write([], "a.json"), write([], "b.json")
    editor = show("pn.SuiteEditor(ws, 's')")
    open_row(editor, "case 0")
    editor.get_by_label("Suite to move to").select_option("b")
    with notebook.busy():
        editor.get_by_label("The reply must say").press_sequentially("while busy")
        button(editor, "Save").click()
        editor.get_by_label("The reply must not say").press_sequentially("afterwards")
    expect(editor).to_contain_text("Saved “case 0”")
    assert saved()[0]["expect"] == {"contains": ["while busy"]}
    expect(editor).to_contain_text("Not saved yet")
    expect(editor.get_by_label("The reply must not say")).to_have_value("afterwards")
    double_click(button(editor, "Save"))
    double_click(button(editor, "Move to"))
    open_row(editor, "case 1")
    double_click(button(editor, "Delete"))
    assert (prompts(ws, "s"), prompts(ws, "a"), prompts(ws, "b")) == (["case 2"], [], ["case 0"])
    expect(editor.get_by_role("alert")).to_have_count(0)

    editor.get_by_label("Suite", exact=True).select_option("b")
    expect(editor).to_contain_text("in suite 's'")
    for _ in range(4):
        double_click(button(editor, "Undo"))
    expect(button(editor, "Undo")).to_be_disabled()
    assert saved() == [{"prompt": f"case {n}"} for n in range(3)]


def test_the_editors_answers_are_in_sight_and_never_stale(write, server, show):
    server.answer = lambda body: say("yes")
    write([{"prompt": f"case {n}."} | YES for n in range(20)])
    editor = show("pn.SuiteEditor(ws, 's', models=model)")
    open_row(editor, "case 19.")
    button(editor, "Try this case").click()
    expect(editor.locator(".pn-tried .pn-good")).to_be_in_viewport()
    editor.get_by_label("must match").fill("(")
    button(editor, "Save").click()
    expect(editor.get_by_text("Not saved: ")).to_be_in_viewport()
    editor.get_by_label("must match").fill("y")
    expect(editor).not_to_contain_text("Not saved: ")
    expect(editor.locator(".pn-tried")).to_have_text("The case has changed since it was tried. Try it again.")


def test_a_run_is_always_on_show_and_stops_behind_a_running_cell(ws, write, server, show, notebook):
    server.answer = lambda body: say("yes") if prompt_of(body) == "quick" else server.closing.wait() and None
    write([{"prompt": "quick"} | YES, {"prompt": "hang"} | YES])
    panel = show("pn.RunPanel(ws, models=model)")
    double_click(button(panel, "Run"))
    expect(panel).to_contain_text("1 of 2 done")
    until(lambda: len(server.requests) == 2)
    panel = show("pn.RunPanel(ws, models=model)")  # the cell is run again
    expect(panel).to_contain_text("A run is still going")
    with notebook.busy():
        expect(panel).to_contain_text("The kernel is busy")
        button(panel, "Stop").click()
        expect(panel).to_contain_text("1 of 2 passed, 1 not run")
    assert len(ws.runs()) == 1

    button(panel, "Resume").click()
    until(lambda: len(server.requests) == 3)
    notebook.run(2, "print(list(shown.wait().status))")
    expect(panel).to_contain_text("The kernel is busy")
    button(panel, "Stop").click()
    expect(notebook.page.locator(".jp-OutputArea").last).to_contain_text("['passed', 'cancelled']")


def test_a_cell_tells_the_truth_and_an_accept_stays_undoable(ws, add, server, show):
    ws.promote(add("Price?"), "s", contains="$29", tools=[])
    before, answers = (ws.home / "evals/s.json").read_bytes(), iter([say("$29"), None, say("$29")])
    opened = threading.Event()
    server.answer = lambda body: next(answers, say("It is $35.")) or (opened.wait() and fail(400, "no good"))
    panel = show("pn.RunPanel(ws, agent=pn.Agent('a', model=model), repeats=3, concurrency=1)")
    button(panel, "Run").click()
    button(panel, "… 1/3").click()
    expect(panel.locator(".pn-verdicts")).to_contain_text("says “$29”")
    opened.set()
    expect(button(panel, "✗ 2/3 passed, 1 error")).to_be_visible()
    expect(panel.locator(".pn-verdicts")).to_contain_text("no good")

    button(panel, "Run").click()
    ended(panel, "3 of 3 done · 0 passed")
    button(panel, "✗ 0/3").click()
    double_click(button(panel, "Accept the new behaviour"))
    expect(panel.get_by_text("It counts from the next run")).to_be_in_viewport()
    button(panel, "Run").click()
    ended(panel, "3 of 3 done · 3 passed")
    button(panel, "✓ 3/3").click()
    expect(panel.locator(".pn-side").first).to_contain_text("It is $35.")
    expect(panel.locator(".pn-side").first).not_to_contain_text("read_file")
    panel.get_by_label("Compare with").select_option(index=1)
    expect(panel).to_contain_text("Against the other run: 1 edited")
    button(panel, "Undo").click()
    expect(button(panel, "Undo")).to_have_count(0)
    assert (ws.home / "evals/s.json").read_bytes() == before


@pytest.mark.parametrize("typed", ['{"equals": 42}', '{"contains": ["refund", 42]}'])
def test_undo_restores_exactly_what_was_there(write, show, typed):
    path = write([{"prompt": f"case {n}"} for n in range(3)])
    before = path.read_bytes()
    editor = show("pn.SuiteEditor(ws, 's')")
    open_row(editor, "case 1")
    editor.get_by_label("Other checks").fill(typed)
    editor.get_by_label("Name", exact=True).press("Enter")  # it saves, though the form holds other forms
    expect(editor).to_contain_text("✓ Saved.")
    assert "42" in path.read_text()
    button(editor, "Undo").click()
    expect(editor).to_contain_text("Undone")
    assert path.read_bytes() == before


def test_a_resumed_run_runs_what_the_page_shows(ws, add_refund, write, show, tmp_path):
    ws.promote(add_refund(7), "s")
    write([*json.loads((ws.home / "evals/s.json").read_bytes()), {"prompt": "quick"} | YES])
    done, broken = tmp_path / "refunded", tmp_path / "broken"
    broken.touch()
    code = f"""None
@pn.tool
def refund(order, amount):
    pathlib.Path({str(done)!r}).touch()
def agent(prompt, history):
    if prompt != "quick" and pathlib.Path({str(broken)!r}).exists():
        raise RuntimeError("down")
    return str(refund(order=7, amount=20)) if history else "yes. Shall I refund it?"
shown = pn.RunPanel(ws, agent=pn.FunctionAgent(agent, tools=[refund]))"""
    panel = show(code)
    choice = panel.get_by_label("Tool results")
    for mode, errors in (("live", 1), ("recorded", 2)):
        choice.select_option(mode)
        button(panel, "Run").click()
        until(lambda errors=errors: ws.runs().query("cancelled == 0").errors.sum() == errors)
        settled(panel)
        ended(panel, "1 errored")
    broken.unlink()
    choice.select_option("live")
    button(panel, "Resume").click()
    ended(panel, "2 of 2 done · 2 passed")
    expect(panel).to_contain_text("Nothing shows whether agent has changed")
    expect(choice).to_have_value("recorded")

    panel.get_by_label("Showing").select_option(index=1)  # the live one
    button(panel, "Resume").click()
    expect(panel.get_by_role("alert")).to_contain_text("This run was “live")
    assert not done.exists()


def test_a_trial_offers_no_resume(ws, write, server, show):
    server.answer = lambda body: fail(400, "no good")
    write([{"prompt": "q"} | YES])
    editor = show("pn.SuiteEditor(ws, 's', models=model)")
    open_row(editor, "q")
    button(editor, "Try this case").click()
    expect(editor).to_contain_text("no good")
    panel = show("pn.RunPanel(ws, models=model)")
    expect(panel).to_contain_text("A trial in s")
    expect(button(panel, "Resume")).to_have_count(0)
    button(panel, "Open").click()
    expect(panel).to_contain_text("1 errored")
    expect(button(panel, "Resume")).to_have_count(0)


def test_a_failures_form_never_saves_the_bad_actions_or_ticks_a_misspelling(ws, add_refund, show):
    ws.label(add_refund(7, amount=200), "bad")
    browser = show("pn.TraceBrowser(ws)")
    button(browser, "write what should have happened").click()
    button(browser, "Close").click()
    browser.get_by_text("Tool kinds").click()
    button(browser.get_by_role("group", name="The kind of get_order"), "action").click()
    expect(browser.locator(".pn-action")).to_have_count(2)
    expect(button(browser, "promote")).to_be_disabled()
    browser.get_by_label("Select the page").check()
    button(browser, "promote 1").click()
    expect(browser.get_by_role("alert")).to_contain_text("labelled bad")
    assert not prompts(ws)

    button(browser, "write what should have happened").click()
    actions, verdict = browser.get_by_label("should have taken"), browser.locator(".pn-drawer .pn-verdicts")
    right = actions.input_value().replace("200", "20")
    for name, slip in (("refund", "refnd"), ("amount", "amout")):
        actions.fill(right.replace(name, slip))
        expect(verdict).to_contain_text(re.compile(f"Did you mean .?{name}"))
        expect(verdict.locator(".pn-good")).to_have_count(0)
    actions.fill(right)
    expect(verdict.locator(".pn-good")).to_contain_text("as it should")


def test_a_colleagues_label_is_theirs_and_no_newer_note_is_overwritten(ws, add, show):
    whole = ws.trace(add("Price?")).conversation
    ws.label(whole, "good", "mine")
    ws.label(whole, "bad", "hers", by="ana")

    def labels():
        return {
            each.by == "ana": (each.label, each.note, each.tags)
            for each in ws.labels(every=True).itertuples()
        }

    browser = show("pn.TraceBrowser(ws)")
    note = browser.get_by_label("Note", exact=True)
    expect(row(browser, "Price?")).to_contain_text("bad · ana")
    expect(button(browser, "Good")).to_have_attribute("aria-pressed", "true")
    expect(browser).to_contain_text("Labelled bad by ana: hers")
    browser.get_by_label("Tags").press_sequentially("money, slow", delay=60)
    until(lambda: labels()[False] == ("good", "mine", ["money", "slow"]))

    ws.label(whole, "good", "newer")
    button(browser, "Bad").click()
    settled(browser)
    expect(note).to_have_value("newer")
    ws.label(whole, "bad", "newest")
    note.fill("newer, and more")
    expect(browser).to_contain_text("became “newest”")
    assert labels()[False][:2] == ("bad", "newest")
    button(browser, "Save what is typed here").click()
    button(browser, "Clear the label").click()
    until(lambda: labels()[False][0] != "bad")
    assert labels()[False][1] == "newer, and more" and labels()[True] == ("bad", "hers", [])


def test_variants_meet_a_plain_baseline_and_refresh_leaves_nothing_old(ws, write, show):
    write([{"prompt": "q"} | YES])
    baseline = ws.run("s", agent=lambda prompt: "yes", progress=False).run_id[0]
    panel = show("pn.RunPanel(ws, agents={'v1': lambda prompt: 'yes', 'v2': lambda prompt: 'no'})")
    button(panel, "Run").click()
    ended(panel, "2 of 2 done")
    panel.get_by_label("Compare with").select_option(baseline)
    expect(panel.locator(".pn-cell")).to_have_text(["✓", "✗ regressed"])
    ws.delete_run(baseline)
    button(panel, "Refresh").click()
    expect(panel.locator(".pn-cell")).to_have_text(["✓", "✗"])
    ws.delete_run(ws.runs().run_id[0])
    button(panel, "Refresh").click()
    expect(panel).to_contain_text("No results yet")


def test_a_bulk_refusal_gives_each_rows_own_reason(ws, add, show):
    add("crashed", error="HTTP 500"), add("cut", prompt_clipped=True), add("fine")
    ws.label([add("wrong one"), add("wrong two")], "bad")
    browser = show("pn.TraceBrowser(ws)")
    browser.get_by_label("Select the page").check()
    button(browser, "promote 5").click()
    reasons = ("“crashed”.*HTTP 500", "“cut”.*clipped", "“wrong two”, “wrong one”.*labelled bad")
    for reason in reasons:
        expect(browser.get_by_role("alert").locator(".pn-bad", has_text=re.compile(reason))).to_have_count(1)
    expect(browser).not_to_contain_text("Correct the actions")
    assert prompts(ws) == ["fine"]


def test_search_finds_what_was_typed_and_a_key_changes_no_filter(ws, add, show):
    add("It costs $50", session="desk-4471", model="gpt-nano"), add("It takes 50 days")
    said = (f"Turn {n}" + " about a walrus" * (n == 140) for n in range(150))
    ws._home.traces.add(pn.Trace(prompt=prompt, reply="So.", session="long") for prompt in said)
    browser = show("pn.TraceBrowser(ws)")
    search, listed = browser.get_by_label("Search", exact=True), browser.locator(".pn-row")
    for words in ("desk-4471", "gpt-nano", "$50"):
        search.fill("walrus")
        expect(browser.locator("mark.pn-here")).to_have_text("walrus")
        expect(browser.locator("mark.pn-here")).to_be_in_viewport()
        search.fill(words)
        expect(listed).to_have_text([re.compile("It costs")])
    choice = browser.get_by_label("Label", exact=True)
    settled(browser)
    choice.focus()
    keys(browser, "u", "g")
    expect(listed).to_contain_text("✓ good")
    expect(choice).to_have_value("")


def test_a_trace_has_a_raw_view_and_a_cross_opens_at_the_argument(ws, add, show):
    padding = {f"field_{n}": n for n in range(30)}
    steps = [Step("tool", "send_note", "sent", {"to": n}) for n in range(6)]
    trace = add("Refund it.", steps=[*steps, Step("tool", "refund", "done", padding | {"sum.net": 20})])
    ws.promote(trace, "s", actions=True)
    browser = show("pn.TraceBrowser(ws)")
    reader = browser.get_by_role("region", name="Reader")
    reader.focus()
    keys(browser, "v")
    expect(reader).to_contain_text('"steps": [')
    assert json.loads(reader.inner_text()) == ws.trace(trace).to_dict()

    code = f"""None
calls = [("send_note", {{"to": n}}) for n in range(6)] + [("refund", {padding} | {{"sum.net": 200}})]
from pepe_nb.traces.step import Step
steps = [Step("tool", name, "done", args) for name, args in calls]
shown = pn.RunPanel(ws, agent=lambda prompt: pn.Trace(reply="Done.", steps=steps), tool_results="live")"""
    panel = show(code)
    button(panel, "Run").click()
    ended(panel, "1 of 1 done")
    button(panel, "✗").click()
    expect(panel.locator(".pn-wrong")).to_have_text("sum.net: 200✗ expected 20")
    expect(panel.locator(".pn-wrong")).to_be_in_viewport(ratio=1)
    expect(panel.locator(".pn-side").first.locator("code", has_text="refund")).to_be_in_viewport()


def test_the_dashboard_has_fields_for_columns_and_a_key_and_keeps_a_model(
    ws, server, show, notebook, tmp_path
):
    (log := tmp_path / "log.csv").write_text("Asked,Bot said\nWhat is Pro?,Pro costs $29.\n")
    server.answer = lambda body: say("It is $29.")
    code = f"""None
import os
from pepe_nb.widgets.dashboard import Dashboard
os.environ["OPENAI_BASE_URL"] = {server.url!r}
shown = Dashboard(ws, {{}})"""
    page = show(code)
    page.get_by_label("Upload a log").set_input_files(log)
    page.get_by_label("Prompt column").fill("Asked")
    page.get_by_label("Reply column").fill("Bot said")
    button(page, "Read log.csv again").click()
    button(page, "promote").click()
    expect(page.get_by_text("In suite")).to_be_visible()

    page.get_by_role("tab", name="Replay").click()
    page.get_by_label("API key").fill("typed-key-123")
    page.get_by_label("Another model").fill("openai:small")
    button(page, "Add").click()
    expect(page.get_by_label("API key")).to_have_value("")
    page.get_by_role("tab", name="Edit").click()
    open_row(page, "What is Pro?")
    button(page, "Try this case").click()
    expect(page.locator(".pn-tried .pn-good")).to_be_visible()
    assert server.heads[0][1]["authorization"] == "Bearer typed-key-123"
    assert not any(b"typed-key" in path.read_bytes() for path in ws.home.rglob("*") if path.is_file())
    panel = show("pn.RunPanel(ws)")
    expect(panel.get_by_label("openai:small")).to_be_checked()


def test_a_growing_topic_with_no_case_leads_to_its_conversations_and_a_case(ws, month, show):
    browser = show("pn.TraceBrowser(ws)")
    button(browser, "Topics").click()
    first = browser.locator("tr[data-id]").first
    expect(first).to_contain_text(re.compile("coupon.*growing.*✗ none", re.S))
    first.click()
    expect(browser.locator(".pn-count")).to_have_text("20 conversations")
    button(row(browser, "coupon").first, "promote").click()
    expect(browser).to_contain_text("In suite")
    button(browser, "Topics").click()
    expect(browser.locator("tr", has_text="discount")).to_contain_text("✓ 1")


def test_nothing_is_off_a_phones_screen(ws, month, add_refund, phone, show):
    ws.promote(add_refund(7), "s")
    ws.label([add_refund(n, amount=200) for n in range(10, 14)], "bad")
    ws.label([add_refund(n, agent="other") for n in range(20, 24)], "good")
    outside = """widget => [...widget.querySelectorAll("button, input, select, td, .pn-score")]
        .filter(part => part.getBoundingClientRect().right > widget.getBoundingClientRect().right)
        .map(part => part.outerHTML)"""
    browser = show("pn.TraceBrowser(ws)")
    for tab in ("Turns", "Topics", "Coverage", "Patterns", "Tools"):
        button(browser, tab).click()
        settled(browser)
        assert not browser.evaluate(outside)
    agent = "pn.FunctionAgent(lambda prompt, history: 'No.', tools=[])"
    panel = show(f"pn.RunPanel(ws, agents=dict.fromkeys(['one', 'two', 'three', 'four', 'five'], {agent}))")
    button(panel, "Run").click()
    ended(panel, "5 of 5 done")
    button(panel, "✗").click()
    expect(panel.locator(".pn-sides").first).to_be_visible()
    assert not panel.evaluate(outside)


@pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
def test_each_fits_a_narrow_dark_window(ws, add_refund, show, notebook):
    ws.promote(add_refund(7), "s")
    page = notebook.page
    command(page, "apputils:change-theme", theme="JupyterLab Dark")
    page.set_viewport_size({"width": 560, "height": 900})
    try:
        for line in ("pn.TraceBrowser(ws)", "pn.SuiteEditor(ws)", "pn.RunPanel(ws, agent=lambda history: 1)"):
            widget = show(line)
            expect(widget).to_have_css("color", "rgb(255, 255, 255)")
            expect(widget).to_have_css("background-color", "rgb(17, 17, 17)")
            assert widget.evaluate("box => box.clientWidth < 560 && box.scrollWidth <= box.clientWidth")
    finally:
        page.set_viewport_size({"width": 1280, "height": 900})


def test_a_restarted_kernel_is_noticed(add, show, notebook):
    add("Hello")
    browser = show("pn.TraceBrowser(ws)")
    notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(browser).to_contain_text("The kernel has stopped")
    notebook.run(0, notebook.sources()[0])
