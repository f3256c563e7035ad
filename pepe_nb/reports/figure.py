"""The look that the charts share. matplotlib's global settings and pyplot are left alone."""

import io
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter
from rich.cells import cell_len

from pepe_nb.analysis.display import INK
from pepe_nb.analysis.table import distinct
from pepe_nb.text import printable

PHONE_WIDTH = 3.9  # inches: on a 390 px screen, 9 pt text is still 11 px
_ROW = 0.38  # inches, enough for a name on two lines
MOST_ROWS = 30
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


def is_narrow(width: float) -> bool:
    return width < 6


def new_chart(title: str, subtitle: str, height: float, width: float) -> tuple[Chart, Axes]:
    """A chart with a heading, and `height` inches under it."""
    title = _label(printable(title), int(width * 9), 2)
    subtitle = textwrap.fill(printable(subtitle), int(width * 14.5))
    head = 0.34 + 0.2 * title.count("\n")
    total = height + head + 0.28 + 0.15 * subtitle.count("\n")
    chart = Chart(figsize=(width, total), facecolor="white")
    chart.set_layout_engine("constrained", rect=(0, 0, 0.99, height / total))
    left = 0.06 / width
    chart.text(left, 1 - 0.08 / total, title, va="top", size=12, weight="bold", color=INK, **LITERAL)
    chart.text(left, 1 - head / total, subtitle, va="top", size=9, color=MUTED, **LITERAL)
    axes = chart.add_subplot(facecolor="white", axisbelow=True)
    axes.spines[:].set_visible(False)
    axes.grid(False)
    axes.tick_params(which="both", length=0, labelsize=9, labelcolor=INK, pad=5)
    return chart, axes


def row_chart(
    title: str,
    subtitle: str,
    names: Sequence[Any],
    width: float,
    notes: Iterable[str] = (),
    room: float = 0.4,
) -> tuple[Chart, Axes]:
    """A chart with a row for each name, a figure or two at its right, and `room` inches for the axis."""
    shown = labels(names, 19, 3) if is_narrow(width) else labels(names)
    lines = max((label.count("\n") + 1 for label in shown), default=1)
    chart, axes = new_chart(title, subtitle, room + len(names) * max(_ROW, 0.08 + 0.15 * lines), width)
    axes.set_yticks(range(len(names)), shown, **LITERAL)
    axes.set_ylim(len(names) - 0.5, -0.5)
    beside = axes.get_yaxis_transform()
    for place, note in enumerate(notes):
        axes.text(1.02, place, note, transform=beside, va="center", size=9, color=INK, **LITERAL)
    return chart, axes


def only(total: int, which: str = "first", most: int = MOST_ROWS) -> str:
    """The end of a subtitle, where there are more rows than are drawn."""
    shown = f"first {most}" if which == "first" else f"{most} {which}"
    return f" The {shown} of {total:,}." if total > most else ""


def joined(parts: Iterable[str], width: float) -> str:
    """The parts of a row's note."""
    return ("\n" if is_narrow(width) else ", ").join(filter(None, parts))


def blank_chart(title: str, why: str, width: float) -> Chart:
    chart, axes = new_chart(title, why, 0.3, width)
    axes.set_axis_off()
    return chart


def rate_axis(axes: Axes, which: str) -> None:
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_ticks([0, 0.5, 1] if which == "x" and is_narrow(_width(axes)) else [0, 0.25, 0.5, 0.75, 1])
    axis.set_major_formatter(PercentFormatter(1, decimals=0))
    axis.grid(True, color=RULE, linewidth=0.8)
    (axes.set_xlim if which == "x" else axes.set_ylim)(-0.04, 1.04)


def plain_axis(axes: Axes, which: str, write: Callable[[float], str]) -> None:
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_major_locator(MaxNLocator(most_ticks(axes), steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: write(round(value, 12))))
    axis.grid(True, color=RULE, linewidth=0.8)


def amount_axis(axes: Axes, low: float, high: float, write: Callable[[float], str], label: str) -> None:
    """Scale the x axis for amounts from low to high, by powers of ten if they are far apart."""
    is_log = 0 < low < high / 30
    axes.set_xscale("log" if is_log else "linear")
    plain_axis(axes, "x", write)
    if is_log:
        steps = (1, 3) if high < low * 10 ** (most_ticks(axes) / 2 + 0.5) else (1,)
        axes.xaxis.set(major_locator=LogLocator(subs=steps, numticks=8), minor_locator=NullLocator())
        label += " (log scale)"
    else:
        axes.set_xlim(-0.03 * (high or 1), 1.1 * (high or 1))
    axes.set_xlabel(label.strip(), size=9, color=MUTED)


def most_ticks(axes: Axes) -> int:
    return 3 if is_narrow(_width(axes)) else 5


def mark(index: int) -> dict[str, Any]:
    """The colour, shape and dash of the series at this position."""
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": _DASHES[index // len(_COLOURS) % len(_DASHES)],
    }


def legend_height(names: Sequence[Any], width: float) -> float:
    """Inches for a plot with these names listed beside it, or under it where it is narrow."""
    listed = sum(0.07 + 0.15 * len(label.splitlines()) for label in labels(names))
    return 2.4 + listed if is_narrow(width) else max(3.2, 0.5 + listed)


def add_legend(axes: Axes, handles: Sequence[Artist], names: Sequence[Any]) -> None:
    # The names go in afterwards, because matplotlib hides a label that starts with an underscore.
    style: dict[str, Any] = {
        "handles": handles,
        "labels": ["name"] * len(names),
        "frameon": False,
        "fontsize": 9,
    }
    if is_narrow(_width(axes)):
        legend = axes.figure.legend(loc="outside lower left", **style)
    else:
        legend = axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), **style)
    for text, label in zip(legend.get_texts(), labels(names), strict=True):
        text.set(text=label, color=INK, **LITERAL)


def labels(names: Iterable[Any], width: int = 32, lines: int = 2) -> list[str]:
    """Names wrapped to fit. A very long one loses its middle, since versions differ at the end."""
    return distinct(_label(" ".join(printable(str(name)).split()), width, lines) for name in names)


def _width(axes: Axes) -> float:
    return float(axes.figure.bbox.width / axes.figure.dpi)


def _label(name: str, width: int, lines: int) -> str:
    if cell_len(name) > len(name):  # Japanese and Chinese characters are twice as wide
        width = max(2, width * len(name) // cell_len(name))
    room = width * lines
    if len(name) > room:
        name = f"{name[: room // 2 - 1]}…{name[-(room // 2) :]}"
    wrapped = textwrap.wrap(name, width)
    if len(wrapped) > 1:  # names such as vendor/model and get_user_details read best broken at their joints
        jointed = textwrap.wrap(re.sub(r"(?<=[/:_])(?=\w)", "\v", name), width, replace_whitespace=False)
        wrapped = min([line.replace("\v", "") for line in jointed], wrapped, key=len)
    if len(wrapped) > lines:
        wrapped = [name[start : start + width] for start in range(0, len(name), width)]
    return "\n".join(wrapped)
