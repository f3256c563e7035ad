import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pandas as pd
import pytest
from support.model_server import call_then_quote
from support.suites import plain_agent, write_suite
from support.worker_agents import dies_once, greeter, where

import pepe_nb as pn

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning", "ignore:.*fork.*:DeprecationWarning")
VARYING = ["run_id", "at", "seconds", "trace_id", "reply"]


def pool(method="spawn", workers=2):
    return ProcessPoolExecutor(workers, mp_context=multiprocessing.get_context(method))


@pytest.fixture(scope="module")
def dask():
    from distributed import Client, LocalCluster

    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        yield client.get_executor()


def assert_same_as_here(ws, server, executor):
    server.answer = call_then_quote("where")
    write_suite(ws, 2, {"tool_called": ["where"], "contains": ["hello"]})
    for agent in (greeter, plain_agent(server, where)):
        here = ws.run("s", agent=agent, repeats=2)
        there = ws.run("s", agent=agent, repeats=2, executor=executor)
        assert there.passed.all()
        assert f"Hello from {os.getpid()}" not in set(there.reply)
        assert there.trace_id.nunique() == 4
        pd.testing.assert_frame_equal(there.drop(columns=VARYING), here.drop(columns=VARYING))
        pd.testing.assert_frame_equal(ws.results(), there)


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_process_pool_gives_the_same_frame(ws, server, method):
    with pool(method) as executor:
        assert_same_as_here(ws, server, executor)


def test_a_killed_pool_worker_loses_nothing_that_had_finished(ws, tmp_path):
    write_suite(ws, ["q0", "q1", str(tmp_path / "died"), "q3"])
    with pool(workers=1) as executor:
        results = ws.run("s", agent=dies_once, executor=executor, concurrency=1)
    assert ws.results().status.tolist() == ["passed", "passed", "error", "error"]
    assert "the executor failed" in results.error[2]
    assert ws.run(agent=dies_once, resume=results.run_id[0]).passed.all()


def test_an_agent_that_cannot_be_sent_says_how_to_fix_it(ws):
    write_suite(ws, 1)
    with pool() as executor:
        assert "top of a module" in ws.run("s", agent=lambda prompt: "Hello", executor=executor).error[0]


def test_results_are_stored_as_they_arrive(ws):
    write_suite(ws, 3, {})
    with ThreadPoolExecutor(1) as executor:
        results = ws.run(
            "s", agent=lambda prompt: str(ws.results().passed.sum()), executor=executor, concurrency=1
        )
    assert results.reply.tolist() == ["0", "1", "2"]


def test_the_cache_is_refused_with_an_executor(ws):
    with ThreadPoolExecutor(1) as executor, pytest.raises(pn.PepeError, match="cache=True can't"):
        ws.run("smoke", executor=executor, cache=True)


@pytest.mark.slow
def test_dask_gives_the_same_frame(ws, server, dask):
    assert_same_as_here(ws, server, dask)


@pytest.mark.slow
def test_dask_survives_a_killed_worker(ws, tmp_path, dask):
    write_suite(ws, ["q0", "q1", str(tmp_path / "died"), "q3", "q4"])
    assert ws.run("s", agent=dies_once, executor=dask).passed.all()
    assert (tmp_path / "died").exists()
    assert ws.results().passed.all()
