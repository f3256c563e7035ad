"""How fast, and in how much memory, the TraceBrowser and `ws.traces()` handle a large store.

python benchmarks/browsing.py [number of traces]

Times are the kernel's side of each action, the median of five, beside a plain SQLite read of the same rows.
"""

import multiprocessing
import random
import resource
import sqlite3
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from itertools import cycle
from pathlib import Path

import ipywidgets as w

import pepe_nb as pn
from pepe_nb.home import Home
from pepe_nb.traces.step import Step

TOOLS = ["read_file", "find_order", "refund", "web_search", "list_dir"]
WORDS = [
    "order", "refund", "price", "plan", "invoice", "ship", "the", "a", "of", "for", "when", "where", "is",
    "my", "your", "days", "week", "account", "team",
]  # fmt: skip
MEGABYTES = 600


def traffic(count: int) -> Iterator[pn.Trace]:
    """Prompts of about 100 characters and replies of about 400; a third of the replies are not ASCII."""
    rng, start = random.Random(0), datetime(2026, 1, 1, tzinfo=UTC)
    for number in range(count):
        calls = [Step("tool", name, "result " * 40, {"n": number}) for name in rng.sample(TOOLS, number % 3)]
        yield pn.Trace(
            id=f"{rng.getrandbits(64):016x}",
            at=start + timedelta(minutes=number),
            agent=f"agent-{number % 7}",
            source=("web", "api", "telegram")[number % 3],
            session=f"s{number // 4}",
            prompt=f"{' '.join(rng.choices(WORDS, k=18))} #{number}?",
            reply=" ".join(rng.choices(WORDS, k=80)) + (" — até já" if number % 3 == 0 else ""),
            steps=calls,
            error="timed out" if number % 20 == 0 else None,
        )


def fill(folder: str, count: int) -> None:
    for _ in Home(folder).keep(traffic(count)):
        pass


def median_seconds(act: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        act()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def parts(widget: w.Widget) -> Iterator[w.Widget]:
    yield widget
    for child in getattr(widget, "children", ()):
        yield from parts(child)


def measure(folder: str, count: int) -> bool:
    ws = pn.Workspace(folder)
    browser = pn.TraceBrowser(ws)
    controls = {getattr(part, "description", ""): part for part in parts(browser)}
    search = next(part for part in parts(browser) if isinstance(part, w.Text))

    def setting(control: w.Widget, *values: object) -> float:
        first, turns = control.value, cycle(values)
        seconds = median_seconds(lambda: setattr(control, "value", next(turns)))
        control.value = first
        return seconds

    def plain_read() -> None:
        with closing(sqlite3.connect(Path(folder, "pepe_nb", "store.db"))) as db:
            db.execute("SELECT * FROM traces").fetchall()

    widgets = len(w.widgets.widget._instances)
    timings = [
        ("first page", 1.0, median_seconds(lambda: pn.TraceBrowser(ws).close())),
        ("page flip", 0.3, median_seconds(controls["Next ›"].click)),
        ("filter by agent", 0.3, setting(controls["Agent"], "agent-1", "agent-2")),
        ("filter by tool", 0.3, setting(controls["Tool"], "refund", "list_dir")),
        ("filter by outcome", 0.3, setting(controls["Outcome"], "error", "ok")),
        ("filter by date", 0.3, setting(controls["To"], date(2026, 1, 9), date(2026, 2, 9))),
        ("not yet promoted", 0.3, setting(controls["Not yet promoted"], True, False)),
        ("search, common", 1.0, setting(search, "REFUND", "invoice")),
        ("search, one match", 1.0, setting(search, "#17?", "#18?")),
        ("search, not ASCII", 1.0, setting(search, "ATÉ JÁ", "größe")),
    ]
    search.value = "refund refund refund"
    timings.append(("page flip in a search", 0.3, median_seconds(controls["Next ›"].click)))
    grown = len(w.widgets.widget._instances) - widgets
    timings.append(("ws.traces()", 3.0, median_seconds(ws.traces)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    plain = median_seconds(plain_read)

    print(f"{count:,} traces; a plain SQLite read of them all takes {plain:.2f} s")
    for name, target, seconds in timings:
        print(f"  {name:<22} {seconds:6.3f} s  {seconds / plain:5.2f} × that read   target {target:g} s")
    print(f"  peak memory {peak:.0f} MB (target {MEGABYTES}); {grown} more widgets than at the start")
    return all(seconds < target for _, target, seconds in timings) and peak < MEGABYTES and not grown


def main() -> int:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    with tempfile.TemporaryDirectory() as folder:
        # Another process fills the store, so that the peak memory is the browser's own.
        filler = multiprocessing.Process(target=fill, args=(folder, count))
        filler.start()
        filler.join()
        return 0 if measure(folder, count) else 1


if __name__ == "__main__":
    sys.exit(main())
