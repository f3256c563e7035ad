import json
import shutil
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest
from support.widgets import buttons, control, live_widgets, markup, parts, press, row, rows, text

import pepe_nb as pn
from pepe_nb.home import Home
from pepe_nb.traces.step import Step


def prompts(ws, suite="recorded"):
    return list(ws.cases(suite).prompt)


def view(browser, name):
    next(part for part in parts(browser) if name in getattr(part, "options", ())).value = name


def test_one_click_writes_the_case_that_promote_does(ws, add):
    trace = add("What does Pro cost?")
    browser = pn.TraceBrowser(ws)
    [button] = buttons(browser, "promote")
    assert button.tooltip == "✓ This went right"
    button.click()
    button.click()
    assert "In suite “recorded”, asserting: calls read_file" in text(row(browser, "Pro cost"))
    assert button.disabled
    assert browser.promoted[["suite", "from_trace"]].values.tolist() == [["recorded", trace]]
    ws.promote(trace, "other")
    assert (ws.home / "evals/recorded.json").read_bytes() == (ws.home / "evals/other.json").read_bytes()
    assert "In suite “other”" in text(pn.TraceBrowser(ws))


def test_undo_leaves_other_cases_and_no_empty_file(ws, add):
    add("first"), add("second")
    browser = pn.TraceBrowser(ws)
    for prompt in ("first", "second"):
        press(row(browser, prompt), "promote")
    press(row(browser, "first"), "Undo")
    assert prompts(ws) == list(browser.promoted.prompt) == ["second"]
    press(row(browser, "second"), "Undo")
    assert not (ws.home / "evals/recorded.json").exists()


def test_undo_keeps_a_case_that_was_edited_since(ws, add):
    add("first")
    browser = pn.TraceBrowser(ws)
    press(browser, "promote")
    ws.save_cases("recorded", ws.cases("recorded").assign(name="mine"))
    press(browser, "Undo")
    assert list(ws.cases("recorded").name) == ["mine"]
    assert "Not undone" in text(row(browser, "first"))


def test_a_failed_run_has_a_disabled_button_that_says_why(ws, add):
    add("broken", error="HTTP 500")
    browser = pn.TraceBrowser(ws)
    [button] = buttons(browser, "promote")
    assert button.disabled and "HTTP 500" in button.tooltip and "HTTP 500" in text(browser)
    button.click()
    assert not (ws.home / "evals").exists()


def test_errors_and_warnings_show_in_the_row(ws, add):
    add("Hello", steps=[])
    path = ws.home / "evals/recorded.json"
    path.parent.mkdir()
    path.write_text("[{,")
    browser = pn.TraceBrowser(ws)
    press(browser, "promote")
    assert "line 1" in text(row(browser, "Hello")) and path.read_text() == "[{,"
    path.unlink()
    press(browser, "promote")
    assert "asserts nothing" in text(row(browser, "Hello")) and "line 1" not in text(browser)


def test_a_new_suite_needs_a_good_name(ws, add):
    add("Hello")
    browser = pn.TraceBrowser(ws)
    control(browser, "Into suite").value = ""
    press(browser, "promote")
    assert "Type a name" in text(browser)
    control(browser, "Name of the new suite").value = "../out"
    press(browser, "promote")
    assert "can't be a suite name" in text(browser)
    control(browser, "Name of the new suite").value = "billing "
    press(browser, "promote")
    assert prompts(ws, "billing") == ["Hello"] and control(browser, "Into suite").value == "billing"


def test_private_data_is_pointed_out_before_it_is_written(ws, add):
    add("Write to ana@example.com")
    browser = pn.TraceBrowser(ws)
    for answer in ("Cancel", "promote anyway"):
        press(browser, "promote")
        assert "an e-mail address" in text(browser) and not (ws.home / "evals").exists()
        press(browser, answer)
    assert prompts(ws) == ["Write to ana@example.com"]


def test_several_are_promoted_and_undone_together(ws, add):
    for prompt in ("one", "mail ana@example.com", "three", "four"):
        add(prompt)
    add("failed", error="no")
    browser = pn.TraceBrowser(ws, page_size=3)
    press(browser, "Next")
    control(browser, "Select the page").value = True
    press(browser, "Previous")
    control(browser, "Select the page").value = True
    assert list(browser.selected.prompt) == ["four", "three", "mail ana@example.com", "one"]
    press(browser, "promote 4")
    assert sorted(prompts(ws)) == ["four", "one", "three"]
    assert "an e-mail address" in text(browser)  # though its row is on another page
    press(browser, "promote 1 anyway")
    assert len(prompts(ws)) == 4 and browser.selected.empty
    press(browser, "Undo")
    assert not (ws.home / "evals/recorded.json").exists()


def test_the_editor_previews_exactly_what_it_writes(ws, add):
    add("Price?", steps=[Step("tool", "list_dir", "prices.md"), Step("tool", "read_file", "Pro: $29")])
    browser = pn.TraceBrowser(ws)
    press(browser, "▸")
    assert "→ Pro: $29" in text(browser)
    control(browser, "Edit the case first").value = True
    control(browser, "Name").value = "price"
    control(browser, "list_dir").value = False
    control(browser, "The reply must say").value = "euros"
    assert 'The recorded run fails: reply is missing "euros"' in text(browser)
    control(browser, "The reply must say").value = ""
    press(browser, "29")
    shown = text(browser)
    assert "The recorded run passes" in shown
    press(browser, "Save this case")
    [case] = json.loads((ws.home / "evals/recorded.json").read_text())
    assert (case["name"], case["expect"]["tool_called"]) == ("price", ["read_file"])
    assert "29" in case["expect"]["contains"][0]
    assert " ".join(json.dumps(case, indent=2).split()) in shown


def test_a_clipped_prompt_can_be_typed_in(ws, add):
    add("The start", prompt_clipped=True)
    browser = pn.TraceBrowser(ws)
    assert buttons(browser, "promote")[0].disabled
    press(browser, "▸")
    control(browser, "Edit the case first").value = True
    control(browser, "Whole prompt").value = "The start, and the rest"
    press(browser, "Save this case")
    assert prompts(ws) == ["The start, and the rest"]


@pytest.mark.parametrize(
    ("label", "value", "expected"),
    [
        ("Search", "GRÖSSE", ["Größe"]),
        ("Search", "%", []),
        ("Agent", "sales", ["Größe"]),
        ("Source", "web", ["plain"]),
        ("Source", "eval", ["replay"]),
        ("Tool", "bash", ["plain"]),
        ("Outcome", "error", ["failed"]),
        ("From", date(2026, 3, 2), []),
        ("To", date(2026, 3, 1), ["failed", "plain", "Größe"]),
        ("Eval replays", True, ["replay", "failed", "plain", "Größe"]),
    ],
)
def test_filters(ws, add, label, value, expected):
    add("Größe", agent="sales")
    add("plain", source="web", steps=[Step("tool", "bash")])
    add("failed", error="no")
    add("replay", source="eval")
    browser = pn.TraceBrowser(ws)
    control(browser, label).value = value
    assert list(browser.traces.prompt) == expected and len(rows(browser)) == len(expected)
    if not expected:
        press(browser, "Clear the filters")
        assert len(rows(browser)) == 3


def test_promoting_skips_no_row_of_those_not_yet_promoted(ws, add):
    for number in range(4):
        add(f"q{number}")
    browser = pn.TraceBrowser(ws, page_size=2)
    control(browser, "Not yet promoted").value = True
    press(row(browser, "q3"), "promote")
    assert "In suite" in text(row(browser, "q3"))
    press(browser, "Next")
    assert "q1" in text(browser) and "q0" in text(browser)
    press(browser, "Refresh")
    assert list(browser.traces.prompt) == ["q2", "q1", "q0"]


def test_a_frame_keeps_its_rows_and_order(ws, add):
    for prompt in "abc":
        add(prompt)
    frame = ws.traces().sort_values("prompt").head(2)
    assert list(pn.TraceBrowser(ws, frame).traces.prompt) == ["a", "b"]
    assert "No traces in this frame" in text(pn.TraceBrowser(ws, frame.head(0)))
    with pytest.raises(pn.PepeError, match="Pass their workspace"):
        pn.TraceBrowser(frame)
    with pytest.raises(pn.PepeError, match="id column"):
        pn.TraceBrowser(ws, frame[["prompt"]])


def test_suggestions_and_coverage(ws, add):
    ws.promote(add("What does Pro cost?"))
    add("Where is my parcel?", steps=[Step("tool", "find_order", "shipped")])
    browser = pn.TraceBrowser(ws)
    view(browser, "Coverage")
    assert "50% of traffic is in a group that has a case" in text(browser)
    view(browser, "Suggested")
    assert "has no case" in text(row(browser, "parcel")) and len(rows(browser)) == 1
    press(browser, "promote")
    view(browser, "Coverage")
    assert "100% of traffic" in text(browser)


def test_an_empty_home_says_what_to_do_and_stays_empty(ws, add):
    browser = pn.TraceBrowser(ws)
    assert "ws.import_traces" in text(browser) and not ws.home.exists()
    assert browser.selected.empty and browser.promoted.empty
    add("new")
    press(browser, "Refresh")
    assert len(rows(browser)) == 1


def test_text_stays_text(ws, add):
    bad = "<img src=x onerror=alert(1)>"
    add(bad, agent=bad, reply=bad, steps=[Step("tool", bad, bad)])
    add("other", outcome=bad)
    browser = pn.TraceBrowser(ws)
    press(row(browser, "2026-03-01 00:00"), "▸")
    control(browser, "Edit the case first").value = True
    pages = [markup(browser)]
    press(browser, "Save this case")
    pages += [markup(browser), browser._repr_mimebundle_()["text/html"]]
    view(browser, "Coverage")
    assert all("<img" not in page and "&lt;img" in page for page in [*pages, markup(browser)])


def test_browsing_makes_no_widgets_and_closing_frees_them(ws, add):
    for number in range(12):
        add(f"q{number}")
    at_first = live_widgets()
    browser = pn.TraceBrowser(ws, page_size=3)
    made = live_widgets()
    for _ in range(3):
        press(browser, "▸")
        press(browser, "promote")
        press(browser, "Next")
    control(browser, "Search").value = "q1"
    view(browser, "Suggested")
    assert live_widgets() == made
    browser.close()
    assert live_widgets() == at_first


def test_one_unreadable_trace_hides_no_other(ws, add):
    broken, _ = add("broken"), add("fine")
    with closing(sqlite3.connect(ws.home / "pepe_nb/store.db")) as db, db:
        db.execute("UPDATE trace_details SET data = '{' WHERE id = ?", (broken,))
    browser = pn.TraceBrowser(ws)
    assert "unreadable" in text(row(browser, "broken"))
    press(row(browser, "fine"), "promote")
    assert prompts(ws) == ["fine"]


def test_every_trace_of_a_pepe_home_opens(tmp_path):
    home = shutil.copytree(Path(__file__).parents[1] / "data" / "pepe_home", tmp_path / "pepe")
    browser = pn.TraceBrowser(pn.Workspace(home), page_size=50)
    assert len(rows(browser)) > 20
    for line, key in zip(rows(browser), browser.traces.id, strict=True):
        press(line, "▸")
        assert key in text(line)


def test_a_trace_stored_half_exported_is_completed_later(ws):
    traces = Home(ws.home).traces
    half = pn.Trace(id="t1", prompt="Hi", tools=["a"])
    whole = pn.Trace(id="t1", prompt="Hi", tools=["a", "b"], reply="Done.")
    assert traces.add([half, whole, half]) == [True, False, False]
    assert ws.trace("t1") == whole and list(ws.traces().reply) == ["Done."]
