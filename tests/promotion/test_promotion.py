import json
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import pepe_nb as pn

DATA = Path(__file__).parents[1] / "data"
PROMOTIONS = {entry["note"]: entry for entry in json.loads((DATA / "promotions.json").read_bytes())}

# Where we differ from Pepe on purpose.
REFUSED = {
    "error outcome without a reason is accepted": "the run failed",
    "unknown outcome": "'unknown'",
    "empty outcome": "'unknown'",
    "running outcome is accepted": "'running'",
    "clipped prompt": "clipped.*prompt=",
} | dict.fromkeys(
    ("no tools", "no events", "null events", "unknown event kinds ignored", "denied tool becomes required"),
    "no fact was found.*contains=",
)
CHANGED = {
    "empty name is kept": {"name": "When does order 5512 ship?"},
    "label first line is spaces": {"name": "Hello there"},
    "label leading CRLF": {"name": "Hello there"},
    "label only spaces": {"name": "case"},
    "done event is honoured": {"expect": {"facts": ["final"]}},
    "null assistant text is skipped": {"expect": {"facts": ["earlier"]}},
}
FOR_THE_DEFAULT_AGENT = ("null agent", "empty agent")
PEPE_REFUSALS = {"failed": "the run failed", "no_prompt": "no prompt"}


@pytest.fixture
def promote(ws):
    """Put one of Pepe's records in the home, promote it, and return the warnings."""

    def promote_record(record, **options):
        folder = ws.home / "data" / "traces" / "harbor"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{record['id']}.json").write_text(json.dumps(record))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            ws.promote(record["id"], **options)
        assert all(warning.filename == __file__ for warning in caught)
        return " ".join(str(warning.message) for warning in caught)

    return promote_record


def record(note="plain", **changes):
    return PROMOTIONS[note]["trace"] | changes


@pytest.mark.parametrize("note", PROMOTIONS)
def test_the_case_is_pepes_but_for_its_faults(ws, promote, saved, note):
    entry = PROMOTIONS[note]
    if refusal := REFUSED.get(note) or PEPE_REFUSALS.get(entry.get("error")):
        with pytest.raises(pn.PepeError, match=refusal):
            promote(entry["trace"], **entry["options"])
        assert not (ws.home / "evals").exists()
        return
    if note in FOR_THE_DEFAULT_AGENT:
        wanted = PROMOTIONS["plain"]["case"] | {"from_trace": entry["trace"]["id"]}
        del wanted["agent"]
    else:
        wanted = entry["case"] | CHANGED.get(note, {})
    promote(entry["trace"], **entry["options"])
    (case,) = saved("recorded")
    assert case == wanted | ({} if wanted["expect"] else {"expect": {"facts": case["expect"]["facts"]}})


@pytest.mark.parametrize(
    ("note", "warning"),
    [
        ("contains empty string", ""),
        ("contains not in the recorded reply, duplicates kept", 'reply is missing "Friday"'),
        ("no final reply: interim text is recorded", "no final reply"),
        ("plain", ""),
    ],
)
def test_warnings(promote, note, warning):
    said = promote(record(note), **PROMOTIONS[note]["options"])
    assert warning in said if warning else said == ""


def test_a_replay_is_pointed_out(promote, capsys):
    promote(record("eval run"), **PROMOTIONS["eval run"]["options"])
    assert "not real traffic" in capsys.readouterr().out


def test_a_clipped_prompt_can_be_supplied(promote, saved):
    promote(record("clipped prompt"), prompt="The whole text.", name=7)
    assert (saved("recorded")[0]["prompt"], saved("recorded")[0]["name"]) == ("The whole text.", "7")


def test_a_later_turn_keeps_the_conversation(promote, saved):
    promote(record(session="web:1"))
    said = promote(record(session="web:1", id="1786000009000000", at=1786000009, prompt="And 5513?"))
    assert "middle of a conversation" in said
    assert saved("recorded")[1]["history"] == [
        {"role": "user", "content": "When does order 5512 ship?"},
        {"role": "assistant", "content": "It ships on Tuesday."},
    ]


@pytest.mark.parametrize("outer", ["send_to_agent", "run_code"])
def test_tools_that_a_replay_cannot_see_are_left_out(promote, saved, outer):
    order = [("call", outer), ("call", "list_dir"), ("call", "bash"), ("result", "bash")]
    order += [("result", outer), ("result", "list_dir"), ("call", "read_file"), ("result", "read_file")]
    events = [{"t": f"tool_{kind}", "name": name, "args": "{}", "out": "ok"} for kind, name in order]
    said = promote(record(events=[*events, {"t": "assistant", "text": "Done."}]))
    assert saved("recorded")[0]["expect"] == {"tool_called": [outer, "list_dir", "read_file"]}
    assert "bash is not asserted: it ran inside another tool" in said


def test_tool_results_are_kept_on_request(promote, saved):
    events = record()["events"]
    long = [events[1] | {"name": "dump"}, events[2] | {"name": "dump", "out": "x" * 4000 + " (clipped)"}]
    said = promote(record(events=[*long, *events]), keep_tool_results=True)
    clipped, whole = saved("recorded")[0]["tool_results"]
    assert whole == {"name": "read_file", "args": {"path": "orders.csv"}, "result": "5512,Tuesday"}
    assert clipped["clipped"] is True
    assert "recording of dump was clipped" in said


def test_promoting_again_adds_nothing(ws, promote):
    promote(record(), contains="Tuesday")
    before = (ws.home / "evals" / "recorded.json").read_bytes()
    assert promote(record(), contains="Tuesday") == ""
    assert "already holds" in promote(record(), contains="ships")
    assert (ws.home / "evals" / "recorded.json").read_bytes() == before


@pytest.mark.parametrize("suite", ["../x", "a/b", "a\\b", "..", ".hidden", "", "a\0", "C:x", "x" * 300, None])
def test_a_suite_name_stays_inside_evals(ws, suite):
    with pytest.raises(pn.PepeError, match="suite name"):
        ws.promote(pn.Trace(prompt="Hi", reply="Hello", tools=["a"]), suite=suite)
    assert not list(ws.home.parent.rglob("*.json"))


def test_a_bundled_name_does_not_copy_the_bundled_cases(promote, saved):
    assert "hides the bundled suite" in promote(record(), suite="smoke")
    assert len(saved("smoke")) == 1


def test_model_text_with_a_lone_surrogate_or_nul_is_saved(ws, saved):
    ws.promote(pn.Trace(prompt="a\0\ud83d", reply="b\udc00\0", tools=["t"]), suite="s")
    assert (saved()[0]["prompt"], saved()[0]["recorded"]) == ("a\0\ufffd", "b\ufffd\0")
    assert list(ws.cases("s").recorded) == ["b\ufffd\0"]


# Forked from one interpreter, which spares twenty imports.
PROMOTERS = """
import multiprocessing, sys, pepe_nb as pn
ws, context = pn.Workspace(sys.argv[1]), multiprocessing.get_context("fork")
together = context.Barrier(20)
pn.Case(prompt="Load the model once.")

def promote(own):
    together.wait()
    for key in (own, "shared"):
        ws.promote(pn.Trace(id=key, prompt=key, reply="Hi", tools=["t"]), suite="s")

children = [context.Process(target=promote, args=(str(number),)) for number in range(20)]
for child in children:
    child.start()
sys.exit(any(child.join() or child.exitcode for child in children))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_twenty_processes_lose_no_case(ws, saved):
    subprocess.run([sys.executable, "-c", PROMOTERS, ws.home], check=True)
    assert sorted(case["from_trace"] for case in saved()) == sorted([*map(str, range(20)), "shared"])
    assert [path.name for path in (ws.home / "evals").iterdir()] == ["s.json"]
