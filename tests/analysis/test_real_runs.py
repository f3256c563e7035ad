"""The analysis of what the runner really returns."""

import pandas as pd
import pytest
from support.model_server import call_then_quote, fail, prompt_of, say

import pepe_nb as pn
from pepe_nb.analysis.gates import gate

SMALL_BASELINE = ["suite", "case", "case_id", "case_hash", "model", "status", "passed"]


def policy() -> str:
    """Look up the returns policy."""
    return "Returns take 30 days."


def cases(**changes):
    expect = {"tool_called": ["policy"], "contains": ["30 days"]}
    return [{"name": name, "prompt": name, "expect": changes.get(name, expect)} for name in "abcd"]


@pytest.fixture
def replay(ws, server):
    server.answer = call_then_quote("policy")
    ws.save_cases("support", cases())
    agent = pn.Agent("support", tools=[policy], model=server.model())
    return lambda **options: ws.run("support", agent=agent, **options)


def test_an_edit_a_regression_and_an_outage_are_told_apart(ws, server, replay, tmp_path):
    before = replay()
    baseline = pn.read_results(pn.export(before[SMALL_BASELINE], tmp_path / "baseline.jsonl"))
    assert gate(replay(), baseline=baseline) == []

    good, faults = server.answer, {"b": say("No idea."), "c": fail(400, "try later")}
    server.answer = lambda body: faults.get(prompt_of(body)) or good(body)
    ws.save_cases("support", cases(d={"contains": ["60 days"]}))
    after = replay()

    table = pn.diff(before, after).set_index("case").sort_index()
    assert table.change.tolist() == ["same", "regressed", "flaky", "edited"]
    assert table.errored.tolist() == [False, False, True, False]
    assert "tool policy was not called" in table.reason["b"]
    assert len(gate(after, baseline=before)) == 3
    assert "without the column checks" in gate(after, baseline=baseline)[2]
    for name in ("all.jsonl", "all.parquet"):
        pd.testing.assert_frame_equal(pn.read_results(pn.export(after, tmp_path / name)), after)
    history = pd.concat(map(ws.results, ws.runs().run_id))
    assert list(pn.plot(history, "history").axes[0].lines[0].get_ydata()) == [1, 1, 0.25]


def test_two_models_side_by_side(server, replay, tmp_path):
    good, strong = server.answer, server.model("strong")
    server.answer = lambda body: good(body) if body["model"] == "strong" else say("No idea.")
    results = replay(models=[server.model("weak"), strong], repeats=2)
    assert pn.summary(results, by=["model", "assertion"]).pass_rate.tolist() == [0, 0, 1, 1]
    assert pn.compare(results, baseline=strong)[["delta", "losses"]].to_numpy().tolist() == [[-1, 4]]
    assert "tool policy was not called" in pn.report(results, tmp_path / "a.md").read_text("utf-8")


def test_variants_with_scores_topics_and_prompts(ws, server, tmp_path):
    server.answer = lambda body: say(
        "Thirty days." if "Be exact" in str(body["messages"]) else "Ask someone."
    )
    expect = {"similar": {"text": "Thirty days.", "min": 0.9}}
    rows = [{"prompt": f"q{n}", "expect": expect, "topic": "ab"[n % 2], "skip": n == 8} for n in range(9)]
    ws.save_cases("support", rows)
    prompts = {"v1": "Be kind.", "v2": "Be exact."}
    agents = {
        name: pn.Agent("support", system_prompt=text, model=server.model()) for name, text in prompts.items()
    }
    results = ws.run("support", agents=agents)

    table = pn.summary(results, metric="similar")
    assert table[["variant", "cases", "skipped", "measured"]].to_numpy().tolist() == [
        ["v1", 9, 1, 8],
        ["v2", 9, 1, 8],
    ]
    assert table["mean"][0] < table["mean"][1] == 1
    assert pn.summary(results, by="topic").cases.tolist() == [5, 4]
    assert pn.compare(results, "v1", by="variant", metric="similar").verdict.tolist() == ["better"]
    markdown = pn.report(results, tmp_path / "a.md").read_text("utf-8")
    assert markdown.startswith("**Switch to v2")
    assert "- Be kind.\n+ Be exact." in markdown
