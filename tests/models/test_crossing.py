"""A case that was recorded on one provider replays on each of the others."""

import json

import pytest
from support.providers import PROVIDERS, enforce

import pepe_nb as pn

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")  # some logs hold no system prompt

PROMPTS = ["Find loan 8.", "Are you there?", "Renew it.", "Is that all?"]
LOAN = {"loan": 8}
RENEW = {"type": "object", "properties": {"loan": {"type": "integer"}}, "required": ["loan"]}
# As MCP servers, older drafts and generators write them.
SCHEMAS = {
    "renew": RENEW,
    "loans.find": {"$ref": "#/$defs/Query", "$defs": {"Query": RENEW}},
    "rooms": {"type": "object"},
    "either": {"oneOf": [RENEW, {"properties": {"title": {"const": "x"}}, "required": ["title"]}]},
    "odd": {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "type": "dict",
        "additionalProperties": False,
        "properties": {
            "filter[state]": {"type": ["string", "null"], "required": True},
            "tags": {"type": "array"},
            "copies": {"type": "integer", "enum": [1, 2], "minimum": 0, "exclusiveMinimum": True},
            "parent": {"$ref": "#"},
        },
    },
}


def chat_log(first_id="call_Qx7Lm2Vb9Rt4Ks1Wd8Zp3Nc6", second_id="call_2"):
    def call(key, name):
        asked = {"id": key, "type": "function", "function": {"name": name, "arguments": json.dumps(LOAN)}}
        return [
            {"role": "assistant", "tool_calls": [asked]},
            {"role": "tool", "tool_call_id": key, "content": "ok"},
        ]

    find, there, renew, end = ({"role": "user", "content": prompt} for prompt in PROMPTS)
    hello, looking, yes, done = (
        {"role": "assistant", "content": text} for text in ("Hello!", "Looking.", "Yes.", "Done.")
    )
    messages = [{"role": "system", "content": "Be brief. " * 200}, hello, find, looking]
    messages += [*call(first_id, "loans.find"), there, yes, renew, *call(second_id, "renew"), done, end, done]
    tools = [{"type": "function", "function": {"name": n, "parameters": s}} for n, s in SCHEMAS.items()]
    return {"tools": tools, "messages": messages}


def converted(say, call, result):
    """The same conversation in another shape."""
    items, names = [], {}
    for message in chat_log()["messages"][1:]:
        if message["role"] == "tool":
            items.append(result(message["tool_call_id"], names[message["tool_call_id"]]))
        elif asked := message.get("tool_calls"):
            names[asked[0]["id"]] = asked[0]["function"]["name"]
            items.append(call(asked[0]["id"], asked[0]["function"]["name"]))
        else:
            items.append(say(message["role"], message["content"]))
    return items


def responses_log():
    def call(key, name):
        namespace, _, name = name.rpartition(".")
        item = {"type": "function_call", "call_id": key, "name": name, "arguments": json.dumps(LOAN)}
        return item | {"namespace": namespace or None}

    items = converted(
        lambda role, text: {"role": role, "content": text},
        call,
        lambda key, name: {"type": "function_call_output", "call_id": key, "output": "ok"},
    )
    tools = [{"type": "function", "name": name, "parameters": schema} for name, schema in SCHEMAS.items()]
    tools[1] = {"type": "namespace", "name": "loans", "tools": [tools[1] | {"name": "find"}]}
    return {"model": "gpt-5", "tools": [*tools, {"type": "custom", "name": "apply_patch"}], "input": items}


def anthropic_log():
    thinking = {"type": "thinking", "thinking": "Theirs.", "signature": "b2xk"}
    messages = converted(
        lambda role, text: {"role": role, "content": [{"type": "text", "text": text}]},
        lambda key, name: {
            "role": "assistant",
            "content": [thinking, {"type": "tool_use", "id": f"toolu_{key}", "name": name, "input": LOAN}],
        },
        lambda key, name: {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": f"toolu_{key}"}],
        },
    )
    return {"tools": [{"name": n, "input_schema": s} for n, s in SCHEMAS.items()], "messages": messages}


def gemini_log():
    contents = converted(
        lambda role, text: {"role": role.replace("assistant", "model"), "parts": [{"text": text}]},
        lambda key, name: {"role": "model", "parts": [{"functionCall": {"name": name, "args": LOAN}}]},
        lambda key, name: {
            "role": "user",
            "parts": [{"functionResponse": {"name": name, "response": {"ok": 1}}}],
        },
    )
    ids = {"type": "OBJECT", "properties": {"ids": {"anyOf": [{"type": "ARRAY"}, {"type": "STRING"}]}}}
    declared = [{"name": n, "parameters": s} for n, s in (SCHEMAS | {"rooms": ids}).items()]
    return {"tools": [{"functionDeclarations": declared}], "contents": contents}


def bedrock_log():
    messages = converted(
        lambda role, text: {"role": role, "content": [{"text": text}]},
        lambda key, name: {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": f"tooluse_{key}-a", "name": name, "input": LOAN}}],
        },
        lambda key, name: {
            "role": "user",
            "content": [{"toolResult": {"toolUseId": f"tooluse_{key}-a", "content": [{"text": "ok"}]}}],
        },
    )
    tools = [{"toolSpec": {"name": n, "inputSchema": {"json": s}}} for n, s in SCHEMAS.items()]
    return {"toolConfig": {"tools": tools}, "messages": messages}


LOGS = {
    "openai": chat_log,
    "kimi": lambda: chat_log("functions.loans.find:0", "functions.renew:1"),
    "reused ids": lambda: chat_log("0", "0"),
    "responses": responses_log,
    "anthropic": anthropic_log,
    "gemini": gemini_log,
    "bedrock": bedrock_log,
}


def promote(ws, tmp_path, origin):
    """A case that starts after a logged call, makes one of its own, and then goes on for another turn."""
    path = tmp_path / "log.jsonl"
    path.write_text(json.dumps(LOGS[origin]() | {"session_id": "s1"}))
    traces = ws.import_traces(path)
    case = ws.promote(traces[traces.prompt == "Renew it."].id.iloc[0], "drafts", actions=True)
    assert case.context and SCHEMAS.keys() <= case.tool_schemas.keys()
    ws.save_cases("loans", [pn.Case(**case.to_dict() | {"later_prompts": PROMPTS[3:]})])


def renew_when_asked(body):
    asked = "Renew it." in json.dumps((body.get("messages") or body["input"])[-1])
    return ("renew", json.dumps(LOAN)) if asked else (None, None)


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("origin", LOGS)
def test_each_origin_replays_on_each_provider(ws, server, tmp_path, origin, provider):
    promote(ws, tmp_path, origin)
    complaints = enforce(server, provider, renew_when_asked)
    results = ws.run("loans", agent="recorded", models=[server.model(**PROVIDERS[provider][0])])
    assert (complaints, list(results.status), len(server.requests)) == ([], ["passed"], 3)
    assert all(text in json.dumps(server.requests[-1]) for text in (*PROMPTS, "Looking.", "loans_find"))


@pytest.mark.parametrize("provider", ["anthropic", "mistral", "deepseek", "gemini"])
def test_behind_a_gateway_the_rules_are_learnt_once_from_the_refusals(ws, server, tmp_path, provider):
    promote(ws, tmp_path, "openai")
    complaints = enforce(server, provider, renew_when_asked)
    model = server.model("production", api=PROVIDERS[provider][0].get("api", "openai"))
    results = ws.run("loans", agent="recorded", models=[model], repeats=2, concurrency=1)
    assert results.passed.all() and len(set(complaints)) == len(complaints) > 0
