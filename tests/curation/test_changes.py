from itertools import count

import numpy as np
import pytest
from scipy.stats import fisher_exact
from support.traffic import call, minute

import pepe_nb as pn
from pepe_nb.curation import changes, topic_placing
from pepe_nb.demo import traffic

numbers = count()
pytestmark = pytest.mark.filterwarnings("ignore:.*too few conversations for topics")


@pytest.fixture(autouse=True)
def no_extra(monkeypatch):
    monkeypatch.setattr(topic_placing, "default_embedding", lambda: "words")


@pytest.fixture
def month(tmp_path):
    return traffic.workspace(tmp_path / "month")


def add(ws, size, day=0, turns=1, **fields):
    sessions = [f"s{next(numbers)}" for _ in range(size)]
    usual = {"prompt": "Hi", "reply": "Done.", "at": None if day is None else minute(day * 1440)}
    ws._home.traces.add([pn.Trace(session=name, **usual | fields) for name in sessions for _ in range(turns)])


def row(frame, kind, what=None):
    [found] = [each for each in frame.itertuples() if each.kind == kind and what in (None, each.what)]
    return found


def test_it_finds_what_happened_in_the_demos_month(month):
    found = month.changes(at="2026-03-22")
    assert list(found)[:7] == ["what", "kind", "before", "after", "p_value", "cases", "examples"]
    assert found.p_value.is_monotonic_increasing
    gifts, tracking = found.iloc[0], row(found, "tool_error", "track_parcel")
    assert (gifts.kind, gifts.before, gifts.cases, gifts.verdict) == ("topic", 0, 0, "uncovered")
    assert "gift" in gifts.what and set(gifts.examples) < set(month.conversations(topic=gifts.topic).id)
    late = month.conversations(tool="track_parcel", since="2026-03-22", flags=True)
    assert (tracking.n_after, tracking.cases, tracking.verdict) == (len(late), 1, "worse")
    assert tracking.after == pytest.approx(late["flags"].map(lambda flags: "tool_error" in flags).mean())
    assert row(found, "label").n_before == len(month.conversations(until="2026-03-21", label=["good", "bad"]))
    assert row(found, "turns").p_value == 1
    by_release = month.changes(by="release", baseline=1.4)
    assert by_release.iloc[:, :8].equals(found.iloc[:, :8]) and set(by_release.versus) == {"release 1.5"}
    assert month.changes().what[0] == gifts.what


def test_a_quiet_period_has_no_verdict(month):
    assert month.changes(at="2026-03-11", until="2026-03-21").verdict.isna().all()


def test_a_date_in_the_future_does_not_hide_the_last_week(ws):
    add(ws, 20, day=-3650)
    add(ws, 20, day=-3640, outcome="error")
    add(ws, 1, day=36500)
    assert row(ws.changes(), "outcome").verdict == "worse"


def test_a_long_conversation_counts_once(ws):
    add(ws, 20, steps=[call("find")])
    add(ws, 17, day=9, steps=[call("find")])
    add(ws, 3, day=9, turns=40, steps=[call("find", status="error")])
    found = ws.changes(at="2026-03-05")
    failed = row(found, "tool_error")
    assert (failed.before, failed.after, failed.n_after) == (0, pytest.approx(0.15), 20)
    assert failed.p_value == pytest.approx(min(1, fisher_exact([[0, 20], [3, 17]]).pvalue * len(found)))


def test_more_use_of_a_tool_is_not_more_errors(ws):
    for day, size in ((0, 10), (9, 100)):
        add(ws, size, day, steps=[call("find")])
        add(ws, size, day, steps=[call("find", status="error")])
        add(ws, 100, day)
    found = ws.changes(at="2026-03-05")
    assert row(found, "tool").verdict == "uncovered" and row(found, "tool_error").p_value == 1


def test_a_tool_that_turns_calls_down_is_named(ws):
    add(ws, 20, steps=[pn.Step("tool", "pay", "Paid."), call("find")])
    add(ws, 20, day=9, steps=[pn.Step("tool", "pay", "Account not found."), call("find")])
    add(ws, 5, day=9, agent="other", steps=[call("find", status="error")])
    failed = row(ws.changes(at="2026-03-05", tool="pay"), "tool_error")
    assert (failed.what, failed.before, failed.after, failed.verdict) == ("pay", 0, 1, "worse")


def test_topics_are_compared_on_everything_but_themselves(month):
    assert month.topics(15).topic.nunique() == 15
    found = month.changes(by="topic")
    assert found.versus.nunique() == 14 and "topic" not in set(found.kind)


def test_amounts_and_outcomes(ws):
    for step in range(30):
        add(ws, 1, model="a", cost=0.02 + step / 1e4, seconds=10 + step / 100)
        add(ws, 1, day=1, model="b", cost=0.01 + step / 1e4, seconds=10.5 + step / 100, outcome="timeout")
    add(ws, 5, day=1, model="b")
    found = ws.changes(by="model")
    cost = row(found, "cost")
    assert (cost.verdict, cost.n_after, cost.after) == ("better", 30, pytest.approx(0.01145))
    assert (row(found, "time").verdict, row(found, "outcome", "timeout").verdict) == ("changed", "worse")
    assert row(ws.changes(by="model", baseline="b"), "cost").verdict == "worse"


def test_each_value_is_compared_with_the_baseline(ws, capsys):
    add(ws, 20, agent="shop/a")
    add(ws, 20, agent="shop/b")
    add(ws, 20, agent="shop/c", turns=2)
    add(ws, 2)
    with pytest.warns(pn.PepeWarning, match="Left out 2 conversations with no agent"):
        found = ws.changes(by="agent", baseline="a")
    assert found[["what", "versus", "verdict"]].values.tolist() == [["turns", "agent shop/c", "worse"]]


@pytest.mark.parametrize(
    ("options", "why"),
    [
        (
            {"at": "2027-01-01"},
            "No conversation began since 2027-01-01. They run from 2026-03-01 to 2026-03-10",
        ),
        ({"at": "soon"}, "Can't read 'soon' as a time"),
        ({"at": "2026-03-05", "by": "model"}, "not both"),
        ({"baseline": "1"}, "a value of by="),
        ({"by": ["model"]}, "one field"),
        ({"by": "relase"}, "Did you mean 'release'"),
        ({"by": "model"}, "none has a model"),
        ({"by": "release", "baseline": "3"}, "unknown release '3'. Known: 1, 2"),
        ({"by": "release", "meta": {"release": 1}}, "from 2 to 200 values"),
        ({"agent": "nobody"}, "no conversations to compare"),
    ],
)
def test_what_cannot_be_compared_is_refused(ws, options, why):
    add(ws, 3, meta={"release": 1})
    add(ws, 3, day=9, meta={"release": 2})
    with pytest.raises(pn.PepeError, match=why):
        ws.changes(**options)


def test_undated_traffic_is_compared_by_a_field(ws):
    add(ws, 3, day=None)
    with pytest.raises(pn.PepeError, match=r"has a time\. Compare by a field"):
        ws.changes()


@pytest.mark.parametrize("size", [8, 60])
def test_shuffled_data_seldom_raises_an_alarm(size):
    chance, ids = np.random.default_rng(0), [str(number) for number in range(200)]
    values = [chance.random(200) < share for share in (0.02, 0.1, 0.5)]
    values += [chance.lognormal(0, 2, 200), chance.geometric(0.95, 200), chance.geometric(0.5, 200)]
    measures = [changes.Measure("turns", "turns", each.astype(float)) for each in values]
    alarms = 0
    for _ in range(300):
        after = chance.permutation(200) < size
        alarms += changes.tested(measures, [changes.Sides("a", "b", ~after, after)], ids)[0]["p_value"] < 0.05
    assert alarms <= 20  # 15 would be one in twenty, give or take 4
