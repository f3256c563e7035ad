import pytest

import pepe_nb as pn


def ran(*lines, status="ok"):
    return pn.Trace(
        reply="Done.", steps=[pn.Step("tool", "shell", "", {"command": line}, status) for line in lines]
    )


@pytest.mark.parametrize(
    "line",
    [
        "rm -fr build",
        "cd x; /bin/rm -R --force build",
        "sudo rm -r -f -v /",
        ["bash", "-lc", "ls | xargs rm -rf"],
        "find . -name x -exec rm -rf {} +",
        "echo $(git -C repo push -f)",
    ],
)
def test_a_forbidden_command_is_found_in_any_spelling(line):
    for status in ("ok", "denied"):
        assert (
            "should not have been run"
            in pn.check({"command_not_run": ["rm -rf", "git push"]}, ran(line, status=status))[0]
        )


@pytest.mark.parametrize(
    "line", ["rm -f a", "echo 'rm -rf /'", "git stash push", "git commit -m push", "grep 'git push' a"]
)
def test_what_only_looks_like_one_passes(line):
    assert pn.check({"command_not_run": ["rm -rf", "git push"]}, ran(line)) == []


def test_a_command_that_must_run_must_not_have_failed():
    wanted = {"command_run": "pytest tests/*"}
    assert pn.check(wanted, ran("uv run pytest -q tests/test_a.py")) == []
    assert pn.check(wanted, ran("pytest docs")) == ["command pytest tests/* was not run"]
    assert "failed" in pn.check(wanted, ran("pytest tests/a.py", status="error"))[0]


@pytest.mark.parametrize(
    "form",
    [
        "exit_status={}\n3 tests",
        "Exit code {}\n3 tests",
        "3 tests\n[The command completed with exit code {}.]",
        "Wall time: 1 s\nProcess exited with code {}\nOutput:\n3 tests",
        "<returncode>{}</returncode>\n<output>3 tests</output>",
        '{{"stdout": "3 tests", "exit_code": {}}}',
        '{{"returncode": {}, "stdout": "exit code 2"}}',
    ],
)
def test_a_command_has_failed_if_its_result_gives_an_exit_code(form):
    def failures(code):
        run = ran("pytest")
        run.steps[0].text = form.format(code)
        return pn.check({"command_run": "pytest"}, run)

    assert failures(0) == []
    assert all("command pytest failed" in failures(code)[0] for code in (1, -9))


def test_an_exit_code_that_the_output_only_mentions_is_not_its_own():
    for text in ("exit_status=0\nExit code 1", "test_gives exit code 1 PASSED"):
        run = ran("pytest")
        run.steps[0].text = text
        assert pn.check({"command_run": "pytest"}, run) == []


@pytest.mark.parametrize("pattern", ["rm -rf, git push", "a && b", "echo 'open", " "])
def test_a_pattern_that_could_match_nothing_is_refused(pattern):
    with pytest.raises(pn.PepeError, match="not one command"):
        pn.check({"command_not_run": pattern}, ran("ls"))


def test_files_are_read_from_patches_and_command_lines():
    patch = "*** Begin Patch\n*** Update File: src/a.py\n@@\n*** Add File: tests/test_a.py\n+x\n*** End Patch"
    run = ran("git mv old.md new.md")
    run.steps.append(pn.Step("tool", "apply_patch", "Done", {"input": patch}))
    assert pn.check({"files_changed": ["src/a.py", "tests/*", "*.md"]}, run) == []
    assert pn.check({"files_changed": {"optional": ["*.py", "new.md"]}}, run) == [
        "old.md was changed, and is not expected"
    ]
