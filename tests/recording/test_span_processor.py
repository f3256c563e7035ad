"""The span processor, on the real OpenTelemetry SDK."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.trace import set_span_in_context
from support.model_server import call, call_then_quote, fail, say

from pepe_nb.importers.reader import read_traces
from pepe_nb.notes import PepeWarning
from pepe_nb.recording import otel
from pepe_nb.recording.turn import Turn

TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "find"}


@pytest.fixture
def tracing():
    saved, provider = [], TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(otel.span_processor(saved.append))
    return SimpleNamespace(saved=saved, provider=provider, tracer=provider.get_tracer("test"))


def asking(prompt):
    return {"gen_ai.operation.name": "invoke_agent", "input.value": prompt}


def pydantic_agent(server, provider):
    from pydantic_ai import Agent, InstrumentationSettings
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    def find_order(number: int) -> str:
        """Look up an order."""
        return f"Order {number} ships today."

    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=server.url, api_key="none"))
    agent = Agent(model, name="support", tools=[find_order], retries=3)
    agent.instrument = InstrumentationSettings(tracer_provider=provider)
    return agent


def test_a_real_framework_is_recorded_as_its_export_is_imported(tracing, server, tmp_path):
    server.answer = call_then_quote("find_order", number=7)
    agent = pydantic_agent(server, tracing.provider)
    with (tmp_path / "spans.json").open("w") as file:
        tracing.provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=file)))
        agent.run_sync("And 7?", message_history=agent.run_sync("Hi").all_messages())
    trace = tracing.saved[1]
    assert (trace.agent, trace.prompt, trace.reply) == ("support", "And 7?", "Order 7 ships today.")
    assert [(s.name, s.args, s.text) for s in trace.calls] == [("find_order", {"number": 7}, trace.reply)]
    assert [said["content"] for said in trace.history] == ["Hi", trace.reply]
    assert (trace.tokens_in, list(trace.tool_schemas)) == (40, ["find_order"])
    imported = list(read_traces(tmp_path / "spans.json"))
    for step in (step for trace in imported + tracing.saved for step in trace.steps):
        assert step.at
        step.at = step.seconds = None  # the export rounds them
    assert [(t.id, t.steps, t.context) for t in imported] == [
        (t.id, t.steps, t.context) for t in tracing.saved
    ]


def test_calls_that_never_ran_are_marked(tracing, server):
    server.script(
        call("nothing"), call("find_order", number="x"), call("find_order", number=7), say("Today.")
    )
    pydantic_agent(server, tracing.provider).run_sync("Where is 7?")
    assert [step.status for step in tracing.saved[0].calls] == ["unknown", "invalid", "ok"]


def test_a_failed_run_is_an_error(tracing, server):
    server.script(fail(400, "Bad request"))
    with pytest.raises(Exception, match="Bad request"):
        pydantic_agent(server, tracing.provider).run_sync("Where is 7?")
    (trace,) = tracing.saved
    assert (trace.prompt, trace.outcome) == ("Where is 7?", "error") and "Bad request" in trace.error


def test_concurrent_runs_stay_apart_and_other_traces_are_ignored(tracing):
    together = threading.Barrier(4)

    def run(name):
        tracing.tracer.start_span("health check").end()
        with tracing.tracer.start_as_current_span("agent", attributes=asking(name)):
            together.wait()
            tracing.tracer.start_span("tool", attributes=TOOL | {"gen_ai.tool.name": name}).end()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, "abcd"))
    assert sorted((trace.prompt, trace.tools) for trace in tracing.saved) == [(n, [n]) for n in "abcd"]


def test_a_turn_gets_its_spans_even_under_an_open_span(tracing, monkeypatch):
    turn = Turn("Hi")
    with tracing.tracer.start_as_current_span("job"):
        with monkeypatch.context() as patch:
            patch.setattr(otel, "current_turn", lambda: turn)
            agent = tracing.tracer.start_span("agent", attributes=asking("Hi"))
        tracing.tracer.start_span("tool", set_span_in_context(agent), attributes=TOOL).end()
        agent.end()
        assert [step.name for step in turn.steps] == ["find"]
    assert tracing.saved == []


def test_spans_that_never_end_are_not_held_for_ever(tracing, monkeypatch):
    monkeypatch.setattr(otel, "_HELD_SPANS", 10)
    for _ in range(20):
        root = tracing.tracer.start_span("never ends")
        tracing.tracer.start_span("tool", set_span_in_context(root), attributes=TOOL).end()
    assert len(tracing.saved) == 15
    tracing.provider.shutdown()
    assert [trace.error for trace in tracing.saved] == ["it had not finished"] * 20


def test_flushing_saves_a_finished_run_with_a_leaked_span(tracing):
    with tracing.tracer.start_as_current_span("agent", attributes=asking("Hi")):
        tracing.tracer.start_span("leaked")
    assert tracing.provider.force_flush()
    assert [trace.outcome for trace in tracing.saved] == ["ok"]


def test_a_failure_to_save_never_reaches_the_agent(tracing):
    def save(trace):
        raise OSError(f"no room for {trace.agent}")

    processor = otel.span_processor(save, agent="support")
    assert isinstance(processor, SpanProcessor)
    tracing.provider.add_span_processor(processor)
    with pytest.warns(PepeWarning, match="no room for support"):
        tracing.tracer.start_span("agent", attributes=asking("Hi")).end()


def sdk_loop(tracer, prompt, *, rounds=3, twice=False):
    """An instrumented SDK's spans in a hand-written loop. `twice` adds its own, with no content."""
    messages = [{"role": "user", "content": prompt}]
    for number in range(rounds):
        asked = {"id": f"c{number}", "function": {"name": "find", "arguments": {"n": number}}}
        said = {"role": "assistant", **({"tool_calls": [asked]} if number < 2 else {"content": "Today."})}
        about = {
            "gen_ai.operation.name": "chat",
            "gen_ai.response.id": f"{prompt}{number}",
            "gen_ai.usage.input_tokens": 10,
        }
        span = tracer.start_span("chat", attributes=about | {"gen_ai.input.messages": json.dumps(messages)})
        if twice:
            tracer.start_span("create", attributes=about).end()
        span.set_attribute("gen_ai.output.messages", json.dumps([said]))
        span.end()
        messages += [said, {"role": "tool", "tool_call_id": asked["id"], "content": f"{prompt}{number}"}]


@pytest.fixture
def tracer(ws):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(ws.span_processor())
    return provider.get_tracer("test")


@pytest.mark.parametrize("twice", [False, True])
def test_model_calls_with_no_enclosing_span_are_one_turn(ws, tracer, twice):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda prompt: sdk_loop(tracer, prompt, twice=twice), "abc"))
    traces = map(ws.trace, ws.traces()["id"])
    assert sorted((t.prompt, [call.text for call in t.calls], t.reply, t.tokens_in) for t in traces) == [
        (prompt, [f"{prompt}0", f"{prompt}1"], "Today.", 30) for prompt in "abc"
    ]


def test_a_turn_that_stops_halfway_is_stored_as_far_as_it_got(ws, tracer):
    sdk_loop(tracer, "a", rounds=2)
    (key,) = ws.traces()["id"]
    assert [call.status for call in ws.trace(key).calls] == ["ok", "unanswered"]


@pytest.mark.parametrize("rounds", [2, 3])
def test_a_recording_gets_lone_model_calls_once(ws, tracer, rounds):
    with ws.record("a") as turn:
        sdk_loop(tracer, "a", rounds=rounds, twice=True)
    assert (turn.trace.tools, turn.trace.calls[0].text, turn.trace.tokens_in) == (
        ["find"] * 2,
        "a0",
        rounds * 10,
    )
    assert len(ws.traces()) == 1


@pytest.mark.parametrize("recording", [False, True])
def test_an_sdks_own_trace_inside_a_frameworks_is_the_same_call(ws, tracer, recording):
    about = {"gen_ai.operation.name": "chat", "gen_ai.response.id": "msg_1", "gen_ai.usage.input_tokens": 10}
    with ws.record("Hi") if recording else nullcontext():
        agent = tracer.start_span("agent", attributes=asking("Hi"))  # not made the current span
        model = tracer.start_span("ChatAnthropic", set_span_in_context(agent), attributes=about)
        tracer.start_span("anthropic.messages.create", attributes=about).end()
        model.end()
        agent.end()
    assert ws.traces()[["prompt", "tokens_in"]].values.tolist() == [["Hi", 10]]
