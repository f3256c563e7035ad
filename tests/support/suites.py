"""Short ways to set up a suite and an agent."""

import time

import pepe_nb as pn


def write_suite(ws, prompts, expect=None, name="s"):
    """A suite with one case for each prompt (or that many numbered ones), all with the same checks."""
    prompts = [f"q{number}" for number in range(prompts)] if isinstance(prompts, int) else prompts
    expect = {"contains": ["hello"]} if expect is None else expect
    ws.save_cases(name, [{"name": prompt, "prompt": prompt, "expect": expect} for prompt in prompts])


def plain_agent(server, *tools, **settings):
    return pn.Agent("a", tools=tools, model=server.model(**{"max_retries": 0} | settings))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
