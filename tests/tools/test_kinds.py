import json

import pytest

import pepe_nb as pn
from pepe_nb.tools.kinds import ToolKinds

LOOKUPS = """
getOrder GetUserDetails mcp__github__list_issues github.search_code crm_search_contacts web_search
slack-get-channel check_status read_file orders.find get.order think calculate WebFetch get_refund_status
search_and_list order_lookup getHTTPStatus server:get_x compute_refund check_sync_status
compute.instances.list search_book google_calendar_list_events mcp_google_drive_read_file
analytics__engaged_users_count order_total refund_count total_visits
"""
ACTIONS = """
refund mcp__db__delete_row get_or_create_user getOrCreateUser check_in checkIn mark_as_read add_to_list
find_and_replace search_replace getaway_book listen checkout run_query mailing_list_subscribe bash
read_and_ack mcp__search__create_index search.reindex list_add_item rebuild_search_index 注文 _
compute.instances.stop compute.instances.setMetadata check_deposit query_cancel estimate_send trigger_search
lookup_table_update order_search_reset count_increment reorder_list my_mailing_list_join
reset_count update_total change_status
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
        ("lookup", "marked as get_*"),
        ("action", "marked"),
        ("action", "marked as *"),
    ]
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


def decided(name, declared=None, says=None, results=(), **args):
    kind = ToolKinds().of(name, declared, args=args, schema={"description": says}, results=results)
    return "runs" if kind.sure else kind.kind


@pytest.mark.parametrize(
    ("name", "says", "expected"),
    [
        ("get_refund", "Move money for the order. This can't be undone.", "action"),
        ("get_refund", "Refunds the order.", "action"),
        ("get_refund", "Refund status for an order.", "runs"),
        ("read_mail", "Fetch a message and mark it as read.", "action"),
        ("get_user", "Get the user, creating one if there is none.", "action"),
        ("get_code", "Use this tool to send a code to the user's phone.", "action"),
        ("get_order", "Get the order's status, update time and refund amount.", "runs"),
        ("search", "Run a search of the web.", "runs"),
        ("think", "It will not obtain new information or change the database, but log it.", "runs"),
        ("weather", "Returns the forecast for a city.", "lookup"),
        ("delete_preview", "Lists what would be deleted.", "lookup"),
        ("create_ticket", "Returns the new ticket's id.", "action"),
        ("return_items", "Return some items of a delivered order.", "action"),
        ("chmod", "Make a file read-only.", "action"),
        ("lookup_order", "Looks up an order. Does not cancel or refund it.", "runs"),
        ("get_invoice", "Generate an invoice and email it to the customer.", "action"),
        ("get_receipt", "Texts the customer a receipt.", "lookup"),
        ("read_inbox", "Read new mail. Messages are marked as read.", "lookup"),
        ("cancel_order", "Checks eligibility before cancelling the order.", "action"),
        ("cancel_policy", "Get the cancellation policy.", "lookup"),
        ("book_flight", "Get a seat on a flight.", "action"),
        ("get_parcel", "Where a parcel is.", "runs"),
        ("get_order", "Details of the order.", "runs"),
        ("get_next_ticket", None, "lookup"),
    ],
)
def test_what_a_tool_says_of_itself_beats_its_name(name, says, expected):
    assert decided(name, says=says) == expected


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("sql", {"statement": "SELECT 1"}, "runs"),
        ("run_query", {"q": "select * from t"}, "runs"),
        ("query", {"statement": "DELETE FROM orders"}, "action"),
        ("query", {"query": "MATCH (n) DETACH DELETE n"}, "action"),
        ("query", {"query": "what is the refund policy"}, "runs"),
        ("web_search", {"query": "DELETE FROM t"}, "runs"),
        ("save_query", {"sql": "SELECT 1"}, "action"),
        ("Bash", {"command": "ls"}, "runs"),
        ("Bash", {"command": "make"}, "action"),
        ("http", {"method": "get", "url": "/a"}, "runs"),
        ("fetch", {"method": "POST", "url": "/a"}, "action"),
        ("add_route", {"method": "GET", "path": "/a"}, "action"),
        ("str_replace_editor", {"command": "view", "path": "a"}, "lookup"),
        ("open", {"path": "a.py"}, "lookup"),
        ("open", {"title": "Lamp"}, "action"),
        ("set_access", {"action": "read"}, "action"),
    ],
)
def test_a_call_is_decided_by_its_sql_command_or_method(name, args, expected):
    assert decided(name, **args) == expected


def test_a_declaration_never_lets_a_write_run():
    assert decided("sql", "action", sql="SELECT 1") == "lookup"
    assert decided("sql", "lookup", sql="DELETE FROM orders") == "action"
    assert decided("sql", "lookup", sql="SELECT mine(1)") == "runs"


def test_what_a_tool_returned_is_evidence():
    assert decided("get_order", results=["Order 7 is packed."]) == "runs"
    assert decided("get_refund", results=["60 was moved."]) == "lookup"
    assert decided("get_refund", results=["Refund issued successfully."]) == "action"
    listings = ["[]", '[{"id": 1}]', '[{"id": 2}]']
    assert decided("open_orders", results=listings) == "lookup"
    assert decided("archive_orders", results=listings) == "action"


def test_a_rule_for_refusals_stands_beside_the_kind(ws):
    ws.mark_tools(actions="book", refusals={"book": r"^Full\b"})
    ws.mark_tools(refusals={"pay_*": "^No"})
    lines = (ws.home / "evals" / "tool_kinds.toml").read_text().splitlines()[1:]
    assert lines == ['"book" = { kind = "action", refusal = "^Full\\\\b" }', '"pay_*" = { refusal = "^No" }']
    tried = pn.Trace(prompt="Book", reply="Sorry", steps=[pn.Step("tool", "book", "Full house", {})])
    assert ws.score([tried], {"actions": []}, progress=False).passed.all()
    for rule in ("(", ".*", 7):
        with pytest.raises(pn.PepeError):
            ws.mark_tools(refusals={"book": rule})
    ws.mark_tools(clear="book")
    assert not ws.score([tried], {"actions": []}, progress=False).passed.any()


def test_a_tool_that_reads_and_writes_is_listed_so(ws):
    steps = [pn.Step("tool", "query", "ok", {"sql": text}) for text in ("SELECT 1", "DELETE FROM t")]
    ws._home.traces.add([pn.Trace(prompt="Hi", reply="Hello", steps=steps, agent="a")])
    kind, why = kinds(ws)["query"]
    assert kind == "action" and why.startswith("decided for each call")
    assert ws.tools(agent="b").empty


@pytest.mark.parametrize(
    ("name", "description", "runs"),
    [
        ("policy", "Look up the returns policy.", True),
        ("order_status", "Looks up an order's status", True),
        ("kb", "Search the help articles.", True),
        ("policy", "", False),
        ("process_order", "Look up the order and process it.", False),
        ("checkout", "Retrieve the cart to settle it.", False),
        ("next_ticket", "Retrieve a ticket.", False),
        ("cancel_order", "Look up an order.", False),
    ],
)
def test_one_clause_with_a_reading_verb_lets_a_tool_run(name, description, runs):
    assert ToolKinds().of(name, None, schema={"description": description}).sure == runs
