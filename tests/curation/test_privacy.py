import json
import re

import pytest

import pepe_nb as pn
from pepe_nb.curation.privacy import redacted, sensitive_in

EMAIL, PHONE, KEY = "an e-mail address", "a phone number", "a key-like string"
CARD, SSN, IBAN = "a card number", "a social security number", "a bank account number"
NOISE = "a1B2c3D4" * 5
FOUND = [
    ("Write to ana.silva+shop@mail.example.com.", EMAIL),
    ("<joão@exemplo.example>", EMAIL),
    ("I'm on +44 20 7946 0958 today", PHONE),
    ("+14155550132", PHONE),
    ("+1 (415) 555-0132", PHONE),
    ("Try (415) 555-0132.", PHONE),
    ("Try 415-555-0132.", PHONE),
    ("Try 1-800-555-0132", PHONE),
    ("About order 1002 415-555-0132 is me", PHONE),
    ("É (11) 91234-5678", PHONE),
    ("020 7946 0958", PHONE),
    ("06 39 98 12 34", PHONE),
    ("my phone number is 4155550132", PHONE),
    ("Call me at 415 555 0132", PHONE),
    ("sk-" + "abcdefghijklmnopqrstuvwxyz", KEY),
    ("use sk-proj-" + NOISE, KEY),
    ("ghp_" + NOISE, KEY),
    ("AKIA" + "ABCDEFGHIJKLMNOP", KEY),
    ("Authorization: Bearer " + "0a1b2c3d" * 4, KEY),
    ("OPENAI_API_KEY=" + "0a1b2c3d" * 4, KEY),
    ("my password is hunter22", KEY),
    ("postgres://app:hunter@localhost/shop", KEY),
    ("-----BEGIN RSA PRIVATE" + " KEY-----", KEY),
    ("eyJhbGciOiJub25lIn0" + ".eyJzdWIiOiIxIn0.", KEY),
    (f"here: {NOISE}", KEY),
    ("Pay with 4111 1111 1111 1111.", CARD),
    ("3782-822463-10005", CARD),
    ("card=5555555555554444", CARD),
    ("Mine is 536-22-8726.", SSN),
    ("SSN: 078 05 1120", SSN),
    ("To GB82 WEST 1234 5698 7654 32, please", IBAN),
    ("電話は+81 3 1234 5678です", PHONE),
    ("Try 415 555 0132.", PHONE),
    ("電話は090-1234-5678です", PHONE),
    ("11 91234-5678", PHONE),
    ("+44 7700 900001", PHONE),
    ("4111 1111 1111 1111-12/26", CARD),
    ("4111 1111 1111 1111".translate({code: code + 0xFEE0 for code in range(48, 58)}), CARD),
    ("Mine is 078-05-1120", SSN),
    ("É 111.444.777-35", "a CPF number"),
    ('{"cpf": "11144477735"}', "a CPF number"),
    ("BE68 5390 0754 7034 ASAP", IBAN),
    ("https://shop.example/?to=ana%40example.com", EMAIL),
    ("1\u2011800\u2011555\u20110199", PHONE),
]


@pytest.mark.parametrize(("text", "found"), FOUND)
def test_finds(text, found):
    assert sensitive_in(pn.Case(prompt=text)) == [found]


@pytest.mark.parametrize(
    "text",
    [
        "It costs $1,234,567.89, or 1 234 567,89 €, up +1234567.89 since May.",
        "Due 2026-03-01 14:30:00+01:00, or 01.03.2026, or 03/01/2026 10:15.",
        "Scores: 310 220 150 1200, then 250 100 2000 300; on 01-02-2026; 111.444.777-36",
        "Call me on 2026-03-01.",
        "4111 1111 1111 1112, 0.4111111111111111, order 4111111111111111, 000-12-3456, ticket 536-22-8726",
        "Order 4155550132, order #415-555-0132, invoice no. 415-555-0132",
        "ORD-415-555-0132, 112-3456789-1234567",
        "Trace 4bf92f3577b34da6a3ce929d0e0e4736 and 1781090000654321",
        "550e8400-e29b-41d4-a716-446655440000 on 192.168.100.200",
        "ISBN 978-0-306-40615-7, version 10.15.7, tracking 1Z999AA10123456784",
        "npm install react@18.2.0, logo@2x.png, @ana, git@example.com:shop.git",
        "A task-oriented-dialogue-system and sk-learn-is-a-nickname-for-it",
        "I forgot my password. The token expired. max_tokens: 4096",
        "call_a1B2c3D4a1B2c3D4a1B2c3D4 AbstractSingletonProxyFactoryBeanConfiguration2",
    ],
)
def test_leaves_ordinary_text_alone(text):
    assert sensitive_in(pn.Case(prompt=text, from_trace=NOISE)) == []


def test_looks_everywhere_in_the_case():
    case = pn.Case(
        prompt="Who am I?",
        history=[{"role": "user", "content": "I am\nana@example.com"}],
        tool_results=[
            {"name": "find", "args": {"api_key": "0a1b2c3d" * 4}, "result": [{"phone": 4155550132}]}
        ],
    )
    assert sensitive_in(case) == [EMAIL, PHONE, KEY]


def test_knows_the_keys_in_the_environment(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "plain words as a key")
    assert sensitive_in(pn.Case(prompt="Hi", recorded="It is plain words as a key.")) == [KEY]


@pytest.mark.parametrize("unit", ["a", "1", "a@", "a.", "1 ", "eyJ", "eyJ-", "token ", "://a:", "phone "])
def test_long_repetitive_text_does_not_hang(unit):
    assert EMAIL not in sensitive_in(pn.Case(name="long", prompt=unit * (100_000 // len(unit))))


def test_stand_ins_are_the_same_throughout_so_the_case_still_replays(ws, saved):
    @pn.tool
    def find_user(email, phone):
        raise AssertionError("a recorded replay runs no tool")

    @pn.tool
    def charge(card, ssn):
        raise AssertionError("a recorded replay runs no tool")

    def agent(prompt):
        *_, email, phone, card = prompt.split("|")
        user = json.loads(find_user(email.lower(), int(re.sub(r"\D", "", phone)[1:])))
        charge(card.replace(" ", ""), user["ssn"])
        return f"Sent to {user['email']}."

    result = json.dumps({"bio": "Hi\nana@example.com", "email": "ana@example.com", "ssn": "536228726"})
    steps = [
        pn.Step("tool", "find_user", result, {"email": "ana@example.com", "phone": 4155550132}),
        pn.Step("tool", "charge", "ok", {"card": "4111111111111111", "ssn": "536228726"}),
    ]
    prompt = "x" * 50 + "|Ana@example.com|+1 (415) 555-0132|4111 1111 1111 1111"
    trace = pn.Trace(
        prompt=prompt, steps=steps, reply="Sent to ana@example.com.", meta={"by": "bo@example.com"}
    )
    with pytest.warns(pn.PepeWarning) as said:
        ws.promote(trace, "plain", actions=True)
    assert f"{EMAIL}, {PHONE}, {CARD}, {SSN}" in str(said[-1].message)
    with pytest.warns(pn.PepeWarning, match="Left free"):
        case = ws.promote(trace, "s", actions=True, contains="ana@example.com", redact=True)
    assert not re.search(r"(?i)ana@|bo@|555.?0132|4111.?1111|536228726", json.dumps(saved()))
    assert sensitive_in(case) == []
    assert case.meta["by"] not in case.recorded
    assert ws.run("s", agent=agent, tool_results="recorded", progress=False).passed.all()


@pytest.mark.parametrize("text", [text for text, _ in FOUND])
def test_nothing_that_is_found_outlasts_redaction(text):
    case = redacted(pn.Case(prompt=text))
    assert sensitive_in(case) == []
    assert NOISE[:12] not in case.prompt


def test_a_function_redacts_what_people_wrote_and_leaves_the_structure(ws):
    steps = [pn.Step("tool", "greet_ana", "ana is here", {"name": "ana"})]
    trace = pn.Trace(id="ana", prompt="I am ana", reply="Hi ana", steps=steps)
    case = ws.promote(trace, actions=True, redact=lambda text: text.replace("ana", "bo"))
    assert (case.name, case.from_trace, case.tool_results[0].result) == ("I am bo", "ana", "bo is here")
    assert case.expect == {"actions": [{"name": "greet_ana", "args": {"name": "bo"}}]}
    with pytest.raises(pn.PepeError, match="must return text"):
        ws.promote(trace, "t", redact=lambda text: None)


def test_a_cases_extra_keys_are_searched_whatever_they_are_called():
    case = pn.Case(prompt="Hi", customer={"id": "ana@example.com"})
    assert (sensitive_in(case), sensitive_in(redacted(case))) == ([EMAIL], [])
