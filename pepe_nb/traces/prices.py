"""List prices, from the data that genai-prices ships. Nothing here uses the network."""

import re
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

from pepe_nb.traces.usage import Usage

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo

    from pepe_nb.traces.trace import Trace

# Anyone may serve an open model, for any price or none, so only these names tell their provider.
_SOLD_BY = {
    "aws": r"(?:[\w-]+\.)?(?:anthropic|amazon)\.|(?:[\w-]+\.)?[a-z]+\.[\w.-]+:\d$",
    "openai": r"gpt-(?!oss)|chatgpt-|codex-|o\d",
    "anthropic": r"claude-",
    "google": r"gemini-",
    "x-ai": r"grok-",
}
_THEIR_API_IS_COPIED = (None, "openai", "anthropic")  # so their name may stand for any compatible server
_PREFIXED = re.compile(r"(?:([a-z][\w-]*)[/:])?(?:models/|converse/|invoke/)?(.+)", re.DOTALL)
# The ARN of an application's own profile, or of a provisioned model, doesn't say which model it is.
_ARN = re.compile(r"arn:aws[\w-]*:bedrock:[^/]*:(?:inference-profile|foundation-model)/(.+)")
_RESOURCE = re.compile(r"^(?:(?:projects/.*/)?publishers/[^/]+/)?models/")  # Google's


class Rates(NamedTuple):
    """Prices for a million tokens of each kind, and for a thousand searches or requests."""

    fresh: float
    out: float
    cached: float
    written: float
    written_1h: float
    searches: float = 0.0
    requests: float = 0.0

    def price(self, usage: Usage) -> float:
        tokens_in = usage.tokens_in or 0
        cached = min(usage.cached, tokens_in)
        written = min(usage.written, tokens_in - cached)
        written_1h = min(usage.written_1h, written)
        tokens = (
            (tokens_in - cached - written) * self.fresh
            + cached * self.cached
            + (written - written_1h) * self.written
            + written_1h * self.written_1h
            + (usage.tokens_out or 0) * self.out
        )
        return tokens / 1e6 + (usage.searches * self.searches + usage.requests * self.requests) / 1e3


class PriceList:
    """One model's prices in US dollars. The package's own sum takes longer than importing a trace does."""

    def __init__(self, entry: "ModelInfo") -> None:
        self._entry = entry
        self._tables: dict[int, list[tuple[int, Rates]]] = {}  # one for each period of its prices

    def price(self, usage: Usage, at: datetime | None = None) -> float:
        """What one request cost at that time. A long prompt raises the price of all its tokens."""
        at = at or datetime.now(UTC)
        if usage.tier:
            service = dict.fromkeys(("service_tier", "speed", "processing"), usage.tier)
            table = _by_length(vars(self._entry.get_prices(at, service)))
        else:
            prices = self._entry.get_prices(at)
            if id(prices) not in self._tables:
                self._tables[id(prices)] = _by_length(vars(prices))
            table = self._tables[id(prices)]
        length = (usage.tokens_in or 0) / usage.requests
        return next(rates for start, rates in table if length > start).price(usage)


@lru_cache(maxsize=1024)
def listed(model: str, provider: str | None = None, url: str | None = None) -> PriceList | None:
    """A model's prices, if its address, its provider or its name says who sells it."""
    model = _RESOURCE.sub("", model.strip().lower())
    if arn := _ARN.search(unquote(model)):
        return _find(arn[1], "aws", None)
    if url and url.startswith("https://") and (prices := _find(model, None, url)):
        return prices
    if provider not in _THEIR_API_IS_COPIED:
        return _find(model, provider, None)
    if (url and not provider) or not (parts := _PREFIXED.fullmatch(model)):
        return None
    if parts[1] not in _THEIR_API_IS_COPIED:  # LiteLLM's and LangChain's "provider/model"
        return _find(parts[2], parts[1], None) if _seller(parts[2]) or parts[1] == "openrouter" else None
    seller = _seller(parts[2])
    return _find(parts[2], seller, None) if seller else None


def add_estimate(trace: "Trace", provider: str | None = None) -> None:
    """Give a trace that has tokens and no cost the sum of its requests' costs, if all of those are known.

    A request is a step of the kind `usage`. The cost that it states wins over its list price.
    """
    if trace.cost is not None or trace.tokens_in is None or trace.tokens_out is None:
        return
    steps = [step for step in trace.steps if step.kind == "usage" and (step.tokens_in or step.tokens_out)]
    more_in = trace.tokens_in - sum(step.tokens_in or 0 for step in steps)
    more_out = trace.tokens_out - sum(step.tokens_out or 0 for step in steps)
    if more_in < 0 or more_out < 0:  # the steps count something twice
        steps, more_in, more_out = [], trace.tokens_in, trace.tokens_out
    if more_in or more_out or not steps:
        # Only the sum of the other requests is known. Each call's result is taken to have led to one.
        requests = max(1 + len(trace.tools) - len(steps), 1)
        steps.append(Usage(more_in, more_out, requests=requests).step(trace.model))
    cost, estimated = 0.0, False
    for step in steps:
        if step.cost is not None:
            cost += step.cost
        elif (model := step.name or trace.model) and (prices := listed(model, provider)):
            cost, estimated = cost + prices.price(Usage.of(step), step.at or trace.at), True
        else:
            return
    trace.cost, trace.cost_estimated = cost, estimated


def _seller(model: str) -> str | None:
    return next((seller for seller, names in _SOLD_BY.items() if re.match(names, model)), None)


def _by_length(prices: dict[str, Any]) -> list[tuple[int, Rates]]:
    """The rates for prompts over each length, longest first."""
    starts = {tier.start for price in prices.values() for tier in getattr(price, "tiers", ())}
    return [(start, _rates(prices, start)) for start in sorted({-1, *starts}, reverse=True)]


def _rates(prices: dict[str, Any], start: int) -> Rates:
    def rate(name: str, otherwise: float = 0.0) -> float:
        if (price := prices.get(name)) is None:
            return otherwise
        reached = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= start]
        return float(reached[-1] if reached else getattr(price, "base", price))

    fresh = rate("input_mtok")
    written = rate("cache_write_mtok", fresh)
    return Rates(
        fresh=fresh,
        out=rate("output_mtok"),
        cached=rate("cache_read_mtok", fresh),
        written=written,
        written_1h=rate("cache_write_1h_mtok", written),
        searches=rate("web_searches_kcount"),
        requests=rate("requests_kcount"),
    )


def _find(model: str, provider: str | None, url: str | None) -> PriceList | None:
    try:
        return PriceList(_bundled().find_provider_model(model, None, provider, url)[1])
    except LookupError:
        return None


@cache
def _bundled() -> "DataSnapshot":
    """Our own, since another library in the process may swap the package's for a downloaded one."""
    from genai_prices.data import providers
    from genai_prices.data_snapshot import DataSnapshot

    return DataSnapshot(providers=providers, from_auto_update=False)
