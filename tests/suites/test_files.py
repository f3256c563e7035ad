import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import pepe_nb as pn
from pepe_nb import limits
from pepe_nb.jsonio import write_atomically

PEPES = (Path(__file__).parents[1] / "data" / "pepe_home" / "evals" / "recorded.json").read_bytes()
TRACE = pn.Trace(prompt="Hi", reply="Hello", tools=["a"])


@pytest.mark.filterwarnings("ignore:Saved 1 case with no checks")
def test_pepes_file_is_written_again_byte_for_byte(ws, write):
    write(PEPES)
    assert ws.save_cases("from_frame", ws.cases("s")).read_bytes() == PEPES
    assert ws.save_cases("from_cases", [pn.Case(**c) for c in json.loads(PEPES)]).read_bytes() == PEPES


def test_promoting_and_removing_leaves_the_same_bytes(ws, write):
    path = write(original := PEPES.replace(b"Good morning! W", b"\\u001F \\\\u001f W"))
    ws.promote(TRACE, suite="s")
    assert path.read_bytes().startswith(original[:-2])
    assert ws.remove_case("s", "Hi").from_trace == TRACE.id
    assert path.read_bytes() == original


def test_saving_no_change_keeps_a_files_own_layout(ws, write):
    path = write(text := '\ufeff[{"prompt": "Hi", "expect": {"contains": 1.50}, "agent": null}]\r\n')
    ws.save_cases("s", ws.cases("s"))
    assert path.read_bytes() == text.encode()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_file_as_windows_saves_it(ws, write, encoding):
    write(PEPES, "clean.json")
    path = write(("\n\n" + PEPES.decode() + "\n\n").replace("\n", "\r\n").encode(encoding), "Suíte 1.JSON")
    assert ws.cases("Suíte 1").drop(columns="suite").equals(ws.cases("clean").drop(columns="suite"))
    ws.promote(TRACE, suite="Suíte 1")
    assert path.read_bytes().startswith(PEPES[:-2])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"prompt": "a"},\n]', "line 2, column 16: a trailing comma"),
        ('```json\n[{"prompt": "a"}]\n```', "line 1, column 1: a Markdown code fence"),
        ('[\n// smoke\n{"prompt": "a"}]', "line 2, column 1: a comment"),
        ("[\n{“prompt”: “a”}]", "line 2, column 2: smart quotes"),
        ('[{"prompt": "a”,\n"name": "b"}]', "line 1.*smart quotes"),
        ("[{'prompt': 'a'}]", "single quotes"),
        ('[{"prompt": "a", "expect": {"matches": "\\d"}}]', "lone backslash"),
        ('[{"prompt": "a"}', "ends too early"),
        ("", "empty"),
        ('{"prompt": "a"}', "line 1: a suite is a list"),
        (
            '[{"prompt": "{\\"a\\": 1, \\"a\\": 2"},\n{"prompt": "b",\n"x": {"prompt": 1},\n"prompt": "c"}]',
            r'line 4: the key "prompt" is repeated.*line 2',
        ),
        ('[{"a": 1,\r\n"\\u0061": 2}]'.encode("utf-16"), "line 2: the key .* is repeated"),
        ('[\n{"prompt": "é"}]'.encode("cp1252"), "line 2: this is not UTF-8"),
        ([{"prompt": "a"}, "b"], "case 2: a case is an object"),
        ([{"name": "n"}], r'case 1 \(n\): key "prompt" is missing'),
        ([{"promt": "a"}], 'Did you mean "prompt"'),
        ([{"prompt": "a", "expects": {"contains": "a"}}], 'Did you mean "expect"'),
        ([{"prompt": "a", "checks": {"contains": "a"}}], 'Did you mean "expect"'),
        ([{"prompt": "a", "contains": "a"}], 'belongs inside "expect"'),
        ([{"prompt": "a", "Tools_called": "a"}], 'belongs inside "expect"'),
        ([{"prompt": "a", "expect": {"contain": "a"}}], r"case 1 \(a\).*Did you mean 'contains'"),
        ([{"prompt": "a", "expect": {"matches": "("}}], r"invalid regex /\(/"),
        ([{"prompt": "a", "expect": {"tool_not_called": "bash, run_script"}}], "would forbid nothing"),
        ([{"prompt": "a", "expect": {"tool_not_called": "['bash']"}}], "would forbid nothing"),
        ([{"prompt": "a", "history": "earlier"}], 'key "history"'),
    ],
)
def test_a_broken_file_is_explained_and_never_replaced(ws, write, content, message):
    path = write(content, "smoke.json")  # it must not fall back to the bundled suite either
    before = path.read_bytes()
    for action in (
        lambda: ws.cases("smoke"),
        lambda: ws.run("smoke", agent=pytest.fail),
        lambda: ws.promote(TRACE, suite="smoke"),
        lambda: ws.save_cases("smoke", [{"prompt": "a"}]),
        lambda: ws.remove_case("smoke", "a"),
    ):
        with pytest.raises(pn.PepeError, match=rf"smoke\.json.*{message}"):
            action()
    assert path.read_bytes() == before


def test_one_broken_suite_does_not_hide_the_others(ws, write):
    write("[", "bad.json")
    write(PEPES, "good.json")
    with pytest.warns(pn.PepeWarning, match=r"bad\.json"):
        suites = ws.suites().set_index("suite")
    assert suites.cases["good"] == 4
    assert list(suites.index[suites.cases.isna()]) == ["bad"]
    with pytest.raises(pn.PepeError, match="Did you mean 'good'"):
        ws.cases("Goood")


def test_a_typed_number_is_that_text(ws, write):
    write('[{"prompt": "a", "expect": {"contains": [42, 1.50, 1e3], "not_contains": 7}}]')
    assert ws.cases("s").loc[0, ["contains", "not_contains"]].tolist() == [["42", "1.50", "1e3"], ["7"]]


def test_a_lone_surrogate_in_a_file_is_shown_and_run(ws, write):
    write('[{"prompt": "a\\ud83d\\u0000", "note": "\\udc00", "expect": {"contains": "\\u0000"}}]')
    assert list(ws.cases("s").prompt) == ["a\ufffd\0"]
    assert ws.run("s", agent=lambda prompt: prompt + "\ud83d", progress=False).passed.all()


def test_a_list_in_quotes_is_never_silently_one_phrase(ws, write):
    cases = [{"prompt": "a", "expect": {"not_contains": "['a', 'b']"}}]
    with pytest.raises(pn.PepeError, match="not a list in quotes"):
        ws.save_cases("s", cases)
    write(cases)
    with pytest.raises(pn.PepeError, match="one phrase"):
        ws.run("s", agent=lambda prompt: "a", progress=False)


def test_removing_by_name_or_id(ws, write, saved):
    write([{"name": "twin", "prompt": "a"}, {"name": "twin", "prompt": "b"}])
    with pytest.raises(pn.PepeError, match="2 cases are named"):
        ws.remove_case("s", "twin")
    with pytest.raises(pn.PepeError, match="Did you mean 'twin'"):
        ws.remove_case("s", "twim")
    with pytest.raises(pn.PepeError, match="bundled"):
        ws.remove_case("smoke", "anything")
    ws.remove_case("s", ws.cases("s").case_id[0])
    assert saved() == [{"name": "twin", "prompt": "b"}]


def test_seeding_never_replaces_a_file(ws, write):
    mine = write("broken", "smoke.json")
    assert "safety" in ws.seed()
    assert ws.seed() == []
    assert mine.read_text() == "broken"


@pytest.mark.skipif(os.name == "nt", reason="modes and links")
def test_a_write_keeps_the_mode_and_a_link(ws, write, tmp_path):
    real = write(PEPES).rename(tmp_path / "in git.json")
    real.chmod(0o640)
    (ws.home / "evals" / "s.json").symlink_to(real)
    ws.promote(TRACE, suite="s")
    assert len(json.loads(real.read_bytes())) == 5
    assert real.stat().st_mode & 0o777 == 0o640


@pytest.mark.skipif(os.name == "nt", reason="named pipes")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(pipe, b"[]")
        assert reader.read() == b"[]"


def test_a_full_disk_leaves_the_old_file(ws, write, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path = write(PEPES)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(pn.PepeError, match=r"No space left.*unchanged"):
        ws.promote(TRACE, suite="s")
    assert path.read_bytes() == PEPES
    assert list(path.parent.iterdir()) == [path]


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def test_nothing_is_written_that_could_not_be_read_again(ws, monkeypatch):
    path = ws.save_cases("s", [{"prompt": "a", "deep": nested(limits.JSON_DEPTH - 2)}])
    before = path.read_bytes()
    assert ws.save_cases("s", ws.cases("s")).read_bytes() == before
    monkeypatch.setattr(limits, "SUITE_BYTES", limits.MB)
    for value in (nested(limits.JSON_DEPTH - 1), "x" * limits.MB, float("nan"), object()):
        with pytest.raises(pn.PepeError, match="Not saved"):
            ws.save_cases("s", [{"prompt": "a", "extra": value}])
    assert path.read_bytes() == before


CAPPED = """
import resource, sys, pepe_nb as pn
ws = pn.Workspace(sys.argv[1])
resource.setrlimit(resource.RLIMIT_AS, (300 << 20, 300 << 20))
for suite in sys.argv[2:]:
    try:
        ws.remove_case(suite, "a")
    except pn.PepeError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a memory cap")
def test_files_past_a_limit_are_refused_under_a_memory_cap(ws, write):
    os.truncate(write("[", "huge.json"), 4096 * limits.MB)
    write("[" * 5_000_000, "deep.json")
    write("[" + '"ab",' * 5_000_000 + "1]", "wide.json")
    command = [sys.executable, "-c", CAPPED, ws.home, "huge", "deep", "wide"]
    huge, deep, wide = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert "over the limit of 64 MB" in huge
    assert "nested deeper than the limit of 200" in deep
    assert "not enough memory" in wide
