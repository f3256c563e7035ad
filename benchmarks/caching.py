"""What a replay of real conversations costs on Anthropic's API, with and without asking for prompt caching.

    python benchmarks/caching.py [FOLDER] [--conversations N]

FOLDER holds `airline.jsonl.gz`; docs/accuracy.md says where it comes from. Each conversation becomes a case.
A loopback server says what its agent said, and bills by Anthropic's documented caching rules at Claude Sonnet
4.5's list prices, counting four characters as a token.
"""

import argparse
import gzip
import hashlib
import json
import tempfile
import threading
import time
import warnings
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate
from pathlib import Path

import pepe_nb as pn

DATA = Path(__file__).resolve().parents[2] / "shared" / "conversations"
DOLLARS = {
    "input_tokens": 3,
    "cache_creation_input_tokens": 3.75,
    "cache_read_input_tokens": 0.3,
    "output_tokens": 15,
}
MOST_MARKS, LOOKBACK, FEWEST_TOKENS, LIFETIME = 4, 20, 1024, 300
ANSWER_SECONDS = 0.02  # so that requests overlap, as they do at a real provider


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def tokens_in(value):
    return len(json.dumps(value)) // 4


class PromptCache:
    """An entry is written only at a mark, and is found only within 20 blocks before one."""

    def __init__(self):
        self.used_at = {}

    def usage(self, request, answer_seconds=0.0):
        blocks = [("tools", tool) for tool in request.get("tools", [])]
        blocks += [("system", block) for block in blocks_of(request.get("system", []))]
        blocks += [
            (said["role"], block) for said in request["messages"] for block in blocks_of(said["content"])
        ]
        marks = [index for index, (_, block) in enumerate(blocks) if "cache_control" in block]
        if len(marks) > MOST_MARKS:
            raise ValueError(f"A maximum of {MOST_MARKS} blocks with cache_control may be provided.")
        running, prefixes, sizes = hashlib.sha256(), [], []
        for role, block in blocks:
            content = {key: value for key, value in block.items() if key != "cache_control"}
            running.update(json.dumps([role, content]).encode())
            prefixes.append(running.digest())
            sizes.append(tokens_in(content))
        lengths, now = list(accumulate(sizes)), time.monotonic()
        marks = [mark for mark in marks if lengths[mark] >= FEWEST_TOKENS]
        near = {index for mark in marks for index in range(max(mark - LOOKBACK + 1, 0), mark + 1)}
        hits = [index for index in near if self.used_at.get(prefixes[index], -LIFETIME) > now - LIFETIME]
        time.sleep(answer_seconds)  # other requests can read an entry only once the answer has begun
        self.used_at |= {prefixes[index]: now for index in (*marks, *hits)}
        read = lengths[max(hits)] if hits else 0
        marked = lengths[marks[-1]] if marks else 0
        return {
            "input_tokens": lengths[-1] - marked,
            "cache_creation_input_tokens": marked - read,
            "cache_read_input_tokens": read,
        }


def script_of(conversations):
    """What an agent said, by the customer's words so far and its own messages since the last of them."""
    script = {}
    for conversation in conversations:
        heard, since = (), 0
        for message in conversation["messages"]:
            if message["role"] == "user":
                heard, since = (*heard, message["content"]), 0
            elif message["role"] == "assistant":
                script.setdefault((heard, since), message)
                since += 1
    return script


def next_blocks(script, request):
    heard, since = (), 0
    for message in request["messages"]:
        words = [block["text"] for block in blocks_of(message["content"]) if block["type"] == "text"]
        if message["role"] == "assistant":
            since += 1
        elif words:
            heard, since = (*heard, *words), 0
    said = script.get((heard, since), {"content": "That is all I can do."})
    blocks = blocks_of(said["content"]) if said.get("content") else []
    for call in said.get("tool_calls") or []:
        name, args = call["function"]["name"], json.loads(call["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": args})
    return blocks


def replay(ws, script, prompt_cache):
    """The results, and the usage of each request as the server billed it."""
    cache, billed = PromptCache(), []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            blocks = next_blocks(script, request)
            usage = cache.usage(request, ANSWER_SECONDS) | {"output_tokens": tokens_in(blocks)}
            billed.append(usage)
            stop = "tool_use" if any(block["type"] == "tool_use" for block in blocks) else "end_turn"
            body = json.dumps({"content": blocks, "stop_reason": stop, "usage": usage}).encode()
            self.send_response(200)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        model = pn.Model(
            "claude-sonnet-4-5", url, api="anthropic", provider="anthropic", prompt_cache=prompt_cache
        )
        results = ws.run("airline", agent="recorded", models=[model], progress=False)
        server.shutdown()
    return results, billed


def measure(folder, home, most=None):
    """With `prompt_cache` off and on: the requests, the server's bill, ours, and the cached share."""
    with gzip.open(folder / "airline.jsonl.gz", "rt", encoding="utf-8") as lines:
        conversations = [json.loads(line) for line in lines][:most]
    log = home / "airline.jsonl"
    log.write_text("".join(json.dumps(one) + "\n" for one in conversations), encoding="utf-8")
    ws = pn.Workspace(home)
    ws.import_traces(log)
    ws.mark_tools(lookups=["transfer_to_human_agents"])
    ws.promote(ws.conversations(limit=None), "airline")
    figures = {}
    for prompt_cache in (False, True):
        results, billed = replay(ws, script_of(conversations), prompt_cache)
        figures[prompt_cache] = {
            "cases": len(results),
            "requests": len(billed),
            "billed": sum(usage[kind] * price for usage in billed for kind, price in DOLLARS.items()) / 1e6,
            "reported": results.cost.sum(),
            "cached": results.tokens_cached.sum() / results.tokens_in.sum(),
        }
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", nargs="?", type=Path, default=DATA)
    parser.add_argument("--conversations", type=int)
    options = parser.parse_args()
    warnings.simplefilter("ignore", pn.PepeWarning)
    with tempfile.TemporaryDirectory() as home:
        figures = measure(options.folder, Path(home), options.conversations)
    for prompt_cache, row in figures.items():
        print(
            f"prompt_cache={prompt_cache!s:5}  {row['cases']} cases, {row['requests']:,} requests: billed "
            f"${row['billed']:.2f}, reported ${row['reported']:.2f}, {row['cached']:.0%} of the input cached"
        )
    print(f"With caching it costs {figures[True]['billed'] / figures[False]['billed']:.1%} (target: 30%).")


if __name__ == "__main__":
    main()
