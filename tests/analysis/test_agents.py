"""Different agents are never one agent's repeats."""

import pandas as pd
import pytest
from support.samples import run

import pepe_nb as pn
from pepe_nb.analysis.gates import gate

GOOD, BAD = "P " * 8, "F " * 8


def grid():
    cells = {("v1", "a"): BAD, ("v2", "a"): GOOD, ("v1", "b"): GOOD, ("v2", "b"): GOOD}
    return pd.concat(
        run(letters, variant=variant, model=model) for (variant, model), letters in cells.items()
    )


@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        ({"variant": "v1"}, {"variant": "v2"}, ["v1", "v2"]),
        ({}, {"agent_hash": "y", "run_id": "r2"}, ["run r1", "run r2"]),
        ({"run_name": "long"}, {"agent_hash": "y", "run_id": "r2", "run_name": "short"}, ["long", "short"]),
        ({}, {"agent": "sales", "run_id": "r2"}, ["support", "sales"]),
        ({"variant": "v"}, {"variant": "v", "agent_hash": "y"}, ["v (version 1)", "v (version 2)"]),
    ],
)
def test_two_agents_on_one_model_stay_apart(old, new, names):
    results = pd.concat([run(BAD, **old), run(GOOD, **new)])
    assert pn.summary(results)[["variant", "pass_rate"]].to_numpy().tolist() == [[names[0], 0], [names[1], 1]]
    assert pn.pass_k(results, by=None).k.tolist() == [1]
    assert list(pn.scoreboard(results).data) == names
    assert pn.compare(results)[["variant", "baseline", "verdict"]].iloc[0].tolist() == [
        *names[::-1],
        "better",
    ]
    assert pn.diff(results, results).change.tolist() == ["same"] * 16
    assert gate(results, min_pass_rate=0.4) == [f"{names[0]} passed 0%, below the minimum of 40%"]


def test_runs_of_one_agent_are_repeats_though_each_case_has_its_own_prompt():
    first = run("P F").assign(agent_hash=["x", "y"])
    results = pd.concat([first, first.assign(run_id="r2"), first.assign(run_id="r3", agent_hash=["x", "z"])])
    assert pn.summary(results[:4]).columns[0] == "model"
    assert pn.summary(results)[["variant", "attempts"]].to_numpy().tolist() == [["run r1", 4], ["run r3", 2]]


def test_pooled_agents_weigh_the_same_whatever_their_repeats():
    results = pd.concat([run("PPP", variant="v1"), run("F", variant="v2")])
    assert pn.summary(results, by="suite").pass_rate[0] == 0.5


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"baseline": "v1", "by": "variant"}, [("v2", "a", 1), ("v2", "b", 0)]),
        ({"baseline": "v1"}, [("v2", "a", 1), ("v2", "b", 0)]),
        ({"baseline": "a"}, [("v1", "b", 1), ("v2", "b", 0)]),
        (
            {"baseline": ("v2", "b"), "by": ["variant", "model"]},
            [("v1", "a", -1), ("v2", "a", 0), ("v1", "b", 0)],
        ),
        ({}, [("v2", "a", 1), ("v1", "b", 1), ("v2", "b", 1)]),
    ],
)
def test_a_grid_is_compared_like_with_like(options, rows):
    table = pn.compare(grid(), **options)
    assert list(zip(table.variant, table.model, table.delta, strict=True)) == rows


def test_any_column_can_be_compared_and_one_about_cases_splits_the_comparison():
    results = pd.concat([run("F F P P").assign(heat=0.0), run("P P P P").assign(heat=0.7)])
    results["topic"] = list("xxyy") * 2
    table = pn.compare(results, baseline=0.0, by=["heat", "topic"])
    assert table[["heat", "topic", "delta"]].to_numpy().tolist() == [[0.7, "x", 1], [0.7, "y", 0]]
    after = results.assign(passed=results.heat == 0)
    changes = pn.diff(results, after, by="heat").groupby("heat").change.agg(set).to_dict()
    assert changes == {0.0: {"fixed", "same"}, 0.7: {"regressed"}}
    assert len(gate(results, min_pass_rate=0.7, by="topic")) == 1


def test_a_scoreboard_takes_any_columns_both_ways():
    assert pn.scoreboard(grid(), by="variant").data.to_dict() == {
        "a": {"v1": 0, "v2": 1},
        "b": {"v1": 1, "v2": 1},
    }
    assert pn.scoreboard(grid(), by="model", across="variant").data.v1.to_dict() == {"a": 0, "b": 1}


def test_variants_pair_by_name_in_a_diff():
    after = grid().assign(passed=lambda table: table.passed & (table.variant != "v2"))
    regressed = pn.diff(grid(), after).query("change == 'regressed'")
    assert set(zip(regressed.variant, regressed.model, strict=True)) == {("v2", "a"), ("v2", "b")}
    assert gate(run("P", variant="new"), baseline=run("P")) == []
