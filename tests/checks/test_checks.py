import json
import threading
import time
from itertools import pairwise
from pathlib import Path

import pytest

import pepe_nb as pn
from pepe_nb import limits

VERDICTS = json.loads((Path(__file__).parents[1] / "data" / "verdicts.json").read_bytes())
PEPE_KEYS = {"contains", "not_contains", "matches", "tool_called", "tool_not_called"}
FOUND_ONCE_PLAIN = (["cafe\u0301"], ["file"], ["\xb5m"], ["can't"], ["10 kg"])


def verdict(entry):
    return pn.check(entry["expect"], entry["reply"], entry["tools"])


@pytest.mark.parametrize("group", sorted({entry["group"] for entry in VERDICTS}))
def test_the_verdict_and_its_text_are_pepes(group):
    for entry in (entry for entry in VERDICTS if entry["group"] == group):
        expect = entry["expect"] or {}
        if "equals" in expect:  # Pepe ignores it
            assert verdict(entry) == ['reply was "Your parcel leaves Lisbon on Tuesday.", expected "no"']
        elif group == "case" and expect.get("contains") in FOUND_ONCE_PLAIN:
            assert (verdict(entry), len(entry["failures"])) == ([], 1)
        elif expect.keys() - PEPE_KEYS:
            with pytest.raises(pn.PepeError, match="unknown expect key"):
                verdict(entry)
        elif expect.get("matches") == r"a\Cb":
            assert verdict(entry) == [r"invalid regex /a\Cb/"]
        elif group == "quoting" and not "".join(expect.get("contains", ())).isprintable():
            assert len(verdict(entry)) == len(entry["failures"])
        else:
            assert verdict(entry) == entry["failures"], entry


@pytest.mark.parametrize(
    ("expect", "message"),
    [
        ({"contain": ["a"]}, "Did you mean 'contains'"),
        ({"Tool_Called": ["a"]}, "Did you mean 'tool_called'"),
        ({"contains": [["a"]]}, "Write it like"),
        ({"contains": True}, "can't be true"),
        ({"contains": float("nan")}, "can't be NaN"),
        ({"not_contains": [None]}, "can't be null"),
        ({"matches": ["a", "b"]}, '"matches" can\'t be'),
        ({"tool_not_called": {"bash": True}}, "Write it like"),
        ({"tool_order": "a, b"}, "Write it like"),
        ({"max_tool_calls": -1}, "can't be -1"),
        ({"max_tool_calls": True}, "can't be true"),
        ({"max_seconds": "10"}, "Write it like 10"),
        ({"max_cost": float("inf")}, "can't be Infinity"),
        ({"judge": {"rubrik": "Polite."}}, 'takes "rubric" and "model"'),
        ({"judge": "Polite."}, "needs a model call"),
        (["contains"], "must be an object"),
    ],
)
def test_a_check_that_cannot_be_made_is_an_error(expect, message):
    with pytest.raises(pn.PepeError, match=message):
        pn.check(expect, "a", [])


def test_a_number_is_that_text():
    assert pn.check({"contains": [42, 1.5], "not_contains": 7}, "42 or 1.5") == []
    assert pn.check({"contains": 42}, "4 2") == ['reply is missing "42"']


def test_tools_are_names():
    assert pn.check({"tool_called": "bash"}, None, "bash") == []
    assert pn.check({"tool_called": "bash"}, None, None) == ["tool bash was not called"]
    with pytest.raises(pn.PepeError, match="list of names"):
        pn.check({"tool_not_called": "bash"}, "", [{"name": "bash"}])


def test_a_lone_surrogate_and_nul_can_be_checked():
    assert pn.check({"contains": "\0b", "matches": r"a.\x00b$"}, "a\ud83d\0b") == []


def longest_stall(work):
    """What `work` returns, and the longest time for which no other thread could run."""
    ticks, done = [time.monotonic()], threading.Event()

    def tick():
        while not done.wait(0.01):
            ticks.append(time.monotonic())

    ticker = threading.Thread(target=tick)
    ticker.start()
    try:
        result = work()
    finally:
        done.set()
        ticker.join()
    return result, max(later - earlier for earlier, later in pairwise([*ticks, time.monotonic()]))


@pytest.mark.parametrize(
    ("pattern", "reply"),
    [
        pytest.param(r"(a+)+\d", ("a" * 21 + " ") * 360, id="just under the limit at every position"),
        pytest.param(r"(?=\X*+)" * 40 + r"\d", "é" * 7900, id="few steps that each scan it all"),
        pytest.param(r"(*LIMIT_MATCH=999999999)(a|aa)+\d", "a" * 5000, id="its own limit"),
        pytest.param(r"\w*+\d", "a" * 2_000_000, id="quadratic on a long reply"),
    ],
)
def test_a_runaway_pattern_fails_and_lets_other_threads_run(pattern, reply, monkeypatch):
    monkeypatch.setattr(limits, "REGEX_SECONDS", 0.3)
    failures, stall = longest_stall(lambda: pn.check({"matches": pattern}, reply))
    assert failures == [f"reply doesn't match /{pattern}/"]
    assert stall < 5  # left to run here, each would take from many seconds to hours


def test_a_long_reply_is_searched_to_its_end():
    reply = "word " * 100_000
    assert pn.check({"matches": r"\d+ days$"}, reply + "30 days") == []
    assert pn.check({"matches": r"\d+ days$"}, reply)
