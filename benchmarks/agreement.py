"""How well a promoted conversation agrees with a benchmark's own verdicts.

    python benchmarks/agreement.py [FOLDER] [--peer PYTHON]

FOLDER holds `airline.jsonl.gz` and `truth.csv`; docs/actions.md says where they come from. PYTHON is an
interpreter that has agentevals. Each good conversation becomes a case, which is applied to every other
conversation of its task, and to an agent that calls nothing and answers "OK".
"""

import argparse
import csv
import gzip
import json
import os
import subprocess
import sys
import tempfile
import warnings
from itertools import product
from pathlib import Path

DATA = Path(__file__).resolve().parents[2] / "shared" / "conversations"
HAND_OVER = "transfer_to_human_agents"
IDLE = "idle"


def read_truth(folder):
    """For each good session, the other sessions of its task and whether each was good."""
    with (folder / "truth.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    return {
        row["session_id"]: {
            other["session_id"]: other["good"] == "1"
            for other in rows
            if other["task"] == row["task"] and other is not row
        }
        for row in rows
        if row["good"] == "1"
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


def ours(folder, home, variants=True):
    import pepe_nb as pn

    truth, ws = read_truth(folder), pn.Workspace(home)
    ws.import_traces(folder / "airline.jsonl.gz")
    ws.mark_tools(lookups=[HAND_OVER])
    listed = ws.conversations(limit=None)
    ids = dict(zip(listed.session, listed.id, strict=True))
    with ws.record("Hello") as turn:
        turn.reply = "OK"
    ids[IDLE] = turn.trace.id

    def measured(suite, keys=None, **options):
        cases = {
            case.from_trace: case for case in ws.promote([ids[good] for good in truth], suite, **options)
        }

        def passes(good, others):
            if not (case := cases.get(ids[good])):  # it was refused, which counts against us on all sides
                return [*(not truth[good][other] for other in others[:-1]), True]
            checks = case if keys is None else {key: case.expect[key] for key in case.expect.keys() & keys}
            return list(ws.score([ids[other] for other in others], checks, progress=False).passed)

        return tally(truth, passes)

    figures = {"pepe_nb, as promoted": measured("actions")}
    if variants:
        figures["  without min_tool_calls"] = measured("actions", {"actions"})
        figures["Tool names (actions=False)"] = measured("names", actions=False)
    return figures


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
            return [match(outputs=logs[other], reference_outputs=logs[good])["score"] for other in others]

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
    if not (given.folder / "truth.csv").exists():
        sys.exit(f"There is no truth.csv in {given.folder}.")
    if given.as_peer:
        print(json.dumps(peer(given.folder)))
        return
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as home:
        figures = ours(given.folder, home)
    if given.peer:
        offline = {name: value for name, value in os.environ.items() if not name.startswith("LANG")}
        command = [given.peer, __file__, given.folder, "--as-peer"]
        figures |= json.loads(subprocess.check_output(command, env=offline))
    print(f"{'':<32}{'Caught':>20}{'False alarms':>20}{'Idle passes':>20}")
    for name, row in figures.items():
        print(f"{name:<32}" + "".join(f"{f'{n / of:.1%} ({n}/{of})':>20}" for n, of in row.values()))


if __name__ == "__main__":
    main()
