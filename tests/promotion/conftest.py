import json

import pytest

import pepe_nb as pn


@pytest.fixture
def did():
    """A one-turn conversation from calls, each (name, args) or (name, args, result)."""

    def conversation(*calls, prompt="Go ahead.", reply="Done.", **fields):
        steps = []
        for name, args, *result in calls:
            text = result[0] if result else "ok"
            steps.append(pn.Step("tool", name, text if isinstance(text, str) else json.dumps(text), args))
        turn = pn.Trace(prompt=prompt, reply=reply, steps=steps, **fields)
        return pn.Conversation(f"conv-{turn.id}", [turn])

    return conversation
