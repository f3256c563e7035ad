"""Earlier calls and results, and tools of any name, in every wire format."""

import asyncio
import json
import re

import pytest
from support.model_server import call, say
from support.sdk import assert_fits, called, claude, response, said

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


class Shelf(dict):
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
    cache, question = Shelf(), [Message("user", "Well?")]
    server.script(say("Hm."), say("Hm?"), say("Yes."))

    def readable(answer):
        return answer.text == "Yes."

    assert ask(server.model(), question, cache=cache, keep=readable).text == "Hm." and not cache
    assert ask(server.model(), question, cache=cache).text == "Hm?" and cache
    for _ in range(2):
        assert ask(server.model(), question, cache=cache, keep=readable).text == "Yes."


def test_anthropic_gets_more_room_under_the_key_that_it_had(server):
    cache, question = Shelf(), [Message("user", "Well?")]
    server.script(claude("Ye", stop="max_tokens", output_tokens=4096), claude("Yes."))
    assert ask(server.model(api="anthropic", max_tokens=4096), question, cache=cache).problem
    for _ in range(2):
        assert ask(server.model(api="anthropic"), question, cache=cache).text == "Yes."
    assert len(cache) == 1 and server.requests[1]["max_tokens"] == 16_384
