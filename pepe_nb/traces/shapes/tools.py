"""The tools on offer, from any provider's request."""

from typing import Any

from pepe_nb.traces.values import Record, decoded, fields, first, label, listed

_LISTS = ("tools", "functions", "function_tools", "tool_definitions")
_SHAPES = ("parameters", "input_schema", "inputSchema", "parameters_json_schema", "parametersJsonSchema")
_WRAPPERS = ("function", "custom", "function_declarations", "functionDeclarations", "toolSpec", "tools")
# What holds tools of its own in the Responses API: a group of them, and two items that offer more.
_OFFERS = ("namespace", "additional_tools", "tool_search_output")


def full_name(name: str, namespace: str | None) -> str:
    """`functions` is the default namespace, and a deferred tool outside any has its own name for one."""
    return name if namespace in (None, "", "functions", name) else f"{namespace}.{name}"


def read_schemas(value: Any) -> dict[str, Record]:
    """Tool schemas by name, from a list of definitions or from a request that offers them."""
    if not (value := decoded(value)):
        return {}
    if isinstance(value, dict):
        offered = first(value, *_LISTS) or fields(first(value, "config", "toolConfig")).get("tools")
        later = [item for item in listed(value.get("input")) if fields(item).get("type") in _OFFERS]
        value = listed(decoded(offered)) + later
    schemas: dict[str, Record] = {}
    for entry in listed(decoded(value)):
        item = fields(decoded(entry))
        if item.get("type") in _OFFERS and "tools" in item:
            namespace = label(item, "name")
            schemas |= {
                full_name(name, namespace): tool for name, tool in read_schemas(item["tools"]).items()
            }
            continue
        if "role" in item:
            item = item["content"] if is_tool_schema(item.get("content")) else {}
        item = fields(decoded(fields(item.get("tool")).get("json_schema"))) or item  # OpenInference
        inner = first(item, *_WRAPPERS)
        for tool in map(fields, listed(inner or item)):
            shape = decoded(first(tool, *_SHAPES))
            if isinstance(shape, dict) and shape.keys() == {"json"}:  # Bedrock
                shape = decoded(shape["json"])
            if shape is None and item.get("type") == "custom":
                shape = _free_text(fields(tool.get("format")))
            if shape is None and (inner or "description" in tool) and "arguments" not in tool:
                shape = {"type": "object", "properties": {}}
            if (name := label(tool, "name")) and isinstance(shape, dict):
                schemas[name] = {"description": label(tool, "description") or "", "parameters": _plain(shape)}
    return schemas


def is_tool_schema(content: Any) -> bool:
    """Langfuse's LangChain handler lists the tools on offer as messages with the role `tool`."""
    return isinstance(content, dict) and (
        "input_schema" in content or "parameters" in fields(content.get("function"))
    )


def _free_text(form: Record) -> Record:
    """A tool that takes text in place of JSON is read as one with the single argument `input`."""
    grammar = fields(form.get("grammar")) or form
    said = "The tool's whole input, as plain text."
    if definition := label(grammar, "definition"):
        said += f" It must fit this {label(grammar, 'syntax')} grammar:\n{definition}"
    text = {"type": "string", "description": said}
    return {"type": "object", "properties": {"input": text}, "required": ["input"]}


def _plain(shape: Any) -> Any:
    """Gemini writes a schema's types in capitals, and its SDK adds every unset field."""
    if not (isinstance(shape, dict) and isinstance(kind := shape.get("type"), str) and kind.isupper()):
        return shape
    plain = {key: _plain(value) for key, value in shape.items() if value is not None} | {"type": kind.lower()}
    if isinstance(properties := plain.get("properties"), dict):
        plain["properties"] = {name: _plain(value) for name, value in properties.items()}
    return plain
