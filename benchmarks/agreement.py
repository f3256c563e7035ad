"""How well a case agrees with a benchmark's own verdicts.

    python benchmarks/agreement.py [FOLDER] [--peer PYTHON]

FOLDER holds `conversations/`, `office/` and `answers/`; docs/accuracy.md says where they come from. PYTHON is
an interpreter that has agentevals. Each good run, or each two of a task, becomes a case. That is applied to
the task's other runs, and to an agent that calls nothing and answers "OK".
"""

import argparse
import csv
import gzip
import io
import json
import os
import runpy
import subprocess
import sys
import tempfile
import warnings
from contextlib import redirect_stdout
from itertools import combinations, product
from pathlib import Path

DATA = Path(__file__).resolve().parents[2] / "shared"
HAND_OVER = "transfer_to_human_agents"
IDLE = "idle"


def read_truth(folder, sources=1):
    """For each choice of good sessions of one task, the task's other sessions and whether each was good."""
    tasks = {}
    with (folder / "truth.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            tasks.setdefault(row["task"], {})[row["session_id"]] = row["good"] in ("1", "True")
    return {
        chosen: {other: good for other, good in sessions.items() if other not in chosen}
        for sessions in tasks.values()
        for chosen in combinations(sorted(filter(sessions.get, sessions)), sources)
    }


def tally(truth, passes):
    """(count, out of) for each measure. `passes(good, others)` gives a verdict on each of the others."""
    failed, idle = {True: [], False: []}, []
    for good, others in truth.items():
        *verdicts, idle_passes = passes(good, [*others, IDLE])
        idle.append(idle_passes)
        for was_good, passed in zip(others.values(), verdicts, strict=True):
            failed[was_good].append(not passed)
    measures = {"caught": failed[False], "false alarms": failed[True], "idle passes": idle}
    return {name: (int(sum(values)), len(values)) for name, values in measures.items()}


class Runs:
    """One set of runs in a home of its own."""

    def __init__(self, folder, home, lookups=()):
        import pepe_nb as pn

        self.folder, self.ws = folder, pn.Workspace(home)
        self.ws.import_traces(next(folder.glob("*.jsonl.gz")))
        if lookups:
            self.ws.mark_tools(lookups=lookups)
        listed = self.ws.conversations(limit=None)
        self.ids = dict(zip(listed.session, listed.id, strict=True))
        with self.ws.record("Hello") as turn:
            turn.reply = "OK"
        self.ids[IDLE] = turn.trace.id

    def promoted(self, **options):
        return self._measured(1, lambda good: self.ws.promote(good[0], "scratch", **options))

    def learnt(self):
        return self._measured(2, lambda good: self.ws.learn(good, suite="scratch"))

    def _measured(self, sources, make):
        import pepe_nb as pn

        truth = read_truth(self.folder, sources)

        def passes(good, others):
            try:
                case = make([self.ids[session] for session in good])
            except pn.PepeError:  # it was refused, which counts against us on all sides
                return [*(not truth[good][other] for other in others[:-1]), True]
            (self.ws.home / "evals" / "scratch.json").unlink()
            return list(self.ws.score([self.ids[other] for other in others], case, progress=False).passed)

        return tally(truth, passes)


def ours(folder, home):
    airline = Runs(folder / "conversations", home / "airline", [HAND_OVER])
    office = Runs(folder / "office", home / "office")
    answers = runpy.run_path(str(Path(__file__).with_name("answers.py")))["measure"]
    return {
        "Airline, one click": airline.promoted(),
        "Airline, learnt from two": airline.learnt(),
        "Airline, names of tools": airline.promoted(actions=False),
        "Office, one click": office.promoted(),
        "Office, learnt from two": office.learnt(),
        **answers(folder / "answers", home / "answers"),
    }


def peer(folder):
    from agentevals.trajectory.match import create_trajectory_match_evaluator

    truth = read_truth(folder)
    with gzip.open(folder / "airline.jsonl.gz", "rt", encoding="utf-8") as file:
        logs = {log["session_id"]: log["messages"] for log in map(json.loads, file)}
    logs[IDLE] = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "OK"}]

    def measured(mode, args, logs):
        match = create_trajectory_match_evaluator(
            trajectory_match_mode=mode,
            tool_args_match_mode=args,
            tool_args_match_overrides={HAND_OVER: "ignore"},
        )

        def passes(good, others):
            return [match(outputs=logs[other], reference_outputs=logs[good[0]])["score"] for other in others]

        return tally(truth, passes)

    settings = product(("strict", "unordered", "subset", "superset"), ("exact", "ignore"))
    figures = {f"agentevals {mode}, {args}": measured(mode, args, logs) for mode, args in settings}
    trimmed = {session: only_actions(messages) for session, messages in logs.items()}
    return figures | {"agentevals, given only actions": measured("unordered", "exact", trimmed)}


def only_actions(messages):
    """What someone could write around the peer: the calls that changed something."""
    lookups = ("get_", "search_", "list_", "think", "calculate", HAND_OVER)
    waiting, calls = {}, []
    for message in messages:
        waiting |= {call["id"]: call for call in message.get("tool_calls") or []}
        if message["role"] == "tool" and not (message["content"] or "").startswith("Error"):
            calls.append(waiting[message["tool_call_id"]])
    kept = [call for call in calls if not call["function"]["name"].startswith(lookups)]
    return [{"role": "assistant", "content": "", "tool_calls": kept}]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=DATA)
    parser.add_argument("--peer", metavar="PYTHON")
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if not (given.folder / "conversations" / "truth.csv").exists():
        sys.exit(f"There is no conversations/truth.csv in {given.folder}.")
    if given.as_peer:
        print(json.dumps(peer(given.folder / "conversations")))
        return
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as home, redirect_stdout(io.StringIO()):
        figures = ours(given.folder, Path(home))
    if given.peer:
        offline = {name: value for name, value in os.environ.items() if not name.startswith("LANG")}
        command = [given.peer, __file__, given.folder, "--as-peer"]
        figures |= json.loads(subprocess.check_output(command, env=offline))
    print(f"{'':<44}{'Caught':>20}{'False alarms':>20}{'Idle passes':>20}")
    for name, row in figures.items():
        print(f"{name:<44}" + "".join(f"{f'{n / of:.1%} ({n}/{of})':>20}" for n, of in row.values()))


if __name__ == "__main__":
    main()
