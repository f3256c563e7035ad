"""Earlier calls and results, and tools of any name, in every wire format."""

import asyncio
import json
import re

import pytest
from support.model_server import call, fail, say
from support.sdk import assert_fits, called, claude, response, said

import pepe_nb as pn
from pepe_nb.models.client import Client
from pepe_nb.traces.message import Message
from pepe_nb.traces.step import Step

REPLY = {"openai": say, "anthropic": claude, "responses": lambda text: response(said(text))}
CALL = {
    "openai": call,
    "anthropic": lambda name: claude({"type": "tool_use", "id": "t", "name": name, "input": {}}),
    "responses": lambda name: response(called(name)),
}
every_api = pytest.mark.parametrize("api", REPLY)


class Responses(dict):
    def put(self, key, body, seconds):
        self[key] = body, seconds


def ask(model, messages, names=(), cache=None, **options):
    tools = [{"name": name, "description": "", "parameters": {"type": "object"}} for name in names]

    async def go():
        client = Client(model, cache)
        try:
            return await client.ask("Be brief.", messages, tools, **options)
        finally:
            await client.close()

    return asyncio.run(go())


def values(request, *keys):
    return re.findall(f'"(?:{"|".join(keys)})": "([^"]*)"', json.dumps(request))


@every_api
def test_a_logged_conversation_goes_out_whole_and_valid(server, api):
    server.script(REPLY[api]("Done."))
    earlier = [
        Message("user", "Find Ana."),
        Message("assistant", "Looking.", [Step("tool", "users.find", "id U-17", {"name": "Ana"}, id="same")]),
        Message(
            "assistant",
            calls=[
                Step("tool", "get_order", "Error: none", '{"broken', "error", id="same"),
                Step("tool", "get_order", id="functions.get_order:" + "9" * 40),
                Step("server_tool", "web_search"),
            ],
        ),
        Message("system", "The user is verified."),
        Message("user", "Refund it."),
    ]
    ask(server.model(api=api), earlier, ["users.find", "get_order"])

    (request,) = server.requests
    assert_fits(api, request)
    assert all(text in json.dumps(request) for text in ("U-17", "Ana", "Looking.", "Error: none", "verified"))
    ids = values(request, "id", "call_id", "tool_call_id", "tool_use_id")
    assert sorted(map(ids.count, set(ids))) == [2, 2, 2] and "same" in ids
    assert all(re.fullmatch(r"[\w-]{1,40}", each) for each in ids)
    assert "users.find" not in json.dumps(request) and "web_search" not in json.dumps(request)


@every_api
def test_tool_names_are_mapped_on_the_wire_and_back(server, api):
    names = ["orders.find", "orders_find", "orders/find", "注文", "検索", "x" * 70 + "a", "x" * 70 + "b"]
    for index, name in enumerate(names):
        server.answer = lambda body, index=index: CALL[api](values(body["tools"], "name")[index])
        assert ask(server.model(api=api), [Message("user", "Go.")], names).message.calls[0].name == name
    sent = values(server.requests[0]["tools"], "name")
    assert sent[1] == "orders_find" and all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in sent)


def test_an_answer_that_the_caller_rejects_is_kept_out_of_the_cache_and_not_taken_from_it(server):
    cache, question = Responses(), [Message("user", "Well?")]
    server.script(say("Hm."), say("Hm?"), say("Yes."))

    def readable(answer):
        return answer.text == "Yes."

    assert ask(server.model(), question, cache=cache, keep=readable).text == "Hm." and not cache
    assert ask(server.model(), question, cache=cache).text == "Hm?" and cache
    for _ in range(2):
        assert ask(server.model(), question, cache=cache, keep=readable).text == "Yes."


def test_anthropic_gets_more_room_under_the_key_that_it_had(server):
    cache, question = Responses(), [Message("user", "Well?")]
    server.script(claude("Ye", stop="max_tokens", output_tokens=4096), claude("Yes."))
    assert ask(server.model(api="anthropic", max_tokens=4096), question, cache=cache).problem
    for _ in range(2):
        assert ask(server.model(api="anthropic"), question, cache=cache).text == "Yes."
    assert len(cache) == 1 and server.requests[1]["max_tokens"] == 16_384


def test_commentary_in_a_history_goes_back_with_its_phase_until_a_server_refuses(server):
    def phases():
        return [item.get("phase") for item in server.requests[-1]["input"] if "role" in item]

    find = Step("tool", "find", "U-17", {}, id="a")
    said_so = [Message("user", "Find Ana."), Message("assistant", "Found."), Message("user", "Thanks.")]
    with_commentary = [said_so[0], Message("assistant", "Looking.", [find]), *said_so[1:]]
    model = server.model(api="responses")
    server.answer = lambda body: response(said("Welcome."))
    ask(model, said_so)
    assert phases() == [None] * 3
    ask(model, with_commentary)
    assert phases() == [None, "commentary", "final_answer", None]
    assert_fits("responses", server.requests[-1])
    server.script(fail(400, "Unknown parameter: 'input[1].phase'."), response(said("Welcome.")))
    assert ask(model, with_commentary).text == "Welcome." and phases() == [None] * 4


def test_a_namespace_in_an_answer_is_part_of_the_name(server):
    server.script(response(called("close", namespace="billing")))
    answer = ask(server.model(api="responses"), [Message("user", "Go.")], ["close", "billing.close"])
    assert answer.message.calls[0].name == "billing.close"


@pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
def test_an_argument_that_claude_cannot_name_is_mapped_on_the_wire_and_back(ws, server):
    def answer(body):
        if len(body["messages"]) > 1:
            return claude("Done.")
        given = dict.fromkeys(body["tools"][0]["input_schema"]["required"], 1)
        return claude({"type": "tool_use", "id": "t", "name": "find", "input": given})

    server.answer, names = answer, ["$top", "_top", "número"]
    shape = {"type": "object", "properties": dict.fromkeys(names, True), "required": names}
    agent = pn.Agent(
        "a", tools=[{"name": "find", "parameters": shape}], model=server.model("claude", api="anthropic")
    )
    assert ws.ask("Go.", agent).calls[0].args == dict.fromkeys(names, 1)
    assert not any(text in json.dumps(server.requests[0], ensure_ascii=False) for text in ("$top", "número"))


def test_earlier_reasoning_goes_back_until_a_server_refuses_it(server):
    server.answer = lambda body: say("Yes.", reasoning_content="Hm.")
    first = ask(server.model(), [Message("user", "Well?")]).message
    messages = [Message("user", "Well?"), first, Message("user", "Sure?")]
    server.script(fail(400, "property 'reasoning_content' is unsupported"), say("Quite."))
    assert ask(server.model(), messages).text == "Quite."
    assert ["Hm." in json.dumps(request) for request in server.requests[1:]] == [True, False]


def test_a_response_is_cached_by_what_the_request_means(server):
    """Reasoning from earlier turns, repaired schemas, other call ids and cache marks leave the key alone."""
    server.answer = lambda body: say("Yes.", reasoning_content="Hm.")
    model, cache = server.model("claude-or-mistral"), Responses()
    logged = [
        Message("user", "Well? " * 400),
        Message("assistant", calls=[Step("tool", "a", "ok", {}, id="c_1")]),
    ]
    ask(model, [*logged, ask(model, logged).message, Message("user", "Sure?")], ["a"], cache)
    assert all(text in json.dumps(server.requests[-1]) for text in ("Hm.", "properties", "cache_control"))
    assert [key[16:] for key in cache] == ["e1d3d3cf8263d558"]  # as 0.2.0 gave it
