import json
from dataclasses import replace

import pytest

import pepe_nb as pn

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")


def bash(line, result="ok"):
    return "Bash", {"command": line, "timeout": 5000}, result


def edit(path, new="b"):
    return "Edit", {"file_path": path, "old_string": "a", "new_string": new}


@pytest.fixture
def session(did):
    return did(
        ("Read", {"file_path": "/srv/shop/cart.py"}, "x" * 50_000),
        ("TodoWrite", {"todos": []}),
        bash("ls && git status"),
        bash("cat > try.py <<'E'\nprint(1)\nE"),
        edit("/srv/shop/cart.py"),
        bash("cd /srv/shop && sed -i s/1/2/ version.txt && rm try.py"),
        bash("python -m pytest -q", "y" * 9000),
        meta={"cwd": "/srv/shop"},
    )


def test_a_session_gives_a_small_case(ws, did, session):
    case = ws.promote(session)
    assert (case.expect["files_changed"], case.expect["command_run"]) == (
        ["cart.py", "version.txt"],
        ["pytest"],
    )
    assert len(json.dumps(case.to_dict())) < 1200

    def failures(*more, edits=("/tmp/copy1/cart.py", "version.txt")):
        return pn.check(case.expect, did(*(edit(path, "c") for path in edits), bash("rg x; pytest"), *more))

    assert failures() == []
    assert failures(edits=["cart.py"]) == ["version.txt was not changed"]
    assert failures(bash("echo 1 >> setup.py")) == ["setup.py was changed, and is not expected"]
    assert "git push should not" in failures(bash("git add . && git -C . push origin"))[0]


def test_its_state_is_made_only_by_calls_that_stay_inside_the_copy(ws, session):
    (turn,) = session.turns
    more = [
        pn.Step("tool", name, text, args) for name, args, text in (bash("git push"), bash("echo > /tmp/x"))
    ]
    pushed = pn.Conversation(session.id, [replace(turn, steps=[*turn.steps, *more])])
    case = ws.promote(pushed, state=True, keep_tool_results=True)
    recorded = json.dumps([call.args for call in case.tool_results])
    assert case.expect["state"] == "recorded" and "git push" in case.expect["command_run"]
    assert not any(part in recorded for part in ("/srv", "/tmp", "push", "pytest"))
    with pytest.raises(pn.PepeError, match="not inside a copy"):
        ws.promote(pn.Conversation("conv-2", [replace(turn, meta={})]), state=True)


def test_a_turn_that_the_user_stopped_does_not_refuse_the_session(ws, did, session):
    def stopped(*calls):
        return did(*calls, prompt="No, wait", error="the user interrupted the turn").turns[0]

    turns = [stopped(bash("ls")), stopped(edit("notes.md")), session.turns[0], stopped(bash("ls"))]
    case = ws.promote(pn.Conversation("conv-1", turns))
    assert (case.later_prompts, case.expect["files_changed"]) == (
        ["Go ahead."],
        ["cart.py", "notes.md", "version.txt"],
    )


def test_a_file_that_only_some_sessions_changed_is_optional(ws, did):
    good = [did(*map(edit, paths), bash("pytest")) for paths in (["a.py"], ["a.py", "b.py"])]
    assert ws.learn(good).expect["files_changed"] == {"required": ["a.py"], "optional": ["b.py"]}


def test_a_large_change_is_kept_only_for_a_state_check(ws, did):
    large = did(edit("cart.py", "x = 1\n" * 5000), bash("pytest"))
    assert len(json.dumps(ws.promote(large, "s").to_dict())) < 1200
    assert "fails as recorded" not in list(ws.audit("s").finding)
    assert len(ws.promote(large, "s", state=True, update=True).tool_results) == 1


def test_on_a_copy_a_file_must_really_change(ws, did, tmp_path):
    (checkout := tmp_path / "shop").mkdir()
    (checkout / "cart.py").write_text("a")
    ws.promote(did(edit("cart.py"), bash("ls")), "s")

    @pn.tool
    def edit_file(path: str, old: str) -> str:
        file = pn.environment() / path
        file.write_text(file.read_text().replace(old, "c"))
        return "ok"

    def failures(old):
        agent = pn.FunctionAgent(lambda prompt: edit_file("cart.py", old), tools=[edit_file])
        return list(ws.run("s", agent=agent, environment=pn.Copy(checkout), progress=False).failures[0])

    assert (failures("a"), failures("not there")) == ([], ["cart.py was not changed"])
