"""Asking a provider to cache the start of a request, where it has to be asked."""

import json
import re

from pepe_nb.jsonio import digest
from pepe_nb.models.model import Model, is_claude
from pepe_nb.models.wire import Json

_SHORTEST = 1500  # characters of JSON; no provider caches fewer than 512 tokens
_CLAUDES_MARK = {"cache_control": {"type": "ephemeral"}}
_OPENAIS_MARK = {"prompt_cache_breakpoint": {"mode": "explicit"}}
_GPT_VERSION = re.compile(r"\bgpt-(\d)(?:\.(\d+))?(?!\d)")
_USERS_OWN = re.compile(r"cache_control|prompt_cache_(?:options|breakpoint)")


def with_cache_marks(model: Model, body: Json) -> Json:
    if not model.prompt_cache or model.api == "local" or _USERS_OWN.search(str(model.options)):
        return body
    if "messages" in body and (model.api == "anthropic" or is_claude(model)):
        return _for_claude(body, model.api == "anthropic")
    version = _GPT_VERSION.search(model.model)
    # A ChatGPT subscription, which alone streams, takes the system prompt only as `instructions`.
    if version and (int(version[1]), int(version[2] or 0)) >= (5, 6) and not body.get("stream"):
        return _for_gpt(body)
    return body


def _for_claude(body: Json, messages_api: bool) -> Json:
    """Claude caches only up to a mark, and reads only what ends within 20 blocks before one. It takes four.

    Other cases share the tools and the system prompt. The next request shares the whole of this one,
    and this one the whole of the last, however many blocks a round of calls has added since.
    """
    if len(json.dumps(body)) < _SHORTEST:
        return body
    # All text becomes blocks, so that a message looks the same once its mark has moved on.
    messages = [said if said["role"] == "assistant" else _in_blocks(said) for said in body["messages"]]
    body = body | {"messages": messages}
    if messages_api and body.get("tools"):
        body["tools"] = _marked(body["tools"])
    if isinstance(body.get("system"), str) and body["system"].strip():
        body["system"] = _marked([{"type": "text", "text": body["system"]}])
    roles = [message["role"] for message in messages]
    ends = [0] if roles[0] == "system" else []
    # A write costs a quarter more, which is lost on a lone question, such as the judge's.
    if body.get("tools") or "assistant" in roles:
        answers = [*(index for index, role in enumerate(roles) if role == "assistant"), len(roles)]
        ends += [index - 1 for index in answers if index and roles[index - 1] != "assistant"][-2:]
    for index in ends:
        if isinstance(content := messages[index]["content"], list):
            messages[index] = messages[index] | {"content": _marked(content)}
    return body


def _for_gpt(body: Json) -> Json:
    """From GPT-5.6 on, only a request's end is cached unasked, so cases would not share a system prompt."""
    first, *rest = body.get("messages") or [{"role": "system", "content": body.get("instructions", "")}]
    start = [body.get("tools"), system := first["content"]]
    if first["role"] != "system" or not system or len(json.dumps(start)) < _SHORTEST:
        return body
    body = {"prompt_cache_key": digest(start)} | body
    if "messages" in body:
        part = {"type": "text", "text": system, **_OPENAIS_MARK}
        return body | {"messages": [first | {"content": [part]}, *rest]}
    part = {"type": "input_text", "text": body.pop("instructions"), **_OPENAIS_MARK}
    return body | {"input": [{"role": "developer", "content": [part]}, *body["input"]]}


def _in_blocks(message: Json) -> Json:
    text = message["content"]
    return (
        message | {"content": [{"type": "text", "text": text}]} if text and isinstance(text, str) else message
    )


def _marked(blocks: list[Json]) -> list[Json]:
    return [*blocks[:-1], blocks[-1] | _CLAUDES_MARK]
