import json
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from support.model_server import call_then_quote, fail, prompt_of, say

import pepe_nb as pn


def forget(server, *words):
    server.answer = lambda body: say("?" if prompt_of(body) in words else prompt_of(body))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("wrods", "Did you mean 'words'"),
        ("empty", "no cases"),
        ("words --models a,zzz", "unknown model"),
        ("words --models ,", "models is empty"),
        ("words --agent nobody", "unknown agent"),
        ("words --agent no_such_module:f", "Can't import"),
        ("words --checks no_such_module", "Can't import"),
        ("words --case four", "unknown case"),
        ("words --repeats 0", "1 or more"),
        ("words --repeats many", "--repeats"),
        ("words --allow-tools bsh", "'bash'"),
        ("words --tool-results old", "recorded"),
        ("words --max-cost 1", "needs prices"),
        ("words --resume abc", "No run has"),
        ("words --token t", "--server"),
        ("words --server nowhere", "looks like"),
        ("words --min-pass-rate 90", "0 to 1"),
        ("words --min-pass-rate nan", "0 to 1"),
        ("words --baseline gone.jsonl", "Can't read"),
        ("words --baseline ~no-such-user/x.jsonl", "Can't use the path"),
        ("words --baseline abc", "No run has"),
        ("words --baseline old.jsonl --export old.jsonl", "overwritten"),
        ("words --junit .", "folder"),
        ("words --junit file/junit.xml", "Can't write"),
        ("words --junit x.md --report x.md", "two outputs"),
        ("words --report out.pdf", ".html or .md"),
        ("words --export out.txt", "export to out.txt"),
        ("words --export out.parquet", "'export' extra"),
        ("words --seed", "no suite name"),
        ("words --nope", "--nope"),
    ],
)
def test_a_mistake_exits_2_before_any_request(cli, home, server, write_suite, monkeypatch, args, message):
    write_suite("empty", [])
    Path("file").touch()
    if "parquet" in args:
        # pandas has found pyarrow by now, so it is hidden only from our own import.
        hiding = SimpleNamespace(import_module=lambda name: import_module(name.replace("pyarrow", "absent")))
        monkeypatch.setattr("pepe_nb.errors.importlib", hiding)
    code, out, err = cli("eval", *args.split(), "--json")
    assert (code, out, server.requests) == (2, "", [])
    assert message in err


def test_a_provider_error_is_a_cross_even_with_only_negative_checks(cli, home, server, write_suite):
    write_suite("quiet", [{"prompt": "x", "expect": {"not_contains": "y"}}])
    server.answer = lambda body: fail(400, "bad request")
    code, out, _ = cli("eval", "quiet")
    assert code == 1 and "✗ x" in out and "bad request" in out


def test_timeout_repeats_case_and_cache(cli, home, server):
    assert "✓ two  (3/3)" in cli("eval", "words", "--case", "two", "--repeats", 3, "--cache").out
    assert [row["cached"] for row in cli("eval", "words", "--cache", "--json").json] == [False, True, False]
    server.answer = lambda body: server.closing.wait()
    assert cli("eval", "words", "--timeout", 0.05, "--json").json[0]["status"] == "error"


def test_a_spent_budget_fails_and_resume_finishes(cli, home, server):
    stopped = cli("eval", "words", "--concurrency", 1, "--max-tokens-total", 10)
    assert stopped.code == 1 and "1/3 passed, 2 cancelled" in stopped.out
    resumed = cli("eval", "--resume", cli("runs", "--json").json[0]["run_id"])
    assert resumed.code == 0 and resumed.out.count("✓") == len(server.requests) == 3


def test_a_baseline_fails_only_on_regressions_and_errors(cli, home, server):
    forget(server, "three")
    run_id = cli("eval", "words", "--export", "ci/base.jsonl", "--json").json[0]["run_id"]
    for baseline in ("ci/base.jsonl", run_id):
        same = cli("eval", "words", "--baseline", baseline)
        assert same.code == 0 and "gate passed" in same.out
    forget(server, "one")
    worse = cli("eval", "words", "--baseline", "ci/base.jsonl")
    assert worse.code == 1 and "regressed: words / one" in worse.out
    server.answer = lambda body: fail(400)
    assert cli("eval", "words", "--baseline", run_id).code == 1


def test_json_output_serves_as_a_baseline(cli, home, server):
    Path("base.json").write_text(cli("eval", "words", "--json").out)
    assert cli("eval", "words", "--baseline", "base.json").code == 0
    forget(server, "one")
    assert cli("eval", "words", "--baseline", "base.json").code == 1


def test_a_baseline_of_other_cases_is_refused_before_any_request(cli, home, server):
    cli("eval", "words", "--export", "base.jsonl")
    code, _, err = cli("eval", "smoke", "--baseline", "base.jsonl")
    assert code == 2 and "no verdict" in err and len(server.requests) == 3


def test_min_pass_rate(cli, home, server):
    forget(server, "one")
    assert cli("eval", "words", "--min-pass-rate", 0.6).code == 0
    low = cli("eval", "words", "--min-pass-rate", 0.7)
    assert low.code == 1 and "below the minimum" in low.out


def test_files_are_written_for_a_failing_run(cli, home, server):
    forget(server, "one")
    assert cli("eval", "words", "--junit", "out/junit", "--report", "r.md", "--export", "r.csv").code == 1
    totals = ElementTree.parse("out/junit").getroot().attrib
    assert (totals["tests"], totals["failures"]) == ("3", "1")
    assert "reply is missing" in Path("r.md").read_text("utf-8")
    assert "reply is missing" in Path("r.csv").read_text("utf-8")


def test_stored_runs_are_listed_shown_exported_and_deleted(cli, home):
    assert "No runs yet" in cli("runs").out
    printed = cli("eval", "words", "--models", "a,b").out
    run_id = cli("runs", "--json").json[0]["run_id"]
    assert cli("runs").out.splitlines()[1].split()[3:] == ["passed", "6/6", "words", "a,", "b"]
    assert cli("runs", run_id[:6]).out == printed
    assert cli("runs", "export", "-o", "base.jsonl").code == 0
    assert pn.read_results("base.jsonl").run_id.tolist() == [run_id] * 6
    assert cli("runs", "delete", run_id, "nope").code == 2 and cli("runs", "--json").json
    assert cli("runs", "delete", run_id).code == 0 and cli("runs", "--json").json == []


def test_report_takes_a_run_a_file_or_the_latest(cli, home, server):
    assert cli("report").code == 2
    cli("eval", "words", "--models", "a,b", "--export", "base.jsonl")
    assert cli("report", "base.jsonl", "--baseline", "b", "-o", "models.md").code == 0
    forget(server, "one")
    cli("eval", "words")
    assert cli("report", "changes.md", "--baseline", "base.jsonl").code == 0
    assert "regressed" in Path("changes.md").read_text("utf-8")
    assert cli("report").code == 0 and "<svg" in Path("report.html").read_text("utf-8")


def test_rescore_applies_edited_checks_with_no_request(cli, home, server):
    cli("eval", "words")
    suite = home / "evals/words.json"
    suite.write_text(suite.read_text().replace('["two"]', '["2"]'))
    code, out, _ = cli("runs", "rescore")
    assert code == 1 and 'reply is missing "2"' in out and len(server.requests) == 3


def test_an_agent_and_checks_from_the_users_modules(cli, write_suite):
    Path("cli_bot.py").write_text("def answer(prompt):\n    return prompt.upper()\n")
    Path("cli_checks.py").write_text(
        "import pepe_nb as pn\npn.register_check('loud')(lambda wanted, trace: trace.reply.isupper())\n"
    )
    write_suite("s", [{"prompt": "hi", "expect": {"loud": True}}])
    assert cli("eval", "s", "--agent", "cli_bot:answer").code == 2
    assert cli("eval", "s", "--agent", "cli_bot:answer", "--checks", "cli_checks.py").code == 0
    assert cli("ask", "hi", "--agent", "cli_bot.py:answer").out == "HI\n"


def test_a_module_that_exits_on_import_is_not_a_pass(cli, home):
    Path("cli_script.py").write_text("raise SystemExit(0)")
    assert cli("eval", "words", "--agent", "cli_script:main").code == 2


def test_judge_model_and_allow_exec(cli, home, server, write_suite):
    write_suite("s", [{"prompt": "hi", "expect": {"judge": "Is polite"}}])
    judge = {"model": "judge", "base_url": server.url, "api_key": "exec:echo from-a-command"}
    config = json.loads((home / "config.json").read_bytes())
    config["models"]["judge"] = judge
    (home / "config.json").write_text(json.dumps(config))
    assert "--judge-model" in cli("eval", "s").err
    assert "--allow-exec" in cli("eval", "s", "--judge-model", "judge").err
    cli("eval", "s", "--judge-model", "judge", "--allow-exec")
    assert [body["model"] for body in server.requests] == [
        "a",
        "judge",
        "judge",
    ]  # it gave no verdict at first
    assert server.heads[-1][1]["authorization"] == "Bearer from-a-command"


def test_ask_then_add_then_replay_from_recordings(cli, home, server):
    server.answer = call_then_quote("bash", command="echo ran >> " + str(Path("count").resolve()))
    assert cli("ask", "Go", "--json").json["steps"][1]["status"] == "denied"
    asked = cli("ask", "Go", "--allow-tools", "bash")
    assert asked.code == 0 and asked.out.startswith("exit_status=0")
    assert cli("eval", "add", asked.err.split()[-1], "--keep-tool-results").code == 0
    assert "--allow-tools" in cli("eval", "recorded").out
    assert cli("eval", "recorded", "--tool-results", "recorded").code == 0
    assert Path("count").read_text() == "ran\n"


def test_a_failed_ask_exits_1(cli, home, server):
    server.answer = lambda body: fail(400, "bad request")
    code, out, err = cli("ask", "Hi")
    assert (code, out) == (1, "") and "bad request" in err


def test_server_takes_its_token_from_the_flag_or_the_environment(cli, home, server, monkeypatch):
    seen = []

    def list_agents(handler):
        seen.append(handler.headers["authorization"])
        handler.send_error(401)

    monkeypatch.setattr(server.RequestHandlerClass, "do_GET", list_agents, raising=False)
    monkeypatch.setenv("PEPE_TOKEN", "pepe_from_env")
    for extra in ((), ("--token", "pepe_from_flag")):
        code, _, err = cli("eval", "words", "--server", server.url.removesuffix("/v1"), *extra)
        assert code == 2 and "refused the token" in err and "pepe_from" not in err
    assert seen == ["Bearer pepe_from_env", "Bearer pepe_from_flag"]


def test_import_counts_new_runs_and_notes_skipped_ones(cli):
    chat = {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}
    Path("log.jsonl").write_text(json.dumps(chat) + "\nnot json\n")
    code, out, err = cli("traces", "import", "log.jsonl", "--agent", "bot")
    assert (code, out.splitlines()[0]) == (0, "✓ read 1 trace from log.jsonl: 1 new")
    assert err.startswith("! ") and err.count("\n") == 1
    assert cli("traces", "import", "log.jsonl", "--json").json[0]["added"] == 0
    assert cli("traces", "--json").json[0]["agent"] == "bot"
    assert cli("traces", "import", "gone.jsonl").code == 2
