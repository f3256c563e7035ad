"""A prompt that Ollama cut to fit its window gives no verdict."""

import pytest
from support.model_server import say
from support.replay import result

import pepe_nb as pn


def ollama(window, **message):
    """It drops the oldest messages, and then half of what is still too long. A word is a token and a half."""

    def answer(body):
        sizes = [4 + len(said["content"].split()) * 3 // 2 for said in body["messages"]]
        while sum(sizes) > window and sizes[1:]:
            del sizes[0]
        read = sum(sizes) if sum(sizes) <= window else window // 2
        usage = {"prompt_tokens": read, "completion_tokens": 2}
        return say("Yes.", **message) | {"system_fingerprint": "fp_ollama", "usage": usage}

    return answer


LONG = {"prompt": "word " * 1400}
TALK = {"prompt": "word " * 300, "later_prompts": ["more " * 600, "last " * 500]}


@pytest.mark.parametrize("case", [LONG, TALK])
def test_it_is_an_error_until_the_window_is_larger(ws, server, case):
    agent, server.answer = pn.Agent("a", model=server.model()), ollama(2048)
    row = result(ws, agent, {"contains": "Yes"}, case, cache=True)
    assert row.status == "error" and "OLLAMA_CONTEXT_LENGTH" in row.error
    server.answer = ollama(4096)
    assert result(ws, agent, {"contains": "Yes"}, case, cache=True).passed


def test_a_count_may_fall_when_reasoning_is_dropped(ws, server):
    def counted(tokens, **message):
        usage = {"prompt_tokens": tokens, "completion_tokens": 2}
        return say("Yes.", **message) | {"system_fingerprint": "fp_ollama", "usage": usage}

    server.script(counted(400, reasoning="Hm."), counted(900), counted(500))
    case = {"prompt": "a", "later_prompts": ["b", "c"]}
    assert result(ws, pn.Agent("a", model=server.model()), {"contains": "Yes"}, case).passed
