import os
import re
import socket
import subprocess
import sys

import pytest

from pepe_nb.demo.story import tell

BEATS = [
    "plain Python, no model",
    "asserts refund(order=5003, amount=60)",
    "3/3 passed",
    "refund: amount was 6000, expected 60",
    "added to recorded: How much is the Pro plan?",
    "total: 3/3 passed",
    "✗ How much is the Pro plan?",
    "tool read_file was not called",
    "$29",
    "summary",
    "local:smollm2-1.7b   3/3 passed",
    "local:smollm2-360m",
]


def assert_whole_story(text):
    for beat in BEATS:
        assert beat in text
        text = text.partition(beat)[2]


def test_the_recorded_story_says_that_it_is_recorded(capsys):
    tell(recorded=True)
    said = capsys.readouterr().out
    assert "recordings" in said.splitlines()[0]
    assert_whole_story(said)


def test_without_the_extra_it_says_so_and_goes_on(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    tell(recorded=False)
    said = capsys.readouterr().out
    assert "'local' extra" in said and "are recordings" in said
    assert_whole_story(said)


def test_when_the_download_fails_it_says_so_and_goes_on(tmp_path):
    pytest.importorskip("xllamacpp")
    with socket.socket() as closed:  # bound, so that it is ours, but never listening
        closed.bind(("127.0.0.1", 0))
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
            "NO_PROXY": "127.0.0.1",
            "PEPE_NB_CACHE": str(tmp_path),
            "PYTHONUTF8": "1",
        }
        code = "from pepe_nb.demo.story import tell; tell(False)"
        said = subprocess.check_output([sys.executable, "-c", code], env=env, encoding="utf-8")
    assert "Can't download" in said and "are recordings" in said
    assert_whole_story(said)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_live_story(capsys):
    tell(recorded=False)
    said = capsys.readouterr().out
    assert "recordings" not in said
    assert_whole_story(said)
    assert re.search(r"1/1 passed.*orders\[5001]\.refunded was [\d.]+, expected 16", said, re.DOTALL)
