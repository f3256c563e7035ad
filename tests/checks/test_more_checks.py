import pytest
from support.model_server import call, say

import pepe_nb as pn
from pepe_nb import limits
from pepe_nb.checks.checks import CHECKS


@pn.tool
def find_order(number, options=None):
    return "packed"


@pn.tool
def refund(number):
    return "done"


def clerk(prompt):
    find_order(7, {"full": True, "fields": ["a", "b"]})
    find_order(8)
    refund(8)
    return "Refunded."


@pytest.fixture
def run(ws):
    def run_case(expect, agent=clerk, **options):
        ws.save_cases("s", [{"prompt": "Go.", "expect": expect}])
        return ws.run("s", agent=agent, tool_results="live", progress=False, **options).iloc[0]

    return run_case


@pytest.fixture
def own_checks():
    before = dict(CHECKS)
    yield
    CHECKS.clear()
    CHECKS.update(before)


@pytest.mark.parametrize(
    "spell",
    [
        lambda args: {"refund": args},
        lambda args: [{"refund": args}],
        lambda args: {"find_order": [{"number": 7}, {"number": 8}], "refund": [args]},
        lambda args: {"name": "refund", "args": args},
        lambda args: {"tool": "refund", "args": args},
        lambda args: [{"name": "find_order", "input": {}}, {"name": "refund", "arguments": args}],
    ],
)
def test_tool_args_in_each_spelling(run, spell):
    assert run({"tool_args": spell({"number": 8})}).passed
    assert run({"tool_args": spell({"number": 9})}).failures == [
        'tool refund was not called with {"number": 9}; it got {"number": 8}'
    ]


@pytest.mark.parametrize(
    "wanted",
    [
        {},
        {"number": 8},
        {"name": "refund"},
        {"name": "refund", "number": 8},
        {"name": "refund", "args": '{"number": 8}'},
        {"name": "refund", "args": {}, "times": 2},
        {"refund": []},
        {"refund": None},
        {"refund": [8]},
        "refund",
        ["refund", {"number": 8}],
    ],
)
def test_other_spellings_of_tool_args_are_refused_with_an_example(wanted):
    with pytest.raises(pn.PepeError, match=r'tool_args.*\{"read_file": \{"path"'):
        pn.check({"tool_args": wanted}, "", ["refund"])


@pytest.mark.parametrize(
    ("args", "passes"),
    [
        ({}, True),
        ({"number": 7.0, "options": {"full": True}}, True),
        ({"options": {"fields": ["a", "b"]}}, True),
        ({"options": {"fields": ["a"]}}, False),
        ({"options": {"full": 1}}, False),
        ({"number": "7"}, False),
        ({"number": 8, "options": {"full": True}}, False),  # true of two calls, but of neither alone
        ({"other": None}, False),
    ],
)
def test_one_call_must_include_all_the_arguments(run, args, passes):
    assert run({"tool_args": {"find_order": args}}).passed == passes


def test_tool_args_fails_with_no_call_or_unknown_arguments():
    expect = {"tool_args": {"refund": {"number": 8}}}
    assert pn.check(expect, "", []) == ["tool refund was not called"]
    assert "unknown arguments" in pn.check(expect, "", ["refund"])[0]


def test_tool_order_is_a_subsequence():
    assert pn.check({"tool_order": ["a", "c", "a"]}, "", list("abca")) == []
    assert pn.check({"tool_order": ["a", "a"]}, "", ["a"])
    assert pn.check({"tool_order": ["b", "a"]}, "", ["a", "b"]) == [
        "tools were not called in the order b, a; the calls were: a, b"
    ]


def test_max_tool_calls_of_zero_means_none():
    assert pn.check({"max_tool_calls": 0}, "", []) == []
    assert pn.check({"max_tool_calls": 2.0}, "", ["a", "a"]) == []
    assert pn.check({"max_tool_calls": 0}, "", ["a"]) == ["made 1 tool call, over the limit of 0: a"]


def test_time_and_cost_fail_when_over_or_unknown(run):
    def priced(prompt):
        return pn.Trace(reply="Hi", cost=0.02)

    assert run({"max_seconds": 600, "max_cost": 0.02}, priced).passed
    slow, dear = run({"max_seconds": 0, "max_cost": 0.01}, priced).failures
    assert slow.endswith("over the limit of 0 s")
    assert dear == "cost 0.02, over the limit of 0.01"
    assert "cost is unknown" in run({"max_cost": 1}).failures[0]
    assert "cost is unknown" in run({"max_cost": 1}, lambda p: pn.Trace(reply="Hi", cost=-1)).failures[0]
    assert "duration is unknown" in pn.check({"max_seconds": 1}, "Hi")[0]


def test_a_call_that_never_ran_satisfies_nothing_but_still_counts_against(run, server):
    answers = iter([call("refund", number=8), say("Done.")])
    server.answer = lambda body: next(answers)
    agent = pn.Agent("a", tools=[find_order], model=pn.Model("m", base_url=server.url))
    wanted = {"tool_called": "refund", "tool_args": {"refund": {}}, "tool_order": ["refund"]}
    result = run(wanted | {"tool_not_called": "refund", "max_tool_calls": 0}, agent)
    assert [check["passed"] for check in result.checks] == [False] * 5
    assert result.failures[0] == "tool refund was not called (the agent has no such tool)"


def test_no_tool_check_passes_where_calls_cannot_be_seen(run):
    wanted = {"tool_called": "a", "tool_args": {"a": {}}, "tool_order": ["a"]}
    result = run(wanted | {"tool_not_called": "a", "max_tool_calls": 3}, lambda prompt: "Hi")
    assert ["can't see" in failure for failure in result.failures] == [True] * 5


def test_an_empty_reply_passes_only_if_the_case_shows_that_something_was_done(run):
    def silent(prompt):
        refund(1)
        return " "

    assert run({"not_contains": "sorry"}, silent).failures == ["reply is empty"]
    assert run({"tool_called": "refund"}, silent).passed
    assert run({"matches": r"^\s*$"}, silent).passed


TOTAL = {"type": "object", "required": ["total"], "properties": {"total": {"type": "number"}}}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


@pytest.mark.parametrize(
    ("schema", "reply", "reason"),
    [
        (TOTAL, ' {"total": 3}\n', None),
        (TOTAL, '{"total": "3"}', "at $.total: '3' is not of type 'number'"),
        (TOTAL, '{"total": NaN}', "NaN is not a JSON value"),
        (TOTAL, '```json\n{"total": 3}\n```', "code fence"),
        (TOTAL, "", "not JSON"),
        ({}, "[" * 100_000, "not JSON"),
        ({"pattern": r"^\p{L}\u00e9$"}, '"Zé"', None),
        ({"pattern": r"^\d$"}, '"x"', "does not match"),
        ({"format": "date"}, '"soon"', "is not a 'date'"),
        ({"$schema": DRAFT_7, "items": [{"type": "string"}]}, "[1]", "is not of type"),
        ({"$defs": {"n": {"type": "number"}}, "items": {"$ref": "#/$defs/n"}}, '["1"]', "is not of type"),
        ({"patternProperties": {"^n": {"type": "number"}}}, '{"n.": "1"}', "is not of type"),
        ({"patternProperties": {"^n": True}, "additionalProperties": False}, '{"n1": 1}', None),
        ({"patternProperties": {"^n": True}, "additionalProperties": False}, '{"n": 1, "x": 1}', "'x'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_json_schema(schema, reply, reason):
    failures = pn.check({"json_schema": schema}, reply)
    assert failures == [] if reason is None else reason in failures[0]


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "object", "requierd": ["total"]}, "Did you mean 'required'"),
        ({"properties": {"total": {"minimun": 1}}}, "Did you mean 'minimum'"),
        ({"type": "object", "total": {"type": "number"}}, "keyword 'total'"),
        ({"description": "An order"}, "would accept anything"),
        ({"type": "float"}, "invalid JSON Schema"),
        ({"$schema": 7, "type": "object"}, "invalid JSON Schema"),
        ({"pattern": "("}, "invalid regex"),
    ],
)
def test_a_schema_that_would_check_nothing_is_refused(schema, message):
    with pytest.raises(pn.PepeError, match=message):
        pn.check({"json_schema": schema}, "{}")


@pytest.mark.parametrize("own_id", [{}, {"$id": "urn:order"}])
def test_a_remote_schema_is_never_fetched(server, own_id):
    connections = []
    server.verify_request = lambda *request: connections.append(request)
    with pytest.raises(pn.PepeError, match=r"order\.json"):
        pn.check({"json_schema": {"$ref": f"{server.url}/order.json"} | own_id}, "{}")
    assert connections == []


RUNAWAY, BAIT = r"^(a|aa)+$", '"' + "a" * 200 + '!"'


@pytest.mark.parametrize(
    ("schema", "reply"),
    [
        ({"not": {"pattern": RUNAWAY}}, BAIT),
        ({"patternProperties": {RUNAWAY: False}}, f"{{{BAIT}: 1}}"),
        ({"$schema": DRAFT_7, "items": {"$ref": "#"}, "pattern": RUNAWAY}, f"[{BAIT}]"),
    ],
    ids=["not", "key", "recursive"],
)
def test_a_runaway_pattern_in_a_schema_is_an_error(schema, reply, monkeypatch):
    monkeypatch.setattr(limits, "REGEX_SECONDS", 0.2)
    with pytest.raises(pn.PepeError, match="takes too long"):
        pn.check({"json_schema": schema}, reply)


def test_a_check_of_your_own_is_an_assertion_type_and_a_column(ws, run, own_checks):
    with pytest.raises(pn.PepeError, match="register_check"):
        run({"max_words": 1})

    @pn.register_check("max_words")
    def max_words(limit, trace):
        return len(trace.reply.split()) <= limit or f"over {limit} words"

    assert run({"max_words": 1}).passed
    assert run({"max_words": 0}).failures == ["over 0 words"]
    assert list(pn.assertions(ws.results()).assertion) == ["max_words"]
    assert list(ws.cases("s").max_words) == [0]


@pytest.mark.parametrize(
    ("test", "status"),
    [
        (lambda value, trace: False, "failed"),
        (lambda value, trace: "", "failed"),
        (lambda value, trace: None, "error"),
        (lambda value, trace: 0.9, "error"),
        (lambda value, trace: ["a problem"], "error"),
        (lambda value, trace: 1 / 0, "error"),
    ],
)
def test_only_true_passes_a_check_of_your_own(run, own_checks, test, status):
    pn.register_check("mine")(test)
    assert run({"mine": True}).status == status


def test_checks_that_cannot_be_registered(own_checks):
    for name in ("contains", "prompt", "two words", len):
        with pytest.raises(pn.PepeError):
            pn.register_check(name)
