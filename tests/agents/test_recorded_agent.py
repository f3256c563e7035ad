"""The recorded agent, variants, tools that are only schemas, and safe replay."""

import json

import pytest
from support.model_server import call, call_then_quote, prompt_of, say
from support.replay import result, run

import pepe_nb as pn

ORDER = {"type": "object", "properties": {"order": {"type": "integer"}, "notify": {"default": True}}}
SCHEMAS = {name: {"description": f"To {name}.", "parameters": ORDER} for name in ("refund", "find", "cancel")}
REFUND = {"actions": [{"name": "refund", "args": {"order": 7}}]}
CASE = {
    "system_prompt": "Follow the policy.",
    "tool_schemas": SCHEMAS,
    "tool_results": [
        {"name": "find", "args": {"order": 7}, "result": "paid"},
        {"name": "refund", "args": {"order": 7}, "result": "R-1"},
        {"name": "find", "args": {"order": 7}, "result": "refunded"},
    ],
    "expect": REFUND,
}


def setup_of(request):
    system = [message["content"] for message in request["messages"] if message["role"] == "system"]
    return system, sorted(tool["function"]["name"] for tool in request.get("tools", []))


def by_prompt(body):
    last = body["messages"][-1]
    return say(last["content"]) if last["role"] == "tool" else call(prompt_of(body), order=7)


def test_a_case_and_a_model_are_enough(ws, server):
    server.answer = call_then_quote("refund", order=7, notify=True)
    other = CASE | {
        "system_prompt": "Be kind.",
        "tool_schemas": {"refund": SCHEMAS["refund"]},
        "tool_results": [],
    }
    results = run(ws, "recorded", CASE, other, models=[server.model()], concurrency=1)
    assert results.passed.all() and list(results.reply) == ["R-1", '{"status": "ok"}']
    assert setup_of(server.requests[0]) == (["Follow the policy."], ["cancel", "find", "refund"])
    assert setup_of(server.requests[2]) == (["Be kind."], ["refund"])


def test_each_turn_sees_the_earlier_results_and_recordings_go_on_in_order(ws, server):
    server.answer = by_prompt
    case = CASE | {"prompt": "find", "later_prompts": ["refund", "find"]}
    assert run(ws, "recorded", case, models=[server.model()]).passed.all()
    results = [message["content"] for message in server.requests[-1]["messages"] if message["role"] == "tool"]
    assert results == ["paid", "R-1", "refunded"]


def test_without_schemas_a_case_is_offered_what_its_agent_called_anywhere(ws, server):
    cases = [
        {
            "system_prompt": prompt,
            "tool_results": [{"name": name, "args": {}, "result": ""}],
            "expect": REFUND,
        }
        for prompt, name in (("Shop.", "refund"), ("Shop.", "cancel"), ("Bank.", "pay"))
    ]
    run(ws, "recorded", *cases, models=[server.model()], concurrency=1)
    assert [setup_of(request)[1] for request in server.requests] == [["cancel", "refund"]] * 2 + [["pay"]]


def test_a_recorded_tool_with_a_built_in_name_never_runs(ws, server, tmp_path):
    server.answer = call_then_quote("bash", command=f"echo > {tmp_path / 'ran'}")
    case = CASE | {"tool_schemas": {"bash": SCHEMAS["find"]}}
    results = run(ws, "recorded", case, models=[server.model()], allow_tools="bash")
    assert results.tools[0] == ["bash"] and not (tmp_path / "ran").exists()


def test_cases_that_kept_nothing_are_refused(ws, server):
    with pytest.raises(pn.PepeError, match="kept none"):
        run(ws, "recorded", models=[server.model()])


@pytest.mark.parametrize(
    ("differs", "setup"),
    [
        ({"system_prompt": "Be brief."}, (["Be brief."], ["cancel", "find", "refund"])),
        ({"tools": [{"name": "pay"}]}, (["Follow the policy."], ["pay"])),
        ({"tools": []}, (["Follow the policy."], [])),
    ],
)
def test_a_variant_of_the_recorded_agent(ws, server, differs, setup):
    run(ws, pn.Agent("v2", base="recorded", model=server.model(), **differs), CASE, tool_results="recorded")
    assert setup_of(server.requests[0]) == setup


def test_a_variant_of_a_variant_of_a_configured_agent(ws, server):
    ws.home.mkdir(exist_ok=True)
    agents = {"desk": {"system_prompt": "Old.", "tools": ["list_dir"], "temperature": 0.7}}
    config = {"models": {"m": {"model": "m", "base_url": server.url}}, "agents": agents}
    (ws.home / "config.json").write_text(json.dumps(config))
    assert (
        ws.ask("Q", pn.Agent("cold", temperature=0, base=pn.Agent("new", "New.", base="desk"))).agent
        == "cold"
    )
    assert (setup_of(server.requests[0]), server.requests[0]["temperature"]) == ((["New."], ["list_dir"]), 0)
    with pytest.raises(pn.PepeError, match="Did you mean 'desk'"):
        ws.ask("Q", pn.Agent("v2", base="dsek"))


@pytest.mark.parametrize(
    "schema",
    [
        {"name": "refund", "parameters": ORDER},
        {"name": "refund", "input_schema": ORDER},
        {"type": "function", "function": {"name": "refund", "parameters": ORDER}},
    ],
)
def test_a_schema_is_a_tool_that_the_recordings_answer(ws, server, schema):
    server.answer = call_then_quote("refund", order=7)
    assert result(ws, pn.Agent("a", tools=[schema], model=server.model()), REFUND, CASE).reply == "R-1"
    assert server.requests[0]["tools"][0]["function"]["parameters"] == ORDER


def test_a_schema_needs_a_name():
    with pytest.raises(pn.PepeError, match="A schema looks like"):
        pn.Agent("a", tools=[ORDER])


@pytest.fixture
def shop(server):
    ran = []

    def tool(name, **declared):
        def function(order: int):
            ran.append(name)

        return pn.tool(name=name, **declared)(function)

    tools = [tool("status", kind="lookup"), tool("track"), tool("get_voucher"), tool("refund")]
    server.answer = by_prompt
    return pn.Agent("a", tools=tools, model=server.model()), ran


def test_safe_runs_only_lookups_that_are_declared_or_marked(ws, shop):
    agent, ran = shop
    ws.mark_tools(lookups=["track"])
    names = ("status", "track", "get_voucher", "refund")
    run(ws, agent, *(CASE | {"prompt": name} for name in names), tool_results="safe")
    assert sorted(ran) == ["status", "track"]


def test_an_action_runs_only_when_asked_to(ws, server, shop):
    agent, ran = shop
    ws.save_cases("s", [CASE | {"prompt": "refund"}])
    ws.run("s", agent=agent, progress=False)
    assert not ran
    ws.run("s", agent=agent, tool_results="live", progress=False)
    assert ran


@pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
def test_a_lone_case_from_a_log_without_schemas_is_offered_its_agents_other_tools(ws, server):
    def did(prompt, name, **args):
        steps = [pn.Step("tool", name, "ok", args)]
        return pn.Trace(prompt=name, reply="Done", steps=steps, system_prompt=prompt)

    booked = did("Shop.", "book", legs=[{"flight": 1}])
    padded = did("Shop.", "book", legs=[{"flight": 2, "price": 9}])
    ws._home.traces.add([booked, padded, did("Shop.", "cancel", order=7), did("Bank.", "pay")])
    ws.promote(booked.id, "s", actions=True)

    def replay(*calls):
        server.script(*calls, say("Done"))
        return ws.run("s", agent="recorded", models=[server.model()], progress=False).failures[0]

    book = call("book", legs=[{"flight": 1, "price": 5}])
    assert replay(book) == []
    offered = {tool["function"]["name"]: tool["function"] for tool in server.requests[0]["tools"]}
    assert list(offered) == ["book", "cancel"] and offered["cancel"]["parameters"]["required"] == ["order"]
    for name in ("cancel", "never_logged"):
        assert replay(book, call(name)) == [f"{name} was called, and the recorded run didn't call it"]


def test_an_earlier_turns_lookup_answers_until_an_action_outdates_it(ws, server):
    asked = {"id": "1", "type": "function", "function": {"name": "find", "arguments": '{"order": 7}'}}
    context = [
        {"role": "user", "content": "Order 7?"},
        {"role": "assistant", "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": "1", "content": "paid"},
        {"role": "assistant", "content": "It is paid."},
    ]
    server.script(*(call(name, order=7) for name in ("find", "refund", "find")), say("Done"))
    results = run(ws, "recorded", CASE | {"context": context, "tool_results": []}, models=[server.model()])
    assert [each["status"] for each in results.calls[0]] == ["ok", "ok", "unrecorded"]


def test_resume_notices_a_case_that_took_another_cases_prompt(ws, server):
    cases = [CASE | {"system_prompt": prompt} for prompt in ("A", "B", "B")]
    first = run(ws, "recorded", *cases, models=[server.model()])
    cases[1] = cases[0]
    with pytest.raises(pn.PepeError, match="system prompt has changed"):
        run(ws, "recorded", *cases, models=[server.model()], resume=first.run_id[0])


def test_a_namespace_and_a_free_text_tool_can_be_given_as_schemas(ws, server):
    close = {"type": "function", "name": "close", "parameters": {"type": "object", "properties": {}}}
    tools = [{"type": "namespace", "name": "billing", "tools": [close]}, {"type": "custom", "name": "patch"}]
    schemas = ws.ask("Hello", pn.Agent("a", tools=tools, model=server.model())).tool_schemas
    assert list(schemas) == ["billing.close", "patch"]
    assert list(schemas["patch"]["parameters"]["properties"]) == ["input"]
