import datetime
import json

import pandas as pd
import pytest

import pepe_nb as pn
from pepe_nb.checks.checks import CHECKS

QUIZ = pd.DataFrame(
    {
        "question": ["Bond's number?", "Fee?", 'Ünknown,\n"really"?'],
        "answer": ["007", "1.50", "N/A"],
        "topic": ["film", "money", "film"],
    }
)
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path),
    "tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False, encoding="utf-16"),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.fixture
def load(ws, tmp_path, saved):
    """Import a CSV text, and return the suite's cases."""

    def import_text(text, **options):
        (path := tmp_path / "sheet.csv").write_text(text, "utf-8")
        ws.import_cases(path, "s", **options)
        return saved()

    return import_text


@pytest.mark.parametrize("kind", WRITERS)
def test_every_kind_of_file_gives_the_cases_as_typed(ws, saved, tmp_path, kind):
    WRITERS[kind](QUIZ, path := tmp_path / f"quiz.{kind}")
    cases = ws.import_cases(str(path), "s", prompt="question", expected="answer", check="equals")
    assert saved() == [
        {"prompt": question, "expect": {"equals": answer}, "meta": {"topic": topic}}
        for question, answer, topic in QUIZ.itertuples(index=False)
    ]
    assert list(cases["equals"]) == list(QUIZ.answer)


def test_wrong_answers_fail_and_other_columns_reach_the_results(ws, capsys):
    ws.import_cases(QUIZ.set_index("topic"), "s")
    assert "Checks: 'answer', by equals" in capsys.readouterr().out
    results = ws.run("s", agent=lambda prompt: "007" if "Bond" in prompt else "1.5", progress=False)
    assert list(results.passed) == [True, False, False]
    assert pn.summary(results, by="topic").set_index("topic").pass_rate.to_dict() == {"film": 0.5, "money": 0}


@pytest.mark.parametrize(
    ("check", "cell", "value"),
    [
        ("equals", 42.0, "42"),
        ("equals", False, "False"),
        ("equals", '["a", "b"]', '["a", "b"]'),
        ("equals", ["a", 1], ["a", "1"]),
        ("contains", "Yes, of course", ["Yes, of course"]),
        ("contains", '["a", "b"]', ["a", "b"]),
        ("number", 0, 0),
        ("number", "$1,250.50", "$1,250.50"),
        ({"number": {"tolerance": "1%"}}, "50", {"value": 50, "tolerance": "1%"}),
        ({"similar": {"min": 0.5}}, 42, {"text": "42", "min": 0.5}),
        ({"judge": {"rubric": "Same city."}}, "Paris", {"rubric": "Same city.", "reference": "Paris"}),
        ("json_field", '{"total": 5}', {"total": 5}),
        ("tool_called", "a, b", ["a", "b"]),
        ("equals", "['six', '6']", ["six", "6"]),
    ],
)
def test_an_answer_is_read_as_its_check_needs(ws, saved, check, cell, value):
    ws.import_cases(pd.DataFrame({"Input": ["Hi"], "Expected Output": [cell]}), "s", check=check)
    assert list(saved()[0]["expect"].values()) == [value]


def test_a_check_of_your_own_gets_the_answer(ws, monkeypatch):
    monkeypatch.setitem(CHECKS, "length", None)
    del CHECKS["length"]
    pn.register_check("length")(lambda wanted, trace: len(trace.reply) / len(wanted["expected"]))
    ws.import_cases(QUIZ, "s", check={"length": {"min": 1}})
    assert list(ws.run("s", agent=lambda prompt: "abc", progress=False).passed) == [True, False, True]


def test_columns_of_checks_and_of_a_case_are_used(load):
    text = "number,Name,Country,answer,context,max tool calls,skip\n7,fr,France,Paris,A passage.,0,no"
    assert load(text, prompt="Capital of {{ country }}?") == [
        {
            "name": "fr",
            "prompt": "Capital of France?",
            "expect": {"equals": "Paris", "max_tool_calls": 0},
            "skip": False,
            "meta": {"number": "7", "Country": "France", "context": "A passage."},
        }
    ]


def test_each_sheet_with_prompts_is_read(ws, saved, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["A quiz"]}).to_excel(book, sheet_name="Notes")
        QUIZ[:1].to_excel(book, sheet_name="One")
        QUIZ[1:].to_excel(book, sheet_name="Two")
    with pytest.warns(pn.PepeWarning, match="sheet Notes has no prompt column"):
        ws.import_cases(path, "s")
    assert [case["prompt"] for case in saved()] == list(QUIZ.question)


@pytest.mark.parametrize(
    ("text", "warning", "prompts"),
    [
        ("question,answer\na,1\nb,\nc, ", "2 rows had no expected answer.*row 3, 4", ["a"]),
        ("question,__expected\na,1\nb,", "1 row had no expected answer", ["a"]),
        ("question,contains\na,1\nb,[]", "1 row had no expected answer", ["a"]),
        ("question,answer\na,1\n,2", "1 row had no prompt", ["a"]),
        ("question,answer,max_cost\na,,1", "other checks, but no answer", ["a"]),
        ("question,capital\na,Paris", "any reply passes.*expected=", ["a"]),
        ("question,answer,__expected\na,b,1", "'answer' is not checked", ["a"]),
        ("question,answer,expected tools\na,1,find", "'expected tools' is not checked", ["a"]),
    ],
)
def test_what_is_left_out_or_unchecked_is_warned_of(load, text, warning, prompts):
    with pytest.warns(pn.PepeWarning, match=warning):
        assert [case["prompt"] for case in load(text)] == prompts


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("question,answer\na,1", {"expected": "anser"}, "Did you mean 'answer'"),
        ("question,answer\na,1", {"prompt": "{{q}}?"}, "unknown column 'q'"),
        ("question,answer\na,1", {"expected": "question"}, "both the prompt"),
        ("question,answer\na,1", {"check": "equal"}, "Did you mean 'equals'"),
        ("question,answer\na,1", {"check": {"equals": {"a": 1}}}, "no settings"),
        ("question,answer\na,1", {"check": ["equals"]}, "check is a name"),
        ('question,answer\na,1\nb,"1 or 5"', {"check": "number"}, "row 3.*not one number"),
        ("question,answer,id\na,1,x\nb,2,x", {"key": "id"}, "'x' in 2 rows"),
        ("question,capital\na,1", {"check": "contains"}, "expected=.*'capital'"),
        ("question,input,answer\na,b,1", {}, "which column is the prompt"),
        ("question,answer,expected\na,b,1", {}, "which column is the expected"),
        ("question,answer,equals\na,b,1", {}, "Keep one"),
        ("question,answer\na,", {}, "Nothing was imported. 1 row had no expected"),
        ("question,answer\n", {}, "no rows"),
        ("question,answer,contain\na,b,1", {}, "Did you mean 'contains'"),
        ("question,contains,Contains \na,b,c", {}, "2 columns are named 'contains'"),
    ],
)
def test_an_unclear_table_is_refused_and_nothing_is_written(ws, load, text, options, message):
    with pytest.raises(pn.PepeError, match=message):
        load(text, **options)
    assert not (ws.home / "evals").exists()


def test_an_answer_that_a_workbook_made_a_date_is_refused(ws, tmp_path):
    pd.DataFrame({"question": ["Half?"], "answer": [datetime.date(2026, 1, 2)]}).to_excel(tmp_path / "a.xlsx")
    with pytest.raises(pn.PepeError, match="Format the column as text"):
        ws.import_cases(tmp_path / "a.xlsx", "s")


def test_importing_again_updates_in_place_and_keeps_what_was_added_by_hand(ws, load, write, capsys):
    promoted = {"prompt": "a", "from_trace": "1", "expect": {"tool_called": ["find"]}}
    write([promoted])
    cases = load("question,answer,topic\na,1,x\nb,2,x\nc,3,x")
    cases[1]["known_failure"], cases[1]["expect"]["not_contains"] = True, ["sorry"]
    write(cases)
    a = {"prompt": "a", "expect": {"equals": "9", "not_contains": ["sorry"]}, "known_failure": True}
    d = {"prompt": "d", "expect": {"equals": "4"}}
    assert load("question,answer,topic\nd,4,\nb,2,x\na,9,") == [promoted, a, *cases[2:], d]
    assert "1 new, 1 updated, 1 unchanged. It also holds 2" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:.*repeated an earlier prompt")
def test_rows_with_one_prompt_stay_apart(load):
    first = load("question,answer,language\nHi,Hallo,de\nHi,Hola,es\nHi,Hola,es")
    again = load("question,answer,language\nHi,Salut,fr\nHi,Hola,es\nHi,Hola,es\nHi,Tag,de")
    assert again[1:3] == first[1:]
    assert [case["expect"]["equals"] for case in again] == ["Tag", "Hola", "Hola", "Salut"]


def test_another_check_replaces_the_old_one(load):
    load("question,answer\na,1")
    with pytest.warns(pn.PepeWarning, match='replaced "equals" in 1 case'):
        assert load("question,answer\na,1", check="number")[0]["expect"] == {"number": 1}


def test_an_id_follows_a_reworded_prompt_but_not_into_another_table(ws, load):
    ws.import_cases(pd.DataFrame({"id": [1, 2], "question": ["a", "b"], "answer": [1, 2]}), "s")
    assert [case["prompt"] for case in load("id,question,answer\n1,a,1\n2,B,3")] == ["a", "B"]
    assert [case["prompt"] for case in load("id,question,answer\n1,A,7", key="id")] == ["A", "B"]
    with pytest.warns(pn.PepeWarning, match="key='id'"):
        assert [case["prompt"] for case in load("id,question,answer\n1,x,8\n2,y,9")] == ["A", "B", "x", "y"]


@pytest.mark.parametrize(
    ("cell", "expect"),
    [
        ("Note: 007", {"equals": "Note: 007"}),
        ("e-mail: none", {"equals": "e-mail: none"}),
        ("human", {"equals": "human"}),
        ("equals: contains:x", {"equals": "contains:x"}),
        ("icontains: a, b", {"contains": ["a, b"]}),
        ("contains:{{body}}", {"contains": ["Hi"]}),
        ('contains-all:a, "b,c",d', {"contains": ["a", "b,c", "d"]}),
        ("not-icontains-any:a,b", {"not_contains": ["a", "b"]}),
        (r"regex:\d+", {"matches": r"\d+"}),
        ("is-json", {"json_schema": {}}),
        ("grade:Is kind.", {"judge": ["Is kind."]}),
        ("llm-rubric(0.8):Is kind.", {"judge": [{"rubric": "Is kind.", "min_score": 0.8}]}),
        ("latency(1500)", {"max_seconds": 1.5}),
        ("cost(0.01)", {"max_cost": 0.01}),
    ],
)
def test_promptfoos_assertions(ws, saved, cell, expect):
    ws.import_cases(pd.DataFrame({"body": ["Hi"], "__expected": [cell]}), "s")
    assert saved() == [{"prompt": "Hi", "expect": expect}]


def test_is_json_fails_on_prose(ws):
    ws.import_cases(pd.DataFrame({"body": ["{}", "Hi"], "__expected": "is-json"}), "s")
    assert list(ws.run("s", agent=lambda prompt: prompt, progress=False).passed) == [True, False]


def test_promptfoos_other_columns(load):
    head = (
        "language,body,__expected1,__expected2,__description,__prefix,__suffix,__metadata:tags[],__metric\n"
    )
    options = {"prompt": "In {{language}}: {{body}}"}
    assert load(head + r'German,Hi,icontains:Hallo,contains:!,greet,> ,.,"a, b\,c",tone', **options) == [
        {
            "name": "greet",
            "prompt": "> In German: Hi.",
            "expect": {"contains": ["Hallo", "!"]},
            "meta": {"language": "German", "body": "Hi", "tags": ["a", "b,c"], "metric": "tone"},
        }
    ]
    with pytest.warns(pn.PepeWarning, match='replaced "contains"'):
        (case,) = load(head + "German,Hi,Hallo,,greet,> ,.,,", **options)
    assert case["expect"] == {"equals": "Hallo"}


def test_what_promptfoo_has_and_we_lack_is_refused_by_name(ws):
    cells = [
        "javascript:true",
        "similar(0.8):a",
        "not-equals:a",
        "contains-any:a,b",
        "file://a.py",
        "is-xml",
        "a",
    ]
    frame = pd.DataFrame({"body": "Hi", "__expected": cells, "__threshold": [None] * 6 + [0.5]})
    with pytest.raises(pn.PepeError) as refused:
        ws.import_cases(frame, "s", expected="__expected")
    names = ["javascript", "similar", "not-equals", "contains-any", "file", "is-xml", "__threshold"]
    assert str(refused.value).split("\n- ")[1:] == [f"{name} (row {n})" for n, name in enumerate(names, 1)]


def test_saving_a_sheet_of_answers_does_not_pass_every_reply(ws):
    for answer in ("b", 7):
        frame = pd.DataFrame({"prompt": ["a", "b"], "expected": ["a", answer]})
        with pytest.warns(pn.PepeWarning, match="'expected' became an \"equals\" check in"):
            ws.save_cases("s", frame)
        assert list(ws.run("s", agent=lambda prompt: prompt, progress=False).passed) == [True, answer == "b"]
    ws.save_cases("s", ws.cases("s"))


@pytest.mark.parametrize("shape", [pd.DataFrame, list])
def test_saving_an_answer_beside_other_checks_is_warned_of(ws, shape):
    cases = [{"prompt": "a", "Ground truth": "b", "expect": {"max_tool_calls": 1}}]
    with pytest.warns(pn.PepeWarning, match="'Ground truth' is kept but not checked"):
        ws.save_cases("s", shape(cases))


def test_saving_promptfoos_sheet_points_to_importing(ws):
    with pytest.raises(pn.PepeError, match="import_cases"):
        ws.save_cases("s", pd.DataFrame({"prompt": ["a"], "__expected": ["contains:b"]}))


def test_a_key_in_a_row_is_hidden_and_the_row_is_still_known_again(load, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-" + "a1b2" * 10)
    assert load(f"question,answer\nIs {key} valid?,no") == (
        cases := load(f"question,answer\nIs {key} valid?,no")
    )
    assert key not in json.dumps(cases)


@pytest.mark.filterwarnings("ignore::pepe_nb.notes.PepeWarning")
def test_another_table_with_the_same_ids_and_one_answer_overwrites_nothing(load):
    load("id,question,answer\n1,a,no\n2,b,no")
    assert [case["prompt"] for case in load("id,question,answer\n1,x,no\n2,y,no")] == list("abxy")


def test_a_missing_number_in_json_lines_is_no_answer(ws, tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"input": "a", "ideal": NaN}\n{"input": "b", "ideal": 1}')
    with pytest.warns(pn.PepeWarning, match="no expected answer.*line 1"):
        assert list(ws.import_cases(path, "s").prompt) == ["b"]


def test_it_says_that_the_agent_never_sees_a_passage_and_that_rows_disagree(load, capsys):
    with pytest.warns(pn.PepeWarning, match="1 row repeated an earlier prompt, with another answer.*row 3"):
        cases = load("question,context,answer\nWho?,Ana did.,Ana\nWho?,Bo did.,Bo\n")
    assert cases[0]["meta"] == {"context": "Ana did."}
    assert "the agent doesn't see: 'context'" in capsys.readouterr().out


def test_what_no_reply_could_equal_is_refused(ws, load):
    with pytest.raises(pn.PepeError, match="json_field"):
        ws.import_cases(pd.DataFrame({"question": ["Where?"], "answer": [{"city": "Paris"}]}), "s")
    with pytest.raises(pn.PepeError, match="a variable from a file"):
        load("text,__expected\nfile://long.txt,yes\n", prompt="Sum up {{text}}")


def test_an_everyday_word_heads_a_check_only_if_its_cells_are_one(load):
    text = "question,answer,state,facts\na,1,CA,{}\nb,2,N/A,"
    first, _ = load(text.format("A passage."))
    assert (first["expect"], first["meta"]) == ({"equals": "1"}, {"state": "CA", "facts": "A passage."})
    assert load(text.format('"[""Seville"", 1958]"'))[0]["expect"]["facts"] == ["Seville", 1958]


@pytest.mark.parametrize("row", ["#REF!,1,", "a,#N/A,", "a,1,keep", "a,Err:502,"])
def test_a_spreadsheets_leftover_is_refused(load, row):
    with pytest.raises(pn.PepeError, match=r"Nothing was imported.*row 2"):
        load(f"question,answer,skip\n{row}")


@pytest.mark.filterwarnings("ignore:.*is not checked")
@pytest.mark.parametrize("column", ["tool_calls", "tools_called", "matched", "batches", "files_changed"])
def test_an_ordinary_column_beside_the_answers_is_meta(load, column):
    (case,) = load(f"question,answer,{column}\na,1,3")
    assert (case["expect"], case["meta"]) == ({"equals": "1"}, {column: "3"})


def test_a_misspelt_check_is_refused_unless_its_column_is_empty(load):
    assert load("question,answer,not_contians\na,1,") == [{"prompt": "a", "expect": {"equals": "1"}}]
    with pytest.raises(pn.PepeError, match="Did you mean 'not_contains'"):
        load("question,answer,not_contians\na,1,sorry")


def test_no_under_grounded_is_no_check(load):
    cases = load("question,answer,grounded\na,1,TRUE\nb,2,FALSE")
    assert [case["expect"].get("grounded") for case in cases] == [True, None]
