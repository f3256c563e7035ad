"""Claude Code's sessions and streams, and Codex's rollouts."""

import itertools
import json

import pytest

from pepe_nb.errors import PepeError
from pepe_nb.importers.files import zstd_module
from pepe_nb.importers.reader import read_traces
from pepe_nb.notes import PepeWarning

pytestmark = pytest.mark.filterwarnings("error::pepe_nb.notes.PepeWarning")
numbers = itertools.count()


def line(role, content, reply_to=None, wrote=5, **more):
    message = {"role": role, "content": content}
    if role == "assistant":
        usage = {"input_tokens": 1, "cache_read_input_tokens": 9, "output_tokens": wrote}
        message |= {"id": reply_to or f"msg_{next(numbers)}", "model": "claude-x", "usage": usage}
    return {
        "type": role,
        "sessionId": "s",
        "parentUuid": None,
        "uuid": f"u{next(numbers)}",
        "message": message,
    } | more


def use(key, name="Bash", **args):
    return [{"type": "tool_use", "id": key, "name": name, "input": args}]


def result(key, text, **more):
    return [{"type": "tool_result", "tool_use_id": key, "content": text, **more}]


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(item) + "\n" for item in lines))
    return path


def test_a_responses_usage_is_its_last_lines_and_its_text_is_whole(read):
    (trace,) = read(
        {"type": "atis-latch", "sessionId": "s"},
        line("user", "<ide_opened_file>a.py</ide_opened_file>\nFix it"),
        line("assistant", use("a"), "m1", wrote=1),
        line("user", result("a", "boom", is_error=True)),
        line("assistant", use("b"), "m1", wrote=30),
        line("user", result("b", "The user doesn't want to proceed with this tool use.", is_error=True)),
        line("user", "Added by a hook.", isMeta=True),
        {"type": "attachment", "sessionId": "s", "attachment": {"type": "queued_command", "prompt": "Hurry"}},
        line("assistant", [{"type": "text", "text": "One."}], "m2", wrote=1),
        line("assistant", [{"type": "text", "text": "Two."}], "m2", wrote=7),
    )
    assert (trace.prompt, trace.reply, trace.tokens_in, trace.tokens_out) == (
        "Fix it",
        "One.\n\nTwo.",
        20,
        37,
    )
    assert [call.status for call in trace.calls] == ["error", "denied"]
    assert [step.text for step in trace.steps if step.kind == "user"] == ["Hurry"]


def test_a_slash_command_is_a_turn_only_if_the_agent_answers_it(read):
    traces = read(
        line("user", "<command-name>/model</command-name>"),
        line("user", "<local-command-stdout>Set.</local-command-stdout>"),
        line("user", "Hi"),
        line("assistant", "Hello."),
        line("user", "<command-message>review</command-message><command-name>/review</command-name>"),
        line("user", "Review the diff.", isMeta=True),
        line("assistant", "It is fine."),
    )
    assert [(t.prompt, t.reply) for t in traces] == [
        ("Hi", "Hello."),
        ("/review\n\nReview the diff.", "It is fine."),
    ]


def test_an_api_error_fails_the_turn_unless_it_was_tried_again(read):
    def failed():
        return line("assistant", "API Error: 529", isApiErrorMessage=True)

    traces = read(line("user", "a"), failed(), line("assistant", "b"), line("user", "c"), failed())
    assert [(t.reply, t.error) for t in traces] == [("b", None), (None, "API Error: 529")]


def test_a_turn_that_the_log_leaves_without_a_reply_is_not_ok(read):
    (trace,) = read(line("user", "a"), line("assistant", use("a")), line("user", result("a", "ok")))
    assert trace.outcome == "error"


def sub_agent(**marks):
    said = [
        ("user", "Look"),
        ("assistant", use("i", "Grep")),
        ("user", result("i", "x")),
        ("assistant", "Found."),
    ]
    return [line(role, content, isSidechain=True, **marks) for role, content in said]


def session():
    report = {"agentId": "a1", "totalToolUseCount": 1}
    asked = [line("user", "Find x"), line("assistant", use("t", "Task", prompt="Look"))]
    return asked, [line("user", result("t", "Found."), toolUseResult=report), line("assistant", "Here.")]


@pytest.mark.parametrize("place", ["inline", "s/subagents/agent-a1.jsonl", "agent-a1.jsonl"])
def test_a_sub_agents_calls_are_inside_the_call_that_started_it(tmp_path, place):
    before, after = session()
    inner = sub_agent(agentId="a1")
    main = write(tmp_path / "s.jsonl", *before, *(inner if place == "inline" else ()), *after)
    if place != "inline":
        write(tmp_path / place, *inner)
    for source in (main, tmp_path):
        (trace,) = read_traces(source)
        assert [(call.name, call.nested, call.parent) for call in trace.calls] == [
            ("Task", False, None),
            ("Grep", True, "t"),
        ]
        assert (trace.reply, trace.tokens_in, trace.tools_visible) == ("Here.", 40, True)


def test_a_sub_agent_that_was_only_warmed_up_is_no_turn(tmp_path):
    write(tmp_path / "s.jsonl", line("user", "Hi"), line("assistant", "Hello."))
    warm = line("user", "Warmup", isSidechain=True), line("assistant", "Ready.", isSidechain=True)
    write(tmp_path / "agent-a1.jsonl", *(one | {"agentId": "a1"} for one in warm))
    assert [trace.prompt for trace in read_traces(tmp_path)] == ["Hi"]


def test_a_sub_agent_whose_file_is_missing_hides_calls(read):
    with pytest.warns(PepeWarning, match="sub-agent whose own file is not beside"):
        (trace,) = read(*itertools.chain(*session()))
    assert not trace.tools_visible


def test_the_sdks_stream(read):
    def event(role, content):
        return {
            "type": role,
            "session_id": "s",
            "parent_tool_use_id": None,
            "message": line(role, content)["message"],
        }

    end = {"type": "result", "session_id": "s", "usage": {"input_tokens": 70, "output_tokens": 80}}
    with pytest.warns(PepeWarning, match="2 traces came with no prompt"):
        good, bad = read(
            {"type": "system", "subtype": "init", "session_id": "s", "tools": ["Bash", "Read"]},
            *(event("assistant", use("a")), event("user", result("a", "ok")), event("assistant", "Done.")),
            end | {"subtype": "success", "result": "Done."},
            event("assistant", use("b")),
            end | {"subtype": "error_max_turns", "is_error": True},
        )
    assert (good.reply, good.tools, good.tokens_out, list(good.tool_schemas)) == (
        "Done.",
        ["Bash"],
        80,
        ["Bash", "Read"],
    )
    assert (bad.tools, bad.error) == (["Bash"], "error_max_turns")


def test_a_result_alone_does_not_show_the_tools(read):
    with pytest.warns(PepeWarning, match="no prompt"):
        (trace,) = read({"type": "result", "subtype": "success", "session_id": "s", "result": "4"})
    assert (trace.reply, trace.tools_visible) == ("4", False)


@pytest.mark.parametrize("named", [False, True], ids=["bare", "with class names"])
def test_the_python_sdks_dataclasses(read, named):
    def message(content, **more):
        kind = {"type": "AssistantMessage" if more else "UserMessage"} if named else {}
        return {"content": content, "parent_tool_use_id": None, **more, **kind}

    (trace,) = read(
        message("List the files"),
        message([{"thinking": "Hm."}, {"id": "a", "name": "Bash", "input": {}}], model="claude-x"),
        message([{"tool_use_id": "a", "content": "no shell", "is_error": True}]),
        message([{"text": "I can't."}], model="claude-x"),
        {"subtype": "success", "num_turns": 2, "session_id": None, "usage": {"input_tokens": 7}}
        | {"stop_reason": "max_tokens"}
        | ({"type": "ResultMessage"} if named else {}),
    )
    assert (trace.prompt, trace.reply, trace.tokens_in) == ("List the files", "I can't.", 7)
    assert [(call.name, call.status) for call in trace.calls] == [("Bash", "error")]
    assert "cut off" in trace.problem


def contexts(traces):
    return [(trace.turn, [said["content"] for said in trace.context]) for trace in traces]


def test_a_rewound_turn_is_no_part_of_the_later_ones_context(read):
    lines = []
    for prompt, parent in (("a", None), ("b", "A"), ("c", "A"), ("d", None)):
        lines.append(line("user", prompt, uuid=prompt, parentUuid=parent))
        lines.append(line("assistant", prompt.upper(), uuid=prompt.upper(), parentUuid=prompt))
    traces = read(*lines)
    assert contexts(traces) == [(1, []), (2, ["a", "A"]), (3, ["a", "A"]), (1, [])]
    assert traces[3].conversation != traces[0].conversation


def item(kind, **payload):
    return {"type": "response_item", "payload": {"type": kind, **payload}}


def event(kind, **payload):
    return {"type": "event_msg", "payload": {"type": kind, **payload}}


def said(role, text, **more):
    return item("message", role=role, content=[{"type": "input_text", "text": text}], **more)


def header(**more):
    return {"type": "session_meta", "payload": {"id": "s", **more}}


def test_codex_rolls_turns_back_and_takes_words_mid_task(read):
    traces = read(
        *(header(), said("user", "a"), said("assistant", "A"), said("user", "b"), said("assistant", "B")),
        *(event("thread_rolled_back", num_turns=1), event("task_started"), said("user", "c")),
        *(said("assistant", "On it.", phase="commentary"), said("user", "Hurry"), said("assistant", "C")),
    )
    assert contexts(traces) == [(1, []), (2, ["a", "A"]), (3, ["a", "A"])]
    assert (traces[2].reply, [step.text for step in traces[2].steps if step.kind == "user"]) == (
        "C",
        ["Hurry"],
    )


def test_codexs_first_rollouts_have_bare_items(read):
    lines = said("user", "a")["payload"], {"record_type": "state"}, said("assistant", "A")["payload"]
    (trace,) = read({"id": "s", "timestamp": "2025-06-01T09:00:00Z", "instructions": "Be brief."}, *lines)
    assert (trace.source, trace.prompt, trace.reply, trace.system_prompt) == ("codex", "a", "A", "Be brief.")


@pytest.mark.parametrize(
    ("about", "work", "warning", "visible"),
    [
        ({}, [item("function_call", name="spawn_agent", call_id="a")], "rollout of its own", False),
        ({}, [event("exec_command_end", call_id="a")], "only its exec_command_end event", False),
        ({"history_base": {"thread_id": "p"}}, [], "lacks that context", True),
    ],
)
def test_what_a_codex_rollout_leaves_out_is_named(read, about, work, warning, visible):
    with pytest.warns(PepeWarning, match=warning):
        (trace,) = read(header(**about), said("user", "a"), *work, said("assistant", "A"))
    assert trace.tools_visible is visible


@pytest.mark.parametrize(
    "lines",
    [[line("user", "a"), line("assistant", "A")], [said("user", "a"), said("assistant", "A")]],
    ids=["claude code", "codex"],
)
def test_a_damaged_line_may_have_been_a_call(tmp_path, lines):
    (tmp_path / "s.jsonl").write_text('\n{"type": "assi\n'.join(map(json.dumps, lines)))
    with pytest.warns(PepeWarning, match="Skipped 1 record"):
        (trace,) = read_traces(tmp_path / "s.jsonl")
    assert (trace.reply, trace.tools_visible) == ("A", False)


def test_a_codex_rollout(read):
    def used(total):
        last = {"input_tokens": 100, "cached_input_tokens": 60, "output_tokens": 5}
        return event(
            "token_count", info={"total_token_usage": {"total_tokens": total}, "last_token_usage": last}
        )

    failed = json.dumps({"output": "no such file", "metadata": {"exit_code": 2}})
    first, second = read(
        {"type": "session_meta", "payload": {"id": "s", "base_instructions": {"text": "Be brief."}}},
        said("user", "# AGENTS.md instructions for /srv\n\nTest it."),
        *(said("user", "<b>Fix</b>"), event("user_message", message="<b>Fix</b>")),
        said("assistant", "Looking.", phase="commentary"),
        item("function_call", name="shell", call_id="a", arguments="{}"),
        *(used(105), item("function_call_output", call_id="a", output=failed), used(105)),
        item("custom_tool_call", name="apply_patch", call_id="b", input="*** Begin Patch"),
        item("custom_tool_call_output", call_id="b", output="Exit code: 0\nOutput:\nDone"),
        *(said("assistant", "Fixed."), used(210), event("task_complete"), item("ghost_snapshot")),
        *(said("user", "More"), said("assistant", "On it.", phase="commentary")),
        event("turn_aborted", reason="interrupted"),
    )
    assert (first.prompt, first.reply, first.tokens_in, first.outcome) == ("<b>Fix</b>", "Fixed.", 200, "ok")
    assert [(call.name, call.status) for call in first.calls] == [("shell", "error"), ("apply_patch", "ok")]
    assert first.system_prompt.startswith("Be brief.\n\n# AGENTS.md")
    assert (second.reply, second.error) == (None, "the turn was aborted (interrupted)")


GOAL = "<command-name>/goal</command-name><command-args>sort the imports</command-args>"
SET = "<local-command-stdout>Goal set.</local-command-stdout>"


@pytest.mark.parametrize("between", [[], [line("user", "Keep going.", isMeta=True)]])
def test_a_command_that_both_the_program_and_the_agent_answer_is_a_turn(read, between):
    before = line("user", "Hi"), line("assistant", "Hello.")
    traces = read(*before, line("user", GOAL), line("user", SET), *between, line("assistant", "Sorted."))
    assert [(trace.prompt.split("\n")[0], trace.reply) for trace in traces] == [
        ("Hi", "Hello."),
        ("/goal sort the imports", "Sorted."),
    ]


def test_a_local_command_typed_while_the_agent_works_is_no_turn(read):
    working = line("user", "Hi"), line("assistant", use("a")), line("user", result("a", "ok"))
    typed = line("user", "<command-name>/cost</command-name>"), line("user", SET)
    assert [(t.prompt, t.reply) for t in read(*working, *typed, line("assistant", "Done."))] == [
        ("Hi", "Done.")
    ]


def test_a_prompt_under_another_session_id_than_its_answer(read):
    (trace,) = read(line("user", "Hi", uuid="p"), line("assistant", "Hello.", parentUuid="p", sessionId="t"))
    assert (trace.prompt, trace.reply, trace.session) == ("Hi", "Hello.", "t")


def test_a_warm_up_in_a_sessions_file_leaves_no_sign(read):
    warm = (
        line("user", "Warmup", isSidechain=True, uuid="w"),
        line("assistant", "Ready.", isSidechain=True, parentUuid="w"),
    )
    (trace,) = read(*warm, line("user", "Hi"), line("assistant", "Hello."))
    assert (trace.prompt, trace.tools_visible, trace.tokens_in) == ("Hi", True, 10)


def test_a_compressed_rollout(tmp_path):
    plain = write(tmp_path / "rollout.jsonl", header(), said("user", "a"), said("assistant", "A"))
    (folder := tmp_path / "old").mkdir()
    (packed := folder / "rollout.jsonl.zst").write_bytes(zstd_module().compress(plain.read_bytes()))
    assert list(read_traces(packed)) == list(read_traces(folder)) == list(read_traces(plain))
    packed.write_bytes(packed.read_bytes()[:-9])
    with pytest.raises(PepeError, match="damaged or unfinished Zstandard"):
        list(read_traces(packed))
