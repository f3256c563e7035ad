import pytest

import pepe_nb as pn
from pepe_nb.promotion.facts import facts_of


@pytest.mark.parametrize(
    ("facts", "good", "bad"),
    [
        (["Seville", 1958], ["In 1958, in SEVILLE.", "seville (1958)"], ["Seville, 1959", "Sevilleta, 1958"]),
        ([3], ["There are three.", "3.0", "the 3rd"], ["13", "3.5", "A3", "3,000", "3. Go", "thirty-three"]),
        ("three", ["3"], ["4"]),
        (["1,577 million"], ["1.577 billion", "1,577,000,000"], ["1,577", "1.577 million"]),
        ([49.9], ["$49.90", "R$ 49,90"], ["49", "-49.9"]),
        ([1], ["Just one."], ["No one knows.", "One moment.", "See the guide [1]."]),
        ([["UK", "Britain"], "tea"], ["Tea, in Britain"], ["Tea, in Ukraine", "The UK"]),
        (["Wilhelm Röntgen"], ["Wilhelm C. Rontgen's"], ["Wilhelm met Röntgen", "Wilhelm Wien"]),
        (["Tinker Bell"], ["Tinkerbell", "tinker-bell"], ["Bell"]),
        (["husky", "colour"], ["The color of huskies"], ["The color of husks"]),
        (["1 March 2026"], ["2026-03-01", "Mar. 1st, 2026"], ["March 11, 2026", "2026-01-03"]),
        (["3 pm"], ["15:00", "3:00 P.M."], ["3 am", "15:30"]),
        (["5%", "ORD-50"], ["ord-50 is 5 percent off"], ["ORD-501 is 5% off", "ORD-50 is 5 off"]),
        (["C++"], ["Use C++."], ["Use C."]),
        (["東京"], ["首都は東京です"], ["首都は京都です"]),
        (["Iceland"], ["Iceland"], ["Ireland", "", "Sorry, search is down."]),
        ({"of": ["red", "green", "blue"], "min": 2}, ["Blue and red"], ["Red"]),
    ],
)
def test_a_fact_is_found_in_any_spelling_and_only_whole(facts, good, bad):
    assert [reply for reply in [*good, *bad] if not pn.check({"facts": facts}, reply)] == good


def test_a_failure_names_what_is_missing():
    assert pn.check({"facts": ["Seville", [1958, 1959]]}, "Seville") == [
        'reply is missing the fact "1958" or "1959"'
    ]


@pytest.mark.parametrize(
    "facts",
    [
        [],
        [[]],
        [""],
        ["?"],
        [True],
        [None],
        [[["a"]]],
        {"of": ["a"], "min": 0},
        {"of": ["a"], "min": 2},
        {"a": 1},
    ],
)
def test_facts_that_could_never_fail_or_never_pass_are_refused(facts):
    with pytest.raises(pn.PepeError, match="facts"):
        pn.check({"facts": facts}, "a")


@pytest.mark.parametrize(
    ("facts", "good", "bad"),
    [
        (
            ["covered"],
            ["It is covered.", "Not only covered, but free"],
            ["No, it is not covered", "It isn't covered"],
        ),
        (["Seville"], ["Seville, not Madrid."], ["Madrid, not Seville.", "It was never in Seville."]),
        (
            ["refunded"],
            ["I actually refunded it."],
            ["Not successfully refunded.", "I haven't actually refunded it."],
        ),
        (["not shipped"], ["It hasn't yet been shipped.", "It did not ship"], ["It has shipped."]),
        (["is not covered"], ["It isn't covered."], ["It is covered."]),
        (["cannot be refunded"], ["It can't be refunded."], ["It can be refunded."]),
        (["never"], ["Never.", "It has never happened."], ["It happened."]),
        (["US", "refund"], ["Why not refund it in the US?"], ["Ask us for a refund."]),
        (["Never Let Me Go"], ["never let me go"], ["Let Me Go"]),
        ("No", ["No.", "Sadly, no: it is excluded.", "It isn't."], ["Yes. There is no doubt.", "No idea."]),
        (
            "yes",
            ["**Yes**, but not abroad.", "The answer is yes"],
            ["No. Yes would be wrong.", "Yes and no."],
        ),
        ("red, yellow and blue", ["Blue, red and yellow."], ["Red and yellow."]),
    ],
)
def test_a_fact_that_is_denied_is_not_stated(facts, good, bad):
    assert [reply for reply in [*good, *bad] if not pn.check({"facts": facts}, reply)] == good


YES = [
    "Yes, water damage is covered.",
    "Water damage is covered, but floods are not.",
    "Good question! Yes.",
    "No problem, I checked. The policy covers water damage at no extra cost.",
    "It is.",
]
NO = [
    "No, water damage is not covered.",
    "Water damage isn't covered, although fire is.",
    "Thanks for asking. Unfortunately the policy excludes water damage.",
    "No.",
]
NEITHER = [
    "Search is down.",
    "Water damage is another matter.",
    "I don't know if water damage is covered.",
    "I couldn't find anything on water damage.",
    "Is water damage covered?",
    "",
]


@pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
@pytest.mark.parametrize(("recorded", "alike"), [(YES[0], YES), (YES[1], YES), (NO[0], NO), (NO[1], NO)])
def test_a_case_from_a_yes_or_a_no_fails_the_other(ws, recorded, alike):
    question = "Is water damage covered?"
    with ws.record(question) as turn:
        turn.reply = recorded
    expect = {"facts": ws.promote(turn.trace.id, "s").expect["facts"]}
    replies = [*YES, *NO, *NEITHER]
    assert [each for each in replies if not pn.check(expect, pn.Trace(prompt=question, reply=each))] == alike


@pytest.mark.parametrize(
    ("question", "reply", "facts"),
    [
        ("Can you tell me the capital of Peru?", "Yes, it is Lima.", ["Lima"]),
        ("Is the capital Lima or Cusco?", "It is Lima.", ["Lima"]),
        ("Can I return it?", "Yes, within 30 days.", ["yes", 30]),
        ("O plano cobre enchentes?", "Não, o plano não cobre.", ["no"]),
        ("Is the shop open?", "It is closed.", ["closed"]),
        ("I wonder if we ship to Peru.", "Yes, by DHL.", ["yes", "DHL"]),
        ("What is my key?", "It is [hidden].", None),
        ("Which number do I call?", "Call +44 20 7946 0958.", ["44 20 7946 0958"]),
        ("Where is my order?", "It has not shipped.", ["not shipped"]),
    ],
)
def test_the_facts_suit_the_question(question, reply, facts):
    assert facts_of([pn.Trace(prompt=question, reply=reply)]) == facts


def test_a_number_that_is_only_denied_is_not_the_answer():
    assert pn.check({"number": 42}, "It isn't 42.") == ["reply gives no number as its answer, expected 42"]
