import json

from support.model_server import call, prompt_of, say

import pepe_nb as pn


def test_variants_from_prompt_files_with_their_config_and_report(cli, home, server, tmp_path):
    (tmp_path / "kind.md").write_bytes("\ufeffBe kind.\r\n".encode())
    (tmp_path / "mute.txt").write_text("Be mute.")
    server.answer = lambda body: say("..." if "mute" in body["messages"][0]["content"] else prompt_of(body))
    ended = cli("eval", "words", "--agents", "v1=kind.md,mute.txt", "--name", "tone")
    assert ended.code == 1
    assert [" ".join(line.split()) for line in ended.out.splitlines()[-2:]] == [
        "v1 3/3 passed",
        "mute 0/3 passed",
    ]
    assert [agent["system_prompt"] for agent in cli("runs", "config").json["agents"]] == [
        "Be kind.",
        "Be mute.",
    ]
    assert "tone" in cli("runs").out
    assert cli("report", "--baseline", "v1", "-o", "r.md").code == 0
    assert "Be mute." in (tmp_path / "r.md").read_text("utf-8")
    assert "a name of its own" in cli("eval", "words", "--agents", "v=kind.md,v=mute.txt").err


def test_confirm_lets_a_flaky_case_through_the_gate_and_not_a_broken_one(cli, home, server):
    assert cli("eval", "words", "--export", "base.jsonl").code == 0
    wrong = ["two"]
    server.answer = lambda body: say(wrong.pop() and "?" if prompt_of(body) in wrong else prompt_of(body))
    ended = cli("eval", "words", "--baseline", "base.jsonl", "--confirm", 2)
    assert (ended.code, len(server.requests)) == (0, 7)
    assert "2/3 passed, 1 flaky" in ended.out
    wrong += ["two"] * 3
    assert cli("eval", "words", "--baseline", "base.jsonl", "--confirm", 2).code == 1


def test_skipped_cases_and_known_failures_are_counted_and_keep_ci_green(cli, home, write_suite):
    failing = {"prompt": "a", "expect": {"contains": "x"}}
    write_suite(
        "s",
        [
            {"prompt": "x"} | {"expect": {"contains": "x"}},
            failing | {"skip": True},
            failing | {"known_failure": True},
        ],
    )
    ended = cli("eval", "s")
    assert ended.code == 0
    assert "total: 1/3 passed, 1 skipped, 1 known failure" in ended.out


def test_a_user_function_plays_the_customer(cli, home, write_suite, tmp_path):
    (tmp_path / "customers.py").write_text(
        "def brief(messages):\n    return 'bye' if len(messages) == 2 else None\n"
    )
    write_suite("s", [{"prompt": "hi", "later_prompts": ["That is all, bye"], "expect": {"contains": "bye"}}])
    (row,) = cli("eval", "s", "--user-function", "customers:brief", "--json").json
    assert (row["status"], row["turns"]) == ("passed", 2)


def test_score_grades_the_traffic_that_matches(cli, home):
    ws = pn.Workspace()
    for prompt in ("one", "two"):
        ws.ask(prompt, session="s")
    ws.run("words", progress=False)
    expect = json.dumps({"contains": "two"})
    assert sorted(row["status"] for row in cli("score", "--expect", expect, "--json").json) == [
        "failed",
        "passed",
    ]
    assert cli("score", "--expect", expect, "--search", "two").code == 0
    assert [row["turns"] for row in cli("score", "--expect", expect, "--conversations", "--json").json] == [2]
    assert "Say what to check" in cli("score").err


def test_confirm_does_not_hide_a_fall(cli, home, server, write_suite):
    write_suite("many", [{"prompt": str(n), "expect": {"contains": "right"}} for n in range(60)])
    wrong = {}
    server.answer = lambda body: say(wrong.pop(prompt_of(body), "right"))
    assert cli("eval", "many", "--export", "base.jsonl").code == 0
    for slips, code in ((1, 0), (12, 1)):
        wrong |= {str(n): "wrong" for n in range(slips)}
        ended = cli("eval", "many", "--baseline", "base.jsonl", "--confirm", 2)
        assert (ended.code, "more than noise explains" in ended.out) == (code, bool(code))


def test_a_try_that_diverged_is_printed_apart_and_exits_1(cli, home, server, write_suite):
    kept = [{"name": "find_order", "args": {"order": 7}, "result": "packed"}]
    case = {"prompt": "where", "expect": {"contains": "packed"}, "tool_results": kept, "topic": "orders"}
    write_suite("orders", [case, {"prompt": "other", "expect": {"contains": "x"}}])
    server.script(call("find_order", order=8), say("It is packed."))
    ended = cli("eval", "orders", "--agent", "recorded", "--meta", "topic=orders")
    assert ended.code == 1
    assert "? where  (diverged)" in ended.out and "total: 0/1 passed, 1 diverged" in ended.out
    assert "diverged" in cli("runs").out
