import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager, nullcontext
from datetime import UTC, date, datetime
from pathlib import Path

import pandas as pd
import pytest

import pepe_nb as pn
from pepe_nb.importers.formats.pepe import from_record

pytestmark = pytest.mark.filterwarnings("error::pepe_nb.notes.PepeWarning")

WRITER = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.execute("PRAGMA journal_mode=WAL")
for statement in sys.stdin:
    db.execute(statement)
    print(flush=True)
"""
INSERT = (
    "INSERT INTO traces (id, scope, at, prompt, outcome) VALUES ('{}', 'default', 1790000000, 'Hi', '{}')"
)
RUNNING = '{"kind":"running"}'


@contextmanager
def live_pepe(ws):
    """Another process that keeps the database open. Yields a function that runs SQL there."""
    command = [sys.executable, "-c", WRITER, ws.home / "data" / "pepe.db"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:

        def execute(*statements):
            for statement in statements:
                print(statement, file=writer.stdin, flush=True)
                assert writer.stdout.readline()

        yield execute


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_every_trace_is_listed_newest_first_and_nothing_is_touched(pepe):
    before = snapshot(pepe.home)
    traces = pepe.traces()
    assert len(traces) == 25
    assert traces["at"].is_monotonic_decreasing
    row = traces.iloc[-1]
    assert (row.id, row.agent, row.source, row.session) == (
        "1786363592989616",
        "harbor/support",
        "web",
        "web:4101",
    )
    assert (row.tools, row.outcome, row.tokens_in + row.tokens_out > 4807) == (["read_file"], "ok", True)
    assert row["at"] == datetime(2026, 8, 10, 12, 6, 32, tzinfo=UTC)
    assert row.reply.startswith("You have 30 days")
    for trace in map(pepe.trace, traces.id):
        assert trace.id in str(trace) and trace.id in trace._repr_html_()
    assert snapshot(pepe.home) == before


def test_an_empty_home_has_the_same_columns_and_is_not_made(pepe, ws):
    assert ws.traces().dtypes.equals(pepe.traces().dtypes)
    assert not ws.home.exists()


def test_the_awkward_traces(pepe):
    split = pepe.trace("1786549813760696")
    assert split.prompt_clipped and split.prompt.endswith("\ufffd (clipped)")
    assert [(c.name, c.status) for c in pepe.trace("178644941").calls] == [
        ("bash", "denied"),
        ("read_file", "ok"),
    ]
    assert [call.status for call in pepe.trace("178659826").calls] == ["error", "ok", "ok"]
    assert [call.clipped for call in pepe.trace("178653716").calls] == [True, True]
    assert [call.nested for call in pepe.trace("178662952").calls] == [False, True]
    assert {"triage", "hook"} <= {step.kind for step in pepe.trace("178664655").steps}
    first, second, _ = pepe.trace("178641497").calls
    assert first.args != second.args and first.text != second.text
    assert pepe.trace("178667183").outcome == "unknown"
    refused = pepe.traces().set_index("id").loc["1786505940895653"]
    assert refused.outcome == "error" and refused.error and pd.isna(refused.tokens_in)


def test_an_id_may_be_cut_short_while_it_is_unique(pepe):
    assert pepe.trace(1786363592989616).id == pepe.trace("178636").id
    for key, message in (("1786", "several"), ("9", "No trace"), ("", "No trace"), ("%", "No trace")):
        with pytest.raises(pn.PepeError, match=message):
            pepe.trace(key)


@pytest.mark.parametrize(
    ("where", "keep"),
    [
        ({"agent": "harbor/billing"}, lambda t: t.agent == "harbor/billing"),
        ({"agent": "billing"}, lambda t: t.agent == "harbor/billing"),
        ({"source": ["cron", "api"]}, lambda t: t.source.isin(["cron", "api"])),
        ({"project": "harbor"}, lambda t: t.project == "harbor"),
        ({"outcome": "error"}, lambda t: t.outcome == "error"),
        ({"tool": "bash"}, lambda t: t.tools.map(lambda names: "bash" in names)),
        ({"search": "SÃO PAULO"}, lambda t: t.id == "1786393850141099"),
        ({"search": "douro"}, lambda t: t.reply == "The Douro."),
        ({"since": "2026-08-13"}, lambda t: t["at"].dt.day >= 13),
        ({"until": date(2026, 8, 10)}, lambda t: t["at"].dt.day <= 10),
        ({"until": "2026-08-10T13:06:32+01:00"}, lambda t: t.index == 24),
        ({"since": pd.Timestamp("2026-08-14")}, lambda t: t.index == 0),
        ({"limit": 3}, lambda t: t.index < 3),
        ({"outcome": "error", "agent": "billing", "limit": 5}, lambda t: t.id == "1786488284750961"),
    ],
)
def test_filters(pepe, where, keep):
    everything = pepe.traces()
    wanted = list(everything.id[keep(everything)])
    assert 0 < len(wanted) < 25
    assert list(pepe.traces(**where).id) == wanted


def test_filters_take_text_as_it_is(pepe):
    for where in ({"tool": "read"}, {"search": "%' OR 1=1 --"}, {"agent": "harbor"}, {"limit": 0}):
        assert pepe.traces(**where).empty
    for where in ({"since": "last week"}, {"limit": -1}):
        with pytest.raises(pn.PepeError):
            pepe.traces(**where)


def test_pepes_writes_are_seen_as_they_happen(pepe):
    assert len(pepe.traces()) == 25
    with live_pepe(pepe) as execute:
        execute(INSERT.format("new", RUNNING), "COMMIT")
        assert pepe.trace("new").outcome == "running"
        execute("""UPDATE traces SET outcome = '{"kind":"ok"}' WHERE id = 'new'""", "COMMIT")
        execute(INSERT.format("uncommitted", RUNNING))
        assert pepe.trace("new").outcome == "ok"
        assert len(pepe.traces()) == 26
        execute("COMMIT", "PRAGMA wal_checkpoint(TRUNCATE)")
        assert len(pepe.traces()) == 27
    assert len(pepe.traces()) == 27
    assert [path.name for path in (pepe.home / "data").iterdir()] == ["pepe.db"]


def test_a_linked_database_is_read_with_its_log(pepe, ws):
    (ws.home / "data").mkdir(parents=True)
    (ws.home / "data" / "pepe.db").symlink_to(pepe.home / "data" / "pepe.db")
    with live_pepe(pepe) as execute:
        execute(INSERT.format("new", RUNNING), "COMMIT")
        assert len(ws.traces()) == 26


@contextmanager
def without_root():
    """File modes don't bind root, so there the block runs as an ordinary user."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


@pytest.mark.skipif(os.name == "nt", reason="file modes")
@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize(("endings", "count"), [([""], 25), (["", "-wal"], 26), (["", "-wal", "-shm"], 26)])
def test_a_copy_is_read_whole_and_left_as_it_was(pepe, endings, count, read_only):
    pepe.traces()  # loads the modules, which an ordinary user may not be able to read
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        (home / "data").mkdir()
        with live_pepe(pepe) as execute:
            execute(INSERT.format("new", RUNNING), "COMMIT")
            for ending in endings:
                shutil.copy(pepe.home / "data" / f"pepe.db{ending}", home / "data")
        before = snapshot(home)
        if read_only:
            for path in (home, *before):
                path.chmod(0o555)
        with without_root() if read_only else nullcontext():
            assert len(pn.Workspace(home).traces()) == count
        assert snapshot(home) == before


@pytest.mark.parametrize(
    "damage",
    [
        "events = '[\"{'",
        "events = '[1]'",
        "events = '{\"t\": 1}'",
        "outcome = 'ok'",
        "at = 'soon'",
        "at = 1e300",
    ],
)
def test_one_bad_row_is_reported_and_hides_no_other(pepe, damage):
    with closing(sqlite3.connect(pepe.home / "data" / "pepe.db")) as db, db:
        db.execute(f"UPDATE traces SET {damage} WHERE id = '1786363592989616'")
    with pytest.warns(pn.PepeWarning, match="1786363592989616 is unreadable"):
        assert len(pepe.traces()) == 24
    with pytest.raises(pn.PepeError, match="unreadable"):
        pepe.trace("1786363592989616")


def test_odd_events_are_kept(pepe):
    events = [{"t": "run", "host": "h"}, {"t": "usage", "in": 10**30, "out": "9"}]
    events += [{"t": "tool_call", "name": "a", "args": '{"x":'}, {"t": "assistant", "text": "a\ud83d\0b"}]
    with closing(sqlite3.connect(pepe.home / "data" / "pepe.db")) as db, db:
        db.execute("UPDATE traces SET events = ? WHERE id = '1786363592989616'", [json.dumps(events)])
    assert pepe.traces().reply.iloc[-1] == "a\ufffd\0b"
    trace = pepe.trace("1786363592989616")
    assert (trace.steps[0].data, trace.tokens_in, trace.calls[0].ran) == ({"host": "h"}, None, False)


def test_a_ruined_database_does_not_hide_our_own_traces(pepe):
    (pepe.home / "data" / "pepe.db").write_bytes(b"not a database" * 100)
    with pepe.record("Mine") as turn:
        turn.reply = "Yes"
    with pytest.warns(pn.PepeWarning, match=r"Can't read Pepe's traces from .*pepe\.db"):
        assert list(pepe.traces().prompt) == ["Mine"]


def test_the_older_layout_is_read_beside_the_database(pepe):
    old = pn.Workspace(pepe.home / "legacy").traces()
    assert list(old.project) == ["default", "harbor", "default"]
    assert list(old.outcome) == ["error", "ok", "ok"]
    assert (old.reply[1], old.tools[1]) == ("Sim, o embrulho é grátis.", ["read_file"])
    folder = shutil.copytree(pepe.home / "legacy" / "data" / "traces", pepe.home / "data" / "traces")
    (folder / "root" / "cut.json").write_text('{"id": ')
    with pytest.warns(pn.PepeWarning, match=r"cut\.json"):
        assert len(pepe.traces()) == 28


def test_steps_have_their_times_and_the_call_that_they_happened_inside():
    events = [
        {"t": "usage", "model": "m", "in": 5, "out": 1, "ms": 500},
        {"t": "tool_call", "name": "send_to_agent", "args": "{}", "ms": 500},
        {"t": "usage", "model": "m", "in": 5, "out": 1, "ms": 750},
        {"t": "tool_call", "name": "find", "args": "{}", "ms": 750},
        {"t": "tool_result", "name": "find", "out": '{"error": "gone"}', "ms": 1000},
        {"t": "tool_result", "name": "send_to_agent", "out": "Not found.", "ms": 1500},
    ]
    trace = from_record({"id": "1", "at": 1_750_000_000, "events": events})
    outer, inner = trace.calls
    assert [((step.at - trace.at).total_seconds(), step.seconds) for step in trace.steps] == [
        *((0, 0.5), (0.5, 1), (0.5, 0.25), (0.75, 0.25))
    ]
    assert (inner.parent, inner.status, outer.parent) == (outer.id, "error", None) and outer.id
