"""`ws.coverage()` and `ws.audit()`, as the widgets show them."""

from collections.abc import Callable
from warnings import catch_warnings, simplefilter

from pandas import DataFrame

from pepe_nb.analysis.display import percent
from pepe_nb.errors import PepeWarning
from pepe_nb.text import plural, shorten, to_html
from pepe_nb.widgets.markup import Note, empty_state, tag

_GROUPS = 50


def with_notes(make: Callable[[], DataFrame]) -> tuple[DataFrame, list[Note]]:
    """A frame and its warnings, which Jupyter would not show from inside a click."""
    with catch_warnings(record=True) as caught:
        simplefilter("always", PepeWarning)
        frame = make()
    return frame, [("warn", str(item.message)) for item in caught if item.category is PepeWarning]


def coverage_html(coverage: DataFrame) -> str:
    groups = coverage.astype(object).where(coverage.notna(), None).to_dict("records")
    if not groups:
        return empty_state("No real traffic yet", "Coverage compares your suites with the traces here.")
    covered = sum(group["traces"] for group in groups if group["cases"]) / coverage["traces"].sum()
    gaps = sum(not group["cases"] for group in groups)
    summary = f"{percent(covered)} of traffic is in a group that has a case."
    if gaps:
        summary += f" {plural(gaps, 'group')} with none: see Suggested."
    if len(groups) > _GROUPS:
        summary += f" These are the busiest {_GROUPS}; ws.coverage() has all {len(groups):,}."
    header = ("Agent", "Tools used", "Share of traffic", "Cases", "Such as")
    lines = ["".join(f"<th>{name}</th>" for name in header)]
    for group in groups[:_GROUPS]:
        bar = f'<span class="pn-share"><i style="width:{100 * group["share"]:.1f}%"></i></span>'
        lines.append(
            tag("", (group["agent"] or "–").removeprefix("default/"), "td")
            + tag("pn-mono", shorten(", ".join(group["tools"]), 120) or "none", "td")
            + f'<td class="pn-nowrap">{bar}{to_html(percent(group["share"]))} '
            + tag("pn-muted", f"({group['traces']:,})", "span")
            + "</td>"
            + tag(*(("pn-good", f"✓ {group['cases']:,}") if group["cases"] else ("pn-bad", "✗ none")), "td")
            + tag("pn-muted", shorten(group["example"] or "", 80), "td")
        )
    table = "".join(f"<tr>{line}</tr>" for line in lines)
    return f'{tag("pn-lead", summary)}<table class="pn-table">{table}</table>'


def findings_by_case(audit: DataFrame) -> dict[str, list[Note]]:
    found: dict[str, list[Note]] = {}
    for row in audit.to_dict("records"):
        found.setdefault(row["case_id"], []).append(("warn", row["detail"]))
    return found
