"""How each job's time grows with the length of a conversation.

    python benchmarks/growth.py [--turns 20] [JOB ...]

Each job is done on a conversation of that many turns, and on one of ten times as many. Every turn has a
lookup, an action and a reply of its own. The figures are processor time, the least of two tries, each in a
new workspace. A job that grows with the length takes about 10 times as long, or less if much of its cost is
fixed. The script exits with 1 if any takes over 20 times as long.
"""

import argparse
import contextlib
import io
import json
import re
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from pathlib import Path

import pepe_nb as pn

LIMIT = 20
NOISE = 0.05  # seconds, under which a ratio says nothing


@pn.tool(kind="lookup")
def get_order(order: int) -> str:
    return json.dumps({"order": order, "total": order + 1000, "email": f"buyer{order}@example.com"})


@pn.tool(kind="action")
def refund(order: int, amount: int) -> str:
    return "Refunded."


def answer(prompt):
    order = int(re.search(r"\d+", prompt)[0])
    total = json.loads(get_order(order))["total"]
    refund(order, total)
    return f"I have refunded ${total} for order {order}."


AGENT = pn.FunctionAgent(answer, tools=[get_order, refund])


def log_of(turns, session):
    messages = []
    for order in range(1, turns + 1):
        total = order + 1000
        messages.append({"role": "user", "content": f"Refund order {order}"})
        for name, args in (("get_order", {"order": order}), ("refund", {"order": order, "amount": total})):
            call = {"id": f"{name}{order}", "function": {"name": name, "arguments": json.dumps(args)}}
            result = get_order(order) if name == "get_order" else "Refunded."
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        messages.append({"role": "assistant", "content": f"I have refunded ${total} for order {order}."})
    return json.dumps({"session_id": session, "messages": messages}) + "\n"


def jobs(folder, turns):
    """Each job by name, in an order in which it finds what it needs. The first five are always done."""
    ws, made = pn.Workspace(folder), {}
    (log := folder / "log.jsonl").write_text(log_of(turns, "a") + log_of(turns, "b"))

    def record():
        for order in range(turns):
            with ws.record(prompt := f"Refund order {order}", session="live") as turn:
                turn.reply = answer(prompt)
        ws.traces(limit=1)

    return {
        "import": lambda: ws.import_traces(log),
        "conversations": lambda: made.update(ids=list(ws.conversations().id)),
        "promote": lambda: made.update(case=ws.promote(made["ids"][0], "long")),
        "label": lambda: [ws.label(key, "good") for key in made["ids"]],
        "run": lambda: made.update(results=ws.run("long", agent=AGENT, progress=False)),
        "promote, redacted": lambda: ws.promote(made["ids"][0], "redacted", redact=True),
        "learn": lambda: ws.learn(made["ids"], suite="learnt"),
        "score": lambda: ws.score(made["ids"], made["case"], progress=False),
        "score, on words": lambda: ws.score(
            made["ids"], {"grounded": True, "facts": [1001], "number": 1001}, progress=False
        ),
        "rescore": lambda: ws.rescore(made["results"].run_id[0], progress=False),
        "accept": lambda: ws.accept(made["results"], dry_run=True),
        "audit": lambda: ws.audit("long"),
        "cases": lambda: ws.cases("long"),
        "traces": lambda: ws.traces(limit=None),
        "flags": lambda: ws.conversations(flags=True),
        "flag filter": lambda: ws.traces(flag="unsupported"),
        "display": lambda: ws.conversation(made["ids"][0])._repr_html_(),
        "coverage": lambda: ws.coverage(),
        "suggest": lambda: ws.suggest(),
        "sample": lambda: ws.sample(5, per="turn"),
        "patterns": lambda: (ws.label(made["ids"][1], "bad"), ws.patterns()),
        "report": lambda: pn.report(made["results"], folder / "report.html"),
        "export": lambda: pn.export(made["results"], folder / "results.jsonl"),
        "record": record,
        "delete": lambda: ws.delete_traces(made["ids"][1:]),
    }


def measure(turns, only=(), tries=2):
    seconds = defaultdict(list)
    for _ in range(tries):
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            for place, (name, job) in enumerate(jobs(Path(folder), turns).items()):
                if place < 5 or not only or name in only:
                    start = time.process_time()
                    job()
                    seconds[name].append(time.process_time() - start)
    return {name: min(times) for name, times in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*")
    parser.add_argument("--turns", type=int, default=20)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    short, long = (measure(turns, given.jobs) for turns in (given.turns, 10 * given.turns))
    print(f"{'':<20}{f'{given.turns} turns':>12}{f'{10 * given.turns} turns':>12}{'Ratio':>8}")
    for name in short:
        print(f"{name:<20}{short[name]:>11.3f}s{long[name]:>11.3f}s{long[name] / short[name]:>8.1f}")
    if steep := [name for name in short if long[name] > max(NOISE, LIMIT * short[name])]:
        sys.exit(f"These grow faster than the conversation: {', '.join(steep)}.")


if __name__ == "__main__":
    main()
