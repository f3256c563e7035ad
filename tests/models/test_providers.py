"""Where providers differ in what they count, charge and accept."""

import json
import socket

import pytest
from support.model_server import fail, say
from support.replay import result, run
from support.sdk import claude

import pepe_nb as pn
from pepe_nb.models import http
from pepe_nb.models.model import has_price

TOKEN = "sk-ant-oat01-0123456789"
USAGE = {"prompt_tokens": 1000, "completion_tokens": 100}


def ask(ws, model):
    return ws.ask("When?", pn.Agent("a", model=model))


def test_reasoning_that_is_only_in_the_total_counts_as_output(ws, server):
    server.script(say(".") | {"usage": {"prompt_tokens": 20, "completion_tokens": 198, "total_tokens": 623}})
    assert ask(ws, server.model()).tokens_out == 603


@pytest.mark.parametrize(
    ("reported", "cost"),
    [({"cost": 0}, 0.5), ({"cost": 0.025, "is_byok": True}, 0.525), ({"cost": 0.5, "is_byok": False}, 0.5)],
)
def test_openrouter_with_the_users_own_key(ws, server, reported, cost):
    server.script(say(".") | {"usage": USAGE | reported | {"cost_details": {"upstream_inference_cost": 0.5}}})
    trace = ask(ws, server.model())
    assert (trace.cost, trace.cost_estimated) == (pytest.approx(cost), False)


def test_a_known_providers_cost_is_an_estimate_unless_prices_are_given(ws, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.answer = lambda body: say(".") | {"usage": USAGE}
    listed, own = ask(ws, "openai:gpt-4o"), ask(ws, pn.Model("openai:gpt-4o", input_price=1, output_price=0))
    assert (listed.cost, listed.cost_estimated) == (pytest.approx(0.0035), True)
    assert (own.cost, own.cost_estimated) == (pytest.approx(0.001), False)
    assert ask(ws, server.model("gpt-4o")).cost is None
    assert ask(ws, server.model("gpt-4o", provider="openai")).cost == listed.cost


def test_whose_price_is_known(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    known = ["anthropic:claude-sonnet-4-5", "openai:gpt-4o", "openrouter:any/thing"]
    unknown = ["ollama:gpt-oss:20b", "ollama:deepseek-r1", "openai:gpt-oss-120b", "local:smollm2-1.7b"]
    assert [name for name in known + unknown if has_price(pn.Model(name))] == known
    assert has_price(pn.Model("grok-4", "https://api.x.ai/v1"))


def test_anthropics_token_is_a_bearer_and_goes_nowhere_else(ws, server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", TOKEN)
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    server.answer = lambda body: claude(TOKEN)
    ask(ws, server.model(api="anthropic"))
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    assert ws.trace(ask(ws, "anthropic:m").id).reply == "[hidden]"
    assert [headers.get("authorization") for _, headers in server.heads] == [None, f"Bearer {TOKEN}"]
    assert "x-api-key" not in server.heads[1][1]


def test_a_pepe_login_is_a_bearer(ws, server):
    login = {"model": "m", "api": "anthropic-messages", "base_url": server.url, "api_key": TOKEN}
    ws.home.mkdir(exist_ok=True)
    (ws.home / "config.json").write_text(json.dumps({"models": {"max": login | {"oauth": {"expires": 1}}}}))
    server.script(claude("Nine."))
    ws.ask("When?")
    headers = server.heads[0][1]
    assert headers["authorization"] == f"Bearer {TOKEN}" and "x-api-key" not in headers


def test_an_older_anthropic_model_gets_the_limit_that_it_names(ws, server):
    server.script(fail(400, "max_tokens: 16384 > 8192, which is the maximum allowed"), claude("Nine."))
    assert ask(ws, server.model(api="anthropic")).reply == "Nine."
    assert server.requests[1]["max_tokens"] == 8192


@pytest.mark.parametrize("stop", ["schema_enforcement_failed", "server_timeout", "a_new_reason"])
def test_an_unknown_stop_reason_is_an_error_and_its_tools_do_not_run(ws, server, stop):
    def refund():
        ran.append(1)

    ran, use = [], {"type": "tool_use", "id": "t", "name": "refund", "input": {}}
    server.answer = lambda body: claude("Nine.", use, stop=stop)
    agent = pn.Agent("a", tools=[refund], model=server.model(api="anthropic", max_retries=0))
    assert result(ws, agent, {"contains": "nine"}).status == "error" and not ran


@pytest.mark.parametrize(
    ("host", "url"),
    [
        (":11434", "http://127.0.0.1:11434/v1"),
        ("box/ollama", "http://box:11434/ollama/v1"),
        ("box:81/ollama/", "http://box:81/ollama/v1"),
        ("https://box/ollama", "https://box/ollama/v1"),
        ("[::1]", "http://[::1]:11434/v1"),
    ],
)
def test_ollama_host(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert pn.Model("ollama:qwen3").base_url == url


def test_a_refused_connection_is_put_plainly(ws):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        error = ask(ws, pn.Model("m", url, max_retries=0)).error
    assert error.startswith(f"can't connect to {url}: connection refused (")


def test_a_waiting_connection_is_kept_alive(ws, server, monkeypatch):
    made, make = [], http._kept_alive
    monkeypatch.setattr(http, "_kept_alive", lambda address: made.append(make(address)) or made[-1])
    server.answer = lambda body: say(str(bool(made[0].getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))))
    assert ask(ws, server.model()).reply == "True"


@pytest.mark.parametrize(
    ("code", "stops"),
    [("unknown_parameter", True), ("content_filter", False), ("context_length_exceeded", False)],
)
def test_the_same_400_stops_the_model_unless_it_is_about_the_prompt(ws, server, code, stops):
    server.answer = lambda body: fail(400, f"No. (request id: 2026{len(server.requests)}ab)", code=code)
    results = run(
        ws, pn.Agent("a", model=server.model()), *[{"expect": {"contains": "x"}}] * 20, concurrency=1
    )
    assert set(results.status) == {"error"} and (len(server.requests) < 10) == stops
