import json

import pytest
from support.model_server import say
from support.widgets import (
    buttons,
    fill,
    is_enabled,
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
from pepe_nb.suites.fields import from_fields, to_fields

CASES = [
    {"name": "alpha", "prompt": "A?", "expect": {"contains": "yes"}, "owner": "ana", "agent": None},
    {"name": "beta", "prompt": "B?", "expect": {"tool_called": ["read_file"], "max_tool_calls": 2}},
    {"name": "gamma", "prompt": "C?", "expect": {}},
]


@pytest.fixture
def path(write):
    return write(CASES, "support.json")


@pytest.fixture
def editor(ws, path):
    return pn.SuiteEditor(ws, "support")


def saved(path):
    return json.loads(path.read_text())


def names(path):
    return [case["name"] for case in saved(path)]


def press_twice(widget, name):
    before = seen(widget)
    press(before, name)
    press(before, name)


def test_an_edit_changes_its_field_alone(editor, path):
    open_row(editor, "alpha")
    fill(editor, "The reply must not say", " sorry \n\nno access")
    press(editor, "Save")
    expect = {"contains": "yes", "not_contains": ["sorry", "no access"]}
    assert saved(path) == [CASES[0] | {"expect": expect}, *CASES[1:]]
    assert editor.cases.not_contains[0] == ["sorry", "no access"] and "✓ Saved." in text(editor)
    fill(editor, "Name", "other")
    assert "✓ Saved." not in text(editor)


def test_every_change_is_made_once_and_can_be_undone(editor, path):
    press_twice(editor, "Add a case")
    fill(editor, "Prompt", "D?")
    fill(editor, "Name", "delta")
    press_twice(editor, "Save")
    press_twice(row(editor, "delta"), "Move up")
    assert names(path) == ["alpha", "beta", "delta", "gamma"]
    open_row(editor, "alpha")
    press_twice(editor, "Delete")
    open_row(editor, "beta")
    fill(part(editor, "[data-form=target]"), "Name of the new suite", "tools")
    press_twice(editor, "Move to")
    assert names(path) == ["delta", "gamma"] and saved(path.with_stem("tools")) == [CASES[1]]
    assert not seen(editor).tag.select(".pn-answer")
    fill(editor, "Suite", "smoke")
    for _ in range(4):
        press_twice(editor, "Undo")
    assert saved(path) == CASES and not path.with_stem("tools").exists()
    assert not is_enabled(editor, "Undo")


def test_the_chosen_target_outlasts_a_save(ws, path, write):
    write([], "a.json"), write([], "b.json")
    editor = pn.SuiteEditor(ws, "support")
    open_row(editor, "beta")
    fill(editor, "Suite to move to", "b")
    fill(editor, "Name", "mine")
    press(editor, "Save")
    press(editor, "Move to")
    assert names(path.with_stem("b")) == ["mine"] and names(path.with_stem("a")) == []


@pytest.mark.parametrize(
    ("label", "typed", "complaint"),
    [
        ("Prompt", "  ", '"prompt" is missing'),
        ("The reply must match", "(", "invalid regex"),
        ("Its actions, and no others", "[{", "Actions"),
        ("Other checks", '{"max_tool_call": 1}', "Did you mean 'max_tool_calls'"),
        ("Other checks", "[1]", "JSON object"),
        ("Other checks", '{"contains": ["no"]}', "Keep one"),
    ],
)
def test_a_mistake_shows_as_it_is_typed(editor, path, label, typed, complaint):
    open_row(editor, "alpha")
    before = value_of(editor, label)
    fill(editor, label, typed)
    assert complaint in text(editor)
    press(editor, "Save")
    assert saved(path) == CASES and "Not saved: " in text(editor)
    fill(editor, label, before)
    assert "Not saved" not in text(editor)


@pytest.mark.parametrize(
    "expect",
    [
        {"contains": ["two\nlines", " padded "], "matches": "a\nb"},
        {"contains": "one", "not_contains": [], "tool_called": None},
        {"matches": " spaced ", "judge": "Is polite.", "actions": []},
    ],
)
def test_checks_that_fit_no_field_survive_an_edit(expect):
    case = {"prompt": "Hi\r\nthere\x1b", "name": "a\nb", "expect": expect, "skip": "until May"}
    edited = from_fields(to_fields(case) | {"tool_not_called": "bash"}, case)
    assert edited == case | {"expect": expect | {"tool_not_called": ["bash"]}}


def test_a_conversations_turns_and_actions_can_be_edited(ws, write):
    actions = [{"name": "refund", "args": {"order": 7}}]
    path = write([{"prompt": "Hi", "later_prompts": ["a", "b", "c"], "expect": {"actions": actions}}])
    editor = pn.SuiteEditor(ws)
    open_row(editor, "does refund and no other action")
    fill(editor, "Turn 2", "")
    fill(
        editor, "Its actions, and no others", value_of(editor, "Its actions, and no others").replace("7", "8")
    )
    fill(editor, "Skip it", True)
    press_twice(editor, "Save")
    [case] = saved(path)
    assert (case["later_prompts"], case["expect"]["actions"][0]["args"]) == (["b", "c"], {"order": 8})
    assert case["skip"] and "skipped" in text(rows(editor)[0])


def test_typed_personal_data_takes_a_separate_choice(editor, path):
    open_row(editor, "alpha")
    fill(editor, "Prompt", "Write to ana@mail.org")
    press_twice(editor, "Save")
    assert saved(path) == CASES and "an e-mail address" in text(editor)
    press(editor, "save anyway")
    assert saved(path)[0]["prompt"] == "Write to ana@mail.org"


def test_anothers_change_to_the_file_is_kept(editor, path):
    open_row(editor, "beta")
    fill(editor, "Name", "mine")
    path.write_text(json.dumps(CASES[1:]))
    press(editor, "Save")
    assert names(path) == ["mine", "gamma"]
    path.write_text("[]")
    press(editor, "Undo")
    assert saved(path) == [] and "Not undone" in text(editor)


def test_a_draft_of_a_case_that_changed_is_added_beside_it(editor, path):
    open_row(editor, "alpha")
    fill(editor, "Name", "mine")
    path.write_text(json.dumps([CASES[0] | {"name": "theirs"}]))
    press(editor, "Save")
    assert names(path) == ["theirs"] and "Saving adds your version beside it" in text(editor)
    press(editor, "Save")
    assert names(path) == ["theirs", "mine"]


def test_unsaved_typing_outlasts_other_rows_and_suites(editor):
    open_row(editor, "alpha")
    fill(editor, "Name", "mine")
    open_row(editor, "gamma")
    fill(editor, "Suite", "smoke")
    assert set(editor.cases.suite) == {"smoke"}
    fill(editor, "Suite", "support")
    open_row(editor, "alpha unsaved")
    assert value_of(editor, "Name") == "mine"
    press(editor, "Discard changes")
    assert value_of(editor, "Name") == "alpha"


def test_a_broken_file_is_explained_and_left(editor, path):
    path.write_text('[{"prompt": "x"},]')
    press(editor, "Reload")
    assert "trailing comma" in text(editor) and not is_enabled(editor, "Add a case")
    path.write_text(json.dumps(CASES))
    press(editor, "Reload")
    assert len(rows(editor)) == 3 and "comma" not in text(editor)


def test_editing_a_bundled_suite_copies_it(ws):
    editor = pn.SuiteEditor(ws, "smoke")
    before = list(editor.cases.name)
    press(editor, "Move down")
    assert names(ws.home / "evals/smoke.json") == [before[1], before[0], *before[2:]]
    press(editor, "Undo")
    assert not (ws.home / "evals/smoke.json").exists() and list(editor.cases.name) == before


def test_a_trial_runs_the_draft_and_stands_only_for_that(ws, path, server):
    server.answer = lambda body: say("<b>yes</b>")
    editor = pn.SuiteEditor(ws, "support", models=[server.model()])
    open_row(editor, "alpha")
    fill(editor, "Prompt", "As typed?")
    press_twice(editor, "Try this case")
    until(lambda: "✓ says “yes”" in text(editor))
    assert [request["messages"][-1]["content"] for request in server.requests] == ["As typed?"]
    assert list(editor.results.status) == ["passed"] and saved(path) == CASES and "<b>yes" in text(editor)
    fill(editor, "The reply must say", "no")
    assert "changed since it was tried" in text(editor) and "✓ says" not in text(editor)


@pytest.mark.parametrize(("choice", "refunded"), [(None, []), ("live", [7])])
def test_a_trial_runs_an_action_only_when_the_page_says_so(ws, refunds, choice, refunded):
    agent, done = refunds
    editor = pn.SuiteEditor(ws, agent=agent)
    open_row(editor, "Order 7")
    if choice:
        fill(editor, "Tool results", choice)
    assert ("Actions will really run" in text(editor)) == bool(refunded)
    press_twice(editor, "Try this case")
    until(lambda: "✓ does refund" in text(editor))
    assert done == refunded


def test_every_check_survives_an_edit_of_another(ws, write):
    expect = {
        "facts": ["Seville", [3, "three"]],
        "grounded": True,
        "state": {"orders[7].status": "refunded"},
        "actions": {"$one_of": [[{"name": "refund", "ignore": ["note"], "optional": True}], []]},
        "asked_first": ["refund"],
        "command_not_run": ["git push"],
    }
    path = write([{"prompt": "q", "expect": expect}])
    open_row(editor := pn.SuiteEditor(ws), "q")
    assert all(f'"{name}"' in text(part(editor, ".pn-checks")) for name in expect)
    fill(editor, "Other checks", value_of(editor, "Other checks").replace("Seville", "Cádiz"))
    press(editor, "Save")
    assert saved(path)[0]["expect"] == expect | {"facts": ["Cádiz", [3, "three"]]}


def test_a_name_that_was_cut_from_the_prompt_is_listed_whole(ws, add):
    prompt = "I would like to cancel the second of the two flights that I booked yesterday."
    ws.promote(add(prompt), "support"), ws.promote(add(f"{prompt} Please."), "support", name="I would")
    first, second = map(text, rows(pn.SuiteEditor(ws)))
    assert prompt in first and "cancel" not in second


def test_a_trial_can_be_stopped_from_anywhere(ws, path, server):
    server.answer = lambda body: server.closing.wait() and None
    editor = pn.SuiteEditor(ws, "support", models=[server.model()])
    open_row(editor, "alpha")
    press(editor, "Try this case")
    until(lambda: server.requests)
    fill(editor, "Suite", "smoke")
    press(editor, "Stop")
    until(lambda: not buttons(editor, "Stop"))
    assert list(editor.results.status) == ["cancelled"]


def test_the_form_claims_only_what_the_recording_shows(ws, add, write):
    ws.promote(add("Price?"), "support")
    editor = pn.SuiteEditor(ws)
    open_row(editor, "Price?")
    assert "The recording passes this case" in text(editor)
    fill(editor, "It must call", "bash")
    assert "tool bash was not called" in text(editor)
    write([{"prompt": "Far", "recorded": "yes", "expect": {"contains": "yes", "tool_called": ["a"]}}])
    open_row(editor := pn.SuiteEditor(ws, "s"), "Far")
    assert "passes 1 check, and can't settle 1 check" in text(editor)


def test_audit_findings_last_until_their_case_changes(editor):
    press(editor, "Audit")
    assert "Any reply passes" in text(row(editor, "gamma"))
    assert "Any reply passes" not in text(row(editor, "alpha"))
    assert "calls read_file" in editor._repr_mimebundle_()[0]["text/html"]
    open_row(editor, "gamma")
    fill(editor, "The reply must say", "C")
    press(editor, "Save")
    assert "Any reply passes" not in text(editor)


def test_a_new_case_is_shown_on_its_page(ws, path):
    editor = pn.SuiteEditor(ws, "support", page_size=2)
    press(editor, "Add a case")
    fill(editor, "Prompt", "D?")
    press(editor, "Save")
    assert "3–4 of 4" in text(editor) and "pn-open" in row(editor, "D?").tag["class"]
