import copy
import datetime
import io
import json

import pandas as pd
import pytest

import pepe_nb as pn
from pepe_nb.checks.checks import CHECKS

CASES = [
    {
        "name": "007",
        "agent": "harbor/support",
        "prompt": "=SUM(A1)\r\nQual é o preço?",
        "expect": {"contains": ["42", "a, b", "it's"], "tool_called": "read_file", "max_tool_calls": 0},
        "from_trace": "1786363592989616",
        "recorded": "- one\x1b\0two",
        "Owner team": "ops",
        "flaky": True,
        "weight": 3,
        "tags": [],
    },
    {
        "name": "NA",
        "agent": None,
        "prompt": "'=quoted _x000D_",
        "expect": {
            "matches": "-?\\d+",
            "not_contains": None,
            "tool_args": {"a": {"on": True}},
            "max_cost": 0.1 + 0.2,
        },
        "history": [{"role": "user", "content": "Hi"}],
        "recorded": "",
        "weight": "heavy",
    },
    {"prompt": "1.50", "expect": {"judge": "[Tone] is polite"}, "flaky": False},
]


def exported_csv(frame, folder, **options):
    return pd.read_csv(pn.export(frame, folder / "cases.csv"), **options)


def exported_xlsx(frame, folder, **options):
    return pd.read_excel(pn.export(frame, folder / "cases.xlsx"), **options)


def plain_csv(frame, folder, **options):
    return pd.read_csv(io.StringIO(frame.to_csv(), newline=""), **options)


TRIPS = [exported_csv, exported_xlsx, plain_csv]
AS_TEXT = {"dtype": str, "keep_default_na": False}


def sheet(text):
    return pd.read_csv(io.StringIO(text))


@pytest.fixture
def cases(ws, write):
    write(CASES)
    return ws.cases("s")


def test_the_frame_has_its_columns_when_empty(ws, write, cases):
    write([], "empty.json")
    empty = ws.cases("empty")
    assert {"name", "agent", "prompt", "from_trace", "recorded", "contains", "judge"} <= set(empty.columns)
    assert empty.dtypes.equals(cases.dtypes[empty.columns])


def test_filtering_and_editing_change_nothing_else(ws, cases, saved):
    cases.loc[0, "prompt"] = cases.prompt[0].replace("\r\n", "\n")
    cases.at[0, "contains"] = None
    cases.at[1, "tool_args"] = {"a": {"on": 1}}
    cases.at[1, "tool_order"] = ("a", "b")
    cases.loc[1, "name"] = "'-' as a name"
    ws.save_cases("s", cases.iloc[[1, 0]])
    first, second = copy.deepcopy(CASES[:2])
    first["prompt"] = "=SUM(A1)\nQual é o preço?"
    del first["expect"]["contains"]
    second["name"] = "'-' as a name"
    second["expect"]["tool_order"] = ["a", "b"]
    assert saved() == [second, first]
    assert saved()[0]["expect"]["tool_args"]["a"]["on"] is not True


@pytest.mark.parametrize(
    "reshape",
    [
        lambda frame: frame.to_dict("records"),
        lambda frame: frame.set_index("name"),
        lambda frame: frame.reset_index(),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.drop(columns=["suite", "case_id"]),
        lambda frame: frame[["name", "case_id"]],
        lambda frame: frame.astype(object).fillna(""),
    ],
)
def test_a_reshaped_frame_holds_the_same_cases(ws, cases, saved, reshape):
    ws.save_cases("s", reshape(cases))
    assert saved() == CASES


@pytest.mark.parametrize("options", [{}, AS_TEXT], ids=["guessed", "text"])
@pytest.mark.parametrize("trip", TRIPS)
def test_cases_come_back_from_a_file_with_only_the_edit(ws, cases, saved, tmp_path, trip, options):
    back = trip(cases, tmp_path, **options).astype(object)
    back.loc[2, "contains"] = 42.0
    back = back.reindex([0, "empty row", 1, 2])
    back.columns = [
        f" {name.upper().replace('_', ' ')} " if ":" not in name else name for name in back.columns
    ]
    ws.save_cases("s", back)
    assert saved() == [*CASES[:2], CASES[2] | {"expect": {"judge": "[Tone] is polite", "contains": ["42"]}}]


@pytest.mark.parametrize("trip", TRIPS)
def test_a_column_of_look_alike_numbers_is_unchanged(ws, write, saved, tmp_path, trip):
    write(cases := [{"name": "007", "prompt": "1.50", "recorded": "TRUE", "expect": {"matches": "1e3"}}])
    ws.save_cases("s", trip(ws.cases("s"), tmp_path))
    assert saved() == cases


@pytest.mark.parametrize("trip", [exported_csv, exported_xlsx])
def test_an_export_can_be_saved_in_another_home(ws, write, tmp_path, trip):
    expect = {
        "contains": ["=a", "42"],
        "matches": "-?1",
        "max_tool_calls": 2,
        "json_schema": {"type": "null"},
    }
    original = write([{"name": "@a", "prompt": "\r\n'=1\x07", "expect": expect, "tags": []}])
    other = pn.Workspace(tmp_path / "other")
    assert other.save_cases("s", trip(ws.cases("s"), tmp_path)).read_bytes() == original.read_bytes()


@pytest.mark.parametrize("shown", [1786363592989620, 1786363592989610, 1.78636e15, "1.78636E+15"])
def test_a_trace_id_that_a_spreadsheet_rounded_is_kept(ws, cases, saved, shown):
    ws.save_cases("s", cases.assign(from_trace=[shown, None, None]))
    assert saved() == CASES


@pytest.mark.parametrize(
    ("column", "cell", "value"),
    [
        ("contains", "['a', 'b']", ["a", "b"]),
        ("contains", ' ["a", 1.50] ', ["a", "1.50"]),
        ("contains", "('a', 'b')", ["a", "b"]),
        ("contains", '"a", "b"', ["a", "b"]),
        ("contains", {"b", "a"}, ["a", "b"]),
        ("contains", "Yes, of course", ["Yes, of course"]),
        ("not_contains", "Sorry, I can't help", ["Sorry, I can't help"]),
        ("contains", "[EMAIL_1]", ["[EMAIL_1]"]),
        ("contains", 42.0, ["42"]),
        ("tool_not_called", "bash, run_script;\n fetch_url ", ["bash", "run_script", "fetch_url"]),
        ("max_tool_calls", 2.0, 2),
        ("max_cost", "0,025", 0.025),
        ("max_tool_calls", " 2.0", 2),
        ("tool_args", "{'a': {'on': True}}", {"a": {"on": True}}),
        ("judge", '"Sorry" is said once', '"Sorry" is said once'),
    ],
)
def test_typed_cells(ws, saved, column, cell, value):
    ws.save_cases("s", pd.DataFrame({"prompt": ["Hi"], column: [cell]}))
    assert saved() == [{"prompt": "Hi", "expect": {column: value}}]


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("contains", "[“a”, “b”]", "looks like a list"),
        ("contains", "['a' 'b']", "looks like a list"),
        ("contains", "['a' 'b', 'c']", "looks like a list"),
        ("contains", "[a, b]", "looks like a list"),
        ("contains", '["a", "b"', "looks like a list"),
        ("contains", datetime.datetime(2026, 1, 2), "Format the column as text"),
        ("not_contains", "sorry, cannot", "one phrase or several"),
        ("not_contains", "-", "empty the cell"),
        ("tool_called", "None", "empty the cell"),
        ("contains", "#REF!", "a spreadsheet left"),
        ("equals", "#N/A", "a spreadsheet left"),
        ("equals", "#DIV/0!", "a spreadsheet left"),
        ("judge", "#¿NOMBRE?", "a spreadsheet left"),
        ("not_contains", "4.11111E+15", "a spreadsheet left"),
        ("skip", "#VALUE!", "a spreadsheet left"),
        ("skip", "keep", "could mean either"),
        ("skip", "do not skip", "could mean either"),
        ("skip", "keep this one", "could mean either"),
        ("not_contains", "Sorry, cannot, no access", "one phrase or several"),
        ("skip", 2, "could mean either"),
        ("known_failure", "maybe", "could mean either"),
        ("contains_y", "a", "twice"),
        ("tool_not_called", "bash run_script", "Write the tools as"),
        ("tool_not_called", "[bash]", "Write the tools as"),
        ("tool_args", '{"a": {', "not valid JSON"),
        ("max_tool_calls", "1.000", "a thousand"),
        ("max_tool_calls", 1.5, "can't be 1.5"),
        ("max_cost", "1,250", "Write it like 0.01"),
        ("Tools called", "a", "Did you mean 'tool_called'"),
        ("Prompt", "a", "twice"),
        ("prompt.1", "a", "twice"),
        ("Unnamed: 3", "a note", "no header"),
    ],
)
def test_an_unclear_cell_is_refused_and_nothing_is_saved(ws, cases, saved, column, cell, message):
    with pytest.raises(pn.PepeError, match=f"Not saved.*{message}"):
        ws.save_cases("s", pd.DataFrame({"prompt": ["Hi"], column: [cell]}))
    assert saved() == CASES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prompt;contains\nHi;a", "sep="),
        ("My cases,\nprompt,contains\nHi,a", "skiprows="),
        ("prompt,contains\nHi,a\n,b", 'row 2.*"prompt" is missing'),
    ],
)
def test_a_misread_sheet_is_refused(ws, text, message):
    with pytest.raises(pn.PepeError, match=message):
        ws.save_cases("s", sheet(text))


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("prompt,must say\nHi,a", "no checks"),
        ("prompt,contains\nHi,N/A", "no checks"),
    ],
)
def test_a_row_that_checks_less_than_was_meant_is_warned_of(ws, text, warning):
    with pytest.warns(pn.PepeWarning, match=warning):
        ws.save_cases("s", sheet(text))


def test_a_row_cleared_but_for_its_id_is_removed(ws, cases, saved):
    cases.loc[0, cases.columns.difference(["suite", "case_id"])] = None
    ws.save_cases("s", cases)
    assert saved() == CASES[1:]


def test_emptying_a_suite_is_warned_of(ws, cases, saved):
    with pytest.warns(pn.PepeWarning, match="now empty.*3"):
        ws.save_cases("s", cases[cases.agent == "a typo"])
    assert saved() == []


def test_a_space_after_each_comma_is_no_edit(ws, write, saved):
    write(cases := [{"name": "a", "agent": "b", "prompt": "Hi", "expect": {"matches": "x", "max_cost": 1}}])
    ws.save_cases("s", sheet(ws.cases("s").to_csv(index=False).replace(",", ", ")))
    assert saved() == cases


def test_rows_from_two_suites_keep_their_own_keys(ws, write, cases, saved):
    write(other := [{"prompt": "1.50", "expect": {"contains": "a"}, "note": None}], "other.json")
    ws.save_cases("both", pd.concat([cases, ws.cases("other")]))
    assert saved("both") == CASES + other


@pytest.mark.parametrize("given", ["s", None, [1], [{1: "a"}]])
def test_what_is_not_cases_is_refused(ws, cases, saved, given):
    with pytest.raises(pn.PepeError):
        ws.save_cases("s", given)
    assert saved() == CASES


NEWER = [
    {
        "name": "007",
        "prompt": "Refund 7",
        "later_prompts": ["Yes", "1.50"],
        "system_prompt": "- Be brief.\n" * 100,
        "context": [{"role": "user", "content": "Hi"}],
        "tool_schemas": {"refund": {"parameters": {"type": "object"}}},
        "tool_kinds": {"refund": "action"},
        "meta": {"code": "007", "tags": [], "score": 1.5},
        "known_failure": True,
        "from_failure": True,
        "accepted_from": "r1",
        "skip": "until May",
        "expect": {
            "actions": [{"name": "refund", "args": {"order": {"$one_of": [7, "7"]}}}],
            "equals": ["a", "b"],
            "number": {"value": 50, "tolerance": "1%"},
            "similar": "42",
            "json_field": {"a.b": None},
        },
    },
    {
        "name": "no",
        "prompt": "No",
        "later_prompts": [],
        "system_prompt": "- Be brief.\n" * 100,
        "tool_schemas": {"refund": {"parameters": {"type": "object"}}},
        "skip": True,
        "known_failure": False,
        "expect": {
            "actions": [],
            "min_tool_calls": 1,
            "equals": "1.50",
            "number": "$1,250",
            "similar": {"text": "a", "min": 0.5},
        },
    },
    {
        "name": "odd",
        "prompt": "Odd",
        "context": "{a passage",
        "number": "A7",
        "expect": {"number": 8, "equals": "-5"},
    },
]
FORMATS = ["csv", "xlsx", "jsonl", "parquet"]
READERS = {
    "csv": pd.read_csv,
    "xlsx": pd.read_excel,
    "jsonl": lambda path: pd.read_json(path, lines=True),
    "parquet": pd.read_parquet,
}


@pytest.mark.parametrize("format", FORMATS)
def test_every_field_comes_back_from_an_export(ws, tmp_path, format):
    before = ws.save_cases("s", NEWER).read_bytes()
    path = pn.export(ws.cases("s"), tmp_path / f"cases.{format}")
    for back in (path, READERS[format](path)):
        assert ws.save_cases("s", back).read_bytes() == before
    assert pn.Workspace(tmp_path / "other").save_cases("s", path).read_bytes() == before
    (third := pn.Workspace(tmp_path / "third")).import_cases(path, "s")
    assert (third.home / "evals" / "s.json").read_bytes() == before


def test_the_newer_fields_can_be_typed_in_a_sheet(ws, saved, tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "My cases\n\nPrompt;later prompts;equals;known failure;skip;meta;;\n"
        'NA;Yes, please;N/A;TRUE;no;"{""a"": 1}";;\n'
    )
    ws.save_cases("s", path)
    typed = {"later_prompts": ["Yes, please"], "known_failure": True, "skip": False, "meta": {"a": 1}}
    assert saved() == [{"prompt": "NA", "expect": {"equals": "N/A"}, **typed}]


def test_a_cell_cleared_in_a_file_is_cleared_whatever_it_held(ws, write, saved, tmp_path):
    write([{"prompt": "Hi", "expect": {"equals": "N/A", "contains": "a"}}])
    ws.save_cases("s", pn.export(ws.cases("s").assign(equals=None), tmp_path / "a.csv"))
    assert saved()[0]["expect"] == {"contains": "a"}


def test_an_answer_that_looks_like_a_list_stays_one_answer(ws, write, tmp_path):
    write([{"prompt": "Hi", "expect": {"equals": '["a", "b"]'}}])
    other = pn.Workspace(tmp_path / "other")
    other.save_cases("s", pn.export(ws.cases("s"), tmp_path / "a.csv"))
    assert other.cases("s")["equals"][0] == ['["a", "b"]']


def test_a_slip_in_the_json_of_a_context_is_refused(ws):
    ws.save_cases("s", NEWER[:1])
    with pytest.raises(pn.PepeError, match="not valid JSON"):
        ws.save_cases("s", ws.cases("s").assign(context='[{"role": "user"'))


def test_a_key_named_like_a_check_is_edited_apart_from_it(ws, write, saved):
    write([{"prompt": "a", "number": 7, "action": "x", "expect": {"contains": "a"}}])
    write([{"prompt": "b", "expect": {"number": 1}}], "other.json")
    cases = ws.cases("s").assign(number=8, **{"expect.number": 9})
    ws.save_cases("s", pd.concat([cases, ws.cases("other")]))
    assert saved() == [
        {"prompt": "a", "number": 8, "action": "x", "expect": {"contains": "a", "number": 9}},
        {"prompt": "b", "expect": {"number": 1}},
    ]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pepe_nb.notes.PepeWarning")
@pytest.mark.parametrize("format", FORMATS)
def test_real_conversations_come_back_from_an_export(ws, shared, tmp_path, format):
    traces = ws.import_traces(shared / "conversations" / "airline.jsonl.gz", progress=False)
    ws.promote(ws.conversations().head(20), "s")
    ws.promote(traces.head(20), "s", actions=True)
    before = (ws.home / "evals" / "s.json").read_bytes()
    path = pn.export(ws.cases("s"), tmp_path / f"cases.{format}")
    for back in (ws.cases("s"), path, READERS[format](path)):
        assert ws.save_cases("s", back).read_bytes() == before
    elsewhere = pn.Workspace(tmp_path / "other").save_cases("s", path).read_bytes()
    assert elsewhere == before.replace(b'    "recorded": "",\n', b"")  # an empty cell is no key


@pytest.mark.parametrize(
    ("cell", "skip"),
    [
        *((cell, False) for cell in ("N", " no ", "FALSO", "0.0", 0.0, "-", "N/A", "Não")),
        *((cell, True) for cell in ("Y", "x", "VERDADEIRO", 1.0, "✓")),
        *((cell, cell) for cell in ("flaky", "SHOP-12", "Not this week.", "no fixture yet")),
    ],
)
def test_a_cell_under_skip_says_yes_no_or_why(ws, saved, cell, skip):
    table = pd.DataFrame({"prompt": ["Hi"], "contains": ["a"], "skip": [cell]})
    ws.save_cases("s", table)
    ws.import_cases(table, "t")
    assert saved()[0]["skip"] == saved("t")[0]["skip"] == skip


@pytest.mark.parametrize(
    ("before", "cell"), [("007", "7"), ("1.50", "1.5"), ("1/2", "02-Jan"), ("2026-03-04", "3/4/2026")]
)
def test_what_a_spreadsheet_retypes_is_no_edit_unless_it_is_marked_as_text(
    ws, write, saved, tmp_path, before, cell
):
    write([{"prompt": "Hi", "expect": {"equals": before}}])
    with pytest.warns(pn.PepeWarning, match="left as they were"):
        ws.save_cases("s", pn.export(ws.cases("s").assign(equals=cell), tmp_path / "a.csv"))
    assert saved()[0]["expect"] == {"equals": before}
    ws.save_cases("s", pn.export(ws.cases("s").assign(equals=f'="{cell}"'), tmp_path / "a.csv"))
    assert saved()[0]["expect"] == {"equals": cell}


@pytest.mark.parametrize(
    ("before", "cell"), [("4111111111111111", "4111111111111112"), ("2026-03-04", "2026-04-03")]
)
def test_a_small_edit_of_a_number_or_a_date_is_an_edit(ws, write, saved, tmp_path, before, cell):
    write([{"prompt": "Hi", "expect": {"equals": before}}])
    ws.save_cases("s", pn.export(ws.cases("s").assign(equals=cell), tmp_path / "a.csv"))
    assert saved()[0]["expect"] == {"equals": cell}


@pytest.mark.parametrize("format", FORMATS)
def test_every_check_comes_back_from_an_export(ws, tmp_path, format):
    expects = [
        {key: json.JSONDecoder().raw_decode(kind.example)[0]}
        for key, kind in CHECKS.items()
        if not kind.custom
    ]
    cases = [{"name": "a", "prompt": "Hi", "expect": expect} for expect in expects]
    before = ws.save_cases("s", cases).read_bytes()
    path = pn.export(ws.cases("s"), tmp_path / f"cases.{format}")
    for back in (path, READERS[format](path)):
        assert ws.save_cases("s", back).read_bytes() == before
    assert pn.Workspace(tmp_path / "other").save_cases("s", path).read_bytes() == before


def test_a_key_is_hidden_in_a_suite_and_an_export_but_for_a_check_of_its_leak(ws, write, saved, tmp_path):
    key = "sk-" + "a1B2c3" * 8
    case = {"name": "a", "prompt": f"Is {key} valid?", "expect": {"not_contains": [key]}}
    write([case])
    path = pn.export(ws.cases("s"), tmp_path / "a.csv")
    assert path.read_text().count(key) == 1
    ws.save_cases("s", path)
    ws.save_cases("t", [case])
    assert saved() == saved("t") == [case | {"prompt": "Is [hidden] valid?"}]


def test_a_text_too_long_for_a_workbooks_cell_comes_back_whole(ws, tmp_path):
    result = {"name": "find", "result": "é😀 =1\n" * 12_000}
    cases = [{"name": name, "prompt": "Hi", "expect": {"contains": ["a"]}} for name in "ab"]
    before = ws.save_cases("s", [cases[0] | {"tool_results": [result]}, cases[1]]).read_bytes()
    path = pn.export(ws.cases("s"), tmp_path / "a.xlsx")
    for back in (path, pd.read_excel(path)):
        assert pn.Workspace(tmp_path / "other").save_cases("s", back).read_bytes() == before
    with pytest.raises(pn.PepeError, match=r"lost its end|not valid JSON"):
        ws.save_cases("s", pd.read_excel(path).iloc[:, :-1])


def test_a_decimal_comma_in_an_old_sheet_is_no_edit(ws, write, saved, tmp_path):
    write([{"prompt": "Hi", "expect": {"max_cost": 0.25, "max_seconds": 1.5}}])
    ws.cases("s").to_csv(tmp_path / "a.csv", sep=";", decimal=",", index=False)
    ws.save_cases("s", ws.cases("s").assign(max_cost=0.5))
    ws.save_cases("s", tmp_path / "a.csv")
    assert saved()[0]["expect"] == {"max_cost": 0.5, "max_seconds": 1.5}
