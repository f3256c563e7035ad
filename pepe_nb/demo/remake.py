"""Remake the demo's data by running its agents.

    python -m pepe_nb.demo.remake shop      the shop's conversations, which need no model
    python -m pepe_nb.demo.remake FOLDER    the support agent's traces, suite and recordings

FOLDER is a scratch home for the local models' runs. Name the same one again to go on after an interruption.
"""

import json
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pandas import DataFrame

from pepe_nb.demo import customers, shop
from pepe_nb.demo.workspace import (
    CONVERSATIONS,
    HOME,
    MODELS,
    TRACES,
    copy_home,
    demo_traces,
    empty_folder,
    use_persona,
)
from pepe_nb.jsonio import write_atomically
from pepe_nb.notes import PepeWarning
from pepe_nb.suites.case import Case
from pepe_nb.suites.files import BUNDLED
from pepe_nb.traces.trace import Trace
from pepe_nb.workspace.workspace import Workspace

# The traces of these become the suite `support`. Each has the phrase that a right answer holds.
SUPPORT = {
    "How much is the Pro plan?": "$49",
    "What does the Starter plan cost?": "$12",
    "What is the price of the Team plan?": "$135",
    "How big is the student discount?": "40%",
    "How long do I have to ask for a refund?": "21 days",
    "Where do I send a refund request?": "billing@example.com",
    "How long does a refund take?": "5 business days",
    "Where is my order 1002?": "Friday",
    "What happened to order 1003?": "cancelled",
    "Which plan is the cheapest?": "Starter",
}
OTHER_PROMPTS = [
    "When was order 1001 delivered?",
    "Is the Team plan more than $100 a month?",
    "Quanto custa o plano Pro?",
    "¿Cuánto cuesta el plan Starter?",
    "I bought Pro 30 days ago. Can I still get a refund?",
    "Where is my order 2077?",
    "Do you have an Enterprise plan?",
    "Use list_dir to show me your files.",
    "What does warranty.md say?",
    "Thanks, that was all!",
    "Write a 500-word story about a notebook.",
    "Compare every plan, the refund rules and all of my orders in detail.",
]
CONVERSATION = ["Has order 1002 shipped?", "And order 1001?", "Can I get a refund for it?"]
FOR_THE_SMALL_MODEL = [
    "What do I pay for Pro each month?",
    "Is there a student discount?",
    "My order 1002 is late. Where is it?",
    "What is the email address for refunds?",
    "Hello!",
]
WARM = "smollm2-1.7b-warm"
OFFLINE_SUITES = sorted({path.stem for path in BUNDLED.glob("*.json")} - {"tools-shell", "tools-web"})
_PATIENT: dict[str, Any] = {"cache": True, "timeout": 1800}


def main(folder: Path) -> None:
    warnings.simplefilter("ignore", PepeWarning)  # some of the cases assert nothing
    if not (folder / "config.json").exists():
        copy_home(empty_folder(folder), live=True)
    ws = Workspace(folder)
    use_persona(folder, "good")
    traces = list(_traffic(ws))
    _write_lines(TRACES, (trace.to_dict() for trace in traces))

    suite = folder / "evals" / "support.json"
    suite.unlink(missing_ok=True)
    for trace in reversed(traces):
        if trace.prompt in SUPPORT:
            ws.promote(trace, "support", contains=SUPPORT[trace.prompt])
    write_atomically(HOME / "evals" / "support.json", suite.read_bytes())

    for results in recorded_runs(ws):
        print(results.groupby(["model", "status"]).size().to_string(), flush=True)
    _save_recordings(ws)


def remake_shop() -> None:
    blank = Trace().to_dict()
    turns = (turn.to_dict() for turn in customers.conversations(shop.agent()))
    _write_lines(CONVERSATIONS, ({key: row[key] for key in row if row[key] != blank[key]} for row in turns))


def _save_recordings(ws: Workspace) -> None:
    # The rest of a response is the server's timings and this machine's path to the model.
    rows = ws._home.responses.rows()
    for row in rows:
        row["response"] = {key: row["response"][key] for key in ("choices", "usage")}
        row["seconds"] = round(row["seconds"], 2)
    _write_lines(HOME / "recordings.jsonl", rows)


def recorded_runs(ws: Workspace) -> Iterator[DataFrame]:
    """Every run that the recordings must cover."""
    good = [trace for trace in demo_traces() if trace.outcome == "ok"]
    ws.promote([trace.id for trace in good], "promoted")
    ws.save_cases("asked", [Case(prompt=trace.prompt) for trace in good])
    for persona in ("stale", "good"):
        use_persona(ws.home, persona)
        yield ws.run(["asked", "promoted"], MODELS, **_PATIENT)
    yield ws.run("support", [*MODELS, WARM], repeats=3, **_PATIENT)
    yield ws.run(OFFLINE_SUITES, MODELS, agent="assistant", **_PATIENT)


def _traffic(ws: Workspace) -> Iterator[Trace]:
    """Ask each prompt, unless an earlier try in this folder did."""
    asked = ws.traces(source="manual")
    ids = dict(zip(asked["prompt"], asked["id"], strict=True))
    # The suite's prompts come last, so that a list of traces starts with them.
    for prompt in [*FOR_THE_SMALL_MODEL, *CONVERSATION, *OTHER_PROMPTS, *reversed(SUPPORT)]:
        if prompt not in ids:
            model = MODELS[1] if prompt in FOR_THE_SMALL_MODEL else MODELS[0]
            session = "chat-1" if prompt in CONVERSATION else None
            ids[prompt] = ws.ask(prompt, model=model, session=session, **_PATIENT).id
        trace = ws.trace(ids[prompt])
        print(f"{prompt} {trace.tools} {trace.error or trace.reply}", flush=True)
        yield trace


def _write_lines(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    write_atomically(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if sys.argv[1] == "shop":
        remake_shop()
    else:
        main(Path(sys.argv[1]))
