import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pepe_nb as pn


@pytest.fixture
def store(ws):
    return ws._home.traces


@pytest.fixture
def old(tmp_path):
    """A home written by the first release. It is never regenerated."""
    return pn.Workspace(shutil.copytree(Path(__file__).parents[1] / "data" / "home_v1", tmp_path / "old"))


@pytest.fixture
def log(tmp_path):
    """Write records as JSON Lines, and return the path."""

    def write(*records, name="log.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(record) + "\n" for record in records))
        return tmp_path / name

    return write


@pytest.fixture
def python():
    """Run code in a process of its own."""
    return lambda code, *arguments: subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True
    )
