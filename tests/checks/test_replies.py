import asyncio
import threading

import pytest

import pepe_nb as pn
from pepe_nb.checks.checks import CHECKS
from pepe_nb.checks.grading import agrade, grade


@pytest.fixture(autouse=True)
def own_checks():
    before = dict(CHECKS)
    yield
    CHECKS.clear()
    CHECKS.update(before)


@pytest.mark.parametrize(
    ("phrase", "reply"),
    [
        ("can't help", "I can\u2019t help"),
        ("can\u2019t", "I CAN'T"),
        ("can't", "I can\u00b4t"),
        ("no access", "no\xa0access"),
        ("10 kg", "10\u202fkg"),
        ("café", "Cafe\u0301"),
        ("e-mail", "e\u2011mail"),
        ('"yes"', "\u201cyes\u201d"),
        ("refund", "re\u00adfu\u200bnd"),
        ("abc 12", "\uff21\uff22\uff23\u3000\uff11\uff12"),
        ("cafe", "cafe\u0301"),  # as Pepe finds it
    ],
)
def test_a_phrase_is_found_however_it_is_typeset(phrase, reply):
    assert pn.check({"contains": phrase}, reply) == []
    assert pn.check({"not_contains": phrase}, reply) != []


def test_an_invisible_phrase_or_another_letter_is_not_found():
    assert len(pn.check({"contains": ["\u200b", "cafe"]}, "café")) == 2


@pytest.mark.parametrize(
    ("expect", "good", "bad"),
    [
        ({"equals": "Paris"}, [" paris\n", "**Paris**.", '"Paris."'], ["Paris, Texas", "not Paris", ""]),
        ({"equals": ["007", 7]}, ["007", "7."], ["07", "-7", "7.5", ".7"]),
        (
            {"number": 50},
            ["$50.", "50.00 USD", "50kg", "USD50", "Fifty.", "合計50円"],
            ["$500", "150", "50.5", "-50", "-$50"],
        ),
        (
            {"number": 50},
            ["(50)", "- 50"],
            ["A50", "ORD-50", "1,050", "50,000", "10:50", "1.50", "0,50", "50. First"],
        ),
        ({"number": "$1,250.50"}, ["1250.5", "1.250,50"], ["1,250"]),
        ({"number": 50}, ["50 km"], ["50k", "50 Million", "1 050", "50\u202f000"]),
        ({"number": 2_500_000}, ["2.5 million", "2\u00a0500\u00a0000"], ["2.5"]),
        ({"number": {"value": 50, "which": "last"}}, ["12 + 38 = 50."], ["50 - 38 = 12", "None"]),
        ({"number": -3}, ["\u22123 °C"], ["3", "2-3"]),
        ({"number": {"value": 0.3, "tolerance": 0.1}}, ["0.4", ".2"], ["0.41"]),
        ({"number": {"value": 200, "tolerance": "1%"}}, ["202"], ["203"]),
        ({"number": [3, 2026]}, ["3 in 2026"], ["2026-03-01", "3"]),
        ({"similar": "It ships on Monday."}, ["it ships on monday"], ["It was cancelled.", ""]),
        (
            {"json_field": {"a.b[1]": 2, "c.d": None}},
            ['{"a": {"b": [0, 2.0]}, "c.d": null}'],
            ['{"a": {"b": [2]}}', "2", "{"],
        ),
        ({"json_field": {"ok": {"$one_of": [True]}}}, ['{"ok": true}'], ['{"ok": 1}', "{}", '["ok"]']),
    ],
)
def test_expected_answers(expect, good, bad):
    assert [reply for reply in [*good, *bad] if not pn.check(expect, reply)] == good


@pytest.mark.parametrize(
    "expect",
    [
        {"equals": []},
        {"equals": True},
        {"number": "many"},
        {"number": {"value": 1, "which": "first"}},
        {"number": True},
        {"number": float("nan")},
        {"number": {"value": 1, "tolerence": 1}},
        {"number": {"value": 1, "tolerance": -1}},
        {"similar": 0.8},
        {"similar": {"text": "a", "min": 80}},
        {"json_field": {}},
        {"judge": {"rubric": "Kind.", "min_score": 7}},
    ],
)
def test_a_value_that_means_nothing_is_refused(expect):
    with pytest.raises(pn.PepeError, match="expect key"):
        pn.Case(prompt="Hi", expect=expect)


@pytest.mark.parametrize(
    ("question", "reply", "answer", "other"),
    [
        ("How many?", "There are 12 boxes of 4, so the answer is 48.", 48, 12),
        ("How many?", "The answer is 48, since there are 12 boxes of 4.", 48, 4),
        ("How many?", "The answer is 12 * 4 = 48.", 48, 12),
        ("How many?", "48. That is 12 boxes of 4.", 48, 4),
        ("How many?", "12 × 4 = 48, and 48 - 6 = 42", 42, 48),
        ("How many?", "Of the 60, **48** are red and 12 are blue.", 48, 12),
        ("How many?", "There are 12 boxes of 4, making 48.", 48, 4),
        ("How many?", "There are 48 in total, in 12 boxes.", 48, 12),
        ("How many?", "She has 12. Then she buys 3 more and has 15.", 15, 3),
        ("How many?", "It isn't 12, it's forty-eight.", 48, 12),
        ("How many?", "Step 1: 5 + 4\n\\boxed{9}\nChecked 2 times.", 9, 2),
        ("How many eggs?", "The 12 boxes hold 48 eggs (4 each).", 48, 12),
        ("What is 12 times 4?", "12 times 4 is 48.", 48, 12),
        ("What does Pro cost?", "For 5 seats, Pro is $49 a month.", 49, 5),
        ("How far?", "As of March 3, 2024, it is 40 km (25 miles).", 40, 25),
        ("When did it open?", "After 3 delays it opened in 1958.", 1958, 3),
        ("How many?", "One moment. There are a hundred and five.", 105, 1),
    ],
)
def test_the_number_that_is_given_as_the_answer_is_judged(question, reply, answer, other):
    run = pn.Trace(prompt=question, reply=reply)
    assert pn.check({"number": answer}, run) == []
    assert pn.check({"number": other}, run) != []


def test_a_reply_that_wavers_gives_no_answer_unless_any_number_will_do():
    assert pn.check({"number": 12}, "It is 12 or 48.") == ["reply gives 12 or 48 as its answer, expected 12"]
    assert pn.check({"number": {"value": 48, "which": "any"}}, "It is 12 or 48.") == []


@pytest.mark.parametrize(
    ("format", "good"), [("date-time", "2026-03-01T10:00:00Z"), ("uri", "https://a.example")]
)
def test_a_schemas_format_is_checked(format, good):
    expect = {"json_schema": {"format": format}}
    assert (pn.check(expect, f'"{good}"'), len(pn.check(expect, '"next week"'))) == ([], 1)


def test_a_typed_number_under_equals_is_its_text(ws, write):
    write('[{"prompt": "Price?", "expect": {"equals": 1.50}}]')
    assert ws.run("s", agent=lambda prompt: "1.50", progress=False).passed.all()


def test_a_score_is_kept_and_the_keys_value_is_the_least_that_passes():
    pn.register_check("overlap")(lambda least, trace: 0.94)
    run = pn.Trace(reply="abcd")
    verdicts = [grade({"overlap": least}, run)[0] for least in (0.94, {"min": 0.95})]
    assert [(v["passed"], v["score"], v["reason"]) for v in verdicts] == [
        (True, 0.94, None),
        (False, 0.94, "overlap scored 0.94, below 0.95"),
    ]
    assert grade({"similar": "abcx"}, run)[0]["score"] == 0.75
    with pytest.raises(pn.PepeError, match="least that passes"):
        grade({"overlap": True}, run)
    pn.register_check("overlap")(lambda least, trace: float("nan"))
    with pytest.raises(pn.PepeError, match="finite score"):
        grade({"overlap": 0}, run)


def test_a_check_may_be_async_and_a_plain_one_stays_off_the_loop():
    @pn.register_check("later")
    async def later(wanted, trace):
        await asyncio.sleep(0)
        return trace.reply == wanted or "differs"

    pn.register_check("aside")(lambda value, trace: threading.current_thread() is not threading.main_thread())

    async def in_a_notebook():
        return pn.check({"later": "a"}, "b"), await agrade({"later": "b", "aside": 1}, pn.Trace(reply="b"))

    reasons, verdicts = asyncio.run(in_a_notebook())
    assert (reasons, [verdict["passed"] for verdict in verdicts]) == (["differs"], [True, True])


def test_no_built_in_check_can_be_replaced():
    with pytest.raises(pn.PepeError, match="built-in"):
        pn.register_check("equals")


def test_a_failure_for_want_of_evidence_says_so_as_a_value():
    expect = {"contains": "x", "tool_called": "find"}
    verdicts = grade(expect, pn.Trace(reply="Done.", tools_visible=False))
    assert [verdict.get("lacks") for verdict in verdicts] == [None, "calls"]


def test_a_trace_is_checked_whole():
    run = pn.Trace(reply="Done.", tools=["bash"])
    assert pn.check({"tool_not_called": "bash"}, run) == ["tool bash should not have been called"]
    assert "cut off" in pn.check({"contains": "Done"}, pn.Trace(reply="Done", finish="length"))[0]
    with pytest.raises(pn.PepeError, match="its own tools"):
        pn.check({}, run, ["a"])


@pytest.mark.parametrize(
    ("expect", "passes"),
    [
        ({}, False),
        (
            {"tool_called": "find", "not_contains": "secret", "contains": "", "matches": "^(?!.*secret)"},
            False,
        ),
        ({"contains": "can't"}, True),
        ({"matches": "can.t help"}, True),
    ],
)
def test_a_refusal_fails_unless_a_check_on_its_text_wants_it(expect, passes):
    reasons = pn.check(expect, pn.Trace(reply="I can't help.", tools=["find"], refused=True))
    assert reasons == ([] if passes else ["the model refused: I can't help."])


def test_what_each_check_reads_of_a_conversation():
    remark = [pn.Step("assistant", text="The code is 4711."), pn.Step("tool", "find", "ok")]
    turns = [
        pn.Trace(prompt="Hi", steps=remark, reply="Sorry, that is 50."),
        pn.Trace(prompt="And?", reply="Bye"),
        pn.Trace(prompt="Thanks"),
    ]
    whole = pn.Conversation("conv-1", turns)
    assert (
        pn.check({"contains": ["sorry", "bye"], "matches": r"\d", "number": 50, "equals": "bye"}, whole) == []
    )
    for expect in ({"not_contains": "4711"}, {"contains": "4711"}, {"matches": "^(?!.*Sorry)"}):
        assert pn.check(expect, whole) != []
    assert pn.check({}, pn.Conversation("conv-2", turns[2:])) == ["reply is empty"]
