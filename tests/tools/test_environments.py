import _thread
import asyncio
import json
import multiprocessing
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager, nullcontext
from contextvars import ContextVar
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.model_server import call, call_then_quote, prompt_of, say
from support.pages import ROOT, examples
from support.replay import result, run
from tools import sqlite_shop as shop

import pepe_nb as pn
from pepe_nb.agents.loading import import_environment

REFUNDED = {"state": {"orders[7].status": "refunded"}}
ANY_REPLY = {"matches": "."}


@pytest.fixture
def database(tmp_path):
    return shop.make(tmp_path / "shop #1.db")


def watched(kind, events, opening=0.0, closing=0.0):
    """It has no `finally`, as many that people write have none."""

    @contextmanager
    def blocking(case):
        time.sleep(opening)
        events.append("opened")
        yield []
        time.sleep(closing)
        events.append("left")

    @asynccontextmanager
    async def awaiting(case):
        await asyncio.sleep(opening)
        events.append("opened")
        task = asyncio.current_task()
        yield []
        await asyncio.sleep(closing)
        events.append("left" if asyncio.current_task() is task else "left in another task")

    return {"sync": blocking, "async": awaiting}[kind]


@pytest.mark.parametrize("kind", ["sync", "async"])
class TestItIsAlwaysLeft:
    def test_once_for_each_try_and_not_each_turn(self, ws, kind):
        def agent(prompt, environment, history):
            environment.append(prompt)
            return " ".join(pn.environment())

        events, case = [], {"prompt": "a", "later_prompts": ["b"], "expect": ANY_REPLY}
        results = run(ws, agent, case, environment=watched(kind, events), repeats=3)
        assert list(results.reply) == ["a b"] * 3
        assert sorted(events) == ["left"] * 3 + ["opened"] * 3

    @pytest.mark.parametrize("agent", [lambda prompt: 1 / 0, lambda prompt: sys.exit(0)])
    def test_after_a_crash(self, ws, kind, agent):
        events = []
        assert result(ws, agent, ANY_REPLY, environment=watched(kind, events)).status == "error"
        assert events == ["opened", "left"]

    def test_after_a_timeout_though_leaving_is_slow(self, ws, kind):
        events, stuck = [], threading.Event()
        environment = watched(kind, events, closing=1.3)
        row = result(ws, lambda prompt: stuck.wait(), ANY_REPLY, environment=environment, timeout=0.5)
        assert "timed out" in row.error and events == ["opened", "left"]
        stuck.set()

    def test_after_an_interrupt(self, ws, kind):
        events, stuck = [], threading.Event()

        def agent(prompt):
            time.sleep(0.3)  # until the caller is waiting
            _thread.interrupt_main()
            stuck.wait()

        row = result(ws, agent, ANY_REPLY, environment=watched(kind, events, closing=0.2))
        assert (row.status, events) == ("cancelled", ["opened", "left"])
        stuck.set()

    def test_after_opening_too_late(self, ws, kind):
        events = []
        row = result(ws, str.upper, ANY_REPLY, environment=watched(kind, events, opening=0.6), timeout=0.2)
        assert "timed out" in row.error and events == {"sync": ["opened", "left"], "async": []}[kind]


def test_a_worker_process_opens_and_leaves_its_own(ws, tmp_path, database):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        case = {"meta": {"folder": str(tmp_path)}}
        row = result(ws, shop.where, ANY_REPLY, case, environment=shop.noting, executor=pool)
        assert row.reply == str(tmp_path) and len(list(tmp_path.glob("left-*"))) == 1
        options = {"environment": pn.Copy(database), "executor": pool}
        assert result(ws, shop.refunding, REFUNDED, {"prompt": "7"}, **options).passed


@contextmanager
def broken_at_the_end(case):
    yield
    raise OSError("still mounted")


def undecorated(case):
    yield


@pytest.mark.parametrize(
    ("environment", "said"),
    [
        (pn.Environment(lambda case: 1 / 0, str), "failed to open: ZeroDivisionError"),
        (pn.Environment(lambda case: sys.exit(3), str), "failed to open: SystemExit"),
        (pn.Environment(undecorated, str), "@contextlib.contextmanager"),
        (pn.Environment(broken_at_the_end, str), "failed to close: OSError: still mounted"),
        (pn.Environment(nullcontext, state=lambda value: 1 / 0), "state could not be read"),
        (nullcontext, "can tell its state"),
        (None, "can tell its state"),
    ],
)
def test_what_goes_wrong_with_it_is_an_error(ws, environment, said):
    row = result(ws, lambda prompt: "Hi", REFUNDED, environment=environment)
    assert row.status == "error" and said in row.error


def test_mistakes_are_refused_before_the_run(ws, tmp_path, database):
    (tmp_path / "orders.csv").write_text("id,status\n" * 20)
    for make, said in [
        (lambda: pn.Copy(tmp_path / "none.db"), "There is no"),
        (lambda: pn.Copy(tmp_path / "orders.csv"), "copy their folder"),
        (lambda: run(ws, str.upper, environment=broken_at_the_end(None)), "a function of the case"),
        (lambda: run(ws, str.upper, environment=database, tool_results="safe"), "Leave one of the two out"),
        (lambda: run(ws, shop.where), "was given none"),
        (pn.environment, "give it a default"),
    ]:
        with pytest.raises(pn.PepeError, match=said):
            make()
    assert pn.environment("real") == "real" and not (tmp_path / "none.db").exists()


def test_tries_at_once_do_not_see_each_other(ws, database):
    together = threading.Barrier(4)

    def agent(prompt):
        with ThreadPoolExecutor() as pool:
            reply = pool.submit(shop.refund, int(prompt)).result()
        together.wait(20)
        return reply

    def only(order):
        return {"state": {"log": [{"line": f"refunded {order}"}]}}

    before, cases = database.read_bytes(), [{"prompt": order, "expect": only(order)} for order in "1278"]
    assert run(ws, agent, *cases, environment=pn.Copy(database), concurrency=4).passed.all()
    assert database.read_bytes() == before


def test_one_object_for_tries_at_once_is_an_error(ws):
    one = {}
    shared = pn.Environment(lambda case: nullcontext(one), state=dict)

    def slow(prompt):
        return time.sleep(0.3) or "Hi"

    assert "concurrency=1" in run(ws, slow, environment=shared, repeats=2).error.dropna().item()
    assert run(ws, slow, environment=shared, repeats=2, concurrency=1).passed.all()


def test_a_connection_and_a_context_variable_reach_the_tools(ws, server):
    variable = ContextVar("db")

    @contextmanager
    def in_memory(case):
        with closing(sqlite3.connect(":memory:")) as db:
            db.executescript(shop.SCHEMA)
            token = variable.set(db)
            yield db
            variable.reset(token)

    def close_order(order: int):
        variable.get().execute("UPDATE orders SET status = 'refunded' WHERE id = ?", [order])
        return "Done."

    server.answer = call_then_quote("close_order", order=7)
    environment = pn.Environment(in_memory, state=lambda db: db)
    for agent in (pn.Agent("a", tools=[close_order], model=server.model()), lambda prompt: close_order(7)):
        assert run(ws, agent, {"expect": REFUNDED}, environment=environment, repeats=3).passed.all()


def test_a_thread_outside_the_try_never_falls_back_on_the_real_thing(ws, database):
    asked, answers = threading.Event(), []

    def worker():
        asked.wait()
        with pytest.raises(pn.PepeError, match="belongs to no try"):
            answers.append(pn.environment("the real one"))

    (thread := threading.Thread(target=worker)).start()
    run(ws, lambda prompt: asked.set() or thread.join() or "Hi", environment=database)
    assert answers == []


@pytest.mark.parametrize("whole_folder", [False, True])
def test_a_database_in_use_is_copied_as_last_committed(ws, tmp_path, whole_folder):
    (folder := tmp_path / "data").mkdir()
    with closing(sqlite3.connect(shop.make(folder / "shop.db"))) as db:
        db.executescript("PRAGMA journal_mode = WAL; UPDATE orders SET status = 'refunded' WHERE id = 7")
        db.execute("DELETE FROM orders")
        before = subprocess.check_output(["cksum", "shop.db", "shop.db-wal"], cwd=folder)
        state = {"[shop.db].orders[7].status": "refunded"} if whole_folder else REFUNDED["state"]
        copy = pn.Copy(folder if whole_folder else folder / "shop.db")
        assert list(result(ws, shop.where, {"state": state}, environment=copy).failures) == []
        assert subprocess.check_output(["cksum", "shop.db", "shop.db-wal"], cwd=folder) == before
    run(ws, shop.where, environment=copy)
    assert [path.name for path in folder.iterdir()] == ["shop.db"]


def test_the_built_in_tools_work_in_a_copied_folder(ws, server, tmp_path):
    (folder := tmp_path / "site").mkdir()
    (folder / "a.txt").write_text("one\ntwo\n")
    (folder / ".git").write_text("gitdir: elsewhere")
    agent = pn.Agent("a", tools=["write_file", "list_dir"], model=server.model())
    written = {
        "name": "write_file",
        "args": {"path": "a.txt", "content": "one\n2\n"},
        "result": "Saved a.txt",
    }

    def row(path, content):
        server.script(call("write_file", path=path, content=content), call("list_dir"), say("Done."))
        return result(ws, agent, {"state": "recorded"}, {"tool_results": [written]}, environment=folder)

    same = row(str(folder / "a.txt"), "one\n2\n")
    assert same.passed and ws.trace(same.trace_id).calls[1].text == "a.txt"
    assert list(row("a.txt", "one\nII\n").failures) == ['a.txt, line 2, was "II\\n", expected "2\\n"']
    assert (folder / "a.txt").read_text() == "one\ntwo\n"


@pytest.mark.parametrize("argument", ["{environment}", "--db={original}"])
def test_each_try_has_its_own_server_on_its_copy(ws, server, database, argument):
    def answer(body):
        last = body["messages"][-1]
        return say("Done.") if last["role"] == "tool" else call("pay_back", order=int(prompt_of(body)))

    server.answer, before = answer, database.read_bytes()
    mcp = pn.Mcp([sys.executable, shop.__file__, argument.replace("{original}", str(database))])
    cases = [{"prompt": order, "expect": REFUNDED} for order in "78"]
    results = run(ws, pn.Agent("a", tools=[mcp], model=server.model()), *cases, environment=database)
    assert list(results.status) == ["passed", "failed"] and database.read_bytes() == before


def test_the_command_line_names_a_path_or_a_variable(database, monkeypatch):
    monkeypatch.chdir(database.parent)
    assert import_environment(database.name).source == database
    assert import_environment("tools.sqlite_shop:noting").open is shop.noting
    with pytest.raises(pn.PepeError, match=r"unknown environment 'notng'.*noting"):
        import_environment("tools.sqlite_shop:notng")


def test_the_manuals_recipes(tmp_path, monkeypatch):
    orders = {}

    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            orders.update(
                {"7": "open", "8": "open"} if self.path == "/reset" else {self.path[8]: "cancelled"}
            )
            self.do_GET()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(orders).encode())

        def log_message(self, *details):
            pass

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    page = {"__name__": "page"}
    exec("\n".join(examples(ROOT / "docs" / "reference" / "environments.md", "python")), page)
    assert (tmp_path / "repo" / "VERSION").read_text() == "1.0"

    async def agent(prompt):
        return await page["cancel"](int(prompt))

    recorded = {"tool_results": [{"name": "cancel", "args": {"order": 7}, "result": "ok"}]}
    cases = [{"prompt": order, "expect": {"state": "recorded"}} | recorded for order in "878"]
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        staging = page["staging"](f"http://127.0.0.1:{service.server_port}")
        listed = pn.FunctionAgent(agent, [page["cancel"]])
        results = run(page["ws"], listed, *cases, environment=staging, concurrency=1)
        service.shutdown()
    assert list(results.status) == ["failed", "passed", "failed"]
