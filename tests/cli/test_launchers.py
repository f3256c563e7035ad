import os
from pathlib import Path

import pytest

from pepe_nb.demo import launch, story


@pytest.fixture
def calls(monkeypatch):
    made = []
    for module, name in ((launch, "lab"), (launch, "dashboard"), (story, "tell")):
        monkeypatch.setattr(module, name, lambda *args: made.append(args))
    return made


@pytest.mark.parametrize(
    ("typed", "passed"),
    [
        ("demo", (False,)),
        ("demo --recorded --home h", (True,)),
        ("lab", (None, [])),
        ("lab --port 9000 --no-browser", (None, ["--port", "9000", "--no-browser"])),
        ("lab books --ip=127.0.0.1 -y", (Path("books"), ["--ip=127.0.0.1", "-y"])),
        ("dashboard --port 9000 --home h", (Path("h"), ["--port", "9000"])),
        ("--home h dashboard", (Path("h"), [])),
    ],
)
def test_unknown_flags_pass_through(cli, calls, typed, passed):
    assert cli(*typed.split()).code == 0
    assert calls == [passed]


def test_labs_kernels_get_the_home(cli, calls, tmp_path):
    cli("lab", "--home", "h")
    assert os.environ["PEPE_HOME"] == str(tmp_path / "h")
