import json
import subprocess
import sys


def imported(tmp_path, *flags):
    (tmp_path / "t.csv").write_text("Asked,reply,at\na,b,04/03/2026\n")
    command = [
        sys.executable,
        "-m",
        "pepe_nb",
        "traces",
        "import",
        tmp_path / "t.csv",
        "--home",
        tmp_path / "h",
    ]
    return subprocess.run([*command, *flags], capture_output=True, text=True)


def test_a_table_with_its_own_header_ends_with_a_summary(tmp_path):
    done = imported(tmp_path, "--column", "prompt=Asked", "--day-first")
    assert "1 new" in done.stdout and "from 2026-03-04 00:00" in done.stdout, done.stderr
    (again,) = json.loads(imported(tmp_path, "--column", "prompt=Asked", "--json").stdout)
    assert (again["read"], again["added"], again["skipped"]) == (1, 0, 0)


def test_a_column_needs_both_names(tmp_path):
    done = imported(tmp_path, "--column", "Asked")
    assert done.returncode == 2 and "FIELD=HEADER" in done.stderr
