import numpy as np
import pytest
from support.replay import run

import pepe_nb as pn
from pepe_nb.models import openai


@pytest.mark.parametrize(
    ("provider", "variable", "path", "header"),
    [
        ("openai", "OPENAI_BASE_URL", "/v1/chat/completions", "authorization"),
        ("openrouter", "OPENROUTER_BASE_URL", "/v1/chat/completions", "authorization"),
        ("ollama", "OLLAMA_HOST", "/v1/chat/completions", "authorization"),
        ("anthropic", "ANTHROPIC_BASE_URL", "/v1/messages", "x-api-key"),
    ],
)
def test_shorthand_uses_the_providers_variables(ws, server, monkeypatch, provider, variable, path, header):
    address = f"127.0.0.1:{server.server_port}"
    monkeypatch.setenv(
        variable, {"ollama": address, "anthropic": f"http://{address}/"}.get(provider, server.url)
    )
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "the-key\n")
    trace = ws.ask("Q", model=f"{provider}:team/m:7b")
    assert (trace.model, server.requests[0]["model"]) == (f"{provider}:team/m:7b", "team/m:7b")
    assert server.heads[0][0] == path and server.heads[0][1][header].endswith("the-key")


def test_a_model_takes_the_shorthand_with_settings(ws, server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    model = pn.Model("ollama:m", temperature=np.float32(0.5), max_tokens=np.int64(9), options={"seed": 1})
    assert ws.ask("Q", model=model).model == "ollama:m"
    assert {"model": "m", "temperature": 0.5, "max_tokens": 9, "seed": 1}.items() <= server.requests[
        0
    ].items()
    local = pn.Model("local:smollm2-360m", temperature=0.7)
    assert (local.api, local.model, local.temperature) == ("local", "smollm2-360m", 0.7)


def test_nothing_is_sent_that_was_not_asked_for(ws, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-openai")
    ws.ask("Q", pn.Agent("a", model=server.model()))
    assert server.requests == [{"model": "m", "messages": [{"role": "user", "content": "Q"}]}]
    assert "authorization" not in server.heads[0][1]


def test_only_one_token_limit_is_sent_and_custom_headers_win(ws, server):
    options, headers = {"max_completion_tokens": 7}, {"Authorization": "Token t"}
    ws.ask("Q", model=server.model(max_tokens=5, options=options, api_key="k", headers=headers))
    assert "max_tokens" not in server.requests[0] and server.heads[0][1]["authorization"] == "Token t"


def test_azure_keeps_its_query_and_has_its_own_header(ws, server):
    base = server.url.replace("/v1", "/openai/deployments/d/?api-version=2024-10-21")
    ws.ask("Q", model=pn.Model("d", base, api_key="k"))
    path, headers = server.heads[0]
    assert path == "/openai/deployments/d/chat/completions?api-version=2024-10-21"
    assert headers["api-key"] == "k" and "authorization" not in headers


@pytest.mark.parametrize(
    ("base", "key", "url", "header"),
    [
        ("r.openai.azure.com", "k", "r.openai.azure.com/openai/v1/chat/completions", "api-key"),
        ("r.openai.azure.com", "eyJtoken", "r.openai.azure.com/openai/v1/chat/completions", "authorization"),
        (
            "r.openai.azure.com/?api-version=1",
            "k",
            "r.openai.azure.com/openai/deployments/m/chat/completions?api-version=1",
            "api-key",
        ),
        ("vm.cloudapp.azure.com/v1", "k", "vm.cloudapp.azure.com/v1/chat/completions", "authorization"),
        ("example.com/v1/chat/completions", "k", "example.com/v1/chat/completions", "authorization"),
    ],
)
def test_addresses_as_people_paste_them(base, key, url, header):
    found, headers = openai.endpoint(pn.Model("m", f"https://{base}", api_key=key))
    assert (found, list(headers)) == (f"https://{url}", [header])


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"api": "gemini-native"}, "does not speak"),
        ({"base_url": "localhost:8080"}, "needs a base_url"),
        ({"temperature": "hot"}, "temperature must be a number"),
        ({"input_price": float("nan")}, "input_price must be a number"),
        ({"max_tokens": 1.5}, "max_tokens must be a whole number"),
        ({"max_retries": None}, "max_retries must be a whole number"),
        ({"api_key": "sk-“curly”"}, "can't go in a header"),
        ({"headers": {"x": "a\r\nb: c"}}, "can't go in a header"),
    ],
)
def test_bad_settings_are_named(settings, said):
    with pytest.raises(pn.PepeError, match=said) as caught:
        pn.Model("m", **settings)
    assert "curly" not in str(caught.value)


@pytest.mark.parametrize(
    ("model", "said"),
    [("openai:m", "OPENAI_API_KEY"), ("anthropic:m", "ANTHROPIC_API_KEY"), ("gpt", "unknown model 'gpt'")],
)
def test_a_model_that_cannot_work_stops_the_run_before_any_request(ws, server, monkeypatch, model, said):
    monkeypatch.setattr("pepe_nb.models.client.Client.ask", lambda *args, **options: pytest.fail("asked"))
    with pytest.raises(pn.PepeError, match=said):
        run(ws, None, models=[server.model(), model])


def test_with_no_model_the_error_lists_the_ways_to_get_one(ws):
    with pytest.raises(pn.PepeError, match=r"(?s)No model is configured.*local:smollm2.*ollama:"):
        ws.ask("Q")


@pytest.mark.parametrize("tools", ["web_search", ["web_search"], None])
def test_a_providers_tools_are_a_list_of_objects(tools):
    with pytest.raises(pn.PepeError, match="must be a list such as"):
        pn.Model("m", "http://127.0.0.1:1", options={"tools": tools})
