import pytest

import pepe_nb as pn
from pepe_nb.tools.kinds import ToolKinds
from pepe_nb.tools.refusals import confirms


def rejected(result, status="ok", kinds=None, **args):
    return (kinds or ToolKinds()).rejected(pn.Step("tool", "change", result, args, status))


@pytest.mark.parametrize(
    "result",
    [
        "Email not found.",
        "'blue' is not valid",
        "Status must be one of: Qualified, Won, Lost",
        "List not valid. Please choose from: 'Backlog', 'Done'.",
        "Missing task details.",
        "Invalid recipient email address.",
        "No customer with id 7.",
        "The order is closed and can't be refunded.",
        "Order 7 has already been cancelled.",
        "Insufficient funds.",
        "Sorry, that slot is taken.",
        "Could not find the sent email.",
        "Only pending orders can be changed.",
        "Payment failed.",
        "Closed tickets cannot be updated",
        "Email not sent.",
        "0 rows affected",
        "Invalid id provided.",
        "The user does not exist. Nothing was changed.",
        '{"message": "Ticket not found"}',
        '{"success": false}',
    ],
)
def test_a_refusal_in_plain_words_is_no_action(result):
    assert rejected(result)


@pytest.mark.parametrize(
    "result",
    [
        "Error log deleted.",
        "00000301",
        "Deleted. This cannot be undone.",
        "Invalid entries removed.",
        "Failed payment retried.",
        "Status set to not found",
        "Approved; cannot be undone",
        "It is changed and cannot be restored.",
        "Missing person report filed.",
        "Folder not found, so it was created.",
        "Booked. You must be there by noon.",
        "Refunded 20, but the receipt could not be sent.",
        'Ticket "Page not found" is now yours.',
        "Thanks: printer not found",
        "Your seat is 4A. Tickets cannot be refunded.",
        "3 lines\nfile not found",
        '{"id": 7, "message": "Page not found"}',
    ],
)
def test_a_result_that_only_mentions_trouble_is_an_action(result):
    assert not rejected(result, title="printer not found")


def test_an_error_stays_one_unless_it_is_a_receipt_about_errors():
    assert not rejected("Error log deleted.", "error")
    for result in ("Error: nothing deleted.", "Error log not deleted.", "Error while file was being saved."):
        assert rejected(result, "error")


def test_a_stated_rule_takes_the_place_of_the_reading():
    kinds = ToolKinds(refusals={"ch*": "^Nope"})
    assert rejected("Nope.", kinds=kinds)
    assert not rejected("Email not found.", kinds=kinds)
    assert rejected("Error: no funds", "error", kinds)


def test_a_programs_output_is_no_refusal():
    assert not ToolKinds().rejected(pn.Step("tool", "bash", "x: not found", {"command": "rm a; x"}))


def test_a_receipt_is_told_from_a_state():
    assert all(map(confirms, ["Link sent.", "60 was moved.", "3 rows changed", '{"charged": true}']))
    states = ["Order 7 is closed.", "Placed on 3 May", "No emails sent.", '{"status": "cancelled"}', "ok"]
    assert not any(map(confirms, states))


@pytest.mark.parametrize(
    ("name", "result", "acted"),
    [
        ("http_request", '{"status": 404, "body": "Not Found"}', False),
        ("http_request", '{"status_code": 201}', True),
        ("http_request", "403 Forbidden", False),
        ("transfer", '{"errors": [{"message": "no"}], "data": null}', False),
        ("transfer", '{"status": "declined"}', False),
        ("decline_invite", '{"status": "declined"}', True),
        ("transfer", "Daily limit reached.", False),
        ("transfer", "Request timed out", False),
    ],
)
def test_a_services_own_ways_of_saying_no(name, result, acted):
    run = pn.Trace(reply="Done.", steps=[pn.Step("tool", name, result, {"id": 1})])
    assert (pn.check({"actions": [name]}, run) == []) is acted


@pytest.mark.parametrize(
    ("result", "refuses", "is_done_by"),
    [
        (
            "Account is frozen.",
            "transfer cancel_order unfreeze_account",
            "freeze_account blockUser get_account",
        ),
        ("Card is temporarily blocked", "charge_card", "report_lost_card"),
        ("The ticket is closed.", "add_comment", "close_ticket resolve_issue set_status"),
        ("Coupon expired", "apply_coupon", "expire_coupon"),
        ("The offer has expired.", "redeem", "end_offer"),
        ("That slot is taken.", "book", "take_slot"),
        ("Mailbox is full; ask them to make room.", "send_email", "check_mailbox"),
        ("Cart is empty.", "checkout", "clear_cart"),
        ("Order 7 has shipped.", "cancel_order change_address", "ship_order place_order"),
        ("The refund window has passed.", "refund", ""),
        ("The amount is over your daily limit.", "transfer", ""),
        ("This fare is non-refundable.", "refund", ""),
        ("Dana does not accept transfers.", "transfer", ""),
        ("The account is now frozen.", "", "protect transfer"),
        ("Denied.", "refund", "deny_claim"),
        ("We're closed on Mondays.", "book", ""),
        ("A full refund is on its way.", "", "refund"),
        ("Your table is ready, but parking is not included.", "", "book"),
        ("Order 7 has not shipped.", "return_order", "get_order"),
        ("All tests have passed.", "", "run_tests"),
        ("Ticket closed.", "", "handle"),
        ("The file has been deleted.", "", "tidy"),
        ("Your order is on its way.", "", "place_order"),
        ("The account is no longer frozen.", "", "restore"),
        ("Sent. The mailbox is full.", "", "send_email"),
        ("Dana does not have access any more.", "", "revoke"),
    ],
)
def test_a_state_is_a_refusal_unless_the_call_was_made_to_cause_or_learn_it(result, refuses, is_done_by):
    names = f"{refuses} {is_done_by}".split()
    calls = [pn.Step("tool", name, result, {"id": 7}) for name in names]
    assert [call.name for call in calls if ToolKinds().rejected(call)] == refuses.split()


def test_a_state_that_the_arguments_ask_for_is_no_refusal():
    assert rejected("Account is frozen.", amount=5)
    assert not rejected("Account is frozen.", frozen=True)
    assert not rejected("Account is frozen.", operation="freeze")
