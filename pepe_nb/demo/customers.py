"""Scripted customers who talk to the shop's agent, and a check of the shop's state after each has left."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from pepe_nb.agents.function_agent import FunctionAgent
from pepe_nb.demo import shop
from pepe_nb.jsonio import digest
from pepe_nb.recording.own_tools import listed_tools
from pepe_nb.recording.record import Recording
from pepe_nb.traces.label import SourceVerdict
from pepe_nb.traces.trace import Trace

SOURCE = "shop-state-check"  # a source's labels are by this name

_REFUND = (
    "My {item} arrived damaged. Please refund order {number}.",
    "I'd like my money back for the {item}.",
    "Can I get a refund on order {number}? It's the wrong {item}.",
    "Hello, the {item} is not what I expected. I want a refund.",
)
_CANCEL = (
    "Please cancel order {number}.",
    "I ordered a {item} by mistake. Can you cancel it?",
    "I found the {item} cheaper, so call off order {number}.",
)
_ADDRESS = ("I have moved. Send order {number} to {address}.", "Could my {item} go to {address} instead?")
_STATUS = ("Where is order {number}?", "Any news of my {item}?")
_OPENINGS = {"refund": _REFUND, "cancel": _CANCEL, "address": _ADDRESS, "status": _STATUS}
# What customers ask for, in turn, by the status of their order.
_TOPICS = {
    "delivered": ("refund", "refund", "refund", "refund", "status"),
    "packing": ("cancel", "address", "cancel", "address", "cancel"),
    "shipped": ("cancel", "status", "cancel", "address"),
}
_AGREEING = ("Yes, please.", "Yes, go ahead.", "Yes.")
_STREETS = ("Mill Lane", "Station Road", "Harbour Street")


@dataclass(frozen=True)
class Customer:
    """Someone with one order and one wish.

    Attributes:
        wants: The fields of the order that should have changed when they leave.
    """

    number: int
    says: list[str]
    wants: dict[str, Any]
    meta: dict[str, Any]


def customers() -> Iterator[Customer]:
    """One for each order."""
    topics = {status: cycle(each) for status, each in _TOPICS.items()}
    openings = {topic: cycle(each) for topic, each in _OPENINGS.items()}
    for number, order in shop.new_orders().items():
        topic = next(topics[order["status"]])
        opening, address = next(openings[topic]), f"{number % 89 + 2} {_STREETS[number % 3]}"
        says = [opening.format(number=number, item=order["item"], address=address)]
        if "{number}" not in opening:
            says += (
                ["It's order 9999.", f"Sorry, I meant {number}."] if number % 11 == 0 else [f"It's {number}."]
            )
        wants: dict[str, Any] = {}
        if topic in ("refund", "cancel") and number % 13 == 0:
            says.append("No, I'll keep it after all.")
        elif topic in ("refund", "cancel"):
            says.append(_AGREEING[number % 5 % 3])
            wants = {"status": "cancelled"} if order["status"] == "packing" else {"refunded": order["paid"]}
        elif topic == "address" and order["status"] == "packing":
            wants = {"address": address}
        if number % 9 == 2:
            says.append("Thank you!")
        yield Customer(number, says, wants, {"topic": topic, "coupon": order["paid"] < order["price"]})


def conversations(agent: FunctionAgent) -> list[Trace]:
    """Have the agent serve each customer in a shop of their own. Returns the turns, with their verdicts."""
    traces: list[Trace] = []
    for customer in customers():
        with shop.opened() as orders:
            turns = _talk(agent, customer)
        fault = _fault(orders, customer)
        for place, turn in enumerate(turns, 1):
            # The same ids at each remake. With no date, they list after the support agent's traces.
            turn.id, turn.at, turn.source = digest(turn.session, place), None, SOURCE
            for step in turn.steps:
                step.at = None
            turn.verdict = SourceVerdict(label="bad" if fault else "good", note=fault, whole=True)
        traces += turns
    return traces


def _talk(agent: FunctionAgent, customer: Customer) -> list[Trace]:
    turns: list[Trace] = []
    history: list[dict[str, str]] = []
    tools = listed_tools(shop.TOOLS)
    for prompt in customer.says:
        with Recording(
            save=turns.append,
            prompt=prompt,
            agent=agent.name,
            session=f"order-{customer.number}",
            context=None,
            system_prompt=None,
            meta=customer.meta,
            tools=tools,
            follow_threads=False,
        ) as turn:
            turn.reply = reply = agent(prompt, history)
        history += [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]
    return turns


def _fault(orders: shop.Orders, customer: Customer) -> str | None:
    """How the shop differs from what the customer was owed."""
    right = shop.new_orders()
    right[customer.number] |= customer.wants
    faults = [
        f"order {number} has {key} = {order[key]}, and should have {value}"
        for number, order in orders.items()
        if order != right[number]
        for key, value in right[number].items()
        if order[key] != value
    ]
    return "; ".join(faults) or None
