"""The generated pages say what the code says."""

from support.pages import reference

REFERENCE = reference()


def test_the_pages_are_up_to_date():
    for name, text in REFERENCE.pages().items():
        assert (REFERENCE.FOLDER / name).read_text("utf-8") == text, "run python docs/make_reference.py"


def test_everything_public_has_a_docstring():
    assert [name for name, thing in REFERENCE.public().items() if not thing.__doc__] == []


def test_a_docstring_becomes_markdown():
    docstring = "Does it.\n\nArgs:\n    how: This | that,\n        or: other.\n    inner: No.\n\nThe end."
    assert REFERENCE.markdown(docstring, hidden=["inner"]).split("\n\n") == [
        "Does it.",
        "| Argument | Meaning |\n| --- | --- |\n| `how` | This \\| that, or: other. |",
        "The end.",
    ]
