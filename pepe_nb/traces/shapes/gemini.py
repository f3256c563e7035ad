"""Gemini's parts, which have no tag: the key that is set says what each is."""

from collections.abc import Iterable

from pepe_nb.jsonio import try_json
from pepe_nb.traces.message import Message
from pepe_nb.traces.shapes import calls
from pepe_nb.traces.shapes.parts import Part, Parts, Result, media, nothing
from pepe_nb.traces.step import Step, as_text
from pepe_nb.traces.values import Record, either, label


def _code(part: Record) -> Part:
    return Step("server_tool", "code_execution", args={"code": part.get("code")})


def _code_result(part: Record) -> Part:
    status = "ok" if "OUTCOME_OK" in str(part.get("outcome")) else "error"
    return Result(Step("server_tool", "code_execution", label(part, "output") or "", status=status))


def _hosted(part: Record) -> Part:
    """A tool that Google runs, such as its search."""
    if (kind := either(part, "tool_type")) is None:  # OpenInference has the same key for the agent's calls
        return calls.call(part)
    name = either(part, "tool_name") or str(getattr(kind, "value", kind)).lower()
    return Step("server_tool", name, args=part.get("args") or {}, id=label(part, "id"))


def _hosted_result(part: Record) -> Part:
    return Result(Step("server_tool", text=as_text(part.get("response") or ""), id=label(part, "id")))


def unwrap_results(messages: Iterable[Message]) -> None:
    """A result must be an object, so clients send any other value as `{"result": value}`."""
    for message in messages:
        for step in message.results:
            text = step.text or ""
            wrapper = try_json(text) if text.startswith(('{"result":', '{"output":')) else None
            if isinstance(wrapper, dict) and len(wrapper) == 1:
                step.text = as_text(*wrapper.values())
                step.status = calls.status_of(step.text, step.status)


# Each reads the value under its key. The REST API writes the keys in camel case, and the SDKs don't.
KEYS: Parts = {
    **dict.fromkeys(("functionCall", "function_call"), calls.call),
    **dict.fromkeys(("functionResponse", "function_response"), calls.result),
    **dict.fromkeys(("inlineData", "inline_data", "fileData", "file_data"), media("file")),
    **dict.fromkeys(("executableCode", "executable_code"), _code),
    **dict.fromkeys(("codeExecutionResult", "code_execution_result"), _code_result),
    **dict.fromkeys(("toolCall", "tool_call"), _hosted),
    **dict.fromkeys(("toolResponse", "tool_response"), _hosted_result),
}
# These come beside any of those, or alone at the end of a stream.
ASIDES: Parts = dict.fromkeys(("thoughtSignature", "thought_signature"), nothing)
