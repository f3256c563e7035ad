import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from support.model_server import prompt_of, say

from pepe_nb.checks.checks import CHECKS
from pepe_nb.cli.main import main

DATA = Path(__file__).parents[1] / "data"


class Ended(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Run the command line in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    checks = CHECKS.copy()

    def run(*args):
        with pytest.raises(SystemExit) as stopped:
            main([str(arg) for arg in args])
        return Ended(stopped.value.code, *capfd.readouterr())

    yield run
    for name in CHECKS.keys() - checks:
        del CHECKS[name]


@pytest.fixture
def spawn(tmp_path, tmp_path_factory, monkeypatch):
    """Start `python ARGS` as a real process."""
    started = []
    if sys.dont_write_bytecode:  # each process would spend most of its time compiling
        monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "")
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))

    def start(*args, env=None, **streams):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        command = [sys.executable, *map(str, args)]
        started.append(subprocess.Popen(command, cwd=tmp_path, env=os.environ | (env or {}), **streams))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def write_suite():
    def write(name, cases):
        path = Path(os.environ["PEPE_HOME"], "evals", f"{name}.json")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(cases), "utf-8")
        return path

    return write


@pytest.fixture
def home(server, write_suite):
    """The default home, with the suite `words` and two models that repeat the prompt."""
    words = ("one", "two", "three")
    suite = write_suite("words", [{"name": w, "prompt": w, "expect": {"contains": [w]}} for w in words])
    models = {name: {"model": name, "base_url": server.url} for name in "ab"}
    (suite.parents[1] / "config.json").write_text(json.dumps({"models": models, "default_model": "a"}))
    server.answer = lambda body: say(prompt_of(body))
    return suite.parents[1]


@pytest.fixture
def pepe(server, monkeypatch):
    """A copy of a real Pepe home as the default one, with every model on the loopback server."""
    folder = Path(shutil.copytree(DATA / "pepe_home", os.environ["PEPE_HOME"]))
    config = json.loads((folder / "config.json").read_bytes())
    for model in config["models"].values():
        model["base_url"] = server.url
    (folder / "config.json").write_text(json.dumps(config))
    for name in ("LOCAL_MAIN_KEY", "LOCAL_SMALL_KEY", "HARBOR_WRITER_KEY", "DEMO_TEAM"):
        monkeypatch.setenv(name, f"secret-{name}")
    return folder
