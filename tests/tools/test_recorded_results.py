import json
from dataclasses import dataclass

import pytest
from support.model_server import call, call_then_quote, say
from support.replay import result

import pepe_nb as pn

MCP = "mcp__crm__lookup"
FIRED = []


@pytest.fixture(autouse=True)
def nothing_fires():
    FIRED.clear()
    yield
    assert FIRED == []


@dataclass
class Receipt:
    number: int


@pn.tool
def refund(order: str, notify: bool = True) -> Receipt:
    """Pay an order back."""
    FIRED.append(order)
    return Receipt(41)


def erase(order: str):
    FIRED.append(order)


def recording(name="refund", result="kept", **more):
    return {"name": name, "args": {"order": "7"}, "result": result} | more


def replay(ws, agent, *calls, expect=None, **case):
    case["tool_results"] = list(calls or [recording()])
    expect = expect or {"tool_called": case["tool_results"][0]["name"]}
    return result(ws, agent, expect, case, tool_results="recorded")


def desk(server, *tools):
    return pn.Agent("a", tools=tools, model=server.model())


def configure(ws, server, tools):
    ws.home.mkdir(exist_ok=True)
    models = {"m": {"model": "m", "base_url": server.url}}
    (ws.home / "config.json").write_text(json.dumps({"models": models, "agents": {"a": {"tools": tools}}}))


def test_a_refund_fires_once_however_often_it_is_replayed(ws, server):
    server.answer = call_then_quote("refund", order="7")
    ws.promote(ws.ask("Refund 7", desk(server, refund)), "s", contains="41", keep_tool_results=True)
    assert FIRED.pop() == "7"
    assert ws.run(
        "s", agent=desk(server, refund), tool_results="recorded", repeats=2, progress=False
    ).passed.all()
    with pytest.warns(pn.PepeWarning, match="came from the recordings: refund"):
        assert ws.run("s", agent=desk(server), tool_results="recorded", progress=False).passed.all()
    assert server.requests[-1] == server.requests[1]


@pytest.mark.parametrize(("name", "order"), [("refund", "8"), ("erase", "7")])
def test_an_action_with_no_recording_counts_as_done(ws, server, name, order):
    server.answer = call_then_quote(name, order=order)
    agent = desk(server, refund, erase)
    wrong = replay(ws, agent, expect={"actions": [{"name": "refund", "args": {"order": "7"}}]})
    assert (wrong.status, wrong.reply) == ("failed", '{"status": "ok"}')
    assert replay(ws, agent, expect={"actions": [{"name": name, "args": {"order": order}}]}).passed


def test_a_lookup_with_no_recording_gets_an_error(ws, server):
    def find_order(order: str):
        FIRED.append(order)

    server.answer = call_then_quote("find_order", order="8")
    row = replay(ws, desk(server, find_order), recording("find_order"))
    assert row.reply.startswith("Error: there is no recorded result") and not row.passed


def test_an_action_that_differs_only_in_prose_gets_its_recorded_result(ws, server):
    ticket = recording("open_ticket", "T-81", args={"order": "7", "text": "It is late."})
    expect = {"actions": [{"name": "open_ticket", "args": {"order": "7"}, "ignore": ["text"]}]}
    replies = []
    for order in "78":
        server.answer = call_then_quote("open_ticket", order=order, text="Late delivery.")
        replies.append(replay(ws, desk(server), ticket, expect=expect).reply)
    assert replies == ["T-81", '{"status": "ok"}']


def test_even_an_allowed_shell_does_not_run(ws, server, tmp_path):
    server.answer = call_then_quote("bash", command=f"echo > {tmp_path / 'ran'}")
    row = result(
        ws, desk(server, "bash"), {"tool_called": "bash"}, tool_results="recorded", allow_tools="bash"
    )
    assert row.tools == ["bash"] and not (tmp_path / "ran").exists()


def test_repeated_calls_get_their_results_in_order_and_defaults_may_be_spelt_out(ws, server):
    server.script(
        *[call("refund", order="7", notify=True)] * 3, call("refund", order="7", notify=False), say(".")
    )
    row = replay(ws, desk(server, refund), recording(result="one"), recording(result="two"))
    assert [step.text[:6] for step in ws.trace(row.trace_id).calls] == ["one", "two", "two", '{"stat']


def test_a_clipped_recording_is_said_to_be(ws, server):
    server.answer = call_then_quote("refund", order="7")
    assert replay(ws, desk(server, refund), recording(clipped=True)).passed
    with pytest.warns(pn.PepeWarning, match="recording of refund was clipped"):
        ws.run("s", agent=desk(server, refund), tool_results="recorded", progress=False)


def test_arguments_that_the_real_tool_would_refuse_are_refused(ws, server):
    server.answer = call_then_quote("refund", id="7")
    assert "not valid" in replay(ws, desk(server, refund), recording(args={"id": "7"})).failures[0]


@pytest.mark.parametrize(("name", "left"), [("refund", [erase]), ("read_file", [])])
def test_a_tool_taken_from_the_agent_does_not_come_back_from_the_recordings(ws, server, name, left):
    server.answer = call_then_quote(name, order="7")
    assert "no such tool" in replay(ws, desk(server, *left), recording(name)).failures[0]


@pytest.mark.parametrize(
    ("tools", "passed"), [([MCP], True), (["mcp__crm__*"], True), (None, True), (["mcp__crm__other"], False)]
)
def test_a_configured_agent_gets_the_mcp_tools_that_it_lists(ws, server, tools, passed):
    configure(ws, server, tools)
    server.answer = call_then_quote(MCP, order="7")
    assert replay(ws, None, recording(MCP)).passed == passed


def test_a_schema_is_the_traces_or_else_inferred(ws, server):
    configure(ws, server, [MCP])
    replay(ws, None, recording(MCP, args={"id": 1, "tags": ["a"]}), recording(MCP, args={"id": 1.5}))
    given = {"description": "Find a customer.", "parameters": {"type": "object", "properties": {}}}
    replay(ws, None, recording(MCP), tool_schemas={MCP: given})
    inferred, kept = (request["tools"][0]["function"] for request in server.requests)
    assert inferred["parameters"] == {
        "type": "object",
        "properties": {"id": {"type": "number"}, "tags": {"type": "array", "items": {"type": "string"}}},
        "required": ["id"],
    }
    assert kept == {"name": MCP, **given}


@pytest.mark.parametrize("kept", [{"number": 5}, '{"number": 5}'])
def test_a_callable_gets_the_type_that_its_tool_returns(ws, kept):
    row = replay(ws, lambda prompt: f"Receipt {refund('7').number}", recording(result=kept))
    assert (row.status, row.reply) == ("passed", "Receipt 5")


def test_a_recorded_failure_is_raised_in_a_callable(ws):
    row = replay(ws, lambda prompt: str(refund("7")), recording(result="Error: closed", error=True))
    assert row.status == "error" and "closed" in row.failures[0]


@pytest.mark.parametrize(
    ("recorded", "expect"), [("erase", None), ("refund", {"tool_not_called": "erase"}), ("remove", None)]
)
def test_a_callable_with_an_unmarked_tool_is_refused_before_it_runs(ws, recorded, expect):
    with pytest.raises(pn.PepeError, match="would really run"):
        replay(ws, lambda prompt: refund("7") and erase("7"), recording(recorded), expect=expect)


def test_a_function_that_plainly_has_no_tools_is_not_refused(ws):
    assert replay(ws, lambda prompt: prompt.upper(), recording("remove"), expect={"contains": "Q"}).passed


def test_so_is_one_that_is_listed_beside_a_marked_one(ws):
    tools = [refund, erase]
    with pytest.raises(pn.PepeError, match="would really run erase"):
        replay(ws, lambda prompt: tools[1]("7"))


def test_a_default_in_the_agents_own_schema_finds_the_recording(ws, server):
    parameters = {"type": "object", "properties": {"page": {"type": "integer", "default": 1}}}
    agent = pn.Agent("a", tools=[{"name": "list_pods", "parameters": parameters}], model=server.model())
    server.answer = call_then_quote("list_pods", page=1)
    ws.save_cases(
        "s", [{"prompt": "Q", "tool_results": [{"name": "list_pods", "args": {}, "result": "web"}]}]
    )
    with pytest.warns(pn.PepeWarning, match="no checks"):
        assert ws.run("s", agent=agent, tool_results="recorded", progress=False).reply[0] == "web"
