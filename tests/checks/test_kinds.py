import json

import pytest

import pepe_nb as pn

LOOKUPS = """
getOrder GetUserDetails mcp__github__list_issues github.search_code crm_search_contacts web_search
slack-get-channel check_status read_file orders.find get.order think calculate WebFetch get_refund_status
search_and_list order_lookup getHTTPStatus server:get_x compute_refund check_sync_status
compute.instances.list search_book google_calendar_list_events mcp_google_drive_read_file
"""
ACTIONS = """
refund mcp__db__delete_row get_or_create_user getOrCreateUser check_in checkIn mark_as_read add_to_list
find_and_replace search_replace getaway_book listen checkout run_query mailing_list_subscribe bash
read_and_ack mcp__search__create_index search.reindex list_add_item rebuild_search_index 注文 _
compute.instances.stop compute.instances.setMetadata check_deposit query_cancel estimate_send trigger_search
lookup_table_update order_search_reset count_increment reorder_list my_mailing_list_join
"""


def kinds(ws):
    return {row.name: (row.kind, row.why) for row in ws.tools().itertuples()}


def use(ws, *names, **fields):
    steps = [pn.Step("tool", name, "ok", {}, "error" if name == "broken" else "ok") for name in names]
    ws._home.traces.add([pn.Trace(prompt="Hi", reply="Hello", steps=steps, **fields)])


def test_a_name_is_a_lookup_only_where_it_shows_that(ws):
    use(ws, *LOOKUPS.split(), *ACTIONS.split())
    found = {name: kind for name, (kind, _) in kinds(ws).items()}
    assert found == dict.fromkeys(LOOKUPS.split(), "lookup") | dict.fromkeys(ACTIONS.split(), "action")


def test_a_mark_wins_over_a_declaration_and_that_over_a_guess(ws):
    use(
        ws,
        "get_a",
        "get_b",
        "get_c",
        "weather",
        "broken",
        "broken",
        tool_kinds={"get_a": "action", "weather": "lookup"},
    )
    assert kinds(ws)["get_a"] == ("action", "declared by the tool")
    assert kinds(ws)["weather"] == ("lookup", "declared by the tool")
    assert "guessed" in kinds(ws)["get_b"][1]
    ws.mark_tools(actions=["get_b"])
    ws.mark_tools(lookups="get_*", actions=["*"])
    assert [kinds(ws)[name] for name in ("get_a", "get_b", "weather")] == [
        ("lookup", "marked as get_*"), ("action", "marked"), ("action", "marked as *"),
    ]  # fmt: skip
    ws.mark_tools(clear=["*", "get_b"])
    assert (kinds(ws)["get_b"][0], kinds(ws)["weather"][0]) == ("lookup", "lookup")
    assert ws.tools().set_index("name").loc["broken", ["calls", "errors"]].tolist() == [2, 2]


def test_marks_are_a_file_for_git_that_is_no_suite_and_keeps_its_comments(ws):
    assert list(ws.tools().columns) == ["name", "kind", "why", "calls", "errors"]
    path = ws.home / "evals" / "tool_kinds.toml"
    path.parent.mkdir(parents=True)
    path.write_bytes('\ufeff# ours\r\nping = "lookup"\r\n"a.b" = "lookup"\r\n'.encode())
    ws.mark_tools(lookups=['say "é"'], actions=["a.b"])
    assert path.read_text("utf-8") == '# ours\nping = "lookup"\n"say \\"é\\"" = "lookup"\n"a.b" = "action"\n'
    assert kinds(pn.Workspace(ws.home))["a.b"] == ("action", "marked")
    assert "user" not in set(ws.suites().origin)


@pytest.mark.parametrize("text", ['get_* = "lookup"', 'ping = "read"', 'a.b = "lookup"', "<<<<<<< HEAD"])
def test_a_broken_file_is_named_and_left_alone(ws, write, text):
    path = write(text, "tool_kinds.toml")
    advice = "merge conflict" if text.startswith("<") else "Each line is like"
    with pytest.raises(pn.PepeError, match=rf"tool_kinds\.toml.*{advice}"):
        ws.mark_tools(lookups="x")
    assert path.read_text() == text


@pytest.mark.parametrize(
    "marks",
    [{}, {"lookups": "a, b"}, {"lookups": [7]}, {"lookups": "a", "actions": "a"}, {"lookups": json.loads}],
)
def test_bad_marks_are_refused(ws, marks):
    with pytest.raises(pn.PepeError):
        ws.mark_tools(**marks)


def test_a_near_miss_of_a_name_warns(ws):
    use(ws, "transfer_to_human")
    with pytest.warns(pn.PepeWarning, match="Did you mean 'transfer_to_human'"):
        ws.mark_tools(lookups="transfer_to_humans")


@pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
def test_a_declaration_in_one_trace_holds_for_a_log_that_has_none(ws):
    declared = {"weather": "lookup", "get_ticket": "action"}
    use(ws, *declared, tool_kinds=declared)
    steps = [pn.Step("tool", name, "ok", {}) for name in declared]
    logged = pn.Trace(prompt="Hi", reply="Hello", steps=steps)
    case = ws.promote(logged, actions=True)
    assert (case.expect["actions"], case.tool_kinds) == ([{"name": "get_ticket", "args": {}}], declared)
    (failures,) = ws.score([logged], {"actions": []}, progress=False).failures
    assert failures == ["get_ticket was called, and the recorded run didn't call it"]
