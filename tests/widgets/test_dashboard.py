import json

import pytest
from support.widgets import buttons, open_row, press, rows, text, until, value_of

import pepe_nb as pn
from pepe_nb.cli.demo import dashboard_page
from pepe_nb.cli.main import main
from pepe_nb.demo import launch
from pepe_nb.widgets.dashboard import Dashboard

LOG = json.dumps({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]})


@pytest.fixture
def run(ws, monkeypatch):
    """Run a command on this home, up to where it would start a server, and return its exit code."""
    monkeypatch.setenv("PEPE_HOME", str(ws.home))
    monkeypatch.setattr(launch, "dashboard", lambda home, extra: None)

    def command(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(list(arguments))
        return ended.value.code

    return command


def upload(header, name, content, piece=40):
    for start in range(0, len(content), piece):
        event = {"do": "upload", "with": {"name": name, "start": start, "size": len(content)}, "place": "top"}
        header._handle(event, [memoryview(content[start : start + piece].encode())])


def test_an_empty_home_takes_a_log_and_names_a_likely_folder(tmp_path):
    (tmp_path / "support-logs").mkdir()
    page = Dashboard(pn.Workspace(tmp_path / "suport-logs"), {})
    [header] = page.children
    assert "Did you mean" in text(header) and "support-logs" in text(header) and "ws." not in text(header)
    upload(header, "notes.jsonl", "not a log")
    assert "notes.jsonl" in text(header) and "pepe_nb-upload" not in text(header) and len(page.children) == 1
    upload(header, "../chat.jsonl", f"{LOG}\nbroken")
    assert "line 2" in text(header) and "pepe_nb-upload" not in text(header)
    assert "read 1 trace from chat.jsonl" in text(header) and "does not exist" not in text(header)
    assert len(rows(page.children[1])) == 1
    press(header, "Dismiss")
    assert "chat.jsonl" not in text(header)


def test_a_missing_model_is_asked_for_in_ways_that_the_page_has(ws, write, server, monkeypatch, run):
    write([{"prompt": "q", "expect": {"contains": ["Hello"]}}])
    panel = pn.RunPanel(ws)
    press(panel, "Run")
    assert text(panel).count("Add one beside Models") == 1 and "models=" not in text(panel)

    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    assert run("dashboard", "--models", "openai:a", "--timeout", "77") == 0
    page = dashboard_page()
    press(page.children[0], "Edit")
    open_row(editor := page.children[1], "q")
    press(editor, "Try this case")
    until(lambda: "✓ says “Hello”" in text(editor))
    assert server.requests[0]["model"] == "a" and ws.run_config()["options"]["timeout"] == 77


def test_the_demo_opens_beside_the_home(ws):
    page = Dashboard(ws, {})
    header = page.children[0]
    press(header, "Open the demo")
    assert rows(page.children[1]) and "TraceBrowser" in page._repr_mimebundle_()["text/html"]
    press(header, "Leave the demo")
    assert buttons(header, "Open the demo") and not ws.home.exists()


def test_the_commands_flags_reach_the_page(ws, write, tmp_path, monkeypatch, run):
    write([{"prompt": "q", "expect": {"contains": ["mine"]}}])
    (tmp_path / "dashboard_agent.py").write_text(
        "import pepe_nb as pn\nanswer = pn.FunctionAgent(lambda prompt: 'mine', tools=[])\n"
    )
    monkeypatch.chdir(tmp_path)
    flags = ["--agent", "dashboard_agent:answer", "--allow-tools", "bash", "--tool-results"]
    assert run("dashboard", *flags, "sometimes") == 2
    assert run("dashboard", *flags, "safe") == 0
    monkeypatch.chdir(ws.home)
    page = dashboard_page()
    press(page.children[0], "Replay")
    panel = page.children[1]
    assert value_of(panel, "Tool results") == "safe"
    press(panel, "Run")
    assert list(panel.wait(60).status) == ["passed"]
    assert ws.run_config()["options"]["allow_tools"] == ["bash"]


def test_the_environment_flag_reaches_the_page_and_no_action_runs_by_default(tmp_path, run):
    assert run("dashboard", "--environment", str(tmp_path / "missing")) == 2
    for flags, label, value in (
        ([], "Tool results", "auto"),
        (["--environment", str(tmp_path)], "Environment", "given"),
    ):
        assert run("dashboard", *flags) == 0
        page = dashboard_page()
        press(page.children[0], "Replay")
        assert value_of(page.children[1], label) == value
