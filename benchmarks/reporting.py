"""How honest the statistics are, and how fast and small a large report is.

python benchmarks/reporting.py [simulation|means|margin|agreement|report]
"""

import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import pepe_nb as pn
from pepe_nb.analysis import stats
from pepe_nb.analysis.agreement import corrected_rate, kappa
from pepe_nb.analysis.frames import results_frame

TRUE_RATES = np.arange(1, 10) / 10
TRIALS = 400  # per true rate and kind of suite
# How a suite's cases differ, as the concentration of a beta distribution around the true rate.
SUITES = {"alike": 1e6, "mixed": 2.0, "nearly all or nothing": 0.2}


def simulate(cases: int, repeats: int, concentration: float, rng: np.random.Generator) -> list[float]:
    """Coverage of a rate's interval, coverage of a gap's, and how often equal models are called different."""

    def suite(rate: float) -> np.ndarray:
        return rng.beta(rate * concentration, (1 - rate) * concentration, (TRIALS, cases))

    def run(chances: np.ndarray) -> np.ndarray:
        return rng.binomial(repeats, chances) / repeats

    outcomes = []
    for rate in TRUE_RATES:
        chances, other_rate = suite(rate), rng.choice(TRUE_RATES)
        first = run(chances)
        low, high = stats.wilson(first.mean(axis=1), np.full(TRIALS, cases))
        # The second model is like the first on half of the cases.
        other = np.where(rng.random(chances.shape) < 0.5, chances, suite(other_rate))
        gap = (other_rate - rate) / 2
        covered = [low <= gap <= high for low, high, _ in map(stats.paired_test, run(other) - first)]
        equal = np.where(rng.random(chances.shape) < 0.5, chances, suite(rate))
        called = [p_value < stats.ALPHA for *_, p_value in map(stats.paired_test, run(equal) - first)]
        outcomes.append([np.mean((low <= rate) & (rate <= high)), np.mean(covered), np.mean(called)])
    return list(np.mean(outcomes, axis=0))


def simulation() -> bool:
    rng, met = np.random.default_rng(0), True
    print("The worst of three kinds of suite:", ", ".join(SUITES))
    print("cases  repeats  rate covered  gap covered  equal called different")
    for cases, repeats in product((5, 30, 200), (1, 5)):
        rate, gap, called = np.array([simulate(cases, repeats, c, rng) for c in SUITES.values()]).T
        print(f"{cases:5}  {repeats:7}  {rate.min():12.1%}  {gap.min():11.1%}  {called.max():22.1%}")
        met &= min(rate.min(), gap.min()) >= 0.93 and called.max() <= 0.06
    return met


# Each kind of value: how to draw it, its true mean, and whether it is a check's score.
VALUES = {
    "scores": (lambda rng, size: rng.beta(5, 2, size), 5 / 7, True),
    "scores, mostly 1": (lambda rng, size: np.where(rng.random(size) < 0.9, 1, rng.random(size)), 0.95, True),
    "seconds": (lambda rng, size: rng.lognormal(0, 0.5, size), np.exp(0.125), False),
    "seconds, long tail": (lambda rng, size: rng.lognormal(0, 1, size), np.exp(0.5), False),
}


def means() -> bool:
    rng, met, trials = np.random.default_rng(0), True, 2000
    print("values              cases  mean covered  gap covered  equal called different")
    for (name, (draw, mean, scored)), cases in product(VALUES.items(), (10, 30, 200)):
        first, fresh = draw(rng, (2, trials, cases))
        equal = np.where(rng.random(first.shape) < 0.5, first, fresh)  # alike on half of the cases
        ends = np.array([stats.mean_interval(values, scored=scored) for values in first])
        covered = np.mean((ends[:, 0] <= mean) & (mean <= ends[:, 1]))
        low, high, _ = np.array([stats.paired_means(gaps, mean) for gaps in 0.8 * equal - first]).T
        gap = np.mean((low <= -0.2 * mean) & (-0.2 * mean <= high))
        called = np.mean([stats.paired_means(gaps, mean)[2] < stats.ALPHA for gaps in equal - first])
        print(f"{name:18}  {cases:5}  {covered:12.1%}  {gap:11.1%}  {called:22.1%}")
        met &= min(covered, gap) >= 0.93 and called <= 0.06
    return met


def margin() -> bool:
    rng, worst = np.random.default_rng(0), 0.0
    print(
        "How often a rival whose true loss equals the margin is called as good.\ncases  margin  wins  called"
    )
    for cases, loss, wins in product((50, 150, 500, 2000), (0.02, 0.05), (0, 0.05)):
        gaps = rng.choice([-1.0, 1, 0], (2000, cases), p=[loss + wins, wins, 1 - loss - 2 * wins])
        called = np.mean([stats.paired_test(row)[0] >= -loss for row in gaps])
        print(f"{cases:5}  {loss:6}  {wins:4}  {called:6.1%}")
        worst = max(worst, called)
    return worst <= 0.06


def agreement() -> bool:
    rng, met = np.random.default_rng(0), True
    print("1,000 judged. The worst of true rates of 5, 20 and 50%, and of a good and a weak judge.")
    print("labels  chosen       corrected covered  kappa covered  raw rate's mean error  corrected's")
    for labels, balanced in product((40, 100, 300), (False, True)):
        found = []
        for rate, (hit, false) in product((0.05, 0.2, 0.5), ((0.9, 0.05), (0.7, 0.2))):
            share = 0.5 if balanced else rate
            cells = share * hit, share * (1 - hit), (1 - share) * false, (1 - share) * (1 - false)
            true_kappa, trials = kappa(*(round(cell * 1e9) for cell in cells))[0], []
            for _ in range(1000):
                bad = rng.random(1000) < rate
                failed = rng.random(1000) < np.where(bad, hit, false)
                read = np.arange(1000) < labels
                if balanced:  # half of each kind, as far as there are that many
                    read = np.where(bad, bad.cumsum(), (~bad).cumsum()) <= labels // 2
                kinds = (read & bad, read & ~bad, ~read)
                counts = [int((kind & verdict).sum()) for kind in kinds for verdict in (failed, ~failed)]
                estimate, low, high = corrected_rate(*counts)
                if not np.isnan(estimate):
                    _, least, most = (0, 0, 0) if balanced else kappa(*counts[:4])
                    errors = abs(failed.mean() - rate), abs(estimate - rate)
                    trials.append([low <= rate <= high, least <= true_kappa <= most, *errors])
            found.append(np.mean(trials, axis=0))
        (covered, kappas), (raw, corrected) = np.min(found, axis=0)[:2], np.mean(found, axis=0)[2:]
        how, kappa_text = ("half bad", "") if balanced else ("at random", f"{kappas:.1%}")
        print(f"{labels:6}  {how:11}  {covered:17.1%}  {kappa_text:>13}  {raw:21.1%}  {corrected:11.1%}")
        met &= covered >= 0.93
    return met


def results(cases: int, models: int, repeats: int, pass_rate: float) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    rows = []
    for case, model, repeat in product(range(cases), range(models), range(repeats)):
        passed = bool(rng.random() < pass_rate)
        reason = None if passed else 'reply does not contain "30 days"'
        rows.append(
            {
                "run_id": "run",
                "suite": f"suite {case % 10}",
                "case": f"Return window, order {case}",
                "case_id": str(case),
                "case_hash": str(case),
                "model": f"model {model}",
                "repeat": repeat + 1,
                "status": "passed" if passed else "failed",
                "failures": [reason] if reason else [],
                "checks": [
                    {"assertion": "contains", "expected": "30 days", "passed": passed, "reason": reason}
                ],
                "prompt": f"How long do I have to return order {case}?",
                "seconds": rng.lognormal(),
                "reply": f"Try {repeat}. " + "Please see our returns page & terms. " * 50,
                "calls": [{"name": "read_file", "args": {"path": "a.md"}, "status": "ok"}],
                "recorded": "You have 30 days. " * 50,
                "recorded_tools": ["read_file"],
                "tools": ["read_file"],
                "tokens_in": 400,
                "tokens_out": 300,
                "cost": 0.001 * (model + 1),
                "cached": False,
                "at": 1.79e9,
            }
        )
    return results_frame(rows)


def report() -> bool:
    met = True
    print("10,000 results with replies of 1,850 characters. The first row includes importing the libraries.")
    with tempfile.TemporaryDirectory() as folder:
        for name, frame, against_run in (
            ("500 cases, 4 models, 5 repeats, 80% pass", results(500, 4, 5, 0.8), False),
            ("10,000 cases, all fail", results(10_000, 1, 1, 0), False),
            ("10,000 cases, half fail, with a baseline", results(10_000, 1, 1, 0.5), True),
        ):
            baseline = frame.assign(passed=True) if against_run else None
            start = time.perf_counter()
            page = pn.report(frame, Path(folder, "report.html"), baseline)
            seconds, megabytes = time.perf_counter() - start, page.stat().st_size / 1e6
            start = time.perf_counter()
            with pd.option_context("display.max_colwidth", None):
                frame.to_html()
            ratio = seconds / (time.perf_counter() - start)
            shown = page.read_text(encoding="utf-8").count("<section>")
            print(
                f"{name}: {seconds:.1f} s ({ratio:.2f} x DataFrame.to_html), {megabytes:.1f} MB, "
                f"{shown:,} of {(~frame['passed']).sum():,} failures shown"
            )
            met &= seconds < 10 and megabytes < 10
    return met


if __name__ == "__main__":
    parts = {
        "simulation": simulation,
        "means": means,
        "margin": margin,
        "agreement": agreement,
        "report": report,
    }
    verdicts = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(0 if all(verdicts) else "A target was missed.")
