"""Chat templates for models whose own template leaves the tools out of the prompt."""

from pathlib import Path

_REFUSAL = (
    "{%- if tools -%}{{ raise_exception('The chat template of this model ignores tools. "
    "Choose a model that supports tool calls, or an agent with no tools.') }}{%- endif -%}"
)


def chatml_with_tools() -> str:
    return Path(__file__).with_name("chatml_with_tools.jinja").read_text("utf-8")


def refusing_tools(template: str) -> str:
    """The same template, but a request that offers tools is an error."""
    return _REFUSAL + template
