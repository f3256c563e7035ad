"""Changes and topics as a page to forward."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from pepe_nb.analysis import display
from pepe_nb.analysis.table import rows_of
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import write_atomically
from pepe_nb.reports import overviews
from pepe_nb.reports.changes import NEEDS_A_LOOK, headline, movement, sides, subject
from pepe_nb.reports.figure import PHONE_WIDTH
from pepe_nb.reports.report import as_svg, html_templates
from pepe_nb.text import plural


def write_page(
    path: str | PathLike[str],
    *,
    changes: pd.DataFrame | None = None,
    topics: pd.DataFrame | None = None,
    requests: Mapping[str, str],
) -> Path:
    """One self-contained page.

    Args:
        requests: What each example conversation asked, by its id.
    """
    target = Path(path).expanduser()
    if target.suffix.lower() not in (".html", ".htm"):
        raise PepeError(f"Can't write a page to {target}. End the name in .html.")
    rows, listed = (None if frame is None else rows_of(frame) for frame in (changes, topics))
    drawn = [(overviews.changes, changes), (overviews.topics, topics)]
    page = (
        html_templates()
        .get_template("changes.html")
        .render(
            changes=rows,
            topics=listed,
            headline=headline(rows) if rows is not None else _covered(listed or []),
            needs_a_look=any(row["verdict"] in NEEDS_A_LOOK for row in rows or []),
            sides=sides(rows or []),
            charts=[
                as_svg(draw(frame, PHONE_WIDTH)) for draw, frame in drawn if frame is not None and len(frame)
            ],
            requests=requests,
            subject=subject,
            movement=movement,
        )
    )
    write_atomically(target, page.encode())
    return target


def _covered(topics: list[dict[str, Any]]) -> str:
    if not topics:
        return "There are no topics."
    bare = [row for row in topics if not row["cases"]]
    share = display.percent(sum(row["share"] for row in bare))
    return (
        f"Of {plural(len(topics), 'topic')}, no case covers {len(bare):,}, with {share} of the conversations."
    )
