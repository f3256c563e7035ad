import _thread
import json
import os
import socket
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.model_server import call, prompt_of, say
from support.replay import result, run

import pepe_nb as pn

SCRIPT = str(Path(__file__).parents[1] / "support" / "mcp_server.py")


@pytest.fixture(autouse=True)
def obedient(server, monkeypatch):
    """The model makes the call that the prompt names, and replies with its result."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")

    def answer(body):
        name, order = prompt_of(body).split()
        last = body["messages"][-1]
        return say(last["content"]) if last["role"] == "tool" else call(name, order=order)

    server.answer = answer


@pytest.fixture
def log(tmp_path):
    return tmp_path / "mcp.log"


@pytest.fixture
def stdio(server, log):
    def agent(**settings):
        return pn.Agent("a", tools=[pn.Mcp([sys.executable, SCRIPT, log], **settings)], model=server.model())

    return agent


@contextmanager
def over_http(calls, app="streamable_http_app"):
    import uvicorn
    from support.mcp_server import orders

    config = uvicorn.Config(
        getattr(orders(calls.append), app)(), log_config=None, timeout_graceful_shutdown=1
    )
    web = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listening:
        thread = threading.Thread(target=web.run, args=([listening],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}"
        finally:
            web.should_exit = True
            thread.join()


def cases(*prompts):
    return [{"prompt": prompt, "expect": {"tool_called": prompt.split()[0]}} for prompt in prompts]


def calls_of_a_server_that_has_ended(log):
    pid, *calls = log.read_text().splitlines()
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)
    return sorted(calls)


def test_a_command_starts_once_for_a_run_and_stops_with_it(ws, server, stdio, log):
    results = run(
        ws,
        stdio(env={"ORDERS_NOTE": " today"}),
        *cases("status 7", "status 0", "cancel 7"),
        tool_results="live",
    )
    assert results.passed.all() and results.reply[0] == "Order 7 has shipped today."
    assert calls_of_a_server_that_has_ended(log) == ["cancel 7", "status 0", "status 7"]
    failed = ws.trace(results.trace_id[1])
    assert (failed.calls[0].status, failed.tool_kinds) == ("error", {"status": "lookup", "cancel": "action"})
    assert failed.tool_schemas["status"]["description"] == "Where an order is."


@pytest.mark.parametrize(
    ("mode", "ran"),
    [("live", ["cancel 7", "get_refund 7", "status 7"]), ("safe", ["status 7"]), ("recorded", [])],
)
def test_over_http_only_a_read_only_hint_lets_a_tool_run_safely(ws, server, mode, ran):
    with over_http(calls := []) as url:
        agent = pn.Agent("a", tools=[pn.Mcp(url + "/mcp")], model=server.model())
        results = run(ws, agent, *cases("status 7", "get_refund 7", "cancel 7"), tool_results=mode)
    assert sorted(calls) == ran and results.passed[2]


@pytest.mark.slow
def test_the_older_sse_transport(ws, server):
    with over_http([], "sse_app") as url:
        agent = pn.Agent("a", tools=[pn.Mcp(url + "/sse")], model=server.model())
        assert ws.ask("status 7", agent).reply == "Order 7 has shipped."


def test_a_crash_is_an_error_even_where_the_checks_would_pass(ws, stdio):
    results = run(ws, stdio(), *cases("status crash", "status 7"), concurrency=1)
    assert list(results.status) == ["error", "error"] and "out of memory" in results.failures[0][0]


@pytest.mark.slow
def test_a_hang_is_an_error_and_the_server_is_ended(ws, stdio, log):
    (row,) = run(ws, stdio(timeout=12), *cases("status hang")).itertuples()
    assert row.status == "error" and "failed on status: no answer in 12 s" in row.failures[0]
    assert calls_of_a_server_that_has_ended(log) == ["status hang"]


@pytest.mark.slow
def test_an_interrupt_stops_the_server(ws, server, stdio, log):
    server.answer = lambda body: _thread.interrupt_main() or server.closing.wait()
    assert list(run(ws, stdio(), *cases("status 7")).status) == ["cancelled"]
    assert calls_of_a_server_that_has_ended(log) == []


@pytest.mark.parametrize(
    ("command", "why"),
    [
        (["no-such-program-here"], "No such file"),
        (
            [sys.executable, "-c", "import sys; sys.exit('bad key ' + sys.argv[2])", "--token", "t0ps3cr3t"],
            "key",
        ),
    ],
)
def test_a_server_that_does_not_start_makes_errors_that_hold_no_key(ws, server, command, why):
    row = result(ws, pn.Agent("a", tools=[pn.Mcp(command)], model=server.model()), {"tool_not_called": "x"})
    assert row.status == "error" and "did not start" in row.failures[0] and why in row.failures[0]
    assert "t0ps3cr3t" not in row.failures[0] + repr(pn.Mcp(command)) and not server.requests


def test_a_configured_agents_server_is_used_only_when_allowed(ws, server, log):
    with over_http(calls := []) as url:
        ws.home.mkdir(exist_ok=True)
        config = {
            "models": {"m": {"model": "m", "base_url": server.url}},
            "agents": {"a": {"tools": ["mcp__shop__status"]}},
            "mcp": {
                "shop": {"url": url + "/mcp"},
                "unused": {"command": sys.executable, "args": [SCRIPT, str(log)]},
            },
        }
        (ws.home / "config.json").write_text(json.dumps(config))
        with pytest.warns(pn.PepeWarning) as notes:
            assert ws.ask("mcp__shop__status 7").calls[0].status == "unknown"
        allowed = pn.Workspace(ws.home, allow_exec=True).ask("mcp__shop__status 7")
    assert any("allow_exec=True" in str(note.message) for note in notes) and not log.exists()
    assert (calls, list(allowed.tool_schemas)) == (["status 7"], ["mcp__shop__status"])


@pytest.mark.parametrize("given", ["", [], 7, "http://", "python 'server.py"])
def test_what_is_no_command_or_url_is_refused(given):
    with pytest.raises(pn.PepeError, match="takes a command"):
        pn.Mcp(given)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (r"C:\Tools\python.exe D:\new\server.py", [r"C:\Tools\python.exe", r"D:\new\server.py"]),
        (
            r'"C:\Program Files\node.exe" "\\host\my share"',
            [r"C:\Program Files\node.exe", r"\\host\my share"],
        ),
        ("python 'my server.py' --tag=#1", ["python", "my server.py", "--tag=#1"]),
    ],
)
def test_a_command_keeps_its_backslashes(line, words):
    assert pn.Mcp(line).command == words
