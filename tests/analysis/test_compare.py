from itertools import product

import numpy as np
import pandas as pd
import pytest
from support.samples import check, models, run

import pepe_nb as pn
from pepe_nb.analysis import stats


def test_one_repeat_is_exact_mcnemar():
    row = pn.compare(models(a="F " * 9 + "P " * 11, b="P " * 9 + "F " + "P " * 10), baseline="a").iloc[0]
    assert (row.model, row.baseline, row.wins, row.losses, row.verdict) == ("b", "a", 9, 1, "better")
    assert row.p_value == pytest.approx(2 * 11 / 1024)
    assert 0 < row.ci_low < row.delta == 0.4 < row.ci_high
    assert pd.isna(row.cases_needed)


def test_holm_corrects_for_the_number_of_models():
    results = models(a="P " * 10, b="F " * 6 + "P " * 4, c="F " * 10, d="P " * 10)
    table = pn.compare(results, "a")
    assert table.p_unadjusted.tolist() == pytest.approx([2 / 64, 2 / 1024, 1])
    assert table.p_value.tolist() == pytest.approx([4 / 64, 6 / 1024, 1])
    assert table.verdict.tolist() == ["inconclusive", "worse", "inconclusive"]


def test_repeats_are_not_cases():
    row = pn.compare(models(a="FFFFFFFF " * 3, b="PPPPPPPP " * 3)).iloc[0]
    assert (row.p_value, row.verdict) == (0.25, "inconclusive")


def test_only_shared_cases_count_and_the_note_says_what_bears_on_it():
    results = pd.concat([run("P P F F"), run("P E", model="b")])
    row = pn.compare(results.sample(frac=1, random_state=0), "a").iloc[0]
    assert (row.cases, row.delta) == (2, -0.5)
    assert "Left out: 2 cases" in row.note
    assert "b had 1 error, counted" in row.note
    assert f"About {row.cases_needed} cases" in row.note


def test_no_shared_case_is_inconclusive():
    row = pn.compare(pd.concat([run("P"), run("F", model="b", suite="other")])).iloc[0]
    assert (row.cases, row.verdict) == (0, "inconclusive")
    assert pd.isna(row.delta)
    assert "no case in common" in row.note


def test_a_tie_has_width_and_a_number_of_cases():
    row = pn.compare(models(a="P P F", b="P P F")).iloc[0]
    assert row.ci_low < row.delta == 0 < row.ci_high
    assert row.cases_needed > 3


def test_a_missing_baseline_or_rival_is_said():
    with pytest.raises(pn.PepeError, match="Did you mean 'large'"):
        pn.compare(models(small="P", large="P"), "larg")
    with pytest.warns(pn.PepeWarning, match="one model"):
        assert pn.compare(run("P")).empty


def test_the_sign_flip_test_equals_counting_every_flip():
    gaps = np.array([0.2, -0.4, 1, 0.6, 0, 0.2, 1 / 3, -0.25, 0.8])
    sums = np.array(list(product((-1, 1), repeat=len(gaps)))) @ gaps
    assert stats.sign_flip_test(gaps) == pytest.approx(np.mean(np.abs(sums) >= gaps.sum() - 1e-9))


@pytest.mark.parametrize(
    "gaps", [[1] * 3 + [0] * 17, [1] * 7 + [-1] * 3 + [0] * 20, [0.4, 0.2, -0.2, 0, 0.6]]
)
def test_the_cases_needed_do_settle_it(gaps):
    rng, needed = np.random.default_rng(0), stats.cases_needed(np.array(gaps), 1)
    settled = [stats.paired_test(rng.choice(gaps, needed))[2] < 0.05 for _ in range(200)]
    assert 0.72 < np.mean(settled) < 0.98


def test_a_verdict_that_rests_on_errors_is_to_run_again():
    results = models(
        a="P " * 30, worse="F " * 20 + "P " * 9 + "E", down="E " * 30, patchy="E " * 10 + "P " * 20
    )
    table = pn.compare(results, "a")
    assert table.verdict.tolist() == ["worse", "run again", "run again"]
    assert table.p_value.isna().tolist() == [False, True, True]
    assert pn.compare(models(a="E " * 9, b="E " * 9), margin=0.5).verdict[0] == "run again"


def test_the_baselines_errors_are_named_as_its_own():
    note = pn.compare(models(a="E E P P", b="P P P P")).note[0]
    assert "The baseline, a, had 2 errors" in note
    assert "b had" not in note


@pytest.mark.parametrize("drop", [[], ["case_hash"]])
def test_cases_whose_checks_differ_carry_no_verdict(drop):
    loosened = run("P " * 20, model="b", case_hash="edited", checks=[check("contains", "49")])
    row = pn.compare(pd.concat([run("F " * 20), loosened]).drop(columns=drop)).iloc[0]
    assert (row.verdict, row.cases) == ("inconclusive", 0)
    assert "20 cases whose checks were edited" in row.note


def test_an_interval_excludes_zero_only_where_the_test_agrees():
    for losses, wins, ties in product(range(8), range(3), (0, 5, 50)):
        if gaps := [-1.0] * losses + [1.0] * wins + [0.0] * ties:
            low, high, p_value = stats.paired_test(np.array(gaps))
            assert p_value < 0.05 or low <= 0 <= high


@pytest.mark.parametrize(
    ("rival", "margin", "verdict"),
    [
        ("P " * 500, None, "inconclusive"),
        ("P " * 500, 0.02, "as good"),
        ("P " * 20, 0.02, "inconclusive"),
        ("F " * 9 + "P " * 491, 0.02, "worse"),
        ("F " * 9 + "P " * 491, 0.05, "as good"),
        ("E " * 30 + "P " * 470, 0.02, "run again"),
    ],
    ids=range(6),
)
def test_as_good_when_the_interval_rules_out_a_greater_loss(rival, margin, verdict):
    assert pn.compare(models(a="P " * 500, b=rival), margin=margin).verdict[0] == verdict


def test_the_cases_needed_for_a_margin_do_reach_it():
    needed = pn.compare(models(a="P " * 20, b="P " * 20), margin=0.02).cases_needed[0]
    assert needed < 200
    assert pn.compare(models(a="P " * needed, b="P " * needed), margin=0.02).verdict[0] == "as good"


@pytest.mark.parametrize("margin", [2, -0.1, "2%", float("nan")])
def test_a_margin_is_a_share(margin):
    with pytest.raises(pn.PepeError, match="largest loss"):
        pn.compare(models(a="P", b="P"), margin=margin)


@pytest.mark.parametrize(("cases", "repeats"), list(product((5, 30, 200), (1, 5))))
def test_intervals_cover_and_equal_models_are_rarely_called_different(cases, repeats):
    rng = np.random.default_rng(0)
    rates = np.repeat(np.arange(1, 10) / 10, 150)
    chances = rng.beta(2 * rates, 2 * (1 - rates), (cases, len(rates))).T
    first, equal, weaker = (rng.binomial(repeats, p) / repeats for p in (chances, chances, 0.8 * chances))

    low, high = stats.wilson(first.mean(axis=1), np.full(len(rates), cases))
    assert np.mean((low <= rates) & (rates <= high)) >= 0.93
    low, high, p_values = np.array([stats.paired_test(gaps) for gaps in weaker - first]).T
    assert np.mean((low <= -0.2 * rates) & (-0.2 * rates <= high)) >= 0.93
    assert not ((p_values < 0.05) & (low <= 0) & (high >= 0)).any()
    assert np.mean([stats.paired_test(gaps)[2] < 0.05 for gaps in equal - first]) <= 0.06


@pytest.mark.parametrize("baseline", [None, "1.4"])
def test_groups_that_share_no_cases_are_compared_unpaired(baseline):
    results = run("P " * 56 + "F " * 14 + "P " * 48 + "F " * 32)
    results["release"] = ["1.4"] * 70 + ["1.5"] * 80
    results["seconds"] = [1.0, 2.0] * 35 + [3.0, 5.0] * 40
    (row,) = pn.compare(results, baseline, by="release").itertuples()
    assert (row.release, row.baseline, row.verdict, row.cases) == ("1.5", "1.4", "worse", 150)
    # Newcombe's own example, of 56 in 70 against 48 in 80.
    assert (row.delta, row.ci_low, row.ci_high) == pytest.approx((-0.2, -0.3339, -0.0524), abs=1e-4)
    assert row.wins is pd.NA
    slower = pn.compare(results, baseline, by="release", metric="seconds").iloc[0]
    assert (slower.delta, slower.verdict) == (2.5, "worse")
    with pytest.raises(pn.PepeError, match=r"unknown release '1\.3'"):
        pn.compare(results, "1.3", by="release")
