import json

import pytest

from pepe_nb.errors import PepeError
from pepe_nb.importers.reader import read_traces
from pepe_nb.notes import PepeWarning

TRACE = "5b8aa5a2d2c872e8321cf37308d69df2"
FAILED = {"status": {"code": "STATUS_CODE_ERROR", "message": "Boom"}}


def span(name, parent, start, end, attributes=None):
    times = {"start_time": 1_750_000_000 + start, "end_time": 1_750_000_000 + end}
    ids = {"trace_id": TRACE, "span_id": name, "parent_id": parent}
    return {**ids, **times, "name": name, "attributes": attributes or {}}


def agent(name="agent", parent=None, **io):
    attributes = {"gen_ai.operation.name": "invoke_agent", **{f"{k}.value": v for k, v in io.items()}}
    return span(name, parent, 0, 99, attributes)


def model(name, start, said, *, parent="agent", given=("Where is 7?",)):
    def message(item, role):
        return {"role": role, "content": item} if isinstance(item, str) else item

    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.input.messages": json.dumps([message(item, "user") for item in given]),
        "gen_ai.output.messages": json.dumps([message(said, "assistant")]),
    }
    return span(name, parent, start, start + 2, attributes)


def asks(*names):
    return {"role": "assistant", "tool_calls": [{"id": name, "function": {"name": name}} for name in names]}


def tool(name, start, *, parent="agent", called="find", call_id=None, **args):
    attributes = {"gen_ai.tool.name": called, "gen_ai.tool.call.id": call_id, "input.value": json.dumps(args)}
    return span(name, parent, start, start + 2, attributes)


@pytest.mark.parametrize(
    ("tools", "count"),
    [
        ([tool("a", 1), tool("a", 1)], 1),
        ([tool("a", 1), tool("b", 2, parent="a")], 1),
        ([tool("a", 1, call_id="c"), tool("b", 2, call_id="c")], 1),
        ([tool("a", 1, call_id="c"), tool("b", 5, call_id="c")], 2),
        ([tool("a", 1, call_id="c", n=1), tool("b", 2, call_id="c", n=2)], 2),
        ([tool("a", 1), tool("b", 1)], 2),
        ([tool("a", 1, n=1), tool("b", 2, parent="a", n=2)], 2),
    ],
    ids=["exported twice", "wrapped", "side by side", "id reused", "id shared", "parallel", "recursive"],
)
def test_a_call_recorded_twice_counts_once_and_a_repeated_call_twice(read, tools, count):
    assert read(agent(input="Hi"), *tools)[0].tools == ["find"] * count


@pytest.mark.parametrize("parent", ["agent", "outer"])
def test_a_model_call_recorded_twice_counts_once(read, parent):
    (trace,) = read(agent(), model("outer", 1, asks("find")), model("inner", 2, asks("find"), parent=parent))
    assert (trace.tools, trace.tokens_in, trace.reply) == (["find"], 10, None)


def test_a_sub_agent_is_nested_and_gives_neither_prompt_nor_reply(read):
    (trace,) = read(
        agent(),
        model("m1", 1, asks("delegate")),
        tool("t1", 4, called="delegate"),
        tool("t2", 5, parent="t1"),
        model("m2", 8, "Found it.", parent="t1", given=["Look for 7"]),
    )
    assert [(step.name, step.nested) for step in trace.calls] == [("delegate", False), ("find", True)]
    assert (trace.prompt, trace.reply, trace.tokens_in) == ("Where is 7?", None, 20)


def test_a_call_that_never_ran_has_no_span_but_is_kept(read):
    refused = {"role": "tool", "tool_call_id": "refund", "content": "Unknown tool name: 'refund'."}
    last = model("m2", 8, "Sorry.", given=[asks("refund", "find"), refused])
    (trace,) = read(agent(), model("m1", 1, asks("refund", "find")), tool("t", 4), last)
    assert [(step.name, step.status) for step in trace.calls] == [("refund", "unknown"), ("find", "ok")]


@pytest.mark.parametrize(
    ("broken", "error"), [("http", "Boom"), ("agent", "Boom"), ("db", None), ("t", None), ("m1", None)]
)
def test_only_an_error_of_the_whole_run_fails_it(read, broken, error):
    spans = [span("http", None, 0, 99), span("db", "http", 1, 2), agent(parent="http"), tool("t", 4)]
    spans += [model("m1", 1, asks("find")), model("m2", 8, "Today.")]
    (trace,) = read(*(one | FAILED if one["name"] == broken else one for one in spans))
    assert (trace.outcome, trace.error) == ("error" if error else "ok", error)
    assert trace.calls[0].status == ("error" if broken == "t" else "ok")


def test_a_run_whose_last_model_call_failed_is_an_error(read):
    assert read(agent(), model("m", 1, "") | FAILED)[0].error == "Boom"


def test_langfuse_and_langsmith_mark_failure_on_the_root(read):
    root = {"id": "o", "type": "SPAN", "level": "ERROR", "statusMessage": "Boom"}
    assert read({"id": TRACE, "input": "Hi", "observations": [root]})[0].error == "Boom"
    assert (
        read({"id": TRACE, "run_type": "chain", "inputs": {"input": "Hi"}, "error": "Boom"})[0].error
        == "Boom"
    )


def test_the_agents_question_wins_over_the_models_template(read):
    assert read(agent(input="Hi"), model("m", 1, "Hello", given=["Context: none\nHi"]))[0].prompt == "Hi"


def test_history_comes_from_the_first_model_call(read):
    before = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    (trace,) = read(agent(input="Hi"), model("m", 1, "Today.", given=[*before, "Where is 7?"]))
    assert (trace.prompt, trace.history) == ("Where is 7?", before)


def test_a_later_side_call_is_not_the_reply(read):
    (trace,) = read(agent(output="Today."), model("m1", 1, "Today."), model("m2", 5, "Title: orders"))
    assert trace.reply == "Today."


@pytest.mark.parametrize(
    ("output", "reply"),
    [("42", "42"), (42, "42"), ('"\\"Today.\\""', "Today."), ('{"answer":  "yes"}', '{"answer":  "yes"}')],
)
def test_payloads_are_decoded_but_a_reply_stays_text(read, output, reply):
    asked = json.dumps(json.dumps([{"role": "user", "content": "Hi"}]))
    generation = {"id": "g", "type": "GENERATION", "input": asked, "output": output}
    (trace,) = read({"id": TRACE, "observations": [generation]})
    assert (trace.prompt, trace.reply) == ("Hi", reply)


def test_an_agents_structured_answer_is_its_reply(read):
    assert read(agent(input="Hi", output='{"city": "Faro"}'))[0].reply == '{"city": "Faro"}'


def test_langchain_data_in_the_legacy_attributes(read):
    asked = {"messages": [[{"lc": 1, "id": ["HumanMessage"], "kwargs": {"content": "Hi"}}]]}
    said = {"generations": [[{"text": "Hello"}]]}
    attributes = {"gen_ai.prompt": json.dumps(asked), "gen_ai.completion": json.dumps(said)}
    (trace,) = read(span("m", None, 0, 1, {"langsmith.span.kind": "llm", **attributes}))
    assert (trace.prompt, trace.reply) == ("Hi", "Hello")


def test_a_list_of_langfuse_traces_cannot_show_tools(read):
    listed = {"id": TRACE, "timestamp": "2025-06-15", "input": "Hi", "output": "Hello", "observations": ["o"]}
    (trace,) = read({"data": [listed], "meta": {"page": 1}})
    assert (trace.reply, trace.tools_visible) == ("Hello", False)


def test_traces_without_ai_spans_are_counted(read):
    other = span("http", None, 0, 1) | {"trace_id": TRACE[::-1]}
    with pytest.warns(PepeWarning, match="Skipped 1 trace"):
        assert len(read(other, agent(input="Hi"))) == 1
    with pytest.raises(PepeError, match="holds no model call"):
        read(other)


@pytest.mark.parametrize(("trace_id", "runs"), [(TRACE, 1), ("1", 2), ("0" * 31 + "1", 2)])
def test_spans_join_across_files_only_on_a_unique_id(read, tmp_path, trace_id, runs):
    (one,) = read(agent(input="Hi") | {"trace_id": trace_id})
    (two,) = read(model("m", 1, "Hello") | {"trace_id": trace_id})
    assert len({one.id, two.id}) == len(list(read_traces(tmp_path))) == runs


def test_loops_and_long_chains_of_parents(read):
    chain = [span(f"s{n}", f"s{(n - 1) % 3000}", 0, 1) for n in range(3000)]
    assert read(*chain, model("m", 1, "Hello", parent="s2999"))[0].reply == "Hello"


def test_tools_are_ordered_to_the_nanosecond(read):
    def at(name, nanos):
        return tool(name, 0, called=name) | {"startTimeUnixNano": str(1_750_000_000 * 10**9 + nanos)}

    assert read(agent(input="Hi"), at("second", 2), at("first", 1))[0].tools == ["first", "second"]


def test_a_result_whose_role_is_its_tools_name(read):
    last = model("m2", 5, "Today.", given=[asks("find"), {"role": "find", "content": "Packed."}])
    assert read(agent(), model("m1", 1, asks("find")), last)[0].calls[0].text == "Packed."


def test_steps_say_which_call_they_happened_inside(read):
    spans = model("m1", 1, asks("delegate")), tool("t1", 4, called="delegate"), tool("t2", 5, parent="t1")
    (trace,) = read(agent(), *spans)
    assert [(call.id, call.parent, call.seconds) for call in trace.calls] == [
        ("delegate", None, 2),
        ("t2", "delegate", 2),
    ]
    assert [(call.at - trace.at).seconds for call in trace.calls] == [4, 5]


@pytest.mark.parametrize(
    ("result", "status"),
    [("Error: no such order", "error"), ('{"error": "gone"}', "error"), ('{"error": null}', "ok")],
)
def test_a_result_that_reports_an_error(read, result, status):
    ran = span("t", "agent", 1, 2, {"gen_ai.tool.name": "find", "gen_ai.tool.call.result": result})
    assert [(call.text, call.status) for call in read(agent(input="Hi"), ran)[0].calls] == [(result, status)]


def test_a_last_call_with_no_span_never_ran_unless_it_was_the_answer(read):
    spans = model("m1", 1, asks("find")), tool("t", 4), model("m2", 8, asks("refund"))
    assert [call.status for call in read(agent(), *spans)[0].calls] == ["ok", "unanswered"]
    assert read(agent(output='{"total": 7}'), *spans)[0].tools == ["find"]


def test_half_a_trace_is_not_ok(read):
    assert "had not finished" in read(model("m1", 1, asks("find")), tool("t", 4))[0].error


def test_results_between_parallel_calls_under_item_ids(read):
    def item(name):
        return {"type": "function_call", "id": f"fc_{name}", "name": name, "arguments": "{}"}

    def output(name):
        return {"type": "function_call_output", "call_id": f"call_{name}", "output": name.upper()}

    first = model("m1", 1, "")
    first["attributes"]["gen_ai.output.messages"] = json.dumps([item("a"), item("b")])
    for given in (
        [item("a"), item("b"), output("a"), output("b")],
        [item("a"), output("a"), item("b"), output("b")],
        [output("a"), output("b")],
    ):
        (trace,) = read(agent(), first, model("m2", 5, "Done.", given=given))
        assert [(call.id, call.text) for call in trace.calls] == [("call_a", "A"), ("call_b", "B")]


def test_a_second_exchange_in_one_trace_shows_its_prompt(read):
    later = model(
        "m2", 5, "Tomorrow.", given=["Where is 7?", {"role": "assistant", "content": "Today."}, "And 8?"]
    )
    (trace,) = read(agent(), model("m1", 1, "Today."), later)
    assert [said.text for said in trace.messages()] == ["Where is 7?", "Today.", "And 8?", "Tomorrow."]


def test_how_a_reply_ended(read):
    cut = model("m", 1, "It ships")
    cut["attributes"]["gen_ai.response.finish_reasons"] = ["length"]
    (trace,) = read(agent(), cut)
    assert (trace.outcome, trace.finish) == ("ok", "length") and "cut off" in trace.problem
    assert read(agent(), model("m", 1, {"role": "assistant", "content": None, "refusal": "No."}))[0].refused


def test_thinking_is_no_part_of_the_reply(read):
    said = "<think>Hmm.</think>Today."
    assert read(agent(output=said), model("m", 1, said))[0].reply == "Today."
    assert read(agent(input="Hi", output=said))[0].reply == "Today."


def test_messages_that_were_cut_short_are_not_taken_for_text(read):
    cut = model("m", 1, asks("refund"))
    cut["attributes"]["gen_ai.output.messages"] = cut["attributes"]["gen_ai.output.messages"][:60]
    with pytest.warns(PepeWarning, match="cut short"):
        (trace,) = read(agent(), cut)
    assert (trace.reply, trace.tools_visible) == (None, False)


@pytest.mark.parametrize(
    "odd",
    [
        {"role": "assistant", "parts": [{"type": "teleport"}]},
        {"type": "teleport", "call_id": "c"},
        {"role": "teleport", "content": "x"},
    ],
)
def test_what_is_not_understood_is_named_once(read, odd):
    with pytest.warns(PepeWarning, match="teleport") as caught:
        (trace,) = read(agent(), model("m1", 1, odd), model("m2", 5, "Today.", given=["Where is 7?", odd]))
    assert not trace.tools_visible and str(caught[0].message).count("teleport") == 1


def test_the_applications_own_attributes_are_meta(read):
    root = agent(input="Hi")
    root["attributes"] |= {
        "customer.tier": "gold",
        "user.id": "u1",
        "metadata": '{"plan": "pro"}',
        "http.route": "/",
    }
    assert read(root)[0].meta == {"customer.tier": "gold", "user_id": "u1", "plan": "pro"}


@pytest.mark.parametrize(
    ("counts", "tokens"),
    [
        ({"input_tokens": 100, "cache_read.input_tokens": 40, "output_tokens": 10}, (100, 10)),
        (
            {
                "input_tokens": 5,
                "cache_read.input_tokens": 90,
                "cache_write.input_tokens": 5,
                "output_tokens": 10,
            },
            (100, 10),
        ),
        ({"input_tokens": 100, "output_tokens": 6, "reasoning_tokens": 4, "total_tokens": 110}, (100, 10)),
    ],
)
def test_counts_that_leave_a_part_out_are_completed(read, counts, tokens):
    call = model("m", 1, "Today.")
    call["attributes"] |= {f"gen_ai.usage.{key}": amount for key, amount in counts.items()}
    (trace,) = read(agent(), call)
    assert (trace.tokens_in, trace.tokens_out) == tokens


def test_openinference_lists_an_anthropic_call_twice(read):
    call = {"tool_call.id": "c", "tool_call.function.name": "find", "tool_call.function.arguments": "{}"}
    said = {f"{place}.0.{key}": value for place in ("tool_calls", "contents") for key, value in call.items()}
    said |= {"role": "assistant", "contents.0.message_content.type": "tool_use"}
    attributes = {f"llm.output_messages.0.message.{key}": value for key, value in said.items()}
    (trace,) = read(
        agent(input="Hi"), span("m", "agent", 1, 2, {"openinference.span.kind": "LLM"} | attributes)
    )
    assert (trace.tools, trace.tools_visible) == (["find"], True)


def test_openinferences_raw_response_has_the_items_that_its_messages_lack(read):
    shell = {"type": "shell_call", "call_id": "c", "action": {"commands": ["ls"]}, "status": "completed"}
    remark = {"type": "message", "role": "assistant", "phase": "commentary", "content": "Looking."}
    attributes = {
        "openinference.span.kind": "LLM",
        "llm.output_messages.0.message.content": "Looking.",
        "output.value": json.dumps({"object": "response", "status": "completed", "output": [remark, shell]}),
    }
    (trace,) = read(agent(input="Hi"), span("m", "agent", 1, 2, attributes))
    assert (trace.tools, trace.reply) == (["shell"], None)


def test_openllmetry_wraps_a_langchain_tools_result(read):
    output = {
        "output": {"type": "tool", "content": "No such order.", "status": "error"},
        "kwargs": {"tags": []},
    }
    ran = span(
        "t", "agent", 1, 2, {"gen_ai.tool.name": "find", "traceloop.entity.output": json.dumps(output)}
    )
    assert [(call.text, call.status) for call in read(agent(input="Hi"), ran)[0].calls] == [
        ("No such order.", "error")
    ]


def test_a_call_that_waits_for_approval_has_a_span_but_never_ran(read):
    (trace,) = read(agent(), model("m", 1, asks("pay")), tool("t", 4, called="pay", n=1))
    assert [(call.name, call.status) for call in trace.calls] == [("pay", "unanswered")]


@pytest.mark.parametrize(
    ("asked", "turns"),
    [
        (["Hi", {"role": "assistant", "content": "Hello."}, "More"], [("Hi", "Hello."), ("More", "Done.")]),
        (["Rate this: Hello."], [("Hi", "Done.")]),
    ],
    ids=["conversation", "pipeline"],
)
def test_two_runs_that_share_only_a_trace(read, asked, turns):
    first = agent("a"), model("m", 1, "Hello.", parent="a", given=["Hi"])
    traces = read(*first, agent("b"), model("n", 5, "Done.", parent="b", given=asked))
    assert [(trace.prompt, trace.reply) for trace in traces] == turns
    assert (traces[0].id, traces[-1].turn, traces[-1].conversation) == (
        TRACE,
        len(turns),
        traces[0].conversation,
    )


def with_logs(spans, *events):
    """One OTLP document that holds both spans and their log records."""
    about = {"traceId": TRACE, "spanId": "m", "timeUnixNano": "1"}
    logs = [about | {"attributes": {"otel.event.name": name}, "body": body} for name, body in events]
    return {
        "resourceSpans": [{"scopeSpans": [{"spans": spans}]}],
        "resourceLogs": [{"scopeLogs": [{"logRecords": logs}]}],
    }


def test_adks_log_records_in_the_same_document_as_the_spans(read):
    def said(role, text):
        return json.dumps({"content": {"role": role, "parts": [{"text": text}]}})

    asked = [("gen_ai.user.message", said(*one)) for one in (("user", "a"), ("model", "b"), ("user", "c"))]
    call = span("m", None, 1, 2, {"gen_ai.operation.name": "generate_content"})
    (trace,) = read(with_logs([call], *asked, ("gen_ai.choice", said("model", "d"))))
    assert (trace.prompt, trace.reply, trace.tools_visible) == ("c", "d", True)
    assert [said["role"] for said in trace.context] == ["user", "assistant"]


def test_content_that_adk_elided_is_no_reply(read):
    call = span("m", None, 1, 2, {"gen_ai.operation.name": "chat", "input.value": "a", "output.value": "b"})
    (trace,) = read(with_logs([call], ("gen_ai.choice", '{"content": "<elided>"}')))
    assert trace.reply == "b"
