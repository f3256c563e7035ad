import json
import time
from pathlib import Path

import pytest
from support.model_server import Response, call, say
from support.replay import result

import pepe_nb as pn

CASES = json.loads((Path(__file__).parents[1] / "data" / "wire_cases.json").read_bytes())
USAGE = {"input_tokens": 10, "output_tokens": 2}


@pytest.fixture
def runs():
    return []


@pytest.fixture
def agent(server, runs):
    def read_file(path: str) -> str:
        runs.append({"path": path})
        return {"notes.txt": "Opens at nine.", "hours.txt": "9-17"}[path]

    return lambda **settings: pn.Agent("kiln", "Be brief.", [read_file], server.model(**settings))


def claude(*blocks, stop="end_turn", usage=USAGE):
    blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
    return {"type": "message", "role": "assistant", "content": blocks, "stop_reason": stop, "usage": usage}


def with_arguments(arguments, id="a"):
    function = {"name": "read_file", "arguments": arguments}
    return say(None, "tool_calls", tool_calls=[{"id": id, "type": "function", "function": function}])


def assert_sendable(request):
    """Each echoed call has an id of its own, valid arguments and one result, and no text block is empty."""
    asked, answered = [], []
    for message in request["messages"]:
        for echoed in message.get("tool_calls", []):
            asked.append(echoed["id"])
            assert isinstance(json.loads(echoed["function"]["arguments"], parse_constant=pytest.fail), dict)
        answered += [message["tool_call_id"]] if message["role"] == "tool" else []
        for block in message["content"] if isinstance(message["content"], list) else []:
            asked += [block["id"]] if block["type"] == "tool_use" else []
            answered += [block["tool_use_id"]] if block["type"] == "tool_result" else []
            assert block["type"] != "text" or block["text"].strip()
    assert all(asked) and len(set(asked)) == len(asked)
    assert answered == asked


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_wire_case(ws, server, agent, runs, case):
    responses = iter(Response(r["body"], r["status"], r["headers"]) for r in case["responses"])
    arrivals, expected = [], case["expected"]
    server.answer = lambda body: arrivals.append(time.monotonic()) or next(responses)

    trace = ws.ask("When?", agent(api=case["api"], **case.get("given", {})))

    assert (trace.tools, trace.reply, trace.outcome) == tuple(
        expected[k] for k in ("tools", "reply", "outcome")
    )
    assert (runs, len(server.requests)) == (expected["tool_runs"], expected["requests"])
    assert expected.get("error_contains", "") in (trace.error or "")
    assert expected.get("min_wait_s", 0) <= arrivals[-1] - arrivals[0] <= expected.get("max_wait_s", 60)
    last = server.requests[-1]
    assert all(text in json.dumps(last) for text in expected.get("last_request_contains", []))
    assert expected.get("last_request_has", {}).items() <= last.items()
    assert not last.keys() & set(expected.get("last_request_lacks", []))
    if "total_tokens" in expected:
        assert (trace.tokens_in, trace.tokens_out) == (None, None)
    if "echoed_content" in expected:
        assert last["messages"][2]["content"] == expected["echoed_content"]
    for request in server.requests:
        assert_sendable(request)


@pytest.mark.parametrize("id", ["same", None, 7, " "])
def test_ids_reused_across_rounds_are_made_distinct(ws, server, agent, runs, id):
    asking = with_arguments('{"path": "notes.txt"}', id)
    asking["choices"][0]["message"]["tool_calls"] *= 2
    server.script(asking, asking, say("Nine."))
    assert ws.ask("When?", agent()).reply == "Nine."
    assert len(runs) == 4
    assert_sendable(server.requests[-1])


@pytest.mark.parametrize(
    "arguments", [None, "", "null", "[1]", '"notes.txt"', '{"path": "no', '{"path": NaN}', "{'path': 'a'}", 3]
)
def test_unusable_arguments_never_reach_the_tool_or_count_as_a_call(ws, server, agent, runs, arguments):
    server.script(with_arguments(arguments), say("Nine."))
    row = result(ws, agent(), {"tool_called": "read_file"})
    assert list(row.failures) == ["tool read_file was not called (its arguments were not valid)"]
    assert runs == []
    assert_sendable(server.requests[-1])


def test_arguments_encoded_twice_and_the_older_function_call(ws, server, agent, runs):
    older = say(
        None, "function_call", function_call={"name": "read_file", "arguments": {"path": "hours.txt"}}
    )
    server.script(with_arguments(json.dumps('{"path": "notes.txt"}')), older, say("Nine."))
    ws.ask("When?", agent())
    assert runs == [{"path": "notes.txt"}, {"path": "hours.txt"}]
    assert_sendable(server.requests[-1])


@pytest.mark.parametrize(
    ("content", "reply"),
    [
        ("<think>a\nb</think>\n\nNine.", "Nine."),
        ("<thought>a</thought>Nine.", "Nine."),
        ("opened by the template\n</think>\n\nNine.", "Nine."),
        ("<think>never closed", ""),
        ([{"type": "text", "text": "hm", "thought": True}, "Ni", {"type": "text", "text": "ne."}], "Nine."),
        ("The secret is 7; `</think>` ends a thought.", None),
        ("Write </think> after <think> in a template.", None),
    ],
)
def test_only_reasoning_is_kept_out_of_the_reply(ws, server, agent, content, reply):
    server.script(say(content))
    assert ws.ask("When?", agent()).reply == (content if reply is None else reply)


@pytest.mark.parametrize("field", ["reasoning", "reasoning_details", "thinking_blocks"])
def test_reasoning_is_echoed(ws, server, agent, field):
    asking = call("read_file", path="notes.txt")
    asking["choices"][0]["message"][field] = [{"signature": "c2ln"}]
    server.script(asking, say("Nine."))
    assert ws.ask("When?", agent()).reply == "Nine."
    assert server.requests[1]["messages"][2][field] == [{"signature": "c2ln"}]


@pytest.mark.parametrize(
    ("finish", "native", "why"),
    [
        ("length", None, "cut off"),
        ("MAX_TOKENS", None, "cut off"),
        ("model_context_window_exceeded", None, "cut off"),
        ("stop", "max_output_tokens", "cut off"),
        ("content_filter: PROHIBITED_CONTENT", None, "filter"),
        ("guardrail_intervened", None, "filter"),
        ("sensitive", None, "filter"),
        ("error", None, "finish reason"),
        ("network_error", None, "finish reason"),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", None, "finish reason"),
    ],
)
def test_an_unfinished_answer_never_passes(ws, server, agent, finish, native, why):
    answer = say("Nine", finish)
    answer["choices"][0]["native_finish_reason"] = native
    server.answer = lambda body: answer
    row = result(ws, agent(max_retries=1), {"contains": "nine"})
    assert row.status == "error" and why in row.failures[0]


@pytest.mark.parametrize("finish", ["stop", "eos", "end_turn", "STOP", None])
def test_ordinary_finish_reasons_pass(ws, server, agent, finish):
    server.script(say("Nine", finish))
    assert ws.ask("When?", agent()).outcome == "ok"


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("openai", "<html>Sign in</html>"),
        ("openai", '{"choices": [{"mess'),
        ("openai", {"choices": [None]}),
        ("openai", {"choices": [{"finish_reason": "stop"}]}),
        ("openai", say(None, None)),
        ("openai", say("x", tool_calls="read_file")),
        ("anthropic", claude(stop=None)),
        ("anthropic", {"content": [7], "stop_reason": "end_turn"}),
        ("anthropic", say("the other API's shape")),
    ],
)
def test_a_response_with_no_answer_is_retried_and_then_an_error(ws, server, agent, api, body):
    server.answer = lambda request: body
    trace = ws.ask("When?", agent(api=api, max_retries=1))
    assert "the model's response has" in trace.error
    assert len(server.requests) == 2


def test_a_refusal_is_the_reply(ws, server, agent):
    server.script(say(None, refusal="I can't."))
    trace = ws.ask("When?", agent())
    assert (trace.reply, trace.refused) == ("I can't.", True)


@pytest.mark.parametrize(
    "usage", [{}, "n/a", {"prompt_tokens": 0, "completion_tokens": 0}, {"total_tokens": 9}]
)
def test_usage_missing_from_one_call_leaves_the_total_unknown(ws, server, agent, usage):
    server.script(call("read_file", path="notes.txt"), say("Nine.") | {"usage": usage})
    trace = ws.ask("When?", agent(input_price=1, output_price=1))
    assert (trace.outcome, trace.tokens_in, trace.tokens_out, trace.cost) == ("ok", None, None, None)


def test_cost_counts_cached_tokens_at_their_own_price(ws, server, agent):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}}
    server.answer = lambda body: say("Nine.") | {"usage": usage}
    priced = agent(input_price=2, output_price=10, cached_input_price=0.5)
    assert ws.ask("When?", priced).cost == pytest.approx((600 * 2 + 400 * 0.5 + 100 * 10) / 1e6)
    assert ws.ask("When?", agent()).cost is None
    usage["cost"] = 0.25
    assert ws.ask("When?", agent()).cost == 0.25


def test_anthropic_request_and_usage(ws, server, agent):
    uses = [
        {"type": "tool_use", "id": "t", "name": "read_file", "input": {"path": p}} for p in ("notes.txt", "x")
    ]
    cached = USAGE | {"cache_read_input_tokens": 100, "cache_creation_input_tokens": 1000}
    server.script(claude(*uses, stop="tool_use", usage=cached), claude("Nine."))

    trace = ws.ask("When?", agent(api="anthropic", api_key="k"))

    (path, headers), request = server.heads[1], server.requests[1]
    assert (path, headers["x-api-key"], headers["anthropic-version"]) == ("/v1/messages", "k", "2023-06-01")
    assert "authorization" not in headers and "temperature" not in request
    assert (request["system"], request["max_tokens"]) == ("Be brief.", 16_384)
    assert request["tools"][0]["input_schema"]["required"] == ["path"]
    assert [m["role"] for m in request["messages"]] == ["user", "assistant", "user"]
    assert [block.get("is_error") for block in request["messages"][2]["content"]] == [None, True]
    assert (trace.tokens_in, trace.tokens_out) == (1120, 4)
    assert_sendable(request)


def test_anthropic_paused_turn_is_continued(ws, server, agent):
    server.script(claude("It opens ", stop="pause_turn"), claude("at nine."))
    assert ws.ask("When?", agent(api="anthropic")).reply == "It opens at nine."
    assert server.requests[1]["messages"][-1]["content"] == [{"type": "text", "text": "It opens "}]


@pytest.mark.parametrize("stop", ["max_tokens", "model_context_window_exceeded", "refusal", "pause_turn"])
def test_anthropic_unfinished_answers_never_pass(ws, server, agent, stop):
    server.answer = lambda body: claude("Nine", stop=stop)
    assert result(ws, agent(api="anthropic"), {"contains": "nine"}).status == "error"


def test_surrogates_and_nul_survive_the_round_trip(ws, server, agent):
    server.script(call("read_file", path="\ud83d\x00"), say("a\ud83d\x00b"))
    trace = ws.ask("When\udc00?", agent())
    assert ws.trace(trace.id).reply == "a\ufffd\x00b"
