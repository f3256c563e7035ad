"""The manual's examples, run as a reader would: each page from the top, in a new folder and home."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.model_server import call, prompt_of, say
from support.pages import ROOT, examples
from support.pepe_server import FakePepe

import pepe_nb as pn
from pepe_nb import limits

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Half of the two-model examples is a weak model, whose failures they are there to show.
MAY_FAIL = re.compile(r"smollm2-360m|-warm")


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if examples(page, language)], ids=lambda page: page.stem
    )


def obliging(body):
    """A model that calls its first tool with the prompt's number, then quotes the result."""
    if body["messages"][-1]["role"] == "tool":
        return say(body["messages"][-1]["content"])
    if not (number := re.search(r"\d+", prompt_of(body))) or not body.get("tools"):
        return say("Hello.")
    tool = body["tools"][0]["function"]
    name, schema = next(iter(tool["parameters"]["properties"].items()))
    return call(tool["name"], **{name: int(number[0]) if schema["type"] == "integer" else number[0]})


def run(folder, *command, **variables):
    return subprocess.run(
        [sys.executable, *command],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder), "PYTHONUTF8": "1"} | variables,
        capture_output=True,
        encoding="utf-8",
    )


@pytest.mark.slow
@pages_with("python")
def test_python_examples(page, tmp_path, server):
    server.answer = obliging
    with FakePepe() as pepe:
        code = "\n".join(examples(page, "python")).replace("http://127.0.0.1:4000", pepe.url)
        (tmp_path / "page.py").write_text(code, "utf-8")
        ended = run(tmp_path, "page.py", OPENAI_BASE_URL=server.url, OPENAI_API_KEY="a-test-key")
    assert ended.returncode == 0, ended.stderr
    assert "has none for this request" not in ended.stdout + ended.stderr


@pytest.mark.slow
@pages_with("sh")
def test_shell_examples(page, tmp_path):
    ws = pn.demo_workspace(path=os.environ["PEPE_HOME"])
    pepe = shutil.copytree(ROOT / "tests" / "data" / "pepe_home", tmp_path / "pepe")
    stand_ins = {
        "a1b2c3": ws.traces(outcome="ok").id[0],
        "~/.pepe/data/pepe.db": str(pepe / "data" / "pepe.db"),
    }
    for line in "".join(examples(page, "sh")).splitlines():
        program, *words = (stand_ins.get(word, word) for word in shlex.split(line))
        ended = run(tmp_path, "-m", program.replace("-", "_"), *words)
        assert ended.returncode in ((0, 1) if MAY_FAIL.search(line) else (0,)), (line, ended)
        assert ended.stdout and "Traceback" not in ended.stderr


def test_the_short_config(ws, server, monkeypatch):
    (config,) = examples(ROOT / "docs" / "agents.md", "json")
    (ws.home / "files").mkdir(parents=True)
    (ws.home / "config.json").write_text(config.replace("https://llm.example.com/v1", server.url))
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    monkeypatch.setenv("LLM_KEY", "the-big-key")
    assert [ws.ask("Hi", model=name).outcome for name in (None, "big")] == ["ok", "ok"]
    assert [body["model"] for body in server.requests] == ["qwen3", "my-model"]
    assert server.heads[1][1]["authorization"] == "Bearer the-big-key"


def test_the_github_actions_step(tmp_path):
    (workflow,) = examples(ROOT / "docs" / "cli.md", "yaml")
    command = re.search(r"pepe-nb (eval .*?)\s+env:", workflow, re.DOTALL)[1]
    ws = pn.demo_workspace(path=tmp_path / "agent")
    pn.export(ws.run("support", progress=False), ws.home / "baseline.jsonl")
    assert run(tmp_path, "-m", "pepe_nb", *command.split()).returncode == 0
    assert (tmp_path / "junit.xml").exists() and (tmp_path / "report.md").exists()


@pages_with("json")
def test_json_examples_parse(page):
    assert all(json.loads(text) for text in examples(page, "json"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_stated_limits_are_the_real_ones():
    stated = re.findall(
        r"^\| .*? \| ([\d,]+) ?(MB|GB)?", Path(ROOT, "docs", "limits.md").read_text("utf-8"), re.M
    )
    units = {"": 1, "MB": limits.MB, "GB": 1024 * limits.MB}
    real = [value for name, value in vars(limits).items() if name.isupper() and name != "MB"]
    assert sorted(int(number.replace(",", "")) * units[unit] for number, unit in stated) == sorted(real)
