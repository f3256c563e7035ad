import io

import pandas as pd
import pytest
from matplotlib.text import Text

import pepe_nb as pn

STEPS = pd.DataFrame(
    {
        "kind": ["tool"] * 4 + ["usage"],
        "name": ["find", "$pay$", "$pay$", "$pay$", None],
        "status": ["ok", "ok", "error", "denied", None],
        "seconds": [1, 2, 3, 10, None],
    }
)
TRACES = pd.DataFrame(
    {
        "at": pd.to_datetime(["2026-03-01", "2026-03-01", "2026-03-09", None], utc=True),
        "outcome": ["error", "ok", "ok", "ok"],
        "tools": [["a", "a"], [], ["b"], []],
        "model": list("mmnn"),
        "tokens_in": [10, 30, 500, None],
        "tokens_out": None,
    }
)


def drawn(*arguments, **options):
    chart = pn.plot(*arguments, **options)
    chart.savefig(io.BytesIO(), dpi=30)
    return chart.axes[0], " | ".join(" ".join(text.get_text().split()) for text in chart.findobj(Text))


def test_tools_are_counted_with_their_errors():
    axes, words = drawn(STEPS)
    assert [bar.get_width() for bar in axes.patches] == [1, 1, 2, 0]
    assert "3, 2 failed" in words
    assert [bar.get_width() for bar in drawn(TRACES, "tools")[0].patches[:2]] == [2, 1]


def test_latency_and_tokens_are_medians_and_the_unknown_is_said():
    assert list(drawn(STEPS, "latency")[0].lines[0].get_xdata()) == [3, 1]
    axes, words = drawn(TRACES, "tokens", width=4)
    assert list(axes.lines[0].get_xdata()) == [20, 500]
    assert "Unknown for 1 turn" in words


def test_outcomes_are_stacked_by_day():
    axes, words = drawn(TRACES)
    assert [bar.get_height() for bar in axes.patches] == [1, 1, 1, 0]
    assert "each day" in words
    assert "1 with no time" in words
    assert "has a time" in drawn(TRACES[3:], "outcomes")[1]


def test_patterns_show_both_shares():
    patterns = pd.DataFrame({"pattern": ["a", "b"], "bad_share": [0.5, 0.3], "good_share": [0.1, 0.2]})
    axes, words = drawn(patterns.assign(p_value=[1e-5, 0.4]))
    assert [dots.get_offsets()[:, 0].tolist() for dots in axes.collections[1:]] == [[0.5, 0.3], [0.1, 0.2]]
    assert "p <0.001" in words
    assert "No pattern" in drawn(patterns[:0])[1]


def test_the_workspaces_own_frames_are_recognised():
    ws = pn.demo_workspace()
    titles = [pn.plot(frame).texts[0].get_text() for frame in (ws.traces(), ws.conversations(), ws.steps())]
    assert titles == ["Outcomes over time", "Outcomes over time", "Tool use and errors"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "tool"}, "Did you mean 'tools'"),
        ({"kind": "latency"}, "no column seconds"),
        ({"by": "x"}, "column"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(pn.PepeError, match=message):
        pn.plot(TRACES, **options)
