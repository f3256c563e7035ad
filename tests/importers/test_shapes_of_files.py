"""One small exchange in each format that people have: read whole, or refused for the true reason."""

import json
import random
import warnings
from pathlib import Path

import pytest

from pepe_nb.errors import PepeError
from pepe_nb.importers.reader import read_traces
from pepe_nb.notes import PepeWarning
from pepe_nb.traces.values import decoded

DATA = Path(__file__).parents[1] / "data"
SHAPES = DATA / "shapes"
pytestmark = pytest.mark.filterwarnings("error::pepe_nb.notes.PepeWarning")

KETTLES = {
    "adk_evalset.json": ("adk", None),
    "adk_session.json": ("adk", '{"count": 4}'),
    "atif_openhands.json": ("atif", '{"count": 4}'),
    "azure_agent_eval.jsonl": ("azure", '{"count": 4}'),
    "gemini_api_pairs.jsonl": ("gemini", '{"count": 4}'),
    "inspect_log.json": ("inspect", '{"count": 4}'),
    "inspect_samples.json": ("inspect", '{"count": 4}'),
    "llamafactory_reason_tool.jsonl": ("sharegpt", '{"count": 4}'),
    "responses_api_pairs.jsonl": ("openai", '{"count": 4}'),
    "sharegpt_glaive.json": ("sharegpt", '{"count": 4}'),
}
REFUSED = {
    "azure_qa_dataset.jsonl": "test cases, with no replies",
    "chatgpt_export.json": "a ChatGPT export",
    "gemini_cli.json": "a Gemini CLI session",
    "mini_swe.traj.json": "a mini-swe-agent trajectory",
    "openhands_demo.json": "OpenHands events",
    "promptfoo_tests.csv": "test cases, with no replies",
}


def traces(name):
    return list(read_traces(SHAPES / name))


@pytest.mark.parametrize("name", KETTLES)
def test_the_turn_is_read_whole(name):
    format, result = KETTLES[name]
    (trace,) = traces(name)
    assert (trace.prompt, trace.reply) == (
        "Is the blue kettle in stock?",
        "Yes, 4 blue kettles are in stock.",
    )
    assert [(call.name, call.args, call.text, call.status) for call in trace.calls] == [
        ("check_stock", {"item": "blue kettle"}, result, "ok")
    ]
    assert (trace.source, trace.problem, trace.tools_visible, trace.turn) == (format, None, True, 1)
    assert list(read_traces(SHAPES / name, format)) == [trace]


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_gives_the_true_reason(name):
    with pytest.raises(PepeError, match=REFUSED[name]):
        traces(name)


def test_claude_code():
    first, second = traces("claude_code.jsonl")
    assert (first.prompt, first.tools, first.history) == (
        "Is the blue kettle in stock?",
        ["Grep", "Read"],
        [],
    )
    assert [(t.tokens_in, t.tokens_out, t.error) for t in (first, second)] == [
        (2200, 40, None),
        (1400, 20, "the user interrupted the turn"),
    ]
    assert (first.calls[0].seconds, first.seconds, first.meta["cwd"]) == (1, 6, "/srv/shop")


def test_codex():
    (trace,) = traces("codex_rollout.jsonl")
    assert (trace.prompt, trace.history, trace.model) == ("Is the blue kettle in stock?", [], "gpt-example")
    assert [(call.name, call.text) for call in trace.calls] == [("shell", "blue kettle,4")]


@pytest.mark.parametrize("name", ["bedrock_invocation_log.jsonl", "bedrock_pair.jsonl"])
def test_bedrock(name):
    (trace,) = traces(name)
    assert (trace.prompt, trace.tools, trace.reply) == ("Where is order 7?", ["find_order"], "Ships today.")
    assert (trace.model, trace.tokens_in, list(trace.tool_schemas)) == ("m", 100, ["find_order"])
    assert [step.tokens_cached for step in trace.steps if step.kind == "usage"] == [40]


def test_geminis_sdk():
    trace = traces("log_gemini.jsonl")[-1]
    assert [call.text for call in trace.calls] == [
        '{"status": "packed", "parcel": "P-9"}',
        "Leaves the depot today.",
    ]
    assert (trace.reply, trace.tokens_in, trace.tokens_out) == ("Order 7 ships today.", 600, 60)
    assert (trace.system_prompt, len(trace.history)) == ("You are support.", 2)
    assert "SECRET" not in json.dumps(trace.to_dict())


def test_the_responses_apis_own_tools_and_commentary():
    assert traces("responses_shell.jsonl")[0].tools == ["shell", "apply_patch", "computer"]
    (trace,) = traces("responses_unfinished_shell.jsonl")
    assert (trace.reply, [call.status for call in trace.calls]) == (None, ["unanswered"])


def test_an_image_leaves_a_mark_and_thinking_leaves_nothing():
    (trace,) = traces("image_prompt.json")
    assert (trace.prompt, trace.media) == ("What is the total on this receipt?\n[image]", ["[image]"])
    assert traces("think_log.jsonl")[0].reply == "Lyon."


READABLE = [
    *(path for path in sorted(SHAPES.iterdir()) if path.name not in REFUSED),
    *sorted((DATA / "imports").glob("openai-*")),
    *sorted((DATA / "imports").glob("anthropic-*")),
]
LISTS = {
    *("messages", "conversations", "contents", "input", "output", "content", "parts", "tool_calls"),
    *("steps", "events", "query", "response", "tool_uses"),
}


def places(value, key=None):
    """The lists of messages, parts and calls in a record."""
    if isinstance(value, list):
        if key in LISTS and value and all(isinstance(item, dict) for item in value):
            yield value
        for item in value:
            yield from places(item)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from places(item, name)


@pytest.mark.parametrize("sample", READABLE, ids=lambda path: path.stem)
def test_an_unknown_part_is_named_wherever_it_is_put(sample, tmp_path):
    rng, path, text = random.Random(sample.name), tmp_path / "log.jsonl", sample.read_text("utf-8")
    for _ in range(25):
        records = list(map(json.loads, text.splitlines() if sample.suffix == ".jsonl" else [text]))
        spots = [found for record in records for found in places(record, "messages")]
        spot = rng.choice(spots) if spots and rng.random() < 0.9 else records
        tag = f"{rng.choice(['hologram', 'teleport_call'])}_{rng.randrange(1000)}"
        spot.insert(rng.randint(1, len(spot)), {"type": tag, "detail": "x"})
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", PepeWarning)
            found = list(read_traces(path))
        said = " ".join(str(warning.message) for warning in caught)
        assert tag in said, (tag, records)
        if "call" in tag and "Could not read" in said and "result block" not in said:
            assert not all(trace.tools_visible for trace in found), (tag, records)


def with_one_more(value, item, key=None):
    """Copies of a span, each with the item in another of its lists, which may be JSON inside text."""
    if isinstance(value, str) and (inner := decoded(value)) is not value and not isinstance(inner, str):
        yield from map(json.dumps, with_one_more(inner, item, key))
    elif isinstance(value, list):
        listing = key in LISTS or str(key).endswith("put.messages")
        if listing and value and all(isinstance(one, dict) for one in value):
            yield [*value, item]
        for at, one in enumerate(value):
            yield from ([*value[:at], new, *value[at + 1 :]] for new in with_one_more(one, item))
    elif isinstance(value, dict) and value.get("type") != "reasoning":
        for name, one in value.items():
            named = {"value": value.get("key"), "stringValue": key}.get(name, name)  # as OTLP wraps it
            yield from (value | {name: new} for new in with_one_more(one, item, named))


WITH_LISTS = ("builtin_", "genai_chat_noroot", "langfuse", "langsmith_[arv]", "llmetry", "mlflow")
SPANS = [path for start in WITH_LISTS for path in sorted((DATA / "spans").glob(f"{start}*"))]


@pytest.mark.parametrize("sample", SPANS, ids=lambda path: path.stem)
def test_an_unknown_part_of_a_span_is_named_wherever_it_is_put(sample, read):
    text = sample.read_text("utf-8")
    records = list(map(json.loads, text.splitlines() if sample.suffix == ".jsonl" else [text]))
    spoilt = list(with_one_more(records, {"type": "teleport_call", "detail": "x"}))
    assert spoilt
    for records in random.Random(sample.name).sample(spoilt, min(len(spoilt), 8)):
        with pytest.warns(PepeWarning, match="teleport_call") as caught:
            found = read(*records)
        assert "result block" in str(caught[0].message) or not all(trace.tools_visible for trace in found)
