"""The store's file: its version, its privacy, and every released format."""

import shutil
import sqlite3
import stat
import subprocess
from contextlib import closing
from pathlib import Path, PureWindowsPath

import pytest

import pepe_nb as pn
from pepe_nb.home import Home
from pepe_nb.store import migrations
from pepe_nb.text import sqlite_uri

pytestmark = pytest.mark.filterwarnings("ignore:1 of 5 results are cancelled")


def store_of(ws):
    return ws.home / "pepe_nb" / "store.db"


def assert_whole(ws):
    assert (ws.traces().source.tolist(), len(ws.traces(source="eval"))) == (["recorded"] * 2, 4)
    trace = ws.trace(ws.traces(search="cancel it", source="recorded").id[0])
    assert (trace.agent, trace.reply, trace.tools) == ("shop", "Cancelled, 12 € back.", ["cancel"])
    assert (trace.calls[0].args, trace.calls[0].text) == ({"order": 7}, '{"refund": 12}')
    assert [message["content"] for message in trace.history] == ["Where is order 7?", "In São Paulo."]

    [run] = ws.runs().to_dict("records")
    assert (run["suites"], run["models"], run["attempts"], run["status"]) == (
        ["shop"],
        ["m"],
        5,
        "incomplete",
    )
    results = ws.results(run["run_id"])
    assert results.status.tolist() == ["passed", "failed", "error", "passed", "cancelled"]
    assert results.failures[1] == ['reply is missing "Lisbon"']
    assert results.calls[0] == [{"name": "cancel", "args": {"order": 7}, "status": "ok"}]
    assert (results.tokens_in[0], results.cost[0]) == (40, pytest.approx(60e-6))
    assert all(ws.trace(trace_id).source == "eval" for trace_id in results.trace_id.dropna())
    assert len(Home(ws.home).responses.rows()) == 4

    # Ids and hashes still tie the stored run to its suite and its baseline file.
    assert ws.cases("shop").case_id.tolist() == results.case_id.tolist()
    rescored = ws.rescore(run["run_id"])
    assert rescored[["status", "case_hash"]].equals(results[["status", "case_hash"]])
    baseline = pn.read_results(ws.home / "baseline.jsonl")
    assert set(pn.diff(baseline[:2], rescored[:2]).change) == {"same"}


def test_a_version_1_home_opens_whole(old):
    assert_whole(old)


def test_a_version_2_home_opens_whole(tmp_path):
    """Like the first, this home is never regenerated."""
    ws = pn.Workspace(shutil.copytree(Path(__file__).parents[1] / "data" / "home_v2", tmp_path / "old"))
    right, wrong = ws.conversations(find="refund", meta={"topic": "orders"}).id
    whole = ws.conversation(right)
    assert (whole.system_prompt, list(whole.tool_schemas)) == ("You work for a shop.", ["locate", "cancel"])
    assert [(call.args, call.text) for call in whole.calls][-1] == ({"order": 7}, '{"refund": 12}')
    assert [message["content"] for message in whole.turns[1].context][2:] == ["São Paulo", "In São Paulo."]
    assert ws.trace(ws.traces(source="recorded").id[0]).history[0]["content"] == "Olá"
    assert ws.labels()[["id", "label", "tags", "by"]].values.tolist() == [
        [wrong, "bad", ["money"], "reviewer"],
        [right, "good", [], "openai"],
    ]
    assert dict(ws.tools()[["name", "kind"]].values) == {"locate": "lookup", "cancel": "action"}
    assert not ws.import_traces(ws.home / "log.jsonl", agent="shop").added.any()
    assert ws.conversations(source="openai").id.tolist() == [right, wrong]

    results = ws.results()
    assert results[["run_name", "status", "turns"]].values.tolist() == [["first", "passed", 2]]
    assert ws.conversation(results.trace_id[0]).turns[1].tools == ["cancel"]
    rescored = ws.rescore(results.run_id[0])
    assert rescored[["status", "case_id", "case_hash"]].equals(results[["status", "case_id", "case_hash"]])
    assert pn.diff(pn.read_results(ws.home / "baseline.jsonl"), rescored).change.tolist() == ["same"]


def test_a_later_migration_is_applied_once(old, monkeypatch):
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, "CREATE TABLE later (x)"])
    assert_whole(old)
    assert len(pn.Workspace(old.home).runs()) == 2
    with closing(sqlite3.connect(store_of(old))) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (len(migrations.MIGRATIONS),)


def test_a_failed_migration_changes_nothing(old, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, "DROP TABLE runs; NOT SQL"])
        with pytest.raises(pn.PepeError):
            old.runs()
    assert_whole(pn.Workspace(old.home))


def test_a_newer_store_is_refused_untouched(old):
    with closing(sqlite3.connect(store_of(old))) as db:
        db.execute("PRAGMA user_version = 99")
    before = store_of(old).read_bytes()
    for action in (old.traces, old.runs, lambda: old.ask("Hi", agent=str.upper)):
        with pytest.raises(pn.PepeError, match="format 99, from a newer pepe_nb"):
            action()
    assert store_of(old).read_bytes() == before


def test_a_damaged_store_is_named_and_left_alone(old):
    store_of(old).write_bytes(b"not SQLite " * 100)
    with pytest.raises(pn.PepeError, match=r"store\.db.*Move the file away"):
        old.traces()
    assert store_of(old).read_bytes() == b"not SQLite " * 100


@pytest.mark.parametrize(
    ("path", "uri"),
    [
        (PureWindowsPath(r"\\files\team a\store.db"), "file:////files/team%20a/store.db"),
        (PureWindowsPath(r"C:\a#1\store.db"), "file:///C:/a%231/store.db"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*as_uri:DeprecationWarning")
def test_a_windows_share_is_no_host_in_a_uri(path, uri):
    assert sqlite_uri(path) == uri
    with pytest.raises(sqlite3.OperationalError, match="unable to open"):  # and not "invalid uri authority"
        sqlite3.connect(f"{uri}?mode=ro", uri=True)


def test_reading_makes_nothing_and_writing_makes_a_private_file(ws):
    watcher = pn.Workspace(ws.home)
    assert watcher.traces().empty and watcher.runs().empty and not watcher.suites().empty
    assert not ws.home.exists()

    ws.ask("Hi", agent=lambda prompt: "Hello")

    assert watcher.traces().reply.tolist() == ["Hello"]
    for path in (store_of(ws).parent, *store_of(ws).parent.glob("store.db*")):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


@pytest.mark.parametrize(("slips", "status"), [(1, "passed"), (8, "failed")])
def test_a_run_with_more_flaky_cases_than_noise_explains_has_failed(ws, slips, status):
    prompts = [f"Order {number}?" for number in range(20)]
    ws.save_cases("s", [{"prompt": prompt, "expect": {"contains": "sent"}} for prompt in prompts])
    replies = dict.fromkeys(prompts[:slips], "No idea.")
    with pytest.warns(pn.PepeWarning, match="flaky"):
        ws.run("s", agent=lambda prompt: replies.pop(prompt, "It was sent."), confirm=1, progress=False)
    assert ws.runs().status[0] == status


def test_git_takes_a_homes_suites_and_never_its_store(ws, old):
    with ws.record("My address is 1 High Street") as turn:
        turn.reply = "Noted."
    for each in (ws, old):
        each.save_cases("s", [{"prompt": "Hi"}])
        assert len(each.traces())
        subprocess.run(["git", "init", "-q"], cwd=each.home, check=True)
        added = subprocess.check_output(["git", "add", "--dry-run", "."], cwd=each.home, text=True)
        assert "evals/s.json" in added and "pepe_nb/" not in added
