"""OpenAI's Responses API, with nothing stored on the server."""

import json
import re
from base64 import urlsafe_b64decode
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from pepe_nb.jsonio import try_json
from pepe_nb.models.model import Model, on_azure
from pepe_nb.models.openai import authorization
from pepe_nb.models.wire import (
    Answer,
    Json,
    Malformed,
    Native,
    echo,
    has_refusal,
    hosted_in,
    new_call,
    sent_args,
    text_of,
    with_options,
)
from pepe_nb.network import join_url
from pepe_nb.traces.finish import finish_problem
from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes.tools import full_name
from pepe_nb.traces.step import Step
from pepe_nb.traces.thinking import without_thinking

_DEPLOYMENT = re.compile(r"/openai/deployments/([^/?]+)")
# A ChatGPT subscription, which Pepe's openai-responses connections use. It only streams, and takes no limit.
_SUBSCRIPTION = re.compile(r"/(?:backend-api|codex)(?:/responses)?$")
_OWN = ("message", "function_call", "reasoning")
# Where this API has the options of chat completions.
_MOVED = {
    "max_tokens": ("max_output_tokens",),
    "max_completion_tokens": ("max_output_tokens",),
    "reasoning_effort": ("reasoning", "effort"),
    "verbosity": ("text", "verbosity"),
    "response_format": ("text", "format"),
    "tool_choice": ("tool_choice",),
}


def endpoint(model: Model) -> tuple[str, dict[str, str]]:
    url, headers = urlsplit(model.base_url or ""), authorization(model)
    path = url.path.rstrip("/").removesuffix("/chat/completions").removesuffix("/responses")
    if on_azure(model) and (not path or _DEPLOYMENT.search(path)):
        # Azure has this API outside its deployments, and older api-versions lack it.
        kept = "&".join(part for part in url.query.split("&") if not part.startswith("api-version="))
        url, path = url._replace(query=kept), path.partition("/openai/")[0] + "/openai/v1"
    elif _SUBSCRIPTION.search(model.address):
        path, headers = path.removesuffix("/codex") + "/codex", headers | _account(model.api_key or "")
    return join_url(url._replace(path=path).geturl(), "/responses"), headers


def request(model: Model, system: str, messages: Sequence[Message], tools: list[Json]) -> Json:
    deployment = _DEPLOYMENT.search(model.base_url or "")
    phased = any(message.commentary for message in messages)
    body: Json = {
        "model": unquote(deployment[1]) if deployment else model.model,
        "input": [item for message in messages for item in _items(message, phased)],
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }
    if system:
        body["instructions"] = system
    if tools:  # strict is the default here, and would make every optional argument required
        body["tools"] = [{"type": "function", **tool, "strict": False} for tool in tools]
    if model.temperature is not None:
        body["temperature"] = model.temperature
    if _SUBSCRIPTION.search(model.address):
        body |= {"stream": True, "instructions": system}
    elif model.max_tokens is not None:
        body["max_output_tokens"] = model.max_tokens
    body = with_options(body, {key: value for key, value in model.options.items() if key not in _MOVED})
    for key, (place, *inner) in _MOVED.items():
        if key in model.options:
            value = _flat(model.options[key])
            body[place] = {**body.get(place, {}), inner[0]: value} if inner else value
    return body


def parse(body: Json, used_ids: set[str]) -> Answer:
    status, output = body.get("status"), body.get("output")
    if why := (body.get("incomplete_details") or {}).get("reason"):
        status = f"incomplete: {why}"
    if status == "failed":
        raise Malformed("the status 'failed'")
    if (output is None and not finish_problem(status)) or not (output or status):
        raise Malformed("no output")
    items: list[Json] = []
    message = Message("assistant", "", finish=status)
    answer, said = Answer(message), []
    waiting: dict[Any, str] = {}  # calls of tools other than functions, which options may have added
    for item in map(_without_nulls, output or []):
        kind = item.get("type", "message")
        if kind == "function_call":
            call = new_call(item.get("call_id"), item.get("name"), item.get("arguments"), used_ids)
            message.calls.append(call)
            item |= _function_call(call)
            call.name = full_name(call.name or "", item.get("namespace"))
        elif kind == "message":
            said.append((item.get("phase"), without_thinking(text_of(item.get("content")))))
            message.refused = message.refused or has_refusal(item.get("content"))
        elif kind.endswith("_output"):
            waiting.pop(item.get("call_id"), None)
        elif item.get("call_id") or kind.endswith("_request"):
            waiting[item.get("call_id")] = kind
        if kind in ("function_call", "message") and not finish_problem(message.finish):
            message.finish = item["status"] if finish_problem(item.get("status")) else message.finish
        items.append(item)
    message.text = "\n\n".join(text for phase, text in said if text and phase != "commentary")
    answer.commentary = "\n\n".join(text for phase, text in said if text and phase == "commentary")
    message.native = Native("responses", items, answer.commentary)
    if waiting:
        answer.problem = f"the model waits on a {min(waiting.values())}, which pepe_nb can't answer"
    elif answer.commentary and not (message.text or message.calls):
        answer.problem = "the model stopped after commentary, with no final answer"
    answer.hosted = hosted_in([item for item in items if item.get("type", "message") not in _OWN])
    return answer


def read_stream(data: bytes) -> Any:
    """The response that a stream of events adds up to, or None if it never came to an end."""
    items = []
    for line in data.splitlines():
        if not (line.startswith(b"data:") and isinstance(event := try_json(line[5:]), dict)):
            continue
        if (kind := event.get("type")) == "error":
            return {"error": event.get("error") or event}
        if kind == "response.output_item.done":
            items.append(event.get("item"))
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            whole = event.get("response")
            return whole | {"output": whole.get("output") or items} if isinstance(whole, dict) else None
    return None


def _items(message: Message, phased: bool) -> list[Json]:
    said: Json = {"role": message.role, "content": message.text or ""}
    if phased and message.role == "assistant":  # or else the model takes its commentary for answers
        said["phase"] = "commentary" if message.commentary else "final_answer"
    asked = [said] if message.text or not message.calls else []
    asked += map(_function_call, message.calls)
    results = [
        {"type": "function_call_output", "call_id": call.id, "output": call.text} for call in message.calls
    ]
    return [*(echo(message, "responses") or asked), *results]


def _function_call(call: Step) -> Json:
    arguments = json.dumps(sent_args(call), ensure_ascii=False)
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}


def _without_nulls(item: Json) -> Json:
    """Gateways add null fields to output, which the API then refuses as input."""
    kept = {key: value for key, value in item.items() if value is not None}
    if isinstance(kept.get("content"), list):
        kept["content"] = list(map(_without_nulls, kept["content"]))
    return kept


def _flat(option: Any) -> Any:
    """Chat completions nests an option's details under the name of its type."""
    if isinstance(option, dict) and isinstance(details := option.get(option.get("type")), dict):
        return {"type": option["type"], **details}
    return option


def _account(token: str) -> dict[str, str]:
    """A subscription wants its account named beside the token that holds it."""
    with suppress(LookupError, TypeError, ValueError):
        claims = json.loads(urlsafe_b64decode(token.split(".")[1] + "=="))
        return {"chatgpt-account-id": str(claims["https://api.openai.com/auth"]["chatgpt_account_id"])}
    return {}
