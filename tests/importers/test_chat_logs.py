import pytest
from support.model_server import call, say

from pepe_nb.errors import PepeError
from pepe_nb.importers.reader import read_traces
from pepe_nb.notes import PepeWarning


def chat(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def ids(traces):
    return [trace.id for trace in traces]


def test_each_answered_turn_is_a_run_with_its_history(read):
    one, two = read({"session_id": "s", "messages": chat("Order 7?", "Cancel it?", "Yes", "Done.", "Bye")})
    assert (one.history, two.history) == ([], chat("Order 7?", "Cancel it?"))
    assert (two.prompt, two.reply, one.session, two.session) == ("Yes", "Done.", "s", "s")


def test_a_conversation_that_grew_keeps_its_earlier_ids(read):
    before = read({"id": 1, "updated": 5, "messages": chat("a", "b")})
    after = read({"id": 2, "messages": chat("x", "y")}, {"id": 1, "updated": 9, "messages": chat(*"abcd")})
    assert ids(after)[1:2] == ids(before) and len(after) == 3


def test_different_runs_never_share_an_id(read):
    records = [
        {"id": 1, "messages": chat("a", "b")},
        {"id": 1, "messages": chat("a", "c")},
        {"id": 2, "messages": chat("a", "b")},
        {"id": 1, "messages": chat("a", "b"), "model": "large"},
        {"id": 1, "messages": chat("a", "b"), "reward": 0},
        {"id": 1, "messages": chat("a", "b"), "timestamp": "2025-06-15"},
        {"id": 1, "messages": [{"role": "system", "content": "Be brief."}, *chat("a", "b")]},
        {"messages": chat("a", "b"), "user": "ana"},
        {"messages": chat("a", "b"), "user": "rui"},
    ]
    assert len({read(record)[0].id for record in records}) == len(records)


def test_equal_records_are_two_runs_unless_an_id_says_otherwise(read):
    assert len(read(*[{"messages": chat("a", "b")}] * 2)) == 2
    assert len(read(*[{"id": "x", "messages": chat("a", "b")}] * 2)) == 1


def test_interleaved_requests_become_one_run_a_turn(read):
    def requests(name):
        messages = chat(f"Where is {name}?")
        for response in (call("find", name=name), say(f"{name} ships."), say("Welcome.")):
            yield {"request": {"messages": list(messages)}, "response": response}
            said = response["choices"][0]["message"]
            result = {"role": "tool", "tool_call_id": "call_1", "content": "ok"}
            messages += [said, result if "tool_calls" in said else chat("Thanks")[0]]

    traces = read(*(record for pair in zip(requests("A"), requests("B"), strict=True) for record in pair))
    assert [(t.prompt, t.tools, t.reply, t.tokens_in) for t in traces] == [
        ("Where is A?", ["find"], "A ships.", 40),
        ("Where is B?", ["find"], "B ships.", 40),
        ("Thanks", [], "Welcome.", 20),
        ("Thanks", [], "Welcome.", 20),
    ]
    assert traces[0].session == traces[2].session != traces[1].session


@pytest.mark.parametrize(
    ("marks", "error"),
    [
        ({"reward": 0}, None),
        ({"error": {"message": "Timed out"}}, "Timed out"),
        ({"status": "failed"}, "the source gives its status as failed"),
        ({"success": False}, None),
        ({"reward": 1, "error": None, "status": 200, "success": True}, None),
    ],
)
def test_an_error_covers_the_whole_conversation_and_a_low_score_is_none(read, marks, error):
    traces = read({"messages": chat(*"abcd"), **marks})
    assert [(t.outcome, t.error) for t in traces] == [("error" if error else "ok", error)] * 2


def test_a_failed_request_fails_only_its_own_turn(read):
    traces = read({"request": {"messages": chat(*"abc")}, "response": {"status_code": 429, "body": "Slow"}})
    assert [(t.reply, t.error) for t in traces] == [("b", None), (None, "HTTP status 429")]


@pytest.mark.parametrize("reply", ["42", '{"answer": "yes"}', "null", '"quoted"'])
def test_a_reply_that_looks_like_json_stays_text(read, reply):
    assert read({"messages": chat("a", reply)})[0].reply == reply


def test_batch_results_get_no_prompt_when_the_name_is_ambiguous(read):
    asked = [{"custom_id": "r-1", "body": {"messages": chat(text)}} for text in "ab"]
    with pytest.warns(PepeWarning, match="1 trace came with no prompt"):
        (trace,) = read(*asked, {"custom_id": "r-1", "response": {"status_code": 200, "body": say("c")}})
    assert (trace.prompt, trace.reply) == (None, "c")


def test_an_anthropic_batch(read):
    message = {"type": "message", "role": "assistant", "content": "b", "stop_reason": "end_turn"}
    good, bad = read(
        *({"custom_id": name, "params": {"messages": chat("a")}} for name in "xy"),
        {"custom_id": "x", "result": {"type": "succeeded", "message": message}},
        {"custom_id": "y", "result": {"type": "expired"}},
    )
    assert (good.source, good.prompt, good.reply, bad.outcome) == ("anthropic", "a", "b", "error")


def test_skipped_records_are_counted_in_one_warning(tmp_path):
    lines = [b'{"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]}']
    lines = [b'ole": "user"}]}', *lines, b"[1]", b'{"order": 7}', lines[0].replace(b'"a"', b'"\xe3"')]
    (tmp_path / "log.jsonl").write_bytes(b"\n".join(lines))
    (tmp_path / "notes.txt").write_text("Monday's logs")
    with pytest.warns(PepeWarning) as caught:
        assert [trace.prompt for trace in read_traces(tmp_path)] == ["a"]
    (warning,) = caught
    assert "Skipped 4 records, 1 file. The first: " in str(warning.message)
    assert "log.jsonl, line 1, column 1" in str(warning.message)


def test_no_runs_is_an_error(read, tmp_path):
    with pytest.raises(PepeError, match=r"Found no traces.*no answer from the assistant"):
        read({"messages": chat("a")})
    with pytest.raises(PepeError, match="Found no traces"):
        read()
    with pytest.raises(PepeError, match="no file or folder"):
        read_traces(tmp_path / "missing")


def test_a_response_logged_twice_is_one_run(read):
    assert len(read(*[{"request": {"messages": chat("a")}, "response": say("b")}] * 2)) == 1


def test_a_note_on_a_finished_conversation_is_not_its_reply(read):
    assert read({"messages": chat("a", "b"), "result": "passed"})[0].reply == "b"
    assert read({"messages": chat("a"), "response": "b"})[0].reply == "b"


def test_a_conversations_total_tokens_are_not_given_to_one_turn(read):
    usage = {"usage": {"prompt_tokens": 9, "completion_tokens": 2}}
    traces = read({"messages": chat(*"ab"), **usage}, {"messages": chat(*"cdef"), **usage})
    assert [trace.tokens_in for trace in traces] == [9, None, None]


def test_a_request_that_got_no_response_fails_only_its_own_turn(read):
    traces = read({"request": {"messages": chat(*"abc")}, "error": "Timed out"})
    assert [trace.error for trace in traces] == [None, "Timed out"]


def test_calls_under_an_unknown_role_are_kept(read):
    asked = call("find_order", number=7)["choices"][0]["message"] | {"role": "bot"}
    question, answer = chat("Order 7?", "It ships.")
    [trace] = read({"messages": [question, asked, answer]})
    assert trace.tools == ["find_order"]


def test_the_source_comes_from_a_records_shape(read):
    record = {"model": "claude-sonnet-4-5", "messages": chat("a", "b")}
    traces = read(
        record, record | {"system": "Be brief."}, record | {"tools": [{"name": "f", "input_schema": {}}]}
    )
    assert [trace.source for trace in traces] == ["openai", "anthropic", "anthropic"]
