import json
from dataclasses import replace
from urllib.parse import quote

import pytest
from support.model_server import Response, call_then_quote, fail, say
from support.replay import result, run

import pepe_nb as pn

MARK = "Zq81xW"
KEY = f"{MARK}/secret+{MARK}"


def stored(ws):
    return b"".join(path.read_bytes() for path in (ws.home / "pepe_nb").iterdir() if path.is_file())


def assert_no_key(ws, results, *others):
    trace = ws.trace(results.trace_id[0])
    shown = [results.to_csv(), json.dumps(trace.to_dict()), trace._repr_html_(), *map(repr, others)]
    assert MARK not in "".join(shown) and MARK.encode() not in stored(ws)


@pytest.mark.parametrize("place", ["api_key", "header", "query", "password"])
@pytest.mark.parametrize(
    "answer",
    [
        fail(401, f"Wrong key {KEY}, or {quote(KEY, safe='')}"),
        Response(json.dumps({"error": "x" * 385 + KEY}).replace("/", "\\/"), 400),
        say(f"Your key is {KEY}"),
    ],
    ids=["in an error", "escaped, where the error is cut", "in the reply"],
)
def test_a_key_that_the_server_repeats_goes_nowhere(ws, server, place, answer):
    model = {
        "api_key": server.model(api_key=KEY),
        "header": server.model(headers={"Proxy-Auth": f"Bearer {KEY}"}),
        "query": pn.Model("m", f"{server.url}?key={quote(KEY, safe='')}"),
        "password": pn.Model("m", server.url.replace("//", f"//me:{quote(KEY, safe='')}@")),
    }[place]
    server.answer = lambda body: answer
    agent = pn.Agent("a", model=model)
    assert_no_key(ws, run(ws, agent, cache=True), model, agent, ws.ask("Q", agent).to_dict())


def test_a_key_that_a_tool_leaks_fails_its_check_but_is_not_stored(ws, server, monkeypatch):
    monkeypatch.setenv("BILLING_TOKEN", KEY)

    @pn.tool(kind="lookup")
    def settings(token: str = KEY):
        return {"token": token}

    server.answer = call_then_quote("settings")
    agent = pn.Agent("a", tools=[settings], model=server.model())
    results = run(ws, agent, {"expect": {"not_contains": "secret+"}}, cache=True)
    assert results.status[0] == "failed" and MARK not in json.dumps(server.requests[0])
    assert_no_key(ws, results)


def test_the_cache_is_off_by_default_and_keyed_on_the_repeat(ws, server):
    agent = pn.Agent("a", model=server.model())
    assert not run(ws, agent).cached.any() and not run(ws, agent, cache=True, repeats=2).cached.any()
    assert list(run(ws, agent, cache=True, repeats=3).cached) == [True, True, False]
    assert not run(ws, agent).cached.any()
    assert len(server.requests) == 5


def test_any_change_but_the_key_misses_the_cache(ws, server):
    agent = pn.Agent("a", "Be brief.", model=server.model(api_key="first-key"))
    run(ws, agent, cache=True)
    changed = [
        replace(agent, system_prompt="Be kind."),
        replace(agent, tools=["list_dir"]),
        replace(agent, temperature=0.3),
        replace(agent, model=pn.Model("n", server.url, name="m")),
        replace(agent, model=pn.Model("m", server.url + "/other")),
        replace(agent, model=server.model(headers={"x-route": "b"})),
    ]
    assert not any(run(ws, other, cache=True).cached[0] for other in changed)
    assert run(ws, replace(agent, model=server.model(api_key="second-key")), cache=True).cached[0]


def test_tools_run_under_the_cache_so_a_broken_one_is_caught(ws, server):
    prices = ["12 euros", "12 euros", "free"]

    @pn.tool(kind="lookup")
    def price():
        return prices.pop(0)

    server.answer = call_then_quote("price")
    agent = pn.Agent("a", tools=[price], model=server.model())
    rows = [result(ws, agent, {"contains": "12"}, cache=True) for _ in range(3)]
    assert [(row.status, row.cached) for row in rows] == [
        ("passed", False),
        ("passed", True),
        ("failed", False),
    ]


def test_a_failure_is_not_cached_and_a_cut_off_answer_stays_an_error(ws, server):
    server.script(fail(400), say("Hel", "length"))
    rows = [
        result(ws, pn.Agent("a", model=server.model()), {"contains": "hel"}, cache=True) for _ in range(3)
    ]
    assert [(row.status, row.cached) for row in rows] == [("error", False), ("error", False), ("error", True)]
