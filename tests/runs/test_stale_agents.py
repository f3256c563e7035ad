"""A rescore gives no verdict on an agent that has changed since the run."""

import subprocess
import sys

import pytest
from support.replay import result

import pepe_nb as pn
from pepe_nb.agents.loading import import_agent

CODE = """
from pathlib import Path

DAYS = 30
SETTINGS = {"tone": "kind"}
PROMPT = Path(__file__).with_name("prompt.md")
asked, count = [], 5


def policy():
    return f"{DAYS} days, {SETTINGS['tone']}, {PROMPT.read_text()}"


def answer(prompt):
    global count
    count += 1
    asked.append(prompt)
    return policy()
"""


@pytest.fixture
def desk(ws, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "returns_desk.py").write_text(CODE)
    (tmp_path / "prompt.md").write_text("Be brief.")
    import_agent(f"{tmp_path / 'returns_desk.py'}:answer")
    yield sys.modules["returns_desk"]
    sys.modules.pop("returns_desk", None)


EDITS = {
    "a number": lambda desk: setattr(desk, "DAYS", 14),
    "a dict": lambda desk: desk.SETTINGS.update(tone="curt"),
    "a helper": lambda desk: exec("def policy(): return 'Never'", vars(desk)),
    "the function": lambda desk: exec("def answer(prompt): return 'Never'", vars(desk)),
    "a prompt's file": lambda desk: desk.PROMPT.write_text("Be rude."),
    "its file, in a later process": lambda desk: [
        desk.PROMPT.with_name("returns_desk.py").write_text(CODE.replace("30", "14")),
        sys.modules.pop("returns_desk"),
    ],
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_function(ws, desk, edit):
    assert result(ws, desk.answer, {"contains": "30 days"}).passed
    assert ws.rescore(progress=False).passed.all()
    EDITS[edit](desk)
    assert "the agent changed since the run" in ws.rescore(progress=False).error[0]


def test_a_version_stands_for_all_but_the_files(ws, desk):
    desk.support = pn.FunctionAgent(desk.answer, version="1")
    run_id = result(ws, desk.support, {"contains": "30 days"}).run_id
    desk.DAYS = 14
    assert ws.rescore(run_id, progress=False).passed.all()
    desk.support = pn.FunctionAgent(desk.answer, version="2")
    assert not ws.rescore(run_id, progress=False).passed.any()


def test_a_prompt_with_tools(ws, desk, server):
    desk.support = pn.Agent("support", "Be brief.", [desk.policy], server.model())
    run_id = result(ws, desk.support, {"contains": "Hello"}).run_id
    assert ws.rescore(run_id, progress=False).passed.all()
    desk.support = pn.Agent("support", "Be rude.", [desk.policy], server.model())
    assert not ws.rescore(run_id, progress=False).passed.any()


SCRIPT = """
import sys
import pepe_nb as pn

def answer(prompt):
    return "{days} days"

ws = pn.Workspace(sys.argv[1])
ws.save_cases("s", [pn.Case(prompt="How long?", expect={{"contains": "{phrase}"}})])
print((ws.rescore() if len(ws.runs()) else ws.run("s", agent=answer)).status[0])
"""


@pytest.mark.slow
def test_a_script_may_change_its_checks_but_not_its_agent(ws, tmp_path):
    def status(days, phrase):
        (script := tmp_path / "go.py").write_text(SCRIPT.format(days=days, phrase=phrase))
        return subprocess.check_output([sys.executable, script, ws.home], text=True).split()[-1]

    assert [status(30, "30"), status(30, "days"), status(14, "days")] == ["passed", "passed", "error"]
    assert not ws.rescore(progress=False).passed.any()
