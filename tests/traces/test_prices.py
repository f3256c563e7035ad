from datetime import UTC, datetime
from types import SimpleNamespace
from urllib.parse import quote

import pytest

import pepe_nb as pn
from pepe_nb.traces.prices import add_estimate, listed
from pepe_nb.traces.step import Step
from pepe_nb.traces.usage import Usage, read_usage

AT = datetime(2025, 3, 1, 18, tzinfo=UTC)
ARN, SONNET = "arn:aws:bedrock:us-east-1:111122223333:", "anthropic.claude-sonnet-4-5-20250929-v1:0"


def estimated(model, provider=None, **more):
    trace = pn.Trace(model=model, **{"tokens_in": 1000, "tokens_out": 100} | more)
    add_estimate(trace, provider)
    return trace


def theirs(model, provider, at=AT, service=None, **usage):
    import genai_prices

    found = genai_prices.calc_price(
        genai_prices.Usage(**usage),
        model,
        provider_id=provider,
        genai_request_timestamp=at,
        price_context=service,
    )
    return pytest.approx(float(found.total_price))


@pytest.mark.parametrize("tokens_in", [5000, 300_000])
@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("anthropic", "claude-sonnet-4-5"),
        ("anthropic", "claude-opus-4-6"),
        ("openai", "o3"),
        ("deepseek", "deepseek-chat"),
        ("perplexity", "sonar"),
    ],
)
def test_our_sum_is_the_packages(provider, model, tokens_in):
    cache = {"cache_read_tokens": 900, "cache_write_tokens": 400, "cache_write_1h_tokens": 100}
    usage = Usage(tokens_in, 70, cached=900, written=400, written_1h=100)
    for at in (AT, AT.replace(hour=9), AT.replace(year=2026, month=12)):
        right = theirs(model, provider, at, input_tokens=tokens_in, output_tokens=70, **cache)
        assert listed(model, provider).price(usage, at) == right


def test_searches_and_services_have_their_prices():
    assert listed("claude-haiku-4-5").price(Usage(0, 0, searches=3)) == pytest.approx(0.03)
    now = datetime.now(UTC)
    plain, flex = (listed("gpt-5").price(Usage(1000, 70, tier=tier), now) for tier in (None, "flex"))
    assert flex == theirs(
        "gpt-5", "openai", now, {"service_tier": "flex"}, input_tokens=1000, output_tokens=70
    )
    assert flex < plain


def test_the_tier_of_a_long_prompt_goes_by_the_request_and_not_by_the_turn():
    def cost(**more):
        return estimated("claude-sonnet-4-5", tokens_in=240_000, tokens_out=0, at=AT, **more).cost

    half = Usage(120_000, 0).step(None)
    assert cost(steps=[half, half]) == cost(steps=[half], tools=["read"]) == pytest.approx(0.72)
    assert (
        cost(tools=["read"]) == cost(steps=[Usage(240_000, 0, requests=2).step(None)]) == pytest.approx(0.72)
    )
    assert cost() == cost(steps=[Usage(240_000, 0).step(None), Step("tool", "read")]) == pytest.approx(1.44)


def test_what_only_the_total_holds_is_added_to_the_requests():
    step = Usage(1000, 1, cached=200, written=700).step("claude-haiku-4-5")
    cost = (100 * 1 + 200 * 0.1 + 700 * 1.25 + 100 * 5) / 1e6
    assert estimated("claude-haiku-4-5", steps=[step]).cost == pytest.approx(cost)


def test_a_requests_stated_cost_wins():
    stated, plain = Usage(600, 100).step("mine", cost=0.5), Usage(400, 0).step("gpt-4o")
    mixed, whole = estimated(None, steps=[stated, plain]), estimated(None, steps=[stated], tokens_in=600)
    assert (mixed.cost, mixed.cost_estimated) == (pytest.approx(0.501), True)
    assert (whole.cost, whole.cost_estimated) == (0.5, False)


@pytest.mark.parametrize("provider", [None, "anthropic", "aws.bedrock"])
@pytest.mark.parametrize(
    ("model", "cost"),
    [
        (f"{ARN}inference-profile/us.{SONNET}", 0.00495),
        (f"bedrock/converse/{ARN}inference-profile/global.{SONNET}", 0.0045),
        (quote(f"arn:aws-us-gov:bedrock:us-gov-west-1::foundation-model/{SONNET}", safe=""), 0.00495),
        (f"{ARN}application-inference-profile/a1b2c3d4e5f6", None),
    ],
)
def test_a_bedrock_arn_is_priced_as_the_model_that_it_names(model, cost, provider):
    assert estimated(model, provider).cost == pytest.approx(cost)


@pytest.mark.parametrize("model", ["gpt-4o", "GPT-4o-2024-08-06", "openai/gpt-4o", "openai:gpt-4o"])
def test_a_name_that_tells_its_provider_is_priced(model):
    assert (estimated(model).cost, estimated(model).cost_estimated) == (pytest.approx(0.0035), True)


@pytest.mark.parametrize(
    "model",
    [
        "models/gemini-2.5-pro",
        "projects/p/locations/us/publishers/google/models/gemini-2.5-pro",
        "us.meta.llama3-3-70b-instruct-v1:0",
        "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
    ],
)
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


@pytest.mark.parametrize(
    "given",
    [
        {
            "input_tokens": 100,
            "output_tokens": 9,
            "cache_read_input_tokens": 600,
            "cache_creation_input_tokens": 300,
        },
        {
            "inputTokens": 100,
            "outputTokens": 9,
            "totalTokens": 1009,
            "cacheReadInputTokens": 600,
            "cacheWriteInputTokens": 300,
        },
        {
            "input_tokens": 1000,
            "output_tokens": 9,
            "input_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 300},
        },
        {
            "prompt_tokens": 1000,
            "completion_tokens": 9,
            "cache_read_input_tokens": 600,
            "cache_creation_input_tokens": 300,
        },
        {
            "input_tokens": 1000,
            "output_tokens": 9,
            "input_token_details": {"cache_read": 600, "cache_creation": 300},
        },
        SimpleNamespace(input_tokens=1000, output_tokens=9, cache_read_tokens=600, cache_write_tokens=300),
    ],
    ids=["Anthropic", "Bedrock", "OpenAI", "LiteLLM", "LangChain", "Pydantic AI"],
)
def test_each_sources_usage_is_read_alike(given):
    assert read_usage(given) == Usage(1000, 9, cached=600, written=300)


def test_anthropics_details_are_read_and_survive_storing():
    summary = {"type": "compaction", "input_tokens": 5000, "output_tokens": 400}
    usage = read_usage(
        {
            "input_tokens": 10,
            "output_tokens": 9,
            "cache_creation_input_tokens": 300,
            "cache_creation": {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 200},
            "server_tool_use": {"web_search_requests": 2},
            "speed": "fast",
            "iterations": [summary, {"type": "message", "input_tokens": 10, "output_tokens": 9}],
        }
    )
    assert usage == Usage(5310, 409, written=300, written_1h=200, searches=2, tier="fast", requests=2)
    assert Usage.of(Step.from_dict(usage.step("m").to_dict())) == usage
