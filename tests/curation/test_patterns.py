import json
import random

import pytest
from scipy.stats import fisher_exact

import pepe_nb as pn
from pepe_nb.curation import patterns
from pepe_nb.traces.step import Step


@pytest.mark.parametrize(("result", "status"), [("Error: declined", "error"), ('{"success": false}', "ok")])
def test_what_the_bad_share_comes_first(ws, result, status):
    failed = [Step("tool", "pay", result, status=status)]
    bad = [
        pn.Trace(prompt="a", reply="b", steps=failed if n < 16 else [], meta={"n": n % 2}) for n in range(20)
    ]
    good = [pn.Trace(prompt="a", reply="b", tools=["pay"], meta={"n": n % 2}) for n in range(20)]
    ws._home.traces.add([*bad, *good, pn.Trace(prompt="unlabelled", steps=failed)])
    ws.label(bad, "bad")
    ws.label(good, "good")
    ws.label(bad[:5], "bad", tags=["money"])
    table = ws.patterns().set_index("pattern")
    assert table.index[:3].tolist() == ["flagged tool_error", "pay failed", "tagged money"]
    row = table.loc["pay failed"]
    assert (row.bad_share, row.good_share, row.kind) == (0.8, 0, "error")
    # Four tests: the failure with its flag, the tag, the tool, and the two values of n as one.
    assert row.p_value == pytest.approx(4 * fisher_exact([[16, 4], [0, 20]]).pvalue)
    assert len(row.examples) == 3 and set(row.examples) <= {trace.conversation for trace in bad[:16]}
    assert len(ws.patterns(examples=99).examples[0]) == 16


def test_what_the_label_was_made_from_is_left_out(ws, tmp_path):
    def record(n):
        bad = n < 15
        turns = [{"role": "user", "content": f"Hi {n}"}, {"role": "assistant", "content": "Hello"}]
        return {
            "messages": turns * (3 if bad else 1),
            "model": "old" if bad else "new",
            "reward": float(not bad),
            "info": {"reward_info": {"db": not bad}, "region": "eu" if bad else "us"},
            "wait": 100.5 - n,
            "success": not bad,
        }

    (log := tmp_path / "log.jsonl").write_text("\n".join(json.dumps(record(n)) for n in range(30)))
    ws.import_traces(log)
    found = ws.patterns().query("bad_share == 1 and good_share == 0").pattern.tolist()
    assert found == ["info.region = eu", "model old", "more than 1 turn", "wait > 85.5"]
    assert not ws.patterns().pattern.str.contains("reward|= us").any()
    assert not ws.patterns(ignore=["info", "w*"]).pattern.str.contains("region|wait").any()


def test_shuffled_labels_give_a_finding_at_most_one_time_in_twenty():
    chance, ids = random.Random(0), list(map(str, range(80)))
    holders = {("tool", str(n)): chance.sample(ids, chance.choice([10, 40])) for n in range(30)}
    raw = corrected = 0
    for _ in range(200):
        chance.shuffle(ids)
        least = patterns.tested(holders, ids[:30], ids[30:])[0].p_value
        corrected += least < 0.05
        raw += least < 1
    assert corrected <= 10 < raw / 4


@pytest.mark.slow
def test_shuffled_labels_on_real_conversations(ws, shared):
    ws.import_traces(shared / "conversations" / "airline.jsonl.gz")
    ids, chance = ws.conversations().id.tolist(), random.Random(0)
    ws.label(ids[:100], "bad")
    ws.label(ids[100:], "good")
    holders = {(each.kind, each.pattern): each.examples for each in ws.patterns(examples=999).itertuples()}
    shuffles = (chance.sample(ids, len(ids)) for _ in range(400))
    found = sum(patterns.tested(holders, order[:100], order[100:])[0].p_value < 0.05 for order in shuffles)
    assert len(holders) > 20 and found <= 20


def test_one_kind_of_label_is_not_enough(ws):
    ws._home.traces.add([trace := pn.Trace(prompt="a", reply="b")])
    ws.label(trace, "bad")
    with pytest.warns(pn.PepeWarning, match="1 are labelled bad and 0 good"):
        table = ws.patterns()
    assert table.empty and table.p_value.dtype == "float64"
