"""The manual's examples, run as a reader would: each page from the top, in a new folder and home."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from support.model_server import call, prompt_of, say
from support.pages import ROOT, examples, reference
from support.pepe_server import FakePepe

import pepe_nb as pn
from pepe_nb import limits

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
ANCHORS = reference().anchors
FINDS_SOMETHING = "pepe-nb changes"  # the demo's traffic does get worse


def pages_with(*languages):
    pages = [page for page in PAGES if any(examples(page, language) for language in languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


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


def script_of(page, folder):
    """The page's Python. A block that opens with a file's name is saved as that file instead."""
    blocks = []
    for block in examples(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", block):
            (folder / named[1]).write_text(block, "utf-8")
        else:
            blocks.append(block)
    return "\n".join(blocks)


@pytest.mark.slow
@pages_with("python", "sh")
def test_examples(page, tmp_path, server):
    server.answer = obliging
    model = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "a-test-key"}
    ws = pn.demo_workspace(path=os.environ["PEPE_HOME"])
    with FakePepe() as pepe:
        code = script_of(page, tmp_path).replace("http://127.0.0.1:4000", pepe.url)
        (tmp_path / "page.py").write_text(code, "utf-8")
        ended = run(tmp_path, "page.py", **model)
    assert ended.returncode == 0, ended.stderr
    assert "has none for this request" not in ended.stdout + ended.stderr

    pepe_home = shutil.copytree(ROOT / "tests" / "data" / "pepe_home", tmp_path / "pepe")
    stand_ins = {
        "a1b2c3": ws.cases("support").from_trace[0],
        "~/.pepe/data/pepe.db": str(pepe_home / "data" / "pepe.db"),
    }
    for line in "".join(examples(page, "sh")).splitlines():
        program, *words = (stand_ins.get(word, word) for word in shlex.split(line))
        ended = run(tmp_path, "-m", program.replace("-", "_"), *words, **model)
        assert ended.returncode == (1 if line.startswith(FINDS_SOMETHING) else 0), (line, ended)
        assert ended.stdout and "Traceback" not in ended.stderr


def test_the_short_config(ws, server, monkeypatch):
    (config,) = examples(DOCS / "reference" / "agents.md", "json")
    (ws.home / "files").mkdir(parents=True)
    (ws.home / "config.json").write_text(config.replace("https://llm.example.com/v1", server.url))
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    monkeypatch.setenv("LLM_KEY", "the-big-key")
    assert [ws.ask("Hi", model=name).outcome for name in (None, "big")] == ["ok", "ok"]
    assert [body["model"] for body in server.requests] == ["qwen3", "my-model"]
    assert server.heads[1][1]["authorization"] == "Bearer the-big-key"


def test_the_github_actions_step(tmp_path):
    (workflow,) = examples(DOCS / "guides" / "gate-a-pull-request.md", "yaml")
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
            assert anchor in ANCHORS(headings), (target, anchor)


def test_the_pages_that_the_code_cites_exist():
    sources = [*(ROOT / "pepe_nb").rglob("*.py"), *(ROOT / "benchmarks").glob("*.py")]
    sources += (ROOT / "notebooks").glob("*.ipynb")
    cited = {name for path in sources for name in re.findall(r"docs/[\w/-]+\.md", path.read_text("utf-8"))}
    assert sorted(name for name in cited if not (ROOT / name).exists()) == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in readme] == []


def test_the_stated_limits_are_the_real_ones():
    page = (DOCS / "reference" / "limits.md").read_text("utf-8")
    stated = re.findall(r"^\| .*? \| ([\d,]+) ?(MB|GB)?", page, re.MULTILINE)
    units = {"": 1, "MB": limits.MB, "GB": 1024 * limits.MB}
    real = [value for name, value in vars(limits).items() if name.isupper() and name != "MB"]
    assert sorted(int(number.replace(",", "")) * units[unit] for number, unit in stated) == sorted(real)
