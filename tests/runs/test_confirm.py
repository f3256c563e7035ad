"""`confirm=` as a statistical test: rows of real runs, drawn at random, through the gate."""

import random

import pandas as pd
import pytest
from support.suites import write_suite

import pepe_nb as pn
from pepe_nb.analysis.gates import gate

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")


@pytest.mark.parametrize(
    ("cases", "confirm", "tries"), [(4, 1, 1), (5, 1, 2), (80, 1, 2), (81, 1, 3), (5, 4, 4)]
)
def test_a_larger_suite_needs_more_failures_in_a_row(ws, cases, confirm, tries):
    write_suite(ws, cases)
    results = ws.run("s", agent=lambda prompt: "no" if prompt == "q0" else "hello", confirm=confirm)
    assert results.retries[0] == ["failed"] * tries


def hello(prompt):
    return "hello"


def no(prompt):
    return "no"


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after", "least", "most"), [(1, 0.85, 0.95, 1), (0.95, 0.95, 0, 0.05)])
def test_a_fall_fails_the_gate_and_noise_does_not(ws, before, after, least, most):
    write_suite(ws, 100)
    passed, failed = (ws.run("s", agent=pn.FunctionAgent(f, [], name="a")) for f in (hello, no))
    confirmed = ws.run("s", agent=pn.FunctionAgent(no, [], name="a"), confirm=2, baseline=passed)
    rows, dice = pd.concat([failed, passed], ignore_index=True), random.Random(0)

    def drawn(passes, run_id):
        places = [100 * passes[case] + case for case in range(100)]
        return rows.iloc[places].reset_index(drop=True).assign(run_id=run_id)

    def tried_again():
        statuses = []
        while len(statuses) < len(confirmed.retries[0]) and "passed" not in statuses:
            statuses.append("passed" if dice.random() < after else "failed")
        return statuses

    rounds, red = 200, 0
    for _ in range(rounds):
        then, now = ([dice.random() < rate for _ in range(100)] for rate in (before, after))
        retries = [tried_again() if was and not is_now else [] for was, is_now in zip(then, now, strict=True)]
        results = drawn(now, "after").assign(retries=retries, flaky=["passed" in each for each in retries])
        red += bool(gate(results, baseline=drawn(then, "before")))
    print(f"{before} to {after}: {red} of {rounds} fail the gate")
    assert least <= red / rounds <= most
