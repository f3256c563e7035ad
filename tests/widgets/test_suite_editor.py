import json

import pytest
from support.model_server import say
from support.widgets import buttons, control, markup, press, row, rows, text, until

import pepe_nb as pn
from pepe_nb.suites.fields import from_fields, to_fields

CASES = [
    {"name": "alpha", "prompt": "A?", "expect": {"contains": "yes"}, "owner": "ana", "agent": None},
    {"name": "beta", "prompt": "B?", "expect": {"tool_called": ["read_file"], "max_tool_calls": 2}},
    {"name": "gamma", "prompt": "C?", "expect": {}},
]


@pytest.fixture
def path(ws):
    path = ws.home / "evals" / "support.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(CASES))
    return path


def saved(path):
    return json.loads(path.read_text())


def names(path):
    return [case["name"] for case in saved(path)]


def test_an_edit_changes_its_field_alone(ws, path):
    editor = pn.SuiteEditor(ws, "support")
    press(row(editor, "alpha"), "▸")
    assert buttons(editor, "Save")[0].disabled
    control(editor, "The reply must not say").value = " sorry \n\nno access"
    press(editor, "Save")
    expect = {"contains": "yes", "not_contains": ["sorry", "no access"]}
    assert saved(path) == [CASES[0] | {"expect": expect}, *CASES[1:]]
    assert editor.cases.not_contains[0] == ["sorry", "no access"]


def test_every_change_can_be_undone(ws, path):
    editor = pn.SuiteEditor(ws, "support")
    press(editor, "Add a case")
    control(editor, "Prompt").value = "D?"
    control(editor, "Name").value = "delta"
    press(editor, "Save")
    press(row(editor, "delta"), "↑")
    assert names(path) == ["alpha", "beta", "delta", "gamma"]
    press(row(editor, "alpha"), "▸")
    press(editor, "Delete")
    press(row(editor, "beta"), "▸")
    control(editor, "Name of the new suite").value = "tools"
    press(editor, "Move to")
    assert names(path) == ["delta", "gamma"] and saved(path.with_stem("tools")) == [CASES[1]]
    for _ in range(4):
        press(editor, "Undo")
    assert saved(path) == CASES and not path.with_stem("tools").exists()
    assert buttons(editor, "Undo")[0].disabled


@pytest.mark.parametrize(
    ("label", "typed", "complaint"),
    [
        ("Prompt", "  ", '"prompt" is missing'),
        ("The reply must match", "(", "invalid regex"),
        ("Other checks", '{"max_tool_call": 1}', "Did you mean 'max_tool_calls'"),
        ("Other checks", '{"max_tool_calls": 1,}', "trailing comma"),
        ("Other checks", "[1]", "JSON object"),
        ("Other checks", '{"contains": ["no"]}', "Keep one"),
    ],
)
def test_a_mistake_shows_as_it_is_typed(ws, path, label, typed, complaint):
    editor = pn.SuiteEditor(ws, "support")
    press(editor, "▸")
    control(editor, label).value = typed
    [save] = buttons(editor, "Save")
    assert complaint in text(editor) and save.disabled
    save.click()
    assert saved(path) == CASES


@pytest.mark.parametrize(
    "expect",
    [
        {"contains": ["two\nlines", " padded "], "matches": "a\nb"},
        {"contains": "one", "not_contains": [], "tool_called": None},
        {"matches": " spaced ", "judge": "Is polite."},
    ],
)
def test_checks_that_fit_no_field_survive_an_edit(expect):
    case = {"prompt": "Hi\r\nthere", "expect": expect}
    edited = from_fields(to_fields(case) | {"tool_not_called": "bash"}, case)
    assert edited == case | {"expect": expect | {"tool_not_called": ["bash"]}}


def test_a_file_changed_on_disk_is_not_overwritten_and_the_draft_is_kept(ws, path):
    editor = pn.SuiteEditor(ws, "support")
    press(row(editor, "beta"), "▸")
    control(editor, "Name").value = "mine"
    path.write_text(json.dumps(CASES[1:]))
    for button in ("Save", "Delete", "↓"):
        press(editor, button)
        assert "changed on disk" in text(editor) and saved(path) == CASES[1:]
    press(editor, "Reload")
    press(editor, "Save")
    assert names(path) == ["mine", "gamma"]
    path.write_text("[]")
    press(editor, "Undo")
    assert saved(path) == []


def test_a_draft_of_a_case_that_changed_is_added_beside_it(ws, path):
    editor = pn.SuiteEditor(ws, "support")
    press(editor, "▸")
    control(editor, "Name").value = "mine"
    path.write_text(json.dumps([CASES[0] | {"name": "theirs"}]))
    press(editor, "Reload")
    press(editor, "Save")
    assert names(path) == ["theirs", "mine"]


def test_unsaved_typing_is_not_dropped_by_a_stray_click(ws, path):
    editor = pn.SuiteEditor(ws, "support")
    press(editor, "▸")
    control(editor, "Name").value = "mine"
    press(row(editor, "gamma"), "▸")
    control(editor, "Suite").value = "smoke"
    assert (control(editor, "Name").value, control(editor, "Suite").value) == ("mine", "support")
    press(editor, "Discard")
    control(editor, "Suite").value = "smoke"
    assert set(editor.cases.suite) == {"smoke"}


def test_a_broken_file_is_explained_and_left(ws, path):
    path.write_text('[{"prompt": "x"},]')
    editor = pn.SuiteEditor(ws, "support")
    assert "trailing comma" in text(editor) and buttons(editor, "Add a case")[0].disabled
    path.write_text(json.dumps(CASES))
    press(editor, "Reload")
    assert len(rows(editor)) == 3


def test_editing_a_bundled_suite_copies_it(ws):
    editor = pn.SuiteEditor(ws, "smoke")
    before = list(editor.cases.name)
    press(editor, "↓")
    assert names(ws.home / "evals/smoke.json") == [before[1], before[0], *before[2:]]
    press(editor, "Undo")
    assert not (ws.home / "evals/smoke.json").exists() and list(editor.cases.name) == before


def test_trying_runs_the_draft_and_saves_nothing(ws, path, server):
    server.answer = lambda body: say("<b>no</b>")
    editor = pn.SuiteEditor(ws, "support", models=[server.model()])
    press(editor, "▸")
    control(editor, "Prompt").value = "As typed?"
    press(editor, "Try this case")
    until(lambda: 'reply is missing "yes"' in text(editor))
    assert server.requests[0]["messages"][-1]["content"] == "As typed?"
    assert list(editor.results.status) == ["failed"] and saved(path) == CASES
    assert "&lt;b&gt;no" in markup(editor)


def test_a_trial_can_be_stopped(ws, path, server):
    server.answer = lambda body: server.closing.wait() and None
    editor = pn.SuiteEditor(ws, "support", models=[server.model()])
    press(editor, "▸")
    press(editor, "Try this case")
    until(lambda: server.requests)
    press(editor, "Stop")
    until(lambda: buttons(editor, "Try this case"))
    assert list(editor.results.status) == ["cancelled"]


def test_the_form_grades_the_recorded_run(ws, add):
    ws.promote(add("Price?"), "support")
    editor = pn.SuiteEditor(ws)
    press(editor, "▸")
    assert "The recorded run passes" in text(editor)
    control(editor, "It must call").value = "bash"
    assert "tool bash was not called" in text(editor)


def test_audit_findings_show_under_their_cases(ws, path):
    editor = pn.SuiteEditor(ws, "support")
    press(editor, "Audit")
    assert "Any reply passes" in text(row(editor, "gamma"))
    assert "Any reply passes" not in text(row(editor, "alpha"))
    assert "calls read_file" in editor._repr_mimebundle_()["text/html"]


def test_a_new_case_is_shown_on_its_page(ws, path):
    editor = pn.SuiteEditor(ws, "support", page_size=2)
    press(editor, "Add a case")
    control(editor, "Prompt").value = "D?"
    press(editor, "Save")
    assert "3–4 of 4" in text(editor) and control(row(editor, "D?"), "Prompt").value == "D?"
