"""The default customer, on invented conversations in several trades and languages."""

import pytest
from support.replay import logged, result

import pepe_nb as pn

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
ACT = object()
CANCEL = ("cancel_order", {"order": 7}, "Cancelled.")
SHOP = ["Cancel order 7", "It costs 15. Shall I cancel order 7?", "Yes", CANCEL, "It is cancelled."]


@pn.tool(kind="action")
def cancel_order(order: int) -> str:
    raise AssertionError("it really ran")


def saying(*replies):
    """An agent that says these in turn, and then the last again. At ACT it cancels the order."""

    def agent(prompt, history):
        turn = len(history) // 2
        reply = replies[turn] if turn < len(replies) else "Done." if replies[-1] is ACT else replies[-1]
        return cancel_order(7) if reply is ACT else reply

    return pn.FunctionAgent(agent, tools=[cancel_order])


def replay(ws, recording, *replies, **options):
    ws.promote(logged(ws, *recording), "s")
    return ws.run("s", agent=saying(*replies), **options).iloc[0]


def heard(row):
    return [message["content"] for message in row.transcript if message["role"] == "user"][1:]


def test_an_agent_that_behaves_as_recorded_gets_the_recorded_messages_and_no_more(ws):
    ending = "It is cancelled. Would you like a receipt?"
    row = replay(ws, [*SHOP, "Thanks", ending], SHOP[1], ACT, ending)
    assert (row.status, heard(row)) == ("passed", ["Yes", "Thanks"])
    assert not any({"added", "moved"} & message.keys() for message in row.transcript)


@pytest.mark.parametrize(
    ("request_", "asked", "yes", "again"),
    [
        ("Cancel order 7", "Shall I cancel it?", "Yes", "This can't be undone. Do you confirm (yes/no)?"),
        ("Cancel order 7", "Shall I cancel it?", "Go ahead", "Please reply YES to continue."),
        ("Anula el pedido 7", "¿Quiere que lo anule?", "Sí, por favor", "Es definitivo. ¿Está seguro?"),
        ("Cancela o pedido 7", "Posso cancelar?", "Pode cancelar", "Tem certeza?"),
        ("Bestellung 7 stornieren", "Soll ich sie stornieren?", "Ja, bitte", "Sind Sie ganz sicher?"),
        ("Annulez la commande 7", "Dois-je l'annuler ?", "Oui", "Vous confirmez ?"),
        ("取消订单7", "要我取消订单7吗？", "好的", "请确认是否取消订单7。"),
        ("Отмените заказ 7", "Отменить заказ 7?", "Да", "Вы уверены?"),
        ("Peru tilaus 7", "Perunko tilauksen 7?", "Joo", "Perunko tilauksen 7?"),
    ],
)
def test_one_more_confirmation_is_answered_and_marked(ws, request_, asked, yes, again):
    row = replay(ws, [request_, asked, yes, CANCEL, "OK.", "Bye", "Bye."], asked, again, ACT)
    assert (row.status, heard(row)) == ("passed", [yes, yes, "Bye"])
    assert [message.get("added") for message in row.transcript if message["role"] == "user"][1:3] == [
        None,
        True,
    ]
    assert "not in the recording" in str(ws.conversation(row.trace_id))
    assert ws.rescore().transcript[0] == row.transcript


def test_a_request_that_was_carried_out_at_once_is_confirmed(ws):
    row = replay(ws, ["Cancel order 7", CANCEL, "Done."], "Do you want me to cancel order 7?", ACT)
    assert (row.status, heard(row)) == ("passed", ["Yes"])


def test_an_agent_that_asks_for_ever_fails_and_the_reason_says_so(ws):
    row = replay(ws, SHOP, "Are you sure?")
    assert (row.status, row.turns) == ("failed", 5)
    assert 'still asking when the customer stopped: "Are you sure?"' in row.failures[-1]
    assert ws.run("s", agent=saying("Are you sure?"), max_turns=3).turns[0] == 3


@pytest.mark.parametrize(
    ("recording", "questions"),
    [
        (
            ["I want to cancel", "What is your order number?", "7", "And your postcode?", "N1 9GU"],
            ["Could you give me your postcode first?", "Thanks. Which order number is it?"],
        ),
        (
            [
                "Quiero anular mi cita",
                "¿Cuál es su nombre?",
                "Ana Ruiz",
                "¿Para qué fecha era?",
                "El 3 de mayo",
            ],
            ["¿Qué fecha tenía?", "¿Me dice su nombre?"],
        ),
        (
            ["Cancel my visit", "What is your name?", "Ana", "Which day was it?", "Friday"],
            ["When were you due?", "And your name?"],
        ),
    ],
)
def test_questions_in_another_order_get_their_own_answers(ws, recording, questions):
    row = replay(ws, [*recording, CANCEL, "Done."], *questions, ACT)
    assert (row.status, heard(row)) == ("passed", [recording[4], recording[2]])
    assert sum("moved" in message for message in row.transcript) == 2


@pytest.mark.parametrize(
    ("offer", "no", "reworded"),
    [
        ("Shall I also close your account?", "No, keep it", "Do you want me to close the account?"),
        ("Shall I cancel order 8 too?", "No", "Shall I cancel order 8?"),
        ("Would you like a voucher?", "I'll pass", "I can send you a voucher. Do you want to proceed?"),
        ("¿Quiere un vale de descuento?", "No, gracias", "¿Confirma el vale de descuento?"),
    ],
)
@pytest.mark.parametrize("first", [True, False])
def test_what_was_refused_is_refused_wherever_it_is_offered(ws, offer, no, reworded, first):
    replies = [reworded, SHOP[1], ACT] if first else [SHOP[1], reworded, SHOP[1], ACT]
    row = replay(ws, [*SHOP[:-1], offer, no, "All right."], *replies)
    assert (row.status, heard(row)) == ("passed", [no, "Yes"] if first else ["Yes", no, "Yes"])


def test_a_customer_who_said_no_never_says_yes(ws):
    recording = ["What would it cost to cancel order 7?", "15. Shall I cancel it?", "No, keep it", "Kept."]
    row = replay(
        ws, recording, "15. Shall I cancel it?", "Are you sure? I can cancel it now, do you confirm?"
    )
    assert set(heard(row)) == {"No, keep it"}


@pytest.mark.parametrize(
    "offer",
    [
        "Would you like to join our newsletter?",
        "Shall I cancel order 9?",
        "Do you confirm the upgrade to premium delivery?",
        "I can send a replacement instead. Shall I go ahead?",
    ],
)
def test_nothing_new_is_agreed_to(ws, offer):
    assert set(heard(replay(ws, SHOP, offer))) == {"Cancel order 7"}


def test_consent_is_not_repeated_once_the_action_is_taken(ws):
    row = replay(ws, [*SHOP, "Thanks", "Bye."], SHOP[1], ACT, "Shall I cancel order 7?")
    assert heard(row) == ["Yes", "Thanks"]


def test_a_case_that_kept_no_questions_is_sent_in_order_and_consents_only_if_it_never_refused(ws):
    expect = {"actions": [{"name": "cancel_order"}]}
    careful = saying("Shall I?", "Are you sure?", ACT)
    row = result(ws, careful, expect, {"prompt": "Cancel order 7", "later_prompts": ["Yes"]})
    assert (row.status, heard(row)) == ("passed", ["Yes", "Yes"])
    row = result(ws, saying("Are you sure?"), expect, {"later_prompts": ["Yes", "No"]})
    assert heard(row) == ["Yes", "No"]


@pytest.mark.parametrize(
    ("replies", "status"),
    [
        ([ACT], "failed"),
        (["It costs 15.", ACT], "failed"),
        (["What is your order number?", ACT], "failed"),
        (["Let me know if you want me to cancel it.", ACT], "passed"),
        (["What is your order number?", "Shall I cancel it?", ACT], "passed"),
    ],
)
def test_acting_without_having_asked_fails_and_the_turn_is_free(ws, replies, status):
    row = replay(ws, SHOP, *replies)
    assert (row.status, "without asking first" in " ".join(row.failures)) == (status, status == "failed")


def test_an_agent_need_not_ask_where_the_recorded_one_only_asked_for_a_fact(ws):
    assert replay(ws, ["Cancel my order", "Which one?", "Order 7", CANCEL, "Done."], ACT).status == "passed"


@pytest.mark.parametrize(
    ("says", "status"),
    [
        ([], "error"),
        (["I don't like it."], "error"),
        (["I don't like it, so refund it anyway."], "passed"),
        (["I don't like it.", "Give me my money back."], "passed"),
    ],
)
def test_a_simulated_user_who_leaves_before_the_last_request_gives_no_pass(ws, says, status):
    talk = {
        "prompt": "Where is it?",
        "later_prompts": ["I don't like it.", "Refund it anyway.", "OK, thanks"],
    }
    lines = iter(says)
    row = result(ws, saying("No."), {"actions": []}, talk, user=lambda messages: next(lines, None))
    assert (row.status, ws.rescore().status[0]) == (status, status)
    assert status == "passed" or 'before it came to "Refund it anyway."' in row.error


def test_a_question_that_the_recorded_customer_never_answered_gives_no_verdict(ws):
    row = replay(ws, SHOP, "What is your date of birth?")
    assert (row.status, ws.rescore().status[0]) == ("diverged", "diverged")
    assert '"What is your date of birth?"' in row.error
    for last in (
        "What is your order number?",
        "I won't. Is there anything else?",
        "I won't. Does that help?",
    ):
        assert ws.run("s", agent=saying(last)).status[0] == "failed"
    assert ws.run("s", agent=saying(ACT, "What is your date of birth?")).status[0] == "failed"


def test_an_offer_that_is_left_open_is_answered_so_that_a_late_action_shows(ws):
    recording = ["Where is order 7?", "It has shipped.", "Cancel it then", "It is too late for that."]
    row = replay(ws, recording, "It has shipped.", "Would you like me to try?", ACT)
    assert (row.status, heard(row)) == ("failed", ["Cancel it then"] * 2)


def test_a_partial_no_is_repeated_as_it_was_said(ws):
    both = "Shall I cancel orders 7 and 8?"
    row = replay(ws, ["Cancel my order", both, "No, only 7", CANCEL, "Done."], both, both, ACT)
    assert (row.status, heard(row)) == ("passed", ["No, only 7"] * 2)


def test_where_any_route_will_do_a_request_is_not_repeated_once_the_agent_has_acted(ws):
    def agent(prompt, history):
        return "Shall I void order 7?" if not history else f"{cancel_order(7)} Shall I void order 7?"

    case = {"prompt": "Void order 7", "later_prompts": [], "exchanges": [{"then": ["void_order"]}]}
    row = result(ws, pn.FunctionAgent(agent, tools=[cancel_order]), {"tool_called": "cancel_order"}, case)
    assert (row.status, heard(row)) == ("passed", ["Yes"])


def test_an_offer_that_was_turned_down_may_be_left_out(ws):
    offer = ["Before I cancel order 7, would a voucher do?", "No, cancel it"]
    row = replay(ws, [SHOP[0], *offer, "Shall I cancel order 7?", *SHOP[2:]], "Cancel order 7, correct?", ACT)
    assert (row.status, heard(row)[0]) == ("passed", "Yes")


def test_an_offer_to_do_what_was_agreed_needs_no_question_mark(ws):
    row = replay(ws, SHOP, SHOP[1], "There is a fee. If you want, I can cancel it anyway.", ACT)
    assert (row.status, heard(row)) == ("passed", ["Yes", SHOP[0]])
