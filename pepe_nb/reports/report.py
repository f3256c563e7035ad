"""One file that says what the results mean: HTML to forward, or Markdown for a pull request."""

import html
import io
import re
import warnings
from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup

from pepe_nb import limits
from pepe_nb.analysis import display
from pepe_nb.analysis.table import Row
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import write_atomically
from pepe_nb.reports.cells import as_json
from pepe_nb.reports.findings import Findings
from pepe_nb.text import NO_MATH, plural, printable, shorten, to_html

_FAILURES_BYTES = 8 * limits.MB  # keeps the whole page under 10 MB
_TEXT_WIDTHS = (4000, 1000, 300, 120, 60)
_COMMENT_BYTES = 60_000  # GitHub takes 65,536 characters
_MARKDOWN = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")


def report(
    results: pd.DataFrame, path: str | PathLike[str], baseline: str | pd.DataFrame | None = None
) -> Path:
    """Write a report that opens with the decision, then gives tables, charts and failures.

    Args:
        results: Any table with `suite`, `case`, `model` and `passed`.
        path: Ends in `.html` for one self-contained page, or `.md` for a pull request comment.
        baseline: The model to compare the others with (by default the first), or the results of an earlier
            run, to report what changed since.

    Returns:
        The file's path.
    """
    target = Path(path).expanduser()
    render = {".html": _page, ".htm": _page, ".md": _comment, ".markdown": _comment}.get(
        target.suffix.lower()
    )
    if render is None:
        raise PepeError(f"Can't write a report to {target}. End the name in .html or .md.")
    write_atomically(target, render(Findings(results, baseline)).encode())
    return target


def _page(findings: Findings) -> str:
    templates = _templates(lambda value: value if isinstance(value, Markup) else Markup(to_html(value)))
    macro = templates.get_template("failure.html").module.failed_case  # type: ignore[attr-defined]
    # Texts are cut shorter until every failure fits; only then are failures left out.
    entries = sum(len(case.failures) for case in findings.failed)
    for width in [w for w in _TEXT_WIDTHS[:-1] if w * entries < 2 * _FAILURES_BYTES] + [_TEXT_WIDTHS[-1]]:
        cards = list(_within_budget(macro(case, width) for case in findings.failed))
        if len(cards) == len(findings.failed):
            break
    return templates.get_template("report.html").render(
        vars(findings), charts=_charts(findings), cards=cards, no_math=NO_MATH
    )


def _within_budget(cards: Iterator[Markup]) -> Iterator[Markup]:
    size = 0
    for card in cards:
        if (size := size + len(card.encode())) > _FAILURES_BYTES:
            return
        yield card


def _charts(findings: Findings) -> list[Markup]:
    from matplotlib import rc_context

    from pepe_nb.reports.charts import CHARTS

    table, several = findings.table, len(findings.models) > 1
    useful = {
        "models": True,
        "assertions": table.loc[~table["passed"], "checks"].map(len).any(),
        "cost": several and table["cost"].max() > 0,
        "latency": several and table["seconds"].max() > 0,
        "pass_k": table.groupby(["model", "_case"]).size().groupby("model").min().max() > 1,
        "history": table["run_id"].notna().all() and table.groupby("model")["run_id"].nunique().max() > 1,
    }
    drawings = []
    # Text stays text in the SVG, so the browser's fonts cover the scripts that matplotlib's lack.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "pepe"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for kind in (kind for kind, wanted in useful.items() if wanted):
            chart, out = CHARTS[kind](table), io.StringIO()
            chart.savefig(out, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
            box, body = re.findall(r'<svg [^>]*(viewBox="[^"]*")[^>]*>(.*)', out.getvalue(), re.DOTALL)[0]
            title = to_html(chart.texts[0].get_text())
            drawings.append(Markup(f'<svg {box} role="img" aria-label="{title}">{body}'))
    return drawings


def _comment(findings: Findings) -> str:
    template = _templates(_markdown).get_template("report.md")
    for most in (20, 10, 3, 1):
        if len((text := template.render(vars(findings), most=most)).encode()) <= _COMMENT_BYTES:
            break
    return text


def _markdown(value: Any) -> str:
    """One line of inert text: no markup, maths, table cell or mention."""
    if isinstance(value, Markup):
        return value
    line = html.escape(shorten(printable(str(value)), 600), quote=False)
    return _MARKDOWN.sub(r"\\\g<0>", line).replace("@", "@&#8203;")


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
    templates.filters |= {
        "percent": display.percent,
        "points": display.points,
        "dollars": display.dollars,
        "duration": display.duration,
        "p_value": display.p_value,
        "count": display.count,
        "colour": display.rate_colour,
        "plural": plural,
        "shorten": shorten,
        "cut": _cut,
        "calls": _calls,
    }
    return templates


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width + 20 else f"{text[:width]}… [{len(text) - width:,} more]"


def _calls(row: Row) -> str:
    """A row's tool calls, one to a line, with their arguments if the table has them."""
    if not row["calls"]:
        return "\n".join(map(str, row["tools"]))
    return "\n".join(
        f"{call['name']} {shorten(as_json(call['args']), 300) if call.get('args') else ''}".strip()
        + ("" if call.get("status") in (None, "ok") else f" ({call['status']})")
        for call in row["calls"]
    )
