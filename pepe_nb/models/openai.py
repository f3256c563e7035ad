"""OpenAI's chat completions, as OpenAI, Azure, OpenRouter, Ollama, vLLM and llama.cpp speak it."""

import json
import re
from urllib.parse import quote, urlsplit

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

# Gateways often pass on the finish reason of the provider behind them.
_CUT_OFF = re.compile(r"length|max_(?:output_)?tokens|context_window|incomplete")
_FILTERED = re.compile(r"filter|safety|recitation|prohibited|blocklist|spii|sensitive|guardrail|refusal")
_BROKEN_OFF = re.compile(r"error|abort|cancel|time_?out|insufficient|malformed")
_AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks", "extra_content")
_THINKING = re.compile(r"\A\s*(?:<(think|thinking|thought)>.*?(?:</\1>|\Z)\s*)+", re.DOTALL)
# In quotes or between spaces, the tag is a word of the reply.
_END_OF_THINKING = re.compile(r"(?<![`'\" ])</think>|(?<= )</think>(?=\n)")


def endpoint(model: Model) -> tuple[str, dict[str, str]]:
    base = model.base_url or ""
    url = urlsplit(base)
    azure = (
        model.api == "azure"
        or "/openai/deployments/" in url.path
        or (url.hostname or "").endswith(_AZURE_HOSTS)
    )
    if azure and not url.path.strip("/"):  # the bare resource address, as the portal shows it
        versioned = "api-version=" in url.query
        base = join_url(
            base, f"/openai/deployments/{quote(model.model, safe='')}" if versioned else "/openai/v1"
        )
    key = model.api_key or ""
    # Azure takes a resource key in its own header, and an Entra token (a JWT) as a bearer.
    header = {"api-key": key} if azure and not key.startswith("eyJ") else {"authorization": f"Bearer {key}"}
    return join_url(base, "/chat/completions"), header if key else {}


def request(model: Model, system: str, messages: list[Json], tools: list[Json]) -> Json:
    lead = [{"role": "system", "content": system}] if system else []
    body: Json = {"model": model.model, "messages": lead + messages}
    if tools:
        body["tools"] = [{"type": "function", "function": tool} for tool in tools]
    if model.temperature is not None:
        body["temperature"] = model.temperature
    if model.max_tokens is not None and "max_completion_tokens" not in model.options:
        body["max_tokens"] = model.max_tokens
    return body | dict(model.options)


def parse(body: Json, used_ids: set[str]) -> Answer:
    if not body.get("choices"):
        raise Malformed("no choices")
    choice, usage = body["choices"][0], body.get("usage")
    finish = " ".join(str(choice.get(key) or "") for key in ("finish_reason", "native_finish_reason"))
    finish = finish.strip().lower()
    if _BROKEN_OFF.search(finish):
        raise Malformed(f"the finish reason {finish[:60]!r}")
    problem = CUT_OFF if _CUT_OFF.search(finish) else FILTERED if _FILTERED.search(finish) else None
    if not (message := choice.get("message") or {}) and not problem:
        raise Malformed("no message")
    content = message.get("content")
    answer = Answer(
        text=_without_thinking(text_of(content)) or text_of(message.get("refusal")),
        message={"role": "assistant", "content": content or ""},
        problem=problem,
        tokens_in=tokens(usage, "prompt_tokens"),
        tokens_out=tokens(usage, "completion_tokens"),
        tokens_cached=tokens(usage, "prompt_tokens_details", "cached_tokens") or 0,
    )
    if tokens(usage, "cost") is not None:  # OpenRouter reports it
        answer.cost = float(body["usage"]["cost"])
    answer.message |= {key: message[key] for key in _REASONING if message.get(key) is not None}
    legacy = [{"function": message["function_call"]}] if message.get("function_call") else []
    for raw in message.get("tool_calls") or legacy:
        function = raw.get("function") or {}
        name = str(function.get("name") or "unnamed")
        call = Call(call_id(raw.get("id"), used_ids), name, arguments_of(function.get("arguments")))
        answer.calls.append(call)
        # Servers refuse a history with broken arguments, but need their own extra fields back.
        arguments = json.dumps(call.args if isinstance(call.args, dict) else {}, ensure_ascii=False)
        echo = {
            "id": call.id,
            "type": "function",
            "function": function | {"name": name, "arguments": arguments},
        }
        answer.message.setdefault("tool_calls", []).append(raw | echo)
    if not (finish or answer.text or answer.calls):
        raise Malformed("an empty message and no finish reason")
    return answer


def tool_results(results: list[ToolResult]) -> list[Json]:
    return [{"role": "tool", "tool_call_id": result.id, "content": result.text} for result in results]


def _without_thinking(text: str) -> str:
    end = _END_OF_THINKING.search(text)
    if end and "<think>" not in text[: end.start()]:  # the chat template had already opened the tag
        return text[end.end() :].lstrip()
    return _THINKING.sub("", text)
