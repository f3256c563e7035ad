"""A model call's tokens and cost, in each convention."""

from pepe_nb.importers.spans.conventions import ANY_OUTPUT
from pepe_nb.traces import values
from pepe_nb.traces.values import Record, count, decoded, fields, first, number, total

Tokens = tuple[int | None, int | None]

LANGFUSE = "langfuse.observation.usage_details"
PROVIDER = "usage"  # a usage object in a provider's own shape

_IN = (
    *("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    *("llm.usage.prompt_tokens", "ai.usage.promptTokens", "ai.usage.inputTokens"),
)
_OUT = (
    *("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    *("llm.usage.completion_tokens", "ai.usage.completionTokens", "ai.usage.outputTokens"),
)
_CACHE_READ = (
    *("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"),
    *("llm.token_count.prompt_details.cache_read", "gen_ai.usage.details.cache_read_tokens"),
    *("ai.usage.cachedInputTokens", "ai.usage.inputTokenDetails.cacheReadTokens"),
)
_CACHE_WRITE = (
    *("gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_creation_input_tokens"),
    *("gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.cache_write_input_tokens"),
    "llm.token_count.prompt_details.cache_write",
)
_REASONING = (
    *("gen_ai.usage.reasoning.output_tokens", "gen_ai.usage.reasoning_tokens", "llm.usage.reasoning_tokens"),
    *("llm.token_count.completion_details.reasoning", "ai.usage.reasoningTokens"),
)
_TOTAL = (
    "gen_ai.usage.total_tokens",
    "llm.token_count.total",
    "llm.usage.total_tokens",
    "ai.usage.totalTokens",
)
_COST = ("gen_ai.usage.cost", "operation.cost", "llm.cost.total")


def stated(attributes: Record) -> Tokens:
    """The two plain counts, which may leave out cached input or reasoning."""
    return count(first(attributes, *_IN)), count(first(attributes, *_OUT))


def tokens(attributes: Record) -> tuple[Tokens, int | None]:
    """All the tokens in and out, and how many of those in came from the provider's cache."""
    if any((found := _buckets(fields(decoded(attributes.get(LANGFUSE)))))[0]):
        return found
    if any(stated(attributes)):
        return _completed(attributes)
    if usage := fields(decoded(attributes.get("mlflow.chat.tokenUsage"))):
        return _completed({f"gen_ai.usage.{key}": amount for key, amount in usage.items()})
    usage = fields(decoded(attributes.get(PROVIDER)))
    if not usage:
        output = fields(decoded(first(attributes, *ANY_OUTPUT, "gcp.vertex.agent.llm_response")))
        usage = fields(first(output, "usage_metadata", "usageMetadata", "usage"))
    return values.tokens(usage), values.cached_tokens(usage)


def cost(attributes: Record) -> float | None:
    if (whole := first(attributes, *_COST)) is not None:
        return number(whole)
    given = [attributes.get(f"gen_ai.usage.{side}_cost") for side in ("input", "output")]
    if parts := fields(decoded(first(attributes, "langfuse.observation.cost_details", "mlflow.llm.cost"))):
        whole = first(parts, "total", "total_cost")
        given = list(parts.values()) if whole is None else [whole]
    return number(total(map(number, given)))


def _completed(attributes: Record) -> tuple[Tokens, int | None]:
    """Some instrumentations pass on the provider's counts, which leave a part out. The sums show it."""
    read, wrote = stated(attributes)
    cached, whole = count(first(attributes, *_CACHE_READ)), count(first(attributes, *_TOTAL))
    apart = (cached or 0) + (count(first(attributes, *_CACHE_WRITE)) or 0)
    if read is not None and (apart > read or whole == read + apart + (wrote or 0)):
        read += apart
    thought = count(first(attributes, *_REASONING)) or 0
    if wrote is not None and (thought > wrote or whole == (read or 0) + wrote + thought):
        wrote += thought
    return (read, wrote), cached


def _buckets(usage: Record) -> tuple[Tokens, int | None]:
    """Langfuse puts each token in one bucket, so `input` is only what no other bucket holds."""
    if "input" not in usage and "output" not in usage:  # its SDKs also take a provider's own object
        return values.tokens(usage), values.cached_tokens(usage)
    counts = {key: amount for key, value in usage.items() if (amount := count(value)) is not None}
    whole = counts.pop("total", None)
    cached = total(amount for key, amount in counts.items() if "cached" in key or "cache_read" in key)
    if whole == counts.get("input", 0) + counts.get("output", 0):  # older SDKs' buckets overlap
        return (counts.get("input"), counts.get("output")), cached
    sides: list[tuple[str, ...]] = [("input",), ("output",)]
    if whole == sum(counts.values()):
        sides = [("input", "cache", "prompt"), ("output", "reasoning", "thought", "completion")]
    read, wrote = (
        total(n for key, n in counts.items() if any(word in key for word in side)) for side in sides
    )
    return (read, wrote), cached
