"""What a chat log keeps beside its prompts and replies, and the formats' less common corners."""

import json
import zipfile

import pytest

import pepe_nb as pn
from pepe_nb.errors import PepeError
from pepe_nb.importers import registry
from pepe_nb.notes import PepeWarning
from pepe_nb.traces.verdicts import read_verdict, score_verdict

pytestmark = pytest.mark.filterwarnings("error::pepe_nb.notes.PepeWarning")
USER = {"role": "user", "content": "Order 7?"}
CALL = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "find", "arguments": "{}"}}]}
REPLY = {"role": "assistant", "content": "Today."}
TOOLS = [{"type": "function", "function": {"name": "find"}}, {"name": "cancel", "input_schema": {}}]


def answer(text):
    return {"role": "tool", "tool_call_id": "a", "content": text}


def test_a_conversation_keeps_everything(read):
    messages = [
        {"role": "system", "content": "Be brief."},
        USER,
        CALL,
        answer("Error: gone"),
        REPLY,
        USER,
        REPLY,
    ]
    about = {"task_id": 3, "reward": 0.0, "metadata": {"topic": "late"}, "info": {"notes": "x" * 900}}
    one, two = read({"messages": messages, "tools": TOOLS, **about})
    assert (two.system_prompt, list(two.tool_schemas), two.turn) == ("Be brief.", ["find", "cancel"], 2)
    assert [said["role"] for said in two.context] == ["user", "assistant", "tool", "assistant"]
    assert (one.calls[0].status, two.meta) == ("error", {"task_id": 3, "reward": 0.0, "topic": "late"})
    assert "info" in one.meta
    assert (two.outcome, two.error, two.problem, two.verdict.label) == ("ok", None, None, "bad")


def test_a_crash_is_not_just_a_low_score(read):
    (trace,) = read({"messages": [USER, REPLY], "reward": 0, "error": "Boom"})
    assert (trace.problem, trace.verdict.label) == ("Boom", "bad")


@pytest.mark.parametrize(
    ("fields", "label"),
    [
        *(({"reward": 1}, "good"), ({"success": False}, "bad"), ({"feedback": "thumbs down"}, "bad")),
        *(({"feedback": {"score": 1}}, "good"), ({"score": 0.6}, None), ({"rating": 1}, None)),
        *(({"success": True, "label": "FAIL"}, "bad"), ({"success": False, "label": "PASS"}, "good")),
        *(({"success": True, "label": None}, None), ({"success": True, "error": None}, None)),
        *(({"success": True, "Label": "FAIL"}, "bad"), ({"success": True, "meta": {"reward": 0}}, "bad")),
        *(({"label": "Bad."}, "bad"), ({"verdict": " FAIL! "}, "bad")),
        *(({"label": "\uff42\uff41\uff44"}, "bad"), ({"feedback": "Thumbs-up!"}, "good")),
        *(({"reward": 1, "metadata": {"passed": False}}, "bad"), ({"success": True, "judge": "FAIL"}, None)),
        *(({"success": True, "checks": {"passed": False}}, None), ({"success": True, "lang": "no"}, "good")),
        *(({"success": True}, "good"), ({"reward": 1, "thumbs": "down"}, "bad")),
        *(({"label": "negative"}, None), ({"label": "Good"}, "good"), ({"feedback": "Too slow"}, None)),
    ],
)
def test_only_a_clear_verdict_is_one(fields, label):
    assert getattr(read_verdict(fields), "label", None) == label


def test_a_scores_name_says_which_way_is_good():
    found = [score_verdict(name, 1) for name in ("correctness", "toxicity", "no_hallucination", "retries")]
    assert [verdict and verdict.label for verdict in found] == ["good", "bad", "good", None]


def test_a_cut_off_or_refused_reply_says_so(read):
    def exchange(message, reason):
        return {
            "request": {"messages": [USER]},
            "response": {"choices": [{"message": message, "finish_reason": reason}]},
        }

    cut, refused = read(exchange(REPLY, "length"), exchange({"role": "assistant", "refusal": "No."}, "stop"))
    assert (cut.outcome, cut.finish, bool(cut.problem)) == ("ok", "length", True)
    assert (refused.reply, refused.refused) == ("No.", True)


@pytest.mark.parametrize(
    ("record", "status"),
    [
        ({"messages": [USER, CALL]}, "unanswered"),
        ({"messages": [USER, CALL, USER, REPLY], "tools": TOOLS}, "unanswered"),
        ({"request": {"messages": [USER, CALL, USER]}, "response": "Stopped."}, "unanswered"),
        ({"messages": [USER, CALL], "tools": TOOLS}, "ok"),  # a fine-tuning example
        ({"messages": [USER, CALL, REPLY]}, "ok"),  # the result wasn't logged
        ({"messages": [USER, CALL, answer("Handed over.")]}, "ok"),
        (
            {"request": {"messages": [USER], "tools": TOOLS}, "response": {"choices": [{"message": CALL}]}},
            "unanswered",
        ),
    ],
)
def test_a_call_with_no_result(read, record, status):
    assert read(record)[0].calls[0].status == status


def test_a_result_with_no_call_is_kept_and_shows_that_calls_are_missing(read):
    (trace,) = read({"messages": [USER, answer("Packed."), REPLY]})
    assert (trace.tools_visible, trace.steps[0].text) == (False, "Packed.")


def test_calls_beside_the_messages_are_not_taken_for_none(read):
    with pytest.warns(PepeWarning, match="field 'intermediate_steps'"):
        assert not read({"messages": [USER, REPLY], "intermediate_steps": [["find", "x"]]})[0].tools_visible


def test_a_known_models_cost_is_estimated(read):
    (trace,) = read(
        {
            "messages": [USER, REPLY],
            "model": "gpt-4o",
            "usage": {"prompt_tokens": 1000, "completion_tokens": 9},
        }
    )
    assert trace.cost > 0 and trace.cost_estimated


ONE, TWO = (json.dumps({"name": "f", "arguments": {"n": n}}) for n in (1, 2))
TAGGED = '<tool_response>{"name": "f", "content": "x"}</tool_response><tool_response>y</tool_response>'
QUOTED = str({"name": "f", "arguments": '{"n": 2}'})


@pytest.mark.parametrize(
    "middle",
    [
        [("gpt", f"<tool_call>\n{ONE}\n</tool_call><tool_call>{TWO}</tool_call>"), ("tool", TAGGED)],
        [("function_call", f"[{ONE}, {TWO}]"), ("observation", '["x", "y"]')],
        [("function_call", ONE), ("function_call", QUOTED), ("observation", "x"), ("observation", "y")],
    ],
)
def test_sharegpts_spellings_of_calls(read, middle):
    turns = [("human", "Hi"), *middle, ("gpt", "Done.")]
    (trace,) = read({"conversations": [{"from": who, "value": text} for who, text in turns]})
    assert [(call.args, call.text) for call in trace.calls] == [({"n": 1}, "x"), ({"n": 2}, "y")]
    assert (trace.reply, trace.tools_visible) == ("Done.", True)


def delta(**piece):
    return {"choices": [{"delta": {"tool_calls": [{"index": 0, **piece}]}}]}


STREAMS = {
    "anthropic": [
        {
            "type": "content_block_start",
            "index": 0,
            "content_block": {"type": "tool_use", "name": "f", "input": {}},
        },
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"partial_json": text}}
            for text in ('{"n"', ":7}")
        ),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    ],
    "converse": [
        {"contentBlockStart": {"contentBlockIndex": 0, "start": {"toolUse": {"name": "f"}}}},
        *(
            {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"toolUse": {"input": text}}}}
            for text in ('{"n"', ":7}")
        ),
        {"messageStop": {"stopReason": "tool_use"}},
    ],
    "openai": [
        delta(id="a", function={"name": "f", "arguments": '{"n"'}),
        delta(function={"arguments": ":7}"}),
        {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]},
    ],
}


def invocation(request, response):
    asked, answered = (
        {"inputBodyJson": request, "inputTokenCount": 4},
        {"outputBodyJson": response, "outputTokenCount": 2},
    )
    return {"schemaType": "ModelInvocationLog", "modelId": "m", "input": asked, "output": answered}


@pytest.mark.parametrize("stream", STREAMS)
def test_a_streamed_answer_is_put_together(read, stream):
    events = STREAMS[stream]
    whole, cut = read(invocation({"messages": [USER]}, events), invocation({"messages": [USER]}, events[:-1]))
    assert ([(call.name, call.args) for call in whole.calls], whole.tokens_in) == ([("f", {"n": 7})], 4)
    assert whole.problem is None and cut.problem


def test_bedrocks_other_calls(read):
    titan = invocation(
        {"inputText": "Hi"}, {"results": [{"outputText": " Hello", "completionReason": "FINISH"}]}
    )
    embedding = invocation({"inputText": "Hi"}, {"embedding": [0.1]})
    with pytest.warns(PepeWarning, match="not a chat or a text completion"):
        (trace,) = read({"events": [{"message": json.dumps(line)} for line in (titan, embedding)]})
    assert (trace.prompt, trace.reply, trace.problem) == ("Hi", "Hello", None)


def test_gemini_when_the_sdk_ran_the_tools_or_the_prompt_was_blocked(read):
    history = [
        {"role": "user", "parts": [{"text": "Hi"}]},
        {"role": "model", "parts": [{"function_call": {"name": "f", "args": {}}}]},
        {"role": "user", "parts": [{"function_response": {"name": "f", "response": {"error": "gone"}}}]},
    ]
    said = {
        "candidates": [{"content": {"parts": [{"text": "Sorry."}]}}],
        "automatic_function_calling_history": history,
    }
    ran, blocked = read(
        {"request": {"contents": "Hi"}, "response": said},
        {"request": {"contents": "Yo"}, "response": {"promptFeedback": {"blockReason": "SAFETY"}}},
    )
    assert ([(call.name, call.status) for call in ran.calls], ran.reply) == ([("f", "error")], "Sorry.")
    assert blocked.error == "the prompt was blocked (SAFETY)"


def test_an_atif_sub_agent_and_closing_call(read):
    def step(name, text="", **result):
        calls = [{"tool_call_id": name, "function_name": name, "arguments": {}}]
        observation = {"results": [{"source_call_id": name, "content": "ok", **result}]}
        return {"source": "agent", "message": text, "tool_calls": calls, "observation": observation}

    steps = [
        {"source": "user", "message": "Go"},
        step("ask", subagent_trajectory_ref=[{"trajectory_id": "t"}]),
    ]
    inner = [{"trajectory_id": "t", "steps": [step("grep")]}]
    (trace,) = read(
        {
            "schema_version": "ATIF-v1.7",
            "steps": [*steps, step("finish", "Done.")],
            "subagent_trajectories": inner,
        }
    )
    assert ([(call.name, call.nested) for call in trace.calls], trace.reply) == (
        [("ask", False), ("grep", True), ("finish", False)],
        "Done.",
    )


def test_an_inspect_archive(tmp_path):
    call = {
        "id": "m1",
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "a", "function": "f", "arguments": {}}],
    }
    usage = {"input_tokens": 10, "input_tokens_cache_read": 5, "output_tokens": 2, "total_tokens": 17}
    tools = [{"name": "f", "description": "attachment://1", "parameters": {}}]
    events = [
        {
            "event": "model",
            "model": "m",
            "tools": tools,
            "output": {"choices": [{"message": {"id": key}}], "usage": usage},
        }
        for key in ("m1", "rewritten", "the scorer's")
    ]
    failed = answer("") | {"error": {"type": "timeout", "message": "Too slow"}}
    sample = {
        "id": 1,
        "epoch": 1,
        "target": "x",
        "messages": [USER, call, failed, REPLY | {"id": "m2"}],
        "events": events,
    }
    with zipfile.ZipFile(tmp_path / "log.eval", "w") as archive:
        archive.writestr("header.json", json.dumps({"eval": {"task": "shop", "model": "m"}}))
        sample |= {"attachments": {"1": "Finds."}, "scores": {"match": {"value": "I"}}}
        archive.writestr("samples/1_epoch_1.json", json.dumps(sample))
    (trace,) = pn.read_traces(tmp_path)
    assert (trace.calls[0].text, trace.calls[0].status, trace.tokens_in) == ("Too slow", "error", 30)
    assert (trace.tool_schemas["f"]["description"], trace.verdict.label, trace.outcome) == (
        "Finds.",
        "bad",
        "ok",
    )
    (tmp_path / "log.eval").write_bytes(b"PK broken")
    with pytest.raises(PepeError, match="not a whole Inspect log"):
        list(pn.read_traces(tmp_path / "log.eval"))


@pytest.mark.parametrize(
    "convert",
    [
        lambda record: pn.Trace(prompt=record["q"], reply="Today."),
        lambda record: [{"role": "user", "content": record["q"]}, REPLY],
        lambda record: iter([{"messages": [{"role": "user", "content": record["q"]}, REPLY]}]),
    ],
)
def test_a_reader_of_your_own(read, monkeypatch, convert):
    monkeypatch.setattr(registry, "_registered", {})
    pn.register_reader("Desk", lambda record: "q" in record, convert)
    one, two = read({"q": "a"}, {"q": "a"})
    assert (one.prompt, one.reply, one.source) == ("a", "Today.", "desk")
    assert read({"q": "a"})[0].id == one.id != two.id
    with pytest.raises(PepeError, match="built-in format"):
        pn.register_reader("openai", bool, list)


def test_one_trace_does_not_excuse_endless_junk(tmp_path):
    (tmp_path / "log.jsonl").write_text('{"prompt": "q", "reply": "a"}\n' + "{}\n[]\n" * 6000)
    with pytest.raises(PepeError, match="Gave up"):
        list(pn.read_traces(tmp_path / "log.jsonl"))


def test_the_summary_can_be_checked_against_the_source(tmp_path):
    records = [
        {"messages": [USER, CALL, answer("Error: x"), REPLY, USER, REPLY, USER]},
        {"messages": [USER, CALL]},
    ]
    (tmp_path / "log.json").write_text(json.dumps(records))
    assert pn.Workspace(tmp_path / "home").import_traces(tmp_path / "log.json").attrs["summary"].splitlines()[
        1:
    ] == [
        "  2 records gave 3 turns (3 openai), opening 2 conversations",
        "  2 tool calls, of which 1 failed",
        "  2 ok, 0 failed, 1 cut off or unfinished",
        "  1 user message had no answer, and so made no trace",
    ]


def test_what_a_reader_gave_before_it_failed_is_kept(read, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    pn.register_reader("desk", lambda record: "q" in record, lambda record: [{"messages": [USER, REPLY]}, 7])
    with pytest.warns(PepeWarning, match="the desk reader gave 7"):
        assert [trace.reply for trace in read({"q": "a"})] == ["Today."]
