"""An action that ignores its environment must not reach the real files."""

import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from support.replay import run

import pepe_nb as pn

CASES = [{"expect": {"contains": "Added"}}] * 3


def notes(path, table="notes"):
    with closing(sqlite3.connect(path)) as database:
        database.execute(f"CREATE TABLE {table} (text)")
    return path


def insert(name, table="notes"):
    with closing(sqlite3.connect(name, uri=str(name).startswith("file:"))) as database, database:
        database.execute(f"INSERT INTO {table} VALUES ('x')")


def count(path, table="notes"):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def agent_that(does):
    @pn.tool
    def add_note(text: str) -> str:
        does()
        return "Added."

    return pn.FunctionAgent(lambda prompt: add_note(prompt), [add_note])


def in_a_pool(path):
    with ThreadPoolExecutor() as pool:
        pool.submit(insert, path).result()


def hiding_its_error(path):
    try:
        insert(path)
    except Exception:
        return


@pytest.mark.parametrize("copied", ["my notes.db", "snapshot.db"])
@pytest.mark.parametrize(
    "write",
    [
        insert,
        lambda path: insert(path.name),
        lambda path: insert(os.fsencode(path)),
        lambda path: insert(f"{path.as_uri()}?mode=rw"),
        in_a_pool,
        hiding_its_error,
        os.remove,
    ],
)
def test_an_action_is_stopped_before_it_writes_the_real_database(ws, tmp_path, monkeypatch, copied, write):
    monkeypatch.chdir(tmp_path)
    real = notes(tmp_path / "my notes.db")
    shutil.copy(real, "snapshot.db")
    results = run(ws, agent_that(lambda: write(real)), *CASES, environment=pn.Copy(copied))
    assert all(f"add_note was stopped before it could write to the real {real}" in e for e in results.error)
    assert not results.passed.any() and count(real) == 0
    insert(real)  # outside a try, nothing is in the way


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: (folder / "a.txt").write_text("changed"),
        lambda folder: (folder / "new.txt").touch(),
        lambda folder: (folder / "a.txt").unlink(),
        lambda folder: os.truncate(folder / "a.txt", 0),
        lambda folder: (folder / "a.txt").rename(pn.environment() / "moved.txt"),
        lambda folder: (pn.environment() / "a.txt").replace(folder / "b.txt"),
        lambda folder: shutil.copy(pn.environment() / "a.txt", folder / "b.txt"),
        shutil.rmtree,
    ],
)
def test_an_action_is_stopped_before_it_changes_the_real_folder(ws, tmp_path, write):
    (folder := tmp_path / "files").mkdir()
    (folder / "a.txt").write_text("kept")
    results = run(ws, agent_that(lambda: write(folder)), *CASES, environment=pn.Copy(folder))
    assert all("add_note was stopped before" in error for error in results.error)
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"a.txt": "kept"}


def test_an_action_may_read_the_original_and_write_anywhere_else(ws, tmp_path, monkeypatch):
    (folder := tmp_path / "files").mkdir()
    monkeypatch.chdir(folder)
    Path("a.txt").write_text("kept")
    real, other = notes(folder / "notes.db"), notes(tmp_path / "log.db", "events")

    def work():
        copy = pn.environment(folder)
        (copy / "inner").mkdir()
        (copy / "inner" / "a.txt").write_text(Path("a.txt").read_text())
        shutil.rmtree(copy / "inner")
        for name in (":memory:", "", f"{real.as_uri()}?mode=ro", "file:shared?mode=memory"):
            sqlite3.connect(name, uri=True).close()
        insert(copy / "notes.db")
        insert(other, "events")

    assert run(ws, agent_that(work), *CASES, environment=pn.Copy(folder)).passed.all()
    assert (count(real), count(other, "events")) == (0, 3)


@pytest.mark.parametrize("copied", ["notes.db", "snapshot.db"])
@pytest.mark.parametrize("then", ["SELECT 1", "a mistake"])
def test_a_write_through_an_older_connection_stops_the_run(ws, tmp_path, copied, then):
    real = notes(tmp_path / "notes.db")
    shutil.copy(real, tmp_path / "snapshot.db")
    with closing(sqlite3.connect(real, check_same_thread=False, isolation_level=None)) as database:
        inner = agent_that(
            lambda: database.execute("INSERT INTO notes VALUES (?)", ["x" * 9000]).execute(then)
        )

        def agent(prompt):
            return pn.environment(real) and inner.function(prompt)

        results = run(ws, agent, *CASES, environment=pn.Copy(tmp_path / copied), concurrency=1)
    assert all("add_note never asked for its copy" in error for error in results.error)
    assert count(real) == 1
