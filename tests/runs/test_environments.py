"""A run enters an environment for each try, and always leaves it."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pytest
from support.replay import run
from support.worker_agents import jotter, notebook, open_notebook

import pepe_nb as pn

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")


def cases(folder, *prompts, **meta):
    return [{"prompt": p, "expect": {"equals": p}, "meta": {"folder": str(folder), **meta}} for p in prompts]


def entered_and_left(folder):
    return len(list(folder.glob("*.entered"))), len(list(folder.glob("*.left")))


@pytest.mark.parametrize("pool", [lambda size: nullcontext(), ThreadPoolExecutor, ProcessPoolExecutor])
def test_each_try_has_its_own_which_is_left_after_a_crash_or_a_timeout(ws, tmp_path, pool):
    with pool(4) as executor:
        options = {"environment": open_notebook, "executor": executor, "timeout": 3}
        results = run(ws, jotter, *cases(tmp_path, "a", "b", "crash", "hang"), **options)
        assert entered_and_left(tmp_path) == (4, 4)
    assert list(results.status) == ["passed", "passed", "error", "error"]


def test_one_that_fails_to_open_is_an_error(ws):
    row = run(ws, jotter, {"expect": {"contains": "Q"}}, environment=lambda case: 1 / 0).iloc[0]
    assert (row.status, "failed to open" in row.error) == ("error", True)


def test_ctrl_c_waits_until_a_slow_one_is_left(ws, tmp_path):
    ws.save_cases("s", cases(tmp_path, "hang", "hang", closing=4))
    flags = [
        "--agent",
        "support.worker_agents:jotter",
        "--environment",
        "support.worker_agents:open_notebook",
    ]
    command = [sys.executable, "-m", "pepe_nb", "eval", "s", "--home", ws.home, *flags]
    paths = os.pathsep.join([str(Path(pn.__file__).parents[1]), str(Path(__file__).parents[1])])
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": paths}) as process:
        while entered_and_left(tmp_path)[0] < 2 and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
    assert (process.returncode, entered_and_left(tmp_path)) == (130, (2, 2))
    assert ws.runs().status[0] == "incomplete"


def test_a_resume_needs_the_environment_again(ws, tmp_path):
    run_id = run(ws, jotter, *cases(tmp_path, "a", "crash"), environment=open_notebook).run_id[0]
    assert ws.run_config(run_id)["environment"] == "open_notebook"
    with pytest.raises(pn.PepeError, match="environment has changed"):
        ws.run(resume=run_id, agent=jotter)
    ws.run(resume=run_id, agent=jotter, environment=open_notebook)
    assert entered_and_left(tmp_path) == (3, 3)


def test_a_state_verdict_stands_in_a_rescore_until_the_recorded_actions_change(ws, tmp_path):
    def case(word):
        kept = [{"name": "jot", "args": {"word": word}, "result": word}]
        return cases(tmp_path, "a")[0] | {"name": "c", "expect": {"state": "recorded"}, "tool_results": kept}

    assert run(ws, jotter, case("a"), environment=notebook).status[0] == ws.rescore().status[0] == "passed"
    ws.save_cases("s", [case("b")])
    assert "recorded actions changed" in ws.rescore().error[0]
    assert ws.run("s", agent=jotter, environment=notebook).status[0] == "failed"
