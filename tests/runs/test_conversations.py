import json
from concurrent.futures import ProcessPoolExecutor

import pytest
from support.model_server import call, fail, prompt_of, say
from support.replay import result, run
from support.suites import plain_agent
from support.worker_agents import counting_turns

import pepe_nb as pn

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
REFUND = {"actions": [{"name": "refund", "args": {"order": 7}}]}
TALK = {"prompt": "I want a refund", "later_prompts": ["Order 7", "Yes"]}


def refund(order: int):
    return "refunded"


def shop(body):
    if body["messages"][-1]["role"] == "tool":
        return say("Done.")
    return {"I want a refund": say("Which order?"), "Order 7": call("refund", order=7)}.get(
        prompt_of(body), say("Bye.")
    )


def test_the_recorded_messages_are_sent_in_order_and_graded_as_one(ws, server):
    server.answer = shop
    row = result(ws, plain_agent(server, refund), REFUND, TALK)
    assert (row.status, row.turns, row.tools, row.tokens_in) == ("passed", 3, ["refund"], 80)
    roles = [message["role"] for message in server.requests[-1]["messages"]]
    assert roles == ["user", "assistant", "user", "assistant", "tool", "assistant", "user"]
    assert [message["role"] for message in row.transcript] == [*roles, "assistant"]
    assert [turn.prompt for turn in ws.conversation(row.trace_id).turns] == [
        "I want a refund",
        "Order 7",
        "Yes",
    ]
    assert ws.rescore().status[0] == "passed"


def test_a_turn_that_fails_ends_the_conversation_as_an_error(ws, server):
    server.answer = lambda body: say("Cut", "length") if prompt_of(body) == "Order 7" else shop(body)
    row = result(ws, plain_agent(server, refund), {"not_contains": "x"}, TALK)
    assert (row.status, row.turns, len(server.requests)) == ("error", 2, 2)
    assert ws.rescore().status[0] == "error"


def test_each_turn_has_its_own_deadline(ws):
    import asyncio

    async def slow(prompt, history):
        await asyncio.sleep(0.4)
        return "ok"

    talk = {"prompt": "a", "later_prompts": list("bcdef")}
    assert result(ws, slow, {"contains": "ok"}, talk, timeout=2).status == "passed"


def test_a_function_plays_the_user_and_sees_only_what_was_said(ws, server):
    server.answer, seen = shop, []

    def user(messages):
        seen.append(messages)
        return "Order 7" if messages[-1]["content"] == "Which order?" else None

    row = result(ws, plain_agent(server, refund), REFUND, TALK, user=user)
    assert (row.status, row.turns) == ("passed", 2)
    assert [message["content"] for message in seen[-1]] == [
        "I want a refund",
        "Which order?",
        "Order 7",
        "Done.",
    ]


@pytest.mark.parametrize(
    ("user", "reason"),
    [
        (lambda m: 1 / 0, "ZeroDivisionError"),
        (lambda m: 7, "returned 7"),
        (lambda m: "Hm", "not stopped after 12"),
    ],
)
def test_a_broken_user_is_an_error_and_stays_one(ws, server, user, reason):
    row = result(ws, plain_agent(server), {"contains": "Hello"}, TALK, user=user)
    assert row.status == "error"
    assert "simulated user" in row.error
    assert reason in row.error
    assert ws.rescore().status[0] == "error"


def customer(*lines):
    """The shop, and on the same server a model `u` that says these in turn."""
    return lambda body: say(lines[len(body["messages"]) // 2 - 2]) if body["model"] == "u" else shop(body)


def test_a_model_plays_the_user_without_the_checks_and_at_no_cost_to_the_agent(ws, server):
    server.answer = customer("Order 7 [END]")
    case = TALK | {"recorded": "RECORDED REPLY"}
    row = result(
        ws, plain_agent(server, refund), REFUND | {"not_contains": "SECRET"}, case, user=server.model("u")
    )
    assert (row.status, row.turns, row.tokens_in) == ("passed", 2, 60)
    (asked,) = [json.dumps(body) for body in server.requests if body["model"] == "u"]
    assert "Order 7" in asked
    assert not any(word in asked for word in ("SECRET", "RECORDED REPLY", "actions"))


def test_the_users_tokens_count_towards_the_budget(ws, server):
    server.answer = customer("Order 7 [END]")
    cases = [TALK | {"expect": {"contains": "order"}}] * 2
    results = run(ws, plain_agent(server), *cases, user=server.model("u"), max_tokens_total=90, concurrency=1)
    assert list(results.status) == ["passed", "cancelled"]


def test_a_resume_needs_the_same_user(ws, server):
    server.answer = lambda body: fail(400) if body["model"] == "u" else shop(body)
    agent, user = plain_agent(server), server.model("u")
    row = result(ws, agent, {"contains": "order"}, TALK, user=user)
    with pytest.raises(pn.PepeError, match="simulated user has changed"):
        ws.run(resume=row.run_id, agent=agent)
    server.answer = customer("Order 7 [END]")
    assert ws.run(resume=row.run_id, agent=agent, user=user).passed.all()


def test_a_conversation_is_cached(ws, server):
    server.answer = shop
    rows = [result(ws, plain_agent(server, refund), REFUND, TALK, cache=True) for _ in range(2)]
    assert [(row.passed, row.cached) for row in rows] == [(True, False), (True, True)]
    assert len(server.requests) == 4


def test_a_conversation_is_played_in_a_worker(ws):
    with ProcessPoolExecutor(1) as pool:
        row = result(ws, counting_turns, {"contains": "turn 3"}, TALK, executor=pool)
    assert (row.status, len(ws.conversation(row.trace_id).turns)) == ("passed", 3)
