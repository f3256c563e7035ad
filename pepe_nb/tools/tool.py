"""A typed Python function, described for a model, and answering a model's call."""

import functools
import inspect
import json
import re
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Protocol

from pepe_nb.errors import Fault, PepeError, describe
from pepe_nb.text import known_secrets
from pepe_nb.tools.environment import TryEnvironment
from pepe_nb.tools.recordings import DONE
from pepe_nb.tools.results import set_result
from pepe_nb.tools.threads import call_any
from pepe_nb.traces.step import Step, reports_error

if TYPE_CHECKING:  # pydantic is imported late, since an app that only records needs none of it
    from pydantic import BaseModel

TOOL_NAME, TOOL_KIND = "__pepe_tool__", "__pepe_tool_kind__"  # the attributes that @pn.tool sets
# Where the description ends: at a section in Google's, NumPy's or Sphinx's style.
_SECTION = re.compile(
    r"^(?:(?:Args|Arguments|Parameters|Returns|Raises|Examples?)(?::\s*$|\n-{3,})|:(?:param|returns?)\b)",
    re.MULTILINE,
)


class InvalidArguments(Exception):
    """The model's arguments don't fit the tool, which therefore doesn't run."""


class Denied(Exception):
    """A guard stopped the call, so it does not count as having reached its tool."""


class ServerFault(Fault):
    """A tool's server has failed, which is no result to show a model."""


class Runnable(Protocol):
    """A tool that has code: a function, a built-in one or a server's."""

    schema: dict[str, Any]
    kind: str | None
    harmless: bool

    def keywords(self, args: dict[str, Any]) -> dict[str, Any]: ...
    async def run(self, step: Step, keywords: dict[str, Any]) -> None: ...


async def answer_call(step: Step, tool: Runnable | None, environment: TryEnvironment) -> None:
    """Fill in a call's result. What goes wrong is the result, unless a server has failed.

    Args:
        tool: None for one that is only a schema, which the recordings answer.
    """
    step.status = "invalid"  # until the arguments have passed, even if a validator of the user's breaks
    try:
        if not isinstance(step.args, dict):
            raise InvalidArguments("they are not a JSON object")
        keywords = tool.keywords(step.args) if tool else {}
        step.status = "error"  # until it returns
        with environment.call(step, has_code=bool(tool), harmless=bool(tool and tool.harmless)) as runs:
            if tool and runs:
                await tool.run(step, keywords)
    except InvalidArguments as error:
        step.status, step.reason = "invalid", None
        step.text = f"Error: invalid arguments for {step.name}: {error}"
    except Denied as error:
        step.status, step.text = "denied", f"Error: {error}."
        step.reason = f"denied: {error}" if step.reason in (None, "raised") else step.reason
    except ServerFault:
        raise
    except (Exception, SystemExit) as error:
        step.text = f"Error: {describe(error)}"


class Tool:
    """A function with its JSON Schema. It refuses invented arguments, as Python would."""

    harmless = False
    _extra = "forbid"

    def __init__(self, function: Callable[..., Any]) -> None:
        from pydantic import PydanticUserError

        self.function, self.name = function, tool_name(function)
        self.kind: str | None = getattr(unbound(function), TOOL_KIND, None)
        body = inspect.unwrap(unbound(function))
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
            raise PepeError(f"The tool {self.name} yields, so calling it runs nothing. Make it return.")
        try:
            # What a partial has bound is the user's, and not for the model to see or change.
            bound = function.keywords if isinstance(function, functools.partial) else {}
            parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in bound]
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
        doc = inspect.getdoc(unbound(function)) or ""
        documented = _documented(doc)
        for name, described in schema["properties"].items():
            if isinstance(described.get("default"), str) and described["default"] in known_secrets():
                del described["default"]
            if documented.get(name):
                described.setdefault("description", documented[name])
        self.schema = {"name": self.name, "description": _SECTION.split(doc)[0].strip(), "parameters": schema}

    def keywords(self, args: dict[str, Any]) -> dict[str, Any]:
        """The model's arguments, validated and converted to the function's types."""
        from pydantic import ValidationError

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

    async def run(self, step: Step, keywords: dict[str, Any]) -> None:
        set_result(step, await call_any(self.function, **keywords))
        step.status = "error" if reports_error(step.text) else "ok"

    def _model(self, parameters: list[inspect.Parameter]) -> "type[BaseModel]":
        from pydantic import ConfigDict, Field, create_model

        hints = hints_of(self.function, {p.name: p.annotation for p in parameters})
        fields: dict[str, Any] = {}
        extra: Any = self._extra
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


@functools.lru_cache(maxsize=512)  # a `with ws.record(...)` block lists its tools again for every turn
def described(function: Callable[..., Any]) -> dict[str, Any]:
    """A function's description and, if we can tell them, its parameters."""
    with suppress(PepeError):  # it takes a framework's context, or types that only that can describe
        return {key: part for key, part in Tool(function).schema.items() if key != "name"}
    doc = _SECTION.split(inspect.getdoc(unbound(function)) or "")[0].strip()
    return {"description": doc} if doc else {}


def as_returned(function: Callable[..., Any], step: Step) -> Any:
    """A result from the recordings, as the calling code expects it: in the declared type, or raised."""
    from pydantic import TypeAdapter

    if step.status == "error" and step.reason == "raised":
        raise PepeError(step.text)
    results: list[Any] = [json.loads(step.text or "null") if step.is_json else step.text]
    if results[0] == DONE:
        results += [step.text, True, None]
    with suppress(Exception):  # it declares no type, or one that pydantic can't make
        hint = hints_of(function, {"return": inspect.signature(function).return_annotation})["return"]
        adapter = TypeAdapter(hint)
        for result in results:
            for validate in (adapter.validate_python, adapter.validate_json):  # an imported result is text
                with suppress(ValueError):
                    return validate(result)
    return results[0]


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
    inner = inspect.unwrap(unbound(function))
    scope = getattr(inner, "__globals__", None) or vars(inspect.getmodule(inner) or typing)
    given = {name: value for name, value in annotations.items() if value is not inspect.Parameter.empty}
    return typing.get_type_hints(SimpleNamespace(__annotations__=given), scope, include_extras=True)


def tool_name(function: Any) -> str:
    given, own = getattr(unbound(function), TOOL_NAME, None), getattr(unbound(function), "__name__", "")
    name = getattr(function, TOOL_NAME, given) or (own if re.fullmatch(r"[\w.-]+", own) else None)
    if not callable(function) or not name:
        raise PepeError(
            f"{function!r:.80} can't be a tool. Pass a function that has a name, a JSON schema, a pn.Mcp "
            "or the name of a built-in tool."
        )
    return str(name)


def unbound(function: Any) -> Any:
    return unbound(function.func) if isinstance(function, functools.partial) else function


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
