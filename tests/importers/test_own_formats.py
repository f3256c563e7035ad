"""What is particular to the logs of ADK, Inspect, Harbor, Bedrock and training data."""

import pytest

from pepe_nb.notes import PepeWarning

pytestmark = pytest.mark.filterwarnings("error::pepe_nb.notes.PepeWarning")


def calls(trace):
    return [(call.name, call.args, call.text, call.status) for call in trace.calls]


def adk(author, invocation="i", **part):
    role = "model" if author != "user" and "text" in part else "user"
    return {"author": author, "invocation_id": invocation, "content": {"role": role, "parts": [part]}}


def answer(author, key, name, **response):
    return adk(author, function_response={"id": key, "name": name, "response": response})


CONFIRMING = [
    adk("user", text="Pay"),
    adk("shop", function_call={"id": "a", "name": "pay", "args": {}}),
    adk("shop", function_call={"id": "b", "name": "adk_request_confirmation", "args": {}}),
    answer("shop", "a", "pay", error="This tool call requires confirmation, please approve or reject."),
]


@pytest.mark.parametrize(
    ("result", "status"),
    [
        ({"paid": 1}, "ok"),
        ({"error": "This tool call is rejected."}, "denied"),
        ({"status": "error"}, "error"),
    ],
)
def test_an_adk_call_that_a_person_is_asked_about_has_its_last_result(read, result, status):
    rest = answer("user", "b", "adk_request_confirmation"), answer("shop", "a", "pay", **result)
    (trace,) = read(*CONFIRMING, *rest, adk("shop", text="Done."))
    assert [(call.name, call.status) for call in trace.calls] == [("pay", status)]
    assert (trace.reply, trace.problem) == ("Done.", None)


def test_an_adk_turn_that_waits_for_a_person_is_not_ok(read):
    assert "wait for a person" in read(*CONFIRMING)[0].error


def test_an_adk_rewind(read):
    back = {"author": "user", "invocation_id": "r", "actions": {"rewind_before_invocation_id": "b"}}
    a, b, c = ([adk("user", key, text=key), adk("shop", key, text=key.upper())] for key in "abc")
    assert [said["content"] for said in read(*a, *b, back, *c)[-1].context] == ["a", "A"]


@pytest.mark.parametrize(("last", "tokens"), [(None, None), ({"prompt_token_count": 20}, 30)])
def test_an_adk_case_has_a_count_of_tokens_only_with_its_last_responses(read, last, tokens):
    events = [CONFIRMING[1] | {"usage_metadata": {"prompt_token_count": 10}}]
    events.append({"author": "shop", "usage_metadata": last})
    turn = {"user_content": "Pay", "final_response": {"parts": [{"text": "Paid."}]}}
    turn["intermediate_data"] = {"invocation_events": events}
    (trace,) = read({"eval_set_id": "s", "eval_cases": [{"eval_id": "a", "conversation": [turn]}]})
    assert (trace.tools, trace.reply, trace.tokens_in) == (["pay"], "Paid.", tokens)


def sample(*messages, events=()):
    return {"id": 1, "epoch": 1, "target": "4", "messages": list(messages), "events": list(events)}


def says(role, content, **more):
    return {"role": role, "content": content, **more}


def uses(name, **args):
    asked = says("assistant", "", id=name, tool_calls=[{"id": name, "function": name, "arguments": args}])
    return asked, says("tool", "ok", tool_call_id=name, function=name)


@pytest.mark.parametrize(
    "between",
    [
        [
            says("assistant", "Hm."),
            says("user", "\nPlease proceed to the next step using your best judgement."),
        ],
        [says("assistant", "3"), says("user", "Your submission was incorrect. Please proceed.")],
        [*uses("transfer_to_b"), says("user", "four"), says("user", "The b agent has completed its work.")],
    ],
)
def test_what_an_inspect_agent_says_as_the_user_starts_no_turn(read, between):
    (trace,) = read(sample(says("user", "How many?"), *between, *uses("submit", answer="4")))
    assert (trace.prompt, trace.reply, trace.tools[-1]) == ("How many?", "4", "submit")


def test_an_inspect_sub_agents_tokens_count_and_a_scorers_do_not(read):
    def model(key, tokens):
        output = {"choices": [{"message": {"id": key}}], "usage": {"input_tokens": tokens}}
        return {"event": "model", "model": "m", "output": output}

    events = [model("helper", 1), {"event": "tool", "id": "helper"}, model("inner", 10), model("last", 100)]
    events += [{"event": "span_begin", "type": "scorers"}, model("grade", 1000)]
    (trace,) = read(
        sample(says("user", "a"), *uses("helper"), says("assistant", "4", id="last"), events=events)
    )
    assert trace.tokens_in == 111


def step(source, message="", name=None, agent=None, **args):
    made = {"source": source, "message": message, "extra": {"is_sidechain": bool(agent), "agent_id": agent}}
    if name:
        made["tool_calls"] = [
            {"tool_call_id": (key := f"{name}{args}"), "function_name": name, "arguments": args}
        ]
        made["observation"] = {"results": [{"source_call_id": key, "content": "ok"}]}
    return made


def trajectory(*steps, **more):
    return {"schema_version": "ATIF-v1.7", "steps": [step("user", "Go"), *steps], **more}


def test_atif_sub_agents_find_their_calls_by_their_prompts(read):
    asked = [step("agent", name="Task", prompt=prompt) for prompt in "xy"]
    inner = [step("user", prompt, agent=prompt) for prompt in ("Warmup", "y", "x")]
    inner += [step("agent", name="Read", agent="y"), step("agent", name="Grep", agent="x")]
    (trace,) = read(trajectory(*asked, *inner, step("agent", "Done.")))
    assert (trace.tools, trace.reply, trace.tools_visible) == (
        ["Task", "Grep", "Task", "Read"],
        "Done.",
        True,
    )


def test_an_interrupted_atif_turn_is_not_ok(read):
    (trace,) = read(trajectory(step("agent", name="ls"), step("user", "[Request interrupted by user]")))
    assert trace.error == "the user interrupted the turn"


def test_an_atif_trajectory_that_goes_on_elsewhere_may_hide_calls(read):
    with pytest.warns(PepeWarning, match="goes on in another file"):
        (trace,) = read(trajectory(step("agent", name="ls"), continued_trajectory_ref="next.json"))
    assert not trace.tools_visible


def test_coheres_chat_on_bedrock(read):
    history = [{"role": "USER", "message": "Hi"}, {"role": "CHATBOT", "message": "Hello."}]
    asked = {"message": "Find 7", "preamble": "Be brief.", "chat_history": history}
    said = {"text": "", "finish_reason": "COMPLETE", "tool_calls": [{"name": "find", "parameters": {"n": 7}}]}
    trace = read({"modelInput": asked, "modelOutput": said})[-1]
    assert (trace.prompt, trace.system_prompt, len(trace.context)) == ("Find 7", "Be brief.", 2)
    assert calls(trace) == [("find", {"n": 7}, None, "unanswered")]


def invoked(model, response):
    asked = {"inputBodyJson": {"messages": [says("user", "Hi")]}}
    about = {"schemaType": "ModelInvocationLog", "modelId": model}
    return about | {"input": asked, "output": {"outputBodyJson": response}}


def test_a_reply_that_bedrocks_guardrail_replaced_is_not_ok(read):
    (trace,) = read(
        invoked("m", says("assistant", "Blocked.") | {"amazon-bedrock-guardrailAction": "INTERVENED"})
    )
    assert "filtered" in trace.problem


def test_gpt_oss_on_bedrock_reasons_in_its_reply(read):
    said = {"choices": [{"message": says("assistant", "<reasoning>Hm.</reasoning>Hello.")}]}
    assert read(invoked("openai.gpt-oss-20b-1:0", said))[0].reply == "Hello."


def test_novas_cached_tokens_count(read):
    usage = {"inputTokens": 1, "outputTokens": 5, "cacheReadInputTokenCount": 10}
    assert (
        read(invoked("nova", {"output": {"message": says("assistant", "A")}, "usage": usage}))[0].tokens_in
        == 11
    )


def test_what_a_gemini_exchange_holds_besides_is_named(read):
    request = {"contents": [{"parts": [{"text": "Hi"}]}], "cachedContent": "cachedContents/1"}
    said = [{"content": {"parts": [{"text": text}]}, "finishReason": 1} for text in "ab"]
    with pytest.warns(PepeWarning, match="cached content.*choice after"):
        (trace,) = read({"request": request, "response": {"candidates": said}})
    assert (trace.reply, trace.problem) == ("a", None)


def test_a_gemini_batch_line_that_failed(read):
    (trace,) = read(
        {"request": {"contents": [{"parts": [{"text": "Hi"}]}]}, "status": "Bad Request: no role"}
    )
    assert trace.error == "Bad Request: no role"


def sharegpt(reply, *rest):
    said = [("human", "Find 7"), ("gpt", reply), *rest]
    tools = [{"name": "find", "parameters": {"type": "object"}}]
    return {"conversations": [{"from": who, "value": text} for who, text in said], "tools": tools}


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ('Thought: Look.\nAction: find\nAction Input: {"n": 7}', ("human", "Observation: Packed.")),
        ("[find(n=7)]", ("tool", "Packed.")),
        ('{"name": "find", "arguments": {"n": 7}}', ("observation", "Packed.")),
    ],
)
def test_a_call_written_as_the_whole_reply(read, text, result):
    (trace,) = read(sharegpt(text, result, ("gpt", "It is packed.<|endoftext|>")))
    assert (calls(trace), trace.reply) == ([("find", {"n": 7}, "Packed.", "ok")], "It is packed.")


@pytest.mark.parametrize(
    "text",
    ["[find(n=seven)]", "Thought: Hm.\nAction: bash\nls", "<tool_use>find 7</tool_use>", "<function=find>"],
)
def test_a_call_in_text_that_cannot_be_read_is_named(read, text):
    with pytest.warns(PepeWarning, match="tool call written in a reply's text"):
        (trace,) = read(sharegpt(text))
    assert (trace.tools, trace.tools_visible) == ([], False)


@pytest.mark.parametrize("text", ['{"name": "Ada", "arguments": []}', "[See (a)]"])
def test_a_reply_that_only_resembles_a_call_stays_a_reply(read, text):
    (trace,) = read(sharegpt(text))
    assert (trace.reply, trace.tools, trace.tools_visible) == (text, [], True)


def test_toolbenchs_last_action_is_the_reply(read):
    (trace,) = read(sharegpt('Thought: Done.\nAction: Finish\nAction Input: {"final_answer": "Packed."}'))
    assert (trace.reply, trace.tools) == ("Packed.", [])


def test_a_preference_pairs_chosen_half_is_the_reply(read):
    halves = {key: {"from": "gpt", "value": key} for key in ("chosen", "rejected")}
    assert read({"conversations": [{"from": "human", "value": "Hi"}], **halves})[0].reply == "chosen"
