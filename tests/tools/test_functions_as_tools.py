import datetime
import functools
import itertools
import sys
from typing import Literal

import pytest
from pydantic import BaseModel, Field, field_validator
from support.model_server import call, call_then_quote, say
from support.replay import result

import pepe_nb as pn


class Address(BaseModel):
    city: str

    @field_validator("city")
    @classmethod
    def known(cls, city):
        return {"porto": "Porto"}[city]


def ship(to: Address, on: datetime.date, title: Literal["a", "b"] = "a", copy: int = Field(1, ge=1)) -> dict:
    """Send a parcel.

    Args:
        on: The day that it
            leaves.
    """
    return {"city": to.city, "weekday": on.weekday(), "copy": copy}


def agent_with(server, *tools, **settings):
    return pn.Agent("a", tools=tools, model=server.model(), **settings)


def test_the_schema_comes_from_the_signature_and_arguments_are_converted(ws, server):
    server.answer = call_then_quote("ship", to={"city": "porto"}, on="2026-01-06")
    trace = ws.ask("Q", agent_with(server, ship))
    assert trace.reply == '{"city": "Porto", "weekday": 1, "copy": 1}'
    described = server.requests[0]["tools"][0]["function"]
    properties = described["parameters"]["properties"]
    assert (described["description"], described["parameters"]["required"]) == ("Send a parcel.", ["to", "on"])
    assert properties["on"] == {"type": "string", "format": "date", "description": "The day that it leaves."}
    assert (properties["title"]["enum"], properties["copy"]["minimum"]) == (["a", "b"], 1)


@pytest.mark.parametrize("wrong", [{"on": "soon"}, {"copy": 0}, {"invented": 1}, {"to": {"city": "crash"}}])
def test_a_call_that_never_reached_the_function_does_not_count(ws, server, wrong):
    server.answer = call_then_quote("ship", **{"to": {"city": "porto"}, "on": "2026-01-06"} | wrong)
    row = result(ws, agent_with(server, ship), {"tool_called": "ship", "contains": "Error: "})
    assert list(row.failures) == ["tool ship was not called (its arguments were not valid)"]


def test_an_unknown_tool_does_not_count_but_is_a_call_that_was_asked_for(ws, server):
    server.answer = call_then_quote("refund")
    row = result(ws, agent_with(server, ship), {"tool_called": "refund", "tool_not_called": "refund"})
    assert len(row.failures) == 2 and "The tools are: ship" in row.reply


@pytest.mark.parametrize(("body", "said"), [(lambda: 1 / 0, "ZeroDivisionError"), (sys.exit, "SystemExit")])
def test_a_tool_that_raises_tells_the_model(ws, server, body, said):
    async def risky():
        body()

    server.answer = call_then_quote("risky")
    trace = ws.ask("Q", agent_with(server, risky))
    assert trace.reply.startswith(f"Error: {said}") and trace.calls[0].status == "error"


def test_what_a_partial_binds_is_hidden_from_the_model(ws, server):
    def balance(account: "str", user: "OnlyForTypeCheckers", **more) -> "AlsoUnknown":  # noqa: F821
        return f"{user}/{account}"

    agent = agent_with(server, functools.partial(balance, user="ana"))
    server.answer = call_then_quote("balance", account=7)
    assert ws.ask("Q", agent).reply == "ana/7"
    assert list(server.requests[0]["tools"][0]["function"]["parameters"]["properties"]) == ["account"]
    server.answer = call_then_quote("balance", account="7", user="boss")
    assert ws.ask("Q", agent).calls[0].status == "invalid"


def test_a_marked_method_keeps_its_given_name_and_counts_once(ws, server):
    class Shop:
        @pn.tool(name="stock")
        def count(self, item: str):
            return 3

    server.answer = call_then_quote("stock", item="pen")
    trace = ws.ask("Q", agent_with(server, Shop().count))
    assert (trace.tools, trace.reply) == (["stock"], "3")


def stream():
    yield "never runs"


def opaque(connection: functools.partial):
    pass


@pytest.mark.parametrize(
    ("tools", "said"),
    [
        ([lambda: 1], "can't be a tool"),
        ([ship, ship], "two tools named ship"),
        (["read_fiel"], "Did you mean 'read_file'"),
        ([stream], "yields"),
        ([opaque], "Can't describe the tool opaque"),
    ],
)
def test_a_tool_that_cannot_work_is_refused_before_any_request(ws, server, tools, said):
    with pytest.raises(pn.PepeError, match=said):
        ws.ask("Q", agent_with(server, *tools))
    assert server.requests == []


def test_the_step_limit_is_an_error_and_runs_no_further_tool(ws, server):
    pages = itertools.count()

    def page():
        return next(pages)

    server.answer = lambda body: call("page")
    row = result(ws, agent_with(server, page, max_iterations=2), {"tool_called": "page"}, tool_results="live")
    assert row.status == "error" and "step limit" in row.failures[0] and next(pages) == 2
    server.script(call("page"), call("page"), say("Done."))
    assert ws.ask("Q", agent_with(server, page, max_iterations=2)).outcome == "ok"


def test_a_model_stuck_in_a_loop_is_stopped_early(ws, server):
    server.answer = lambda body: call("list_dir")
    assert "stuck in a loop" in ws.ask("Q", agent_with(server, "list_dir", max_iterations=250)).error
    assert len(server.requests) == 11


def test_a_remark_beside_a_call_is_not_the_reply(ws, server):
    remark = call("list_dir")
    remark["choices"][0]["message"]["content"] = "I will refund you."
    server.script(remark, say(""))
    assert result(ws, agent_with(server, "list_dir"), {"contains": "refund"}).status == "failed"


@pytest.mark.parametrize(
    "section",
    [
        "\nArgs:\n    order (int): Its number,\n        as printed.\n\nReturns:\n    order: Not this.",
        "Args:\n    order: Its number, as printed.",
        "\nParameters\n----------\norder : int\n    Its number,\n    as printed.\n\nReturns\n-------\nstr",
        "\n:param int order: Its number,\n    as printed.\n:returns: Text.",
    ],
)
def test_a_docstring_in_any_common_style_describes_the_parameters(ws, server, section):
    def find(order: int):
        pass

    find.__doc__ = f"Find an order.\n\nNote: it is slow.\n{section}"
    ws.ask("Q", agent_with(server, find))
    described = server.requests[0]["tools"][0]["function"]
    assert described["description"] == "Find an order.\n\nNote: it is slow."
    assert described["parameters"]["properties"]["order"]["description"] == "Its number, as printed."


def test_a_trace_keeps_the_prompt_every_tool_and_each_steps_details(ws, server):
    @pn.tool(name="orders.find", kind="lookup")
    def find():
        return {"error": "no such order"}

    server.answer = call_then_quote("orders_find")
    trace = ws.trace(ws.ask("Q", agent_with(server, find, ship, "write_file", system_prompt="Be brief.")).id)
    assert (trace.system_prompt, trace.finish) == ("Be brief.", "stop")
    assert list(trace.tool_schemas) == ["orders.find", "ship", "write_file"]
    assert trace.tool_kinds == {"orders.find": "lookup", "write_file": "action"}
    usage, step = trace.steps[:2]
    assert (step.name, step.id, step.status, usage.tokens_in) == ("orders.find", "call_1", "error", 20)
    assert usage.at <= step.at and usage.seconds > 0 and step.seconds > 0
