"""Import 100,000 short runs from JSON Lines. The target is under 30 s and 300 MB.

Each import runs in a child process, timed from start to exit, beside a bare `json.loads` pass over the file.

    python benchmarks/importing.py [--runs 100000] [--formats openai otel]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET_RUNS, TARGET_SECONDS, TARGET_MB = 100_000, 30, 300

PARSE = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"
IMPORT = """
import sys, pepe_nb as pn
frame = pn.Workspace(sys.argv[2]).import_traces(sys.argv[1])
assert len(frame) == int(sys.argv[3]) and frame["tools"].iloc[-1] == ["find_order"], frame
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


FORMATS = {"openai": chat_log, "otel": span_dump}


def measure(code, *arguments):
    """Seconds, CPU seconds and peak MB of a child process."""
    began = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)])
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit("The child process failed.")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=TARGET_RUNS)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    options = parser.parse_args()
    missed = False
    for name in options.formats:
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder, "log.jsonl")
            with log.open("w") as file:
                for number in range(options.runs):
                    file.writelines(json.dumps(record) + "\n" for record in FORMATS[name](number))
            _, parse_cpu, _ = measure(PARSE, log)
            seconds, cpu, peak = measure(IMPORT, log, Path(folder, "home"), options.runs)
            print(
                f"{name}: {options.runs:,} runs ({log.stat().st_size / 2**20:.0f} MB) in {seconds:.1f} s, "
                f"peak {peak:.0f} MB; {cpu:.1f} s of CPU, {cpu / parse_cpu:.0f} times json.loads alone"
            )
        missed |= options.runs == TARGET_RUNS and (seconds > TARGET_SECONDS or peak > TARGET_MB)
    sys.exit(f"Missed the target of {TARGET_SECONDS} s and {TARGET_MB} MB." if missed else 0)


if __name__ == "__main__":
    main()
