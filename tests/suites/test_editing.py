import pytest

import pepe_nb as pn
from pepe_nb.suites.editing import Editor
from pepe_nb.suites.fields import from_fields, in_words, to_fields
from pepe_nb.suites.files import SuiteFiles

BY_HAND = '[{"prompt": "a", "expect": {"equals": 1.50}},\n {"prompt": "b", "expect": {"max_cost": 1}}]\n'
KEY = "sk-" + "a1B2c3" * 8


@pytest.fixture
def editor(ws):
    return Editor(SuiteFiles(ws.home))


@pytest.mark.parametrize(
    "expect", [{"equals": 42}, {"contains": ["refund", 42]}, {"contains": [KEY]}, {"equals": "\ud800"}]
)
def test_undo_brings_back_exactly_what_was_there(editor, write, expect):
    path = write(BY_HAND)
    editor.add("s", {"prompt": "c"})
    after_adding = path.read_bytes()
    old = editor.suite("s").entries[1]
    change = editor.replace("s", old, old | {"expect": expect}, place=1)
    assert editor.undoable()[0] == change
    editor.undo([change.number])
    assert path.read_bytes() == after_adding
    editor.undo([editor.undoable()[0].number])
    assert path.read_text() == BY_HAND


def test_a_form_gives_the_case_as_the_file_will_have_it(editor, write):
    write(BY_HAND)
    old = editor.suite("s").entries[1]
    new = from_fields(to_fields(old) | {"other": '{"equals": 1.50}'}, old)
    editor.replace("s", old, new, place=1)
    assert editor.suite("s").entries[1] == new == {"prompt": "b", "expect": {"equals": "1.50"}}


def test_undoing_a_move_leaves_no_copy_and_no_file(ws, editor, write):
    path = write(BY_HAND)
    change = editor.move_to_suite("s", editor.suite("s").entries[0], "t", 0)
    editor.undo([change.number])
    assert (path.read_text(), list(path.parent.iterdir())) == (BY_HAND, [path])


def test_an_undo_that_cannot_be_made_whole_changes_nothing(editor, write, saved):
    write(BY_HAND)
    change = editor.move_to_suite("s", editor.suite("s").entries[0], "t", 0)
    write([{"prompt": "edited"}], "t.json")
    with pytest.raises(pn.PepeError, match="Not undone"):
        editor.undo([change.number])
    assert [case["prompt"] for case in saved() + saved("t")] == ["b", "edited"]


@pytest.mark.parametrize(
    ("expect", "words"),
    [
        ({"facts": ["Seville", ["UK", "Britain"]]}, "gives the facts “Seville”, “UK” or “Britain”"),
        ({"facts": {"of": ["a", "b"], "min": 1}}, "gives 1 of the facts “a”, “b”"),
        ({"state": {"orders[7].status": "refunded"}}, 'leaves orders[7].status = "refunded"'),
        ({"asked_first": "refund", "command_run": ["pytest"]}, "asks before refund; runs pytest"),
        ({"files_changed": {"optional": ["a.py"]}}, "changes no file, but may change a.py"),
        ({"actions": {"$one_of": [["a"], []]}}, "does a and no other action, or takes no action"),
        ({"actions": ["a", {"name": "b", "optional": True}]}, "does a, may do b and takes no other action"),
    ],
)
def test_a_check_in_words_and_through_a_form(expect, words):
    assert in_words(expect) == words
    entry = {"prompt": "a", "expect": expect}
    edited = from_fields(to_fields(entry) | {"contains": "x"}, entry)
    assert edited["expect"] == expect | {"contains": ["x"]}
