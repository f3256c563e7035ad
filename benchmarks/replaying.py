"""What the runner costs, beside a bare httpx loop and, if given, deepeval.

Each contender is a whole process that does the same job against a loopback model: for every case,
two requests, one tool call and three checks. pepe_nb also stores every trace and result.
Each first runs once unmeasured, so that all start from compiled bytecode, as an installed package does.

    python benchmarks/replaying.py [--deepeval PYTHON_WITH_DEEPEVAL] [--rounds 3]
"""

import argparse
import asyncio
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CONCURRENCY, LATENCY = 64, 0.05
PRICES = "A year costs 120 EUR, and a refund takes 5 days."
PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "read_file", "description": "Read a file.", "parameters": PARAMETERS},
    }
]


async def model(reader, writer):
    call = {
        "id": "1",
        "type": "function",
        "function": {"name": "read_file", "arguments": '{"path": "prices"}'},
    }
    try:
        while head := await reader.readuntil(b"\r\n\r\n"):
            body = json.loads(
                await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            )
            last = body["messages"][-1]
            message = (
                {"content": last["content"]}
                if last["role"] == "tool"
                else {"content": None, "tool_calls": [call]}
            )
            choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": "stop"}
            data = json.dumps(
                {"choices": [choice], "usage": {"prompt_tokens": 50, "completion_tokens": 15}}
            ).encode()
            await asyncio.sleep(LATENCY)
            writer.write(
                b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s"
                % (len(data), data)
            )
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def serve():
    server = await asyncio.start_server(model, "127.0.0.1", 0, backlog=1024)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await server.serve_forever()


async def turn(complete, prompt):
    """The tool loop that a contender without one has to write. Returns the reply and the tools called."""
    messages, called = [{"role": "user", "content": prompt}], []
    while (message := await complete(messages)).get("tool_calls"):
        messages.append(message)
        for call in message["tool_calls"]:
            called.append(call["function"]["name"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": PRICES})
    return message["content"], called


async def in_workers(prompts, worker):
    waiting = iter(prompts)
    return [
        row for rows in await asyncio.gather(*(worker(waiting) for _ in range(CONCURRENCY))) for row in rows
    ]


def with_httpx(url, prompts):
    import ssl

    import httpx

    tls = ssl.create_default_context()

    async def worker(waiting):
        async with httpx.AsyncClient(verify=tls, timeout=120) as client:

            async def complete(messages):
                body = {"model": "m", "messages": messages, "tools": TOOLS}
                return (await client.post(f"{url}/chat/completions", json=body)).json()["choices"][0][
                    "message"
                ]

            return [await turn(complete, prompt) for prompt in waiting]

    turns = asyncio.run(in_workers(prompts, worker))
    return sum(
        bool("read_file" in called and "refund" in reply and re.search(r"\d+ EUR", reply))
        for reply, called in turns
    )


def with_deepeval(url, prompts):
    os.environ.update(
        OPENAI_BASE_URL=url, OPENAI_API_KEY="none", CONFIDENT_BASE_URL=url, CONFIDENT_OTEL_URL=url
    )
    os.environ.update(DEEPEVAL_TELEMETRY_OPT_OUT="1", DEEPEVAL_UPDATE_WARNING_OPT_IN="0", ERROR_REPORTING="0")
    import openai
    from deepeval import evaluate, metrics, test_case
    from deepeval.evaluate import AsyncConfig, CacheConfig, DisplayConfig

    client = openai.AsyncOpenAI()

    async def complete(messages):
        response = await client.chat.completions.create(model="m", messages=messages, tools=TOOLS)
        return response.choices[0].message.model_dump(exclude_none=True)

    async def worker(waiting):
        return [(prompt, *await turn(complete, prompt)) for prompt in waiting]

    cases = [
        test_case.LLMTestCase(
            input=prompt,
            actual_output=reply,
            tools_called=[test_case.ToolCall(name=name) for name in called],
            expected_tools=[test_case.ToolCall(name="read_file")],
        )
        for prompt, reply, called in asyncio.run(in_workers(prompts, worker))
    ]
    checks = [
        metrics.ToolCorrectnessMetric(),
        *map(metrics.PatternMatchMetric, (".*refund.*", r".*\d+ EUR.*")),
    ]
    outcome = evaluate(
        cases,
        checks,
        async_config=AsyncConfig(max_concurrent=CONCURRENCY),
        display_config=DisplayConfig(show_indicator=False, print_results=False, inspect_after_run=False),
        cache_config=CacheConfig(write_cache=False),  # its cache grows with the square of the cases
    )
    return sum(result.success for result in outcome.test_results)


def with_pepe_nb(url, prompts):
    import pepe_nb as pn

    async def read_file(path: str) -> str:
        """Read a file."""
        return PRICES

    expect = {"tool_called": ["read_file"], "contains": ["refund"], "matches": r"\d+ EUR"}
    Path("evals").mkdir()
    Path("evals/job.json").write_text(
        json.dumps([{"prompt": prompt, "expect": expect} for prompt in prompts])
    )
    agent = pn.Agent("support", tools=[read_file], model=pn.Model("m", base_url=url))
    return pn.Workspace(".").run("job", agent=agent, concurrency=CONCURRENCY)["passed"].sum()


def measure(python, contender, cases, url):
    """Wall seconds, CPU seconds and peak MB of one process."""
    command = [python, Path(__file__).resolve(), "--be", contender, str(cases), url]
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
        wall = time.perf_counter() - began
    if status:
        sys.exit(f"{contender} did not pass every case")
    return wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def compare(deepeval, rounds):
    jobs = {
        ("httpx", 1000): sys.executable,
        ("pepe_nb", 1000): sys.executable,
        ("pepe_nb", 10_000): sys.executable,
    }
    jobs |= {("deepeval", 1000): deepeval} if deepeval else {}
    samples = {job: [] for job in jobs}
    with subprocess.Popen(
        [sys.executable, __file__, "--be", "server"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = server.stdout.readline().strip()
            for (contender, _), python in jobs.items():
                measure(python, contender, 1, url)
            for job in list(jobs) * rounds:
                samples[job].append(measure(jobs[job], *job, url))
        finally:
            server.terminate()
    wall = {}
    for job, rows in samples.items():
        wall[job], cpu, peak = map(statistics.median, zip(*rows, strict=True))
        print(f"{job[0]:<9}{job[1]:>7,} cases {wall[job]:6.2f} s wall {cpu:6.2f} s CPU {peak:5.0f} MB")
    ours = wall["pepe_nb", 1000]
    print(f"pepe_nb / bare httpx: {ours / wall['httpx', 1000]:.2f}")
    print(f"time per case, 10,000 / 1,000: {wall['pepe_nb', 10_000] / 10 / ours:.2f}")
    if deepeval:
        print(f"deepeval / pepe_nb: {wall['deepeval', 1000] / ours:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--deepeval", metavar="PYTHON")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--be", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.be:
        with tempfile.TemporaryDirectory() as bytecode:
            os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
            os.environ["PYTHONPYCACHEPREFIX"] = bytecode
            compare(args.deepeval, args.rounds)
    elif args.be == ["server"]:
        asyncio.run(serve())
    else:
        contender, count, url = args.be
        run = {"httpx": with_httpx, "deepeval": with_deepeval, "pepe_nb": with_pepe_nb}[contender]
        sys.exit(
            int(run(url, [f"Question {i}: what does a year cost?" for i in range(int(count))]) != int(count))
        )
