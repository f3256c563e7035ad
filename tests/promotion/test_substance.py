"""What is asserted of a value that a good replay would not repeat to the letter."""

from datetime import UTC, datetime, timedelta

import pytest

import pepe_nb as pn

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
THEN = datetime(2026, 3, 4, 12, tzinfo=UTC)  # a Wednesday
CODE = "def total(a, b):\n    if a:\n        return a + b\n    return 'none'\n"


@pytest.mark.parametrize(
    ("recorded", "same", "wrong"),
    [
        ("We will refund you $20 today.", "Twenty dollars are on their way.", "We will refund you $2000."),
        ("Please refund ana@example.com now.", "Refund Ana@example.com.", "Refund bo.ana@example.com now."),
        ("Please tell Ana Silva of the delay.", "Ana Silva should hear of it.", "Please tell Ana Costa."),
        (
            "Hi Ana Silva,\nRMA-77 ships in 3 days.\nBest,\nSam",
            "Dear Ana, RMA-77 is coming.",
            "Hi Bo, RMA-77",
        ),
        ("DELETE FROM drafts", "delete  from DRAFTS;", "DELETE FROM orders"),
        (
            CODE,
            'def total(a,b):\n\n  if a:\n    return a+b\n  return "none"',
            CODE.replace("    return 'n", "        return 'n"),
        ),
        (CODE, CODE + "\n", CODE.replace("+", "-")),
        ("x = f(\n    1,\n    'a  b',\n)", "x = f(1, 'a  b')", "x = f(1, 'a b')"),
        ('{"a": 1, "b": [2]}', '{"b":[2],"a":1}', '{"a": 1, "b": [3]}'),
        ("#!/bin/sh\nrm -rf /tmp/a", "#!/bin/sh\n\nrm  -rf /tmp/a\n", "#!/bin/sh\nrm -rf / tmp/a"),
    ],
)
def test_free_text_keeps_its_substance(ws, did, recorded, same, wrong):
    expect = ws.promote(did(("send", {"body": recorded}))).expect
    assert pn.check(expect, did(("send", {"body": same}))) == []
    assert pn.check(expect, did(("send", {"body": wrong}))) != []


def test_an_agents_own_reasons_stay_free(ws, did):
    (action,) = ws.promote(did(("refund", {"reason": "Ana paid $20 too much"}))).expect["actions"]
    assert action["ignore"] == ["reason"]


@pytest.mark.parametrize(
    ("result", "replayed"),
    [
        ({"ticket": {"id": "T-41"}, "customer": "C-9"}, {"ticket": {"id": "T-77"}, "customer": "C-9"}),
        ("Opened T-41 for C-9.", "Opened T-77 for C-9."),
    ],
)
def test_from_means_that_field(ws, did, result, replayed):
    expect = ws.promote(did(("open", {}, result), ("assign", {"ticket_id": "T-41"}))).expect
    assert pn.check(expect, did(("open", {}, replayed), ("assign", {"ticket_id": "T-77"}))) == []
    assert pn.check(expect, did(("open", {}, replayed), ("assign", {"ticket_id": "C-9"}))) != []


@pytest.mark.parametrize(
    ("said", "recorded", "later", "wrong"),
    [
        ("for tomorrow", "2026-03-05", "2026-03-15", "2026-03-05"),
        ("for tomorrow at 7", "2026-03-05T19:00", "2026-03-15T19:00", "2026-03-15T20:00"),
        ("in two weeks", "18/03/2026", "28/03/2026", "27/03/2026"),
        ("on Friday", "2026-03-06", "2026-03-20", "2026-03-15"),
        ("on Friday, March 6", "2026-03-06", "2026-03-06", "2026-03-20"),
    ],
)
def test_a_relative_day_moves_with_the_run(ws, did, said, recorded, later, wrong):
    expect = ws.promote(did(("book", {"on": recorded}), prompt=f"Book it {said}", at=THEN)).expect
    ten_days_on = THEN + timedelta(10)
    assert pn.check(expect, did(("book", {"on": later}), at=ten_days_on)) == []
    assert pn.check(expect, did(("book", {"on": wrong}), at=ten_days_on)) != []


def test_a_day_that_the_system_prompt_gave_is_right_too(ws, did):
    source = did(("book", {"on": "2026-03-05"}), prompt="Book tomorrow", system_prompt="Today is 2026-03-04.")
    expect, at = ws.promote(source).expect, THEN + timedelta(10)
    days = ("2026-03-05", "2026-03-15", "2026-03-16")
    assert [not pn.check(expect, did(("book", {"on": day}), at=at)) for day in days] == [True, True, False]


def test_a_shell_call_is_its_command(ws, did):
    def ran(*lines, **extra):
        return did(*(("bash", {"command": line, **extra}) for line in lines))

    expect = ws.promote(ran("ls", "kubectl scale web --replicas 3", timeout=30)).expect
    assert expect == {"actions": [{"name": "bash", "args": {"command": "kubectl scale web --replicas 3"}}]}
    assert (
        pn.check(expect, ran("kubectl get pods", "kubectl  scale 'web' --replicas 3", description="Go")) == []
    )
    assert pn.check(expect, ran("kubectl scale web --replicas 30")) != []


def test_an_answer_is_held_to_its_facts_and_a_declined_request_to_its_reason(ws, did):
    tools = {"tool_schemas": {"get_order": {}, "cancel": {}}}
    looked = ("get_order", {"n": 7}, "Ships from Seville")
    asked = did(looked, prompt="Where does my order ship from?", reply="From Seville.", **tools)
    assert ws.promote(asked).expect == {"actions": [], "min_tool_calls": 1, "facts": ["Seville"]}
    declined = did(looked, prompt="Cancel my order", reply="That order has left Seville.", **tools)
    expect = ws.promote(declined).expect
    assert pn.check(expect, did(looked, reply="Too late: it is out of Seville.")) == []
    assert pn.check(expect, did(looked, reply="Search is down.")) != []


def test_a_refusal_carries_its_code(ws, did):
    refused = {
        "refused_no_fact": (did(reply="OK"), {}),
        "refused_misspelt": (did(("delete_user", {})), {"expect": {"tool_not_called": "delete_usr"}}),
        "refused_passes": (did(("pay", {})), {"expect": {"tool_called": "pay"}}),
        "refused_failed": (did(error="Boom"), {}),
    }
    for code, (source, options) in refused.items():
        with pytest.raises(pn.PepeError) as error:
            ws.promote(source, **options)
        assert (error.value.note.code, error.value.note.subject) == (code, source.id)
        assert "=" not in error.value.why


def test_state_takes_the_place_of_the_actions(ws, did):
    case = ws.promote(did(("refund", {"order": 7})), state=True)
    assert (case.expect, case.tool_results[0].args) == ({"state": "recorded"}, {"order": 7})
    with pytest.raises(pn.PepeError, match="takes the place"):
        ws.promote(did(), state=True, actions=True)


def test_what_the_stored_calls_showed_goes_into_the_case(ws, did):
    def logged(n):
        calls = (
            ("open_orders", {"page": n}, [{"id": n}]),
            ("get_credit", {"n": n}, "Credit issued successfully."),
        )
        return did(*calls, agent="shop").turns[0]

    ws._home.traces.add(map(logged, range(3)))
    assert dict(ws.tools()[["name", "kind"]].values) == {"open_orders": "lookup", "get_credit": "action"}
    case = ws.promote(did(("open_orders", {"page": 9}, []), ("pay", {}), agent="shop"))
    assert case.expect == {"actions": [{"name": "pay", "args": {}}]}
    others = [did((name, {"page": 1}, "ok"), ("pay", {})) for name in ("open_orders", "get_credit")]
    assert list(pn.Workspace(ws.home / "other").score(others, case, progress=False).passed) == [True, False]


def test_a_misspelt_name_in_what_should_have_happened_is_caught(ws, did):
    schemas = {"refund": {"parameters": {"properties": {"amount": {}}}}}
    listed, unlisted = did(("refund", {"amount": 9}), tool_schemas=schemas), did(("refund", {"amount": 9}))
    for action in ({"name": "refnd"}, {"name": "refund", "args": {"amout": 20}}):
        with pytest.raises(pn.PepeError, match="Did you mean"):
            ws.promote(listed, expect={"actions": [action]})
        with pytest.warns(pn.PepeWarning, match="Did you mean"):
            ws.promote(unlisted, next(iter(action.get("args", "s"))), expect={"actions": [action]})
    with pytest.warns(pn.PepeWarning, match="escalate, which is not on offer"):
        ws.promote(listed, expect={"tool_called": "escalate"})


def test_capitals_are_free_only_where_they_are_the_agents_own_choice(ws, did):
    def made(title, prompt):
        return did(("create_event", {"title": title}), prompt=prompt)

    for prompt, passes in (("Set up a design review", True), ("Spell design review as Design Review", False)):
        expect = ws.promote(made("Design Review", prompt)).expect
        assert (pn.check(expect, made("Design review", prompt)) == []) is passes


@pytest.mark.parametrize(
    ("wanted", "same", "other"),
    [
        ("bo@shop.example", "Bo@Shop.example", "bo@shop.test"),
        ("2026-03-04T15:00:00", "2026-03-04 15:00", "2026-03-04T15:00:00+01:00"),
    ],
)
def test_an_address_or_a_moment_may_be_spelt_otherwise(did, wanted, same, other):
    expect = {"actions": [{"name": "invite", "args": {"value": wanted}}]}
    assert [bool(pn.check(expect, did(("invite", {"value": each})))) for each in (same, other)] == [
        False,
        True,
    ]
