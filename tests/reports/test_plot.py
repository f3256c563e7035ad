import io
from itertools import combinations

import matplotlib
import nbformat
import pandas as pd
import pytest
from matplotlib.text import Text
from nbclient import NotebookClient
from support.samples import AWKWARD, models, run

import pepe_nb as pn
from pepe_nb.reports import fonts

KINDS = ["models", "heatmap", "assertions", "cost", "latency", "pass_k", "history"]
NAMES = [*AWKWARD, *(f"openrouter:vendor/{'very-long-' * 9}v{n}" for n in range(4))]


def words(chart):
    return [text.get_text() for text in chart.findobj(Text) if text.get_text()]


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # those are earlier tests' garbage
@pytest.mark.parametrize("kind", KINDS)
def test_twelve_awkward_names_are_all_there_inside_the_figure_and_apart(kind):
    settings = matplotlib.rcParams.copy()
    chart = pn.plot(models(**dict.fromkeys(NAMES, "PF PP")), kind)
    chart.savefig(io.BytesIO(), format="png")
    axes = chart.axes[0]
    names = axes.get_legend().get_texts() if axes.get_legend() else axes.get_yticklabels()
    assert len({name.get_text() for name in names}) == 12
    assert {"$5 and $10", r"$\frac{$", AWKWARD[5]} <= {name.get_text() for name in names}
    assert names[-1].get_text().endswith("v3")
    boxes = [name.get_window_extent() for name in names]
    assert all(chart.bbox.contains(*box.min) and chart.bbox.contains(*box.max) for box in boxes)
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert matplotlib.rcParams.copy() == settings


def test_the_marks_are_the_summarys_figures():
    results = models(a="P F F F", b="P P P F")
    axes = pn.plot(results).axes[0]
    assert list(axes.lines[0].get_xdata()) == [0.75, 0.25]
    best = pn.summary(results).iloc[1]
    assert axes.collections[0].get_segments()[0][:, 0].tolist() == [best.ci_low, best.ci_high]


def test_history_is_in_order_of_time():
    results = pd.concat([run("P P", run_id="later", at=2e9), run("P F", run_id="sooner", at=1e9)])
    assert list(pn.plot(results, "history").axes[0].lines[0].get_ydata()) == [0.5, 1]


def test_marks_follow_any_column_and_any_metric():
    results = pd.concat([run("P F", variant="v1"), run("P P", variant="v2")])
    results = results.assign(topic=list("xyxy"), seconds=[1, 3, 5, 7])
    assert list(pn.plot(results).axes[0].lines[0].get_xdata()) == [1, 0.5]
    chart = pn.plot(results, by="topic", metric="seconds", width=4)
    assert list(chart.axes[0].lines[0].get_xdata()) == [3, 5]
    assert "Mean seconds by topic" in words(chart)
    assert {"x", "y", "v1", "v2"} <= set(words(pn.plot(results, "heatmap", by="topic")))


def test_a_history_follows_an_agent_through_its_changes():
    results = pd.concat([run("P P"), run("P F", run_id="r2", agent_hash="y", at=2e9)])
    assert [list(line.get_ydata()) for line in pn.plot(results, "history").axes[0].lines] == [[1, 0.5]]


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
def test_japanese_is_drawn_with_an_installed_font():
    if not any(font.get_char_index(ord("語")) for _, font in fonts._installed()):
        pytest.skip("no Japanese font is installed")
    chart = pn.plot(run("P", model="日本語"), width=4)
    chart.savefig(io.BytesIO())  # matplotlib warns of each box
    assert len(chart.axes[0].get_yticklabels()[0].get_fontfamily()) == 2


def test_a_missing_font_is_said(monkeypatch):
    monkeypatch.setattr(fonts.font_manager, "findSystemFonts", list)
    with pytest.warns(pn.PepeWarning, match="No installed font has 予約"):
        pn.plot(run("P", model="予約"))


def test_errors_are_not_blamed_on_a_check():
    chart = pn.plot(run("F E E"), "assertions")
    assert [bar.get_width() for bar in chart.axes[0].patches] == [2, 1]
    assert {"(error or cancelled)", "tool_called"} <= set(words(chart))


def test_what_is_unknown_is_said_not_drawn_as_zero():
    assert any("No cost is known" in text for text in words(pn.plot(run("P", cost=None), "cost")))
    chart = pn.plot(pd.concat([run("P"), run("P", model="b", cost=None)]), "cost")
    assert len(chart.axes[0].lines) == 1
    assert any("1 model of unknown cost" in text for text in words(chart))
    assert "Nothing failed." in words(pn.plot(run("P"), "assertions"))


@pytest.mark.parametrize(
    ("results", "kind", "message"),
    [
        (run("P"), "heat", "Did you mean 'heatmap'"),
        (run(""), "models", "no results"),
        (run("P").drop(columns="run_id"), "history", "run_id"),
    ],
)
def test_refusals(results, kind, message):
    with pytest.raises(pn.PepeError, match=message):
        pn.plot(results, kind)


@pytest.mark.slow
def test_a_chart_shows_once_in_a_kernel_with_or_without_pyplot():
    table = "pd.DataFrame(dict(suite='s', case=[1, 2], model='m', passed=[True, False]))"
    cells = [
        f"import pandas as pd, pepe_nb as pn; results = {table}",
        "pn.plot(results)",
        "import matplotlib.pyplot as plt; plt.close(plt.figure())",
        "pn.plot(results)",
        "chart = pn.plot(results)",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook).execute()
    images = [sum("image/png" in out.get("data", {}) for out in cell.outputs) for cell in notebook.cells]
    assert images == [0, 1, 0, 1, 0]
