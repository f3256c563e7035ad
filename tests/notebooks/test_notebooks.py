import copy
import json
import re
import runpy

import nbformat
import pytest
from support.browser import jupyter_environment

from pepe_nb.demo.launch import NOTEBOOKS

# What each notebook's prose says that its outputs show.
SHOWS = {
    "01_quickstart": ["3 of 3 done · 3 passed", "tool read_file was not called", "20 of 20 done"],
    "02_your_own_traces": ["2 of 2 done · 2 passed", "has no case", "refusal", "changed number"],
    "03_compare_models": ["worse", "inconclusive", "pass_at_k"],
    "04_catch_regressions": ["regressed", "exit code 1", "exit code 0", "edited"],
    "dashboard": ["TraceBrowser"],
}
OFFLINE = """
import sys

def refuse(event, args):
    if event == "socket.connect" and isinstance(args[1], tuple) and args[1][0] != "127.0.0.1":
        raise OSError(f"a notebook tried to reach {args[1]}")

sys.addaudithook(refuse)
"""
UNDER_A_GIGABYTE = """
import resource, sys
assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) < 1e9
"""
execute = runpy.run_path(str(NOTEBOOKS / "refresh.py"))["execute"]


def read(name):
    return nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)


def assert_tells_its_story(name, cells):
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert [
        output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"
    ] == []
    shown = json.dumps(outputs, ensure_ascii=False)
    assert [text for text in SHOWS[name] if text not in shown] == []
    assert "has none for this request" not in shown, "the recordings lack a response"


@pytest.fixture
def run(tmp_path, monkeypatch):
    for name, value in jupyter_environment(tmp_path / "jupyter").items():
        monkeypatch.setenv(name, value)

    def run(cells):
        code = nbformat.v4.new_code_cell
        notebook = nbformat.v4.new_notebook()
        notebook.cells += [code(OFFLINE), *cells, code(UNDER_A_GIGABYTE)]
        execute(notebook, tmp_path)
        return notebook.cells[1:-1]

    return run


def test_the_quickstart_runs(run):
    assert_tells_its_story("01_quickstart", run(read("01_quickstart").cells))


@pytest.mark.slow
@pytest.mark.parametrize("name", SHOWS)
def test_runs_twice_in_one_kernel(run, name):
    cells = read(name).cells
    done = run([*cells, *copy.deepcopy(cells)])
    assert_tells_its_story(name, done[: len(cells)])
    assert_tells_its_story(name, done[len(cells) :])


@pytest.mark.slow
def test_the_switch_for_your_own_traces(run, tmp_path):
    log = NOTEBOOKS.parent / "tests" / "data" / "imports" / "openai-requests.jsonl"
    cells = read("02_your_own_traces").cells
    for cell in cells:
        cell.source = cell.source.replace("MY_TRACES = None", f"MY_TRACES = {str(log)!r}")
    run(cells)
    (case, *_) = json.loads((tmp_path / "my-evals" / "evals" / "drafts.json").read_bytes())
    assert case["prompt"] in log.read_text("utf-8")


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_is_saved_fit_to_read(path):
    notebook, text = read(path.stem), path.read_text("utf-8")
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1)), "run notebooks/refresh.py"
    assert_tells_its_story(path.stem, notebook.cells)
    assert "vnd.jupyter.widget" not in text
    assert not re.search(r"""[\s'"(]/(tmp|home|Users|root|var)/""", text)
    assert str(NOTEBOOKS.parent) + "/" not in text
    assert len(text) < 500_000
    for link in re.findall(r"\]\((\w+\.ipynb)\)", text):
        assert (NOTEBOOKS / link).exists()
