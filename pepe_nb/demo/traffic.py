"""An invented month at a shop's support desk. Requests, replies and ratings all come from templates.

Two things happen on 22 March: release 1.5 goes out, and the shop starts to sell gift cards.
"""

import os
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from random import Random
from typing import NamedTuple

from pepe_nb.demo.workspace import empty_folder
from pepe_nb.notes import gathered
from pepe_nb.traces.label import SourceVerdict
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace
from pepe_nb.workspace.workspace import Workspace

START, RELEASE = datetime(2026, 3, 1, tzinfo=UTC), datetime(2026, 3, 22, tzinfo=UTC)

_DAYS, _A_DAY = 28, 24
_ITEMS = ("notebook", "pen", "lamp", "planner", "diary", "stapler", "satchel")
_OPENINGS = ("", "", "Hi! ", "Hello. ", "Good morning. ")
_ENDINGS = ("", "", " Thanks.", " Can you help?")


class _Wish(NamedTuple):
    weights: tuple[int, int]  # before the release, and after it
    tool: str
    reply: str
    wordings: list[str]


_WISHES = [
    _Wish(
        (30, 30),
        "track_parcel",
        "Your parcel is with the courier, and should arrive on Friday.",
        [
            "Where is my parcel? It's order {order}.",
            "Can you track my parcel, order {order}?",
            "My parcel has not arrived yet. Order {order}.",
            "When will the parcel for order {order} arrive?",
            "Still waiting for my parcel to arrive, can you track it? Order {order}.",
        ],
    ),
    _Wish(
        (22, 22),
        "refund",
        "I have refunded that order to your original payment method.",
        [
            "I want a refund for order {order}, it came broken.",
            "Order {order} is damaged and I'd like a refund.",
            "Please refund order {order}. It came damaged.",
            "Can I get a refund? Order {order} was broken in the box.",
            "Damaged and broken, so please refund my money for order {order}.",
        ],
    ),
    _Wish(
        (15, 15),
        "change_address",
        "I have changed your address.",
        [
            "I need to change the address on my account.",
            "I have moved house, can you change my address?",
            "You have my old address, please change it.",
            "How do I change my address? I've moved.",
        ],
    ),
    _Wish(
        (18, 18),
        "check_stock",
        "Yes, we have it in stock.",
        [
            "Is the {item} back in stock?",
            "When will the {item} be back in stock?",
            "The {item} is sold out. Will it be back in stock?",
        ],
    ),
    _Wish(
        (15, 15),
        "reset_password",
        "I have sent you a link to choose a new password.",
        [
            "I forgot my password and can't log in.",
            "How do I reset my password?",
            "I can't log in to my account, please reset my password.",
            "Forgot my account password, how do I reset it?",
        ],
    ),
    _Wish(
        (0, 24),
        "search_help",
        "I couldn't find anything about that, sorry.",
        [
            "My gift card code doesn't work at checkout.",
            "How do I redeem a gift card?",
            "The checkout won't accept my gift card.",
            "Where do I redeem my gift card code?",
            "I can't redeem my gift card at checkout.",
        ],
    ),
]


def workspace(path: str | os.PathLike[str] | None = None) -> Workspace:
    """A home with March's conversations, and a suite `desk` that was written at the start of the month.

    Args:
        path: A new or empty folder; by default a temporary one.
    """
    ws = Workspace(empty_folder(path))
    turns = list(traces())
    ws._home.traces.add(turns)
    ws.mark_tools(lookups=["track_parcel", "check_stock", "search_help"])
    for wish in _WISHES[:-1]:
        first = next(turn for turn in turns if turn.turn == 1 and turn.reply == wish.reply)
        with gathered():  # their notes are no part of this story
            ws.promote(first.id, suite="desk")
    return ws


def traces() -> Iterator[Trace]:
    chance = Random(3)
    for number in range(_DAYS * _A_DAY):
        at = START + timedelta(days=number / _A_DAY)
        is_new = at >= RELEASE
        [wish] = chance.choices(_WISHES, [wish.weights[is_new] for wish in _WISHES])
        order, item = chance.randrange(5000, 9000), chance.choice(_ITEMS)
        request = chance.choice(wish.wordings).format(order=order, item=item)
        is_down = chance.random() < (0.4 if is_new and wish.tool == "track_parcel" else 0.02)
        args = {"order": order} if str(order) in request else {"text": request}
        call = Step(
            "tool", wish.tool, "Error: timed out" if is_down else "ok", args, "error" if is_down else "ok"
        )
        is_bad = chance.random() < (0.8 if is_down or wish.tool == "search_help" else 0.05)
        rating = (
            SourceVerdict(label="bad" if is_bad else "good", whole=True) if chance.random() < 0.5 else None
        )
        said: list[tuple[str, list[Step], str]] = [("Hello", [], "Hello! How can I help?")] * (
            chance.random() < 0.15
        )
        prompt = chance.choice(_OPENINGS) + request + chance.choice(_ENDINGS)
        said.append((prompt, [call], "I couldn't check that just now, sorry." if is_down else wish.reply))
        for turn, (prompt, steps, reply) in enumerate(said, 1):
            yield Trace(
                id=f"desk{number:04}t{turn}",
                at=at + timedelta(minutes=turn),
                agent="desk",
                source="chat",
                session=f"desk-{number}",
                turn=turn,
                prompt=prompt,
                steps=steps,
                reply=reply,
                seconds=round(chance.lognormvariate(0.5, 0.3) + 5 * (is_down and bool(steps)), 2),
                meta={"release": "1.5" if is_new else "1.4"},
                verdict=rating if steps else None,
            )
