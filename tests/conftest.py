import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from support.model_server import ModelServer

import pepe_nb as pn

SHARED = Path(__file__).resolve().parents[2] / "shared"
PROVIDERS = ("OPENAI_", "ANTHROPIC_", "OPENROUTER_", "OLLAMA_", "AZURE_")


def pytest_configure():
    # Started in the background, this process and its children would ignore interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Keep every test away from the user's home, keys and providers."""
    for name in list(os.environ):
        if name.startswith(("PEPE_", "LANGSMITH_", "LANGCHAIN_", "OTEL_", *PROVIDERS)):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PEPE_HOME", str(tmp_path / "default home"))


@pytest.fixture
def shared():
    """Public trace files that are kept outside the project."""
    if not (SHARED / "traces").is_dir():
        pytest.skip("the public trace files are not beside this checkout")
    return SHARED


@pytest.fixture
def ws(tmp_path):
    return pn.Workspace(tmp_path / "home é")


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture
def write(ws):
    """Write a suite file as Pepe would, or from raw text or bytes, and return its path."""

    def write_suite(content, name="s.json"):
        if not isinstance(content, str | bytes):
            content = json.dumps(content, indent=2, sort_keys=True, ensure_ascii=False)
        path = ws.home / "evals" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_suite


@pytest.fixture
def saved(ws):
    """The cases in a suite file, as plain JSON."""
    return lambda name="s": json.loads((ws.home / "evals" / f"{name}.json").read_bytes())


@pytest.fixture
def pepe(tmp_path):
    """A workspace on a copy of a home that Pepe wrote."""
    home = tmp_path / "Pepe's #1 home? 100%"
    return pn.Workspace(shutil.copytree(Path(__file__).parent / "data" / "pepe_home", home))
