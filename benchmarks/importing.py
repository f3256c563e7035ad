"""Import a chat log of 100,000 short turns, beside Inspect Scout. The target is twice its speed.

    python benchmarks/importing.py [--runs 100000] [--formats openai fields otel] [--scout PYTHON]

Each contender is a whole process, timed from start to exit, with its bytecode compiled. PYTHON is that of an
environment with inspect-scout. The command line also imports a fifth of the log, to show how memory grows.
"""

import argparse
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

TARGET_RATIO = 2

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
    yield {"id": f"chat-{number}", "model": "small", "messages": messages}


def chat_log_with_fields(number):
    """Bare records take a quick path. These take the general reader."""
    for record in chat_log(number):
        yield record | {"session_id": f"s{number}", "created": 1_750_000_000 + number, "topic": "orders"}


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


FORMATS = {"openai": chat_log, "fields": chat_log_with_fields, "otel": span_dump}


class Cost(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float


def measure(*command):
    began = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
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
    log = write_log(folder / "log.jsonl", FORMATS[name], options.runs)
    fifth = write_log(folder / "fifth.jsonl", FORMATS[name], options.runs // 5)
    home, python = folder / "home", sys.executable
    command_line = (python, "-m", "pepe_nb", "traces", "import", "--home", home)
    contenders = {
        "json.loads alone": (python, "-c", PARSE, log),
        "ws.import_traces": (python, "-c", IMPORT, log, home, options.runs),
        "pepe-nb traces import": (*command_line, log),
        "the same, on a fifth": (*command_line, fifth),
    }
    if options.scout and name != "otel":
        contenders["Inspect Scout"] = (options.scout, "-c", SCOUT, log, home)
    tries = {label: [] for label in contenders}
    for _ in range(options.tries):  # in turn, so that a busy spell falls on all
        for label, command in contenders.items():
            tries[label].append(measure(*command))
            shutil.rmtree(home, ignore_errors=True)
    costs = {label: sorted(each)[len(each) // 2] for label, each in tries.items()}
    print(
        f"{name}: {options.runs:,} turns, {log.stat().st_size / 2**20:.0f} MB; the median of {options.tries}"
    )
    scout = costs.get("Inspect Scout")
    for label, cost in costs.items():
        line = f"  {label:<24}{cost.seconds:6.1f} s {cost.cpu:6.1f} s of CPU {cost.megabytes:6.0f} MB"
        if scout and "import" in label:
            line += (
                f"   {scout.seconds / cost.seconds:.2f} × Scout's speed ({scout.cpu / cost.cpu:.2f} × by CPU)"
            )
        print(line)
    return not scout or scout.seconds / costs["pepe-nb traces import"].seconds >= TARGET_RATIO


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--tries", type=int, default=3)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--scout", metavar="PYTHON")
    options = parser.parse_args()
    compile_bytecode(sys.executable, "pepe_nb")
    if options.scout:
        compile_bytecode(options.scout, "inspect_scout", "inspect_ai")
    with tempfile.TemporaryDirectory() as folder:
        met = [compare(name, Path(folder), options) for name in options.formats]
    sys.exit(0 if all(met) else f"Missed the target of {TARGET_RATIO} times Scout's speed.")


if __name__ == "__main__":
    main()
