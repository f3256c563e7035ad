"""Text that was deleted stays in no file of the home, and other people's stays whole."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.model_server import prompt_of, say
from support.traffic import call, chat, turn

import pepe_nb as pn
from pepe_nb.cli.main import main

WORD = "zelphinequillworth"


def holding(ws, text=WORD):
    files = (path for path in sorted(ws.home.rglob("*")) if path.is_file())
    return [path.name for path in files if text.encode() in path.read_bytes()]


def notes_of(caught):
    [warning] = caught
    return {note.code: note.subject for note in warning.message.notes}


@pytest.fixture
def shop(ws, store):
    theirs = {"session": WORD, "system_prompt": f"You serve {WORD}.", "meta": {"user": WORD}}
    store.add(
        [
            turn("a1", call("find", f"{WORD} is gold", who=WORD), prompt=f"I am {WORD}", **theirs),
            turn("a2", reply=f"Bye, {WORD}", **theirs),
            turn("b1", meta={"user": "bo"}),
        ]
    )
    return ws


def test_a_conversation_goes_with_its_labels_indexes_and_old_pages(shop):
    shop.label(["conv-a", "a1"], "bad", note=f"{WORD} complained")
    shop.label("b1", "good", note="Fine")
    assert len(shop.traces(find=WORD, meta={"user": WORD})) == 2
    with closing(sqlite3.connect(shop.home / "pepe_nb" / "store.db")) as db:  # as an earlier release left it
        db.execute("PRAGMA secure_delete = OFF")
        db.executescript(f"CREATE TABLE old AS SELECT '{WORD * 20000}'; DROP TABLE old")

    assert shop.delete_traces(shop.conversations(find=WORD)) == 2

    assert holding(shop) == []
    assert shop.traces(find="fine", meta={"user": "bo"}).id.tolist() == shop.labels().id.tolist() == ["b1"]
    assert shop.traces().id.tolist() == ["b1"]


def test_a_turn_that_is_still_waiting_goes_too(ws):
    with ws.record(f"I am {WORD}") as recorded:
        recorded.reply = "Hello"
    assert (ws.delete_traces(recorded.trace), holding(ws)) == (1, [])


def test_one_turn_leaves_the_contexts_of_the_others(ws, log):
    ws.import_traces(log({"messages": chat("Hi", "Hello", f"I am {WORD}", "Noted", "Order 7?", "Packed")}))
    middle = ws.traces(search=WORD)
    ws.label(middle, "bad")
    assert (ws.delete_traces(middle), holding(ws)) == (1, [])
    [whole] = ws.conversations().fillna({"label": ""}).itertuples()
    assert (whole.turns, whole.label) == (2, "")
    assert ws.conversation(whole.id).turns[1].history == chat("Hi", "Hello")


def test_of_two_turns_with_one_prompt_the_other_stays_in_the_context(ws, log):
    def agreed(who):
        asked = {"id": who[:2], "function": {"name": "refund", "arguments": json.dumps({"who": who})}}
        calls = [{"role": "assistant", "tool_calls": [asked]}, {"role": "tool", "content": "ok"}]
        return [chat("Yes")[0], *calls, chat("", "Done")[1]]

    ws.import_traces(log({"messages": [*agreed(WORD), *agreed("bo"), *chat("Thanks", "Bye")]}))
    first, second, last = ws.conversation(ws.traces().id[0]).turns
    assert (ws.delete_traces(first), holding(ws)) == (1, [])
    assert ws.trace(second.id).context == []
    assert ws.trace(last.id).context == last.context[4:]


def test_a_turn_leaves_a_history_that_was_given_without_a_session(ws, store):
    store.add(
        [
            turn("a1", prompt="Hi", reply="Hello"),
            turn("b1", prompt=f"I am {WORD}", reply="Noted", history=chat("Hi", "Hello")),
            turn("c1", history=chat("Hi", "Hello", f"I am {WORD}", "Noted")),
            turn("d1", prompt="Hi", reply="Hello"),
            turn("e1", history=chat("Hi", "Hello")),
        ]
    )
    assert (ws.delete_traces(["a1", "b1"]), holding(ws)) == (2, [])
    assert ws.trace("c1").history == ws.trace("e1").history == chat("Hi", "Hello")


def test_results_replays_and_cached_responses_lose_the_text_and_cases_are_named(shop, server):
    server.answer = lambda request: say(f"You said: {prompt_of(request)}")
    agent = pn.Agent("shop", model=server.model(), system_prompt="Help.")
    shop.promote("a1", "s", name=f"About {WORD}", expect={"contains": [WORD]})
    shop.promote("b1", "s", name="Other", expect={"contains": ["ask"]})
    run = shop.run("s", agent=agent, cases=[f"About {WORD}", "Other"], cache=True, progress=False)
    scored = shop.score(shop.conversations(), {"contains": ["Farewell"]}, progress=False)

    turns, notes = shop._before_deleting("conv-a")
    assert (turns, [note.subject for note in notes]) == (2, [f"'About {WORD}'"])
    assert WORD in shop.results(run.run_id[0]).prompt[0]

    with pytest.warns(pn.PepeWarning, match=f"'About {WORD}' in the suite 's'") as caught:
        assert shop.delete_traces("conv-a") == 2

    assert set(notes_of(caught)) == {"case_from_deleted_trace", "results_emptied", "cache_emptied"}
    assert holding(shop) == ["s.json"]
    for before in (run, scored):
        after = shop.results(before.run_id[0])
        assert after.status.tolist() == before.status.tolist()
        assert after.prompt.tolist() == ["[deleted]", "ask b1"]
    assert shop.traces(source="eval").prompt.tolist() == ["ask b1"]
    assert shop.rescore(run.run_id[0]).status.tolist() == ["error", "passed"]


def test_the_replays_of_a_case_that_has_gone_are_found(shop):
    shop.promote("a1", "s", expect={"contains": [WORD]})
    shop.run("s", agent=lambda prompt: prompt, progress=False)
    (shop.home / "evals" / "s.json").unlink()
    shop.delete_traces("conv-a")
    assert holding(shop) == []


def test_a_home_of_an_earlier_release(tmp_path):
    ws = pn.Workspace(shutil.copytree(Path(__file__).parents[1] / "data" / "home_v2", tmp_path / "old"))
    assert "store.db" in holding(ws, "São Paulo")
    with pytest.warns(pn.PepeWarning, match="Delete or redact"):
        ws.delete_traces(ws.conversations())
    assert "store.db" not in holding(ws, "São Paulo")
    assert ws.results().status.tolist() == ["passed"]


def test_pepe_s_database_is_never_written_and_it_says_so(pepe):
    path = pepe.home / "data" / "pepe.db"
    before, key = path.read_bytes(), pepe.traces().id[0]
    pepe.import_traces(path)
    with pytest.warns(pn.PepeWarning, match="Pepe's own database is never written") as caught:
        assert pepe.delete_traces(key) == 1
    assert notes_of(caught) == {"trace_stays_in_pepe": key}
    assert path.read_bytes() == before
    shutil.rmtree(pepe.home / "data")
    assert key not in set(pepe.traces().id) and len(pepe.traces()) > 5


def test_an_unknown_id_or_an_empty_frame_deletes_nothing(shop):
    with pytest.raises(pn.PepeError, match="No trace has the id 'zz'"):
        shop.delete_traces(["a1", "zz"])
    assert (shop.delete_traces(shop.traces(agent="nobody")), len(shop.traces())) == (0, 3)


def test_the_command_deletes_by_filters_only_when_told_to(shop, capsys):
    def cli(*words):
        with pytest.raises(SystemExit) as stopped:
            main(["traces", *words, "--home", str(shop.home)])
        return stopped.value.code, capsys.readouterr().out

    assert cli("delete")[0] == cli("delete", "--yes")[0] == cli("delete", "--find", " ", "--yes")[0] == 2
    code, listed = cli("delete", "--meta", f"user={WORD}")
    assert (code, "conv-a" in listed, len(shop.traces())) == (2, True, 3)
    assert cli("delete", "--meta", f"user={WORD}", "--yes") == (0, "✓ Deleted 2 turns.\n")
    assert cli("delete", "b1") == (0, "✓ Deleted 1 turn.\n")
    assert json.loads(cli("--json")[1]) == []


@pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
def test_nothing_is_left_of_a_log_in_any_format(tmp_path):
    data = Path(__file__).parents[1] / "data"
    read = 0
    paths = [path for folder in ("imports", "shapes", "spans") for path in (data / folder).glob("*.json*")]
    for number, path in enumerate(sorted(paths)):
        ws = pn.Workspace(tmp_path / str(number))
        try:
            turns = len(ws.import_traces(path))
        except pn.PepeError:  # such as a file of expected values
            continue
        read += 1
        assert ws.delete_traces(ws.conversations()) == turns, path
        with closing(sqlite3.connect(ws.home / "pepe_nb" / "store.db")) as db:
            tables = db.execute(
                "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'words'"
            ).fetchall()
            filled = {name for (name,) in tables if db.execute(f"SELECT 1 FROM {name}").fetchone()}
        assert filled <= {"sqlite_sequence", "topic_settings", "words_config", "words_data"}, path
    assert read > 20


def test_a_case_that_borrowed_from_a_deleted_trace_is_named(shop):
    borrowed = [{"name": "find", "args": {"who": WORD}, "result": f"{WORD} is gold"}]
    shop.save_cases(
        "s", [{"prompt": "Hi", "from_trace": "b1", "borrowed_results": borrowed}, {"prompt": "Bye"}]
    )
    with pytest.warns(pn.PepeWarning) as caught:
        shop.delete_traces("conv-a")
    assert notes_of(caught) == {"case_from_deleted_trace": "'Hi'"}
