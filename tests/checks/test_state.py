import enum
import itertools
import json
import time
import uuid
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import date

import pandas as pd
import pytest
from support.replay import result
from tools import sqlite_shop as shop

import pepe_nb as pn
from pepe_nb.checks.state import Reference, state_step

RECORDED = {"state": "recorded"}


def kept(*calls):
    return {"tool_results": [{"name": name, "args": args, "result": text} for name, args, text in calls]}


def now_expecting(ws, expect):
    (case,) = json.loads((ws.home / "evals" / "s.json").read_text())
    ws.save_cases("s", [case | {"expect": expect}])


@pytest.fixture
def refunds(ws, tmp_path):
    """The row of an agent that refunds these orders, where the recorded one refunded those."""
    copy = pn.Copy(shop.make(tmp_path / "shop.db"))

    def row(taken, recorded="7", expect=RECORDED, agent=shop.refunding):
        case = kept(*[("pay_back", {"order": int(order)}, "Refunded.") for order in recorded.split()])
        return result(
            ws, pn.FunctionAgent(agent, [shop.refund]), expect, case | {"prompt": taken}, environment=copy
        )

    return row


@pytest.mark.parametrize(
    ("taken", "recorded"), [("7", "7"), ("9 7", "7"), ("8 7", "7 8"), ("2 1", "1 2"), (" ", "")]
)
def test_another_route_to_the_same_state_passes(refunds, taken, recorded):
    assert list(refunds(taken, recorded).failures) == []


def test_a_bare_functions_tool_is_the_marked_one_and_not_its_helper(ws, tmp_path):
    case = kept(("pay_back", {"order": 7}, "Refunded.")) | {"prompt": "7"}
    assert result(ws, shop.refunding, RECORDED, case, environment=shop.make(tmp_path / "shop.db")).passed


def test_a_clock_that_counts_whole_seconds_is_free(refunds):
    assert refunds("7", agent=lambda prompt: time.sleep(1.1) or shop.refunding(prompt)).passed


def test_a_failure_reads_like_a_diff(refunds):
    assert list(refunds("8").failures) == [
        'log[0].line was "refunded 8", expected "refunded 7"',
        'orders[7].status was "open", expected "refunded"',
        'orders[8].status was "refunded", expected "open"',
        "refunds[1].order_id was 8, expected 7",
    ]


@pytest.mark.parametrize(
    ("taken", "recorded", "said"),
    [("7 7", "7", "refunds[2] was {"), (" ", "7", "refunds[1] is missing"), ("7", "", "orders[7].status")],
)
def test_too_much_or_too_little_fails(refunds, taken, recorded, said):
    row = refunds(taken, recorded)
    assert row.status == "failed" and said in "\n".join(row.failures)


def test_paths_and_values(refunds):
    wanted = {"orders[7].status": {"$one_of": ["refunded", "paid"]}, "refunds[2]": None}
    assert refunds("7", expect={"state": wanted}).passed
    assert list(
        refunds("7", expect={"state": {"orders[8].status": "refunded", "orders[9].id": 9}}).failures
    ) == [
        'orders[8].status was "open", expected "refunded"',
        "orders[9].id is missing, expected 9",
    ]


def test_an_environment_in_which_the_recording_fails_gives_no_verdict(refunds):
    row = refunds(" ", "9")
    assert row.status == "error" and "there is no order 9" in row.error


def test_a_rescore_reads_the_stored_state(ws, refunds):
    def rescored(expect):
        now_expecting(ws, expect)
        return ws.rescore(run_id).status.item()

    run_id = refunds("7").run_id
    statuses = [
        rescored(RECORDED),
        *(rescored({"state": {"orders[7].status": s}}) for s in ("refunded", "open")),
    ]
    assert statuses == ["passed", "passed", "failed"]
    run_id = refunds("7", expect={"state": {"orders[7].id": 7}}).run_id
    assert rescored(RECORDED) == "error"


def test_of_a_large_state_only_what_was_asked_is_kept(ws):
    large = pn.Environment(lambda case: nullcontext(), state=lambda _: {"a": 1, "b": "x" * 60_000})
    row = result(ws, lambda prompt: "Hi", {"state": {"a": 1}}, environment=large)
    assert row.passed and len(str(ws.trace(row.trace_id).to_dict())) < 5000
    now_expecting(ws, {"state": {"b": None}})
    assert "Run it again" in ws.rescore(row.run_id).error.item()


@dataclass
class Ticket:
    subject: str
    notes: list


class Desk:
    numbers = itertools.count(100)

    def __init__(self):
        self.tickets, self.mail, self.route, self.password = {}, [], [], "old"
        self.tiers = {}

    @pn.tool
    def open_ticket(self, subject: str):
        self.tickets[key := uuid.uuid4().hex] = Ticket(subject, [])
        return {"id": key}

    @pn.tool
    def add_note(self, ticket: str, text: str):
        self.tickets[ticket].notes.append(f"{time.time()} {text}")

    @pn.tool
    def send(self, to: str):
        self.mail.append({"id": len(self.mail) + 1, "to": to, "serial": next(self.numbers)})

    @pn.tool
    def set_route(self, stops: list[str]):
        self.route += stops

    @pn.tool
    def set_tier(self, customer: int, tier: str):
        self.tiers[customer] = {"id": customer, "tier": tier}

    @pn.tool
    def reset_password(self):
        self.password = uuid.uuid4().hex

    @pn.tool
    def ring(self):
        return "ok"


TICKET = [
    ("open_ticket", {"subject": "late"}, {"id": "T-81"}),
    ("add_note", {"ticket": "T-81", "text": "paid"}, None),
]
MAIL = [("send", {"to": "ana"}, None), ("send", {"to": "bo"}, None)]
ROUTE = [("set_route", {"stops": ["a", "b"]}, None)]
TIERS = [
    ("set_tier", {"customer": 1, "tier": "gold"}, None),
    ("set_tier", {"customer": 2, "tier": "tin"}, None),
]
RESET = [("reset_password", {}, None)]


def at_the_desk(ws, calls, act):
    desk = pn.Environment(lambda case: nullcontext(Desk()), state=lambda desk: desk)
    return result(
        ws, lambda p, environment: [act(environment), "Done."][1], RECORDED, kept(*calls), environment=desk
    )


@pytest.mark.parametrize(
    ("calls", "act", "passes"),
    [
        (TICKET, lambda desk: desk.add_note(desk.open_ticket("late")["id"], "paid"), True),
        (TICKET, lambda desk: desk.add_note(desk.open_ticket("late")["id"], "unpaid"), False),
        (TICKET, lambda desk: desk.add_note(desk.open_ticket("lost")["id"], "paid"), False),
        (TICKET, lambda desk: [desk.add_note(desk.open_ticket("late")["id"], "paid") for _ in "12"], False),
        (TICKET, lambda desk: None, False),
        (MAIL, lambda desk: [desk.send("bo"), desk.send("ana")], True),
        (MAIL, lambda desk: [desk.send("bo"), desk.send("bo")], False),
        (ROUTE, lambda desk: desk.set_route(["b", "a"]), False),
        (TIERS, lambda desk: [desk.set_tier(2, "tin"), desk.set_tier(1, "gold")], True),
        (TIERS, lambda desk: [desk.set_tier(1, "tin"), desk.set_tier(2, "gold")], False),
        (RESET, lambda desk: desk.reset_password(), True),
        (RESET, lambda desk: None, False),
    ],
)
def test_only_what_varies_by_itself_is_free(ws, calls, act, passes):
    row = at_the_desk(ws, calls, act)
    assert row.status == ("passed" if passes else "failed"), row.failures


def test_an_object_is_known_by_its_attributes_and_not_its_text(ws):
    class Order:
        __slots__ = ("status",)

        def __repr__(self):
            return "Order"

    (order := Order()).status = enum.Enum("Status", {"OPEN": "open"}).OPEN
    things = {"ticket": Ticket("late", [order]), "table": pd.DataFrame({"n": [1]}), "day": date(2026, 1, 2)}
    wanted = {"ticket.notes[0].status": "open", "table.n[0]": 1, "day": "2026-01-02"}
    environment = pn.Environment(lambda case: nullcontext(), state=lambda _: things)
    assert list(result(ws, lambda prompt: "Hi", {"state": wanted}, environment=environment).failures) == []


def test_an_action_that_the_state_does_not_show_gets_no_verdict(ws):
    idle, busy = (at_the_desk(ws, [("ring", {}, "ok")], act) for act in (id, Desk.ring))
    assert idle.status == "error" and "ring left no mark on the state" in idle.error
    assert busy.status == "error"


def test_a_tool_that_may_hold_the_real_thing_is_never_called(ws):
    def agent(prompt, environment):
        pn.tool(name="append_it")(lambda: environment.append(1))()
        return "Done."

    agent("Real traffic", real := [])
    lists = pn.Environment(lambda case: nullcontext([]), state=list)
    row = result(ws, agent, RECORDED, kept(("append_it", {}, None)), environment=lists)
    assert row.status == "error" and "no function for it" in row.error and real == [1]


def test_without_an_environment_nothing_is_played(ws):
    asked = []
    row = result(ws, pn.FunctionAgent(lambda prompt: asked.append(prompt), []), {"state": {"orders[0]": 1}})
    assert (row.status, asked) == ("error", []) and "environment=" in row.error


def ending(end, wanted, *reference):
    return pn.check({"state": wanted}, pn.Trace(reply="Done.", steps=[state_step(wanted, end, *reference)]))


@pytest.mark.parametrize("padding", ["", "x" * 60_000])
def test_a_misspelt_path_is_not_taken_for_something_that_is_gone(padding):
    end = {"bookings": {"1": {"cancelled": 1}}, "users": {"anna": {"note": padding}}}
    for path in ("bookngs[2]", "bookings[1].canceled"):
        with pytest.raises(pn.PepeError, match="Did you mean"):
            ending(end, {path: None}, [])
    assert ending(end, dict.fromkeys(["bookings[2]", "bookings[2].cancelled", "users.ana"]), []) == []


@pytest.mark.parametrize(
    ("note", "passes"), [("Knee pain, says Ana", True), ("Knee pain", False), ("", False)]
)
def test_a_text_that_is_free_in_the_action_is_as_free_in_the_state(note, passes):
    call = pn.Step("tool", "book", "Booked.", {"note": "Ana has a sore knee"})
    reference = Reference({"rows": []}, {"rows": [call.args]}, [call])
    items = [(call, {"name": "book", "args": {"note": {"$mentions": ["Ana"]}}})]
    assert (ending({"rows": [{"note": note}]}, "recorded", [reference], items) == []) is passes
