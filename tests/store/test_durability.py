"""Nothing stored is lost to a backup, a fork, a deletion or a kill."""

import os
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest
from support.traffic import turn

import pepe_nb as pn
from pepe_nb.store import database
from pepe_nb.store.migrations import MIGRATIONS

posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and kill")

RECORDER = """
import os, shutil, sqlite3, subprocess, sys
import pepe_nb as pn
home = sys.argv[1]
ws = pn.Workspace(home)
def record(times):
    for _ in range(times):
        ws._home.traces.add([pn.Trace(prompt="Hi")])
def somebody_looks():
    code = "import sqlite3, sys; d = sqlite3.connect(sys.argv[1]); d.execute('SELECT * FROM runs'); d.close()"
    subprocess.run([sys.executable, "-c", code, home + "/pepe_nb/store.db"], check=True)
record(1)
"""


@posix
@pytest.mark.parametrize(
    "meanwhile",
    ["shutil.copytree(home, home + '.copy')", "if os.fork(): sys.exit()"],
)
def test_all_is_kept_after(meanwhile, ws, python):
    done = python(
        f"{RECORDER}\n{meanwhile}\nrecord(5); somebody_looks(); record(5); os.kill(os.getpid(), 9)", ws.home
    )
    assert (len(ws.traces()), done.stderr) == (11, "")


def test_a_copy_of_the_one_file_is_whole(ws, store, tmp_path):
    store.add([turn("a1")])
    (tmp_path / "copy" / "pepe_nb").mkdir(parents=True)
    shutil.copy(ws.home / "pepe_nb" / "store.db", tmp_path / "copy" / "pepe_nb")
    assert pn.Workspace(tmp_path / "copy").traces().id.tolist() == ["a1"]


@posix
def test_a_store_that_is_deleted_or_swapped_is_opened_anew(ws, store, old):
    store.add([turn("a1")])
    shutil.rmtree(ws.home / "pepe_nb")
    assert ws.traces().empty
    store.add([turn("b1")])
    assert pn.Workspace(ws.home).traces().id.tolist() == ["b1"]

    (old.home / "pepe_nb" / "store.db").replace(ws.home / "pepe_nb" / "store.db")
    store.add([turn("c1")])
    assert len(pn.Workspace(ws.home).traces()) == 3


@posix
def test_a_write_keeps_others_out_even_if_the_file_is_read_meanwhile(ws, store, python):
    store.add([turn("a1")])
    code = """
import sys, pepe_nb as pn
from pepe_nb.store import database
database._BUSY_SECONDS = 0.05
pn.Workspace(sys.argv[1])._home.traces.add([pn.Trace()])
"""
    with store._database.write():
        (ws.home / "pepe_nb" / "store.db").read_bytes()
        assert "Another process is holding it" in python(code, ws.home).stderr


@posix
@pytest.mark.filterwarnings("ignore:This process.*multi-threaded")
def test_a_fork_waits_for_another_thread_s_write(ws, store):
    writing = threading.Event()

    def write():
        with store._database.write():
            writing.set()
            threading.Event().wait(0.1)

    (thread := threading.Thread(target=write)).start()
    writing.wait()
    if not (child := os.fork()):
        try:
            database._BUSY_SECONDS = 2
            store.add([turn("a1")])
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    thread.join()
    assert ws.traces().id.tolist() == ["a1"]


KILLED_AT = """
import os, sqlite3, sys
from pepe_nb.store.database import Database
from pathlib import Path
connect = sqlite3.connect
def migrate(path, last):
    seen = []
    def watched(*arguments, **options):
        db = connect(*arguments, **options)
        def count(statement):
            seen.append(statement)
            if len(seen) == last:
                os.kill(os.getpid(), 9)
        db.execute("PRAGMA cache_spill = 1")  # so that half-made pages reach the file
        db.set_trace_callback(count)
        return db
    sqlite3.connect = watched
    with Database(path).read():
        return seen
first, *others = map(Path, sys.argv[1:])
seen = migrate(first, None)
vacuum = seen.index("VACUUM")
for path, last in zip(others, [8, vacuum // 3, vacuum * 2 // 3, vacuum - 1, vacuum, vacuum + 1, vacuum + 2]):
    if not (child := os.fork()):
        migrate(path, last)
        os._exit(0)
    print(os.waitpid(child, 0)[1])
"""


@posix
def test_a_killed_migration_leaves_one_format_or_the_other(old, tmp_path, python):
    homes = [shutil.copytree(old.home, tmp_path / str(number)) for number in range(8)]
    paths = [home / "pepe_nb" / "store.db" for home in homes]
    done = python(KILLED_AT, *paths)
    assert (done.stdout.split(), done.stderr) == (["9"] * 7, "")

    versions = []
    for home, path in zip(homes[1:], paths[1:], strict=True):
        with closing(sqlite3.connect(path)) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            versions += db.execute("PRAGMA user_version").fetchone()
            if versions[-1] == 1:
                assert db.execute("SELECT count(*) FROM traces JOIN trace_details USING (id)").fetchone() == (
                    6,
                )
        assert pn.Workspace(home).traces().equals(old.traces())
    assert versions == [1, 1, 1, 1, 1, len(MIGRATIONS), len(MIGRATIONS)]
