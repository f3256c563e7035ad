import io
import json

import pytest

import pepe_nb as pn


@pytest.fixture
def stored(monkeypatch):
    def trace(key, amount):
        steps = [pn.Step("tool", "get_order", "7", {}), pn.Step("tool", "refund", "ok", {"amount": amount})]
        return pn.Trace(id=key, prompt="I am ana@example.com", reply="Done.", steps=steps)

    pn.Workspace()._home.traces.add([trace("good", 20), trace("also", 20), trace("wrong", 200)])


def test_tools_are_listed_and_marked(cli, stored):
    assert cli("tools", "mark", "--lookups", "refund,ping", "--actions", "get_*").code == 0
    assert {row["name"]: row["kind"] for row in cli("tools", "--json").json} == {
        "get_order": "action",
        "ping": "lookup",
        "refund": "lookup",
    }
    assert "marked as get_*" in cli("tools").out
    assert cli("tools", "mark").code == 2


def test_adding_says_what_is_asserted_and_warns_of_personal_data(cli, stored):
    ended = cli("eval", "add", "good", "--actions")
    assert 'asserts actions: {"name": "refund", "args": {"amount": 20}}' in ended.out
    assert "an e-mail address" in ended.err
    ended = cli("eval", "add", "also", "--redact", "--json")
    assert "ana@" not in ended.out
    assert "A stand-in replaces an e-mail address" in ended.err


def test_many_ids_can_be_piped_in(cli, stored, monkeypatch):
    pn.Workspace().label("wrong", "bad")
    monkeypatch.setattr("sys.stdin", io.StringIO("good\nalso wrong\n"))
    written = cli("eval", "add", "-", "--json").json
    assert ([each["case"]["from_trace"] for each in written["cases"]], list(written["refused"])) == (
        ["good", "also"],
        ["wrong"],
    )


def test_a_failure_is_added_with_what_should_have_happened(cli, stored, tmp_path):
    expect = json.dumps({"actions": [{"name": "refund", "args": {"amount": 20}}]})
    (tmp_path / "right.json").write_text(expect)
    assert "passes expect" in cli("eval", "add", "good", "--expect", expect).err
    case = cli("eval", "add", "wrong", "--expect", "right.json", "--known-failure", "--json").json["case"]
    assert (case["expect"], case["known_failure"]) == (json.loads(expect), True)
