import json

import pandas as pd
from support.samples import attempt

import pepe_nb as pn
from pepe_nb.analysis.frames import results_frame

META = [
    {"topic": "007", "n": 7, "model": "theirs", "tags": ["a"], "hard": True},
    {"topic": "N/A", "big": 2**70},
]


def test_meta_becomes_columns_as_typed_and_overwrites_none():
    frame = results_frame(attempt("x", "P") | {"meta": meta} for meta in META)
    assert frame.topic.tolist() == ["007", "N/A"]
    assert (frame.model[0], frame.meta_model[0], frame.big[1]) == ("a", "theirs", 2**70)
    assert [str(frame[name].dtype) for name in ("n", "hard", "tags")] == ["Int64", "boolean", "object"]


def test_meta_comes_back_from_an_export_and_from_printed_json(tmp_path):
    rows = [attempt("x", "P") | {"meta": meta, "passed": True} for meta in META]
    frame = results_frame(rows)
    pd.testing.assert_frame_equal(pn.read_results(pn.export(frame, tmp_path / "a.jsonl")), frame)
    (tmp_path / "a.json").write_text(json.dumps(rows))
    assert pn.read_results(tmp_path / "a.json").topic.tolist() == ["007", "N/A"]


def test_a_row_from_before_variants_gets_the_defaults():
    old = {"suite": "s", "case": "c", "model": "m", "repeat": 1, "status": "passed"}
    row = results_frame([old]).iloc[0]
    assert (row.variant, row.turns, row.flaky, row.known_failure, row.retries) == (
        "default",
        1,
        False,
        False,
        [],
    )
