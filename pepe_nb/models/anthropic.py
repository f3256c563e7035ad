"""Anthropic's Messages API."""

from urllib.parse import urlsplit

from pepe_nb.models.model import Model
from pepe_nb.models.wire import (
    CUT_OFF,
    FILTERED,
    Answer,
    Call,
    Json,
    Malformed,
    ToolResult,
    arguments_of,
    call_id,
    join_url,
    text_of,
    tokens,
)

_PROBLEMS = {
    "max_tokens": CUT_OFF,
    "model_context_window_exceeded": "the answer was cut off at the end of the model's context window",
    "refusal": FILTERED,
}


def endpoint(model: Model) -> tuple[str, dict[str, str]]:
    base = model.base_url or ""
    # Pepe's base URLs end in /v1; those written for Anthropic's SDK stop before it.
    versioned = urlsplit(base).path.rstrip("/").endswith(("/v1", "/messages"))
    headers = {"anthropic-version": "2023-06-01"} | ({"x-api-key": model.api_key} if model.api_key else {})
    return join_url(base, "/messages" if versioned else "/v1/messages"), headers


def request(model: Model, system: str, messages: list[Json], tools: list[Json]) -> Json:
    body: Json = {"model": model.model, "max_tokens": model.max_tokens or 4096}
    body["messages"] = [m for m in messages if m["content"] and str(m["content"]).strip()]  # blank is refused
    if system:
        body["system"] = system
    if tools:
        body["tools"] = [
            {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
            for tool in tools
        ]
    if model.temperature is not None:
        body["temperature"] = model.temperature
    return body | dict(model.options)


def parse(body: Json, used_ids: set[str]) -> Answer:
    content, stop, usage = body.get("content"), body.get("stop_reason"), body.get("usage")
    if not content and not stop:
        raise Malformed("no content")
    answer = Answer(
        text=text_of(content),
        message={"role": "assistant", "content": []},
        problem=_PROBLEMS.get(str(stop)),
        paused=stop == "pause_turn",
        tokens_in=tokens(usage, "input_tokens"),
        tokens_out=tokens(usage, "output_tokens"),
        tokens_cached=tokens(usage, "cache_read_input_tokens") or 0,
    )
    if answer.tokens_in is not None:
        answer.tokens_in += answer.tokens_cached + (tokens(usage, "cache_creation_input_tokens") or 0)
    for block in [{"type": "text", "text": content}] if isinstance(content, str) else content or []:
        if block.get("type") == "tool_use":
            name = str(block.get("name") or "unnamed")
            call = Call(call_id(block.get("id"), used_ids), name, arguments_of(block.get("input")))
            answer.calls.append(call)
            block = block | {
                "id": call.id,
                "name": name,
                "input": call.args if isinstance(call.args, dict) else {},
            }
        if block.get("type") != "text" or (block.get("text") or "").strip():  # empty text is refused as input
            answer.message["content"].append(block)
    return answer


def tool_results(results: list[ToolResult]) -> list[Json]:
    blocks = [
        {"type": "tool_result", "tool_use_id": result.id, "content": result.text}
        | ({"is_error": True} if result.failed else {})
        for result in results
    ]
    return [{"role": "user", "content": blocks}]
