"""What a request to a model used, from any provider's or framework's account of it."""

from typing import Any, NamedTuple

from pepe_nb.traces.step import Step
from pepe_nb.traces.values import Record, count, fields


class Usage(NamedTuple):
    """All that decides the price of a request.

    Attributes:
        tokens_in: The whole prompt, with what the provider's cache held.
        tokens_out: The whole answer, with its reasoning.
        cached: How many of `tokens_in` were read from that cache.
        written: How many were added to it; `written_1h`, how many of those for an hour.
        searches: The web searches that the provider ran.
        tier: A service with prices of its own, such as `batch`, `flex`, `priority` or `fast`.
        requests: More than one where the source gives only their sum.
    """

    tokens_in: int | None = None
    tokens_out: int | None = None
    cached: int = 0
    written: int = 0
    written_1h: int = 0
    searches: int = 0
    tier: str | None = None
    requests: int = 1

    def step(self, model: str | None, cost: float | None = None) -> Step:
        """The trace's step for it. `cost` is what the source states."""
        step = Step("usage", model, tokens_in=self.tokens_in, tokens_out=self.tokens_out, cost=cost)
        step.tokens_cached = self.cached or None
        if self[3:] != NO_USAGE[3:]:
            step.data = {key: value for key in _IN_DATA if (value := getattr(self, key)) != _BLANK[key]}
        return step

    @classmethod
    def of(cls, step: Step) -> "Usage":
        rest = {key: step.data[key] for key in _IN_DATA if key in step.data} if step.data else {}
        return cls(step.tokens_in, step.tokens_out, step.tokens_cached or 0, **rest)


NO_USAGE = Usage()
_IN_DATA, _BLANK = Usage._fields[3:], NO_USAGE._asdict()

# Each count, and what sources call it.
_SPELLINGS = {
    "in": "prompt_tokens input_tokens promptTokens inputTokens prompt_token_count promptTokenCount input",
    "out": "completion_tokens output_tokens completionTokens outputTokens candidates_token_count "
    "candidatesTokenCount output",
    "total": "total_tokens totalTokens total_token_count totalTokenCount",
    "thoughts": "thoughts_token_count thoughtsTokenCount",
    "cached": "cached_tokens cached_input_tokens cachedInputTokens cache_read cache_read_tokens "
    "cacheReadTokens cached_content_token_count cachedContentTokenCount prompt_cache_hit_tokens "
    "priority_cache_read flex_cache_read",
    "written": "cache_write_tokens cacheWriteTokens cache_write_input_tokens cache_creation "
    "cache_creation_tokens",
    "written_5m": "ephemeral_5m_input_tokens",
    "written_1h": "ephemeral_1h_input_tokens",
    # Anthropic, Bedrock and Gemini count these three beside the input, not in it.
    "cached_apart": "cache_read_input_tokens cacheReadInputTokens cacheReadInputTokenCount",
    "written_apart": "cache_creation_input_tokens cacheCreationInputTokens cacheWriteInputTokens "
    "cacheWriteInputTokenCount",
    "tools_apart": "tool_use_prompt_token_count toolUsePromptTokenCount",
    "searches": "web_search_requests webSearchRequests",
    "requests": "requests",
}
_COUNTS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_DETAILS = {
    *("prompt_tokens_details", "input_tokens_details", "input_token_details", "inputTokenDetails"),
    *("cache_creation", "cache_creation_token_details", "server_tool_use"),
}
_TIERS = ("batch", "flex", "priority", "fast", "ultrafast")


def read_usage(given: Any, tier: Any = None) -> Usage:
    """A usage object of any shape. No tokens at all is `NO_USAGE`: gateways fill in zeros for "unknown".

    Args:
        tier: The `service_tier` that OpenAI gives beside the usage.
    """
    if not (usage := fields(given)):
        return NO_USAGE
    counts = _counts(usage, {})
    get = counts.get
    read, wrote, stated = get("in"), get("out"), get("total")
    if read is not None and "prompt_tokens" not in usage and stated != read + (wrote or 0):
        read += get("cached_apart", 0) + get("written_apart", 0) + get("tools_apart", 0)
    if thoughts := get("thoughts"):
        wrote = (wrote or 0) + thoughts
    elif read and wrote is not None and stated:
        wrote = max(wrote, stated - read)  # Gemini and xAI bill reasoning, but count it only in the total
    if not (read or wrote):
        return NO_USAGE
    written_1h = get("written_1h", 0)
    written = get("written_apart") or get("written") or get("written_5m", 0) + written_1h
    tier = "fast" if usage.get("speed") == "fast" else usage.get("service_tier") or tier
    found = Usage(
        read,
        wrote,
        get("cached") or get("cached_apart", 0),
        written,
        written_1h,
        get("searches", 0),
        tier if tier in _TIERS else None,
        get("requests") or 1,
    )
    iterations = usage.get("iterations")
    return _with_iterations(found, iterations) if iterations and isinstance(iterations, list) else found


def _counts(usage: Record, counts: dict[str, int]) -> dict[str, int]:
    """Where a gateway gives a count under two names, the larger is the one that leaves nothing out."""
    for key, value in usage.items():
        if key in _DETAILS and (details := fields(value)):
            _counts(details, counts)
        elif (name := _COUNTS.get(key)) and (amount := count(value)) is not None:
            counts[name] = max(amount, counts.get(name, 0))
    return counts


def _with_iterations(usage: Usage, iterations: list[Any]) -> Usage:
    """Anthropic may sample several times in one request, and leaves its summaries out of the sums."""
    for summary in (read_usage(one) for one in iterations if fields(one).get("type") == "compaction"):
        usage = usage._replace(
            tokens_in=(usage.tokens_in or 0) + (summary.tokens_in or 0),
            tokens_out=(usage.tokens_out or 0) + (summary.tokens_out or 0),
            cached=usage.cached + summary.cached,
            written=usage.written + summary.written,
            written_1h=usage.written_1h + summary.written_1h,
        )
    return usage._replace(requests=len(iterations))
