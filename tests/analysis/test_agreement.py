import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from support.samples import check, run

import pepe_nb as pn
from pepe_nb.analysis.agreement import corrected_rate, disagreements


def judged(**letters):
    """Results and labels, from the verdicts on the `bad`, the `good` and the `unlabelled`."""
    results = run(" ".join("".join(letters.values())))
    results["trace_id"] = results.case
    given = pd.DataFrame({"id": results.case, "label": [name for name, own in letters.items() for _ in own]})
    return results, given[given.label != "unlabelled"]


def test_the_figures_are_the_textbooks():
    results, labels = judged(
        bad="F" * 16 + "P" * 4 + "E", good="F" * 3 + "P" * 27 + "C", unlabelled="FPPPP" * 20
    )
    row = pn.agreement(results, labels).iloc[0]
    assert (row.labelled, row.unlabelled, row.errors, row.cancelled, row.disagreements) == (50, 100, 1, 1, 7)
    assert (row.caught, row.false_alarms, row.note) == (0.8, 0.1, "")
    assert (row.caught_low, row.caught_high) == pytest.approx(
        binomtest(16, 20).proportion_ci(method="wilson")
    )
    chance = 0.4 * 0.38 + 0.6 * 0.62
    assert row.kappa_low < row.kappa == pytest.approx((0.86 - chance) / (1 - chance))
    assert row.failure_rate == pytest.approx(39 / 150)
    assert row.corrected_low < row.corrected == pytest.approx((39 / 150 - 0.1) / (0.8 - 0.1))


def test_a_trace_counts_once_and_a_persons_label_wins():
    results, labels = judged(bad="F" * 10, good="P" * 10)
    sources = labels.assign(label="bad", from_source=True)
    for given in (pd.concat([labels, sources.drop(columns="from_source")]), pd.concat([sources, labels])):
        row = pn.agreement(pd.concat([results, results.assign(passed=True)]), given).iloc[0]
        assert (row.labelled, row.caught, row.false_alarms, row.corrected) == (20, 1, 0, 0.5)


@pytest.mark.parametrize("letters", [{"bad": "FF", "good": "P" * 30}, {"good": "PF"}, {"unlabelled": "PF"}])
def test_too_few_labels_are_said(letters):
    with pytest.warns(pn.PepeWarning, match="Too few labels"):
        row = pn.agreement(*judged(**letters)).iloc[0]
    assert "Too few" in row.note
    assert pd.isna(row.caught) == pd.isna(row.kappa) == ("bad" not in letters)


def test_a_judge_no_better_than_chance_corrects_nothing():
    with pytest.warns(pn.PepeWarning, match="no better than chance"):
        row = pn.agreement(*judged(bad="PF" * 6, good="PF" * 6, unlabelled="PF")).iloc[0]
    assert (row.kappa, pd.isna(row.corrected)) == (0, True)


def test_each_check_can_be_measured_and_its_disagreements_read():
    results, labels = judged(bad="F" * 10, good="P" * 10)
    lenient = check("judge", "polite") | {"reason": "judge: it reads well"}
    results["checks"] = [[*checks, lenient] for checks in results.checks]
    with pytest.warns(pn.PepeWarning):
        table = pn.agreement(results, labels, by="assertion")
    assert table[["assertion", "caught"]].to_numpy().tolist() == [["tool_called", 1], ["judge", 0]]
    assert set(disagreements(results, labels, by="assertion").reason) == {"judge: it reads well"}

    labels = pd.DataFrame(
        {"id": ["c0", "c10", "c11"], "label": ["Good", "bad", None], "note": ["fine", "rude", "?"]}
    )
    assert disagreements(results, labels)[["trace_id", "kind", "reason", "note"]].to_numpy().tolist() == [
        ["c10", "missed", "judge: it reads well", "rude"],
        ["c0", "false alarm", "tool read_file was not called", "fine"],
    ]


def test_bad_input_is_named():
    results, labels = judged(bad="F")
    for arguments, message in [
        ((results, labels.assign(label=1)), "good or bad, not 1"),
        ((results, {"c0": "bad"}), "columns id and label"),
        ((results.drop(columns="trace_id"), labels), "trace_id"),
        ((results[:0], labels), "no results"),
    ]:
        with pytest.raises(pn.PepeError, match=message):
            pn.agreement(*arguments)


def test_the_corrected_rates_interval_covers_where_the_raw_rate_is_far_off():
    rng, covered, raw = np.random.default_rng(0), [], []
    for _ in range(120):
        bad, read = rng.random(1000) < 0.15, np.arange(1000) < 120
        failed = rng.random(1000) < np.where(bad, 0.8, 0.2)
        counts = [
            (kind & verdict).sum()
            for kind in (read & bad, read & ~bad, ~read)
            for verdict in (failed, ~failed)
        ]
        _, low, high = corrected_rate(*counts)
        covered.append(low <= 0.15 <= high and high - low < 0.5)
        raw.append(failed.mean())
    assert np.mean(covered) >= 0.9
    assert np.mean(raw) > 0.27


@pytest.mark.parametrize("labelled", ["traces", "conversations"])
@pytest.mark.parametrize("scored", ["traces", "conversations"])
def test_a_conversation_of_one_turn_is_that_turn(ws, labelled, scored):
    ws._home.traces.add([pn.Trace(prompt=f"Ask {n}", reply=["no", "yes"][n % 2]) for n in range(20)])
    table = getattr(ws, labelled)()
    ws.label(table[table.reply == "no"], "bad")
    ws.label(table[table.reply == "yes"], "good")
    results = ws.score(getattr(ws, scored)(), {"contains": ["yes"]}, progress=False)
    row = pn.agreement(results, ws.labels()).iloc[0]
    assert (row.labelled, row.caught, row.false_alarms) == (20, 1, 0)
