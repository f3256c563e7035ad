"""Real processes: Ctrl-C, kill -9, a shared home and a full disk."""

import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest
from support.model_server import prompt_of, say
from support.suites import plain_agent, wait_until, write_suite

SCRIPT = """
import json, sys
import pepe_nb as pn
home, url, setup = sys.argv[1:]
agent = pn.Agent("a", model=pn.Model("m", base_url=url, max_retries=0))
ws = pn.Workspace(home)
ws.runs()
exec(setup)
try:
    print(json.dumps(ws.run("s", agent=agent, concurrency=2).status.tolist()))
except pn.PepeError as error:
    sys.exit(f"refused: {error}")
"""


@contextmanager
def running(ws, server, setup=""):
    command = [sys.executable, "-c", SCRIPT, str(ws.home), server.url, setup]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def stalls_after_three(ws, server):
    write_suite(ws, 8)
    server.answer = lambda body: say("Hello") if prompt_of(body) < "q3" else server.closing.wait() and None


@pytest.mark.usefixtures("stalls_after_three")
@pytest.mark.slow
def test_ctrl_c_returns_the_frame_and_requests_stop(ws, server):
    with running(ws, server) as process:
        wait_until(lambda: len(server.requests) == 5)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=60)
    assert json.loads(out) == ["passed"] * 3 + ["cancelled"] * 5
    assert "5 of 8 results are cancelled" in err and "Traceback" not in err
    assert len(server.requests) == 5


@pytest.mark.usefixtures("stalls_after_three")
@pytest.mark.slow
def test_a_killed_run_loses_nothing_and_resumes(ws, server):
    with running(ws, server):
        wait_until(lambda: len(server.requests) == 5)
    killed = ws.results()
    assert killed.status.tolist() == ["passed"] * 3 + ["cancelled"] * 5
    assert ws.trace(killed.trace_id[0]).reply == "Hello"

    server.answer = lambda body: say("Hello")
    assert ws.run(agent=plain_agent(server), resume=killed.run_id[0]).passed.all()
    assert sorted(map(prompt_of, server.requests[5:])) == ["q3", "q4", "q5", "q6", "q7"]


@pytest.mark.slow
def test_several_processes_share_a_new_home(ws, server):
    write_suite(ws, 40)
    with running(ws, server) as one, running(ws, server) as two:
        wait_until(lambda: server.requests)
        assert ws.run("s", agent=plain_agent(server)).passed.all()
        assert [json.loads(process.communicate()[0]) for process in (one, two)] == [["passed"] * 40] * 2
    assert ws.runs().passed.tolist() == [40] * 3
    assert len(ws.traces(source="eval")) == 120


@pytest.mark.slow
def test_a_full_disk_is_a_clear_error_and_the_store_stays_whole(ws, server):
    write_suite(ws, 60)
    server.answer = lambda body: say("Hello " * 2000)
    fill_up = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))"
    with running(ws, server, fill_up) as process:
        _, err = process.communicate()

    assert err.startswith("refused:") and "disk may be full" in err and "resume=" in err
    with closing(sqlite3.connect(ws.home / "pepe_nb" / "store.db")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    stored = ws.results()
    assert 0 < stored.passed.sum() == len(ws.traces(source="eval")) < 60
    assert len(server.requests) <= stored.passed.sum() + 4
    assert ws.run(agent=plain_agent(server), resume=stored.run_id[0]).passed.all()
