"""Installed as a user would, into a new environment outside the checkout."""

import os
import shutil
import subprocess
import sys
from functools import partial

import httpx
import pytest
from support.browser import LAB_FLAGS, serving
from support.pages import ROOT, examples

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(1200),
    pytest.mark.skipif(not shutil.which("uv"), reason="uv is not on PATH"),
]


def run(folder, *command, code=0):
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    ended = subprocess.run(command, cwd=folder, env=env, capture_output=True, encoding="utf-8")
    assert ended.returncode == code, ended.stdout + ended.stderr
    return ended.stdout + ended.stderr


@pytest.fixture(params=["wheel", "git"])
def source(request, tmp_path):
    if request.param == "git":
        return f"git+{ROOT.as_uri()}"
    run(tmp_path, "uv", "build", "--out-dir", "dist", ROOT)  # through the sdist, so that is tried too
    return next(tmp_path.glob("dist/*.whl")).as_uri()


def test_a_new_install_works(source, tmp_path, server):
    here, python, command = partial(run, tmp_path), tmp_path / "env/bin/python", tmp_path / "env/bin/pepe-nb"
    here("uv", "venv", "--python", sys.executable, "env")
    install = partial(here, "uv", "pip", "install", "--compile-bytecode", "--python", python)
    install(f"pepe-nb @ {source}")

    assert next(tmp_path.glob("env/lib/*/site-packages/pepe_nb/py.typed"))
    assert next(tmp_path.glob("env/lib/*/site-packages/pepe_nb-*/licenses/LICENSE"))
    assert "tool read_file was not called" in here(command, "demo", "--recorded")
    assert "prompt-injection" in here(command, "eval", "list")
    assert "amount was 6000, expected 60" in here(python, "-c", examples(ROOT / "README.md", "python")[0])
    assert "<svg" in (tmp_path / "report.html").read_text("utf-8")

    assert 'pip install ".[lab]"' in here(command, "lab", code=2)
    for extra, line in {
        "local": "ws.run('smoke', models='local:smollm2-360m')",
        "export": "pn.export(ws.cases('smoke'), 'smoke.xlsx')",
        "otel": "ws.span_processor()",
        "server": f"ws.run('smoke', agent=pn.PepeServer({server.url!r}))",
    }.items():
        said = here(python, "-c", f"import pepe_nb as pn; ws = pn.Workspace(); {line}", code=1)
        assert f'pip install ".[{extra}]"' in said

    install(f"pepe-nb[lab] @ {source}")
    with serving(tmp_path, "lab", *LAB_FLAGS, python=python) as url:
        notebook = httpx.URL(url).copy_with(path="/api/contents/01_quickstart.ipynb")
        assert httpx.get(notebook, trust_env=False, timeout=60).json()["content"]["cells"]
