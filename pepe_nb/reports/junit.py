"""Results as JUnit XML, which CI systems show as tests."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

import pandas as pd

from pepe_nb.analysis.diff import why_not
from pepe_nb.analysis.table import UNANSWERED, Row, detailed, distinct, rows_of
from pepe_nb.errors import PepeError
from pepe_nb.text import printable, shorten


def to_junit(results: pd.DataFrame) -> bytes:
    """A test per attempt. A cancelled one is an error, since CI shows a skipped test as green."""
    table = detailed(results)
    if table.empty:
        raise PepeError("There are no results, and CI would show an empty JUnit file as a pass.")
    repeated = table["repeat"].nunique() > 1
    root = Element("testsuites", _totals(rows_of(table)), name="pepe-nb")
    for suite, part in table.groupby("suite", sort=False):
        rows = rows_of(part)
        parent = SubElement(root, "testsuite", _totals(rows), name=printable(str(suite)))
        for name, row in zip(distinct(_name(row, repeated) for row in rows), rows, strict=True):
            test = SubElement(parent, "testcase", classname=parent.attrib["name"], name=name)
            test.set("time", f"{row['seconds'] or 0:.3f}")
            if not row["passed"]:
                reason, tag = printable(why_not(row)), "error" if row["status"] in UNANSWERED else "failure"
                SubElement(test, tag, message=shorten(reason, 500), type=row["status"]).text = reason
                SubElement(test, "system-out").text = printable(_turn(row))
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _name(row: Row, repeated: bool) -> str:
    repeat = f", repeat {row['repeat']}" if repeated else ""
    return printable(f"{row['case']} [{row['model']}{repeat}]")


def _turn(row: Row) -> str:
    parts = {"prompt": row["prompt"], "tools": ", ".join(map(str, row["tools"])), "reply": row["reply"]}
    return "\n".join(f"{label}: {text}" for label, text in parts.items() if text)


def _totals(rows: list[Row]) -> dict[str, str]:
    return {
        "tests": str(len(rows)),
        "failures": str(sum(row["status"] == "failed" for row in rows)),
        "errors": str(sum(row["status"] in UNANSWERED for row in rows)),
        "skipped": "0",
        "time": f"{sum(row['seconds'] or 0 for row in rows):.3f}",
    }
