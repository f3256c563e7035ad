"""One turn as each library writes it, and what is particular to each platform."""

import asyncio
import json
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from support.model_server import call_then_quote

from pepe_nb.errors import PepeError
from pepe_nb.importers.reader import read_traces
from pepe_nb.notes import PepeWarning

DATA = Path(__file__).parents[1] / "data" / "spans"
ID = "0199aaaa-bbbb-7ccc-8ddd-0123456789ab"
CALLS = [
    ("find_order", {"number": 7}, '{"status": "packed", "parcel": "P-9"}', "ok"),
    ("track", {"parcel": "P-9"}, "Leaves the depot today.", "ok"),
]
# Each file, with the source's id for its turn.
TURNS = {
    "builtin_anthropic.jsonl": "dbaf886dd374059e053d8ebd35a7f821",
    "genai_chat_events.jsonl": "69617cee8ea0a802ef86e033b1e16ea7",
    "genai_chat_noroot.jsonl": "408cc380c2cb65aca90fcd5638a39ea9",
    "langfuse_chat.jsonl": "de39861793ed072f662c701d9d1ed49d",
    "langsmith_agents.jsonl": "01a2b3ca-8429-75e9-8c16-e64b4c99e108",
    "llmetry_anthropic.jsonl": "yfCDbMp5tN5/SLjYypPoDA==",
    "llmetry_responses.jsonl": "01xyo5JmQYGMi/S1rcSChA==",
    "mlflow_agents.json": "l5K1qvwVokgtwckTU/wFUg==",
    "mlflow_chat.json": "sZN1jxcRjMcAlYS04TLvpg==",
}


def only(name):
    (trace,) = read_traces(DATA / name)
    return trace


def calls(trace):
    return [(call.name, call.args, call.text, call.status) for call in trace.calls]


@pytest.mark.parametrize("name", TURNS)
def test_every_library_gives_the_same_turn(name):
    trace = only(name)
    assert (trace.id, trace.prompt, trace.reply) == (TURNS[name], "Where is order 7?", "Order 7 ships today.")
    assert [said["content"] for said in trace.context] == ["Hi", "Hello, how can I help?"]
    assert (trace.system_prompt, trace.problem, trace.tools_visible) == ("You are support.", None, True)
    assert calls(trace) == CALLS
    assert [call.id for call in trace.calls] == ["call_0abcdef", "call_1abcdef"]
    assert (trace.tokens_in, trace.tokens_out, trace.model[-2:]) == (600, 60, "-x")
    used = [step for step in trace.steps if step.kind == "usage"]
    assert [(step.tokens_in, step.tokens_cached) for step in used] == [(100, 40), (200, 40), (300, 40)]
    assert all(step.at >= trace.at and 0 < step.seconds < trace.seconds for step in used)
    if name != "builtin_anthropic.jsonl":  # it records no tool definitions
        assert [tool["description"] for tool in trace.tool_schemas.values()] == [
            "Find an order.",
            "Track a parcel.",
        ]
    assert "SECRET THOUGHT" not in json.dumps(trace.to_dict())


def test_the_agents_sdk_exports_no_messages_of_a_response():
    with pytest.warns(PepeWarning, match="no prompt"):
        trace = only("native_agents.jsonl")
    assert (trace.source, trace.agent, trace.prompt, trace.reply) == ("openai-agents", "support", None, None)
    assert (calls(trace), trace.tokens_in, trace.tokens_out, trace.outcome) == (CALLS, 600, 60, "ok")
    assert list(trace.tool_schemas) == ["find_order", "track"]


@pytest.fixture
def exported(server, read):
    """Run an agent of the real Agents SDK, and read what its traces and spans export."""
    import agents
    from openai import AsyncOpenAI

    class Keep(agents.TracingProcessor):
        def on_trace_start(self, item):
            records.append(item.export())

        on_span_end = on_trace_start
        on_trace_end = on_span_start = shutdown = force_flush = lambda *_: None

    @agents.function_tool
    def find_order(number: int) -> str:
        return f"Order {number} ships today."

    async def run(**options):
        async with AsyncOpenAI(base_url=server.url, api_key="none") as client:
            model = agents.OpenAIChatCompletionsModel("m", client)
            agent = agents.Agent(
                "support", instructions="Be brief.", model=model, tools=[find_order], **options
            )
            config = agents.RunConfig(group_id="chat-7", trace_metadata={"plan": "pro"})
            with suppress(agents.AgentsException):
                await agents.Runner.run(agent, "Where is 7?", run_config=config)

    def go(**options):
        asyncio.run(run(**options))
        return read(*records)[0]

    records = []
    before = agents.tracing.get_trace_provider()
    agents.tracing.set_trace_provider(provider := agents.tracing.provider.DefaultTraceProvider())
    provider.set_processors([Keep()])
    provider.set_disabled(False)
    yield go
    agents.tracing.set_trace_provider(before)


def test_the_agents_sdk_on_chat_completions(exported, server):
    server.answer = call_then_quote("find_order", number=7)
    trace = exported()
    assert (trace.prompt, trace.reply, trace.system_prompt) == (
        "Where is 7?",
        "Order 7 ships today.",
        "Be brief.",
    )
    assert calls(trace) == [("find_order", {"number": 7}, trace.reply, "ok")]
    assert (trace.session, trace.meta, trace.model, trace.outcome) == ("chat-7", {"plan": "pro"}, "m", "ok")


def test_a_guardrail_that_stops_the_agent_is_an_error(exported, server):
    import agents

    server.answer = call_then_quote("find_order", number=7)
    stop = agents.output_guardrail(lambda *_: agents.GuardrailFunctionOutput(None, tripwire_triggered=True))
    assert "guardrail" in exported(output_guardrails=[stop]).error.lower()


def test_an_unknown_kind_of_span_may_hide_calls(read):
    records = [json.loads(line) for line in (DATA / "native_agents.jsonl").read_text().splitlines()]
    records[2]["span_data"]["type"] = "teleport"
    with pytest.warns(PepeWarning, match="teleport span"):
        assert not read(*records)[0].tools_visible


def generation(**more):
    said = {"input": [{"role": "user", "content": "Hi"}], "output": {"role": "assistant", "content": "Yo"}}
    return {
        "id": "o",
        "traceId": ID,
        "type": "GENERATION",
        "startTime": "2026-10-01T00:00:00Z",
        **said,
        **more,
    }


@pytest.mark.parametrize(
    ("details", "tokens"),
    [
        (
            {"input": 2, "input_cached_tokens": 8, "output": 1, "output_reasoning_tokens": 4, "total": 15},
            (10, 5),
        ),
        ({"input": 2, "cache_read_input_tokens": 5, "cache_creation_input_tokens": 3, "output": 5}, (10, 5)),
        ({"input": 10, "input_cache_read": 8, "output": 5, "total": 15}, (10, 5)),
        ({"input": 2, "cached_tokens": 8, "output": 1, "reasoning_tokens": 4, "total": 15}, (10, 5)),
        (
            {"prompt_tokens": 10, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 8}},
            (10, 5),
        ),
    ],
)
def test_langfuse_buckets(read, details, tokens):
    (trace,) = read(generation(usageDetails=details))
    assert (trace.tokens_in, trace.tokens_out) == tokens


def test_langfuses_cached_tokens_count():
    trace = only("langfuse_cached.json")
    assert (trace.tokens_in, trace.cost) == (1000, 0.002)
    trace = only("langfuse_usage.jsonl")
    assert (trace.tokens_in, trace.tokens_out) == (2495, 291)


def scored(name, value, kind="NUMERIC", **more):
    return {"id": name, "traceId": ID, "name": name, "value": value, "dataType": kind, **more}


@pytest.mark.parametrize(
    ("scores", "label"),
    [
        ([scored("user-feedback", 0, "BOOLEAN")], "bad"),
        ([scored("correctness", 1)], "good"),
        ([scored("correctness", 1), scored("helpful", 0)], "bad"),
        ([scored("quality", 0, "CATEGORICAL", stringValue="good")], "good"),
        ([scored("thumbs", 1, timestamp="2026-10-02"), scored("thumbs", 0, timestamp="2026-10-01")], "good"),
        ([scored("hallucination", 1)], "bad"),
        ([scored("retries", 0), scored("correctness", 0.6)], None),
        ([scored("relevance", 0, observationId="retrieval")], None),
    ],
)
def test_langfuse_scores(read, scores, label):
    (trace,) = read(*scores, generation())
    assert (trace.verdict and trace.verdict.label, trace.outcome) == (label, "ok")
    assert trace.meta.keys() == {score["name"] for score in scores}


def test_a_langfuse_trace_keeps_its_fields_and_its_sessions_score(read):
    fields = {"userId": "u1", "tags": ["vip"], "sessionId": "s", "metadata": {"plan": "pro", "api_key": "k"}}
    about_session = scored("resolved", 0, "BOOLEAN", traceId=None, sessionId="s", comment="Gave up")
    (trace,) = read({"id": ID, "observations": [generation()], **fields}, about_session)
    assert trace.meta == {"plan": "pro", "tags": ["vip"], "user_id": "u1", "resolved": False}
    assert (trace.verdict.label, trace.verdict.whole, trace.verdict.made_from) == ("bad", True, ("resolved",))
    assert "Gave up" in trace.verdict.note


def test_scores_without_their_traces_are_refused_as_such(read):
    with pytest.raises(PepeError, match="only scores"):
        read(scored("correctness", 1))


def run(**more):
    said = {"inputs": {"question": "Hi"}, "outputs": {"output": "Yo"}}
    return {"id": ID, "trace_id": ID, "run_type": "CHAIN", "name": "a", "parent_run_ids": [], **said, **more}


def test_langsmiths_new_shape():
    trace = only("langsmith_v2_rootfailed.jsonl")
    assert (trace.agent, trace.session, trace.outcome) == ("support", "thread-1", "error")
    assert "reply failed validation" in trace.error and calls(trace) == CALLS
    assert only("langsmith_PENDING.jsonl").outcome == "error"


@pytest.mark.parametrize(
    "state",
    [
        *(
            {"status": status}
            for status in ("ERROR", "PENDING", "INTERRUPTED", "CANCELLED", "interrupted", "new")
        ),
        {"start_time": "2026-10-01T00:00:00", "outputs": {}},
        {"status": "success", "outputs": {"__interrupt__": [{"value": "Sure?"}]}},
    ],
)
def test_a_langsmith_trace_is_ok_only_if_it_finished(read, state):
    assert [read(run(**given))[0].outcome for given in ({"status": "SUCCESS"}, state)] == ["ok", "error"]


def test_langsmith_feedback(read):
    stats = {
        "correctness": {"n": 1, "avg": 0.0, "comments": ["Wrong order"]},
        "tone": {"values": {"warm": 2}},
    }
    (trace,) = read(
        run(feedback_stats=stats, tags=["vip"], extra={"metadata": {"plan": "pro", "ls_method": "x"}})
    )
    assert trace.meta == {"plan": "pro", "tags": ["vip"], "correctness": 0, "tone": "warm"}
    assert trace.verdict.label == "bad" and "Wrong order" in trace.verdict.note
    assert read({"id": "f", "run_id": ID, "key": "user_score", "score": 1}, run())[0].verdict.label == "good"


def test_a_resumed_graphs_prompt_is_the_answer_that_resumed_it():
    trace = only("langsmith_resume.json")
    assert (trace.meta["resumed"], trace.prompt, trace.reply) == (True, "Yes, go ahead.", "Cancelled.")
    assert (trace.tools, trace.history) == (["cancel"], [{"role": "user", "content": "Cancel order 7"}])


def test_a_real_graph_that_is_interrupted_and_resumed(server, read):
    from langchain.agents import create_agent
    from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command, interrupt
    from langsmith._internal._serde import dumps_json

    def cancel(number: int) -> str:
        """Cancel an order."""
        return f"Cancelled after {interrupt('Sure?')}"

    def flat(run):
        return [
            json.loads(dumps_json(run._get_dicts_safe())),
            *(one for child in run.child_runs for one in flat(child)),
        ]

    server.answer = call_then_quote("cancel", number=7)
    graph = create_agent(
        ChatOpenAI(model="m", base_url=server.url, api_key="none"), [cancel], checkpointer=InMemorySaver()
    )
    config = {"callbacks": [collected := RunCollectorCallbackHandler()], "configurable": {"thread_id": "t1"}}
    graph.invoke({"messages": [("user", "Cancel order 7")]}, config)
    graph.invoke(Command(resume="Yes"), config)
    stopped, resumed = read(*(record for run in collected.traced_runs for record in flat(run)))
    assert (stopped.outcome, [call.status for call in stopped.calls]) == ("error", ["unanswered"])
    assert (resumed.prompt, resumed.outcome, resumed.reply) == ("Yes", "ok", "Cancelled after Yes")
    assert (resumed.tools, resumed.context) == (["cancel"], [{"role": "user", "content": "Cancel order 7"}])
    assert (resumed.conversation, resumed.turn) == (stopped.conversation, 2)


def test_an_mlflow_trace_keeps_its_fields_and_assessments(read):
    record = json.loads((DATA / "mlflow_chat.json").read_text())
    record["info"]["trace_metadata"] |= {"mlflow.trace.session": "s1", "mlflow.trace.user": "u1"}
    record["info"]["tags"]["plan"] = "pro"
    record["info"]["assessments"] = [
        {"assessment_name": "correctness", "feedback": {"value": "no"}, "rationale": "Wrong day"},
        {"assessment_name": "correctness", "feedback": {"value": "yes"}, "valid": False},
        {"assessment_name": "expected_response", "expectation": {"value": "Tomorrow."}},
    ]
    row = {**record["info"], "trace": json.dumps(record), "spans": record["data"]["spans"], "request": {}}
    for (trace,) in (read(record), read_traces(pd.DataFrame([row]))):
        assert (trace.source, trace.agent, trace.session, trace.verdict.label) == (
            "mlflow",
            "support",
            "s1",
            "bad",
        )
        assert {
            "plan": "pro",
            "user_id": "u1",
            "expected_response": "Tomorrow.",
        }.items() <= trace.meta.items()
    record["info"]["state"] = "IN_PROGRESS"
    assert read(record)[0].outcome == "error"
    (bare,) = read(record | {"data": {"spans": []}})
    assert (bare.id, bare.prompt, bare.tokens_in, bare.tools_visible) == (trace.id, trace.prompt, 600, False)


def test_runs_downloaded_from_langsmiths_page(read):
    def download(prompt):
        asked = {"type": "human", "content": prompt}
        called = {"type": "ai", "content": "", "tool_calls": [{"id": "c", "name": "book", "args": {"n": 1}}]}
        said = [
            asked,
            called,
            {"type": "tool", "tool_call_id": "c", "content": "41"},
            {"type": "ai", "content": "Done."},
        ]
        about = {"metadata": {"thread_id": ID}, "langsmith": {"tracing_project": {"name": "rooms"}}}
        return {"inputs": {"messages": [asked]}, "outputs": {"messages": said}, **about}

    one, two = read(download("a"), download("b"))
    assert (two.source, two.prompt, calls(two), two.reply) == (
        "langsmith",
        "b",
        [("book", {"n": 1}, "41", "ok")],
        "Done.",
    )
    assert one.conversation == two.conversation and one.id != two.id == read(download("b"))[0].id


def test_beeais_spans_for_the_events_of_a_call_are_one_call(read):
    def event(number, target, **attributes):
        kind = "TOOL" if target.startswith("tool") else "AGENT"
        about = {"target": target, "openinference.span.kind": kind} | {
            k.replace("_", "."): v for k, v in attributes.items()
        }
        ids = {"trace_id": ID, "span_id": str(number + 1), "parent_id": "1" if number else None}
        return ids | {"name": f"{target}-{number}", "start_time": 1_750_000_000 + number, "attributes": about}

    spans = [event(0, "agent", input_value="Tides?", output_value="At six.")]
    for query in "ab":
        given = {"tool_parameters": json.dumps({"query": query})}
        spans.append(event(len(spans), "tool.search.wiki.start", **given))
        spans.append(event(len(spans), "tool.search.wiki.success", output_value=query.upper(), **given))
        spans.append(event(len(spans), "tool.search.wiki.finish"))
    assert calls(read(*spans)[0]) == [("wiki", {"query": query}, query.upper(), "ok") for query in "ab"]
