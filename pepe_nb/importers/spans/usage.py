"""A model call's tokens and cost, in each convention."""

from typing import Any

from pepe_nb.importers.spans.conventions import ANY_OUTPUT
from pepe_nb.traces.usage import NO_USAGE, Usage, read_usage
from pepe_nb.traces.values import Record, count, decoded, fields, first, number, total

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
    *("llm.token_count.prompt_details.cache_write", "gen_ai.usage.details.cache_write_tokens"),
    "ai.usage.inputTokenDetails.cacheWriteTokens",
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
_COUNTS = {*_IN, *_OUT}
_COST = ("gen_ai.usage.cost", "operation.cost", "llm.cost.total")
_COST_PARTS = ("langfuse.observation.cost_details", "mlflow.llm.cost")
_ABOUT_COST = {*_COST, *_COST_PARTS, "gen_ai.usage.input_cost", "gen_ai.usage.output_cost"}
_RESPONSES = (*ANY_OUTPUT, "gcp.vertex.agent.llm_response")
_ABOUT_TOKENS = {LANGFUSE, PROVIDER, *_COUNTS, *_RESPONSES, "mlflow.chat.tokenUsage"}


def read(attributes: Record) -> Usage:
    """All the tokens in and out, and how many of those in the provider's cache gave or took."""
    if _ABOUT_TOKENS.isdisjoint(attributes):
        return NO_USAGE
    if LANGFUSE in attributes and (found := _buckets(fields(decoded(attributes[LANGFUSE])))) is not NO_USAGE:
        return found
    if not _COUNTS.isdisjoint(attributes) and (found := _completed(attributes)) is not NO_USAGE:
        return found
    if usage := fields(decoded(attributes.get("mlflow.chat.tokenUsage"))):
        return _completed({f"gen_ai.usage.{key}": amount for key, amount in usage.items()})
    return read_usage(_providers_own(attributes))


def _providers_own(attributes: Record) -> Record:
    if usage := fields(decoded(attributes.get(PROVIDER))):
        return usage
    output = fields(decoded(first(attributes, *_RESPONSES)))
    return fields(first(output, "usage_metadata", "usageMetadata", "usage"))


def cost(attributes: Record) -> float | None:
    if _ABOUT_COST.isdisjoint(attributes):
        return None
    if (whole := first(attributes, *_COST)) is not None:
        return number(whole)
    given = [attributes.get(f"gen_ai.usage.{side}_cost") for side in ("input", "output")]
    if parts := fields(decoded(first(attributes, *_COST_PARTS))):
        whole = first(parts, "total", "total_cost")
        given = list(parts.values()) if whole is None else [whole]
    return number(total(map(number, given)))


def _completed(attributes: Record) -> Usage:
    """Some instrumentations pass on the provider's counts, which leave a part out. The sums show it."""
    read, wrote, whole = (count(first(attributes, *keys)) for keys in (_IN, _OUT, _TOTAL))
    cached, written = (count(first(attributes, *keys)) or 0 for keys in (_CACHE_READ, _CACHE_WRITE))
    if not (read or wrote):
        return NO_USAGE
    apart = cached + written
    if read is not None and (apart > read or whole == read + apart + (wrote or 0)):
        read += apart
    thought = count(first(attributes, *_REASONING)) or 0
    if wrote is not None and (thought > wrote or whole == (read or 0) + wrote + thought):
        wrote += thought
    own = read_usage(decoded(attributes.get(PROVIDER)))  # it may say more of the same tokens
    return own if own[:2] == (read, wrote) and own.cached >= cached else Usage(read, wrote, cached, written)


def _buckets(usage: Record) -> Usage:
    """Langfuse puts each token in one bucket, so `input` is only what no other bucket holds."""
    if "input" not in usage and "output" not in usage:  # its SDKs also take a provider's own object
        return read_usage(usage)
    counts = {key: amount for key, value in usage.items() if (amount := count(value)) is not None}
    whole = counts.pop("total", None)

    def among(*words: str) -> Any:
        return total(amount for key, amount in counts.items() if any(word in key for word in words))

    if whole == counts.get("input", 0) + counts.get("output", 0):  # older SDKs' buckets overlap
        read, wrote = counts.get("input"), counts.get("output")
    elif whole == sum(counts.values()):
        read, wrote = among("input", "cache", "prompt"), among("output", "reasoning", "thought", "completion")
    else:
        read, wrote = among("input"), among("output")
    cached, written = among("cached", "cache_read"), among("cache_creation", "cache_write")
    return Usage(read, wrote, cached or 0, written or 0) if read or wrote else NO_USAGE
