import ast
import string
from pathlib import Path

import pytest

import pepe_nb as pn
from pepe_nb.notes import Note, gathered, lines, one_warning, warn
from pepe_nb.wording import WORDING

SOURCE = [path for path in Path(pn.__file__).parent.rglob("*.py") if path.name != "wording.py"]


def test_a_call_gives_one_warning_that_leads_with_what_to_do():
    @one_warning
    def job():
        warn([Note("cases_skipped", "a"), Note("passed_without_checks", "b")])
        warn([Note("passed_without_checks", "Hello.")])

    with pytest.warns(pn.PepeWarning) as caught:
        job()
    (warning,) = caught
    assert str(warning.message) == "Add a check. Any reply would have passed b, Hello.\n- Skipped: a."
    assert [note.subject for note in warning.message.notes] == ["a", "b", "Hello."]
    assert warning.filename == __file__


@pytest.mark.filterwarnings("error")
def test_routine_notes_are_only_printed_and_gathered_ones_not_even_that(capsys):
    with gathered() as notes:
        warn([Note("cases_skipped", "{a}")])
    warn(notes)
    assert capsys.readouterr().out == "Skipped: {a}.\n"


def test_many_subjects_are_counted():
    (line,) = lines(Note("cases_skipped", str(number)) for number in range(15))
    assert line.endswith("10, 11 and 3 more.")


def test_every_note_has_words_for_its_facts_and_all_words_have_a_note():
    nodes = [node for path in SOURCE for node in ast.walk(ast.parse(path.read_text("utf-8")))]
    texts = {node.value for node in nodes if isinstance(node, ast.Constant)}
    assert WORDING.keys() - texts == set()
    for node in nodes:
        if not (isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Note"):
            continue
        given = {keyword.arg for keyword in node.keywords}
        if isinstance(code := node.args[0], ast.Constant) and None not in given:
            do, what, _, on_a_page = WORDING[code.value]
            named = {name for _, name, _, _ in string.Formatter().parse(f"{do}{what}{on_a_page}") if name}
            assert named <= {"subject", *given}, code.value
