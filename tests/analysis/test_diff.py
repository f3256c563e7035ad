import pytest
from support.samples import attempt, check, models, run

import pepe_nb as pn
from pepe_nb.analysis.frames import results_frame
from pepe_nb.analysis.gates import gate


def changes(before, after, drop=()):
    before, after = (results_frame(rows).drop(columns=list(drop)) for rows in (before, after))
    return pn.diff(before, after)[["case", "change"]].to_numpy().tolist()


@pytest.mark.parametrize(
    ("before", "after", "change", "errored"),
    [
        ("P", "F", "regressed", False),
        ("F", "P", "fixed", False),
        ("PP", "P", "same", False),
        ("F", "FF", "same", False),
        ("PPP", "PFF", "flaky", False),
        ("PF", "FP", "flaky", False),
        ("P" * 10, "PP" + "F" * 8, "regressed", False),
        ("P", "E", "flaky", True),
        ("P", "C", "flaky", True),
        ("E", "P", "flaky", True),
        ("PPP", "PEP", "same", True),
        ("PPP", "EFE", "regressed", True),
    ],
)
def test_changes(before, after, change, errored):
    assert pn.diff(run(before), run(after))[["change", "errored"]].to_numpy().tolist() == [[change, errored]]


def test_regressions_come_first_with_the_check_and_the_tools():
    table = pn.diff(run("P P P"), run("P E F"))
    assert table.case.tolist() == ["c2", "c1", "c0"]
    assert table.reason.tolist() == ["tool read_file was not called", "error: 429 rate limit", ""]
    assert (table.tools_before[0], table.tools_after[0]) == (["read_file"], [])


@pytest.mark.parametrize("drop", [(), ("case_hash",), ("case_hash", "case_id")])
def test_edited_renamed_new_and_removed(drop):
    before = [attempt(name, "P") for name in ("checks", "prompt", "old name", "gone", "silent")]
    after = [
        attempt("checks", "F", case_hash="2", checks=[check("contains", "x", "no x")]),
        attempt("prompt", "F", case_hash="3", case_id="3", prompt="Other"),
        attempt("new name", "F", case_hash="hash old name", prompt="Ask old name"),
        attempt("silent", "F", checks=[check("tool_called", "read_file"), check("reply", None, "empty")]),
        attempt("added", "F"),
    ]
    assert changes(before, after, drop) == [
        ["new name", "regressed"],
        ["silent", "regressed"],
        ["checks", "edited"],
        ["prompt", "edited"],
        ["added", "new"],
        ["gone", "removed"],
    ]


@pytest.mark.parametrize("ids", ["12", "11"])
def test_cases_of_one_name_pair_by_content_not_by_position(ids):
    def twins(*letters):
        return [attempt("x", letter, case_id=ids[n], case_hash=str(n)) for n, letter in enumerate(letters)]

    assert changes(twins("P", "F"), twins("F", "P")[::-1]) == [["x", "regressed"], ["x", "fixed"]]


def test_removing_a_twin_does_not_hide_the_others_regression():
    before = [attempt("x", "P", case_id=number, case_hash=number) for number in "12"]
    after = [attempt("x", "F", case_id="1", case_hash="2")]
    assert changes(before, after) == [["x", "regressed"], ["x", "removed"]]


def test_models_pair_by_name_or_one_to_one():
    row = pn.diff(run("P", model="old"), run("F", model="new")).iloc[0]
    assert (row.model, row.change) == ("new", "regressed")
    assert "was named old" in row.reason
    table = pn.diff(models(a="P", b="P"), models(c="P", b="F"))
    assert dict(zip(table.model, table.change, strict=True)) == {"b": "regressed", "c": "new", "a": "removed"}


def test_a_bare_table_is_enough():
    bare = ["suite", "case", "model", "passed"]
    assert pn.diff(run("P F")[bare], run("F F")[bare]).change.tolist() == ["regressed", "same"]


@pytest.mark.parametrize(
    ("results", "baseline", "least", "reason"),
    [
        (run("P P"), None, None, None),
        (run("P F"), None, None, "1 attempt failed"),
        (run("P C"), None, None, "did not finish"),
        (run(""), None, 0, "no results"),
        (run("P F F"), run("P F"), None, "unlike in the baseline: support / c2"),
        (run("P F"), run("P F"), None, None),
        (run("F F"), run("F F"), None, "no case passed"),
        (run("F F"), None, 0, "no case passed"),
        (run("F", case_hash="edited", checks=[check("contains", "x", "no x")]), run("P"), None, "unlike in"),
        (run("P"), run("P P"), None, None),
        (run("PF"), run("PP"), None, "passed 2 of 2, now 1 of 2"),
        (run("FP"), run("PF"), None, None),
        (run("P F"), run("P P"), None, "regressed: support / c1 on a: tool read_file"),
        (run("P E"), run("P F"), None, "429 rate limit"),
        (run("PFFF " * 8), run("PPPF " * 8), None, "more than chance"),
        (run("P"), run("P", suite="other"), None, "no verdict"),
        (run("P"), run("P", model="other"), None, "no verdict"),
        (models(a="P", b="P"), run("P"), None, "cases for b"),
        (run("P"), run("E"), None, "no verdict"),
        (run("P"), run(""), None, "no verdict"),
        (run("PPPPPPPFFF " * 3), None, 0.7, None),
        (run("P D"), None, None, "1 attempt diverged, such as: find_order(7)"),
        (run("P D"), run("P D"), None, "diverged"),
        (run("P D", known_failure=True), None, None, "diverged"),
        (run("P P P D"), None, 0.5, "diverged"),
        (run("P P P E"), None, 0.75, None),
        (run("P P P E"), None, 0.8, "a passed 75%"),
        (models(a="P P", b="P F"), None, 0.7, "b passed 50%, below the minimum of 70%"),
        (run("P F"), run("P F"), 0.9, "below the minimum"),
    ],
)
def test_gate(results, baseline, least, reason):
    reasons = gate(results, baseline=baseline, min_pass_rate=least)
    assert [reason in text for text in reasons] == ([True] if reason else [])
