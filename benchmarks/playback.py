"""How well a replay of a promoted conversation agrees with a benchmark's own verdicts.

    python benchmarks/playback.py [FOLDER]

FOLDER holds `airline.jsonl.gz` and `truth.csv`; docs/accuracy.md says where they come from. For each good
conversation and each other one of its task, the first becomes a case. That is run on a loopback model
which says, message by message, what the second one's agent said, whatever it is told. The conversation
that is being played is never in the store that the case is promoted from.
"""

import argparse
import contextlib
import csv
import gzip
import io
import json
import shutil
import sys
import tempfile
import threading
import warnings
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pepe_nb as pn

DATA = Path(__file__).resolve().parents[2] / "shared" / "conversations"
HAND_OVER = "transfer_to_human_agents"
NOTHING_LEFT = {"role": "assistant", "content": "That is all I can do."}


class StandIn(BaseHTTPRequestHandler):
    """The model's name is the session to play."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        place = len(said_by_agent(request["messages"]))
        said = said_by_agent(self.server.logs[request["model"]]["messages"])
        message = said[place] if place < len(said) else NOTHING_LEFT
        body = json.dumps({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *details):
        pass


def said_by_agent(messages):
    """A greeting that comes before the customer's first message is no answer to anything."""
    opening = next(place for place, message in enumerate(messages) if message["role"] == "user")
    return [message for message in messages[opening:] if message["role"] == "assistant"]


def promoted(home, logs, sessions):
    """The cases of these sessions, from a store that holds these logs."""
    home.mkdir()
    (home / "log.jsonl").write_text("\n".join(map(json.dumps, logs)), "utf-8")
    ws = pn.Workspace(home)
    ws.import_traces(home / "log.jsonl")
    ws.mark_tools(lookups=[HAND_OVER])
    listed = ws.conversations(limit=None).set_index("session").id
    cases = {session: ws.promote(listed[session], "promoted", name=session) for session in sessions}
    shutil.rmtree(home)
    return cases


def play(folder, scratch, borrowing):
    """A row for each pair. With `borrowing`, the store also has the task's other conversations."""
    with gzip.open(folder / "airline.jsonl.gz", "rt", encoding="utf-8") as file:
        logs = {log["session_id"]: log for log in map(json.loads, file)}
    with (folder / "truth.csv").open(newline="") as file:
        truth = {row["session_id"]: (row["task"], row["good"] == "1") for row in csv.DictReader(file)}
    alone = {}
    for session in [] if borrowing else [session for session, (_, good) in truth.items() if good]:
        alone |= promoted(scratch / "store", [logs[session]], [session])
    ws, rows = pn.Workspace(scratch / f"runs {borrowing}"), []
    ws.mark_tools(lookups=[HAND_OVER])
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.logs, url = logs, f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for played, (task, good) in truth.items():
            others = [session for session in truth if truth[session][0] == task and session != played]
            if not (sources := [session for session in others if truth[session][1]]):
                continue
            cases = promoted(scratch / "store", map(logs.get, others), sources) if borrowing else alone
            ws.save_cases(played, [cases[session] for session in sources])
            results = ws.run(played, pn.Model(played, base_url=url), "recorded", progress=False)
            rows += [row | {"good": good} for row in results.to_dict("records")]
        server.shutdown()
    return rows


def figures(rows):
    """(count, out of) for each measure."""
    good, bad = (Counter(row["status"] for row in rows if row["good"] is side) for side in (True, False))
    return {
        "Bad ones that pass": (bad["passed"], bad.total()),
        "Good ones failed": (good["failed"], good.total()),
        "Good, no verdict": (good.total() - good["passed"] - good["failed"], good.total()),
        "Bad, no verdict": (bad.total() - bad["passed"] - bad["failed"], bad.total()),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=DATA)
    folder = parser.parse_args().folder
    if not (folder / "truth.csv").exists():
        sys.exit(f"There is no truth.csv in {folder}.")
    warnings.simplefilter("ignore", pn.PepeWarning)
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        table = {
            "Its own recordings": figures(play(folder, Path(scratch), borrowing=False)),
            "With other runs in the store": figures(play(folder, Path(scratch), borrowing=True)),
        }
    print(f"{'':<30}" + "".join(f"{name:>20}" for name in table["Its own recordings"]))
    for name, row in table.items():
        print(f"{name:<30}" + "".join(f"{f'{n / of:.1%} ({n}/{of})':>20}" for n, of in row.values()))


if __name__ == "__main__":
    main()
