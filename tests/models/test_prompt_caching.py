"""Asking for the provider's prompt cache, and counting what it saved."""

import json
import runpy
from pathlib import Path

import pytest
from support.model_server import fail, say
from support.sdk import assert_fits, claude, response, said

import pepe_nb as pn

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "caching.py"))
RULES = "".join(f"Rule {number}: keep shelf {number} tidy.\n" for number in range(300))


def read_page(number: int) -> str:
    """Read a page of the handbook."""
    return f"Page {number}. " * 50


@pytest.fixture
def billed(server):
    """Claude with a cache. It reads 30 pages at once, more than a mark looks back, and answers."""
    cache, usages = BENCHMARK["PromptCache"](), []

    def answer(body):
        assert_fits("anthropic", body)
        usages.append(cache.usage(body))
        if "tools" not in body or "tool_result" in json.dumps(body["messages"][-1]):
            return claude("Read.", **usages[-1])
        uses = [
            {"type": "tool_use", "id": f"t{n}", "name": "read_page", "input": {"number": n}}
            for n in range(30)
        ]
        return claude(*uses, stop="tool_use", **usages[-1])

    server.answer = answer
    return usages


def run(ws, model, *cases, tools=(read_page,)):
    ws.save_cases("s", [pn.Case(**case, expect={"contains": ["Read"]}) for case in cases])
    return ws.run("s", agent=pn.Agent("clerk", RULES, list(tools)), models=[model], concurrency=1)


def sonnet(server, **settings):
    return server.model("claude-sonnet-4-5", **{"api": "anthropic", "provider": "anthropic"} | settings)


def test_each_request_reads_all_of_the_last_and_each_case_the_system_prompt(ws, server, billed):
    results = run(ws, sonnet(server), {"prompt": "One.", "later_prompts": ["Two."]}, {"prompt": "Three."})
    read, whole = [usage["cache_read_input_tokens"] for usage in billed], [sum(u.values()) for u in billed]
    assert read[:4] == [0, *whole[:3]] and len(RULES) // 4 < read[4] < whole[4]
    assert list(results.tokens_cached) == [sum(read[:4]), sum(read[4:])]
    dollars = sum(usage[kind] * BENCHMARK["DOLLARS"][kind] for usage in billed for kind in usage) + 6 * 2 * 15
    assert results.cost.sum() == pytest.approx(dollars / 1e6)


def test_own_prices_for_claude_keep_anthropics_proportions(ws, server, billed):
    cases = {"prompt": "One."}, {"prompt": "Two."}
    cost = run(ws, sonnet(server, input_price=6, output_price=0), *cases).cost.sum()
    dollars = sum(usage[kind] * BENCHMARK["DOLLARS"][kind] for usage in billed for kind in usage)
    assert cost == pytest.approx(2 * dollars / 1e6)


def test_a_lone_question_is_not_written_to_the_cache(ws, server, billed):
    run(ws, sonnet(server), {"prompt": "Long. " * 2000}, tools=())
    assert billed[0]["input_tokens"] > 3000 and billed[0]["cache_creation_input_tokens"] > 0


@pytest.mark.parametrize(
    ("settings", "marks"),
    [({"prompt_cache": False}, 0), ({"options": {"cache_control": {"type": "ephemeral", "ttl": "1h"}}}, 1)],
)
def test_the_user_may_decline_or_ask_in_their_own_way(ws, server, billed, settings, marks):
    run(ws, sonnet(server, **settings), {"prompt": "One."})
    assert json.dumps(server.requests[-1]).count("cache_control") == marks


def test_claude_is_asked_through_a_gateway_too_until_it_refuses(ws, server):
    server.script(say("Read."), fail(400, "Unknown parameter: cache_control"), say("Read."), say("Read."))
    results = run(ws, server.model("anthropic/claude-sonnet-4.5"), *({"prompt": word} for word in "abc"))
    assert [json.dumps(body).count("cache_control") for body in server.requests] == [2, 2, 0, 0]
    assert results.passed.all()


@pytest.mark.parametrize("api", ["openai", "responses"])
@pytest.mark.parametrize(
    ("name", "marks"), [("gpt-5.6-sol", 1), ("gpt-6", 1), ("gpt-5.4", 0), ("gpt-35-turbo", 0)]
)
def test_newer_gpts_are_told_where_the_shared_start_ends(ws, server, api, name, marks):
    server.answer = lambda body: say("Read.") if api == "openai" else response(said("Read."))
    run(ws, server.model(name, api=api), {"prompt": "One."}, {"prompt": "Two."})
    first, second = server.requests
    assert_fits(api, first)
    assert json.dumps(first).replace("One.", "Two.") == json.dumps(second)
    assert [json.dumps(first).count(word) for word in ("breakpoint", "cache_key", "Rule 7:")] == [
        marks,
        marks,
        1,
    ]


@pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
def test_real_conversations_cost_under_a_third(shared, tmp_path):
    figures = BENCHMARK["measure"](shared / "conversations", tmp_path, most=6)
    plain, cached = figures[False], figures[True]
    assert plain["requests"] == cached["requests"] and cached["billed"] < 0.3 * plain["billed"]
    assert cached["reported"] == pytest.approx(cached["billed"])
