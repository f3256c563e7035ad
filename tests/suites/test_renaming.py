import json

import pytest

import pepe_nb as pn
from pepe_nb.suites import files


def case(tool, order):
    call = {"id": "1", "type": "function", "function": {"name": tool, "arguments": json.dumps({order: 6})}}
    action = {"name": tool, "args": {order: 7, "note": "refund"}, "ignore": [order]}
    mail = {"name": "mail", "args": {"order": {"$from": tool, "args": {order: 7}, "field": "order"}}}
    parameters = {"type": "object", "properties": {order: {"type": "integer"}}, "required": [order]}
    return {
        "name": "refund",
        "prompt": "refund order 7",
        "expect": {
            "contains": ["refund", "order"],
            "tool_called": tool,
            "tool_not_called": ["refund_all"],
            "tool_order": ["find", tool],
            "tool_args": [{tool: [{order: 7}], "find": {"order": 7}}, {"tool": tool, "input": {order: 7}}],
            "actions": [action, mail, tool],
            "asked_first": [tool],
        },
        "context": [
            {"role": "user", "name": "refund", "content": "refund"},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "name": tool, "tool_call_id": "1", "content": '{"order": 6}'},
        ],
        "tool_results": [
            {"name": tool, "args": {order: 7}, "result": {"name": "refund", "order": 7}},
            {"name": "find", "args": {"order": 7, "name": "refund"}, "result": "ok"},
        ],
        "borrowed_results": [{"name": tool, "args": {order: 8}, "result": "ok"}],
        "exchanges": [{"asked": "refund", "then": [tool]}],
        "tool_schemas": {
            tool: {"description": "A refund.", "parameters": parameters, "inferred": parameters}
        },
        "tool_kinds": {tool: "action"},
        "meta": {"name": "refund"},
    }


@pytest.fixture
def marks(ws, write):
    write([case("refund", "order")])
    write([{"prompt": "a", "expect": {"tool_not_called": "refund"}}], "t.json")
    return write('# Ours\n"refund" = "action"\n"find*" = "lookup"\n', "tool_kinds.toml")


def contents(ws):
    return {path: path.read_bytes() for path in (ws.home / "evals").rglob("*") if path.is_file()}


def test_every_name_follows_and_no_other_text_does(ws, marks, saved):
    before = contents(ws)
    preview = ws.rename_tool("refund", "issue_refund", args={"order": "order_id"}, dry_run=True)
    assert contents(ws) == before
    assert ws.rename_tool("refund", "issue_refund", args={"order": "order_id"}).equals(preview)
    assert saved() == [case("issue_refund", "order_id")]
    assert saved("t")[0]["expect"] == {"tool_not_called": "issue_refund"}
    assert marks.read_text() == '# Ours\n"issue_refund" = "action"\n"find*" = "lookup"\n'
    assert ["s", "refund", "context", "refund(order)", "issue_refund(order_id)"] in preview.values.tolist()


def test_an_argument_alone(ws, marks, saved):
    ws.rename_tool("refund", "refund", args={"order": "number"})
    assert saved() == [case("refund", "number")]


def test_a_tool_that_leaves_its_pattern_keeps_its_kind(ws, marks):
    ws.rename_tool("find", "find_order")
    assert "find_order" not in marks.read_text()
    ws.rename_tool("find_order", "order_status")
    assert marks.read_text().endswith('"find*" = "lookup"\n"order_status" = "lookup"\n')


@pytest.mark.parametrize(
    ("old", "new", "args", "message"),
    [
        ("refnd", "x", None, "Did you mean 'refund'"),
        ("refund", "x", {"ordr": "id"}, "Did you mean 'order'"),
        ("refund", "find", None, "another tool named 'find'"),
        ("refund", "x", {"order": "note"}, "another argument named 'note'"),
        ("refund", "refund", None, "nothing to rename"),
        ("refund", "", None, "can't be the name"),
    ],
)
def test_an_unclear_rename_changes_nothing(ws, marks, old, new, args, message):
    before = contents(ws)
    with pytest.raises(pn.PepeError, match=message):
        ws.rename_tool(old, new, args)
    assert contents(ws) == before


def test_a_write_that_fails_takes_the_others_back(ws, marks, monkeypatch):
    def write(path, data, real=files.write_atomically):
        if path == marks:
            raise pn.PepeError("No space left")
        real(path, data)

    before = contents(ws)
    monkeypatch.setattr(files, "write_atomically", write)
    with pytest.raises(pn.PepeError, match="No space"):
        ws.rename_tool("refund", "issue_refund")
    assert contents(ws) == before


def test_a_value_from_another_call_is_still_read_from_the_same_field(ws, write, saved):
    results = [{"name": "create", "args": {}, "result": '{"order": 7, "order_id": 1}'}]
    actions = [{"name": "pay", "args": {"order": {"$from": "create"}}}]
    write([{"prompt": "a", "tool_results": results, "expect": {"actions": actions}}])
    ws.rename_tool("pay", "pay", {"order": "order_id"})
    assert saved()[0]["expect"]["actions"][0]["args"] == {"order_id": {"$from": "create", "field": "order"}}


def test_a_name_in_prose_is_left_and_named(ws, write):
    write([{"prompt": "a", "expect": {"tool_called": "get_order", "judge": "Quotes get_order."}}])
    with pytest.warns(pn.PepeWarning, match="still named by judge in 's'"):
        ws.rename_tool("get_order", "find_order")


def test_the_renamed_agent_passes_on_its_recording(ws):
    @pn.tool
    def refund(order: int) -> str:
        return "done"

    @pn.tool
    def issue_refund(order_id: int) -> str:
        pytest.fail("it ran for real")

    def replay():
        agent = pn.FunctionAgent(lambda prompt: issue_refund(order_id=7), tools=[issue_refund])
        return ws.run("s", agent=agent, tool_results="recorded", progress=False).passed.all()

    ws.record(lambda prompt: refund(order=7))("Refund order 7")
    ws.promote(ws.traces().id[0], "s", actions=True)
    ws.rename_tool("refund", "issue_refund", args={"order": "order_id"})
    assert replay()
