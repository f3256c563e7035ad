import pytest

import pepe_nb as pn
from pepe_nb.promotion.facts import facts_of


def runs(question, *replies, result=None):
    steps = [pn.Step("tool", "find", result)] if result else []
    return [pn.Trace(prompt=question, reply=reply, steps=steps) for reply in replies]


@pytest.mark.parametrize(
    ("question", "reply", "facts"),
    [
        ("How long do I have to return a lamp?", "You can return it within 30 days.", [30]),
        ("What does Pro cost?", "The Pro plan costs $49 per month, billed annually.", [49]),
        ("Who founded Acme?", "According to Wikipedia, Acme Tools was founded by Ana M. Lima.", ["Ana Lima"]),
        ("When did it open?", "The Royal Theatre opened in 1958, after a fire.", [1958]),
        ("What's the population of Zed?", "Zed has about 1,577 million people.", ["1,577 million"]),
        ("Where is the depot?", "The depot is in Seville, Spain.", ["Seville"]),
        ("In which country is the depot?", "The depot is in Seville, Spain.", ["Spain"]),
        (
            "How do I reset it?",
            "Go to https://shop.example/reset and follow the steps.",
            ["https://shop.example/reset"],
        ),
        ("Which is bigger, Mars or Venus?", "Venus is bigger.", ["Venus"]),
        ("Which vitamin?", "Vitamin C", ["Vitamin C"]),
        ("Quantos dias tenho?", "Você tem até 30 dias, na Loja Central.", [30]),
        ("Hi", "Hello! How can I help you today?", None),
        ("Thanks", "OK.", None),
        ("Who is it?", "I'm sorry, I don't have access to live records.", None),
        ("Who is it?", "", None),
    ],
)
def test_the_facts_of_one_answer(question, reply, facts):
    assert facts_of(runs(question, reply)) == facts


def test_what_a_lookup_returned_counts_for_more():
    reply = "Good timing! Your parcel has been shipped and is on its way."
    assert facts_of(runs("Where is my order?", reply, result='{"status": "shipped"}')) == ["shipped"]


def test_only_what_every_good_run_says_is_kept():
    good = runs("What does the depot stock?", "Acme Depot keeps lamps.", "It stocks lamps, says Bo.")
    assert facts_of(good) == ["lamps"]


def test_good_runs_that_share_nothing_give_alternatives():
    assert facts_of(runs("Name a depot.", "Seville.", "Porto.")) == [["Seville", "Porto"]]


def test_a_bad_run_adds_the_fact_that_tells_it_apart():
    good, bad = runs("Where is the depot?", "It is in Seville, behind the station.", "It is in Seville.")
    assert (facts_of([good]), facts_of([good], [bad])) == (["Seville"], ["Seville", "station"])


@pytest.mark.parametrize(
    ("reply", "result", "facts"),
    [
        ("You have $120.50 in checking and $800 in savings.", "[120.5, 800]", ["120.50", 800]),
        ("They are Acme ($900) and Globex ($800).", "Acme,900\nGlobex,800", ["Acme", "Globex"]),
        ("It is with DHL, due on March 4.", '{"by": "DHL", "eta": "2026-03-04"}', ["DHL", "March 4"]),
        ("It is 555-0142.", '{"phone": "555-0142"}', ["555-0142"]),
    ],
)
def test_looked_up_values_that_are_given_together_are_all_facts(reply, result, facts):
    assert facts_of(runs("Tell me.", reply, result=result)) == facts
