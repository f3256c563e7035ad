from pathlib import Path


def test_a_sheet_is_imported_exported_edited_and_saved(cli):
    Path("quiz.csv").write_text("Frage;Antwort\nFee?;50\n")
    options = ["--prompt", "frage", "--expected", "antwort", "--check", "number", "--with", "tolerance=0.5"]
    assert "1 new" in cli("cases", "import", "quiz.csv", "quiz", *options).out
    again = cli("cases", "import", "quiz.csv", "quiz", *options, "--json").json
    assert (again["cases"], again["added"], again["updated"]) == (1, 0, 0)
    assert cli("cases", "quiz").out.split()[1:] == ["Fee?", "number"]

    cli("cases", "quiz", "--export", "edit.csv")
    Path("edit.csv").write_bytes(Path("edit.csv").read_bytes().replace(b"0.5", b"2"))
    assert cli("cases", "save", "edit.csv", "quiz", "--json").json["cases"] == 1
    assert cli("cases", "quiz", "--json").json[0]["number"] == {"value": 50, "tolerance": 2}


def test_a_file_that_cannot_be_imported_is_a_usage_error(cli):
    ended = cli("cases", "import", "missing.csv", "quiz")
    assert (ended.code, "Can't read missing.csv" in ended.err) == (2, True)


def test_a_stale_sheet_keeps_newer_cases_unless_it_overwrites(cli):
    Path("quiz.csv").write_text("question,answer\na,1\n")
    cli("cases", "import", "quiz.csv", "quiz")
    cli("cases", "quiz", "--export", "edit.csv")
    Path("quiz.csv").write_text("question,answer\nb,2\n")
    cli("cases", "import", "quiz.csv", "quiz")
    assert cli("cases", "save", "edit.csv", "quiz", "--json").json["cases"] == 2
    assert cli("cases", "save", "edit.csv", "quiz", "--overwrite", "--json").json["cases"] == 1
    assert "removed 'a'" in cli("cases", "remove", "quiz", "a").out


def test_a_tool_is_renamed_after_a_preview(cli):
    Path("quiz.csv").write_text('question,tool_args\na,"{""refund"": {""order"": 7}}"\n')
    cli("cases", "import", "quiz.csv", "quiz")
    words = ["tools", "rename", "refund", "pay_back", "--arg", "order=id"]
    assert "refund(order) → pay_back(id)" in cli(*words, "--dry-run").out
    assert len(cli(*words, "--json").json) == 2
    assert cli("cases", "quiz", "--json").json[0]["tool_args"] == {"pay_back": {"id": 7}}
    assert cli(*words).code == 2
