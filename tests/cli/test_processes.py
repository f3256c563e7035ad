"""What only a real process shows: signals, pipes, consoles and imports."""

import json
import os
import signal
import sys
import threading
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.model_server import prompt_of, say

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and terminals")
PEPE_NB = ("-m", "pepe_nb")


@pytest.fixture
def hanging(home, server):
    """Set once the model has answered `one` and is stuck on `two`."""
    stuck = threading.Event()

    def answer(body):
        if prompt_of(body) == "two" and not stuck.is_set():
            stuck.set()
            server.closing.wait()
        return say(prompt_of(body))

    server.answer = answer
    return stuck


def test_ctrl_c_prints_what_finished_and_exits_130_whatever_the_gate(spawn, hanging, server, tmp_path):
    (tmp_path / "base.jsonl").write_text("good")
    flags = ("--concurrency=1", "--min-pass-rate=0", "--junit=junit.xml", "--export=base.jsonl")
    process = spawn(*PEPE_NB, "eval", "words", *flags)
    assert hanging.wait(60)
    process.send_signal(signal.SIGINT)
    out, err = (text.decode() for text in process.communicate(timeout=60))
    assert process.returncode == 130 and len(server.requests) == 2
    assert "✓ one" in out and "1/3 passed, 2 cancelled" in out and "gate" not in out
    assert "--resume" in err and "Traceback" not in err
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("errors") == "2"
    assert (tmp_path / "base.jsonl").read_text() == "good"


def test_after_kill_9_resume_does_only_what_is_missing(spawn, cli, hanging, server):
    process = spawn(*PEPE_NB, "eval", "words", "--concurrency=1")
    assert hanging.wait(60)
    process.kill()
    process.wait()
    (run,) = cli("runs", "--json").json
    assert run["status"] == "incomplete"
    resumed = cli("eval", "--resume", run["run_id"], "--concurrency=1")
    assert resumed.code == 0 and "total: 3/3 passed" in resumed.out
    assert [prompt_of(body) for body in server.requests] == ["one", "two", "two", "three"]


def test_an_ascii_pipe_gets_plain_marks_and_no_escapes(spawn, home, write_suite):
    write_suite("odd", [{"name": "São 👍 \x1b[31m", "prompt": "x", "expect": {"contains": "é"}}])
    process = spawn(*PEPE_NB, "eval", "odd", env={"PYTHONIOENCODING": "ascii", "FORCE_COLOR": "1"})
    out, err = process.communicate(timeout=60)
    assert process.returncode == 1 and b"\x1b" not in out + err
    assert out.startswith(b"> odd\n  x S?o ? \\x1b[31m\n")


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_colour_unless_no_color(spawn, home, server, no_color):
    printed = threading.Event()

    def answer(body):  # a line printed while the progress bar shows is drawn by another route
        if prompt_of(body) == "three":
            printed.wait(60)
        return say(prompt_of(body))

    server.answer = answer
    ours, theirs = os.openpty()
    env = {"NO_COLOR": no_color, "TERM": "xterm"}
    process = spawn(*PEPE_NB, "eval", "words", env=env, stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        while "✓ one".encode() not in shown:
            shown += terminal.read(4096)
        printed.set()
        while b"total: 3/3" not in shown:
            shown += terminal.read(4096)
        assert process.wait(60) == 0
    assert ("\x1b[32m  ✓ one".encode() in shown) == (not no_color)
    assert no_color == "" or b"\x1b[3" not in shown


def test_a_closed_pipe_changes_neither_the_run_nor_its_exit_code(spawn, home, server):
    process = spawn(*PEPE_NB, "eval", "words", env={"PYTHONUNBUFFERED": ""})
    process.stdout.close()
    assert process.wait(60) == 0 and len(server.requests) == 3
    assert process.stderr.read().split()[:-1] == [b"run"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_under_stdout_is_an_error_in_words(spawn):
    with Path("/dev/full").open("w") as full:
        process = spawn(*PEPE_NB, "eval", "list", stdout=full, env={"PYTHONUNBUFFERED": ""})
    assert process.wait(60) == 2 and process.stderr.read().decode().startswith("✗ Can't write the output")


def test_json_stays_pure_when_the_agent_prints(spawn, home, tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import os, sys\nprint('importing')\n"
        "def agent(prompt):\n"
        "    print('thinking'); os.write(1, b'raw'); sys.__stdout__.write('buffered')\n"
        "    return prompt + ' é\\x7f'\n"
    )
    flags = ("--agent", "noisy:agent", "--json")
    process = spawn(*PEPE_NB, "eval", "words", *flags, env={"PYTHONUNBUFFERED": ""})
    out, err = process.communicate(timeout=60)
    assert [row["reply"] for row in json.loads(out)] == ["one é\x7f", "two é\x7f", "three é\x7f"]
    assert b"importing" in err and b"thinking" in err and b"raw" in err


def test_help_and_list_import_nothing_heavy_and_a_plain_run_no_pandas(spawn, home):
    script = """
import contextlib, sys
from pepe_nb.cli.main import main
for args, heavy in (("--help", "httpx rich"), ("eval list", "httpx rich asyncio"), ("eval words", "")):
    with contextlib.suppress(SystemExit):
        main(args.split())
    loaded = {"pandas", "numpy", "scipy", "matplotlib", "ipywidgets", *heavy.split()} & set(sys.modules)
    assert not loaded, (args, loaded)
"""
    process = spawn("-c", script)
    out, err = process.communicate(timeout=60)
    assert process.returncode == 0 and b"total: 3/3" in out, err
