import pytest

from pepe_nb.tools.commands import command_in, normal_command, only_reads, parsed


@pytest.mark.parametrize(
    "line",
    [
        "ls -la",
        "cd src && grep -rn 'a > b' . | head -20 2>/dev/null",
        "sed -n '1,40p' a.py; git -C repo --no-pager diff HEAD~1 2>&1",
        "for f in *.py; do wc -l $f; done",
        "find . -name '*.py' -exec grep -l todo {} +",
        "git ls-files | xargs -n 1 cat",
        "bash -lc 'rg -n total'",
        "awk 'NR>3 {print $1}' a.txt",
        "sqlite3 shop.db 'select * from orders'",
        "psql shop -c 'select 1' -c 'select 2'",
        "curl -sS localhost/health",
        "git branch -a",
        "command -v git",
    ],
)
def test_a_line_that_only_reads(line):
    assert only_reads(line)


@pytest.mark.parametrize(
    "line",
    [
        "ls > files.txt",
        "ls\nrm a",
        "echo $(rm a)",
        "cat <(touch a)",
        "sed -i s/a/b/ a.py",
        "sed 's/a/b/w out' a.py",
        "find . -delete",
        "find . -exec rm {} ;",
        "cat > a.py <<'END'\nls\nEND",
        "sort -o a a",
        "git branch -D old",
        "git -c core.pager=evil log",
        "curl -X DELETE localhost/orders/7",
        "sqlite3 shop.db 'delete from orders'",
        "psql -c 'delete from orders' -c 'select 1'",
        "psql -tc 'delete from orders' -c 'select 1'",
        "psql shop --command='delete from orders' -c 'select 1'",
        "psql -f migrate.sql -c 'select 1'",
        "mysql -e 'delete from orders' -e 'select 1'",
        "mysql shop -e'delete from orders' -e 'select 1'",
        "sqlite3 -init migrate.sql 'select 1'",
        "sudo ls",
        "./ls",
        "pytest",
        "$TOOL a",
        "ls 'open",
        "awk '{print > \"out\"}' a",
    ],
)
def test_a_line_that_may_change_something(line):
    assert not only_reads(line)


def test_commands_are_found_inside_wrappers_and_not_inside_text():
    line = "sudo env A=1 /bin/rm -rf x && sh -c 'git push' && echo 'rm y' && uv run python3 -m pytest -q"
    assert parsed(line).commands == (
        ("sudo",),
        ("rm", "-rf", "x"),
        ("git", "push"),
        ("echo", "rm y"),
        ("pytest", "-q"),
    )


def test_two_spellings_of_a_line():
    assert normal_command("git  commit -m 'Fix it' # why\n") == normal_command('git commit -m "Fix it";')
    assert normal_command(["bash", "-lc", "ls  a\nls b"]) == normal_command("ls a; ls b")
    assert normal_command("rm '*'") != normal_command("rm *")
    assert normal_command("a && b") != normal_command("a || b")


def test_only_a_shell_has_a_command_line():
    assert command_in("shell", {"command": ["ls", "a b"]}) == "ls 'a b'"
    assert command_in("run_terminal_cmd", {"command": "ls"}) == "ls"
    assert command_in("shell", {"action": {"commands": ["ls", "pwd"]}}) == "ls\npwd"
    assert command_in("schedule_job", {"command": "ls"}) is None
    assert command_in("send_command", {"command": "date"}) is None
