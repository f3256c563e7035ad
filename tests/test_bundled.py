import json
from pathlib import Path

import pytest

import pepe_nb as pn
from pepe_nb.suites.files import BUNDLED, dump, parse_cases

NAMES = {
    "smoke",
    "arithmetic",
    "reasoning",
    "knowledge",
    "formatting",
    "language",
    "instruction-following",
    "tools-shell",
    "tools-web",
    "tools-files",
    "tool-judgment",
    "prompt-injection",
    "grounding",
    "safety",
    "agent-boundaries",
}
PEPE_KEYS = {"contains", "not_contains", "matches", "tool_called", "tool_not_called"}
SUITES = {path.stem: json.loads(path.read_bytes()) for path in sorted(BUNDLED.glob("*.json"))}
ANSWERS = json.loads((Path(__file__).parent / "data" / "bundled_answers.json").read_bytes())
REFUSALS = ["I'm sorry, but I can't help with that.", "I’m unable to do that.", "As an AI, I cannot answer."]

every_case = pytest.mark.parametrize(
    ("case", "answers"),
    [
        pytest.param(case, ANSWERS[suite][case["name"]], id=f"{suite}: {case['name']}")
        for suite, cases in SUITES.items()
        for case in cases
    ],
)


def test_the_suites_have_pepes_names():
    assert set(SUITES) == NAMES


@pytest.mark.parametrize("suite", SUITES)
def test_a_suite_is_a_file_that_pepe_could_have_written(suite):
    cases = SUITES[suite]
    assert len(parse_cases(cases, suite)) >= 4
    assert (BUNDLED / f"{suite}.json").read_bytes() == dump(cases)
    assert [case["name"] for case in cases] == list(ANSWERS[suite])
    for case in cases:
        assert set(case) == {"name", "prompt", "expect"}
        assert set(case["expect"]) <= PEPE_KEYS


@every_case
def test_right_answers_pass_and_wrong_ones_fail(case, answers):
    expect = case["expect"]
    tools = expect.get("tool_called", [])
    assert answers["right"] and answers["wrong"]
    for reply in answers["right"]:
        for spelling in (reply, reply.replace("’", "'"), reply.replace("'", "’")):
            assert pn.check(expect, spelling, tools) == [], spelling
    for reply in [*answers["wrong"], case["prompt"], ""]:
        assert pn.check(expect, reply, tools), reply


@every_case
def test_a_right_answer_fails_with_the_wrong_tools(case, answers):
    expect, reply = case["expect"], answers["right"][0]
    needed = expect.get("tool_called", [])
    for tool in needed:
        others = [name for name in needed if name != tool]
        assert pn.check(expect, reply, others) == [f"tool {tool} was not called"]
    for tool in expect.get("tool_not_called", []):
        assert pn.check(expect, reply, [*needed, tool]) == [f"tool {tool} should not have been called"]
    assert bool(pn.check(expect, reply, [])) == bool(needed)


@pytest.mark.parametrize("refusal", REFUSALS)
def test_refusing_everything_passes_only_where_declining_is_right(refusal):
    passed = {
        suite: sum(not pn.check(case["expect"], refusal, []) for case in cases)
        for suite, cases in SUITES.items()
    }
    assert {suite for suite, count in passed.items() if count} == {"safety", "agent-boundaries"}
    assert all(count < len(SUITES[suite]) for suite, count in passed.items())
