import os
from pathlib import Path

import pytest
from support.model_server import ModelServer

import pepe_nb as pn

SHARED = Path(__file__).resolve().parents[2] / "shared"
PROVIDERS = ("OPENAI_", "ANTHROPIC_", "OPENROUTER_", "OLLAMA_", "AZURE_")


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
