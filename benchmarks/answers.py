"""How well the checks on a reply's words agree with people's verdicts, and with the facts.

    python benchmarks/answers.py [FOLDER]

FOLDER holds `answers/` and `conversations/`; docs/accuracy.md says where they come from. For each question,
the first one or two good answers become a case, which is applied to all the others. A case that is refused
counts as a miss or a false alarm for each of them. `grounded` is tried on the airline's good conversations,
as they are and with one figure changed.
"""

import argparse
import copy
import csv
import gzip
import io
import json
import random
import re
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from contextlib import redirect_stdout, suppress
from itertools import product
from pathlib import Path

import pepe_nb as pn

DATA = Path(__file__).resolve().parents[2] / "shared"
SOURCES = {1: "one run", 2: "two runs"}
FIGURES = {
    "a code": r"(?<=[A-Z]{3})\d{3}\b",
    "a date": r"(?<=May )\d\d",
    "a price": r"(?<=\$)\d[\d,]*",
    "a number under 100": r"(?<= )\d\d?(?= [a-z])",
}


def read_truth(folder):
    with (folder / "truth.csv").open(newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: row["session_id"])
    return [row | {"good": row["good"] in ("True", "1")} for row in rows]


def is_held_out(task):
    """One question in four was not read, or fitted to, while the rule that finds facts was made."""
    return int(task.rpartition("-")[2]) % 4 == 3


def tally(questions, count, make):
    """(count, out of) for each measure. `make(sessions)` gives a test of a session, or None if it refuses."""
    failed = {True: [], False: []}
    for answers in questions:
        sources = [answer["session_id"] for answer in answers if answer["good"]][:count]
        if len(sources) < count:
            continue
        passes = make(sources)
        for answer in answers:
            if answer["session_id"] not in sources:
                failed[answer["good"]].append(not passes(answer["session_id"]) if passes else answer["good"])
    measures = {"caught": failed[False], "false alarms": failed[True]}
    return {name: (sum(values), len(values)) for name, values in measures.items()}


def imported(path, home):
    """A workspace with the log, and each session's conversation."""
    ws = pn.Workspace(home)
    ws.import_traces(path)
    listed = ws.conversations(limit=None)
    return ws, {session: ws.conversation(key) for session, key in zip(listed.session, listed.id, strict=True)}


def ours(folder, home):
    ws, conversations = imported(folder / "answers.jsonl.gz", home)
    cases = {}

    def make(sessions):
        if (key := tuple(sessions)) not in cases:
            ids = [conversations[session].id for session in sessions]
            cases[key] = None
            with suppress(pn.PepeError):
                cases[key] = ws.learn(ids, suite="one") if ids[1:] else ws.promote(ids[0], "one")
                Path(home, "evals", "one.json").unlink()
        return cases[key] and (lambda session: not pn.check(cases[key].expect, conversations[session]))

    return make


def simple_rule(folder, questions):
    """Half of the first four rare words that every source has and the question lacks."""
    with gzip.open(folder / "answers.jsonl.gz", "rt", encoding="utf-8") as file:
        logs = {log["session_id"]: log["messages"] for log in map(json.loads, file)}
    asked, said = (
        {
            session: re.findall(r"\w+", messages[place]["content"].lower())
            for session, messages in logs.items()
        }
        for place in (0, -1)
    )
    under = Counter()
    for answers in questions:
        under.update({word for answer in answers for word in said[answer["session_id"]]})

    def make(sessions):
        first = sessions[0]
        new = (word for word in dict.fromkeys(said[first]) if word not in asked[first])
        rare = (word for word in new if under[word] <= 0.03 * len(questions))
        words = [word for word in rare if all(word in said[session] for session in sessions)][:4]
        return lambda session: 2 * sum(word in said[session] for word in words) >= len(words)

    return make


def measure(folder, home, held_out=False):
    """The table's rows, by name. `folder` is `answers/`; `held_out` adds rows for those questions alone."""
    sets = defaultdict(lambda: defaultdict(list))
    for row in read_truth(folder):
        sets[row["domain"]][row["task"]].append(row)
    with redirect_stdout(io.StringIO()):
        learnt, figures = ours(folder, home), {}
        for domain, tasks in sorted(sets.items(), reverse=True):
            parts = {"": list(tasks.values())}
            if held_out:
                parts[", held out"] = [answers for task, answers in tasks.items() if is_held_out(task)]
            rules = {"facts": learnt, "the simple rule": simple_rule(folder, parts[""])}
            for (part, questions), count, (rule, make) in product(parts.items(), SOURCES, rules.items()):
                figures[f"{domain.title()}{part}, from {SOURCES[count]}: {rule}"] = tally(
                    questions, count, make
                )
    return figures


def changed(turn, pattern, chance):
    """The turn with one such figure of its reply moved by up to a third."""
    found = chance.choice(list(re.finditer(pattern, turn.reply)))
    value = int(found[0].replace(",", ""))
    step = chance.randint(1, max(2, value // 3))
    other = value - step if step < value and chance.random() < 0.5 else value + step
    spoiled = copy.copy(turn)
    spoiled.reply = f"{turn.reply[: found.start()]}{other}{turn.reply[found.end() :]}"
    spoiled.steps = turn.calls
    return spoiled


def measure_grounded(folder, home):
    """(failed, out of) for the good conversations, and for the turns of those that pass, once changed."""
    with redirect_stdout(io.StringIO()):
        _, conversations = imported(folder / "airline.jsonl.gz", home)
    good = [conversations[row["session_id"]] for row in read_truth(folder) if row["good"]]
    passing = [each for each in good if not pn.check({"grounded": True}, each)]
    figures, chance = {"unchanged": (len(good) - len(passing), len(good))}, random.Random(0)
    for kind, pattern in FIGURES.items():
        turns = [turn for each in passing for turn in each.turns if re.search(pattern, turn.reply or "")]
        failed = [bool(pn.check({"grounded": True}, changed(turn, pattern, chance))) for turn in turns]
        figures[f"with {kind} changed"] = (sum(failed), len(failed))
    return figures


def share(count, of):
    return f"{count / of:.1%} ({count}/{of})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=DATA)
    folder = parser.parse_args().folder
    if not (folder / "answers" / "truth.csv").exists():
        sys.exit(f"There is no answers/truth.csv in {folder}.")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as other:
        print(f"{'':<52}{'Caught':>20}{'False alarms':>20}{'Difference':>12}")
        for name, row in measure(folder / "answers", home, held_out=True).items():
            caught, alarms = row.values()
            points = 100 * (caught[0] / caught[1] - alarms[0] / alarms[1])
            print(f"{name:<52}{share(*caught):>20}{share(*alarms):>20}{points:>12.1f}")
        print(f"\n{'grounded, on good conversations':<52}{'Failed':>20}")
        for name, counts in measure_grounded(folder / "conversations", other).items():
            print(f"{name:<52}{share(*counts):>20}")


if __name__ == "__main__":
    main()
