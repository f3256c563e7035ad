"""Every line of Pepe's manual page on evals, on a real Pepe home."""

import json
import re

import pytest
from support.model_server import call_then_quote, prompt_of, say

from pepe_nb import __version__
from pepe_nb.cli.arguments import split_commas

RETURNS, RULES = "1786363592989616", "1786414976004703"
FAILED, CLIPPED = "1786505940895653", "1786520265066541"


def test_traces_lists_mark_id_agent_duration_and_tools(cli, pepe):
    lines = cli("traces").out.splitlines()
    assert len(lines) == 25
    assert re.match(rf"✓ {RETURNS}  harbor/support +2\.8s  read_file ", lines[-1])
    assert any(line.startswith(f"✗ {FAILED}") for line in lines)


def test_traces_filters(cli, pepe):
    rows = cli("traces", "--project", "harbor", "--limit", 3, "--json").json
    assert [row["project"] for row in rows] == ["harbor"] * 3
    assert [row["id"] for row in cli("traces", "--search", "SHIPPING RULES", "--json").json] == [RULES]
    assert "match" in cli("traces", "--project", "nope").out


def test_one_trace_is_shown_step_by_step(cli, pepe):
    out = cli("traces", RULES[:10]).out
    assert out.index("Compare the return") < out.index("read_file(") < out.index("list_dir(")
    assert cli("traces", "--project", "harbor", RULES, "--json").json["id"] == RULES


def test_add_prints_what_the_case_asserts(cli, pepe):
    added = cli("eval", "add", RETURNS, "--suite", "support", "--contains", "refund,30 days")
    assert added == (
        0,
        "✓ added to support: How long do I have to return a book?\n"
        "  agent: harbor/support\n"
        "  asserts it still calls: read_file\n"
        '  asserts the reply contains: "refund", "30 days"\n'
        "  run it with: pepe-nb eval support\n",
        "",
    )
    assert cli("eval", "add", RETURNS, "--suite", "support").out.startswith("✓ already in support")
    assert len(json.loads((pepe / "evals/support.json").read_bytes())) == 1


@pytest.mark.parametrize("flag", ["--scope", "--project"])
def test_add_looks_only_in_the_project_named(cli, pepe, flag):
    assert cli("eval", "add", RULES, flag, "default").code == 2
    assert cli("eval", "add", RULES, flag, "harbor", "--name", "rules").out.startswith(
        "✓ added to recorded: rules\n"
    )


def test_add_refuses_failed_and_clipped_runs(cli, pepe):
    for trace, why in ((FAILED, "the run failed"), (CLIPPED, "clipped"), ("nope", "No trace")):
        code, out, err = cli("eval", "add", trace)
        assert (code, out) == (2, "") and err.startswith("✗ ") and why in err
    added = cli("eval", "add", CLIPPED, "--prompt", "Whole text", "--contains", "e", "--json")
    assert added.json["case"]["prompt"] == "Whole text"


@pytest.mark.parametrize(
    ("typed", "phrases"),
    [
        (["refund,5 business days"], ["refund", "5 business days"]),
        (["a, ,b,", " c "], ["a", "b", "c"]),
        (["1,000"], ["1", "000"]),
        (['"1,000", net, \'yes, sir\' ,""'], ["1,000", "net", "yes, sir"]),
        (['5" screen,it\'s "new" here,"a" b'], ['5" screen', 'it\'s "new" here', '"a" b']),
    ],
)
def test_contains_splits_on_commas_outside_quotes(typed, phrases):
    assert split_commas(typed) == phrases


def test_eval_prints_pepes_shape(cli, pepe, server):
    cli("eval", "add", RETURNS, "--suite", "s", "--contains", "30 days")
    cli("eval", "add", RULES, "--suite", "s")
    server.answer = call_then_quote("read_file", path="returns.md")
    code, out, err = cli("eval", "s")
    assert code == 1
    assert out == (
        "▸ s\n"
        "  ✓ How long do I have to return a book?\n"
        "  ✗ Compare the return and shipping rules.\n"
        "      tool list_dir was not called\n"
        "  1/2 passed\n\n"
        "total: 1/2 passed\n"
    )
    assert err.count("lacks: send_to_agent") == 1 and "Warning" not in err


def test_models_are_summarised_side_by_side(cli, home, server):
    server.answer = lambda body: say(prompt_of(body) if body["model"] == "a" else "one")
    before = (home / "config.json").read_bytes()
    code, out, _ = cli("eval", "words", "--models", "a,b")
    assert code == 1 and out.startswith("== a ==\n▸ words\n") and "\n== b ==\n▸ words\n" in out
    assert out.endswith(f"summary\n  {'a':<20} 3/3 passed\n  {'b':<20} 1/3 passed\n")
    assert (home / "config.json").read_bytes() == before
    assert cli("eval", "words", "--models=a").code == 0


def test_bare_eval_runs_every_suite_that_list_shows(cli, pepe, server):
    listed = dict(re.findall(r"^  (\S+)  \((\d+) cases\)$", cli("eval", "list").out, re.MULTILINE))
    assert len(listed) == 16 and listed["recorded"] == "4"
    code, out, _ = cli("eval")  # this model only ever says hello, so no tool runs
    assert code == 1 and re.findall(r"^▸ (.*)", out, re.MULTILINE) == sorted(listed)
    assert len(server.requests) == sum(map(int, listed.values()))


def test_a_bundled_suite_runs_in_an_empty_home(cli, server, monkeypatch):
    assert "local:smollm2" in cli("eval", "smoke").err
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    assert "== openai:x ==" in cli("eval", "smoke", "--models", "openai:x").out
    assert {body["model"] for body in server.requests} == {"x"}


def test_seed_never_overwrites(cli, write_suite):
    mine = write_suite("smoke", [{"prompt": "mine"}])
    assert "copied 14 suites" in cli("eval", "--seed").out
    assert "mine" in mine.read_text() and "Nothing copied" in cli("eval", "--seed").out


def test_help_and_version(cli):
    for args in (("eval", "help"), ("eval", "--help"), ("help",), ("-h",)):
        code, out, _ = cli(*args)
        assert code == 0 and "eval add" in out and "eval list" in out
    assert cli("--version").out == f"pepe-nb {__version__}\n"


def test_home_may_stand_anywhere(cli, home, monkeypatch):
    monkeypatch.setenv("PEPE_HOME", str(home / "elsewhere"))
    assert "words" not in cli("eval", "list").out
    for at in range(3):
        args = ["eval", "list"]
        args[at:at] = ["--home", home]
        assert "  words  (3 cases)\n" in cli(*args).out


def test_list_names_a_broken_suite_and_shows_the_rest(cli, home):
    (home / "evals/bad.json").write_text('[{"prompt": "x"},]')
    code, out, err = cli("eval", "list")
    assert code == 2 and "  bad  (broken)" in out and "words" in out and "trailing comma" in err


def test_a_suite_named_like_a_command_runs_by_its_file_name(cli, pepe):
    assert "pepe-nb eval list.json" in cli("eval", "add", RETURNS, "--suite", "list").out
    assert cli("eval", "list.json").out.startswith("▸ list\n")


def test_doctor_names_each_problem_and_sends_nothing(cli, pepe, server, monkeypatch, write_suite):
    healthy = cli("doctor")
    assert healthy.code == 0 and "harbor/support" in healthy.out and "secret-" not in healthy.out
    monkeypatch.delenv("LOCAL_MAIN_KEY")
    write_suite("typo", [{"prompt": "x", "expect": {"contain": "y"}}])
    write_suite("stranger", [{"prompt": "x", "agent": "nobody"}])
    sick = cli("doctor", "--json")
    key, agent, typo = (row["text"] for row in sick.json if row["status"] == "problem")
    assert "LOCAL_MAIN_KEY" in key and "'nobody'" in agent and "'contains'" in typo
    assert sick.code == 1 and not server.requests
    (pepe / "config.json").write_text("{,}")
    assert "config.json, line 1" in cli("doctor").out


def test_doctor_in_an_empty_home_lists_the_ways_to_get_a_model(cli, tmp_path):
    assert "openai:NAME" in cli("doctor").out
    assert list(tmp_path.iterdir()) == []
