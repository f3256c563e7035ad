import json

import pytest
from bs4 import BeautifulSoup

import pepe_nb as pn
from pepe_nb.tools.kinds import ToolKinds
from pepe_nb.traces.conversation import Conversation
from pepe_nb.traces.label import SourceVerdict
from pepe_nb.traces.markup import with_hits
from pepe_nb.traces.step import Step
from pepe_nb.traces.timeline import Reader, timeline_html, with_kinds

HOSTILE = '</div></details><img src=x onerror="alert(1)"> $5 and $10 \x1b[2J\0\u202e\ud83d'
SHOWN = '</div></details><img src=x onerror="alert(1)"> $5 and $10 \\x1b[2J\\x00\\u202e\ufffd'


def page(shown):
    soup = BeautifulSoup(shown if isinstance(shown, str) else shown._repr_html_(), "html.parser")
    for style in soup("style"):
        style.decompose()
    return soup


def test_the_steps_are_shown_in_order(pepe):
    trace = pepe.trace("1786449415502268")
    for shown in (str(trace), page(trace).text):
        parts = ["harbor/support", "Check the disk", "bash", "was denied", "read_file", "order file is fine"]
        places = [shown.index(part) for part in parts]
        assert places == sorted(places)
        assert shown.count("order file is fine") == 1


def test_every_field_stays_text():
    fields = dict.fromkeys(["id", "agent", "source", "model", "outcome", "prompt", "reply", "error"], HOSTILE)
    steps = [Step("tool", HOSTILE, HOSTILE, {HOSTILE: HOSTILE}), Step(HOSTILE, HOSTILE)]
    trace = pn.Trace(**fields, steps=steps, system_prompt=HOSTILE, tool_kinds={HOSTILE: HOSTILE})
    for shown in (trace, Conversation(HOSTILE, [trace, trace])):
        soup = page(shown)
        assert {tag.name for tag in soup()} == {"div", "span", "b", "p", "code", "details", "summary"}
        assert not any("onerror" in tag.attrs for tag in soup())
        assert soup.text.count(SHOWN) >= 15 and SHOWN in str(shown)
        assert "tex2jax_ignore" in soup.div["class"] and repr(shown).isprintable()


def test_markdown_is_rendered_and_loads_nothing():
    reply = (
        "**Done**\n\n| a |\n|---|\n| 1 |\n\n![cat](http://x.test/c.png) [pay](http://x.test/p)\n\n[1]: kept"
    )
    soup = page(pn.Trace(prompt="Hi", reply=reply))
    assert (soup.strong.text, soup.td.text) == ("Done", "1")
    assert not soup(["img", "a"])
    assert all(
        words in soup.text for words in ("cat http://x.test/c.png", "pay (http://x.test/p)", "[1]: kept")
    )


def test_json_is_a_tree_that_holds_every_value():
    rows = [{"n": n, "note": f"row {n}", "inner": json.dumps({"deep": [0, 1, 2, 3, n]})} for n in range(250)]
    soup = page(pn.Trace(prompt="Hi", steps=[Step("tool", "list_rows", json.dumps(rows))]))
    top = soup.select_one(".pn-result details")
    assert top.summary.text.startswith("250 items") and "open" not in top.attrs
    assert len(top.find_all("details", recursive=False)) == 3
    assert 'note: "row 249"' in soup.text and "[0, 1, 2, 3, 249]" in soup.text


def test_a_turn_opens_on_itself_and_not_on_its_history():
    history = [{"role": role, "content": f"old {n}"} for n in range(30) for role in ("user", "assistant")]
    trace = pn.Trace(prompt="And now?", reply="Now.", history=history)
    soup = page(trace)
    fold = soup.details.extract()
    assert fold.summary.text == "60 earlier messages" and "open" not in fold.attrs and "old 29" in fold.text
    assert "old" not in soup.text + str(trace) and "And now?" in soup.text


def test_actions_lookups_failures_and_timings_are_marked():
    steps = [
        Step("tool", "get_order", "{}", seconds=0.25),
        Step("tool", "refund", "Error: no", status="error"),
    ]
    trace = pn.Trace(prompt="Hi", steps=steps, reply="Cut", finish="length")
    assert [kind.text for kind in page(trace).select(".pn-kind")] == ["tool", "tool"]
    soup = page(with_kinds(trace, ToolKinds()))
    assert "250 ms" in soup.select_one(".pn-lookup").text
    assert "✗ failed" in soup.select_one(".pn-action.pn-failed").text
    assert "cut off" in soup.select_one(".pn-error").text


def test_a_sources_low_score_is_said_once_and_is_no_crash():
    verdict = SourceVerdict(label="bad", note="reward 0")
    turns = [pn.Trace(prompt=prompt, reply="Done.", verdict=verdict) for prompt in "ab"]
    for shown in (turns[0], Conversation("conv-1", turns)):
        assert page(shown).text.count("reward 0") == str(shown).count("reward 0") == 1
        assert not page(shown).select(".pn-error")


def test_hits_are_marked_in_text_alone():
    html = timeline_html(pn.Trace(prompt="A Class & <div> GRÖSSE", reply="amp"), reader=Reader())
    soup = page(with_hits(html, ["class", "<div>", "amp", "grösse"]))
    assert [mark.text for mark in soup("mark")] == ["Class", "<div>", "GRÖSSE", "amp"]
    assert soup.text == page(html).text


def test_a_huge_text_is_cut_and_says_so():
    html = pn.Trace(prompt="Hi", reply="<" * 5_000_000)._repr_html_()
    assert "4,990,000 more characters. The rest is in .steps" in html and len(html) < 100_000
    assert "449 more characters" in pn.Trace(steps=[Step("tool", "a", "line\n" * 100)])._repr_html_()


def test_a_trace_made_by_hand():
    trace = pn.Trace(reply="Hi", tools=("a", "b"), error="It broke.")
    assert trace.tools == [call.name for call in trace.calls] == ["a", "b"] and trace.outcome == "error"
    assert pn.Trace.from_dict(trace.to_dict()) == trace
    for tools in ("bash", [{"name": "bash"}], [print]):
        with pytest.raises(pn.PepeError, match="list of names"):
            pn.Trace(tools=tools)
