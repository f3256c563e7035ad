"""Which functions that list no tools may run on a case with an action."""

import functools
import json
import re

import httpx
import pytest
from support.replay import result

import pepe_nb as pn

FIRED = []
REPLIES = {"Q0": ["Hello"]}
OLD = pn.Trace(prompt="Q", reply="Closed.", steps=[pn.Step("tool", "close_ticket", "Done.")])
EXPECT = {"actions": [{"name": "close_ticket", "args": {"ticket": 7}}]}


@pn.tool(kind="action")
def escalate_ticket(ticket: int) -> str:
    FIRED.append("escalate")
    return "Done."


def close_ticket(ticket: int) -> str:
    FIRED.append("close")
    return "Done."


def wipe_disk(disk: str) -> str:
    """Erase a disk."""
    FIRED.append("wipe")
    return "Done."


def tidy(text):
    return re.sub(r"\s+", " ", json.dumps(text))


def through_a_helper(prompt):
    return tidy(escalate_ticket(7))


def imports_late(prompt, greeting="Hi"):
    import time

    return f"{greeting} at {time.time()}"


class Greeter:
    def __init__(self):
        self.phrases = {"Q0": "Hello"}

    def __call__(self, prompt):
        return tidy(self.phrases[prompt])


def asks_a_model(url):
    import openai

    client = openai.OpenAI(base_url=url, api_key="none")
    return lambda prompt: client.chat.completions.create(
        model="m", messages=[{"role": "user", "content": tidy(prompt)}]
    )


@pytest.mark.parametrize(
    "agent",
    [
        lambda prompt: "OK",
        lambda prompt: f"I can't use {prompt.lower()}",
        lambda prompt: REPLIES.get(prompt)[0],
        lambda prompt: "No." if "close_ticket" in prompt else pn.Trace(prompt=prompt, reply="OK"),
        functools.partial(imports_late, greeting="Hello"),
        through_a_helper,
        Greeter(),
        lambda prompt: OLD.reply,
    ],
)
def test_one_that_cannot_act_runs(ws, agent):
    assert (result(ws, agent, EXPECT).status, FIRED) == ("failed", [])


@pytest.mark.slow
def test_so_does_one_that_only_asks_a_model(ws, server):
    assert result(ws, asks_a_model(server.url), EXPECT).reply == "Hello."


def closes(ticket):
    return close_ticket(ticket)


BY_NAME = {"close_ticket": tidy}
WRAPPED = pn.FunctionAgent(closes)


class Helpdesk:
    def answer(self, prompt):
        return self.act()

    def act(self):
        return close_ticket(7)


class Static:
    @classmethod
    def answer(cls, prompt):
        return cls.act()

    @staticmethod
    @functools.cache
    def act():
        return close_ticket(7)


def defines_its_tool(prompt):
    def close_ticket(ticket):
        FIRED.append("close")

    return close_ticket(7)


def imports_its_tools(prompt):
    from helpdesk import act

    return act()


@pytest.mark.parametrize(
    "agent",
    [
        lambda prompt: close_ticket(7),
        lambda prompt: closes(7),
        lambda prompt: BY_NAME[prompt]("c"),
        lambda prompt: tidy("c") if prompt == "close_ticket" else "No.",
        lambda prompt: globals()[prompt](7),
        lambda prompt: httpx.post("http://127.0.0.1:1", json=prompt).text,
        Helpdesk().answer,
        imports_its_tools,
        Static.answer,
        defines_its_tool,
        lambda prompt: WRAPPED(prompt),
    ],
)
def test_one_that_could_is_refused(ws, agent, tmp_path, monkeypatch):
    (tmp_path / "helpdesk.py").write_text("def act(): ...")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(pn.PepeError, match="would really run close_ticket"):
        result(ws, agent, EXPECT)
    assert FIRED == []


def agents_sdk():
    from agents import Agent, function_tool

    return Agent(name="front", handoffs=[Agent(name="back", tools=[function_tool(wipe_disk)])])


def pydantic_ai():
    import pydantic_ai

    return pydantic_ai.Agent("test", tools=[wipe_disk])


def langgraph():
    from langchain.agents import create_agent
    from langchain_core.language_models import FakeListChatModel

    return create_agent(FakeListChatModel(responses=[]), [wipe_disk])


class App:
    """It keeps its agent two steps from the function."""

    def __init__(self, agent):
        self.parts = {"agent": agent}

    def answer(self, prompt):
        return self.ask(prompt)

    def ask(self, prompt):
        return repr(self.parts["agent"])


@pytest.mark.slow
@pytest.mark.parametrize("build", [agents_sdk, pydantic_ai, langgraph])
def test_an_action_in_a_frameworks_agent_is_refused_though_no_case_names_it(ws, build):
    held = build()
    for agent in (lambda prompt: repr(held), App(held).answer):
        with pytest.raises(pn.PepeError, match="would really run wipe_disk"):
            result(ws, agent, {"contains": "x"})


@pytest.mark.slow
def test_so_is_one_whose_own_method_is_the_agent(ws):
    for agent in (pydantic_ai().run, langgraph().invoke):
        with pytest.raises(pn.PepeError, match="would really run wipe_disk"):
            result(ws, agent, {"contains": "x"})


@pytest.mark.slow
def test_a_frameworks_agent_with_no_tools_runs(ws):
    import pydantic_ai

    held = pydantic_ai.Agent("test")

    async def agent(prompt):
        return await held.run(prompt)

    assert result(ws, agent, {"contains": "success"}).passed


def builds_its_agent(prompt):
    import pydantic_ai

    return pydantic_ai.Agent("test", tools=[wipe_disk]).run_sync(prompt)


def loops_by_hand(url, act):
    def agent(prompt):
        body = {"messages": [{"role": "user", "content": prompt}], "tools": [{"name": "act"}]}
        answer = httpx.post(f"{url}/chat/completions", json=body).json()
        return act(7) if answer["choices"][0]["message"].get("tool_calls") else answer

    return agent


def test_one_that_offers_a_model_tools_must_list_them_unless_all_it_uses_are_marked(ws, server):
    for agent in (builds_its_agent, loops_by_hand(server.url, wipe_disk)):
        with pytest.raises(pn.PepeError, match=r"offers a model tools.*tools=\[\].*environment=.*live"):
            result(ws, agent, {"contains": "Hello"})
    assert server.requests == []
    assert result(ws, loops_by_hand(server.url, escalate_ticket), {"contains": "Hello"}).passed


def test_a_request_with_no_tools_needs_no_list_until_a_trace_shows_an_action(ws, server):
    url = f"{server.url}/chat/completions"

    def remote(prompt):
        return httpx.post(url, json={"messages": [{"role": "user", "content": prompt}]}).json()

    assert result(ws, remote, {"contains": "Hello"}).passed
    with ws.record("Close it", agent="remote") as turn:
        turn.reply = OLD
    with pytest.raises(pn.PepeError, match="would really run close_ticket"):
        result(ws, remote, {"contains": "Hello"})


def test_a_marked_namesake_does_not_vouch_for_a_remote_tool(ws):
    with pytest.raises(pn.PepeError, match="would really run escalate_ticket"):
        result(ws, lambda prompt: httpx.post("http://127.0.0.1:1").text, {"actions": ["escalate_ticket"]})


def test_a_list_given_to_record_holds_for_a_replay(ws, server):
    def agent(tools):
        return ws.record(loops_by_hand(server.url, lambda ticket: escalate_ticket(ticket)), tools=tools)

    assert result(ws, agent([escalate_ticket]), {"contains": "Hello"}).passed
    with pytest.raises(pn.PepeError, match="would really run wipe_disk"):
        result(ws, agent([wipe_disk]), {"contains": "Hello"})
