from datetime import UTC, datetime

import pytest

import pepe_nb as pn
from pepe_nb.traces.prices import add_estimate, list_price, listed
from pepe_nb.traces.step import Step


def estimated(model, provider=None, **more):
    trace = pn.Trace(model=model, **{"tokens_in": 1000, "tokens_out": 100} | more)
    add_estimate(trace, provider)
    return trace


@pytest.mark.parametrize("tokens_in", [5000, 300_000])
@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("anthropic", "claude-sonnet-4-5"),
        ("openai", "o3"),
        ("deepseek", "deepseek-chat"),
        ("perplexity", "sonar"),
    ],
)
def test_our_sum_is_the_packages(provider, model, tokens_in):
    from genai_prices import Usage, calc_price

    at = datetime(2025, 3, 1, 18, tzinfo=UTC)
    usage = Usage(input_tokens=tokens_in, output_tokens=70, cache_read_tokens=900, cache_write_tokens=400)
    theirs = calc_price(usage, model, provider_id=provider, genai_request_timestamp=at).total_price
    ours = list_price(listed(model, provider), tokens_in, 70, cached=900, written=400, at=at)
    assert ours == pytest.approx(float(theirs))


@pytest.mark.parametrize("model", ["gpt-4o", "GPT-4o-2024-08-06", "openai/gpt-4o", "openai:gpt-4o"])
def test_a_name_that_tells_its_provider_is_priced(model):
    assert (estimated(model).cost, estimated(model).cost_estimated) == (pytest.approx(0.0035), True)


@pytest.mark.parametrize("model", ["models/gemini-2.5-pro", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"])
def test_other_providers_forms_of_a_name(model):
    assert estimated(model).cost > 0


@pytest.mark.parametrize(
    "model", [None, " ", "my-model", "gpt-oss-120b", "openai/gpt-oss-120b", "deepseek-r1", "ollama/gpt-4o"]
)
def test_a_model_that_anyone_could_serve_has_no_price(model):
    assert (estimated(model).cost, estimated(model, "openai").cost) == (None, None)


def test_a_stated_provider_decides():
    assert estimated("openai/gpt-oss-120b", "groq").cost > 0
    assert estimated("gpt-4o", "ollama").cost is None


def test_each_call_has_its_own_price_and_one_unknown_leaves_the_cost_missing():
    def steps(second):
        first = Step("usage", "gpt-4o", tokens_in=600, tokens_out=100, tokens_cached=200)
        return [first, Step("usage", second, tokens_in=400, tokens_out=0)]

    cost = (400 * 2.5 + 200 * 1.25 + 100 * 10 + 400 * 0.15) / 1e6
    assert estimated("gpt-4o", steps=steps("gpt-4o-mini")).cost == pytest.approx(cost)
    assert estimated("gpt-4o", steps=steps("mine")).cost is None


def test_a_given_cost_or_missing_tokens_are_left_alone():
    assert not estimated("gpt-4o", cost=0.0).cost_estimated
    assert estimated("gpt-4o", tokens_out=None).cost is None
