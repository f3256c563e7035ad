import copy
import hashlib
import json
import re
import runpy
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import nbformat
import pytest
from nbclient.exceptions import CellExecutionError
from support.browser import jupyter_environment

from pepe_nb.demo.launch import NOTEBOOKS

# What each notebook's prose says that its outputs show.
SHOWS = {
    "01_quickstart": [
        "3 of 3 done · 3 passed",
        "tool read_file was not called",
        "refund: amount was 6000, expected 60",
    ],
    "02_your_own_traces": ["2 of 2 done · 2 passed", "has no case", "changed number"],
    "03_compare_models": ["worse", "inconclusive", "pass_at_k"],
    "04_catch_regressions": ["regressed", "exit code 1", "exit code 0", "edited", "was 58, expected 60"],
    "05_error_analysis": ["coupon", "tool_error", "amount was 20, expected 16", "6 of 6 done · 5 passed"],
    "06_prompt_experiment": ["20 of 20 done", "better", "worse"],
    "07_what_changed": ["gift card", "uncovered", "track_parcel", "exit code 1"],
    "dashboard": ["TraceBrowser"],
}
OFFLINE = """
import sys

def refuse(event, args):
    if event == "socket.connect" and isinstance(args[1], tuple) and args[1][0] != "127.0.0.1":
        raise OSError(f"a notebook tried to reach {args[1]}")

sys.addaudithook(refuse)
"""
# Binder's limit. `getrusage` won't do, since a kernel inherits the peak of the process that started it.
UNDER_A_GIGABYTE = """
import pathlib, sys

if sys.platform == "linux":
    kilobytes = int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    assert kilobytes < 1e6, kilobytes
"""
CLICKS = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
from support.widgets import press, row

for words in ("How much is the Pro plan?", "to ask for a refund", "Where is my order 1002?"):
    press(row(browser, words), "promote")
"""
CAUGHT = """
assert sorted(ws.cases("recorded").contains) == [["$49"], ["21 days"], ["Friday"]]
assert before.passed.all() and set(after.status) == {"failed"}
"""
AFTER_CLICKS = """
assert sorted(browser.promoted.prompt) == sorted(ws.cases("recorded").prompt)
suite = ws.home / "evals" / "recorded.json"
written = suite.read_bytes()
ws.promote(good)
ws.promote(good, contains=["Pro"])
assert suite.read_bytes() == written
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
    cells = run(
        [*read("01_quickstart").cells, nbformat.v4.new_code_cell(CAUGHT + "assert browser.promoted.empty")]
    )
    assert_tells_its_story("01_quickstart", cells)


def test_the_quickstart_runs_on_after_a_click_on_promote(run):
    cells = read("01_quickstart").cells
    shown = next(place for place, cell in enumerate(cells) if "pn.TraceBrowser" in cell.source)
    cells.insert(shown + 1, nbformat.v4.new_code_cell(CLICKS))
    done = run([*cells, nbformat.v4.new_code_cell(CAUGHT + AFTER_CLICKS)])
    assert_tells_its_story("01_quickstart", done)
    assert [output.text for output in done[shown + 3].outputs if "text" in output] == [
        "Promoted with a click: 3\n"
    ]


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


@pytest.fixture
def tau_bench(shared):
    """The notebook with its switch on and its site on loopback, and the part of the file that is served."""
    content = (shared / "traces" / "openai_chat" / "taubench_gpt4o_airline_tasks_0_19.json").read_bytes()

    class Site(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path.endswith("/gpt-4o-airline.json") else 404)
            self.end_headers()
            self.wfile.write(content)

    with HTTPServer(("127.0.0.1", 0), Site) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        cells = read("05_error_analysis").cells
        set_in(cells, "TAU_BENCH", True)
        set_in(cells, "SITE", f"http://127.0.0.1:{site.server_port}")
        yield cells, content
        site.shutdown()


def set_in(cells, name, value):
    (cell,) = (cell for cell in cells if re.search(rf"^{name} = ", cell.source, re.M))
    cell.source = re.sub(rf"^{name} = .*", f"{name} = {value!r}", cell.source, flags=re.M)


@pytest.mark.slow
def test_the_switch_for_tau_bench(run, tau_bench):
    cells, content = tau_bench
    set_in(cells, "SHA256", hashlib.sha256(content).hexdigest())
    # One of them stops part-way.
    counted = "assert dict(scored.status.value_counts()) == {'passed': 55, 'failed': 24, 'error': 1}"
    done = run([*cells, nbformat.v4.new_code_cell(counted)])
    assert "book_reservation" in json.dumps([cell.get("outputs") for cell in done])


@pytest.mark.slow
def test_a_download_with_another_hash_is_refused(run, tau_bench):
    with pytest.raises(CellExecutionError, match=r"ValueError.*127\.0\.0\.1.* is not the file"):
        run(tau_bench[0])


def test_the_saved_error_analysis_quotes_nothing_of_tau_bench():
    cells = read("05_error_analysis").cells
    assert any(cell.source.startswith("TAU_BENCH = False") for cell in cells)
    assert not re.search("reservation|airline", json.dumps([cell.get("outputs") for cell in cells]))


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
