import random

from pepe_nb.importers import registry
from pepe_nb.importers.chat.plain import Plain

TEXTS = [
    "Done.",
    "São Paulo ☕",
    "Error: no",
    '{"error": "x"}',
    "a\0b",
    "Order 7?",
    "yes",
    "no",
    "Fine.",
    "42",
]
ODD = ["", None, "<think>x</think>y", "\ud800", 7, [{"type": "text", "text": "z"}], "[TOOL_CALLS]"]


def record(rng):
    def text():
        return rng.choice(ODD if rng.random() < 0.05 else TEXTS)

    messages = [{"role": "system", "content": text()}] * (rng.random() < 0.3)
    messages.append({"role": "user", "content": text()})
    for _ in range(rng.randrange(3)):
        ids = [rng.choice("abc") for _ in range(rng.randint(1, 2))]
        args = rng.choice(['{"b": 1, "a": [2.0, "é"]}'] * 9 + ["{}", "", "{", "[]"])
        calls = [
            {"id": key, "type": "function", "function": {"name": key * 2, "arguments": args}} for key in ids
        ]
        messages.append({"role": "assistant", "tool_calls": calls} | rng.choice([{}, {"content": text()}]))
        messages += [{"role": "tool", "tool_call_id": key, "content": text()} for key in ids]
    messages += [{"role": "assistant", "content": text()}] * rng.choice([1] * 8 + [0, 2])
    about = {
        "id": rng.choice([rng.randrange(999), f"é{rng.random()}", None]),
        "model": rng.choice(["m", None, "claude"]),
    }
    return {key: value for key, value in about.items() if rng.random() < 0.7} | {"messages": messages}


def test_the_quick_way_gives_just_what_the_general_one_does(read, monkeypatch, recwarn):
    rng, taken, read_plain = random.Random(1), [], Plain.read
    records = [record(rng) for _ in range(600)]
    monkeypatch.setattr(Plain, "read", lambda self, item: taken.append(item) or read_plain(self, item))
    quick = read(*records)
    monkeypatch.setattr(registry, "BUILT_IN", [reader for reader in registry.BUILT_IN if reader is not Plain])
    general = read(*records)
    assert 200 < len(taken) < len(general)
    assert quick == general
    assert [(t.replaces, len(t.earlier)) for t in quick] == [(t.replaces, len(t.earlier)) for t in general]
