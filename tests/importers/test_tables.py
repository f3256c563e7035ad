import io

import numpy as np
import pandas as pd
import pytest

from pepe_nb.errors import PepeError, PepeWarning
from pepe_nb.importers.reader import read_traces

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
    assert (trace.source, trace.tools, trace.outcome) == ("table", BOTH, "error")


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
