"""A log imported in parts, or again after it has grown, gives what one whole import gives."""

import json
from pathlib import Path

import pytest

import pepe_nb as pn

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.errors.PepeWarning")


def conversation():
    messages = []
    for turn in range(2):
        messages.append({"role": "user", "content": f"Refund order {turn}"})
        for name in ("find", "refund"):
            call = {"id": f"{name}{turn}", "type": "function", "function": {"name": name, "arguments": "{}"}}
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": "ok"})
        messages.append({"role": "assistant", "content": f"Refunded {turn}."})
    return messages


def requests():
    messages, usage = conversation(), {"prompt_tokens": 10, "completion_tokens": 1}
    return [
        {
            "request": {"model": "m", "messages": messages[:n]},
            "response": {
                "id": f"c{n}",
                "created": 1750000000 + n,
                "choices": [{"message": said}],
                "usage": usage,
            },
        }
        for n, said in enumerate(messages)
        if said["role"] == "assistant"
    ]


def responses(link):
    def item(message):
        if message["role"] == "tool":
            return {"type": "function_call_output", "call_id": message["tool_call_id"], "output": "ok"}
        for call in message.get("tool_calls", ()):
            return {"type": "function_call", "call_id": call["id"], **call["function"]}
        return message

    items, usage = list(map(item, conversation())), {"input_tokens": 10, "output_tokens": 1}
    return [
        {
            "request": {"model": "m", "input": [items[n]], **link(n)},
            "response": {"id": f"resp_{n}", "object": "response", "output": [items[n + 1]], "usage": usage},
        }
        for n in range(0, len(items), 2)
    ]


LOGS = {
    "requests": requests(),
    "chain": responses(lambda n: {"previous_response_id": f"resp_{n - 2}" if n else None}),
    "thread": responses(lambda n: {"conversation": "conv_68d4f0a1b2c34d5e9f"}),
    "lines": conversation(),
    "session lines": [said | {"session_id": "5b8aa5a2d2c872e8321c"} for said in conversation()],
}


def stored(tmp_path, name, *parts):
    ws = pn.Workspace(tmp_path / name)
    for number, part in enumerate(parts):
        path = tmp_path / f"{name}{number}.jsonl"
        path.write_text("".join(json.dumps(record) + "\n" for record in part))
        ws.import_traces(path)
    traces = sorted(map(ws.trace, ws.traces()["id"]), key=lambda trace: trace.turn)
    assert len({trace.conversation for trace in traces}) == 1
    return [(t.id, t.turn, t.at, t.prompt, t.reply, t.calls, t.tokens_in, t.context) for t in traces]


@pytest.mark.parametrize("kind", LOGS)
@pytest.mark.parametrize("cut", [2, 3, 4])
def test_a_log_that_grew(tmp_path, kind, cut):
    log = LOGS[kind]
    whole = stored(tmp_path, "whole", log)
    assert [turn[4] for turn in whole] == ["Refunded 0.", "Refunded 1."]
    assert stored(tmp_path, "grown", log[:cut], log, log[:cut]) == whole


@pytest.mark.parametrize(
    ("kind", "cut"),
    [
        *((kind, cut) for kind in ("requests", "chain", "thread") for cut in (1, 3, 5)),
        ("lines", 2),
        ("session lines", 3),
        ("session lines", 6),
        ("session lines", 8),
    ],
)
def test_a_log_in_two_parts(tmp_path, kind, cut):
    log = LOGS[kind]
    parts = log[:cut], log[cut:]
    assert stored(tmp_path, "parts", *parts, *parts) == stored(tmp_path, "whole", log)


@pytest.mark.parametrize("cut", [7, 11])
def test_a_claude_code_session_in_two_parts(tmp_path, cut):
    text = (Path(__file__).parents[1] / "data/shapes/claude_code.jsonl").read_text()
    log = list(map(json.loads, text.splitlines()))
    assert stored(tmp_path, "parts", log[:cut], log[cut:]) == stored(tmp_path, "whole", log)


def test_a_conversation_that_was_saved_mid_turn(tmp_path):
    whole = [{"id": 7, "messages": conversation()}]
    assert stored(tmp_path, "grown", [{"id": 7, "messages": conversation()[:2]}], whole) == stored(
        tmp_path, "whole", whole
    )


def test_two_files_with_a_session_of_one_name_are_two_conversations(read):
    def turn(text):
        return {
            "session_id": "1",
            "messages": [{"role": "user", "content": text}, {"role": "assistant", "content": "b"}],
        }

    (one, two), (other,) = read(turn("a"), turn("c")), read(turn("x"))
    assert one.conversation == two.conversation != other.conversation
    assert (one.turn, two.turn, other.turn) == (1, 2, 1)


def test_a_chain_of_responses_shares_one_list_of_messages(read):
    first, second = read(*LOGS["chain"])
    assert first.earlier.shared is second.earlier.shared
    assert (first.tokens_in, len(second.context), second.turn) == (30, 6, 2)


def test_conversations_that_open_alike_stay_apart(read):
    def request(name, *texts):
        *messages, said = [
            {"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)
        ]
        return {"request": {"messages": messages}, "response": {"id": name, "choices": [{"message": said}]}}

    openings = [request(name, "Hi", "Hello.") for name in "ab"]
    traces = read(*openings, *(request(name, "Hi", "Hello.", name, "Done.") for name in "xyz"))
    turns = {}
    for trace in traces:
        turns.setdefault(trace.conversation, []).append(trace.turn)
    assert sorted(turns.values()) == [[1, 2], [1, 2], [2]]


def test_an_import_shows_the_label_that_counts(tmp_path):
    (tmp_path / "log.json").write_text(json.dumps({"messages": conversation()[:6], "reward": 1}))
    ws = pn.Workspace(tmp_path / "home")
    ws.label(ws.import_traces(tmp_path / "log.json")["id"][0], "bad")
    assert ws.import_traces(tmp_path / "log.json")["label"].tolist() == ["bad"]
