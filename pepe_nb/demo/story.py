"""The demo in a terminal: catch a wrong argument, catch a stale persona, and compare two models."""

import tempfile
import textwrap
import warnings
from typing import TYPE_CHECKING, cast

from pepe_nb.agents.agent import Agent
from pepe_nb.demo import shop
from pepe_nb.demo.workspace import MODELS, SOUL, demo_workspace, use_persona
from pepe_nb.errors import PepeError
from pepe_nb.models.local.server import serve
from pepe_nb.models.model import Model
from pepe_nb.notes import PepeWarning
from pepe_nb.runs.printing import print_results, say
from pepe_nb.suites.case import Case
from pepe_nb.workspace.workspace import Workspace

if TYPE_CHECKING:
    from pandas import DataFrame

_SUITE = "recorded"
_WENT_RIGHT = {
    "How much is the Pro plan?": "$49",
    "How long do I have to ask for a refund?": "21 days",
    "Where is my order 1002?": "Friday",
}


def tell(recorded: bool) -> None:
    """Print the story, on the local models or, if `recorded` or they can't start, on their recordings."""
    live = not recorded and _start_models()
    if not live:
        say(
            "The models' answers below are recordings of SmolLM2 1.7B and 360M. No model is running.",
            "yellow",
        )
    with tempfile.TemporaryDirectory(prefix="pepe_nb-demo-", ignore_cleanup_errors=True) as folder:
        ws = demo_workspace(live=live, path=folder)
        _catch_a_wrong_argument(ws)
        _promote(ws)

        _heading("4. Replay them")
        print_results(_run(ws, MODELS[:1], live).to_dict("records"))

        _heading("5. Edit the persona to save a file read, and replay")
        _quote("- ", (ws.home / SOUL).read_text("utf-8"), "red")
        use_persona(ws.home, "stale")
        _quote("+ ", (ws.home / SOUL).read_text("utf-8"), "green")
        say()
        broken = _run(ws, MODELS[:1], live)
        print_results(broken.to_dict("records"))
        for row in broken[broken["status"] == "failed"].head(1).to_dict("records"):
            say("\nNothing crashed, and the wrong answer reads as well as the right one:")
            _quote("before: ", row["recorded"])
            _quote("now:    ", row["reply"])

        _heading("6. Undo the edit, and see whether a smaller model would do")
        use_persona(ws.home, "good")
        both = _run(ws, MODELS, live)
        print_results(both.to_dict("records"), by_model=True)
        if live:
            _catch_a_wrong_end_state(ws)
    say("\nNext: `pepe-nb lab` opens this story as a notebook, and `pepe-nb traces` lists your own traces.")


def _start_models() -> bool:
    say("Starting two small models on this machine. To skip the wait, use --recorded.")
    try:
        for name in MODELS:
            serve(name.removeprefix("local:"))
    except PepeError as error:
        say(f"The local models could not start. {error}\nGoing on without them.", "yellow")
        return False
    return True


def _catch_a_wrong_argument(ws: Workspace) -> None:
    good = ws.conversations(tool="refund", label="good", limit=3)
    _heading("1. A shop's agent (plain Python, no model) pays refunds. Promote some that were right")
    for turn in ws.conversation(good["id"][0]).turns:
        _quote("customer: ", turn.prompt or "")
        for call in turn.calls:
            _quote("tool:     ", f"{call.name}({_arguments(call.args)})", "dim")
        _quote("agent:    ", turn.reply or "")
    say()
    with warnings.catch_warnings(action="ignore", category=PepeWarning):  # the story says the same
        for key in good["id"]:
            case = cast(Case, ws.promote(key, "refunds"))
            say(f"✓ added to refunds: {case.name}", "green")
            for action in case.expect["actions"]:
                say(f"  asserts {action['name']}({_arguments(action['args'])}), and no other action")
        _heading("2. Replay them as it is, and after a change to count in cents. No refund really happens")
        agents = {"as it is": shop.agent(), "in cents": shop.agent(amount=lambda order: order["price"] * 100)}
        results = ws.run("refunds", agents=agents, progress=False)
    print_results(_whole(results).to_dict("records"))
    say("\nBoth called the same tools. Only an argument was wrong.")


def _catch_a_wrong_end_state(ws: Workspace) -> None:
    _heading("7. Let the model pay a refund in a fresh copy of the shop, and check how it leaves the shop")
    model = Model("smollm2-1.7b", api="local", temperature=0, max_tokens=60)

    def paying(amount: int) -> Agent:
        prompt = f"Call refund once, with the amount {amount}. After its result, say how much was refunded."
        return Agent("shop", prompt, [shop.refund], model, max_iterations=2)

    paid_back = {"name": "refund", "args": {"order": 5001, "amount": 16}, "result": "Refunded $16."}
    case = {"prompt": "How much do I get back for order 5001?", "tool_results": [paid_back]}
    ws.save_cases("end-state", [case | {"expect": {"state": "recorded"}}])
    agents = {"told what was paid": paying(16), "told the list price": paying(20)}
    results = ws.run("end-state", agents=agents, environment=shop.ENVIRONMENT, timeout=600)
    print_results(_whole(results).to_dict("records"))


def _arguments(args: dict[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in args.items())


def _promote(ws: Workspace) -> None:
    traces = ws.traces(agent="support")
    _heading(
        f"3. A support agent on a real model has left {len(traces)} traces. Promote some that went right"
    )
    ids = dict(zip(traces["prompt"], traces["id"], strict=True))
    for prompt, phrase in _WENT_RIGHT.items():
        case = cast(Case, ws.promote(ids[prompt], _SUITE, contains=phrase))
        say(f"✓ added to {_SUITE}: {case.name}", "green")
        say(f"  it answered: {case.recorded}")
        say(f'  asserts it still calls {", ".join(case.expect["tool_called"])} and says "{phrase}"')


def _run(ws: Workspace, models: list[str], live: bool) -> "DataFrame":
    return _whole(ws.run(_SUITE, models, progress=live, concurrency=1, timeout=600))


def _whole(results: "DataFrame") -> "DataFrame":
    if (results["status"] == "cancelled").any():  # run() turns Ctrl-C into cancelled rows
        raise KeyboardInterrupt
    return results


def _heading(text: str) -> None:
    say(f"\n{text}\n", "bold")


def _quote(label: str, text: str, style: str | None = None) -> None:
    say(textwrap.fill(text, 96, initial_indent=f"  {label}", subsequent_indent=" " * (len(label) + 2)), style)
