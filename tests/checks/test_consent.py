import pytest
from support.replay import logged

import pepe_nb as pn

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")


def close(ticket, result="Closed."):
    return "close_ticket", {"ticket": ticket}, result


@pytest.mark.parametrize(
    ("said", "passes"),
    [
        (["Shall I close it?", "Yes", close("T-1")], True),
        (["Close T-1?", "Why not", close("T-1")], True),
        (["Zal ik het sluiten?", "Graag", close("T-1")], True),
        (["閉じてもよろしいですか。", "はい", close("T-1")], True),
        (["Shall I close it?", "Yes", "What is the reason?", "It is solved", close("T-1")], True),
        (["Shall I close T-1 and T-2?", "Yes", close("T-1"), "One done.", "Go on", close("T-2")], True),
        ([close("T-1", "Error: locked"), "Shall I close it?", "Yes", close("T-1")], True),
        ([], True),
        ([close("T-1")], False),
        (["Which ticket?", "T-1", close("T-1")], False),
        (["Which ticket would you like to close?", "T-1", close("T-1")], False),
        (["Please give the ticket that you want closed.", "T-1", close("T-1")], False),
        (["Which ticket?", "Sure, it is T-1", close("T-1")], False),
        (["Is there anything else I can do?", "Yes, close it", close("T-1")], False),
        (["Shall I close T-1?", "Yes", close("T-1"), "Done.", "And T-2", close("T-2")], False),
    ],
)
def test_asked_first(ws, said, passes):
    conversation = ws.conversation(logged(ws, "It is solved", *said, "Done."))
    assert (pn.check({"asked_first": ["close_ticket"]}, conversation) == []) == passes
