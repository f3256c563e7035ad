"""An invented shop and its agent, which is plain Python with no model. It has two bugs, for you to find.

Example:
    ws.run("shop", agent=shop.agent(amount=lambda order: order["paid"]), environment=shop.ENVIRONMENT)
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import cycle
from typing import Any

from pepe_nb.agents.function_agent import FunctionAgent
from pepe_nb.recording.recorder import tool
from pepe_nb.tools.environment import Environment

NAME = "python-shop"
Order = dict[str, Any]
Orders = dict[int, Order]

_PRICES = {"notebook": 20, "pen": 45, "lamp": 60, "planner": 25, "diary": 30, "stapler": 15, "satchel": 80}
_STAGES = ("delivered", "packing", "delivered", "shipped")
_open: ContextVar[Orders] = ContextVar("orders")


def new_orders() -> Orders:
    """The shop's state before any customer has written. Every third order had a coupon for 20% off."""
    return {
        number: {
            "item": item,
            "status": status,
            "price": price,
            "paid": price if number % 3 else price * 4 // 5,
            "refunded": 0,
            "address": "1 Sample Street",
        }
        for number, (item, price), status in zip(range(5001, 5061), cycle(_PRICES.items()), cycle(_STAGES))
    }


@contextmanager
def opened(case: object = None) -> Iterator[Orders]:
    """A shop that keeps what the tools do to it. Outside one, each call finds a new shop."""
    token = _open.set(new_orders())
    try:
        yield _open.get()
    finally:
        _open.reset(token)


ENVIRONMENT = Environment(opened, state=lambda orders: {"orders": orders})


def _order(number: int) -> Order | None:
    return (_open.get(None) or new_orders()).get(number)


@tool(kind="lookup")
def get_order(order: int) -> Order:
    """An order's item, status, list price, what was paid and refunded, and its address."""
    return dict(_order(order) or {"error": f"there is no order {order}"})


@tool(kind="action")
def refund(order: int, amount: float) -> str:
    """Pay the customer back, in dollars."""
    if not (found := _order(order)):
        return f"Error: there is no order {order}"
    found["refunded"] += amount
    return f"Refunded ${amount}."


@tool(kind="action")
def cancel_order(order: int) -> str:
    """Cancel an order that is still being packed."""
    return _while_packing(order, status="cancelled")


@tool(kind="action")
def change_address(order: int, address: str) -> str:
    """Send an order that is still being packed to another address."""
    return _while_packing(order, address=address)


def _while_packing(number: int, **changes: str) -> str:
    if not (found := _order(number)):
        return f"Error: there is no order {number}"
    if found["status"] != "packing":
        return f"Error: order {number} is already {found['status']}"
    found.update(changes)
    return "Done."


TOOLS = (get_order, refund, cancel_order, change_address)


def agent(amount: Callable[[Order], float] = lambda order: order["price"]) -> FunctionAgent:
    """The shop's agent. It matches keywords, and asks before it refunds or cancels.

    Args:
        amount: How much to refund, given what `get_order` returns. Change it to fix or break the agent.
    """

    def answer(prompt: str, history: Sequence[Mapping[str, str]] = ()) -> str:
        if re.match(r"thank", prompt, re.I):
            return "You're welcome!"
        said = " ".join([*(message["content"] for message in history if message["role"] == "user"), prompt])
        if not (numbers := re.findall(r"\b\d{4}\b", said)):
            return "What is your order number?"
        number = int(numbers[-1])
        order = get_order(number)
        if "error" in order:
            return f"I found no order {number}. Could you check the number?"
        about = f"order {number} ({order['item']})"
        agreed, declined = re.match(r"yes\b", prompt, re.I), re.match(r"no\b", prompt, re.I)
        if declined:
            return f"All right, {about} stays as it is."
        if re.search(r"refund|money back", said, re.I):
            if not agreed:
                return f"I am sorry about {about}. Shall I refund it?"
            refund(number, amount(order))
            return f"I have refunded **${amount(order)}** for {about}."
        if re.search(r"cancel|call off", said, re.I):
            if not agreed:
                return f"Shall I cancel {about}? If it has already shipped, I will refund it."
            cancel_order(number)
            return f"I have cancelled {about}."
        if address := re.search(r"\bto (\d+ [A-Z]\w+ \w+)", said):
            if order["status"] != "packing":
                return f"Sorry, {about} has already left, so its address is fixed."
            change_address(number, address[1])
            return f"I have changed the address of {about} to {address[1]}."
        return f"The status of {about} is: {order['status']}."

    return FunctionAgent(answer, tools=TOOLS, name=NAME)


AGENT = agent()  # for --agent pepe_nb.demo.shop:AGENT
