"""Recording returns at once whatever the store is doing, and no turn is lost."""

import logging
import os
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager

import pytest
from support.traffic import call, turn

import pepe_nb as pn
from pepe_nb.store import database, pending
from pepe_nb.store.filters import TRAFFIC
from pepe_nb.traces.message import Earlier, Message

posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and kill")


def record(ws, *prompts, **options):
    for prompt in prompts:
        with ws.record(prompt, agent="shop", **options) as recorded:
            recorded.reply = "Packed."
    return recorded.trace


def waiting(ws):
    return list((ws.home / "pepe_nb" / "pending").iterdir())


def in_the_file(ws):
    with closing(sqlite3.connect(ws.home / "pepe_nb" / "store.db")) as db:
        return db.execute("SELECT count(*) FROM traces").fetchone()[0]


@contextmanager
def held(ws, *statements):
    """Another program has the store open, in the midst of these statements."""
    code = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
for statement in sys.argv[2:]:
    db.execute(statement).fetchall()
print(flush=True)
sys.stdin.read()
"""
    command = [sys.executable, "-c", code, ws.home / "pepe_nb" / "store.db", *statements]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        yield


def test_turns_recorded_while_the_store_is_held_are_listed_in_order_afterwards(ws, store):
    store.add([turn("a1")])
    with held(ws, "BEGIN EXCLUSIVE"):
        last = record(ws, "One", "Two", "Three", session="ana")
        assert len(waiting(ws)) == 3
    assert [each.prompt for each in ws.conversation(last.conversation).turns] == ["One", "Two", "Three"]
    assert not waiting(ws)


def test_recording_does_not_wait_for_another_thread_s_transaction(ws, store):
    with store._database.write():
        (thread := threading.Thread(target=record, args=(ws, "One"))).start()
        thread.join(20)
        assert len(waiting(ws)) == 1


def test_with_nobody_reading_a_thread_stores_them_once_the_store_is_free(ws, store, monkeypatch, caplog):
    monkeypatch.setattr(pending, "_ROUND_SECONDS", 0.01)
    store.add([turn("a1")])
    with held(ws, "BEGIN IMMEDIATE"):
        record(ws, "One")
        thread, _ = pending._threads[ws.home / "pepe_nb" / "pending"]
        thread.join(0.2)
        assert thread.is_alive()
    thread.join(20)
    assert (in_the_file(ws), waiting(ws), thread.is_alive(), caplog.text) == (2, [], False, "")


SCRIPT = """
import os, sys, pepe_nb as pn
with pn.Workspace(sys.argv[1]).record("One") as turn:
    turn.reply = "Packed."
"""


def test_a_script_that_ends_leaves_its_turns_in_the_store(ws, python):
    assert python(SCRIPT, ws.home).stderr == ""
    assert (in_the_file(ws), waiting(ws)) == (1, [])


@posix
def test_a_turn_outlives_a_kill_and_is_stored_once(ws, python):
    python(SCRIPT + "os.kill(os.getpid(), 9)", ws.home)
    [path] = waiting(ws)
    line = path.read_bytes()
    assert path.stat().st_mode & 0o077 == 0
    assert ws.traces().prompt.tolist() == ["One"]

    path.write_bytes(line)  # as after a kill between the commit and the file's removal
    assert ws.traces()[["prompt", "turn"]].values.tolist() == [["One", 1]]


def test_a_turn_is_stored_as_it_would_be_directly(ws, store, tmp_path):
    def made():
        trace = turn("a1", call("find", "\ud83d é", order=7), meta={"n": 1.5}, system_prompt="Be brief.")
        trace.follow(
            Earlier([Message("user", "Hi"), Message("assistant", None, [call("f", "no", "denied")])])
        )
        return trace

    other = pn.Workspace(tmp_path / "other")
    other._home.traces.add([made()])
    store.record(made())
    assert ws.trace("a1") == other.trace("a1")
    assert list(ws.trace("a1").earlier) == list(other.trace("a1").earlier)


def test_no_key_waits_in_a_file(ws, store):
    store.record(turn("a1", prompt="Use sk-" + "a1B2" * 12))
    assert b"Use [hidden]" in waiting(ws)[0].read_bytes()


def test_a_damaged_or_unfinished_file_holds_up_no_other_turn(ws, caplog):
    record(ws, "One")
    folder = waiting(ws)[0].parent
    for name, content in {"damaged": b"{\n", "young": b"[{", "abandoned": b"[{"}.items():
        (folder / f"{name}.json").write_bytes(content)
    os.utime(folder / "abandoned.json", (0, 0))
    with caplog.at_level(logging.WARNING, "pepe_nb"):
        assert ws.traces().prompt.tolist() == ["One"]
    assert sorted(path.name for path in waiting(ws)) == ["damaged.bad", "young.json"]
    assert "damaged.bad" in caplog.text


def test_turns_are_listed_while_the_store_can_only_be_read(ws, store, monkeypatch):
    monkeypatch.setattr(pending, "_READ_WAIT_SECONDS", 0.01)
    first = record(ws, "One", session="ana")
    ws.label(first, "good")
    with held(ws, "BEGIN IMMEDIATE"):
        second = record(ws, "Two", session="ana")
        record(ws, "Alone")
        meanwhile = ws.traces()
        assert ws.trace(second.id).history[0]["content"] == "One"
        tables = store.all_tables()
    assert meanwhile[["prompt", "turn"]].values.tolist() == [["Alone", 1], ["Two", 2], ["One", 1]]

    pn.Workspace(ws.home).traces()  # another reader stores them in the midst of this one's listing
    assert sum(each.count("traces", TRAFFIC) for each in tables) == 3
    assert ws.traces().equals(meanwhile)


@posix
def test_an_upgrade_that_found_the_store_busy_is_tried_again_and_leaks_nothing(old, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0.01)
    monkeypatch.setattr(pending, "_READ_WAIT_SECONDS", 0.01)
    with held(old, "PRAGMA journal_mode = WAL", "SELECT * FROM traces"):
        record(old, "During")
        handles = len(os.listdir("/dev/fd"))  # noqa: PTH208
        for _ in range(10):
            with pytest.raises(pn.PepeError, match="Another process"):
                old.traces()
        assert len(os.listdir("/dev/fd")) <= handles  # noqa: PTH208
    record(old, "After")
    assert old.traces(limit=2).prompt.tolist() == ["After", "During"]


@posix
def test_no_new_reader_goes_ahead_of_a_waiting_writer(tmp_path):
    (folder := tmp_path / "pepe_nb").mkdir()

    def write():
        with database._turn_at(folder, 20, alone=True):
            pass

    with database._turn_at(folder, 0, alone=False):
        (writer := threading.Thread(target=write)).start()
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            for _ in range(2000):  # until the writer is waiting
                with database._turn_at(folder, 0, alone=False):
                    time.sleep(0.005)
    writer.join()
