import json
import os
import shutil
import subprocess

import pytest

import pepe_nb as pn
from pepe_nb.cli.main import main
from pepe_nb.suites import git as driver

pytestmark = [
    pytest.mark.skipif(not shutil.which("git"), reason="git is not installed"),
    pytest.mark.filterwarnings("ignore::pepe_nb.notes.PepeWarning"),
]


def case(name, **more):
    return {"name": name, "prompt": f"{name}?", "expect": {"contains": [name]}} | more


A, B, C, D = map(case, "abcd")


@pytest.fixture
def merge(tmp_path):
    """Merge three versions with the driver alone. Returns the text and what is in conflict."""

    def run(*versions, name="s.json"):
        paths = [tmp_path / side for side in ("base", "ours", "theirs")]
        for path, version in zip(paths, versions, strict=True):
            path.write_text(version if isinstance(version, str) else json.dumps(version, indent=2))
        conflict = driver.merge(*paths, tmp_path / name)
        return paths[1].read_text(), conflict

    return run


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        ([B], [B, D], [B, A], [B, D, A]),
        ([], [B], [A], [B, A]),
        ("", [B], [A], [B, A]),
        ([A], [A, B, C], [A, B, D], [A, B, C, D]),
        ([A, B], [A, B, C], [D, A, B], [D, A, B, C]),
        ([A, B], [A], [A, B, C], [A, C]),
        ([A, B], [A, B, C], [B, A], [B, A, C]),
        ([A, A], [A], [A, A, B], [A, B]),
        ([A], [A | {"name": "z"}], [A | {"skip": True}], [A | {"name": "z", "skip": True}]),
        (
            [A],
            [A | {"expect": {"contains": ["z"]}}],
            [A | {"expect": {"contains": ["a"], "own_check": 1}}],
            [A | {"expect": {"contains": ["z"], "own_check": 1}}],
        ),
        ([], *([case("hi", from_trace=n)] for n in "12"), [case("hi", from_trace=n) for n in "12"]),
    ],
)
def test_changes_to_different_things_merge(merge, base, ours, theirs, merged):
    text, conflict = merge(base, ours, theirs)
    assert (json.loads(text), conflict) == (merged, None)


def one_side(text, side):
    kept, inside = [], None
    for line in text.splitlines():
        if line[:7] in (marks := {"<<<<<<<": 0, "=======": 1, ">>>>>>>": None}):
            inside = marks[line[:7]]
        elif inside in (None, side):
            kept.append(line)
    return json.loads("\n".join(kept))


@pytest.mark.parametrize(
    ("base", "ours", "theirs"),
    [
        ([A], [A | {"prompt": "x"}], [A | {"prompt": "y"}]),
        ([A], [], [A | {"skip": True}]),
        ([], [case("a", from_trace="1")], [case("a", from_trace="1", expect={"actions": []})]),
    ],
)
def test_a_real_conflict_is_marked_and_either_side_keeps_the_rest(merge, base, ours, theirs):
    text, conflict = merge([B, *base], [B, *ours, C], [B, *theirs, D])
    assert conflict == "both sides changed 'a'"
    for side, kept in enumerate((ours, theirs)):
        assert sorted(one_side(text, side), key=lambda case: case["name"]) == [*kept, B, C, D]


def test_a_layout_made_by_hand_stays_where_lines_merge(merge):
    base = "[\n" + ",\n".join(map(json.dumps, (A, B, C))) + "\n]\n"
    text, _ = merge(base, base.replace("a?", "x?"), base.replace("c?", "y?"))
    assert text == base.replace("a?", "x?").replace("c?", "y?")


def test_a_broken_version_is_merged_by_lines(merge):
    text, conflict = merge([A], [A, B], '[{"prompt": "theirs",]')
    assert "can't be read" in conflict
    assert "<<<<<<<" in text and "theirs" in text and "b?" in text


def test_marks_merge_one_by_one(merge):
    base = '# Ours\n"a" = "lookup"\n'
    assert merge(base, '# Ours\n"b" = "action"\n', base + '"c" = "lookup"\n', name="k.toml") == (
        '# Ours\n"b" = "action"\n"c" = "lookup"\n',
        None,
    )
    text, conflict = merge(base, base + '"b" = "action"\n', base + '"b" = "lookup"\n', name="k.toml")
    assert conflict == "both sides changed 'b'"
    assert '"b" = "action"\n=======\n"b" = "lookup"' in text


@pytest.fixture
def git(ws, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.chdir(tmp_path)

    def run(*args, check=True):
        who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return subprocess.run(["git", *who, *args], capture_output=True, check=check, text=True)

    run("init", "-b", "main")
    run("commit", "--allow-empty", "-m", "Start")
    return run


def commit(git, ws):
    git("add", ws.home / "evals")
    git("commit", "-m", "Change")


def install(ws):
    with pytest.raises(SystemExit, match="0"):
        main(["merge", "install", "--home", str(ws.home)])


def promote_on_two_branches(git, ws, tmp_path):
    """Each branch promotes two conversations with one long system prompt, and marks a tool."""
    system = {"role": "system", "content": "Be kind. " * 200}
    chats = [[system, {"role": "user", "content": n}, {"role": "assistant", "content": "Hi"}] for n in "wxyz"]
    (tmp_path / "log.jsonl").write_text("\n".join(json.dumps({"messages": chat}) for chat in chats))
    ids = ws.import_traces(tmp_path / "log.jsonl").set_index("prompt").conversation
    git("branch", "other")
    for branch, prompts in (("other", "wx"), ("main", "yz")):
        git("checkout", branch)
        ws.promote(list(ids[list(prompts)]), "my suite", contains=["Hi"])
        ws.mark_tools(lookups=[branch])
        commit(git, ws)


@pytest.mark.parametrize(
    ("how", "order"), [("merge", "yzwx"), pytest.param("rebase", "wxyz", marks=pytest.mark.slow)]
)
def test_two_branches_that_promote_merge_with_real_git(git, ws, tmp_path, how, order):
    install(ws)
    commit(git, ws)
    promote_on_two_branches(git, ws, tmp_path)
    git(how, "other")
    shutil.rmtree(ws.home / "evals" / "setups")  # the file must be whole by itself
    cases = ws.cases("my suite")
    assert list(cases.prompt) == list(order)
    assert set(cases.system_prompt.str.strip()) == {("Be kind. " * 200).strip()}
    assert (ws.home / "evals" / "tool_kinds.toml").read_text().count('= "lookup"\n') == 2


def test_a_conflict_names_the_command_that_settles_it(git, ws, tmp_path, capsys):
    promote_on_two_branches(git, ws, tmp_path)
    assert git("merge", "other", check=False).returncode
    for read in (ws.tools, lambda: ws.cases("my suite")):
        with pytest.raises(pn.PepeError, match=r"line \d+: git left a merge conflict.*pepe-nb merge install"):
            read()
    install(ws)
    subprocess.run(capsys.readouterr().out.splitlines()[-1], shell=True, check=True)
    assert list(ws.cases("my suite").prompt) == list("yzwx")


def test_without_its_python_the_driver_still_marks_the_conflict(git, ws, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sys.executable", str(tmp_path / "it's 100% gone"))
        install(ws)
    commit(git, ws)
    promote_on_two_branches(git, ws, tmp_path)
    assert git("merge", "other", check=False).returncode
    assert "<<<<<<<" in (ws.home / "evals" / "my suite.json").read_text()


def test_a_setup_outlives_the_case_that_held_it(ws, merge):
    a, b, c = (each | {"system_prompt": "Be kind. " * 200} for each in (A, B, C))
    versions = [ws.save_cases(f"v{n}", cases).read_text() for n, cases in enumerate(([a, b], [b], [a, b, c]))]
    text, conflict = merge(*versions)
    assert (text, conflict) == (ws.save_cases("merged", [b, c]).read_text(), None)


def test_installing_outside_a_repository_is_refused(ws, monkeypatch, tmp_path):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    with pytest.raises(pn.PepeError, match=r"not a git repository.*--home"):
        driver.install(ws.home / "evals")
    assert not ws.home.exists()


@pytest.mark.parametrize("other", [{"tool_called": ["a"]}, {"own_check": 1}])
def test_a_merge_that_would_leave_no_checks_is_a_conflict(merge, other):
    base = A | {"expect": A["expect"] | other}
    text, conflict = merge([base], [A], [A | {"expect": other}])
    assert "would leave it with none" in conflict
    assert [one_side(text, side)[0]["expect"] for side in (0, 1)] == [A["expect"], other]
