import runpy
from pathlib import Path

import pytest

import pepe_nb as pn

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
NOTIFY = ("notify", {"to": "ana"})


def refund(**args):
    return "refund", {"order": 7, "amount": 20} | args


def passes(case, *runs):
    return [not pn.check(case.expect, run) for run in runs]


def test_what_all_did_is_required_and_the_rest_allowed(ws, did, capsys, saved):
    good = [did(refund(to="card")), did(NOTIFY, refund(to="voucher"))]
    case = ws.learn(good, suite="s", name="refund")
    assert case.expect["actions"] == [
        {"name": "refund", "args": {"order": 7, "amount": 20, "to": {"$one_of": ["card", "voucher"]}}},
        {"name": "notify", "args": {"to": "ana"}, "optional": True},
    ]
    said = capsys.readouterr().out
    assert 'refund.to may be any of these, since the good runs gave "card", "voucher"' in said
    assert "1 of the 2 good runs had it: notify" in said
    assert passes(case, did(refund(to="card"), NOTIFY), did(refund(to="cash")), did(NOTIFY)) == [
        True,
        False,
        False,
    ]
    ws.learn(good, suite="s", name="refund")
    assert [(entry["name"], entry["learnt_from"]) for entry in saved()] == [
        ("refund", [run.id for run in good])
    ]


@pytest.mark.parametrize(
    ("first", "second", "allowed", "wrong"),
    [
        ({"legs": [1, 2, 3]}, {"legs": [2, 1, 3]}, {"legs": [3, 2, 1]}, {"legs": [1, 2, 4]}),
        ({"rush": True}, {}, {"rush": None}, {"rush": False}),
        ({"ref": "REQ-1234"}, {"ref": "REQ-9876"}, {"ref": "REQ-5"}, {"ref": "x"}),
        (
            {"body": "Sending $20 to Ana now"},
            {"body": "Your $20 is coming"},
            {"body": "$20 sent"},
            {"body": "$30"},
        ),
        (
            {"label": "call about the lamp"},
            {"label": "lamp follow up call"},
            {"label": "x"},
            {"label": "x", "amount": 2},
        ),
        (
            {"amount": 20, "to": "a"},
            {"amount": 25, "to": "b"},
            {"amount": 25, "to": "b"},
            {"amount": 25, "to": "a"},
        ),
        (
            {"legs": [{"n": 1}, {"n": 2}]},
            {"legs": [{"n": 1}, {"n": 3}]},
            {"legs": [{"n": 1}, {"n": 3}]},
            {"legs": [{"n": 3}, {"n": 3}]},
        ),
    ],
)
def test_a_value_is_loosened_just_enough(ws, did, first, second, allowed, wrong):
    runs = [did(refund(**args)) for args in (first, second, allowed, wrong)]
    assert passes(ws.learn(runs[:2]), *runs) == [True, True, True, False]


def test_runs_that_share_no_action_do_not_let_an_idle_agent_pass(ws, did):
    case = ws.learn([did(refund()), did(NOTIFY)])
    assert passes(case, did(refund()), did(NOTIFY), did(), did(refund(), NOTIFY)) == [
        True,
        True,
        False,
        False,
    ]


def test_a_bad_run_tightens_the_case_or_is_named(ws, did):
    note = ("add_note", {"n": 1})
    good, both = [did(refund(), NOTIFY), did(refund(), note)], did(refund(), NOTIFY, note)
    assert passes(ws.learn(good, suite="a"), both) == [True]
    assert passes(ws.learn(good, [both], "b"), *good, both) == [True, True, False]
    twin = did(refund(), NOTIFY)
    with pytest.raises(pn.PepeError, match=f"the bad {twin.id} can't be told apart"):
        ws.learn(good, [both, twin], "c")
    assert not (ws.home / "evals" / "c.json").exists()


def test_an_answer_is_learnt_as_the_facts_that_the_runs_share(ws, did):
    def answered(reply):
        return did(prompt="Where was he born?", reply=reply)

    case = ws.learn([answered("In Seville, in 1599."), answered("He was born in Seville, Spain.")])
    assert passes(case, answered("Seville"), answered("Madrid, Spain")) == [True, False]
    with pytest.raises(pn.PepeError, match="no fact was found"):
        ws.learn([answered("OK"), answered("Sure")])


def test_an_amount_that_every_run_worked_out_is_required(ws, did):
    runs = [did(refund(), reply=f"You now owe ${owed}.") for owed in ("1,230", "1230.00", "1,250")]
    assert passes(ws.learn(runs[:2]), *runs) == [True, True, False]


def test_the_recordings_are_pooled_where_they_hold(ws, did):
    first = did(("get_order", {"n": 7}, "open"), refund(), ("get_order", {"n": 7}, "refunded"))
    second = did(("get_user", {"n": 1}, "Ana"), refund(), NOTIFY, ("get_mail", {}, "1 sent"))
    recorded = [(call.name, call.result) for call in ws.learn([first, second]).tool_results]
    assert recorded == [
        ("get_order", "open"),
        ("get_user", "Ana"),
        ("refund", "ok"),
        ("get_order", "refunded"),
        ("notify", "ok"),
    ]


def test_bad_input_is_refused(ws, did):
    run = did(refund())
    for good, bad, why in (
        ([], [], "no good run"),
        ([run], [run], "both good and bad"),
        ([did(error="Boom")], [], "Boom"),
    ):
        with pytest.raises(pn.PepeError, match=why):
            ws.learn(good, bad)


def test_promoting_several_offers_it_for_those_that_open_alike(ws, did):
    runs = [
        did(refund(), prompt=text)
        for text in ("Refund order 7", "Please refund my order 7!", "Refund order 8")
    ]
    with pytest.warns(pn.PepeWarning, match="ws.learn") as caught:
        ws.promote(runs)
    (warning,) = caught
    assert [run.id in str(warning.message) for run in runs] == [True, True, False]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "how", "caught", "false_alarms"),
    [
        ("conversations", "promoted", 0.88, 0.06),
        ("conversations", "learnt", 0.88, 0.03),
        ("office", "promoted", 0.97, 0.05),
    ],
)
def test_agreement_with_the_benchmarks_own_verdicts(shared, tmp_path, folder, how, caught, false_alarms):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "agreement.py"))
    runs = benchmark["Runs"](shared / folder, tmp_path, [benchmark["HAND_OVER"]])
    shares = {name: count / total for name, (count, total) in getattr(runs, how)().items()}
    assert shares["caught"] >= caught
    assert shares["false alarms"] <= false_alarms
    assert shares["idle passes"] <= 0.03


def test_runs_that_were_asked_about_other_things_teach_nothing(ws, did):
    good = [did(refund(order=order), prompt=f"Refund order {order}") for order in (7, 9)]
    with pytest.raises(pn.PepeError, match=r"asked to act on 9.*one task"):
        ws.learn(good)


def test_calls_of_one_tool_are_paired_by_what_they_share(ws, did):
    def added(*items):
        return did(*(("add_item", item) for item in items))

    milk, eggs, more_milk = {"item": "milk"}, {"item": "eggs"}, {"item": "Milk", "count": 1}
    case = ws.learn([added(milk, eggs), added({"item": "Eggs"}, more_milk)])
    assert passes(case, added(eggs, more_milk), added(milk, more_milk)) == [True, False]


def test_without_its_traces_a_learnt_case_still_passes_as_recorded(ws, did):
    case = ws.learn([did(refund(to="card")), did(refund(to="voucher"))], suite="s")
    assert [call.args["to"] for call in case.tool_results] == ["card", "voucher"]
    assert "fails as recorded" not in set(ws.audit("s").finding)
