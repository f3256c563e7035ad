"""Each request is priced by itself, and a total that the log states wins. Prices are genai-prices' own."""

from datetime import datetime

import pytest
from genai_prices import Usage, calc_price
from support.traffic import chat

AT, MODEL = "2026-01-15T10:00:00Z", "claude-sonnet-4-5"
WRITTEN = {"input_tokens": 10, "cache_creation_input_tokens": 80_000, "output_tokens": 50}
pytestmark = pytest.mark.filterwarnings("error::pepe_nb.notes.PepeWarning")


def price(tokens_in, tokens_out=50, model=MODEL, provider="anthropic", **cache):
    usage = Usage(input_tokens=tokens_in, output_tokens=tokens_out, **cache)
    found = calc_price(usage, model, provider_id=provider, genai_request_timestamp=datetime.fromisoformat(AT))
    return pytest.approx(float(found.total_price))


def answer(usage, content="Yes.", key="m"):
    about = {"id": key, "type": "message", "model": MODEL, "stop_reason": "end_turn"}
    return about | {"role": "assistant", "content": content, "usage": usage}


def line(message, **more):
    return {"type": message["role"], "parent_tool_use_id": None, "timestamp": AT, "message": message, **more}


ASKED = chat("Hi")
IDS = {"id": "a1", "trace_id": "5b8aa5a2d2c872e8321cf37308d69df2", "start_time": AT, "end_time": AT}
SAID = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": MODEL,
    "input.value": "Hi",
    "output.value": "Yes.",
}
COUNTS = {"input_tokens": 80_010, "cache_creation.input_tokens": 80_000, "output_tokens": 50}
RUN = {"run_type": "llm", "inputs": {"messages": ASKED}, "outputs": {"output": "Yes."}}
INSPECTS = {"input_tokens": 10, "input_tokens_cache_write": 80_000, "output_tokens": 50}
CACHE_WRITES = {
    "a request": [{"timestamp": AT, "request": {"messages": ASKED}, "response": answer(WRITTEN)}],
    "claude code": [line(ASKED[0]), line(answer(WRITTEN))],
    "otel": [IDS | {"attributes": SAID | {f"gen_ai.usage.{key}": n for key, n in COUNTS.items()}}],
    "langfuse": [
        IDS
        | {"type": "GENERATION", "model": MODEL, "input": "Hi", "output": "Yes."}
        | {"usageDetails": {"input": 10, "cache_creation_input_tokens": 80_000, "output": 50}}
    ],
    "langsmith": [
        IDS
        | RUN
        | {"prompt_tokens": 80_010, "completion_tokens": 50, "metadata": {"ls_model_name": MODEL}}
        | {"prompt_token_details": {"cache_creation": 80_000}}
    ],
    "inspect": [
        {"id": 1, "epoch": 1, "target": "", "started_at": AT, "messages": chat("Hi", "Yes.")}
        | {"output": {"model": MODEL}, "model_usage": {MODEL: INSPECTS}}
    ],
}


@pytest.mark.parametrize("format", CACHE_WRITES)
def test_cache_writes_have_their_own_price(read, format):
    (trace,) = read(*CACHE_WRITES[format])
    assert (trace.tokens_in, trace.cost) == (80_010, price(80_010, cache_write_tokens=80_000))


def test_bedrocks_arn_and_its_own_counts(read):
    arn = "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-sonnet-4-5-20250929-v1:0"
    asked = {"inputBodyJson": {"messages": ASKED}, "inputTokenCount": 10, "cacheWriteInputTokenCount": 900}
    answered = {"outputBodyJson": answer(None), "outputTokenCount": 50}
    about = {"schemaType": "ModelInvocationLog", "timestamp": AT, "modelId": arn}
    (trace,) = read(about | {"input": asked, "output": answered})
    assert trace.cost == price(910, model=arn, provider="aws", cache_write_tokens=900)


def stream(prompt, requests, **result):
    usage = {"input_tokens": 120_000, "output_tokens": 1}
    total = {"input_tokens": 120_000 * requests, "output_tokens": 50 * requests}
    end = {"type": "result", "subtype": "success", "parent_tool_use_id": None, "usage": total, **result}
    return [line(chat(prompt)[0]), *(line(answer(usage, key=f"{prompt}{n}")) for n in range(requests)), end]


def test_the_tier_is_chosen_for_each_request_of_a_stream(read):
    (trace,) = read(*stream("a", 2))
    assert (trace.tokens_out, trace.cost / 2) == (100, price(120_000))


def test_a_running_total_is_shared_out_and_may_start_again(read):
    totals = {"a": 0.5, "b": 0.75, "c": 0.125}
    traces = read(*(one for prompt, cost in totals.items() for one in stream(prompt, 1, total_cost_usd=cost)))
    assert [(trace.cost, trace.cost_estimated) for trace in traces] == [
        (0.5, False),
        (0.25, False),
        (0.125, False),
    ]


def test_a_sessions_total_is_shared_as_its_turns_prices_are_and_counts_unseen_requests(read):
    lines = []
    for prompt, tokens in (("a", 1000), ("b", 3000)):
        lines += [
            line(chat(prompt)[0]),
            line(answer({"input_tokens": tokens, "output_tokens": 0}, key=prompt)),
        ]
    stated = {"type": "cost-state", "totalCostUSD": 1.0, "modelUsage": {MODEL: {"inputTokens": 5000}}}
    traces = read(*lines, stated)
    assert [(trace.tokens_in, trace.cost) for trace in traces] == [
        (1000, pytest.approx(0.2)),
        (4000, pytest.approx(0.8)),
    ]


def test_a_conversations_cost_that_cannot_be_shared_is_kept(read):
    one, two = read({"messages": chat(*"abcd"), "cost": 0.5})
    assert (one.cost, two.cost, one.meta) == (None, None, {"total_cost": 0.5})


def test_a_root_spans_cost_wins_where_a_call_states_none(read):
    root = IDS | RUN | {"run_type": "chain", "total_cost": 0.5}
    calls = [IDS | RUN | {"id": key, "parent_run_id": "a1", "prompt_tokens": 9} for key in "bc"]
    assert read(root, calls[0] | {"total_cost": 0.125}, calls[1])[0].cost == 0.5


def test_the_tokens_that_atif_spent_on_summarising_count(read):
    steps = [{"source": "user", "message": "Go"}]
    steps += [
        {"source": "agent", "message": "Done.", "metrics": {"prompt_tokens": 2000, "completion_tokens": 50}}
    ]
    totals = {"total_prompt_tokens": 9000, "total_completion_tokens": 700, "total_cost_usd": 0.03}
    (trace,) = read({"schema_version": "ATIF-v1.5", "steps": steps, "final_metrics": totals})
    assert (trace.tokens_in, trace.tokens_out, trace.cost, trace.cost_estimated) == (9000, 700, 0.03, False)


def test_a_codex_request_that_only_summarised_is_a_request_of_its_own(read):
    def used(tokens):
        info = {"last_token_usage": {"input_tokens": tokens, "output_tokens": 1}}
        return {"type": "event_msg", "payload": {"type": "token_count", "info": info}}

    said = [{"type": "response_item", "payload": {"type": "message", **one}} for one in chat("a", "b")]
    (trace,) = read({"type": "session_meta", "payload": {"id": "s"}}, *said, used(100), used(900))
    assert ([step.tokens_in for step in trace.steps if step.kind == "usage"], trace.reply) == (
        [100, 900],
        "b",
    )


@pytest.mark.parametrize("key", ["cost", "total_cost", "cost_usd", "total_cost_usd", "costUSD"])
def test_a_stated_cost_wins_under_any_of_its_usual_names(read, key):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    record = {"model": "gpt-4o", "messages": messages}
    usage = {"prompt_tokens": 5, "completion_tokens": 5}
    traces = read(record | {"usage": usage, key: 0.3}, record | {"usage": usage | {key: 0.3}})
    assert [(trace.cost, trace.cost_estimated) for trace in traces] == [(0.3, False)] * 2


def test_a_model_call_downloaded_from_langsmith_has_its_tokens(read):
    used = {"input_tokens": 10, "output_tokens": 2}
    message = {"type": "ai", "content": "Hello.", "usage_metadata": used}
    (trace,) = read(
        {
            "inputs": {"messages": [[{"type": "human", "content": "Hi"}]]},
            "outputs": {"generations": [[{"text": "Hello.", "message": message}]]},
            "metadata": {"ls_model_name": "gpt-4o"},
            "langsmith": {"tracing_project": {"name": "desk"}},
        }
    )
    assert (trace.prompt, trace.reply, trace.tokens_in, trace.tokens_out) == ("Hi", "Hello.", 10, 2)
    assert trace.cost > 0
