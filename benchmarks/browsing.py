"""How fast, and in how much memory, a store of a million traces is listed, filtered and searched.

    python benchmarks/browsing.py [--traces 1000000] [--home FOLDER]

Each time is the median of three, beside a plain SQLite pass over every prompt and reply. The targets are
0.3 s for a page, 3 s for coverage, and 600 MB. With --home the store is kept, and used again next time.
"""

import argparse
import multiprocessing
import random
import resource
import sqlite3
import statistics
import sys
import tempfile
import time
from collections import deque
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import accumulate
from pathlib import Path

import pepe_nb as pn
from pepe_nb.home import Home
from pepe_nb.store.filters import TraceFilter
from pepe_nb.store.sql import chunks
from pepe_nb.traces.label import SourceVerdict
from pepe_nb.traces.step import Step

PAGE_SECONDS, COVERAGE_SECONDS, MEGABYTES, PAGE = 0.3, 3.0, 600, 20
TOOLS = [
    "read_file",
    "find_order",
    "refund",
    "web_search",
    "list_dir",
    "cancel_order",
    "get_user",
    "send_email",
]
WORDS = ["the", "order", "your", "is", "invoice", *(f"word{number}" for number in range(20_000))]
FILTERS = {
    "first page": {},
    "agent": {"agent": "agent-1"},
    "tool": {"tool": "refund"},
    "a tool that none called": {"tool": "nothing"},
    "outcome": {"outcome": "error"},
    "date": {"until": "2026-01-09"},
    "label": {"label": "bad"},
    "meta": {"meta": {"topic": "topic-3"}},
    "a word in one trace": {"find": "ticket17"},
    "a word in 3%": {"find": "word250"},
    "two words in half": {"find": "word0 word1"},
    "a word in all": {"find": "the"},
    "words with accents": {"find": "ATE JÁ"},
}


def traffic(count):
    """Conversations of four turns. Prompts have 18 words and replies 60, by Zipf's law."""
    rng, start = random.Random(0), datetime(2026, 1, 1, tzinfo=UTC)
    text = rng.choices(
        WORDS, cum_weights=list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1))), k=10**6
    )

    def words(many):
        first = rng.randrange(len(text) - many)
        return " ".join(text[first : first + many])

    for number in range(count):
        session = number // 4
        yield pn.Trace(
            id=f"{rng.getrandbits(64):016x}",
            at=start + timedelta(minutes=number),
            agent=f"agent-{session % 7}",
            source=("web", "api", "telegram")[session % 3],
            session=f"s{session}",
            prompt=f"{words(18)} ticket{number}?",
            reply=words(60) + (" — até já" if number % 3 == 0 else ""),
            steps=[Step("tool", name, words(30), {"n": number}) for name in rng.sample(TOOLS, number % 3)],
            error="timed out" if number % 20 == 0 else None,
            meta={"topic": f"topic-{session % 10}"},
            verdict=SourceVerdict(label="bad") if number % 50 == 0 else None,
        )


def fill(folder, count):
    deque(Home(folder).traces.import_writer().store(chunks(traffic(count), 100)), maxlen=0)


def seconds(act, times=3):
    taken = []
    for _ in range(times):
        start = clock()
        act()
        taken.append(clock() - start)
    return statistics.median(taken)


clock = time.perf_counter


def measure(folder):
    ws, store = pn.Workspace(folder), Home(folder).traces

    def plain_pass():
        with closing(sqlite3.connect(Path(folder, "pepe_nb", "store.db"))) as db:
            db.execute("SELECT sum(length(prompt) + length(reply)) FROM contents").fetchone()

    ws.traces(limit=1)  # loads pandas
    plain = seconds(plain_pass)
    print(f"{store.count(TraceFilter()):,} traces; a plain SQLite pass over their text takes {plain:.2f} s")
    for name, first_use in (("words", {"find": "the"}), ("meta", {"meta": {"topic": ""}})):
        print(f"  indexing {name}, once: {seconds(partial(ws.traces, limit=1, **first_use), 1):.1f} s")

    print(f"  {'seconds for':<26}{'traces':>8}{'count':>8}{'conversations':>15}{'count':>8}")
    slowest = 0
    for name, given in FILTERS.items():
        where = TraceFilter(**given)
        pages = [seconds(partial(listing, limit=PAGE, **given)) for listing in (ws.traces, ws.conversations)]
        counts = [seconds(partial(count, where)) for count in (store.count, store.conversation_count)]
        print(f"  {name:<26}{pages[0]:8.3f}{counts[0]:8.3f}{pages[1]:15.3f}{counts[1]:8.3f}")
        slowest = max(slowest, *pages)
    browser = seconds(lambda: pn.TraceBrowser(ws).close())
    coverage = seconds(ws.coverage)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    for name, taken in (
        ("slowest page", slowest),
        ("opening the TraceBrowser", browser),
        ("coverage", coverage),
    ):
        print(f"  {name}: {taken:.2f} s, {taken / plain:.2f} × that pass")
    print(f"  peak memory {peak:.0f} MB")
    return slowest < PAGE_SECONDS and coverage < COVERAGE_SECONDS and peak < MEGABYTES


def main():
    global clock
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--traces", type=int, default=1_000_000)
    parser.add_argument("--home", type=Path)
    parser.add_argument("--cpu", action="store_true", help="measure CPU time, for a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu else clock
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.home or scratch
        if not Path(folder, "pepe_nb").exists():
            # Another process fills the store, so that the peak memory is the reader's own.
            filler = multiprocessing.Process(target=fill, args=(folder, options.traces))
            filler.start()
            filler.join()
        sys.exit(0 if measure(folder) else "Missed a target.")


if __name__ == "__main__":
    main()
