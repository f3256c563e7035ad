"""List prices, from the data that genai-prices ships. Nothing here uses the network."""

import re
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from pepe_nb.traces.trace import Trace

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo

# Anyone may serve an open model, for any price or none, so only these names tell their provider.
_SOLD_BY = {
    "aws": r"(?:\w+\.)?(?:anthropic|amazon)\.",
    "openai": r"gpt-(?!oss)|chatgpt-|codex-|o\d",
    "anthropic": r"claude-",
    "google": r"gemini-",
    "x-ai": r"grok-",
}
_THEIR_API_IS_COPIED = (None, "openai", "anthropic")  # so their name may stand for any compatible server
_PREFIXED = re.compile(r"(?:([a-z][\w-]*)[/:])?(?:models/)?(.+)", re.DOTALL)


@lru_cache(maxsize=1024)
def listed(model: str, provider: str | None = None, url: str | None = None) -> "ModelInfo | None":
    """A model's entry in the price list, if its address, its provider or its name says who sells it."""
    model = model.strip().lower().removeprefix("models/")
    if url and url.startswith("https://") and (entry := _find(model, None, url)):
        return entry
    if provider not in _THEIR_API_IS_COPIED:
        return _find(model, provider, None)
    if (url and not provider) or not (parts := _PREFIXED.fullmatch(model)):
        return None
    if parts[1] not in _THEIR_API_IS_COPIED:  # LiteLLM's and LangChain's "provider/model"
        return _find(parts[2], parts[1], None) if _seller(parts[2]) or parts[1] == "openrouter" else None
    seller = _seller(parts[2])
    return _find(parts[2], seller, None) if seller else None


def list_price(
    entry: "ModelInfo",
    tokens_in: int,
    tokens_out: int,
    *,
    cached: int = 0,
    written: int = 0,
    at: datetime | None = None,
) -> float:
    """One call's price in US dollars. The package's own sum takes longer than importing a trace does.

    Args:
        cached: How many of `tokens_in` were read from the provider's cache; `written`, were added to it.
    """
    prices = vars(entry.get_prices(at or datetime.now(UTC)))
    fresh = _rate(prices.get("input_mtok"), tokens_in, 0)
    cached = min(cached, tokens_in)
    written = min(written, tokens_in - cached)
    return (
        (tokens_in - cached - written) * fresh
        + cached * _rate(prices.get("cache_read_mtok"), tokens_in, fresh)
        + written * _rate(prices.get("cache_write_mtok"), tokens_in, fresh)
        + tokens_out * _rate(prices.get("output_mtok"), tokens_in, 0)
    ) / 1e6 + _rate(prices.get("requests_kcount"), tokens_in, 0) / 1e3


def add_estimate(trace: Trace, provider: str | None = None) -> None:
    """Give a trace that has tokens and no cost the list price, if that is known for all its model calls."""
    if trace.cost is not None or trace.tokens_in is None or trace.tokens_out is None:
        return
    calls = [
        (step.name or trace.model, step.tokens_in or 0, step.tokens_out or 0, step.tokens_cached or 0)
        for step in trace.steps
        if step.kind == "usage"
    ]
    if sum(call[1] + call[2] for call in calls) != trace.tokens_in + trace.tokens_out or not calls:
        calls = [(trace.model, trace.tokens_in, trace.tokens_out, 0)]
    cost = 0.0
    for model, tokens_in, tokens_out, cached in calls:
        if not model or not (entry := listed(model, provider)):
            return
        cost += list_price(entry, tokens_in, tokens_out, cached=cached, at=trace.at)
    trace.cost, trace.cost_estimated = cost, True


def _seller(model: str) -> str | None:
    return next((seller for seller, names in _SOLD_BY.items() if re.match(names, model)), None)


def _rate(price: Any, tokens_in: int, otherwise: float) -> float:
    if tiers := getattr(price, "tiers", None):  # a long prompt raises the price of every token
        return float(next((tier.price for tier in reversed(tiers) if tokens_in > tier.start), price.base))
    return otherwise if price is None else float(getattr(price, "base", price))


def _find(model: str, provider: str | None, url: str | None) -> "ModelInfo | None":
    try:
        return _bundled().find_provider_model(model, None, provider, url)[1]
    except LookupError:
        return None


@cache
def _bundled() -> "DataSnapshot":
    """Our own, since another library in the process may swap the package's for a downloaded one."""
    from genai_prices.data import providers
    from genai_prices.data_snapshot import DataSnapshot

    return DataSnapshot(providers=providers, from_auto_update=False)
