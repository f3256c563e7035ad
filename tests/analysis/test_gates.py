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


def refund(reason, **fields):
    return one([check("actions", [{"name": "refund"}], reason)], **fields)


CENTS = "refund: amount was 6000, expected 60"
WORSE = f"{CENTS}\ndelete_account was called, and should not have been"


@pytest.mark.parametrize(
    ("before", "after", "green"),
    [
        (one([NO_PRICE]), one([NO_PRICE]), True),
        (one([NO_PRICE]), one([NO_PRICE], case="renamed", case_id="2"), True),
        (one([NO_PRICE]), one([NO_PRICE, QUICK]), True),
        (one([NO_PRICE, SLOW]), one([NO_PRICE, QUICK]), True),
        (refund(CENTS), refund("refund: amount was 600, expected 60"), False),
        (refund(CENTS), refund(CENTS, known_failure=True), True),
        (one([PRICE]), one([NO_PRICE], known_failure=True), True),
        (refund(CENTS), refund(WORSE), False),
        (refund(CENTS, known_failure=True), refund(WORSE, known_failure=True), False),
        (one([NO_PRICE, QUICK], known_failure=True), one([NO_PRICE, SLOW], known_failure=True), False),
        (one([NO_PRICE, QUICK]), one([PRICE, SLOW]), False),
        (one([NO_PRICE]), one([NO_PRICE, SLOW]), False),
        (one([PRICE]), one([PRICE, SLOW]), False),
        (one([NO_PRICE]), one([NO_PRICE], prompt="Other", case_id="2", case_hash="2"), False),
        (one([PRICE]), one([NO_PRICE], case="y", prompt="Other", case_id="2", case_hash="2"), False),
        (attempt("x", "E"), attempt("x", "F"), False),
    ],
)
def test_a_baseline_excuses_only_the_same_failure(before, after, green):
    old, new = (results_frame([row, attempt("other", "P")]) for row in (before, after))
    assert (gate(new, baseline=old) == []) == green
    assert Baseline(old).regressed(after) != green


def test_every_variant_is_held_to_a_baseline_that_had_none():
    after = pd.concat([run("P P", variant="short"), run("P F", variant="long")])
    changes = pn.diff(run("P P"), after)
    assert changes[["variant", "change"]].to_numpy().tolist()[0] == ["long", "regressed"]
    assert set(changes.change[1:]) == {"same"}


@pytest.mark.parametrize(
    ("flaky", "failed_before", "green"),
    [(1, 0, True), (9, 0, True), (10, 0, False), (12, 9, True), (30, 9, False)],
)
def test_flaky_cases_are_excused_only_as_far_as_noise_explains_them(flaky, failed_before, green):
    after = results_frame(
        attempt(f"c{n}", "F", flaky=True, retries=["passed"]) if n < flaky else attempt(f"c{n}", "P")
        for n in range(100)
    )
    assert (gate(after, baseline=run("P " * (100 - failed_before) + "F " * failed_before)) == []) == green
    assert (gate(after) == []) == (flaky < 10)


@pytest.mark.parametrize(("repeats", "flaky", "green"), [(3, 5, True), (3, 6, False), (10, 3, False)])
def test_a_baseline_with_more_tries_shows_how_little_noise_there_is(repeats, flaky, green):
    after = results_frame(
        attempt(f"c{n}", "F", flaky=True, retries=["passed"]) if n < flaky else attempt(f"c{n}", "P")
        for n in range(100)
    )
    assert (gate(after, baseline=run(f"{'P' * repeats} " * 100)) == []) == green


def test_a_diverged_attempt_is_in_every_denominator_and_apart_from_failures():
    results = run("P D F E")
    row = pn.summary(results).iloc[0]
    assert (row.pass_rate, row.diverged, row.errors) == (0.25, 1, 1)
    assert pn.pass_k(results).pass_k[0] == pn.scoreboard(results).data.a.iloc[0] == 0.25
    changed = pn.diff(run("P P P P"), results).set_index("case").loc["c1"]
    assert (changed.change, changed.errored, changed.pass_rate_after) == ("diverged", False, 0)
    assert changed.reason == "diverged: find_order(7) was never recorded"


def test_only_an_apparent_regression_is_worth_another_try():
    baseline = Baseline(pd.concat([run("P F PF"), run("F", model="b")]))
    assert baseline.regressed(attempt("c0", "F"))
    assert baseline.regressed(attempt("new", "F"))
    others = [attempt("c0", letter) for letter in "PECSD"] + [attempt(name, "F") for name in ("c1", "c2")]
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
        (run("F " * 20, flaky=True), {"baseline": run("P " * 20)}, "more than noise"),
        (run("F", flaky=True), {"min_pass_rate": 0.5}, "passed 0%"),
    ],
)
def test_gate(results, options, reason):
    assert [reason in text for text in gate(results, **options)] == ([True] if reason else [])


def test_what_a_green_gate_must_still_say():
    rows = [
        attempt("c0", "P", known_failure=True),
        attempt("c1", "F", flaky=True),
        attempt("c2", "S"),
        attempt("c3", "P"),
    ]
    table, baseline = detailed(results_frame(rows)), detailed(run("F P P P P P"))
    assert gate(table, baseline=baseline) == []
    said = notices(table, pair_up(baseline, table))
    assert [(note.code, note.subject) for note in said] == [
        ("cases_removed", "support / c4"),
        ("cases_removed", "support / c5"),
        ("known_failure_passes", "support / c0"),
        ("passed_when_tried_again", "support / c1"),
        ("cases_skipped", "support / c2"),
    ]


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
