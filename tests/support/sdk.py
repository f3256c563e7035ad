"""The official SDKs' types as the specification: replies are built from them, and requests must fit them."""

from collections.abc import Iterator
from functools import cache

from pydantic import TypeAdapter


def assert_fits(api, request):
    """Validation drops a key that the types lack, so the request must come through it unchanged."""
    assert _drained(_adapter(api).validate_python(request)) == request


def response(*output, status="completed", **more):
    from openai.types.responses import Response

    usage = {
        "input_tokens": 30,
        "output_tokens": 12,
        "total_tokens": 42,
        "input_tokens_details": {"cached_tokens": 10, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 8},
    }
    fixed = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "usage": usage}
    fixed |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    return Response(**fixed | more, output=output, status=status).model_dump(mode="json", by_alias=True)


def said(text, kind="output_text", **more):
    part = {"refusal": text} if kind == "refusal" else {"text": text, "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    return item | {"content": [{"type": kind, **part}]} | more


def called(name, arguments="{}", **more):
    return {
        "type": "function_call",
        "id": "fc_1",
        "call_id": "c1",
        "name": name,
        "arguments": arguments,
    } | more


def thought(secret="c2VhbGVk"):
    return {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": secret}


def claude(*blocks, stop="end_turn", **usage):
    from anthropic.types import Message

    content = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
    usage = {"input_tokens": 10, "output_tokens": 2} | usage
    made = Message(id="m", type="message", role="assistant", model="m", content=content, usage=usage)
    return made.model_dump(mode="json", exclude_none=True) | {"stop_reason": stop}


@cache
def _adapter(api):
    if api == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParamsNonStreaming as Request
    elif api == "responses":
        from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming as Request
    else:
        from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming as Request
    return TypeAdapter(Request)


def _drained(value):
    """pydantic checks an Iterable only as it is read."""
    if isinstance(value, dict):
        return {key: _drained(item) for key, item in value.items()}
    return [_drained(item) for item in value] if isinstance(value, list | Iterator) else value
