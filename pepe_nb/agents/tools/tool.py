"""A typed Python function, described for a model."""

import functools
import inspect
import re
import typing
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model

from pepe_nb.errors import PepeError
from pepe_nb.recording.recorder import TOOL_KIND, TOOL_NAME
from pepe_nb.text import known_secrets

# Where the description ends: at a section in Google's, NumPy's or Sphinx's style.
_SECTION = re.compile(
    r"^(?:(?:Args|Arguments|Parameters|Returns|Raises|Examples?)(?::\s*$|\n-{3,})|:(?:param|returns?)\b)",
    re.MULTILINE,
)


class InvalidArguments(Exception):
    """The model's arguments don't fit the tool, which therefore doesn't run."""


class Tool:
    """A function with its JSON Schema.

    A built-in one takes the turn's Sandbox first and, as in Pepe, drops invented arguments.
    A user's function refuses them, as Python would.
    """

    def __init__(
        self, function: Callable[..., Any], *, builtin: bool = False, kind: str | None = None
    ) -> None:
        self.function, self.builtin = function, builtin
        self.name = tool_name(function)
        self.kind: str | None = kind or getattr(_inner(function), TOOL_KIND, None)
        body = inspect.unwrap(_inner(function))
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
            raise PepeError(f"The tool {self.name} yields, so calling it runs nothing. Make it return.")
        try:
            # What a partial has bound is the user's, and not for the model to see or change.
            bound = function.keywords if isinstance(function, functools.partial) else {}
            parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in bound]
            parameters = parameters[builtin:]
            self._bound = set(bound)
            self._names = {
                f"field{i}": p.name for i, p in enumerate(parameters) if p.kind is not p.VAR_KEYWORD
            }
            self._arguments = self._model(parameters)
            schema = _untitled(self._arguments.model_json_schema())
        except (PydanticUserError, NameError, TypeError, ValueError) as error:
            raise PepeError(
                f"Can't describe the tool {self.name} to a model ({str(error).splitlines()[0][:200]}). "
                "Give it named parameters whose types JSON can hold, "
                "such as str, int, list[str] or a pydantic model."
            ) from None
        schema.pop("additionalProperties", None)
        doc = inspect.getdoc(_inner(function)) or ""
        documented = _documented(doc)
        for name, described in schema["properties"].items():
            if isinstance(described.get("default"), str) and described["default"] in known_secrets():
                del described["default"]
            if documented.get(name):
                described.setdefault("description", documented[name])
        self.schema = {"name": self.name, "description": _SECTION.split(doc)[0].strip(), "parameters": schema}

    def keywords(self, args: dict[str, Any]) -> dict[str, Any]:
        """The model's arguments, validated and converted to the function's types."""
        if self.builtin:  # models often send null for an optional argument
            args = {key: value for key, value in args.items() if value is not None}
        if fixed := self._bound & args.keys():  # they would get in through **kwargs
            raise InvalidArguments(f"{min(fixed)}: Extra inputs are not permitted")
        try:
            valid = self._arguments.model_validate(args)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
            raise InvalidArguments("; ".join(faults)) from None
        return {name: getattr(valid, field) for field, name in self._names.items()} | (
            valid.model_extra or {}
        )

    def _model(self, parameters: list[inspect.Parameter]) -> type[BaseModel]:
        hints = hints_of(self.function, {p.name: p.annotation for p in parameters})
        fields: dict[str, Any] = {}
        extra: Any = "ignore" if self.builtin else "forbid"
        for index, parameter in enumerate(parameters):
            if parameter.kind is parameter.VAR_KEYWORD:
                extra = "allow"
            elif parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise TypeError(f"{parameter.name} can't be passed by name")
            else:
                # Aliases let a parameter be called "schema" or "copy", which BaseModel has taken.
                hint = typing.Annotated[hints.get(parameter.name, Any), Field(alias=parameter.name)]  # type: ignore[valid-type]
                fields[f"field{index}"] = (
                    hint,
                    ... if parameter.default is parameter.empty else parameter.default,
                )
        return create_model(
            "Arguments", __config__=ConfigDict(extra=extra, coerce_numbers_to_str=True), **fields
        )


def schema_of(given: Mapping[str, Any]) -> dict[str, Any]:
    """A tool's JSON schema in our form, from OpenAI's, Anthropic's or MCP's."""
    tool = given["function"] if isinstance(given.get("function"), Mapping) else given
    parameters = tool.get("parameters") or tool.get("input_schema") or tool.get("inputSchema") or {}
    if not (isinstance(tool.get("name"), str) and tool["name"] and isinstance(parameters, Mapping)):
        raise PepeError(
            f"{given!r:.80} can't be a tool. A schema looks like "
            '{"name": "refund", "description": "...", "parameters": {"type": "object", "properties": {...}}}.'
        )
    if "type" not in parameters:
        parameters = {"type": "object", "properties": {}, **parameters}
    return {
        "name": tool["name"],
        "description": tool.get("description") or "",
        "parameters": dict(parameters),
    }


def hints_of(function: Any, annotations: dict[str, Any]) -> dict[str, Any]:
    """These annotations of a function as types. Its others may name what exists only for a type checker."""
    inner = inspect.unwrap(_inner(function))
    scope = getattr(inner, "__globals__", None) or vars(inspect.getmodule(inner) or typing)
    given = {name: value for name, value in annotations.items() if value is not inspect.Parameter.empty}
    return typing.get_type_hints(SimpleNamespace(__annotations__=given), scope, include_extras=True)


def tool_name(function: Any) -> str:
    given, own = getattr(_inner(function), TOOL_NAME, None), getattr(_inner(function), "__name__", "")
    name = getattr(function, TOOL_NAME, given) or (own if re.fullmatch(r"[\w.-]+", own) else None)
    if not callable(function) or not name:
        raise PepeError(
            f"{function!r:.80} can't be a tool. Pass a function that has a name, a JSON schema, a pn.Mcp "
            "or the name of a built-in tool."
        )
    return str(name)


def _inner(function: Any) -> Any:
    return _inner(function.func) if isinstance(function, functools.partial) else function


def _documented(doc: str) -> dict[str, str]:
    """What a docstring says of each parameter."""
    if "\n" not in doc:
        return {}
    import griffe

    # griffe wants a summary and a blank line before a section, and people leave them out.
    docstring = griffe.Docstring(_SECTION.sub(r"\n\g<0>", f".\n\n{doc}", count=1))
    styles: tuple[griffe.DocstringStyle, ...] = ("sphinx", "numpy", "google")
    return {
        parameter.name: " ".join(parameter.description.split())
        for style in styles
        for section in docstring.parse(style, warnings=False)
        if isinstance(section, griffe.DocstringSectionParameters | griffe.DocstringSectionOtherParameters)
        for parameter in section.value
    }


def _untitled(schema: Any) -> Any:
    """Without pydantic's titles, which cost tokens and say nothing."""
    if isinstance(schema, list):
        return [_untitled(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: value if key == "default" and isinstance(schema.get("type"), str) else _untitled(value)
        for key, value in schema.items()
        if not (key == "title" and isinstance(value, str))
    }
