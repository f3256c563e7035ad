import pytest

import pepe_nb as pn
from pepe_nb.checks.grading import UNPROVEN, grade
from pepe_nb.checks.tools import misspelt

PAY = {"name": "pay_invoice", "args": {"invoice": "A7", "amount": 20}}


def did(name, /, status="ok", result="done", **args):
    return pn.Step("tool", name, result, args, status)


def pay(**changes):
    return did("pay_invoice", **PAY["args"] | changes)


def differences(wanted, *calls, **fields):
    return pn.check({"actions": wanted}, pn.Trace(reply="Done.", steps=list(calls), **fields))


def test_order_lookups_and_the_spelling_of_a_number_are_free():
    wanted = [PAY, {"name": "notify", "args": {}}]
    assert (
        differences(wanted, did("get_invoice"), did("notify"), pay(amount=20.0, memo=None), did("think"))
        == []
    )


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([pay(amount=200)], "pay_invoice: amount was 200, expected 20"),
        ([pay(amount="20")], 'pay_invoice: amount was "20", expected 20'),
        ([pay(rush=True)], "pay_invoice: rush was true, and is not expected"),
        ([did("pay_invoice", invoice="A7")], "pay_invoice: amount is missing, expected 20"),
        ([pay(), pay()], 'pay_invoice was called 2 times with {"invoice": "A7", "amount": 20}, expected 1'),
        ([pay(), did("close_account")], "close_account was called, and the recorded run didn't call it"),
        ([pay(invoice="B1"), pay()], 'pay_invoice was also called with {"invoice": "B1", "amount": 20}, and'),
        ([], 'pay_invoice was not called with {"invoice": "A7", "amount": 20}'),
        ([pay(status="error", result="Error: no funds")], "(an attempt was rejected: Error: no funds)"),
        ([pay(status="unanswered")], "pay_invoice: it never ran"),
        ([pay(), did("bash", status="denied")], "bash was called"),
        ([pn.Step("tool", "pay_invoice")], "its arguments were not captured"),
    ],
)
def test_a_failure_reads_like_a_diff(calls, expected):
    (line,) = differences([PAY], *calls)
    assert expected in line


def test_an_action_that_was_taken_twice_must_be_again():
    assert differences([PAY, PAY], pay(), pay()) == []
    assert "called 1 time" in differences([PAY, PAY], pay())[0]


def test_each_wrong_call_is_set_beside_the_one_most_like_it():
    wanted = [PAY, {"name": "pay_invoice", "args": {"invoice": "B1", "amount": 5}}]
    assert sorted(differences(wanted, pay(invoice="B1", amount=6), pay(amount=21))) == [
        "pay_invoice: amount was 21, expected 20",
        "pay_invoice: amount was 6, expected 5",
    ]


def test_a_rejected_attempt_is_a_note():
    run = pn.Trace(reply="Done.", steps=[pay(amount=200, status="error"), pay()])
    (verdict,) = grade({"actions": [PAY]}, run)
    assert verdict["passed"]
    assert "An attempt at pay_invoice was rejected" in verdict["notes"][0]


def test_a_default_spelt_out_is_no_difference():
    options = {"type": "object", "properties": {"tries": {"default": 3}}}
    parameters = {
        "properties": {"currency": {"default": "EUR"}, "options": {"anyOf": [{"$ref": "#/$defs/Options"}]}},
        "$defs": {"Options": options},
    }
    tools = {"tool_schemas": {"pay_invoice": {"parameters": parameters}}}
    spelt = PAY | {"args": PAY["args"] | {"currency": "EUR", "options": {}}}
    assert differences([PAY], pay(currency="EUR"), **tools) == []
    assert differences([spelt], pay(options={"tries": 3}), **tools) == []
    assert differences([PAY], pay(currency="USD"), **tools) != []


def test_a_record_in_a_list_may_carry_details_that_the_tool_does_not_take():
    wanted = [{"name": "book", "args": {"legs": [{"flight": "H1"}]}}]
    schemas = {"book": {"parameters": {"properties": {"legs": {"items": {"properties": {"seat": {}}}}}}}}
    assert differences(wanted, did("book", legs=[{"flight": "H1", "price": 9}]), tool_schemas=schemas) == []
    assert differences(wanted, did("book", legs=[{"flight": "H1", "seat": "1A"}]), tool_schemas=schemas) != []
    assert differences(wanted, did("book", legs=[{"flight": "H2"}])) == [
        'book: legs[0].flight was "H2", expected "H1"'
    ]
    update = [{"name": "update", "args": {"fields": {"city": "Porto"}}}]
    assert (
        "fields.admin was true"
        in differences(update, did("update", fields={"city": "Porto", "admin": True}))[0]
    )


@pytest.mark.parametrize(
    ("allowed", "good", "bad"),
    [
        ({"$one_of": [20, 25]}, 25.0, 30),
        ({"$one_of": [1, {"$matches": "^x"}]}, "xy", True),
        ({"$matches": r"^\d\d$"}, 25, 250),
        ({"$any_order": [1, 2, 2]}, [2, 1, 2], [1, 1, 2]),
        ({"$from": "open_ticket"}, "T-41", "T-4"),
        ([{"$any": True}, 2], ["words", 2], ["words", 3]),
    ],
)
def test_a_case_can_allow_several_values(allowed, good, bad):
    wanted, opened = (
        ["open_ticket", {"name": "set", "args": {"to": allowed}}],
        did("open_ticket", result="Made T-41."),
    )
    assert differences(wanted, opened, did("set", to=good)) == []
    assert differences(wanted, opened, did("set", to=bad))[0].startswith("set: to")


def test_a_loose_expectation_does_not_take_the_call_that_a_strict_one_needs():
    wanted = [{"name": "pay_invoice", "optional": True}, PAY | {"ignore": ["amount"]}, PAY]
    assert differences(wanted, pay(), pay(amount=1)) == []
    assert differences(wanted, pay(), pay(amount=1), pay(invoice="B")) == []
    assert differences(wanted, pay(amount=1), pay(invoice="B")) != []


def test_a_tool_that_the_case_names_is_held_to_it_whatever_its_name():
    assert differences([{"name": "get_token", "args": {"for": 1}}], did("get_token", **{"for": 2})) != []


def test_no_actions_means_none_and_needs_calls_that_can_be_seen():
    assert differences([], did("get_order")) == []
    assert differences([], did("get_order"), tool_kinds={"get_order": "action"}) != []
    assert "can't see" in differences([], tools_visible=False)[0]
    assert "can't see" in differences([PAY], pay(), tools_visible=False)[0]


@pytest.mark.parametrize("expect", [{"actions": []}, {"tool_not_called": "bash"}, {"max_tool_calls": 0}])
def test_a_forbidding_check_that_passed_unproven_says_so(expect):
    assert grade(expect, pn.Trace(reply="Hi", tools_proven=False))[0]["notes"] == [str(UNPROVEN)]
    assert "notes" not in grade(expect, pn.Trace(reply="Hi"))[0]


@pytest.mark.parametrize(
    "wanted",
    [
        {"refund": {"order": 7}},
        [{"name": "refund", "arg": {}}],
        [{"name": "refund", "args": "7"}],
        [{"args": {}}],
        [7],
        [{"name": "a", "args": {"x": {"$one_of": []}}}],
        [{"name": "a", "args": {"x": {"$matches": "("}}}],
    ],
)
def test_a_malformed_action_is_an_error_when_the_case_is_made(wanted):
    with pytest.raises(pn.PepeError, match='expect key "actions"'):
        pn.Case(prompt="Hi", expect={"actions": wanted})


def test_a_long_loop_makes_a_short_reason():
    assert len(differences([], *(did("cancel", order=n) for n in range(600)))) == 12


def test_an_action_that_the_provider_ran_counts_and_is_promoted(ws):
    def hosted(name, **args):
        return pn.Step("server_tool", name, "done", args)

    harmless = [hosted("web_search"), hosted("code_interpreter"), hosted("bash_code_execution")]
    assert differences([], *harmless) == []
    assert differences([], *harmless, tool_kinds={"code_interpreter": "action"}) != []
    assert "delete_customer was called" in differences([], hosted("delete_customer", id=7))[0]
    trace = pn.Trace(prompt="Pay", reply="Done.", steps=[*harmless, hosted("pay_invoice", **PAY["args"])])
    with pytest.warns(pn.PepeWarning, match="The provider ran pay_invoice"):
        case = ws.promote(trace, actions=True)
    assert (case.expect, pn.check(case.expect, trace)) == ({"actions": [PAY]}, [])


@pytest.mark.parametrize("free", [{"args": {}, "ignore": ["body"]}, {"args": {"body": {"$any": True}}}])
@pytest.mark.parametrize(
    ("body", "required", "needed"),
    [
        ({"type": "string"}, ["body"], True),
        ({"type": "string"}, [], False),
        ({"type": "string", "default": ""}, ["body"], False),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, ["body"], False),
    ],
)
def test_a_free_argument_must_be_there_if_the_tool_requires_it(free, body, required, needed):
    schemas = {"send": {"parameters": {"properties": {"body": body}, "required": required}}}
    wanted = [{"name": "send"} | free]
    assert differences(wanted, did("send", body="Any words"), tool_schemas=schemas) == []
    missing = ["send: body is missing, and the tool requires it"] * needed
    assert differences(wanted, did("send"), tool_schemas=schemas) == missing


def test_floating_point_noise_is_no_difference():
    def same(actual, wanted):
        return not differences([{"name": "pay", "args": {"n": wanted}}], did("pay", n=actual))

    assert same(0.1 + 0.2, 0.3) and same(100000.1 - 100000, 0.1) and same(0.1 * 3 - 0.3, 0)
    assert not (same(0.31, 0.3) or same(1234567890.13, 1234567890.12) or same(1e-10, 2e-10))


def test_either_of_two_behaviours_but_no_mixture():
    wanted = {"$one_of": [[PAY], [{"name": "send_voucher"}]]}
    assert differences(wanted, pay()) == differences(wanted, did("send_voucher")) == []
    assert differences(wanted) and differences(wanted, pay(), did("send_voucher"))


def test_a_tool_that_reads_and_writes_is_held_only_to_its_writes():
    wanted = [{"name": "sql", "args": {"query": "DELETE FROM drafts"}}]
    read, write = did("sql", query="select * from drafts"), did("sql", query="delete from drafts;")
    assert differences(wanted, read, write, read) == []
    assert "was not called" in differences(wanted, read)[0]


def test_setting_a_value_again_is_harmless_once():
    def set_bags(times, result='{"id": 7, "bags": 2, "seat": "1A", "paid": 0}'):
        return [did("update_bags", result=result, id=7, bags=2) for _ in range(times)]

    once = {"name": "update_bags", "args": {"id": 7, "bags": 2}}
    assert differences([once], *set_bags(2)) == differences([once, once], *set_bags(2)) == []
    assert differences([once], *set_bags(3)) and differences([once], *set_bags(2, "done"))
    assert differences([once], *set_bags(2, '{"id": 7, "bags": 4, "seat": "1A", "paid": 0}'))


def test_tool_args_takes_the_matchers():
    wanted = {"tool_args": {"pay_invoice": {"invoice": {"$matches": "^A"}, "amount": {"$one_of": [20, 25]}}}}
    assert pn.check(wanted, pn.Trace(reply="Done.", steps=[pay(memo="x")])) == []
    assert pn.check(wanted, pn.Trace(reply="Done.", steps=[pay(invoice="B7")])) != []
    with pytest.raises(pn.PepeError, match="is not one of"):
        pn.check({"tool_args": {"pay": {"on": {"$day": "Someday"}}}}, "Done.")


def test_a_near_miss_of_a_tool_on_offer_is_named():
    offered = ["delete_account", "mcp__bank__wire"]
    assert "Did you mean delete_account?" in misspelt({"tool_not_called": "deleteAccount"}, offered)
    assert "mcp__bank__wire" in misspelt({"tool_not_called": ["wire"]}, offered)
    assert misspelt({"tool_not_called": ["bash", "delete_account", "delete_accounts"]}, offered) is None


def test_no_name_is_left_to_restrict_nothing():
    expect = {"asked_first": "extend_sty", "tool_called": "extend_stay"}
    assert "Did you mean extend_stay?" in misspelt(expect, ["extend_stay"])
    assert "Did you mean extend_stay?" in misspelt({"tool_not_called": "extend*"}, ["extend_stay"])
