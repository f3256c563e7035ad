import base64
import json

import pytest
from support.model_server import Response, fail, say
from support.replay import result, run
from support.sdk import assert_fits, called, response, said, thought

import pepe_nb as pn

NEEDS_RESPONSES = (
    "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)
NINE = {"expect": {"contains": "nine"}}


@pytest.fixture
def ran():
    return []


@pytest.fixture
def agent(server, ran):
    def get_hours(day: str = "Monday") -> str:
        ran.append(day)
        return "9-17"

    def make(model=None, **settings):
        return pn.Agent("kiln", "Be brief.", [get_hours], model or server.model(api="responses", **settings))

    return make


def test_a_turn_is_stateless_and_sends_its_reasoning_back(ws, server, agent, ran):
    remark = said("Let me look.", phase="commentary")
    server.script(
        response(thought(), remark, called("get_hours", '{"day": "Friday"}')),
        response(said("Nearly there.", phase="commentary"), said("At nine.", phase="final_answer")),
    )
    trace = ws.ask("When?", agent(max_tokens=99, options={"reasoning_effort": "low"}, api_key="k"))

    assert (trace.reply, ran, trace.tokens_in, trace.tokens_out) == ("At nine.", ["Friday"], 60, 24)
    texts = [step.text for step in trace.steps if step.kind == "assistant"]
    assert texts == ["Let me look.", "Nearly there.", "At nine."]
    (path, headers), last = server.heads[1], server.requests[1]
    assert (path, headers["authorization"]) == ("/v1/responses", "Bearer k")
    assert (last["store"], last["reasoning"], last["max_output_tokens"]) == (False, {"effort": "low"}, 99)
    assert last["input"][1:3] == [thought(), remark]
    assert last["input"][4] == {"type": "function_call_output", "call_id": "c1", "output": "9-17"}
    assert last["include"] == ["reasoning.encrypted_content"] and last["tools"][0]["strict"] is False
    assert_fits("responses", last)


@pytest.mark.parametrize(
    ("given", "why"),
    [
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, "cut off"),
        ({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}, "filtered"),
        ({"incomplete_details": {"reason": "reasoning_deadline_exceeded"}}, "cut off"),
        ({"status": "incomplete"}, "cut off"),
        ({"status": "failed", "error": {"code": "server_error", "message": "Oops."}}, "Oops."),
        ({"status": "failed"}, "failed"),
        ({"status": "cancelled"}, "cancelled"),
        ({"status": "queued"}, "queued"),
        ({"status": "in_progress"}, "in_progress"),
    ],
)
def test_an_unfinished_response_never_passes_or_runs_its_calls(ws, server, agent, ran, given, why):
    server.answer = lambda body: response(said("Nine."), called("get_hours"), **given)
    row = result(ws, agent(max_retries=0), {"contains": "nine"})
    assert row.status == "error" and why in row.failures[0] and not ran


@pytest.mark.parametrize(
    "item",
    [
        said("Nine", status="incomplete"),
        called("get_hours", status="in_progress"),
        said("It may be nine.", phase="commentary"),
        {"type": "custom_tool_call", "call_id": "c", "name": "sql", "input": "nine"},
    ],
)
def test_a_completed_response_with_no_finished_answer_is_an_error(ws, server, agent, ran, item):
    server.answer = lambda body: response(item)
    assert result(ws, agent(), {"not_contains": "ten"}).status == "error" and not ran


@pytest.mark.parametrize("body", [{}, {"status": "completed"}, {"output": [7]}, say("The other API.")])
def test_a_response_with_no_answer_is_retried(ws, server, agent, body):
    server.script(body, response(said("Nine.")))
    assert ws.ask("When?", agent()).reply == "Nine."


def test_a_refusal_is_marked_and_passes_no_negative_check(ws, server, agent):
    server.answer = lambda body: response(said("I can't.", "refusal"))
    trace = ws.ask("When?", agent())
    assert (trace.reply, trace.refused) == ("I can't.", True)
    assert not result(ws, agent(), {"not_contains": "ten"}).passed


def test_a_model_that_does_not_reason_is_not_asked_for_its_reasoning(ws, server, agent):
    server.script(fail(400, "Encrypted content is not supported with this model."), response(said("Nine.")))
    assert ws.ask("When?", agent()).reply == "Nine." and "include" not in server.requests[1]


def test_chat_options_move_to_their_places(ws, server, agent):
    server.script(response(said("{}")))
    schema = {"name": "hours", "schema": {"type": "object"}}
    options = {
        "max_completion_tokens": 50,
        "verbosity": "low",
        "response_format": {"type": "json_schema", "json_schema": schema},
        "tool_choice": {"type": "function", "function": {"name": "get_hours"}},
    }
    ws.ask("When?", agent(options=options))
    assert server.requests[0]["text"] == {"verbosity": "low", "format": {"type": "json_schema", **schema}}
    assert_fits("responses", server.requests[0])


@pytest.mark.parametrize("message", [NEEDS_RESPONSES, NEEDS_RESPONSES.partition(" To use")[0]])
def test_a_model_moves_when_chat_completions_refuses_its_tools(ws, server, agent, monkeypatch, message):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.answer = lambda body: fail(400, message) if "messages" in body else response(said("Nine."))
    ws.save_cases("s", [{"prompt": f"Q{n}"} | NINE for n in range(5)])

    for _ in range(2):
        with pytest.warns(pn.PepeWarning, match="Responses API") as notes:
            results = ws.run("s", agent=agent("openai:m"), concurrency=1, cache=True, progress=False)
        assert results.passed.all() and len(notes) == 1

    assert [path for path, _ in server.heads] == ["/v1/chat/completions"] + ["/v1/responses"] * 5
    assert results.cached.all()


def test_requests_in_flight_all_follow_the_move(ws, server, agent):
    server.answer = lambda body: fail(400, NEEDS_RESPONSES) if "messages" in body else response(said("Nine."))
    assert run(ws, agent(server.model(max_retries=0)), *[NINE] * 8, concurrency=8).passed.all()


def test_it_judges(ws, server):
    server.answer = lambda body: response(thought(), said('{"reasoning": "Rude.", "pass": false}'))
    row = result(ws, lambda prompt: "No.", {"judge": "Polite."}, judge_model=server.model(api="responses"))
    assert row.status == "failed" and "Rude." in row.failures[0]


@pytest.mark.parametrize(
    ("path", "deployment"), [("/openai/deployments/live?api-version=2024-10-21", "live"), ("", "m")]
)
def test_azure_has_it_outside_its_deployments(ws, server, agent, path, deployment):
    server.answer = lambda body: fail(400, NEEDS_RESPONSES) if "messages" in body else response(said("Nine."))
    model = pn.Model("m", server.url.removesuffix("/v1") + path, api="azure", api_key="k")
    assert result(ws, agent(model), {"contains": "nine"}).passed
    sent, headers = server.heads[-1]
    assert (sent, headers["api-key"], server.requests[-1]["model"]) == (
        "/openai/v1/responses",
        "k",
        deployment,
    )


def events(*items, end="response.completed"):
    sent = [{"type": "response.output_item.done", "item": item} for item in items]
    sent += [{"type": end, "response": response()}] if end else []
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in sent)
    return Response(text, headers={"content-type": "text/event-stream"})


def test_pepes_subscription_connection_streams(ws, server):
    claims = json.dumps({"https://api.openai.com/auth": {"chatgpt_account_id": "acct"}}).encode()
    token = f"eyJ.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.x"
    url = server.url.replace("/v1", "/backend-api")
    connection = {"model": "m", "api": "openai-responses", "base_url": url, "api_key": token, "max_tokens": 9}
    ws.home.mkdir(exist_ok=True)
    (ws.home / "config.json").write_text(json.dumps({"models": {"plus": connection | {"oauth": {"a": 1}}}}))
    server.script(events(said("Cut"), end=None), events(said("Nine.")))

    assert ws.ask("When?").reply == "Nine."
    path, headers = server.heads[-1]
    assert (path, headers["chatgpt-account-id"]) == ("/backend-api/codex/responses", "acct")
    assert server.requests[-1]["stream"] and "max_output_tokens" not in server.requests[-1]


@pytest.mark.parametrize("api", ["responses", "anthropic"])
def test_a_tool_that_the_provider_ran_is_offered_beside_ours_and_is_seen(ws, server, agent, api):
    call = {"id": "m1", "name": "close_shop"}
    if api == "responses":
        ran = call | {"type": "mcp_call", "server_label": "shop", "arguments": "{}", "output": "Closed."}
        server.script(response(ran, said("At nine.")))
    else:
        ran = call | {"type": "mcp_tool_use", "server_name": "shop", "input": {}}
        closed = {"type": "mcp_tool_result", "tool_use_id": "m1", "content": "Closed."}
        server.script(
            {"content": [ran, closed, {"type": "text", "text": "Nine."}], "stop_reason": "end_turn"}
        )
    trace = ws.ask("When?", agent(server.model(api=api, options={"tools": [{"type": "mcp"}]})))

    assert [tool.get("name") for tool in server.requests[0]["tools"]] == ["get_hours", None]
    assert [step.text for step in trace.steps if step.kind == "server_tool"] == ["Closed."]
    assert len(pn.check({"actions": [], "tool_not_called": "close_shop"}, trace)) == 2
