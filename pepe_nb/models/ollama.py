"""Noticing that Ollama has cut a prompt to fit its context window, which it does in silence."""

import re
from collections.abc import Sequence

from pepe_nb.errors import Fault
from pepe_nb.models.model import Model
from pepe_nb.models.wire import Json
from pepe_nb.traces.message import Message

_SMALLEST_WINDOW = 250  # tokens; a lower count has some other cause
# No tokenizer puts two words, or more than three digits, in one token.
_AT_LEAST_A_TOKEN = re.compile(r"[^\W\d_]+(?:['’][^\W\d_]+)*|\d{1,3}")


def is_ollama(model: Model, response: Json) -> bool:
    return model.provider == "ollama" or response.get("system_fingerprint") == "fp_ollama"


def refuse_cut(read: int | None, system: str, messages: Sequence[Message], tools: Sequence[Json]) -> None:
    """Raise if the tokens that it says it read are fewer than this request can have."""
    if read is None or read < _SMALLEST_WINDOW:
        return
    # Some templates show the tools only while the user has the last word.
    asked = messages[-1].role == "user"
    shown = [tool["description"] for tool in tools] if asked else []
    sizes = list(map(_fewest_tokens, messages))
    least = sum(sizes) + len(_AT_LEAST_A_TOKEN.findall(" ".join([system, *shown])))
    for place in range(1, len(messages)):
        # An earlier request was the start of this one, and its count is exact.
        then, rest = messages[place].tokens[0], messages[place:]
        comparable = then and messages[place].native and asked == (messages[place - 1].role == "user")
        forgets = any(said.role == "user" for said in rest) and any(map(_reasoned, messages[:place]))
        if then and comparable and not forgets:
            least = max(least, then + sum(sizes[place:]))
    if read < least:
        raise Fault(
            f"Ollama cut the prompt to fit its context window: it read {read:,} tokens of at least "
            f"{least:,}. Start it with a larger OLLAMA_CONTEXT_LENGTH"
        )


def _fewest_tokens(message: Message) -> int:
    texts = (message.text, *(call.text for call in message.calls))
    return sum(len(_AT_LEAST_A_TOKEN.findall(text or "")) for text in texts)


def _reasoned(message: Message) -> bool:
    """Templates drop reasoning once the user has spoken again."""
    data = message.native.data if message.native else ""
    return bool(re.search(r"'reasoning(?:_content)?'|'thinking'|</think>", repr(data)))
