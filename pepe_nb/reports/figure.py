"""The look that the charts share. matplotlib's global settings and pyplot are left alone."""

import io
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from pepe_nb.analysis.display import INK
from pepe_nb.analysis.table import distinct
from pepe_nb.text import printable

WIDTH = 8.0
BLUE, ORANGE, MUTED, RULE = "#0072b2", "#d55e00", "#5b6675", "#e2e6eb"
# Names are data: "$5 and $10" is not maths.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
# Okabe and Ito's colours. Shapes and dashes differ too, so that nothing rests on colour alone.
_COLOURS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_MARKERS = "osD^vPX<>p*h"
_DASHES = ("-", "--", ":")


class Chart(Figure):
    """A figure that shows once in a notebook, as a cell's value, whether or not pyplot is in use."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        out = io.BytesIO()
        self.savefig(out, format="png", dpi=180)
        return out.getvalue(), {"width": round(self.get_figwidth() * 90)}


def new_chart(title: str, subtitle: str, height: float, width: float = WIDTH) -> tuple[Chart, Axes]:
    """A chart with a heading, and `height` inches under it."""
    total = height + 0.62
    chart = Chart(figsize=(width, total), facecolor="white")
    chart.set_layout_engine("constrained", rect=(0, 0, 0.99, height / total))
    left = 0.06 / width
    chart.text(left, 1 - 0.08 / total, title, va="top", size=12, weight="bold", color=INK, **LITERAL)
    chart.text(left, 1 - 0.34 / total, subtitle, va="top", size=9, color=MUTED, **LITERAL)
    axes = chart.add_subplot(facecolor="white", axisbelow=True)
    axes.spines[:].set_visible(False)
    axes.grid(False)
    axes.tick_params(which="both", length=0, labelsize=9, labelcolor=INK, pad=5)
    return chart, axes


def blank_chart(title: str, why: str) -> Chart:
    chart, axes = new_chart(title, why, 0.3)
    axes.set_axis_off()
    return chart


def rate_axis(axes: Axes, which: str) -> None:
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_ticks([0, 0.25, 0.5, 0.75, 1])
    axis.set_major_formatter(PercentFormatter(1, decimals=0))
    axis.grid(True, color=RULE, linewidth=0.8)
    (axes.set_xlim if which == "x" else axes.set_ylim)(-0.04, 1.04)


def name_rows(axes: Axes, names: Sequence[Any]) -> None:
    axes.set_yticks(range(len(names)), labels(names), **LITERAL)
    axes.set_ylim(len(names) - 0.5, -0.5)


def mark(index: int) -> dict[str, Any]:
    """The colour, shape and dash of the model at this position."""
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": _DASHES[index // len(_COLOURS) % len(_DASHES)],
    }


def legend_height(names: Sequence[Any]) -> float:
    """Inches for a plot with these names listed beside it."""
    return max(3.2, 0.5 + sum(0.09 + 0.14 * len(label.splitlines()) for label in labels(names)))


def add_legend(axes: Axes, handles: Sequence[Artist], names: Sequence[Any]) -> None:
    # The names go in afterwards, because matplotlib hides a label that starts with an underscore.
    blanks = ["model"] * len(names)
    legend = axes.legend(
        handles, blanks, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=8.5
    )
    for text, label in zip(legend.get_texts(), labels(names), strict=True):
        text.set(text=label, color=INK, **LITERAL)


def labels(names: Iterable[Any], width: int = 32, lines: int = 2) -> list[str]:
    """Names wrapped to fit. A very long one loses its middle, since versions differ at the end."""
    return distinct(_label(" ".join(printable(str(name)).split()), width, lines) for name in names)


def _label(name: str, width: int, lines: int) -> str:
    room = width * lines
    if len(name) > room:
        name = f"{name[: room // 2 - 1]}…{name[-(room // 2) :]}"
    wrapped = textwrap.wrap(name, width)
    if len(wrapped) > lines:
        wrapped = [name[start : start + width] for start in range(0, len(name), width)]
    return "\n".join(wrapped)
