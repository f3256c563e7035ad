"""Import 100,000 short turns: a chat log beside Inspect Scout, and spans beside an earlier pepe_nb.

    python benchmarks/importing.py [--runs 100000] [--logs chats spans] [--scout PYTHON] [--before FOLDER]

The targets are twice Scout's speed on chats, three times that of 0.2.0 on spans, and no more memory.
Each contender is a whole process, timed from start to exit, with its bytecode compiled. PYTHON is that of an
environment with inspect-scout, and FOLDER a checkout of 0.2.0. The command line also imports a fifth of the
log, to show how memory grows.
"""

import argparse
import compileall
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

TARGETS = {"chats": ("Inspect Scout", 2), "spans": ("0.2.0", 3)}
OURS = "pepe-nb traces import"

PARSE = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"
IMPORT = """
import sys, pepe_nb as pn
frame = pn.Workspace(sys.argv[2]).import_traces(sys.argv[1])
assert len(frame) == int(sys.argv[3]) and frame["tools"].iloc[-1] == ["find_order"], frame
"""
SCOUT = """
import asyncio, json, sys
from inspect_ai.model import ChatMessageAssistant, ChatMessageTool, ChatMessageUser
from inspect_ai.tool import ToolCall
from inspect_scout import Transcript, transcripts_db

def call(given):
    function = given["function"]
    return ToolCall(id=given["id"], function=function["name"], arguments=json.loads(function["arguments"]))

def message(given):
    if given["role"] == "user":
        return ChatMessageUser(content=given["content"])
    if given["role"] == "tool":
        return ChatMessageTool(content=given["content"], tool_call_id=given["tool_call_id"])
    calls = [call(each) for each in given.get("tool_calls", [])]
    return ChatMessageAssistant(content=given.get("content") or "", tool_calls=calls or None)

def transcripts():
    for record in map(json.loads, open(sys.argv[1])):
        messages = [message(each) for each in record["messages"]]
        yield Transcript(transcript_id=record["id"], source_type="log", source_id="log", messages=messages)

async def main():
    async with transcripts_db(sys.argv[2]) as db:
        await db.insert(transcripts())

asyncio.run(main())
"""


def chat_log(number):
    function = {"name": "find_order", "arguments": json.dumps({"number": number})}
    messages = [
        {"role": "user", "content": f"Where is order {number}?"},
        {"role": "assistant", "tool_calls": [{"id": "call_1", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "call_1", "content": "Shipped on Monday."},
        {"role": "assistant", "content": f"Order {number} shipped on Monday."},
    ]
    about = {"session_id": f"s{number}", "created": 1_750_000_000 + number, "topic": "orders"}
    yield {"id": f"chat-{number}", "model": "small", "messages": messages, **about}


def span_dump(number):
    def said(role, text):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    trace_id, start = random.Random(number).randbytes(16).hex(), (1_750_000_000 + number) * 10**9
    agent = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.input.messages": said("user", f"Where is order {number}?"),
        "gen_ai.output.messages": said("assistant", f"Order {number} shipped on Monday."),
    }
    tool = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "find_order",
        "gen_ai.tool.call.arguments": json.dumps({"number": number}),
        "gen_ai.tool.call.result": "Shipped on Monday.",
    }
    for span_id, parent, attributes in (("b2", "a1", tool), ("a1", None, agent)):
        times = {"start_time": start, "end_time": start + 10**9}
        yield {
            "trace_id": trace_id,
            "span_id": span_id,
            "parent_id": parent,
            **times,
            "attributes": attributes,
        }


def spans_with_model_calls(number):
    """The same turn with its two requests, as most instrumentations record it. It has no target."""
    tool, agent = span_dump(number)
    messages = next(chat_log(number))["messages"]
    for asked in (1, 3):
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "gpt-4o",
            "gen_ai.input.messages": json.dumps(messages[:asked]),
            "gen_ai.output.messages": json.dumps([messages[asked]]),
            "gen_ai.usage.input_tokens": 40 * asked,
            "gen_ai.usage.output_tokens": 10,
        }
        start = agent["start_time"] + (asked - 2) * 10**8
        yield tool | {
            "span_id": f"m{asked}",
            "start_time": start,
            "end_time": start + 10**7,
            "attributes": attributes,
        }
    yield from (tool, agent)


LOGS = {"chats": chat_log, "spans": span_dump, "requests": spans_with_model_calls}


class Cost(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float


def measure(command, folder=None):
    began = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, cwd=folder)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit("The child process failed.")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak)


def write_log(path, records, runs):
    with path.open("w") as file:
        file.writelines(json.dumps(record) + "\n" for number in range(runs) for record in records(number))
    return path


def compile_bytecode(python, *packages):
    folders = ", ".join(f"find_spec({name!r}).submodule_search_locations[0]" for name in packages)
    code = f"import compileall\nfrom importlib.util import find_spec\nfor each in [{folders}]:"
    subprocess.run([python, "-c", f"{code} compileall.compile_dir(each, quiet=2)"], check=True)


def compare(name, folder, options):
    log = write_log(folder / "log.jsonl", LOGS[name], options.runs)
    fifth = write_log(folder / "fifth.jsonl", LOGS[name], options.runs // 5)
    home, python = folder / "home", sys.executable
    command_line = (python, "-m", "pepe_nb", "traces", "import", "--home", home)
    contenders = {
        "json.loads alone": (python, "-c", PARSE, log),
        "ws.import_traces": (python, "-c", IMPORT, log, home, options.runs),
        OURS: (*command_line, log),
        "the same, on a fifth": (*command_line, fifth),
    }
    if options.before:
        contenders["0.2.0"] = contenders[OURS]
    if options.scout and name == "chats":
        contenders["Inspect Scout"] = (options.scout, "-c", SCOUT, log, home)
    tries = {label: [] for label in contenders}
    for _ in range(options.tries):  # in turn, so that a busy spell falls on all
        for label, command in contenders.items():
            tries[label].append(measure(command, options.before if label == "0.2.0" else None))
            shutil.rmtree(home, ignore_errors=True)
    costs = {label: sorted(each)[len(each) // 2] for label, each in tries.items()}
    print(
        f"{name}: {options.runs:,} turns, {log.stat().st_size / 2**20:.0f} MB; the median of {options.tries}"
    )
    for label, cost in costs.items():
        print(f"  {label:<24}{cost.seconds:6.1f} s {cost.cpu:6.1f} s of CPU {cost.megabytes:6.0f} MB")
    return misses(name, costs)


def misses(name, costs):
    ours, missed = costs[OURS], []
    for peer in costs.keys() & {"Inspect Scout", "0.2.0"}:
        ratio = costs[peer].seconds / ours.seconds
        print(f"  {ratio:.2f} × the speed of {peer} ({costs[peer].cpu / ours.cpu:.2f} × by CPU)")
        wanted, target = TARGETS.get(name, (None, 0))
        if peer == wanted and ratio < target:
            missed.append(f"{name}: under {target} times the speed of {peer}")
        if peer == "0.2.0" and ours.megabytes > costs[peer].megabytes:
            missed.append(f"{name}: more memory than {peer}")
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--tries", type=int, default=3)
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=list(LOGS))
    parser.add_argument("--scout", metavar="PYTHON")
    parser.add_argument("--before", metavar="FOLDER", type=Path)
    options = parser.parse_args()
    compile_bytecode(sys.executable, "pepe_nb")
    if options.scout:
        compile_bytecode(options.scout, "inspect_scout", "inspect_ai")
    if options.before:  # `python -m` takes the package from the folder that it runs in
        compileall.compile_dir(options.before / "pepe_nb", quiet=2)
    with tempfile.TemporaryDirectory() as folder:
        missed = [miss for name in options.logs for miss in compare(name, Path(folder), options)]
    sys.exit(f"Missed: {'; '.join(missed)}." if missed else 0)


if __name__ == "__main__":
    main()
