import io
import json
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import pepe_nb as pn

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.notes.PepeWarning")
seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

AWKWARD = [
    "NA",
    "null",
    "007",
    "1.50",
    "1e3",
    "TRUE",
    "=1+1",
    "'=1",
    "-",
    " ",
    "a\r\nb",
    "\r",
    "_x000D_",
    "[a]",
    "\0",
]
texts = st.sampled_from(AWKWARD) | st.text(st.characters(exclude_categories=["Cs"]), min_size=1, max_size=8)
names = st.sampled_from(["bash", "read_file", "mcp__a__b", "Search the web"])
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.floats(-1e9, 1e9) | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=3,
)
expects = st.fixed_dictionaries(
    {},
    optional={
        "contains": st.none() | texts | st.lists(texts, max_size=2),
        "not_contains": st.lists(texts, max_size=2),
        "matches": st.sampled_from(["-?1", "None", "42", " ", r"\d"]),
        "tool_called": names | st.lists(names, max_size=2),
        "tool_args": st.dictionaries(
            names, st.dictionaries(texts, values, max_size=2), min_size=1, max_size=1
        ),
        "max_tool_calls": st.integers(0, 9),
        "max_cost": st.floats(0, 100),
        "judge": texts,
    },
)
messages = st.fixed_dictionaries({"role": st.sampled_from(["user", "assistant"]), "content": texts})
optional = {"name": texts, "agent": st.none() | texts, "recorded": texts, "from_trace": texts}
optional |= {"expect": expects, "history": st.lists(messages, max_size=2), "note": values}
suites = st.lists(st.fixed_dictionaries({"prompt": texts}, optional=optional), min_size=1, max_size=3)

TRIPS = {
    "frame": lambda frame, folder: frame,
    "csv": lambda frame, folder: pd.read_csv(pn.export(frame, folder / "a.csv")),
    # With its default line ending, pandas leaves a lone \r unquoted and can't read the file back itself.
    "to_csv": lambda frame, folder: pd.read_csv(io.StringIO(frame.to_csv(lineterminator="\r\n"), newline="")),
    "xlsx": lambda frame, folder: pd.read_excel(pn.export(frame, folder / "a.xlsx")),
}


@pytest.mark.parametrize("trip", TRIPS)
@settings(seeded, max_examples=20)
@given(cases=suites)
def test_cases_survive_a_round_trip(trip, cases):
    # pandas' own CSV loses the rest of a cell at a NUL, which can leave no prompt to know the case by.
    assume(trip != "to_csv" or not any("\0" in case["prompt"] for case in cases))
    with tempfile.TemporaryDirectory() as folder:
        ws = pn.Workspace(folder)
        (ws.home / "evals").mkdir()
        (ws.home / "evals" / "a.json").write_text(json.dumps(cases))
        path = ws.save_cases("b", TRIPS[trip](ws.cases("a"), Path(folder)))
        assert json.dumps(json.loads(path.read_bytes()), sort_keys=True) == json.dumps(cases, sort_keys=True)


@settings(seeded, max_examples=30)
@given(cases=suites)
def test_case_objects_survive_a_file(cases):
    made = [pn.Case(**case) for case in cases]
    with tempfile.TemporaryDirectory() as folder:
        path = pn.Workspace(folder).save_cases("a", made)
        assert [pn.Case(**case).to_dict() for case in json.loads(path.read_bytes())] == [
            c.to_dict() for c in made
        ]


words = st.text("aAσςΣİıß \0\ud800", max_size=4)


@settings(seeded, max_examples=200)
@given(word=words, reply=words, tools=st.lists(words, max_size=3))
def test_a_negated_check_is_the_opposite_of_its_twin(word, reply, tools):
    for key, twin in (("contains", "not_contains"), ("tool_called", "tool_not_called")):
        assert bool(pn.check({key: word}, reply, tools)) != bool(pn.check({twin: word}, reply, tools))
