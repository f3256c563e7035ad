import json

import pytest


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
