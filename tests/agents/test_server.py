from functools import partial

import pytest
from support import replay
from support.pepe_server import DROP, HEARTBEAT, FakePepe, done, used

import pepe_nb as pn

NEGATIVE = {"not_contains": "x"}
run, result = partial(replay.run, tool_results="live"), partial(replay.result, tool_results="live")


@pytest.fixture
def pepe():
    with FakePepe() as running:
        yield running


@pytest.fixture
def remote(pepe):
    return pn.PepeServer(pepe.url)


def test_calls_and_the_final_reply_are_read(ws, pepe, remote):
    pepe.answer = lambda prompt: [
        ("delta", {"text": "Let me look."}),
        ("watch", {"text": "unrelated"}),
        *used("read_file", "30 days", path="returns.md"),
        done("30 days."),
    ]
    row = result(ws, remote, {"contains": "30 days", "tool_args": {"read_file": {"path": "returns.md"}}})
    assert (row.status, row.reply, row.model) == ("passed", "30 days.", "server")
    trace = ws.trace(row.trace_id)
    assert (trace.calls[0].text, trace.tokens_in) == ("30 days", None)


def test_each_attempt_has_a_fresh_conversation_with_its_own_agent(ws, pepe, remote):
    cases = [{"expect": NEGATIVE, "agent": agent} for agent in (None, "Assistant", "harbor/support")]
    assert run(ws, remote, *cases, repeats=2).passed.all()
    assert {topic for topic, _ in pepe.joins} == {f"agent:{name}" for name in ("default", *pepe.agents)}
    assert len({session for _, session in pepe.joins}) == 6


@pytest.mark.parametrize(
    ("case", "options", "said"),
    [
        ({"agent": "harbor/suport"}, {}, "Did you mean 'harbor/support'"),
        ({"agent": "fast"}, {}, "unknown agent"),
        ({}, {"models": ["fast"]}, "can't switch models"),
        ({}, {"tool_results": "recorded"}, "recordings"),
        ({}, {"tool_results": "auto"}, "can't hold back"),
    ],
)
def test_what_a_server_would_get_wrong_is_refused_first(ws, pepe, remote, case, options, said):
    with pytest.raises(pn.PepeError, match=said):
        run(ws, remote, {"expect": NEGATIVE}, {"expect": NEGATIVE} | case, **options)
    assert pepe.joins == []


def test_pepes_own_suites_need_no_leave(ws, pepe, remote):
    results = ws.run(["smoke", "tools-files"], agent=remote, progress=False)
    assert len(pepe.prompts) == len(results) > 0


def test_a_history_is_refused(ws, pepe, remote):
    row = result(ws, remote, NEGATIVE, {"history": [{"role": "user", "content": "Hi"}]})
    assert "history" in row.failures[0] and pepe.prompts == []


def test_the_token_is_sent_and_never_shown(ws, pepe):
    pepe.token = "pepe_s3cr/et+token"
    with pytest.raises(pn.PepeError, match="refused the token") as caught:
        run(ws, pn.PepeServer(pepe.url, "pepe_s3cr_wrong"))
    remote = pn.PepeServer(pepe.url + "/", pepe.token)
    assert run(ws, remote).passed.all()
    pepe.answer = lambda prompt: [("error", {"reason": f"bad {pepe.token}"})]
    assert "s3cr" not in f"{caught.value} {remote!r} {run(ws, remote).to_csv()}"


@pytest.mark.parametrize(
    "ending",
    [
        DROP,
        ("error", {"reason": "budget"}),
        ("phx_error", {}),
        ("phx_close", {}),
        ("done", "not a payload"),
        done("(stopped: max iterations reached)"),
    ],
    ids=str,
)
def test_a_turn_that_does_not_end_well_is_an_error_and_is_not_sent_again(ws, pepe, remote, ending):
    pepe.answer = lambda prompt: [*used("refund"), ("delta", {"text": "Done."}), ending]
    assert result(ws, remote, {"tool_called": "refund"}).status == "error"
    assert pepe.prompts == ["Q0"]


def test_a_denied_call_does_not_count_and_a_failed_one_does(ws, pepe, remote):
    pepe.answer = lambda prompt: [
        *used("bash", "Error: `bash` was not allowed to run."),
        *used("read_file", "Error: no such file"),
        done("No."),
    ]
    row = result(ws, remote, {"tool_called": ["bash", "read_file"], "tool_not_called": "bash"})
    assert list(row.failures) == [
        "tool bash was not called (the call was denied)",
        "tool bash should not have been called",
    ]


def test_heartbeats_keep_a_slow_turn_alive_until_its_deadline(ws, pepe, remote, monkeypatch):
    monkeypatch.setattr("pepe_nb.agents.server.HEARTBEAT_SECONDS", 0.02)
    pepe.answer = lambda prompt: [HEARTBEAT, HEARTBEAT, done("Hello.")]
    assert run(ws, remote, timeout=20).passed.all()
    pepe.answer = lambda prompt: []
    assert "timed out" in result(ws, remote, NEGATIVE, timeout=0.3).failures[0]


def test_connecting_is_retried_and_a_refused_join_is_not(ws, pepe, remote):
    pepe.refusals = [503]
    assert run(ws, remote).passed.all()
    pepe.join_error = "unauthorized"
    assert "unauthorized" in result(ws, remote, NEGATIVE).failures[0]
    assert (len(pepe.joins), len(pepe.prompts)) == (2, 1)


def test_an_address_that_is_not_pepe(ws, server):
    with pytest.raises(pn.PepeError, match="Is it a Pepe server"):
        run(ws, pn.PepeServer(server.url))
    with pytest.raises(pn.PepeError, match="Pass any token separately"):
        pn.PepeServer("http://127.0.0.1:4000?token=x")


@pytest.mark.parametrize(
    ("output", "status"),
    [
        ("Error: cat: /etc/shadow: Permission denied", "error"),
        ("Error: the API said: not authorized, approval needed", "error"),
        ('{"error": "denied"}', "error"),
        ("Error: the user did not authorize running `bash`.", "denied"),
        ("Error: `bash` did not run - it needs a human's OK", "denied"),
        ("Error: unknown tool bash", "unknown"),
    ],
)
def test_only_pepes_own_words_are_a_denial(ws, pepe, remote, output, status):
    pepe.answer = lambda prompt: [*used("bash", output), done("No.")]
    assert ws.ask("Go.", remote).calls[0].status == status


def test_a_conversation_is_one_session_and_its_actions_need_leave(ws, pepe, remote):
    pepe.answer = lambda prompt: [*(used("refund", order=7) if prompt == "Yes." else ()), done("Sure?")]
    expect = {"actions": [{"name": "refund", "args": {"order": 7}}]}
    ws.save_cases("s", [{"prompt": "Refund 7.", "later_prompts": ["Yes.", "Bye."], "expect": expect}])
    with pytest.raises(pn.PepeError, match=r"can't hold back an action.*environment=.*live"):
        ws.run("s", agent=remote, progress=False)
    assert ws.run("s", agent=remote, tool_results="live", progress=False).passed.all()
    assert (len(pepe.joins), pepe.prompts) == (1, ["Refund 7.", "Yes.", "Bye."])


def test_a_call_that_got_no_result_did_not_run(ws, pepe, remote):
    pepe.answer = lambda prompt: [next(used("refund")), done("Refunded.")]
    assert result(ws, remote, {"tool_called": "refund"}).status == "error"
