"""A log imported in parts, or again after it has grown, gives what one whole import gives."""

import json
from pathlib import Path

import pytest

import pepe_nb as pn

pytestmark = pytest.mark.filterwarnings("ignore::pepe_nb.notes.PepeWarning")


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
            "timestamp": 1750000000 + n,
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


@pytest.mark.parametrize(("kind", "cut"), [("chain", 1), ("chain", 4), ("thread", 2), ("thread", 3)])
def test_the_whole_log_mends_a_later_part_that_came_first(tmp_path, kind, cut):
    log = LOGS[kind]
    assert stored(tmp_path, "parts", log[cut:], log) == stored(tmp_path, "whole", log)


def session(name):
    text = (Path(__file__).parents[1] / f"data/shapes/{name}.jsonl").read_text()
    return list(map(json.loads, text.splitlines()))


@pytest.mark.parametrize(
    ("name", "cut"), [("claude_code", 7), ("claude_code", 11), ("codex_rollout", 8), ("codex_rollout", 7)]
)
def test_a_coding_session_in_two_parts_in_any_order(tmp_path, name, cut):
    log = session(name)
    whole, start, rest = stored(tmp_path, "whole", log), log[:cut], log[cut:]
    assert stored(tmp_path, "parts", start, rest) == whole
    assert stored(tmp_path, "backwards", rest, start, rest) == whole
    assert stored(tmp_path, "mended", rest, log, start) == whole


def test_codex_lines_that_do_not_fit_the_last_rollout_are_not_joined_to_it(tmp_path):
    log, ws = session("codex_rollout"), pn.Workspace(tmp_path / "home")
    for name, lines in (("whole", log), ("other", [line | {"timestamp": "2026-03-01"} for line in log[6:]])):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    ws.import_traces(tmp_path / "whole.jsonl")
    with pytest.warns(pn.PepeWarning, match="lacks its first lines"):
        ws.import_traces(tmp_path / "other.jsonl")
    assert ws.conversations()["turns"].tolist() == [1, 1]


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


@pytest.mark.parametrize("together", [False, True], ids=["files", "folder"])
@pytest.mark.parametrize("shape", ["whole", "lines", "rows"])
def test_sessions_of_one_name_that_open_alike_part_ways(tmp_path, shape, together):
    ws, folder = pn.Workspace(tmp_path / "home"), tmp_path / "logs"
    folder.mkdir()
    for name, prompts in (("a", ["Hi", "a2"]), ("b", ["Hi", "b2", "b3"])):
        rows = [{"prompt": prompt, "reply": "Yes."} for prompt in prompts]
        said = [
            {"role": r, "content": t}
            for row in rows
            for r, t in zip(("user", "assistant"), row.values(), strict=True)
        ]
        records = {"whole": [{"messages": said}], "lines": said, "rows": rows}[shape]
        (folder / f"{name}.jsonl").write_text(
            "\n".join(json.dumps(one | {"session_id": "1"}) for one in records)
        )
    for source in ([folder] if together else sorted(folder.iterdir())) * 2:
        ws.import_traces(source)
    found = [[turn.prompt for turn in ws.conversation(key).turns] for key in ws.conversations()["id"]]
    assert sorted(found) == [["Hi", "a2"], ["b2", "b3"]]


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


@pytest.mark.parametrize("cut", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("together", [False, True], ids=["files", "folder"])
def test_requests_that_come_after_those_that_repeat_them_add_no_turn(ws, tmp_path, cut, together):
    log, folder = LOGS["requests"], tmp_path / "logs"
    folder.mkdir()
    for name, part in (("a", log[cut:]), ("b", log[:cut])):
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, part)))
    for source in ([folder] if together else sorted(folder.iterdir())) * 2:
        ws.import_traces(source)
    (key,) = ws.conversations()["id"]
    turns = [(turn.reply, turn.tools, turn.tokens_in) for turn in ws.conversation(key).turns]
    assert turns == [(f"Refunded {number}.", ["find", "refund"], 30) for number in range(2)]
