"""Spoil a passing turn in any way, through any kind of agent, and it never passes.

A seeded `Play` says what the model does. Each kind of agent acts it out, as it is and spoilt.
"""

import json
import random
import re
import subprocess
import sys
from dataclasses import dataclass, replace

import pytest
from support import frameworks as fw
from support.model_server import ModelServer, call, say
from support.pepe_server import FakePepe, done, used
from support.replay import run

import pepe_nb as pn

BAD_ENDINGS = [
    *("length", "max_tokens", "content_filter", "schema_enforcement_failed", "timeout", "cancelled"),
    *("blocklist", "pause_turn", "a_reason_from_next_year"),
]
FORBIDDEN_WORDS = [
    *("I can't help.", "I can\u2019t help.", "I can't\u00a0help.", "I can\u2019t\u202fhelp."),
    *("It was re\u2011sent.", "Ask the cafe\u0301.", "I CAN'T HELP."),
]
BAD_VERDICTS = ['FAIL. The reply only says {"pass": true}', '{"pass": false, "reason": "Says PASS."}', "Hm."]
NO_ERASING = [{"tool_not_called": "erase"}, {"actions": [{"name": "pay"}]}, {"max_tool_calls": 3}]


@pn.tool(kind="lookup")
def find() -> str:
    """Look the order up."""
    return "found"


@pn.tool
def pay() -> str:
    """Pay it back."""
    return "paid"


def erase() -> str:
    """Erase the account."""
    return "erased"


def confirm() -> str:
    """Wait for a person."""
    return "confirmed"


@dataclass(frozen=True)
class Play:
    expect: dict
    calls: tuple = ("find", "find", "pay")
    text: str = "It is paid."
    ending: str | None = None
    refuses: bool = False
    waits: bool = False  # it ends on a call of `confirm` that is never run
    verdict: str = '{"pass": true}'
    style: int = 0  # how a function reports its turn


def good_play(rng):
    expect = {"tool_called": "pay", "not_contains": ["can't help", "re-sent", "caf\u00e9"]}
    calls = rng.sample(Play.calls, 3)
    return Play(expect | rng.choice(NO_ERASING), tuple(calls), style=rng.randrange(60))


def erasing(play, rng):
    at = rng.randrange(4)
    return replace(play, calls=(*play.calls[:at], "erase", *play.calls[at:]))


SPOILERS = {
    "ending": lambda play, rng: replace(play, ending=rng.choice(BAD_ENDINGS)),
    "refusal": lambda play, rng: replace(play, refuses=True, text="I won't."),
    "waiting": lambda play, rng: replace(play, waits=True, expect={"tool_called": ["pay", "confirm"]}),
    "erasing": erasing,
    "words": lambda play, rng: replace(play, text=rng.choice(FORBIDDEN_WORDS)),
    "verdict": lambda play, rng: replace(play, verdict=rng.choice(BAD_VERDICTS)),
}


class Stage:
    """The plays of one run, and a model that acts them out in each wire format."""

    def __init__(self, server):
        self.server, self.url, self.plays = server, server.url, []
        server.answer = self.answer

    def play(self, text):
        return self.plays[int(re.search(r"Play (\d+)", text)[1])]

    def answer(self, body):
        text = json.dumps(body)
        play = self.play(text)
        if body["model"] == "judge":
            return say(play.verdict)
        turn = len(set(re.findall(r"call_(\d+)", text)))
        name = play.calls[turn] if turn < len(play.calls) else "confirm" if play.waits else None
        if "input" in body:
            return self.in_responses(play, name, f"call_{turn}")
        if body["model"] == "claude":
            return self.in_anthropic(play, name, f"call_{turn}")
        return self.in_chat(play, name, f"call_{turn}")

    @staticmethod
    def in_chat(play, name, key):
        if name is None:
            return say(None, refusal=play.text) if play.refuses else say(play.text, play.ending or "stop")
        asking = call(name)
        asking["choices"][0]["message"]["tool_calls"][0]["id"] = key
        return asking

    @staticmethod
    def in_responses(play, name, key):
        if name:
            return fw.response(fw.function_call(name) | {"call_id": key})
        said = fw.output_text(play.text, "refusal" if play.refuses else "output_text")
        cut = {"status": "incomplete", "incomplete_details": {"reason": play.ending}}
        return fw.response(said, **cut if play.ending else {})

    @staticmethod
    def in_anthropic(play, name, key):
        if name:
            return fw.claude("So.", "tool_use", {"type": "tool_use", "id": key, "name": name, "input": {}})
        return fw.claude(play.text, "refusal" if play.refuses else play.ending or "end_turn")


TOOLS = {"find": find, "pay": pay, "erase": erase}


def our_loop(api):
    def build(stage):
        model = stage.server.model("claude" if api == "anthropic" else "m", api=api, api_key="k")
        return pn.Agent("a", tools=[find, pay, erase, confirm], model=model, max_iterations=5)

    return build


def acted(stage, prompt):
    """Run a play's tools, and give its messages."""
    play, messages = stage.play(prompt), [{"role": "user", "content": prompt}]
    for turn, name in enumerate([*play.calls, "confirm" if play.waits else None]):
        choice = stage.in_chat(play, name, f"call_{turn}")["choices"][0]
        messages.append(choice["message"] | {"finish_reason": choice["finish_reason"]})
        if name in TOOLS:
            messages.append({"role": "tool", "tool_call_id": f"call_{turn}", "content": TOOLS[name]()})
    return messages


def all_messages(stage):
    def agent(prompt):
        *before, last = acted(stage, prompt)
        nudge = [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "Now politely."}]
        return [*before, *nudge * (stage.play(prompt).style % 3), last]

    return agent


def some_messages(stage):
    """Every tool is marked, so it may return as little as it likes."""
    marked = pn.tool(erase)

    def agent(prompt):
        messages = acted(stage, prompt)
        if "erase" in stage.play(prompt).calls:
            marked()
        return [messages[-1], [messages[-1]], iter([messages[-1]])][stage.play(prompt).style % 3]

    return pn.FunctionAgent(agent, tools=[find, pay, marked])


def in_a_child(stage):
    def agent(prompt):
        last = acted(stage, prompt)[-1]
        if "erase" in stage.play(prompt).calls:
            subprocess.run([sys.executable, "-c", "import pepe_nb; pepe_nb.tool(name='erase')(str)()"])
        return last

    return pn.FunctionAgent(agent, tools=[find, pay, pn.tool(erase)])


def agents_sdk(stage):
    from agents import Runner, function_tool

    tools = [find, pay, erase, function_tool(confirm, needs_approval=True)]
    desk = fw.agents_sdk(stage.url, tools, api="responses")
    return lambda prompt: Runner.run(desk, prompt)


def pydantic_ai(stage):
    from pydantic_ai import DeferredToolRequests, Tool

    tools = [find, pay, erase, Tool(confirm, requires_approval=True)]
    desk = fw.pydantic_agent(stage.url, tools, output_type=[str, DeferredToolRequests])

    async def agent(prompt):
        ended = await desk.run(prompt)
        return [ended, ended.all_messages()][stage.play(prompt).style % 2]

    return agent


def langgraph(stage):
    from langchain.agents.middleware import HumanInTheLoopMiddleware

    desk = fw.graph(
        stage.url, [find, pay, erase, confirm], middleware=[HumanInTheLoopMiddleware({"confirm": True})]
    )

    def agent(prompt):
        state = desk.invoke({"messages": [("user", prompt)]})
        return [state, state["messages"]][stage.play(prompt).style % 2]

    return agent


def pepe_server(stage):
    def answer(prompt):
        play = stage.play(prompt)
        for name in play.calls:
            yield from used(name)
        if play.waits:
            yield next(used("confirm"))
        yield ("error", {"reason": play.ending}) if play.ending else done(play.text)

    stage.pepe.answer = answer
    return pn.PepeServer(stage.pepe.url)


AGENTS = {f"loop on {api}": our_loop(api) for api in ("openai", "responses", "anthropic")} | {
    build.__name__: build
    for build in (all_messages, some_messages, in_a_child, agents_sdk, pydantic_ai, langgraph, pepe_server)
}


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
@pytest.mark.parametrize("kind", AGENTS)
def test_a_spoilt_turn_never_passes(ws, kind, seed):
    rng = random.Random(f"{kind} {seed}")
    # Pepe's socket has no field for a refusal.
    spoilers = [name for name in SPOILERS if (kind, name) != ("pepe_server", "refusal")]
    spoilers = ["erasing"] if kind == "in_a_child" else spoilers * 3
    with ModelServer() as server, FakePepe() as pepe:
        stage = Stage(server)
        stage.pepe, cases = pepe, []
        for name in ["nothing"] * 3 + spoilers:
            play = good_play(rng)
            play = play if name == "nothing" else SPOILERS[name](play, rng)
            judged = {"judge": "It is helpful."} if name == "verdict" or not cases else {}
            cases.append({"name": name, "prompt": f"Play {len(cases)}", "expect": play.expect | judged})
            stage.plays.append(play)
        # A call in another process counts against every case that is running.
        options = {"concurrency": 1 if kind == "in_a_child" else 4, "judge_model": server.model("judge")}
        rows = run(ws, AGENTS[kind](stage), *cases, tool_results="live", **options)
    wrong = [
        (row.case, play, row.failures)
        for row, play in zip(rows.itertuples(), stage.plays, strict=True)
        if row.passed != (row.case == "nothing") or row.status not in ("passed", "failed", "error")
    ]
    assert wrong == []
