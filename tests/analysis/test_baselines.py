"""What a saved baseline and a known failure excuse, through real runs and files."""

import uuid
from pathlib import Path

import pytest

import pepe_nb as pn
from pepe_nb.analysis.gates import gate

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.PepeWarning")
RIGHT = {"actions": [{"name": "refund", "args": {"order": "A7", "amount": 60}, "ignore": ["note"]}]}


@pn.tool(kind="action")
def refund(order: str, amount: int, note: str) -> str:
    return "Refunded."


def refunding(amount):
    def answer(prompt):
        return "Hello." if prompt == "Hi" else refund("A7", amount, f"See {uuid.uuid4()}")

    return pn.FunctionAgent(answer, [refund], name="shop")


def run(ws, amount):
    return ws.run("s", agent=refunding(amount), tool_results="live", progress=False)


@pytest.mark.parametrize("name", ["baseline.jsonl", "baseline.parquet"])
def test_a_saved_baseline_excuses_only_the_same_wrong_amount(ws, tmp_path, name):
    ws.save_cases("s", [{"prompt": "Hi", "contains": "hello"}, {"prompt": "Refund A7.", "expect": RIGHT}])
    baseline = pn.read_results(pn.export(run(ws, 600), tmp_path / name))
    assert gate(run(ws, 600), baseline=baseline) == []
    assert gate(ws.rescore(progress=False), baseline=baseline) == []
    (reason,) = gate(run(ws, 6000), baseline=baseline)
    assert "now fails in another way" in reason


def test_a_known_failure_excuses_only_the_same_wrong_amount(ws):
    with ws.record("Refund A7.") as turn:
        turn.reply = refund("A7", 600, "As asked")
    ws.promote(turn.trace.id, "s", expect=RIGHT, known_failure=True)
    assert gate(run(ws, 600)) == []
    assert gate(run(ws, 6000)) == ["1 attempt failed"]


def test_the_first_releases_baseline_excuses_its_failure_and_no_other():
    baseline = pn.read_results(Path(__file__).parents[1] / "data" / "home_v1" / "baseline.jsonl")
    assert gate(baseline[:2], baseline=baseline) == []
    failed = [[check | {"passed": False} for check in checks] for checks in baseline.checks[:2]]
    worse = baseline[:2].assign(status="failed", passed=False, checks=failed)
    (reason,) = gate(worse, baseline=baseline)
    assert "Cancel it." in reason
