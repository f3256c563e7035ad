import pytest

import pepe_nb as pn
from pepe_nb.promotion.phrases import candidate_phrases
from pepe_nb.traces.step import Step


@pytest.mark.parametrize(
    ("result", "reply", "phrases"),
    [
        ("Starter is $12. Pro costs $49 a month.", "Pro is $49 a month.", ["$49"]),
        ('{"price": 49.0}', "It is **$49**.", ["49"]),
        ("Total: R$ 1.234,50", "O total é R$ 1.234,50.", ["R$ 1.234,50"]),
        ("Students get 40% off within 21 days.", "40% off, for 21 days.", ["40%", "21 days"]),
        ("A refund arrives in 5 business days.", "In 5 business days.", ["5 business days"]),
        ("Order 1002 arrives on Friday.", "Your order 1002 will be there on Friday.", ["Friday"]),
        ("Renews March 3, 2027", "It renews on March 3, 2027.", ["March 3, 2027"]),
        (
            '{"eta": "2026-03-01T09:00", "status": "shipped"}',
            "Shipped, due 2026-03-01.",
            ["2026-03-01", "shipped"],
        ),
        ('{"city": "S\\u00e3o Paulo", "code": "BR-77X"}', "BR-77X is in São Paulo.", ["BR-77X", "São Paulo"]),
        ("Mail billing@example.com.", "Write to billing@example.com.", ["billing@example.com"]),
        ("See https://example.com/a?b=1", "See https://example.com/a?b=1.", ["https://example.com/a?b=1"]),
        ("SOUL.md\norders.md", "There are: SOUL.md and orders.md.", ["SOUL.md", "orders.md"]),
        ("价格是129元", "价格是129元。", ["129"]),
        ("Team costs $490, Plus $49.90 and Max $149.", "It is $49.", []),
        ("There are 3 left.", "We have 3.", []),
        ("Pro costs $49.", None, []),
    ],
)
def test_facts_taken_from_a_result(result, reply, phrases):
    trace = pn.Trace(
        prompt="What about Pro and order 1002?", reply=reply, steps=[Step("tool", "find", result)]
    )
    assert candidate_phrases(trace) == phrases
    assert pn.check({"contains": phrases}, reply) == []


def test_a_failed_call_is_no_source():
    trace = pn.Trace(reply="I got a 404.", steps=[Step("tool", "fetch", "HTTP 404", status="error")])
    assert candidate_phrases(trace) == []


def test_a_long_list_gives_the_first_few():
    text = " ".join(f"${price}" for price in range(100, 20_000))
    trace = pn.Trace(reply=text, steps=[Step("tool", "prices", text)])
    assert candidate_phrases(trace) == ["$100", "$101", "$102", "$103", "$104"]
