"""Edited checks, unfinished runs, known failures, flaky and skipped cases."""

import pandas as pd
import pytest
from support.samples import attempt, check, run

import pepe_nb as pn
from pepe_nb.analysis.diff import Baseline, pair_up
from pepe_nb.analysis.frames import results_frame
from pepe_nb.analysis.gates import gate, notices
from pepe_nb.analysis.table import detailed

PRICE, NO_PRICE = check("contains", "$49"), check("contains", "$49", "no $49")
QUICK, SLOW = check("max_seconds", 60), check("max_seconds", 60, "too slow")
SILENT = check("reply", "any text", "reply is empty")


def one(checks, **fields):
    letter = "P" if all(each["passed"] for each in checks) else "F"
    own = str([each["assertion"] for each in checks if each is not SILENT])
    return attempt("x", letter, **{"checks": checks, "case_hash": own, "failures": []} | fields)


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        (one([PRICE]), one([NO_PRICE, QUICK]), "regressed"),
        (one([PRICE, QUICK]), one([NO_PRICE]), "regressed"),
        (one([PRICE]), one([NO_PRICE, QUICK], case="renamed", case_id="2"), "regressed"),
        (one([PRICE]), one([NO_PRICE], case_hash="other tool results"), "regressed"),
        (one([PRICE, SLOW]), one([NO_PRICE, SLOW]), "regressed"),
        (one([]), one([QUICK, SILENT]), "regressed"),
        (one([PRICE]), one([PRICE, SLOW]), "edited"),
        (one([]), one([SLOW]), "edited"),
        (one([NO_PRICE]), one([NO_PRICE, QUICK]), "edited"),
        (one([PRICE]), one([NO_PRICE], prompt="Other", case_id="2", case_hash="2"), "edited"),
        (one([NO_PRICE, SLOW]), one([NO_PRICE, QUICK]), "same"),
    ],
)
def test_a_check_that_is_unchanged_and_passed_before_has_regressed(before, after, change):
    old, new = results_frame([before]), results_frame([after])
    assert pn.diff(old, new).change.tolist() == [change]
    assert bool(gate(new, baseline=old)) == (change == "regressed")
    if after["case"] == "x":
        assert Baseline(old).regressed(after) == (change == "regressed")


def test_only_an_apparent_regression_is_worth_another_try():
    baseline = Baseline(pd.concat([run("P F PF"), run("F", model="b")]))
    assert baseline.regressed(attempt("c0", "F"))
    others = [attempt("c0", letter) for letter in "PECS"] + [
        attempt(name, "F") for name in ("c1", "c2", "new")
    ]
    others += [attempt("c0", "F", model="b"), attempt("c0", "F", known_failure=True)]
    assert not any(map(baseline.regressed, others))


@pytest.mark.parametrize(
    ("results", "options", "reason"),
    [
        (run("P P P C"), {"min_pass_rate": 0.5}, "did not finish"),
        (run("P S"), {}, None),
        (run("P S"), {"min_pass_rate": 1, "baseline": run("P P")}, None),
        (run("S S"), {}, "every case was skipped"),
        (run("S"), {"min_pass_rate": 0}, "every case was skipped"),
        (run("S"), {"baseline": run("P")}, "every case was skipped"),
        (run("P F", known_failure=True), {}, None),
        (run("F F", known_failure=True), {"min_pass_rate": 1, "baseline": run("P F")}, None),
        (run("E", known_failure=True), {}, "errored"),
        (run("F", flaky=True), {}, None),
        (run("F " * 20, flaky=True), {"baseline": run("P " * 20)}, None),
        (run("F", flaky=True), {"min_pass_rate": 0.5}, "passed 0%"),
        (run("F" * 12, flaky=True), {"baseline": run("P" * 12)}, "regressed"),
    ],
)
def test_gate(results, options, reason):
    assert [reason in text for text in gate(results, **options)] == ([True] if reason else [])


def test_what_a_green_gate_must_still_say():
    rows = [
        attempt("c0", "P", known_failure=True),
        attempt("c1", "F", flaky=True),
        attempt("c2", "S"),
        attempt("c3", "F", prompt="Other", case_hash="edited"),
    ]
    table, baseline = detailed(results_frame(rows)), detailed(run("F P P P P P"))
    assert gate(table, baseline=baseline) == []
    said = notices(table, pair_up(baseline, table))
    starts = ["2 cases in the baseline were removed", "since being edited", "now passes", "flaky", "skipped"]
    assert all(start in text for start, text in zip(starts, said, strict=True))
    assert said[0].endswith("support / c4, support / c5.")


def test_skipped_cases_are_in_the_totals_and_outside_the_rates():
    row = pn.summary(run("P F S S")).iloc[0]
    assert (row.cases, row.attempts, row.skipped, row.pass_rate, row.cost) == (4, 4, 2, 0.5, 0.02)
    assert row.ci_low == pn.summary(run("P F")).ci_low[0]
    assert pn.summary(run("S"))[["pass_rate", "ci_low", "cost"]].isna().all(axis=None)
    assert pn.pass_k(run("P S")).pass_k[0] == pn.scoreboard(run("P S")).data.a.iloc[0] == 1
    assert pn.compare(pd.concat([run("P P"), run("P S", model="b")]))[["cases", "delta"]].iloc[
        0
    ].tolist() == [1, 0]
    assert pn.diff(run("P S"), run("S F")).change.tolist() == ["new", "skipped"]
