"""In a real kernel, whose own event loop is already running."""

import ast
import os
import time

import pytest
from jupyter_client.manager import start_new_kernel
from support.model_server import prompt_of, say
from support.suites import wait_until, write_suite

SETUP = """
import asyncio, httpx
import pepe_nb as pn
ws = pn.Workspace({home!r})
agent = pn.Agent("a", model=pn.Model("m", base_url={url!r}))
"""


class Kernel:
    def __init__(self, manager, client):
        self.manager, self.client, self.shown = manager, client, []

    def finish(self, request):
        """The cell's value, once it has ended."""
        value = None
        while True:
            message = self.client.get_iopub_msg(timeout=90)
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != request:
                continue
            assert kind != "error", "\n".join(content["traceback"])
            if kind == "execute_result":
                value = ast.literal_eval(content["data"]["text/plain"])
            elif kind in ("display_data", "update_display_data"):
                self.shown.append(content["data"]["text/html"])
            elif kind == "status" and content["execution_state"] == "idle":
                return value

    def run(self, code):
        """After an interrupt the kernel drops requests for a moment, so one is sent until it is taken."""
        while True:
            value = self.finish(request := self.client.execute(code))
            while (reply := self.client.get_shell_msg(timeout=90))["parent_header"]["msg_id"] != request:
                pass
            if reply["content"]["status"] != "aborted":
                return value


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    manager, client = start_new_kernel(env=os.environ | {"IPYTHONDIR": str(folder)}, cwd=folder)
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def kernel(started, ws, server):
    kernel = Kernel(*started)
    kernel.run(SETUP.format(home=str(ws.home), url=server.url))
    return kernel


@pytest.mark.parametrize("call", ["ws.run(", "await ws.arun("])
def test_a_run_shows_progress_and_patches_nothing(kernel, ws, call):
    write_suite(ws, 3)
    assert kernel.run(f"results = {call}'s', agent=agent)\nresults.passed.tolist()") == [True] * 3
    assert "<progress" in kernel.shown[0] and "0 of 3 done" in kernel.shown[0]
    assert "3 of 3 done · 3 passed" in kernel.shown[-1]
    assert kernel.run("hasattr(asyncio, '_nest_patched')") is False


@pytest.mark.parametrize("call", ["ws.run(", "await ws.arun(", "ws.run(loop='notebook', "])
def test_an_interrupt_returns_the_frame_and_requests_stop(kernel, ws, server, call):
    write_suite(ws, 8)
    server.answer = lambda body: say("Hello") if prompt_of(body) < "q3" or server.closing.wait() else None
    cell = kernel.client.execute(
        f"results = {call}suite='s', agent=agent, concurrency=2)\nresults.status.tolist()"
    )
    wait_until(lambda: len(server.requests) == 5)

    kernel.manager.interrupt_kernel()

    assert kernel.finish(cell) == ["passed"] * 3 + ["cancelled"] * 5
    server.closing.set()  # a run that was still going would now carry on
    time.sleep(0.3)
    assert kernel.run("ws.results().status.tolist()") == ["passed"] * 3 + ["cancelled"] * 5
    assert len(server.requests) == 5


def test_the_notebooks_loop_serves_an_agent_that_is_bound_to_it(kernel, ws, server):
    write_suite(ws, 3)
    kernel.run(f"""
client, gate = httpx.AsyncClient(), asyncio.Semaphore(1)
async def bound(prompt):
    async with gate, asyncio.timeout(30):
        response = await client.post("{server.url}/chat/completions", json={{}})
    return response.json()["choices"][0]["message"]["content"]
_ = await asyncio.gather(bound("a"), bound("b"))
""")
    assert kernel.run("ws.run('s', agent=bound, loop='notebook').passed.tolist()") == [True] * 3
    assert kernel.run("ws.ask('Hi', agent=bound, loop='notebook').reply") == "Hello."
    assert kernel.run("await bound('still works')") == "Hello."
    assert 'loop="notebook"' in kernel.run("' '.join(ws.run('s', agent=bound, timeout=2).error.dropna())")


@pytest.mark.parametrize("call", ["ws.run", "await ws.arun"])
def test_one_interrupt_stops_the_cells_later_runs_and_not_the_next_cells(kernel, ws, server, call):
    write_suite(ws, 1)
    server.answer = lambda body: server.closing.wait() and say("Hello")
    run = f"({call}('s', agent=agent)).status[0]"
    cell = kernel.client.execute(f"first = {run}\nsecond = {run}\n[first, second]")
    wait_until(lambda: server.requests)
    kernel.manager.interrupt_kernel()
    assert (kernel.finish(cell), len(server.requests)) == (["cancelled"] * 2, 1)
    server.closing.set()
    assert kernel.run(run) == "passed"


def test_an_interrupt_drops_the_cells_that_are_queued(kernel, ws, server):
    write_suite(ws, 1)
    server.answer = lambda body: server.closing.wait() and say("Hello")
    cell, queued = map(
        kernel.client.execute, ["went_on = False\nkept = ws.run('s', agent=agent)", "went_on = True"]
    )
    wait_until(lambda: server.requests)
    kernel.manager.interrupt_kernel()
    kernel.finish(cell)
    kernel.finish(queued)
    assert kernel.run("[went_on, kept.status[0]]") == [False, "cancelled"]
