import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
from support.model_server import call, call_then_quote, say
from support.replay import result

import pepe_nb as pn
from pepe_nb import limits

posix = pytest.mark.skipif(os.name != "posix", reason="needs bash and symbolic links")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "files" / "sub").mkdir(parents=True)
    (tmp_path / "files" / "notes.txt").write_bytes("\ufeffum\r\ndois\r\ntrês".encode())
    (tmp_path / "outside.txt").write_text("private")
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    return tmp_path / "files"


@pytest.fixture
def agent(server, folder):
    tools = ["read_file", "write_file", "list_dir", "bash", "run_script"]
    return pn.Agent("a", tools=tools, model=server.model(), workspace=folder)


@pytest.fixture
def use(ws, server, agent):
    def make(*calls, **options):
        server.script(*calls, say("Done."))
        return ws.ask("Q", agent, allow_tools=["bash", "run_script"], **options).calls

    return make


def test_reading_and_listing(use):
    steps = use(
        call("read_file", path="notes.txt", offset=None, invented=1),
        call("read_file", path="sub/../notes.txt", offset=2, limit=1),
        call("list_dir"),
        call("read_file", path="absent"),
    )
    expected = ["um\ndois\ntrês", "dois\n", "notes.txt\nsub/", "Error: there is no file absent"]
    assert [step.text for step in steps] == expected


def test_writes_last_for_one_turn_and_leave_nothing_behind(use, folder):
    read = call("read_file", path="notes.txt")
    for path in ("notes.txt", str(folder / "notes.txt")):
        steps = use(read, call("write_file", path=path, content="new"), read)
        assert (steps[0].text[:2], steps[2].text) == ("um", "new")
    assert list(Path(tempfile.gettempdir()).iterdir()) == []


def test_the_copy_is_made_only_for_a_write(use, monkeypatch):
    monkeypatch.setattr(limits, "WORKSPACE_BYTES", 1)
    steps = use(call("read_file", path="notes.txt"), call("write_file", path="a", content=""))
    assert [step.status for step in steps] == ["ok", "error"] and "can be copied" in steps[1].text


@posix
@pytest.mark.parametrize("path", ["../outside.txt", "{tmp}/outside.txt", "link.txt", "up/outside.txt"])
def test_no_path_leads_out(use, folder, path):
    outside, path = folder.parent / "outside.txt", path.format(tmp=folder.parent)
    (folder / "link.txt").symlink_to(outside)
    (folder / "up").symlink_to("..")
    read = call("read_file", path=path)
    steps = use(read, call("list_dir", path="up"), call("write_file", path=path, content="changed"), read)
    assert [step.status for step in steps[:2]] == ["denied", "denied"]
    assert not any("private" in step.text for step in steps) and outside.read_text() == "private"


@posix
def test_an_inner_link_points_into_the_copy(use, folder):
    (folder / "alias").symlink_to(folder / "notes.txt")
    steps = use(call("write_file", path="alias", content="new"), call("read_file", path="notes.txt"))
    assert steps[1].text == "new" and b"dois" in (folder / "notes.txt").read_bytes()


def test_a_huge_file_is_clipped(use, folder):
    (folder / "big").write_text("x" * 3 * limits.TOOL_OUTPUT_CHARS)
    [step] = use(call("read_file", path="big"))
    assert step.clipped and len(step.text) < limits.TOOL_OUTPUT_CHARS + 20


@pytest.mark.parametrize("name", ["bash", "run_script"])
def test_the_shell_is_denied_unless_named(ws, server, agent, tmp_path, name):
    command = f"echo > {tmp_path / 'ran'}"
    server.answer = call_then_quote(name, command=command, code=command, language="bash")
    other = {"bash", "run_script"} - {name}
    assert f"--allow-tools {name}" in result(ws, agent, {"tool_called": name}, allow_tools=other).failures[0]
    with pytest.warns(pn.PepeWarning, match=f"--allow-tools {name}"):
        ws.run("s", agent=agent, progress=False)
    assert not (tmp_path / "ran").exists()


@posix
def test_bash_runs_in_the_copy_without_the_environments_keys(use, folder, monkeypatch):
    monkeypatch.setenv("INNOCENT_NAME", "s3cret")
    steps = use(call("bash", command="rm notes.txt; ls; echo oops >&2; exit 3"), call("bash", command="env"))
    assert steps[0].text == "exit_status=3\nsub\noops\n" and (folder / "notes.txt").exists()
    assert "PATH=" in steps[1].text and "s3cret" not in steps[1].text


@posix
def test_time_and_output_are_capped(use):
    slow, loud = use(call("bash", command="sleep 60", timeout_ms=100), call("bash", command="yes"))
    assert "timed out" in slow.text and "bytes of output" in loud.text


@posix
def test_a_background_child_ends_with_the_call(use, tmp_path):
    [step] = use(call("bash", command=f"(sleep 0.5; echo > {tmp_path / 'late'}) & echo started"))
    time.sleep(0.7)
    assert step.text == "exit_status=0\nstarted\n" and not (tmp_path / "late").exists()


def test_run_script_takes_code_or_a_file_inside_the_workspace(use, folder):
    (folder / "echo.py").write_text("import sys; print(sys.argv[1], end='')")
    steps = use(
        call("run_script", language="python", code="print(6 * 7, end='')"),
        call("run_script", file="echo.py", args=["$HOME; x"]),
        call("run_script", file="../outside.txt"),
    )
    assert [step.text for step in steps[:2]] == ["exit_status=0\n42", "exit_status=0\n$HOME; x"]
    assert steps[2].status == "denied"


@posix
def test_a_looping_link_is_no_way_out(use, folder):
    (folder / "link").symlink_to(folder.parent / "outside.txt")
    (folder / "loop").symlink_to("loop")
    (folder / "up").symlink_to(folder.parent)
    (folder / "hidden").symlink_to("loop/../link")
    steps = use(
        *(
            call("read_file", path=path)
            for path in ("loop/../link", "hidden", "loop", "loop/../up/outside.txt")
        ),
        call("list_dir", path="loop/../up"),
    )
    assert all(step.status != "ok" and "private" not in step.text for step in steps)


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs /proc")
def test_a_child_that_leaves_the_process_group_ends_with_the_call(use, tmp_path):
    starts = ("timeout 9", "setsid", "env -i timeout 9")
    children = [f"{start} sh -c 'echo $$ >> {tmp_path}/began; exec sleep 9' &" for start in starts]
    wait = f"until [ $(wc -l < {tmp_path}/began) = 3 ]; do sleep 0.01; done"
    (tmp_path / "began").touch()
    [step] = use(call("bash", command=" ".join([*children, wait])))
    assert step.text == "exit_status=0\n"
    for pid in (tmp_path / "began").read_text().split():
        with suppress(FileNotFoundError):  # or else it has died, where nothing reaps it
            assert Path("/proc", pid, "stat").read_text().split()[2] == "Z"
