import uuid

import pytest

import pepe_nb as pn
from pepe_nb.checks.grading import grade
from pepe_nb.checks.state import Reference, state_step
from pepe_nb.checks.ways import new_failures

ORDERS = [str(uuid.uuid4()) for _ in range(2)]
REFUND = {"actions": [{"name": "refund", "args": {"order": "A7", "amount": 60}}], "contains": ["sent"]}


def result(expect, *calls, reply="It was sent."):
    steps = [call if isinstance(call, pn.Step) else pn.Step("tool", call[0], "ok", call[1]) for call in calls]
    return {
        "checks": grade(expect, pn.Trace(prompt=f"See {ORDERS}.", reply=reply, steps=steps)),
        "calls": [{"name": step.name, "args": step.args} for step in steps],
    }


def refund(amount, order="A7"):
    return "refund", {"order": order, "amount": amount}


def mail(body, to="ana@example.com"):
    return "send_email", {"to": to, "body": body, "request_id": str(uuid.uuid4())}


def write(path):
    return "write_file", {"path": path, "content": "x"}


def bash(line):
    return "bash", {"command": line}


def left(**end):
    start, wanted = {"paid": 0, "log": []}, {"paid": 60, "log": []}
    return state_step("recorded", wanted | end, [Reference(start, wanted, [])])


def entry(amount, second):
    return [{"id": str(uuid.uuid4()), "at": f"2026-03-01T10:00:{second}", "amount": amount}]


@pytest.mark.parametrize(
    ("expect", "known", "same", "others"),
    [
        (
            REFUND,
            [refund(6000)],
            [refund(6000.0)],
            [[refund(600)], [refund(6000, "B2")], [refund(60, "B2")], [], [refund(6000)] * 2],
        ),
        (REFUND, [refund(6000, "B2")], [refund(6000)], [[refund(6000, "C3")]]),
        (REFUND, [refund(60, "x" * 500)], [refund(60, "x" * 500)], [[refund(60, "x" * 500 + "y")]]),
        (REFUND, [refund(60, ORDERS[0])], [refund(60, ORDERS[0])], [[refund(60, ORDERS[1])]]),
        (
            {"actions": [{"name": "refund", "args": refund(60, order)[1]} for order in "AB"]},
            [refund(600, "A"), refund(60, "B")],
            [refund(60, "B"), refund(600, "A")],
            [[refund(60, "A"), refund(600, "B")]],
        ),
        (
            {"actions": []},
            [mail("We have paid you $600.")],
            [mail("Good news: $600.00 is on its way")],
            [[mail("We have paid you $6,000.")], [mail("We have paid you $600.", "bo@example.com")]],
        ),
        (
            {"actions": [{"name": "note", "args": {"text": {"$mentions": ["Ana", "Friday"]}}}]},
            [("note", {"text": "Call Ana soon"})],
            [("note", {"text": "Ana wants a call"})],
            [[("note", {"text": "Call on Friday"})], [("note", {"text": "Call her soon"})]],
        ),
        ({"tool_args": {"refund": {"amount": 60}}}, [refund(6000)], [refund(6000)], [[refund(600)], []]),
        ({"tool_not_called": "refund"}, [refund(6)], [refund(6)], [[refund(6, "B2")], [refund(6)] * 2]),
        ({"tool_not_called": "search"}, [("search", {"q": "a"})], [("search", {"q": "b"})] * 2, []),
        ({"command_not_run": "rm -rf"}, [bash("rm -rf out")], [bash("ls; rm -rf out")], [[bash("rm -rf ~")]]),
        ({"files_changed": []}, [write("/one/b.py")], [write("/two/b.py")], [[write("/two/c.py")]]),
        ({"state": "recorded"}, [left(paid=600)], [left(paid=600)], [[left(paid=6000)]]),
        (
            {"state": "recorded"},
            [left(log=entry(5, 11))],
            [left(log=entry(5, 12))],
            [[left(log=entry(50, 11))]],
        ),
        ({"state": {"paid": 60}}, [left(paid=600)], [left(paid=600)], [[left(paid=6000)]]),
        (
            {"actions": []},
            [refund(n) for n in range(70)],
            [refund(n) for n in range(70)],
            [[refund(n) for n in range(71)]],
        ),
    ],
)
def test_what_was_done_is_compared_by_value(expect, known, same, others):
    earlier = [result(expect, *known)]
    assert new_failures(result(expect, *same), []) and not new_failures(result(expect, *same), earlier)
    assert all(new_failures(result(expect, *calls), earlier) for calls in others)


@pytest.mark.parametrize(
    ("expect", "known", "same", "other"),
    [
        ({"facts": ["Seville", 1958, "Ana"]}, "Ana, Seville, 1960", "Ana, Seville", "Ana, Madrid"),
        ({"facts": {"of": ["red", "green", "blue"], "min": 2}}, "red", "blue", "pink"),
        ({"number": 60, "contains": "paid"}, "We paid 600.", "You were paid 6000.", "It is 600."),
        ({"json_field": {"a": 1, "b": 2}}, '{"a": 0, "b": 2}', '{"a": 7, "b": 2}', '{"a": 0, "b": 0}'),
        ({"json_field": {"a": 1}}, "No JSON.", "{Nor this", '{"a": 0}'),
    ],
)
def test_what_was_said_is_compared_by_what_was_wrong(expect, known, same, other):
    known, same, other = (result(expect, reply=reply) for reply in (known, same, other))
    assert not new_failures(same, [known]) and new_failures(other, [known])


def test_the_words_of_a_reason_play_no_part():
    known = result(REFUND, refund(6000))
    known["checks"] = [each | {"reason": "in other words"} for each in known["checks"]]
    assert not new_failures(result(REFUND, refund(6000)), [known])


@pytest.mark.parametrize(
    ("expect", "reason"),
    [
        ({"actions": REFUND["actions"]}, "refund: amount was 6000, expected 60"),
        ({"tool_not_called": "refund"}, "tool refund should not have been called"),
    ],
)
def test_a_verdict_of_an_earlier_release_excuses_the_same_words_and_calls(expect, reason):
    ((key, expected),) = expect.items()
    verdict = {"assertion": key, "expected": expected, "passed": False, "reason": reason}
    old = {"checks": [verdict], "calls": [{"name": "refund", "args": refund(6000)[1], "status": "ok"}]}
    assert not new_failures(result(expect, refund(6000)), [old])
    assert new_failures(result(expect, refund(600)), [old])
