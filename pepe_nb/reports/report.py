"""One file that says what the results mean: HTML to forward, or Markdown for a pull request."""

import html
import io
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import pandas as pd
from markupsafe import Markup

from pepe_nb import limits
from pepe_nb.analysis import agents, display
from pepe_nb.analysis.metrics import Metric
from pepe_nb.analysis.table import By
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import write_atomically
from pepe_nb.reports import transcript
from pepe_nb.reports.findings import Findings
from pepe_nb.reports.prompts import Line
from pepe_nb.text import NO_MATH, plural, printable, shorten, to_html

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FAILURES_BYTES = 8 * limits.MB  # keeps the whole page under 10 MB
_OPEN_CASES = 3  # so few failures are shown unfolded
_TEXT_WIDTHS = (4000, 1000, 300, 120, 60)
_COMMENT_BYTES = 60_000  # GitHub takes 65,536 characters
_MARKDOWN = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")


def report(
    results: pd.DataFrame,
    path: str | PathLike[str],
    baseline: str | Sequence[str] | pd.DataFrame | None = None,
    by: By = None,
    metric: str | None = None,
    margin: float | None = None,
) -> Path:
    """Write a report that opens with the decision and the cases that it turns on, then tables and charts.

    Args:
        results: Any table with `suite`, `case`, `model` and `passed`.
        path: Ends in `.html` for one self-contained page, or `.md` for a pull request comment.
        baseline: The model or variant to compare the others with (by default the first), or the results of
            an earlier run, to report what changed since.
        by: The column or columns that name what is compared, as in `compare`. One that sorts the cases,
            such as a topic, gets a table of pass rates in place of the suites'.
        metric: Compare on a check's score, `seconds`, `cost` or a token count, in place of the pass rate.
        margin: The largest loss that you would accept. A rival within it is `as good`, and the headline
            gives its saving in cost and time.

    Returns:
        The file's path.
    """
    target = Path(path).expanduser()
    render = {".html": _page, ".htm": _page, ".md": _comment, ".markdown": _comment}.get(
        target.suffix.lower()
    )
    if render is None:
        raise PepeError(f"Can't write a report to {target}. End the name in .html or .md.")
    write_atomically(target, render(Findings(results, baseline, by, Metric(metric), margin)).encode())
    return target


def _page(findings: Findings) -> str:
    templates = html_templates()
    macro = templates.get_template("failure.html").module.case_card  # type: ignore[attr-defined]
    cards = [card for group in (*findings.first, *findings.rest) for card in group.cards]
    few = len(cards) <= _OPEN_CASES
    # Texts are cut shorter until every case fits; only then are the last ones left out.
    entries = sum(len(card.failures) for card in cards)
    for width in [w for w in _TEXT_WIDTHS[:-1] if w * entries < 2 * _FAILURES_BYTES] + [_TEXT_WIDTHS[-1]]:
        drawn = list(_within_budget(macro(card, findings.names, width, few) for card in cards))
        if len(drawn) == len(cards):
            break
    return templates.get_template("report.html").render(
        vars(findings),
        charts=_charts(findings),
        drawn={card.row["_case"]: markup for card, markup in zip(cards, drawn, strict=False)},
        card_count=len(cards),
        few=few,
    )


def _within_budget(cards: Iterator[Markup]) -> Iterator[Markup]:
    size = 0
    for card in cards:
        if (size := size + len(card.encode())) > _FAILURES_BYTES:
            return
        yield card


def _charts(findings: Findings) -> list[Markup]:
    from pepe_nb.reports.charts import CHARTS, View
    from pepe_nb.reports.figure import PHONE_WIDTH

    table, several = findings.table[findings.table["status"] != "skipped"], len(findings.names) > 1
    if table.empty:
        return []
    view = View(table, findings.columns, findings.metric, PHONE_WIDTH)
    runs = table.groupby(["_variant", "model"], observed=True)["run_id"].nunique()
    useful = {
        "models": True,
        "assertions": table.loc[~table["passed"], "checks"].map(len).any(),
        "cost": several and table["cost"].max() > 0 and findings.metric.name != "cost",
        "latency": several and table["seconds"].max() > 0 and findings.metric.name != "seconds",
        "pass_k": table.groupby(["_who", "_case"]).size().groupby("_who").min().max() > 1,
        "history": table["run_id"].notna().all() and runs.max() > 1,
    }
    return [as_svg(CHARTS[kind](view)) for kind, wanted in useful.items() if wanted]


def as_svg(chart: "Figure") -> Markup:
    from matplotlib import rc_context

    out = io.StringIO()
    # Text stays text in the SVG, so the browser's fonts cover the scripts that matplotlib's lack.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "pepe"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        chart.savefig(out, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    box, body = re.findall(r'<svg [^>]*(viewBox="[^"]*")[^>]*>(.*)', out.getvalue(), re.DOTALL)[0]
    title = to_html(" ".join(chart.texts[0].get_text().split()))
    return Markup(f'<svg {box} role="img" aria-label="{title}">{body}')


def html_templates() -> jinja2.Environment:
    return _templates(_html)


def _comment(findings: Findings) -> str:
    template = _templates(_markdown).get_template("report.md")
    for most in (20, 10, 5, 3, 1):
        if len((text := template.render(vars(findings), most=most)).encode()) <= _COMMENT_BYTES:
            break
    return text


def _html(value: Any) -> str:
    return value if isinstance(value, Markup) else Markup(to_html(value))


def _markdown(value: Any) -> str:
    """One line of inert text: no markup, maths, table cell or mention."""
    if isinstance(value, Markup):
        return value
    line = html.escape(shorten(printable(str(value)), 600), quote=False)
    return _MARKDOWN.sub(r"\\\g<0>", line).replace("@", "@&#8203;")


def _in_html(text: str) -> Markup:
    """Text for a line of HTML within Markdown, where a backslash escapes nothing."""
    return Markup(to_html(shorten(text, 600)).replace("@", "@&#8203;").replace("$", "$&#8203;"))


def _bolded(text: str) -> Markup:
    """Text with Markdown's bold applied, which is most of what makes an agent's messages hard to read raw."""
    return Markup(re.sub(r"\*\*(?=\S)([^*\n]+)\*\*", r"<strong>\1</strong>", to_html(text)))


def _fenced_diff(lines: list[Line]) -> Markup:
    text = "\n".join(
        f"{sign} {_cut(printable(''.join(part for part, _ in parts)), 1000)}" for sign, parts in lines
    )
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return Markup(f"{fence}diff\n{text}\n{fence}")


@cache
def _templates(escape: Callable[[Any], str]) -> jinja2.Environment:
    """Every value that a template prints passes through `escape`."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("pepe_nb.reports"),
        autoescape=jinja2.select_autoescape(["html"]),
        finalize=escape,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.globals["no_math"] = NO_MATH
    templates.filters |= {
        "percent": display.percent,
        "dollars": display.dollars,
        "duration": display.duration,
        "p_value": display.p_value,
        "count": display.count,
        "colour": display.rate_colour,
        "plural": plural,
        "shorten": shorten,
        "cut": _cut,
        "label": lambda key: agents.label(key if isinstance(key, tuple) else [key]),
        "call_line": transcript.call_line,
        "telling_calls": transcript.telling_calls,
        "bolded": _bolded,
        "lines_of": transcript.lines_of,
        "in_html": _in_html,
        "fenced_diff": _fenced_diff,
    }
    return templates


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width + 20 else f"{text[:width]}… [{len(text) - width:,} more]"
