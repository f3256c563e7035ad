"""A scripted model on loopback. Set `server.answer` to a function of the request body."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pepe_nb as pn


@dataclass
class Response:
    body: object  # JSON data, raw text, or an iterator of byte chunks
    status: int = 200
    headers: dict = field(default_factory=dict)


def say(text, finish="stop", **message):
    message = {"role": "assistant", "content": text, **message}
    return {
        "id": "c1",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25},
    }


def call(name, /, **args):
    function = {"name": name, "arguments": json.dumps(args)}
    return say(None, "tool_calls", tool_calls=[{"id": "call_1", "type": "function", "function": function}])


def fail(status, message="no", headers=None, **details):
    return Response({"error": {"message": message, **details}}, status, headers or {})


def prompt_of(body):
    return next(m["content"] for m in reversed(body["messages"]) if m["role"] == "user")


def call_then_quote(name, /, **args):
    """A model that calls one tool, then replies with what the tool returned."""

    def answer(body):
        last = body["messages"][-1]
        return say(last["content"]) if last["role"] == "tool" else call(name, **args)

    return answer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(body)
        self.server.heads.append((self.path, {k.lower(): v for k, v in self.headers.items()}))
        response = self.server.answer(body)
        if response is None:  # drop the connection
            self.close_connection = True
            return
        if not isinstance(response, Response):
            response = Response(response)
        self.send_response(response.status)
        for name, value in {"content-type": "application/json", **response.headers}.items():
            self.send_header(name, value)
        if hasattr(response.body, "__next__"):
            self.close_connection, chunks = True, response.body
        else:
            text = response.body if isinstance(response.body, str) else json.dumps(response.body)
            chunks = [text.encode()]
            self.send_header("content-length", str(len(chunks[0])))
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(chunk)

    def log_message(self, *args):
        pass


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer = lambda body: say("Hello.")
        self.requests = []  # request bodies
        self.heads = []  # (path, headers) of each request
        self.closing = threading.Event()  # `server.closing.wait()` in an answer is a model that hangs

    def model(self, name="m", **settings):
        return pn.Model(name, base_url=self.url, **settings)

    def script(self, *responses):
        queue = iter(responses)
        self.answer = lambda body: next(queue)

    def handle_error(self, request, client_address):
        pass  # clients hang up on purpose in these tests

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()
