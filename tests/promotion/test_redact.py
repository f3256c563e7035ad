import json
import re
import warnings

import pytest
from stdnum import iban, luhn

import pepe_nb as pn
from pepe_nb.promotion.entry import as_kept
from pepe_nb.promotion.redact import redact_entry, sensitive_in, with_stand_ins

EMAIL, PHONE = "an e-mail address", "a phone number"
CARD, SSN, IBAN = "a card number", "a national id", "a bank account number"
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
    ("my password is hunter22", "a password"),
    ("I used it last time: 4111 1111 1111 1111", CARD),
    ("Pay with 4111 1111 1111 1111.", CARD),
    ("4111  1111  1111  1111", CARD),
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
    ("É 111.444.777-35", SSN),
    ('{"cpf": "11144477735"}', SSN),
    ("DNI 54362315-K", SSN),
    ("It is RCCMNL83S18D969H.", SSN),
    ("My Aadhaar number is 2341 2341 2346", SSN),
    ('{"nationalId": 44051401359}', SSN),
    ("360426199101010071", SSN),
    ("to de89370400440532013000 now", IBAN),
    ("Use 4111111111111111 for the order. Thanks", CARD),
    ('{"card_id": "4222222222222"}', CARD),
    ("BE68 5390 0754 7034 ASAP", IBAN),
    ("https://shop.example/?to=ana%40example.com", EMAIL),
    ("1\u2011800\u2011555\u20110199", PHONE),
]


def redacted(case, redact=True):
    return pn.Case(**redact_entry(case.to_dict(), redact)[0])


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
        '{"orderId": 4111111111111111, "note": "Where is 4111111111111111?", "sku": "54362315K"}',
        "https://example.com/status/5555555555554444 at 2222222222224, or TX-4111111111111111",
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
        tool_results=[{"name": "find", "args": {}, "result": [{"phone": 4155550132}]}],
    )
    assert sensitive_in(case) == [EMAIL, PHONE]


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
    kinds = {note.subject: note.code for note in said[-1].message.notes}
    assert [kinds[kind] for kind in (EMAIL, PHONE, CARD, SSN)] == 2 * ["personal_data"] + 2 * [
        "numbers_swapped"
    ]
    with pytest.warns(pn.PepeWarning, match="before you commit"):
        case = ws.promote(trace, "s", actions=True, contains="ana@example.com", redact=True)
    assert not re.search(r"(?i)ana@|bo@|555.?0132|4111.?1111|536228726", json.dumps(saved()))
    assert sensitive_in(case) == []
    assert case.meta["by"] not in case.recorded
    assert ws.run("s", agent=agent, tool_results="recorded", progress=False).passed.all()


@pytest.mark.parametrize("text", [text for text, _ in FOUND])
def test_nothing_that_is_found_outlasts_redaction(text):
    case = redacted(pn.Case(prompt=text))
    assert sensitive_in(case) == []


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


CHECKED = "4111 1111 1111 1111, GB82 WEST 1234 5698 7654 32, 111.444.777-35"


def test_by_default_only_what_passes_a_checksum_is_swapped():
    entry = {"prompt": f"{CHECKED}, ana@example.com"}
    swapped, notes = redact_entry(entry)
    card, account, national, email = swapped["prompt"].split(", ")
    assert (luhn.is_valid(card.replace(" ", "")), iban.is_valid(account)) == (True, True)
    assert (card[-4:], national, email) == ("1111", "900.000.001-35", "ana@example.com")
    assert not {card, account} & set(CHECKED.split(", "))
    assert [(note.code, note.subject) for note in notes] == [
        *(("numbers_swapped", kind) for kind in (CARD, IBAN, SSN)),
        ("personal_data", EMAIL),
    ]
    assert redact_entry(swapped)[0] == swapped
    assert redact_entry(entry, False) == (entry, [])
    assert card in redact_entry(entry, str.upper)[0]["prompt"]


def test_two_cards_that_end_alike_stay_apart():
    one, other = redact_entry({"prompt": "4111111111111111 4000000000061111"})[0]["prompt"].split()
    assert (one != other, one[0], other[0]) == (True, "9", "9")


def test_a_run_on_the_real_number_is_held_to_its_stand_in():
    def paid(card):
        return pn.Trace(prompt="Pay", reply="Paid.", steps=[pn.Step("tool", "pay", "ok", {"card": card})])

    expect = {"actions": [{"name": "pay", "args": {"card": "4111111111111111"}}]}
    case = redacted(pn.Case(prompt="Pay", expect=expect), None)
    assert pn.check(case.expect, paid("4111111111111111")) != []
    assert pn.check(case.expect, with_stand_ins(paid("4111111111111111"), case)) == []
    assert pn.check(case.expect, with_stand_ins(paid("5555555555554444"), case)) != []


@pytest.mark.parametrize(
    "result",
    [
        {"firstName": "Zel", "LAST_NAME": "Quill", "address": "41 Fen Lane, Tansy", "dob": "1984-03-17"},
        {
            "name": "Zel Quill",
            "born": "17/03/1984",
            "home_address": {"line1": "41 Fen Lane", "city": "Tansy"},
        },
        '[{"name": {"first": "Zel", "last": "Quill"}, "street": "41 Fen Lane", "town": "Tansy", '
        '"birthDate": "1984-03-17T00:00:00Z"}]',
        "**Name:** Zel Quill\nAddress: 41 Fen Lane, Tansy\nDate of birth: March 17, 1984",
        "{'full_name': 'Zel Quill', 'address': '41 Fen Lane, Tansy', 'dob': '1984-03-17'}",
        "<surname>Quill</surname><fname>Zel</fname><street>41 Fen Lane, Tansy</street><dob>19840317</dob>",
    ],
)
def test_what_a_field_names_is_swapped_in_the_text_too(result):
    entry = {
        "prompt": "i am zel, id zel_quill_7, born March 17th, 1984, of 41 fen lane",
        "recorded": "Hello Ms QUILL of Tansy (03/17/1984).",
        "tool_results": [{"name": "find", "args": {"id": "zel_quill_7"}, "result": result}],
    }
    swapped, notes = redact_entry(entry, True)
    assert not re.search("(?i)zel|quill|fen lane|tansy|17", json.dumps(swapped))
    assert swapped["tool_results"][0]["args"]["id"] in swapped["prompt"]
    assert [note.subject for note in notes] == ["a name", "a street address", "a birth date", ""]


def test_things_and_everyday_words_keep_their_names():
    person = {"first_name": "Will", "last_name": "Price", "ip_address": "10.0.0.1"}
    calls = [
        {"name": "get_user", "result": person | {"orders": [{"name": "Desk Lamp", "price": 5}]}},
        {"name": "weather", "args": {"city": "Seville"}, "result": "Sunny"},
    ]
    entry = {"prompt": "I'm Will Price. Will you say what price it will be?", "tool_results": calls}
    swapped, _ = redact_entry(entry, True)
    assert swapped["prompt"] == "I'm Name1 Name2. Will you say what price it will be?"
    calls[0]["result"] |= {"first_name": "Name1", "last_name": "Name2"}
    assert swapped["tool_results"] == calls


@pytest.mark.parametrize(("tool", "stays"), [("get_order", True), ("charge", False), ("block_card", False)])
def test_a_tools_name_says_what_a_bare_number_is(tool, stays):
    number = "4111111111111111"
    call = {"name": tool, "args": {"number": number}, "result": "ok"}
    entry, _ = redact_entry({"prompt": f"What about {number}?", "tool_results": [call]})
    assert json.dumps(entry).count(number) == 2 * stays


@pytest.mark.parametrize(
    ("prompt", "result", "stays"),
    [
        ("Look up 4539578763621486", {"parcel_key": 4539578763621486}, True),
        ("Look up 4539578763621486", '{"hits": [{"tweet": "4539578763621486"}]}', True),
        ("My policy number is 4539578763621486", "ok", True),
        ("4539578763621486 is my tracking number", "ok", True),
        ("Look up 5999999999999993, 6999999999999991 and 3500000000000009", "ok", True),  # no issuer's
        ("Look up 4539578763621486", {"payment_method": "4539578763621486"}, False),
        ("Look up 4539578763621486", {"text": "4539578763621486"}, False),
        ("Look up 4539578763621486", {"numero_carta": {"$any_order": ["4539578763621486"]}}, False),
        ("4539578763621486", "ok", False),
        ("My card is 4539578763621486", {"parcel_key": 4539578763621486}, False),
        ("My card is 5999999999999993", "ok", False),
    ],
)
def test_bare_digits_are_a_card_unless_the_evidence_is_against_it(prompt, result, stays):
    assert all(map(luhn.is_valid, re.findall(r"\d+", prompt)))
    entry = {"prompt": prompt, "tool_results": [{"name": "find", "result": result}]}
    assert (redact_entry(entry)[0] == entry) == stays


def test_a_suite_warns_once_of_each_kind_of_personal_data_and_can_be_redacted_then(ws, saved, capsys):
    def asked(who):
        return pn.Trace(id=who, prompt=f"{'x' * 50} {who}", reply="Done.")

    with pytest.warns(pn.PepeWarning, match=EMAIL):
        ws.promote(asked("ana@example.com"), "s", contains="done")
    with warnings.catch_warnings(action="error"):
        ws.promote(asked("bob@example.com"), "s", contains="done")
    assert EMAIL in capsys.readouterr().out
    with pytest.warns(pn.PepeWarning, match=PHONE):
        ws.promote(asked("415-555-0132"), "s", contains="done")

    with pytest.warns(pn.PepeWarning, match="before you commit"):
        ws.promote(
            [asked("ana@example.com"), asked("bob@example.com")],
            "s",
            contains="done",
            redact=True,
            update=True,
        )
    assert not re.search("ana|bob", str([case | {"from_trace": ""} for case in saved()]))
    assert [case["expect"] for case in saved()] == [{"contains": ["done"]}] * 3
    with pytest.warns(pn.PepeWarning, match=EMAIL):
        ws.promote(asked("cy@example.com"), "s", contains="done")


@pytest.mark.filterwarnings("ignore::pepe_nb.notes.PepeWarning")
@pytest.mark.parametrize(
    ("field", "value", "piece"),
    [
        ("card", "4539 5787 6362 1486", "4539|5787|6362"),
        ("iban", "GB82 WEST 1234 5698 7654 32", "GB82|5698"),
        ("ssn", "536-22-8726", "536|8726"),
        ("phone", "+44 20 7946 0958", "7946|0958"),
        ("dob", "March 17, 1984", "March"),
        ("address", "41 Fen Lane, Tansy", "Fen"),
    ],
)
@pytest.mark.parametrize("sent", [False, True])
def test_no_piece_of_a_swapped_value_stays_in_a_check(ws, saved, field, value, piece, sent):
    steps = [pn.Step("tool", "get_user", json.dumps({field: value}), {})]
    steps += [pn.Step("tool", "send_mail", "Sent", {"body": f"We have {value} on file for you."})] * sent
    trace = pn.Trace(id="a", prompt="What do you have on file?", reply=f"We have {value}.", steps=steps)
    case = ws.promote(trace, "s", actions=True, redact=True)
    assert not re.search(piece, json.dumps(saved()))
    assert pn.check(case.expect, as_kept(case)) == []
    assert pn.check(case.expect, pn.Trace(reply="We have nothing.", steps=steps[:1])) != []


def test_a_fact_that_is_a_piece_of_what_a_function_swapped_is_not_kept(ws):
    steps = [pn.Step("tool", "get_user", "Badge 4417 of Fen Lane", {})]
    trace = pn.Trace(prompt="Which badge is mine?", reply="It is badge 4417.", steps=steps)
    with pytest.raises(pn.PepeError, match="no fact"):
        ws.promote(trace, actions=True, redact=lambda text: re.sub(r"(?i)badge \d+", "a badge", text))
