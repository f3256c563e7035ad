import numpy as np
import pandas as pd
import pytest
from scipy import stats as scipy
from support.samples import attempt, check, models, run

import pepe_nb as pn
from pepe_nb.analysis import stats
from pepe_nb.analysis.frames import results_frame


def scored(scores, letter="P", **fields):
    return results_frame(
        attempt(f"c{number}", letter, checks=[check("overlap", 0.1) | {"score": score}], **fields)
        for number, score in enumerate(scores)
    )


def test_a_mean_of_even_scores_has_students_interval():
    scores = np.linspace(0.3, 0.7, 21)
    row = pn.summary(scored(scores), metric="overlap").iloc[0]
    assert (row["mean"], row.measured) == pytest.approx((0.5, 21))
    assert (row.mean_low, row.mean_high) == pytest.approx(scipy.ttest_1samp(scores, 0).confidence_interval())
    assert pn.assertions(scored(scores)).score.tolist() == list(scores)


def test_repeats_are_averaged_and_errors_have_no_value():
    results = pd.concat([scored([1, 0]), scored([1]), scored([0.5] * 3, "E")])
    row = pn.summary(results, metric="overlap").iloc[0]
    assert (row["mean"], row.measured, row.errors) == (0.5, 2, 3)
    assert pn.summary(run("P E").assign(seconds=[4, 0.01]), metric="seconds")["mean"][0] == 4


def test_an_interval_is_never_made_of_too_little():
    assert pn.summary(scored([0.4]), metric="overlap")[["mean_low", "mean_high"]].isna().all(axis=None)
    assert 0.8 < pn.summary(scored([1.0] * 20), metric="overlap").mean_low[0] < 0.9


def test_a_higher_score_is_better_and_so_is_a_lower_cost():
    scores = np.linspace(0.3, 0.7, 20)
    results = pd.concat([scored(scores), scored(scores + 0.1, model="b", cost=0.02)])
    higher, dearer, same = (
        pn.compare(results, metric=name).iloc[0] for name in ("overlap", "cost", "tokens")
    )
    assert (higher.verdict, higher.wins, dearer.verdict, dearer.losses) == ("better", 20, "worse", 20)
    assert (higher.delta, dearer.delta) == pytest.approx((0.1, 0.01))
    assert dearer.ci_low < 0.01 < dearer.ci_high
    assert (same.verdict, same.delta) == ("inconclusive", 0)
    assert pn.compare(results, metric="cost", margin=0.02).verdict[0] == "as good"


def test_a_model_is_not_faster_for_failing_on_the_slow_cases():
    results = models(a="P " * 30, b="P " * 10 + "E " * 20)
    results["seconds"] = [2.0] * 29 + [9] + [1.0] * 30
    assert pn.compare(results, metric="seconds").verdict[0] == "run again"


def test_an_unknown_metric_is_named():
    with pytest.raises(pn.PepeError, match="Did you mean 'overlap'"):
        pn.summary(scored([1]), metric="overlp")
    with pytest.raises(pn.PepeError, match="reply should hold numbers"):
        pn.summary(scored([1]), metric="reply")


def test_a_means_interval_covers_a_long_tail_from_ten_cases():
    times = np.random.default_rng(0).lognormal(0, 1, (2000, 10))
    low, high = np.array([stats.mean_interval(values) for values in times]).T
    assert np.mean((low <= np.exp(0.5)) & (np.exp(0.5) <= high)) >= 0.93


@pytest.mark.parametrize("cases", [10, 50])
def test_intervals_cover_skewed_values(cases):
    rng, mean = np.random.default_rng(0), np.exp(0.125)
    first, second = rng.lognormal(0, 0.5, (2, 400, cases))
    low, high = np.array([stats.mean_interval(values) for values in first]).T
    assert 0.92 <= np.mean((low <= mean) & (mean <= high)) <= 0.99
    low, high, _ = np.array([stats.paired_means(gaps, mean) for gaps in 0.8 * second - first]).T
    assert np.mean((low <= -0.2 * mean) & (-0.2 * mean <= high)) >= 0.93
