import io

import numpy as np
import pandas as pd
import pytest

from pepe_nb.errors import PepeError
from pepe_nb.importers.reader import read_traces
from pepe_nb.notes import PepeWarning

BOTH = ["find", "refund"]


def runs(frame):
    return list(read_traces(frame))


@pytest.mark.parametrize(
    ("cell", "tools"),
    [
        *((cell, BOTH) for cell in (BOTH, tuple(BOTH), np.array(BOTH), str(BOTH), str(np.array(BOTH)))),
        *(
            (cell, BOTH)
            for cell in ('["find", "refund"]', " find, refund", [{"name": name} for name in BOTH])
        ),
        *((cell, []) for cell in (None, np.nan, pd.NA, "", "[]", [])),
    ],
)
def test_a_tools_cell_in_any_spelling(cell, tools):
    (trace,) = runs(
        pd.DataFrame({" Prompt": ["a"], "REPLY ": ["b"], "Tools": pd.Series([cell], dtype=object)})
    )
    assert (trace.prompt, trace.reply, trace.tools, trace.tools_visible) == ("a", "b", tools, True)


def test_a_table_through_csv_keeps_its_runs_and_ids():
    frame = pd.DataFrame(
        {
            "prompt": ["a", "a", None, "c"],
            "reply": ["42", "42", None, None],
            "tools": [BOTH, BOTH, None, []],
            "outcome": ["ok", "ok", None, "error"],
            "at": pd.to_datetime(["2025-06-15", "2025-06-15", None, None], utc=True),
        }
    )
    traces = runs(frame)
    assert [(trace.reply, trace.outcome) for trace in traces] == [("42", "ok"), ("42", "ok"), (None, "error")]
    assert traces[0].at.isoformat() == "2025-06-15T00:00:00+00:00"
    assert runs(pd.read_csv(io.StringIO(frame.to_csv(index=False)))) == traces


def test_without_a_tools_column_tools_are_not_visible():
    assert not runs(pd.DataFrame({"prompt": ["a"], "reply": ["b"]}))[0].tools_visible


def test_json_records_are_a_table_too(read):
    (trace,) = read({"prompt": "a", "reply": "b", "tools": BOTH, "reward": 0})
    assert (trace.source, trace.tools, trace.outcome, trace.verdict.label) == ("table", BOTH, "ok", "bad")


def test_a_column_of_messages_is_a_chat_log():
    messages = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    assert runs(pd.DataFrame({"messages": [messages]}))[0].reply == "b"


def test_bad_rows_are_counted():
    frame = pd.DataFrame({"prompt": ["a", "b", None], "reply": "r", "tools": ["find", "['find'", ""]})
    with pytest.warns(PepeWarning, match=r"Skipped 2 records. The first: row 2: .* is not a list"):
        assert len(runs(frame)) == 1


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (pd.DataFrame({"text": ["a"]}), "needs prompt and reply columns"),
        (pd.DataFrame({"prompt": ["a"], "Prompt ": ["b"]}), "2 columns named 'prompt'"),
        (pd.DataFrame({"prompt": [], "reply": []}), "Found no traces"),
        ([{"prompt": "a"}], "a file, a folder or a DataFrame"),
    ],
)
def test_an_unusable_table_is_refused(frame, cause):
    with pytest.raises(PepeError, match=cause):
        runs(frame)


def test_other_columns_do_not_make_a_table_another_format():
    before = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    (trace,) = runs(pd.DataFrame({"Prompt": "a", "Reply": "b", "run_type": "live", "history": [before]}))
    assert (trace.prompt, trace.history) == ("a", before)


SHEET = pd.DataFrame(
    {
        "Asked": ["São Paulo?", 'Two\nlines, "quoted"'],
        "Bot said": ["007", "N/A"],
        "Date": ["04/03/2026 10:30", "25/03/2026 10:30"],
        "Topic": ["late", "lost"],
        "Reward": ["1", "0"],
    }
)
OWN = {"prompt": "asked", "reply": "Bot Said"}
SAVED = {
    "t.csv": lambda path: SHEET.to_csv(path, index=False),
    "t.csv.gz": lambda path: SHEET.to_csv(path, index=False, sep=";", encoding="utf-8-sig"),
    "t.tsv": lambda path: SHEET.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "titled.csv": lambda path: path.write_text("Export, March\n\n" + SHEET.to_csv(index=False), "utf-8"),
    "t.xlsx": lambda path: SHEET.to_excel(path, index=False, startrow=2),
    "t.parquet": lambda path: SHEET.to_parquet(path),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_in_any_file_with_its_own_headers(tmp_path, name):
    SAVED[name](tmp_path / name)
    traces = list(read_traces(tmp_path / name, columns=OWN))
    assert [(t.prompt, t.reply, t.at.isoformat()[:16], t.verdict.label) for t in traces] == [
        ("São Paulo?", "007", "2026-03-04T10:30", "good"),
        ('Two\nlines, "quoted"', "N/A", "2026-03-25T10:30", "bad"),
    ]
    assert traces[0].meta == {"Topic": "late", "Reward": 1}
    assert [trace.id for trace in traces] == [trace.id for trace in read_traces(SHEET, columns=OWN)]


@pytest.mark.parametrize(
    "time", ["4 March 2026", "Mar 4, 2026 9:00 AM", "04-Mar-26", "2026/03/04", "20260304", 46085, 1772625600]
)
def test_a_time_as_people_write_it(time):
    (trace,) = runs(pd.DataFrame({"prompt": ["a"], "reply": "b", "at": [time]}))
    assert str(trace.at.date()) == "2026-03-04"


@pytest.mark.parametrize(
    ("time", "why"), [("04/03/2026", "ambiguous"), ("10:30", "not a time"), ("soon", "not a time")]
)
def test_a_time_that_cannot_be_read_is_named_and_kept(time, why):
    frame = pd.DataFrame({"prompt": ["a"], "reply": "b", "at": [time]})
    with pytest.warns(PepeWarning, match=f"row 1, .*{time}.*{why}"):
        (trace,) = runs(frame)
    assert (trace.at, trace.meta) == (None, {"at": time})


def test_dayfirst_settles_it():
    frame = pd.DataFrame({"prompt": ["a"], "reply": "b", "at": ["04/03/2026"]})
    assert [next(read_traces(frame, dayfirst=first)).at.month for first in (True, False)] == [3, 4]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"prompt": "Askd"}, "Did you mean 'Asked'"),
        ({"Asked": "prompt"}, "unknown field 'Asked'"),
        (None, "columns="),
    ],
)
def test_wrong_columns_are_explained(columns, cause):
    with pytest.raises(PepeError, match=cause):
        list(read_traces(SHEET, columns=columns))


def test_tools_on_offer_are_not_calls(read):
    offered = [{"name": "find", "description": "Finds.", "parameters": {}}]
    (trace,) = read({"prompt": "a", "reply": "b", "tools": offered})
    assert (trace.tools, list(trace.tool_schemas), trace.tools_visible) == ([], ["find"], False)


@pytest.mark.parametrize(("seconds", "tokens"), [("1.5", "1,200"), ("1,5", "1.200"), (" 1,50", "1\u00a0200")])
def test_numbers_as_people_write_them(seconds, tokens):
    (trace,) = runs(pd.DataFrame({"prompt": ["a"], "reply": "b", "seconds": seconds, "tokens_in": tokens}))
    assert (trace.seconds, trace.tokens_in) == (1.5, 1200)


def test_a_number_with_both_separators():
    frame = pd.DataFrame({"prompt": ["a", "b"], "reply": "c", "cost": ["$1,234.5", "1.234,5"]})
    assert [trace.cost for trace in runs(frame)] == [1234.5, 1234.5]


def test_a_footer_and_an_ambiguous_number_are_named(tmp_path):
    (tmp_path / "t.csv").write_text("prompt;reply;seconds\na;b;1,200\n  \nTotal;;1,200\n")
    with pytest.warns(PepeWarning, match=r"row 4: 'Total'.*footer.*\n.*seconds that is not a plain number"):
        (trace,) = read_traces(tmp_path / "t.csv")
    assert (trace.seconds, trace.meta) == (None, {"seconds": "1,200"})


def test_an_instruction_is_part_of_the_prompt(read):
    rows = [{"instruction": "Translate.", "input": text, "output": "b"} for text in ("Olá", "")]
    assert [trace.prompt for trace in read(*rows)] == ["Translate.\n\nOlá", "Translate."]
