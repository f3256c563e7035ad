"""What each provider refuses, with the words that it uses. Each `_faults` function yields its complaints."""

import json
import re
from itertools import pairwise

import jsonschema

from support.model_server import fail, say
from support.sdk import assert_fits, called, claude, response, said, thought

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
GEMINI_SCHEMA = {
    *("type", "format", "title", "description", "nullable", "enum", "default", "anyOf", "minimum", "maximum"),
    *("items", "minItems", "maxItems", "properties", "required", "minLength", "maxLength", "pattern"),
}


def subschemas(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), schema.get("items")]
    for part in (*inner, *schema.get("anyOf", ()), *schema.get("oneOf", ())):
        if isinstance(part, dict):
            yield from subschemas(part)


def function_faults(name, schema):
    if not NAME.fullmatch(name):
        yield f"Invalid name {name!r}: string does not match pattern"
    try:
        jsonschema.Draft202012Validator.check_schema(schema)
    except jsonschema.SchemaError as error:
        yield f"Invalid schema: {error.message}"
    if schema.get("type") != "object" or schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"}:
        yield "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf' at the top level"
    if "properties" not in schema:
        yield "object schema missing properties"
    if any(part.get("type") == "array" and "items" not in part for part in subschemas(schema)):
        yield "array schema missing items"


def calls_in(body):
    return [call for message in body["messages"] for call in message.get("tool_calls", [])]


def chat_faults(body):
    for tool in body.get("tools", []):
        yield from function_faults(tool["function"]["name"], tool["function"]["parameters"])
    waiting = []
    for message in body["messages"]:
        if message["role"] == "tool" and message["tool_call_id"] in waiting:
            waiting.remove(message["tool_call_id"])
        elif message["role"] == "tool" or waiting:
            yield "An assistant message with 'tool_calls' must be followed by tool messages"
        waiting += [call["id"] for call in message.get("tool_calls", [])]
    for call in calls_in(body):
        if len(call["id"]) > 40 or not NAME.fullmatch(call["function"]["name"]):
            yield f"Invalid tool call {call['id']}"


def openai_faults(body):
    assert_fits("openai", body)
    yield from chat_faults(body)


def mistral_faults(body):
    assert_fits("openai", body)  # it forbids fields that it doesn't know
    yield from chat_faults(body)
    for call in calls_in(body):
        if not re.fullmatch("[a-zA-Z0-9]{9}", call["id"]):
            yield f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9."
    for before, after in pairwise(message["role"] for message in body["messages"]):
        if (before, after) in (("tool", "user"), ("tool", "system"), ("assistant", "system")):
            yield f"Unexpected role '{after}' after role '{before}'"
    for message in body["messages"]:
        if message["role"] == "assistant" and not (message["content"] or message.get("tool_calls")):
            yield "Assistant message must have either content or tool_calls, but not none."


def deepseek_faults(body):
    yield from chat_faults(body)
    for message in body["messages"] if body.get("tools") else ():
        own = message.get("tool_calls", [{}])[0].get("id") == "Ab3dE6gH9"
        reasoning = message.get("reasoning_content")
        if message["role"] == "assistant" and (not reasoning or (own and reasoning != "Hm.")):
            yield "The `reasoning_content` in the thinking mode must be passed back to the API."


def gemini_faults(body):
    yield from chat_faults(body)
    for tool in body.get("tools", []):
        for part in subschemas(tool["function"]["parameters"]):
            odd = [*part.keys() - GEMINI_SCHEMA, *(["type"] if isinstance(part.get("type"), list) else [])]
            odd += ["enum" for value in part.get("enum", ()) if not isinstance(value, str)]
            if odd:
                yield f"Unknown name \"{odd[0]}\" at 'tools[0].function_declarations[0].parameters'"
    messages = [message for message in body["messages"] if message["role"] != "system"]
    for before, after in pairwise([{"role": "assistant"}, *messages]):
        if before["role"] == "assistant" and after.get("tool_calls"):
            yield "Please ensure that function call turn comes immediately after a user turn"
    prompt = max(index for index, message in enumerate(messages) if message["role"] == "user")
    if any("extra_content" not in call for call in calls_in({"messages": messages[prompt:]})):
        yield "Function call is missing a thought_signature in functionCall parts."


def responses_faults(body):
    assert_fits("responses", body)
    for tool in body.get("tools", []):
        yield from function_faults(tool["name"], tool["parameters"])
    items = body["input"]
    asked, answered = (
        [item["call_id"] for item in items if item.get("type") == kind]
        for kind in ("function_call", "function_call_output")
    )
    if asked != answered or len(set(asked)) < len(asked):
        yield "No tool output found for function call"
    for before, item in pairwise(items):
        if item.get("id") == "fc_1" and before.get("type") != "reasoning":
            yield "Item 'fc_1' of type 'function_call' was provided without its required 'reasoning' item"
        if item.get("type") == "function_call" and not NAME.fullmatch(item["name"]):
            yield "Invalid 'input.name': string does not match pattern"


def anthropic_faults(body):
    assert_fits("anthropic", body)
    for tool in body.get("tools", []):
        yield from function_faults(tool["name"], tool["input_schema"])
        if not all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in tool["input_schema"]["properties"]):
            yield "input_schema.properties: Property keys should match pattern '^[a-zA-Z0-9_.-]{1,64}$'"
    waiting, seen = [], set()
    for message in body["messages"]:
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if not blocks or any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            yield "text content blocks must be non-empty"
        if any(block.get("is_error") and not block["content"] for block in blocks):
            yield "content cannot be empty if `is_error` is true"
        if [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"] != waiting:
            yield "`tool_use` ids were found without `tool_result` blocks immediately after"
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if seen & set(waiting) or not all(re.fullmatch("[a-zA-Z0-9_-]+", key) for key in waiting):
            yield "`tool_use` ids must be unique, and match '^[a-zA-Z0-9_-]+$'"
        if "toolu_own" in waiting and blocks[0].get("signature") != "c2ln":
            yield "Expected `thinking` or `redacted_thinking`, but found `tool_use`."
        seen.update(waiting)


def chat_answer(name, arguments, on_message=None, on_call=None):
    if name is None:
        return say("Done.", **on_message or {})
    call = {"id": "Ab3dE6gH9", "type": "function", "function": {"name": name, "arguments": arguments}}
    return say(None, "tool_calls", tool_calls=[call | (on_call or {})], **on_message or {})


def deepseek_answer(name, arguments):
    return chat_answer(name, arguments, on_message={"reasoning_content": "Hm."})


def gemini_answer(name, arguments):
    return chat_answer(name, arguments, on_call={"extra_content": {"google": {"thought_signature": "c2ln"}}})


def responses_answer(name, arguments):
    return response(thought(), said("Done.") if name is None else called(name, arguments))


def anthropic_answer(name, arguments):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
    if name is None:
        return claude(thinking, "Done.")
    use = {"type": "tool_use", "id": "toolu_own", "name": name, "input": json.loads(arguments)}
    return claude(thinking, use, stop="tool_use")


# provider: (how its model is named, what it refuses, how it calls a tool or else says "Done.")
PROVIDERS = {
    "openai": ({"name": "gpt-5.6", "provider": "openai"}, openai_faults, chat_answer),
    "responses": ({"name": "gpt-5.6", "api": "responses"}, responses_faults, responses_answer),
    "anthropic": ({"name": "claude-sonnet-4-5", "api": "anthropic"}, anthropic_faults, anthropic_answer),
    "mistral": ({"name": "devstral-medium"}, mistral_faults, chat_answer),
    "deepseek": ({"name": "deepseek-v4-pro", "provider": "deepseek"}, deepseek_faults, deepseek_answer),
    "gemini": ({"name": "gemini-3-flash"}, gemini_faults, gemini_answer),
}


def enforce(server, provider, choose):
    """Make the server that provider, and return its complaints. `choose(body)` gives what to call."""
    _, faults, answer = PROVIDERS[provider]
    complaints = []

    def respond(body):
        try:
            complaint = next(faults(body), None)
        except (AssertionError, ValueError) as error:
            complaint = f"The request doesn't fit the SDK's types: {error}"
        if complaint:
            complaints.append(complaint)
            return fail(400, complaint)
        return answer(*choose(body))

    server.answer = respond
    return complaints
