from html.parser import HTMLParser

import pytest

import pepe_nb as pn
from pepe_nb.traces.step import Step

HOSTILE = '</div></details><img src=x onerror="alert(1)"> &lt; $5 and $10 \x1b[2J\0\u202e\ud83d'
SHOWN = '</div></details><img src=x onerror="alert(1)"> &lt; $5 and $10 \\x1b[2J\\x00\\u202e\ufffd'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_the_steps_are_shown_in_order(pepe):
    trace = pepe.trace("1786449415502268")
    for shown in (str(trace), Page(trace._repr_html_()).text):
        parts = [
            "harbor/support",
            "Check the disk",
            "bash(",
            "was denied",
            "read_file(",
            "order file is fine",
        ]
        places = [shown.index(part) for part in parts]
        assert places == sorted(places)
        assert shown.count("order file is fine") == 1


def test_every_field_stays_text():
    fields = dict.fromkeys(["id", "agent", "source", "model", "outcome", "prompt", "reply", "error"], HOSTILE)
    steps = [Step("tool", HOSTILE, HOSTILE, HOSTILE), Step(HOSTILE, HOSTILE, data={HOSTILE: HOSTILE})]
    trace = pn.Trace(**fields, steps=steps, history=[{"role": "user", "content": HOSTILE}])
    page = Page(html := trace._repr_html_())
    assert page.tags == {"div", "span", "b"}
    assert page.text.count(SHOWN) == str(trace).count(SHOWN) == 16
    assert "tex2jax_ignore" in html
    assert repr(trace).isprintable()


def test_long_text_is_folded_and_cut():
    html = pn.Trace(prompt="Hi", reply="<" * 5_000_000)._repr_html_()
    assert "4,999,400 more characters" in Page(html).text
    assert len(html) < 100_000
    assert "450 more characters" in pn.Trace(prompt="Hi", reply="line\n" * 100)._repr_html_()


def test_a_trace_made_by_hand():
    trace = pn.Trace(reply="Hi", tools=("a", "b"), error="It broke.")
    assert (trace.tools, [call.name for call in trace.calls], trace.outcome) == (
        ["a", "b"],
        ["a", "b"],
        "error",
    )
    assert pn.Trace.from_dict(trace.to_dict()) == trace
    for tools in ("bash", [{"name": "bash"}], [print]):
        with pytest.raises(pn.PepeError, match="list of names"):
            pn.Trace(tools=tools)
