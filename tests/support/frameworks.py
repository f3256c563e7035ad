"""Real frameworks and clients as function agents, on the loopback model, and streams for it to send."""

import json

from support.model_server import Response


def agents_sdk(url, tools=(), api="chat", **settings):
    import agents
    from openai import AsyncOpenAI

    agents.set_tracing_disabled(True)
    kind = agents.OpenAIChatCompletionsModel if api == "chat" else agents.OpenAIResponsesModel
    model = kind("gpt-4o", AsyncOpenAI(base_url=url, api_key="k", max_retries=0))
    tools = [tool if isinstance(tool, agents.FunctionTool) else agents.function_tool(tool) for tool in tools]
    return agents.Agent(**{"name": "desk", "instructions": "Be brief."} | settings, model=model, tools=tools)


def pydantic_agent(url, tools=(), **settings):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(base_url=url, api_key="k"))
    return Agent(model, instructions="Be brief.", tools=tools, **settings)


def graph(url, tools=(), **settings):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    return create_agent(
        ChatOpenAI(model="gpt-4o", base_url=url, api_key="k", max_retries=0), tools, **settings
    )


def scripted(*completions):
    """A model that answers in this order, streams if asked to, and never repeats a call's id."""
    waiting = iter(completions)

    def answer(body):
        completion = next(waiting) | {"model": "gpt-4o"}
        for call in completion["choices"][0]["message"].get("tool_calls", []):
            call["id"] = f"call_{len(body['messages'])}"
        return chat_stream(completion) if body.get("stream") else completion

    return answer


def events(items):
    text = "".join(
        (f"event: {item['type']}\n" if "type" in item else "") + f"data: {json.dumps(item)}\n\n"
        for item in items
    )
    return Response(text, headers={"content-type": "text/event-stream"})


def chat_stream(completion, *, cut=False):
    """A chat completion, a few letters at a time."""
    choice = completion["choices"][0]
    message = choice["message"]
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in pieces(message["content"]))]
    for index, call in enumerate(message.get("tool_calls", [])):
        function = call["function"]
        deltas.append({"tool_calls": [call | {"index": index, "function": {"name": function["name"]}}]})
        for piece in pieces(function["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    head = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": completion["model"]}
    chunks = [head | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    ending = [
        head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
        head | {"choices": [], "usage": completion["usage"]},
    ]
    return events(chunks if cut else chunks + ending)


def claude(text, stop="end_turn", *blocks):
    return {
        "id": "m1",
        "type": "message",
        "role": "assistant",
        "model": "claude-haiku-4-5",
        "content": [{"type": "text", "text": text}, *blocks],
        "stop_reason": stop,
        "stop_sequence": None,
        "usage": {"input_tokens": 20, "output_tokens": 5},
    }


def claude_stream(message, *, cut=False):
    begun = message | {"content": [], "stop_reason": None, "usage": {"input_tokens": 20, "output_tokens": 1}}
    items = [{"type": "message_start", "message": begun}]
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": p} for p in pieces(block["text"])]
        else:
            given = pieces(json.dumps(block["input"]))
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in given]
        items.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        items += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        items.append({"type": "content_block_stop", "index": index})
    ending = [
        {
            "type": "message_delta",
            "delta": {"stop_reason": message["stop_reason"]},
            "usage": {"output_tokens": 5},
        },
        {"type": "message_stop"},
    ]
    return events(items if cut else items + ending)


def response(*output, status="completed", **more):
    usage = {
        "input_tokens": 20,
        "output_tokens": 5,
        "total_tokens": 25,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    return {
        "id": "r1",
        "object": "response",
        "created_at": 1,
        "model": "gpt-4o",
        "status": status,
        "output": list(output),
        "usage": usage,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    } | more


def output_text(text, kind="output_text"):
    part = (
        {"type": kind, "refusal": text}
        if kind == "refusal"
        else {"type": kind, "text": text, "annotations": []}
    )
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}


def function_call(name, /, **args):
    return {
        "type": "function_call",
        "id": "fc_1",
        "call_id": "call_1",
        "name": name,
        "arguments": json.dumps(args),
    }


def response_stream(whole, *, cut=False):
    items = [
        {
            "type": "response.created",
            "response": whole | {"status": "in_progress", "output": [], "usage": None},
        }
    ]
    ending = [{"type": f"response.{whole['status']}", "response": whole}]
    return events(item | {"sequence_number": n} for n, item in enumerate(items if cut else items + ending))


def pieces(text):
    return [text[start : start + 4] for start in range(0, len(text or ""), 4)]
