"""Results as JUnit XML, which CI systems show as tests."""

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import pandas as pd

from pepe_nb.analysis.diff import agent_of, why_not
from pepe_nb.analysis.table import UNANSWERED, Row, detailed, distinct, rows_of, without_keys
from pepe_nb.errors import PepeError
from pepe_nb.reports.transcript import calls_of, lines_of
from pepe_nb.text import printable, shorten


def to_junit(results: pd.DataFrame) -> bytes:
    """A test per attempt. A cancelled or diverged one is an error of that type: CI shows a skip as green."""
    table = without_keys(detailed(results))
    if table.empty:
        raise PepeError("There are no results, and CI would show an empty JUnit file as a pass.")
    if (table["status"] == "skipped").all():
        raise PepeError("Every case was skipped, and CI would show that JUnit file as a pass.")
    repeated = table["repeat"].nunique() > 1
    root = Element("testsuites", _totals(rows_of(table)), name="pepe-nb")
    for suite, part in table.groupby("suite", sort=False):
        rows = rows_of(part)
        parent = SubElement(root, "testsuite", _totals(rows), name=printable(str(suite)))
        for name, row in zip(distinct(_name(row, repeated) for row in rows), rows, strict=True):
            test = SubElement(parent, "testcase", classname=parent.attrib["name"], name=name)
            test.set("time", f"{row['seconds'] or 0:.3f}")
            if tag := _tag(row):
                reason, kind = printable(why_not(row)), row["status"]
                if tag == "skipped" and kind == "failed":
                    reason, kind = f"known failure: {reason}", "known_failure"
                SubElement(test, tag, message=shorten(reason, 500), type=kind).text = reason
                SubElement(test, "system-out").text = printable(_turn(row))
            elif row["known_failure"]:
                SubElement(test, "system-out").text = "This known failure now passes. Remove the mark."
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _tag(row: Row) -> str | None:
    """The element that says how an attempt ended; None for a pass."""
    if row["passed"] or row["status"] in UNANSWERED:
        return None if row["passed"] else "error"
    if row["status"] == "skipped" or row["known_failure"]:  # as pytest writes an expected failure
        return "skipped"
    return "flakyFailure" if row["flaky"] else "failure"  # Surefire's name for a failure that then passed


def _name(row: Row, repeated: bool) -> str:
    repeat = f", repeat {row['repeat']}" if repeated else ""
    return printable(f"{row['case']} [{agent_of(row)}{repeat}]")


def _turn(row: Row) -> str:
    turn = [("prompt", row["prompt"]), ("tools", calls_of(row).replace("\n", ", ")), ("reply", row["reply"])]
    return "\n".join(f"{label}: {text}" for label, text in list(lines_of(row)) or turn if text)


def _totals(rows: list[Row]) -> dict[str, str]:
    tags = Counter(map(_tag, rows))
    return {
        "tests": str(len(rows)),
        "failures": str(tags["failure"]),
        "errors": str(tags["error"]),
        "skipped": str(tags["skipped"]),
        "time": f"{sum(row['seconds'] or 0 for row in rows):.3f}",
    }
