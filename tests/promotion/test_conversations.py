"""Promoting what an agent did: conversations, actions, failures, and many at once."""

import json
import shutil
import uuid
import warnings
from datetime import UTC, datetime

import pytest
from support.model_server import say

import pepe_nb as pn
from pepe_nb.notes import Note, gathered
from pepe_nb.runs.review import recorded_run, verdicts_on

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
POLICY = "Refund only what was paid. A reason is 'no longer needed' or 'damaged'. " * 20
SCHEMAS = [
    {"type": "function", "function": {"name": name, "description": "", "parameters": {"type": "object"}}}
    for name in ("get_order", "refund", "close_account")
]


def called(name, args, result):
    call = {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": name, "content": result},
    ]


def log(session, amount=20, **fields):
    messages = [
        {"role": "system", "content": POLICY},
        {"role": "user", "content": f"Refund my order, says {session}"},
        *called("get_order", {}, '{"order": 7, "paid": 20}'),
        {"role": "assistant", "content": "Shall I?"},
        {"role": "user", "content": "Yes"},
        *(called("refund", {"order": 7, "amount": amount}, "refunded") if amount else []),
        {"role": "assistant", "content": "That is all."},
        {"role": "user", "content": "Bye"},
    ]
    return {"session_id": session, "messages": messages, "tools": SCHEMAS} | fields


@pytest.fixture
def load(ws, tmp_path):
    def import_logs(*logs):
        (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, logs)))
        ws.import_traces(path)
        ids = dict(ws.conversations()[["session", "id"]].values)
        return [ids[each["session_id"]] for each in logs]

    return import_logs


@pn.tool
def get_order():
    raise AssertionError("a recorded replay runs no tool")


@pn.tool
def refund(order: int, amount: float, currency: str = "EUR"):
    raise AssertionError("a recorded replay runs no tool")


def clerk(*amounts):
    def agent(prompt, history):
        if not history and amounts:
            get_order()
        for amount in amounts if prompt == "Yes" else ():
            refund(7, amount, currency="EUR")
        return "Right." if history else "Shall I?"

    return pn.FunctionAgent(agent, tools=[get_order, refund], version=str(amounts))


def replay(ws, agent):
    return ws.run("s", agent=agent, tool_results="recorded", progress=False)


def warned(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return action(), [str(warning.message) for warning in caught]


def test_a_conversation_keeps_the_users_turns_and_asserts_its_actions(ws, load):
    (key,) = load(log("a", topic="money"))
    case, said = warned(lambda: ws.promote(key, "s"))
    assert (case.name, case.later_prompts, case.from_trace) == ("Refund my order, says a", ["Yes"], key)
    refunded = {"name": "refund", "args": {"order": 7, "amount": 20}}
    assert case.expect == {"actions": [refunded], "asked_first": ["refund"]}
    assert (case.system_prompt.strip(), len(case.tool_schemas)) == (POLICY.strip(), 3)
    assert said == []
    assert replay(ws, clerk(20))[["status", "topic"]].values.tolist() == [["passed", "money"]]
    assert replay(ws, clerk(200)).failures[0] == ["refund: amount was 200, expected 20"]
    assert [replay(ws, clerk(*amounts)).status[0] for amounts in ((20, 20), ())] == ["failed", "failed"]


def test_where_no_action_was_right_an_idle_agent_still_fails(ws, load):
    assert ws.promote(load(log("a", amount=0))[0], "s").expect == {
        "actions": [],
        "min_tool_calls": 1,
        "explains": True,
    }
    assert [replay(ws, agent).status[0] for agent in (clerk(), clerk(20))] == ["failed", "failed"]
    with pytest.raises(pn.PepeError, match="no fact was found"):
        ws.promote(pn.Trace(prompt="Hi", reply="Hello"), "t", actions=True)


def test_a_turn_is_pepes_case_unless_more_is_asked_for(ws, load):
    turn = ws.conversation(load(log("a"))[0]).turns[1]
    plain, said = warned(lambda: ws.promote(turn.id))
    assert (plain.expect, plain.context, plain.system_prompt) == ({"tool_called": ["refund"]}, None, None)
    assert "actions=True" in said[0]
    for suite, options in (("s", {"actions": True}), ("t", {"keep_tool_results": True})):
        case = ws.promote(turn.id, suite, **options)
        assert (case.context, case.history, len(case.tool_schemas)) == (turn.context, plain.history, 3)
    assert replay(ws, clerk(20)).passed.all()


NOW = datetime(2026, 3, 4, 10, 15, 42, tzinfo=UTC)
ASKED = 'Ship to 12 rue de la paix du nord on the 9th at 3. Call it weekly team sync; write "see you soon".'


@pytest.mark.parametrize(
    ("args", "why"),
    [
        ({"summary": "Customer wants a refund"}, "free prose"),
        ({"x": "The customer asked for this to be sent again soon."}, "free prose"),
        ({"subject": "Your delivery"}, "free prose"),
        ({"note": "お客様は返金を希望しています"}, "free prose"),
        ({"reference": str(uuid.uuid4())}, "a fresh id"),
        ({"reference": "01ARZ3NDEKTSV4RRFFQ69G5FAV"}, "a fresh id"),
        ({"idempotencyKey": "try-1"}, "a fresh id"),
        ({"at": "2026-03-04T10:15:41Z"}, "a timestamp"),
        ({"when": int(NOW.timestamp() * 1000)}, "a timestamp"),
        ({"created_at": "2020-01-01T10:00:00"}, "a timestamp"),
        ({"token": "[hidden]"}, "a hidden key"),
        ({"reason": "no longer needed"}, None),
        ({"reason": "damaged"}, None),
        ({"place": "12 rue de la paix du nord"}, None),
        ({"place": "4 Oak Street, Apt 2, Springfield, IL 62704"}, None),
        ({"title": "Weekly team sync"}, None),
        ({"message": "See you soon"}, None),
        ({"start": "2026-03-09T15:00:00", "end": "2026-03-09T23:59:59", "day": "2026-03-04"}, None),
        ({"order": "550e8400-e29b-41d4-a716-446655440000"}, None),
        ({"command": "git commit -m wip and push it to the main branch"}, None),
        ({"amount": 1_500_000_001, "phone": "4155550132"}, None),
    ],
)
def test_only_what_cannot_repeat_is_left_out(ws, args, why):
    found = pn.Step("tool", "get_order", '{"id": "550e8400-e29b-41d4-a716-446655440000"}', {})
    steps = [found, pn.Step("tool", "act", "ok", args | {"n": 1})]
    trace = pn.Trace(prompt=ASKED, reply="Done", steps=steps, at=NOW, system_prompt=POLICY)
    with gathered() as notes:
        case = ws.promote(trace, actions=True)
    free = {"args": {"n": 1}, "ignore": list(args)} if why else {"args": args | {"n": 1}}
    assert case.expect["actions"] == [{"name": "act"} | free]
    assert not why or Note("left_free", f"act.{next(iter(args))} ({why})") in notes
    assert pn.check(case.expect, trace) == []


def test_an_id_is_not_called_fresh_where_a_result_that_may_hold_it_is_missing(ws):
    steps = [pn.Step("tool", "get_order"), pn.Step("tool", "cancel", "ok", {"order": str(uuid.uuid4())})]
    case = ws.promote(pn.Trace(prompt="Cancel it", reply="Done", steps=steps), actions=True)
    assert case.expect["actions"] == [{"name": "cancel", "args": steps[1].args}]


def test_an_id_that_an_action_made_must_be_the_one_that_it_makes_next_time(ws):
    def run(made, used, tags=("a", "b")):
        opened = pn.Step("tool", "open_ticket", json.dumps({"id": made}), {"tags": list(tags)})
        return pn.Trace(
            prompt="Go", reply="Done", steps=[opened, pn.Step("tool", "assign", "ok", {"ticket_id": used})]
        )

    case = ws.promote(run(41, 41), actions=True)
    assert pn.check(case.expect, run(77, 77, "ba")) == []
    assert pn.check(case.expect, run(77, 41)) == [
        "assign: ticket_id was 41, expected the id that open_ticket returned"
    ]


def acting(*calls):
    steps = [pn.Step("tool", name, json.dumps(result), args) for name, args, result in calls]
    return pn.Trace(prompt="Go", reply="Done", steps=steps)


def test_of_two_ids_that_one_tool_made_the_right_one_must_be_used(ws):
    def run(low, high, closed):
        opened = [("open", {"level": level}, {"id": made}) for level, made in (("low", low), ("high", high))]
        return acting(*opened, ("close", {"ticket": closed}, "ok"))

    ws.promote(run(41, 42, 41), "s", actions=True)
    (entry,) = json.loads((ws.home / "evals" / "s.json").read_text())
    assert pn.check(entry["expect"], run(77, 78, 77)) == []
    assert pn.check(entry["expect"], run(41, 42, 42)) == [
        'close: ticket was 42, expected the id that open returned for {"level": "low"}'
    ]


def test_lists_that_go_together_may_be_reordered_only_together(ws):
    def run(old, new):
        return acting(("exchange", {"item_ids": list(old), "new_item_ids": list(new)}, "ok"))

    expect = ws.promote(run("ab", "xy"), actions=True).expect
    assert pn.check(expect, run("ba", "yx")) == []
    assert all(pn.check(expect, run(*lists)) for lists in (("ab", "yx"), ("ab", "x"), ("", ""), ("aa", "xx")))
    with pytest.raises(pn.PepeError, match="lists of one length"):
        pn.check({"actions": [expect["actions"][0] | {"paired": ["item_ids", "typo"]}]}, "Done")


@pytest.mark.parametrize("declined", [{"success": False}, {"ok": False}, {"status": "error"}])
def test_an_action_whose_result_says_that_it_failed_was_not_taken(ws, declined):
    expect = ws.promote(acting(("pay", {"n": 9}, declined), ("pay", {"n": 5}, "ok")), actions=True).expect
    assert expect == {"actions": [{"name": "pay", "args": {"n": 5}}]}
    assert "an attempt was rejected" in pn.check(expect, acting(("pay", {"n": 5}, declined)))[0]
    assert pn.check({"actions": []}, acting(("set_state", declined, declined)))


def test_actions_that_a_replay_may_not_show_are_allowed_and_rejected_ones_are_dropped(ws):
    steps = [
        pn.Step("tool", "pay", "Error", {"n": 1}, "error"),
        pn.Step("tool", "pay", "ok", {"n": 2}),
        pn.Step("tool", "inner", "ok", {}, nested=True),
    ]
    assert ws.promote(pn.Trace(prompt="Go", reply="Done", steps=steps), actions=True).expect["actions"] == [
        {"name": "pay", "args": {"n": 2}},
        {"name": "inner", "args": {}, "optional": True},
    ]


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"finish": "length"}, "cut off"),
        ({"finish": "schema_enforcement_failed"}, "did not end normally"),
        ({"steps": [pn.Step("tool", "pay", status="unanswered")]}, "interrupted before pay"),
        ({"tools_visible": False}, "can't all be seen"),
    ],
)
def test_what_did_not_finish_or_cannot_be_seen_is_refused(ws, fields, why):
    bad = pn.Trace(prompt="Go", reply="Half a", **fields)
    for source in (bad, pn.Conversation("conv-1", [bad, pn.Trace(prompt="On", reply="Fine")])):
        with pytest.raises(pn.PepeError, match=why):
            ws.promote(source, actions=True)


def test_a_failure_becomes_a_test_only_if_it_fails_it(ws, load):
    (bad,) = load(log("a", amount=200))
    ws.label(bad, "bad")
    for key in (bad, ws.conversation(bad).turns[1].id):
        with pytest.raises(pn.PepeError, match=r"labelled bad.*expect="):
            ws.promote(key)
    with pytest.raises(pn.PepeError, match="passes expect"):
        ws.promote(bad, expect={"tool_called": "refund"})
    right = {"actions": [{"name": "refund", "args": {"order": 7, "amount": 20}}]}
    case = ws.promote(bad, "s", expect=right, known_failure=True)
    assert (case.expect, case.known_failure) == (right, True)
    assert [replay(ws, clerk(amount)).status[0] for amount in (200, 20)] == ["failed", "passed"]
    assert replay(ws, clerk(200, 20)).failures[0][0].endswith("and should not have been")


def test_a_low_reward_is_no_failure_of_expect_and_a_person_can_overrule_it(ws, load):
    (key,) = load(log("a", reward=0))
    with pytest.raises(pn.PepeError, match="expect="):
        ws.promote(key)
    with pytest.raises(pn.PepeError, match="passes expect"):
        ws.promote(key, expect={"contains": "all"})
    ws.label(key, "good")
    assert ws.promote(key).expect["actions"]


def test_a_judge_can_show_the_failure(ws, server):
    rude, wanted = pn.Trace(prompt="Hi", reply="Go away"), {"judge": "Kind."}
    server.script(say('{"pass": true}'), say('{"pass": false}'))
    with pytest.raises(pn.PepeError, match="judge_model"):
        ws.promote(rude, expect=wanted)
    with pytest.raises(pn.PepeError, match="passes expect"):
        ws.promote(rude, expect=wanted, judge_model=server.model())
    assert ws.promote(rude, expect=wanted, judge_model=server.model()).from_failure


def test_many_are_promoted_with_one_summary(ws, load, saved):
    *good, bad = load(log("a"), log("b"), log("c", amount=0), log("d"))
    ws.label(bad, "bad")
    cases, (summary,) = warned(lambda: ws.promote(ws.conversations(), "s"))
    assert sorted(case.from_trace for case in cases) == sorted(good)
    assert all(
        part in summary for part in ("Added 3 cases", "Left free as lookups: get_order", "labelled bad", bad)
    )
    assert [case.from_trace for case in ws.promote([good[1], good[0], good[1]], "s")] == [
        good[1],
        good[0],
        good[1],
    ]
    assert (len(saved()), ws.promote([], "t")) == (3, [])
    for sources, options in (([bad], {}), ([good[0], "nothing"], {}), (good, {"name": "x"})):
        with pytest.raises(pn.PepeError):
            ws.promote(sources, "t", **options)
    assert not (ws.home / "evals" / "t.json").exists()


def test_a_long_setup_stands_once_and_no_case_loses_it(ws, load, saved, tmp_path):
    def prompts(ws):
        return [case.system_prompt.strip() for case in ws._home.suites.load("s")]

    first, *_ = ws.promote(load(*map(log, "abcd")), "s")
    assert ["system_prompt" in entry for entry in saved()] == [True, False, False, False]
    ws.remove_case("s", first.name)
    alone = pn.Workspace(tmp_path / "other")
    (alone.home / "evals").mkdir(parents=True)
    shutil.copy(ws.home / "evals" / "s.json", alone.home / "evals")
    assert prompts(alone) == [POLICY.strip()] * 3


def test_a_second_promotion_adds_to_the_case_only_when_told_to(ws, load, saved):
    (key,) = load(log("a"))
    actions = ws.promote(key, "s", name="mine", contains="Shall").expect["actions"]
    assert "update=True" in warned(lambda: ws.promote(key, "s", contains="all"))[1][0]
    ws.promote(key, "s", contains="all", update=True)
    assert [(e["name"], e["expect"]) for e in saved()] == [
        ("mine", {"actions": actions, "asked_first": ["refund"], "contains": ["Shall", "all"]})
    ]
    assert "still asserted as an action by 1 case" in warned(lambda: ws.mark_tools(lookups="refund"))[1][0]
    assert ws.promote(key, "s", actions=True, update=True).expect["actions"] == []


def test_an_accepted_replay_becomes_the_recording(ws, load):
    case = ws.promote(load(log("a"))[0], "s")
    rebuilt = recorded_run(pn.Workspace(ws.home / "empty")._home, case)
    assert [verdict["passed"] for verdict in verdicts_on(case, rebuilt)] == [True]
    results = replay(ws, clerk(25))
    ws.accept(results)
    (case,) = ws._home.suites.load("s")
    assert recorded_run(ws._home, case).id == results.trace_id[0]
    assert replay(ws, clerk(25)).passed.all()


def test_keys_are_hidden_on_the_way_into_a_suite(ws, monkeypatch, saved):
    monkeypatch.setenv("SHOP_API_KEY", key := "sk-fake-0123456789abcdefghij")
    steps = [pn.Step("tool", "call_api", key, {"auth": key, "n": 1})]
    case = ws.promote(pn.Trace(prompt="x" * 50 + key, reply=key, steps=steps), "s", actions=True)
    assert "sk-fake" not in json.dumps([saved(), case.to_dict()])
    assert case.expect["actions"] == [{"name": "call_api", "args": {"n": 1}, "ignore": ["auth"]}]
    ws.save_cases("s", [{"prompt": key, "expect": {"not_contains": key}}])
    assert saved() == [{"prompt": "[hidden]", "expect": {"not_contains": key}}]


def test_keys_that_a_released_suite_used_for_something_else_stay_its_own(ws, write, saved):
    own = {
        "context": "A passage.",
        "meta": "v2",
        "later_prompts": 3,
        "known_failure": "B-12",
        "number": 7,
        "skip": [],
    }
    write([{"prompt": "Hi", "system_prompt": "Be brief."} | own, {"prompt": "Hi"}])
    odd, plain = ws._home.suites.load("s")
    assert (odd.to_dict(), odd.is_conversation, odd.known_failure) == (saved()[0], False, False)
    results = ws.run("s", agent=lambda prompt: "Hello", progress=False)
    assert (results.passed.all(), results.case_hash.nunique(), results.context[0]) == (True, 1, "A passage.")
    assert plain.model_extra == {}


def test_arguments_that_are_not_yet_json_are_taken_as_a_file_would_have_them(ws):
    trace = pn.Trace(
        prompt="Go", reply="Done", steps=[pn.Step("tool", "book", "ok", {"on": NOW.date(), 1: (2, 3)})]
    )
    case = ws.promote(trace, actions=True)
    assert (case.expect["actions"][0]["args"], pn.check(case.expect, trace)) == (
        {"on": "2026-03-04", "1": [2, 3]},
        [],
    )


def test_an_agent_that_falls_silent_in_a_later_turn_fails(ws):
    ws.save_cases("s", [pn.Case(prompt="Hi", later_prompts=["And?"], expect={"not_contains": "sorry"})])
    results = ws.run("s", agent=lambda prompt, history: "" if history else "Hello", progress=False)
    assert results.failures[0] == ["reply is empty"]


SHA = "3f9a1c2b7d4e5f60718293a4b5c6d7e8f9012345"


def acted(name, args, prompt="Go on", status="ok"):
    steps = [pn.Step("tool", "get_build", SHA, {}), pn.Step("tool", name, "ok", args, status)]
    return pn.Trace(prompt=prompt, reply="Done", steps=steps, tool_kinds={"get_build": "lookup"})


@pytest.mark.parametrize(
    "args",
    [
        {"image": f"web:{SHA[:12]}"},
        {"iban": "DE89370400440532013000"},
        {"device": "0a1b2c3d4e5f"},
        {"statement": "call the procedure that closes old accounts"},
        {"text": "delete from sessions where user_id = 7 and expired"},
        {"input": "rollout restart deployment web --namespace prod now"},
        {"content": "replicas: 3\nimage: web\n"},
        {"body": '{"replicas": 3}'},
        {"context": "prod eu"},
        {"stage_ids": [3, 1, 2]},
    ],
)
def test_what_an_action_does_is_not_taken_for_prose_or_a_fresh_id(ws, args):
    source = acted("reorder", args, "Use 0A:1B:2C:3D:4E:5F in prod eu")
    assert ws.promote(source, actions=True, redact=False).expect == {
        "actions": [{"name": "reorder", "args": args}]
    }


@pytest.mark.parametrize(
    "text", ["Delete from your list what you no longer need", "Re: invoice", "note: be kind"]
)
def test_prose_that_looks_a_little_like_code_is_still_free(ws, text):
    assert ws.promote(acted("send", {"body": text}), actions=True).expect["actions"][0]["ignore"] == ["body"]


def test_promotion_only_mentions_what_was_stated(ws, capsys):
    with warnings.catch_warnings(action="error"):
        ws.promote(acted("send", {"to": "ann"}), actions=True)
    assert capsys.readouterr().out == "Left free as lookups: get_build.\n"
    with gathered() as notes:
        ws.promote(acted("send", {"to": ["ann", "bob"]}), actions=True)
    assert Note("any_order", "send.to") in notes


def test_an_idle_agent_fails_where_the_recording_only_tried_an_action(ws):
    tried = pn.Trace(prompt="Pay", reply="No funds", steps=[pn.Step("tool", "pay", "Error", {}, "error")])
    assert pn.check(ws.promote(tried, actions=True).expect, pn.Trace(reply="OK"))


@pytest.mark.parametrize("key", ["max_cost", "max_seconds"])
def test_an_unknown_amount_is_no_failure_to_promote(ws, key):
    with pytest.raises(pn.PepeError, match="no knowing"):
        ws.promote(acted("send", {}), expect={key: 1})


def test_replays_beside_real_traffic_are_passed_over(ws, load):
    (key,) = load(log("a"))
    ws.promote(key, "s")
    replayed = replay(ws, clerk(200)).trace_id[0]
    cases, (summary,) = warned(lambda: ws.promote([key, replayed], "t"))
    assert [case.from_trace for case in cases] == [key] and "eval replay" in summary
    assert len(ws.promote([replayed], "t")) == 1
