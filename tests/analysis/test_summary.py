import pandas as pd
import pytest
from scipy.stats import binomtest
from support.samples import attempt, check, models, run

import pepe_nb as pn
from pepe_nb.analysis.frames import results_frame

BARE = ["suite", "case", "model", "repeat", "passed"]


@pytest.mark.parametrize(("passes", "cases"), [(0, 1), (0, 5), (5, 5), (17, 30)])
def test_one_repeat_gives_wilsons_interval(passes, cases):
    row = pn.summary(run("P " * passes + "F " * (cases - passes))).iloc[0]
    assert (row.ci_low, row.ci_high) == pytest.approx(binomtest(passes, cases).proportion_ci(method="wilson"))
    assert row.ci_low <= row.pass_rate <= row.ci_high
    assert row.ci_low < row.ci_high


def test_repeats_are_averaged_within_a_case_and_do_not_narrow_the_interval():
    columns = ["cases", "pass_rate", "ci_low", "ci_high"]
    assert pn.summary(run("PPPPPPP F"))[columns].equals(pn.summary(run("P F"))[columns])


def test_cases_of_one_name_stay_apart_and_runs_pool():
    twins = results_frame([attempt("x", "P", case_id="1"), attempt("x", "F", case_id="2")])
    row = pn.summary(pd.concat([twins, twins.assign(run_id="r2")])).iloc[0]
    assert (row.cases, row.attempts, row.pass_rate) == (2, 4, 0.5)


def test_errors_stay_in_the_denominator_even_if_marked_as_passed():
    row = pn.summary(run("P E E C").assign(passed=True)).iloc[0]
    assert (row.pass_rate, row.errors, row.cancelled) == (0.25, 2, 1)


def test_a_total_is_missing_unless_all_of_it_is_known():
    table = pn.summary(models(a="P P F F", b="P E", c="F")).set_index("model")
    assert table.loc["a", ["tokens_in", "tokens_out", "cost", "cost_per_pass"]].tolist() == [
        80,
        20,
        0.04,
        0.02,
    ]
    assert table.loc["b", ["tokens_in", "cost", "cost_per_pass"]].isna().all()
    assert pd.isna(table.cost_per_pass["c"])


def test_latency():
    row = pn.summary(run("P " * 21).assign(seconds=range(21))).iloc[0]
    assert (row.seconds_median, row.seconds_p95) == (10, 19)


def test_by_assertion_rates_checks_and_counts_each_attempt_once():
    checks = [check("contains", "a"), check("contains", "b", "no b"), check("tool_args", {"path": ["x"]})]
    results = results_frame([attempt("x", "F", checks=checks), attempt("y", "P", checks=[])])
    table = pn.summary(results, by=["suite", "model", "assertion"])
    assert table[["assertion", "pass_rate", "attempts", "cost"]].to_numpy().tolist() == [
        ["contains", 0.5, 1, 0.01],
        ["tool_args", 1.0, 1, 0.01],
    ]
    assert pn.summary(pn.assertions(results), by="assertion").pass_rate.tolist() == [0.5, 1]
    assert pn.summary(results, by="expected").expected.tolist() == ["a", "b", {"path": ["x"]}]


def test_assertions_carry_the_results_keys_and_never_pass_on_an_error():
    results = results_frame([attempt("x", "F"), attempt("y", "E", checks=[check("not_contains", "z")])])
    table = pn.assertions(results)
    assert table[["case", "assertion", "expected", "passed"]].to_numpy().tolist() == [
        ["x", "tool_called", "read_file", False],
        ["y", "not_contains", "z", False],
    ]
    assert table.reason[0] == "tool read_file was not called"
    assert {"run_id", "suite", "case_id", "model", "repeat"} <= set(table)


def test_any_column_groups_and_missing_keys_are_kept():
    results = run("P F E")
    assert pn.summary(results, by="error").attempts.tolist() == [2, 1]
    assert pn.summary(results, by="tools").tools.tolist() == [["read_file"], []]
    assert pn.summary(results, by="passed").passed.tolist() == [True, False]
    assert pn.summary(results, by=None).attempts.tolist() == [3]
    assert pn.summary(results.assign(model=[None, "a", None])).attempts.tolist() == [2, 1]
    categories = results.astype({"model": pd.CategoricalDtype(["z", "a"]), "status": "category"})
    assert pn.summary(categories).model.tolist() == ["a"]


@pytest.mark.parametrize(
    "passed", [[1, 0, 0], [1.0, 0.0, None], ["TRUE", "False", "false"], [True, None, False]]
)
def test_other_tools_ways_to_write_a_verdict(passed):
    table = pd.DataFrame({"suite": "s", "case": range(3), "model": "m", "repeat": 0, "passed": passed})
    assert pn.summary(table).pass_rate[0] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: pn.summary(r.assign(passed=0.4)), "true or false, not 0.4"),
        (lambda r: pn.summary(r.drop(columns="case")), "no column case"),
        (lambda r: pn.summary(r, by="modle"), "Did you mean 'model'"),
        (lambda r: pn.summary(r[BARE], by="assertion"), "no column checks"),
        (lambda r: pn.summary(r.assign(cost="free")), "cost should hold numbers"),
        (lambda r: pn.assertions(r.assign(checks="[{'a': 1}]")), "should hold lists"),
        (lambda r: pn.summary("results.csv"), "Expected a DataFrame"),
        (lambda r: pn.pass_k(r, k=[0]), "whole number"),
        (lambda r: pn.pass_k(r, k=1.5), "whole number"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(pn.PepeError, match=message):
        call(run("P F"))


@pytest.mark.parametrize(
    "analyse",
    [
        pn.assertions,
        pn.summary,
        pn.pass_k,
        pn.compare,
        lambda r: pn.diff(r, r),
        lambda r: pn.summary(r, by=["suite", "assertion"]),
    ],
)
def test_empty_results_keep_columns_and_dtypes_and_input_is_untouched(analyse):
    results = models(a="P F", b="F E")
    before = results.copy()
    empty = analyse(results.iloc[:0])
    assert empty.empty
    assert empty.dtypes.to_dict() == analyse(results).dtypes.to_dict()
    pd.testing.assert_frame_equal(results, before)


def test_pass_k_is_unbiased_and_missing_without_enough_repeats():
    table = pn.pass_k(models(a="PPF PFF", b="PPP P"), k=[1, 2, 4]).set_index(["model", "k"])
    assert table.loc["a", "pass_k"].tolist()[:2] == pytest.approx([1 / 2, 1 / 6])
    assert table.loc["a", "pass_at_k"].tolist()[:2] == pytest.approx([1 / 2, 5 / 6])
    assert table.pass_k.isna().tolist() == [False, False, True, False, True, True]


def test_pass_k_pools_runs_but_never_models():
    assert pn.pass_k(pd.concat([run("P"), run("P", run_id="r2")])).pass_k.tolist() == [1, 1]
    assert pn.pass_k(models(a="P", b="P"), k=2, by="suite").pass_k.isna().all()


def test_pass_k_reproduces_tau_bench(shared):
    rewards = pd.read_csv(shared / "traces/passk/rewards.csv")
    table = rewards.rename(
        columns={"domain": "suite", "task_id": "case", "trial": "repeat", "reward": "passed"}
    )
    assert pn.pass_k(table).pass_k.round(3).tolist() == [0.420, 0.273, 0.220, 0.200]


def test_scoreboard_is_wide_and_keeps_twins_apart():
    results = pd.concat([models(b="PF P", a="F"), results_frame([attempt("c0", "P", case_id="twin")])])
    assert pn.scoreboard(results).data.to_dict() == {"b": {"support": 0.75}, "a": {"support": 0.5}}
    cases = pn.scoreboard(results, by="case").data
    assert cases.index.tolist() == [("support", "c0"), ("support", "c1"), ("support", "c0 (2)")]
    assert cases.fillna(-1).to_numpy().tolist() == [[0.5, 0], [1, -1], [-1, 1]]


def test_scoreboard_escapes_names_and_never_rounds_up_to_all():
    page = pn.scoreboard(run("P " * 299 + "F", model="<b>$5", suite="<script>")).to_html()
    assert "<b>" not in page
    assert "<script>" not in page
    assert "mathjax_ignore" in page
    assert "&gt;99%" in page
    assert "background-color" in page
