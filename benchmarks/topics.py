"""How well topics match people's labels, what they cost, and how often `ws.changes` cries wolf.

    python benchmarks/topics.py [scale] [quality] [alarms] [--csv FILE] [--size N]

FILE has the columns `text` and `intent`; by default it is the test set of BANKING77 (Casanueva et al., 2020).
"""

import argparse
import csv
import io
import itertools
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import entropy

import pepe_nb as pn

SHARED = Path(__file__).resolve().parents[2] / "shared"
SHUFFLES = 400


def agreement(one, other):
    """Normalised mutual information, over the mean of the two entropies. No topic counts as one more."""
    table = pd.crosstab(np.asarray(one), np.asarray(other.fillna(0))).to_numpy()
    apart = entropy(table.sum(axis=0)) + entropy(table.sum(axis=1))
    return 2 * (apart - entropy(table.ravel())) / apart


def import_quietly(ws, path):
    with redirect_stdout(io.StringIO()):
        ws.import_traces(path)


def import_into(ws, rows):
    path = Path(tempfile.mkdtemp(dir=ws.home.parent)) / "log.jsonl"
    with path.open("w", encoding="utf-8") as file:
        for number, row in rows:
            messages = [{"role": "user", "content": row["text"]}, {"role": "assistant", "content": "Done."}]
            record = {"session_id": f"s{number}", "messages": messages, "metadata": {"intent": row["intent"]}}
            print(json.dumps(record), file=file)
    import_quietly(ws, path)


def quality(rows, folder):
    intents = len({row["intent"] for row in rows})
    print(f"{len(rows):,} texts, {intents} intents")
    print(f"{'embedding':10}{'told':>16}{'not told':>16}{'in two halves':>16}")
    for name, embedding in (("model", None), ("words", "words")):
        cells = []
        for n, first in ((intents, len(rows)), (None, len(rows)), (None, len(rows) // 2)):
            ws = pn.Workspace(Path(tempfile.mkdtemp(dir=folder)) / "home")
            import_into(ws, enumerate(rows[:first]))
            ws.topics(n, embedding=embedding)
            if rows[first:]:
                import_into(ws, enumerate(rows[first:], first))
            found = ws.conversations(topics=True, meta=True)
            cells.append(f"{agreement(found.intent, found.topic):.3f} ({found.topic.nunique()})")
        print(f"{name:10}" + "".join(f"{cell:>16}" for cell in cells))


def alarms(rows, folder):
    """Deal real conversations to two sides at random, so that every finding is a false one."""
    from pepe_nb.curation import changes

    def measures_of(ws):
        labels = ws._home.traces.labels_by_conversation()
        traffic = changes._read(ws._home, list(labels), None)
        return list(changes._measures(ws._home, traffic, labels)), traffic.ids

    homes = {"bank": pn.Workspace(folder / "bank")}
    import_into(homes["bank"], enumerate(rows))
    for log in (SHARED / "conversations" / "airline.jsonl.gz", SHARED / "office" / "office.jsonl.gz"):
        ws = homes[log.name.split(".")[0]] = pn.Workspace(folder / log.stem)
        import_quietly(ws, log)
        truth = pd.read_csv(log.with_name("truth.csv")).set_index("session_id").good.astype(bool)
        found = ws.conversations()
        is_good = found.session.map(truth)
        ws.label(found[is_good], "good")
        ws.label(found[~is_good], "bad")
    chance = np.random.default_rng(0)
    for (name, ws), share in itertools.product(homes.items(), (0.5, 0.1)):
        (measures, ids), raised = measures_of(ws), 0
        for _ in range(SHUFFLES):
            after = chance.permutation(len(ids)) < share * len(ids)
            tried = changes.tested(measures, [changes.Sides("", "", ~after, after)], ids)
            raised += tried[0]["p_value"] < 0.05
        print(f"{name}, {share:.0%} after, {len(tried)} things tried: {raised} alarms in {SHUFFLES} shuffles")


def varied(rows, size):
    """So many different texts. Each is one of the rows', with three words of another."""
    chance, made = random.Random(0), {}
    while len(made) < size:
        row, other = chance.choice(rows), chance.choice(rows)["text"].split()
        start = chance.randrange(len(other))
        made[f"{row['text']} {' '.join(other[start : start + 3])}"] = row["intent"]
    return [{"text": text, "intent": intent} for text, intent in made.items()]


def scale(rows, folder, size):
    """A process starts with its parent's peak of memory, so this part comes first."""
    rows = varied(rows, size)
    import_into(pn.Workspace(folder / "large"), enumerate(rows))
    (folder / "texts.json").write_text(json.dumps([row["text"] for row in rows]))
    seconds = {}
    for job in ("embedding", "first", "second"):
        printed = subprocess.check_output([sys.executable, __file__, "--job", job, "--folder", folder])
        seconds[job], processor, megabytes = json.loads(printed)
        print(f"{job:10}{seconds[job]:7.1f} s{processor:7.1f} s of processor time{megabytes:7.0f} MB")
    print(f"first / embedding: {seconds['first'] / seconds['embedding']:.2f}, at most 1.5")
    print(f"second / first: {seconds['second'] / seconds['first']:.3f}, under 0.05")


def timed(job, folder):
    """One job, in a process of its own. Embedding alone goes by length, so that little is padded."""
    from pepe_nb.curation.embedding import DEFAULT_MODEL, sentence_model

    ws = pn.Workspace(folder / "large")
    texts = sorted(json.loads((folder / "texts.json").read_text()), key=len) if job == "embedding" else []
    start, processor = time.perf_counter(), time.process_time()
    if job == "embedding":
        for at in range(0, len(texts), 2048):
            sentence_model(DEFAULT_MODEL)(texts[at : at + 2048])
    else:
        ws.topics()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(json.dumps([time.perf_counter() - start, time.process_time() - processor, peak]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["scale", "quality", "alarms"])
    parser.add_argument("--csv", type=Path, default=SHARED / "topics" / "banking77.csv")
    parser.add_argument("--size", type=int, default=100_000)
    parser.add_argument("--job", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.job:
        return timed(given.job, given.folder)
    if not given.csv.is_file():
        sys.exit(f"{given.csv} is not here. Give a file of texts and intents with --csv.")
    with given.csv.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    parts = {"quality": quality, "alarms": alarms, "scale": lambda *both: scale(*both, given.size)}
    for part in given.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](rows, Path(folder))
    return None


if __name__ == "__main__":
    main()
