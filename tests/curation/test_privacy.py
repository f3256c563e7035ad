import pytest

import pepe_nb as pn
from pepe_nb.curation.privacy import sensitive_in

EMAIL, PHONE, KEY = "an e-mail address", "a phone number", "a key-like string"
NOISE = "a1B2c3D4" * 5


@pytest.mark.parametrize(
    ("text", "found"),
    [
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
    ],
)
def test_finds(text, found):
    assert sensitive_in(pn.Case(prompt=text)) == [found]


@pytest.mark.parametrize(
    "text",
    [
        "It costs $1,234,567.89, or 1 234 567,89 €, up +1234567.89 since May.",
        "Due 2026-03-01 14:30:00+01:00, or 01.03.2026, or 03/01/2026 10:15.",
        "Call me on 2026-03-01.",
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
