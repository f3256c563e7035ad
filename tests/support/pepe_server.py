"""A stand-in for Pepe's WebSocket on loopback. Set `server.answer` to a function of the prompt.

An answer yields (event, payload) pairs, or HEARTBEAT to wait for one, or DROP to cut the connection.
"""

import json
import logging
import socket
import threading
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

from websockets import ConnectionClosed
from websockets.sync.server import serve

HEARTBEAT, DROP = "heartbeat", "drop"


def used(name, output="ok", **arguments):
    yield "tool_call", {"name": name, "arguments": json.dumps(arguments)}
    yield "tool_result", {"name": name, "output": output}


def done(text):
    return "done", {"content": text}


class FakePepe:
    def __init__(self):
        self.token = None
        self.agents = ["default/assistant", "harbor/support"]
        self.answer = lambda prompt: [done("Hello.")]
        self.refusals = []  # HTTP statuses for the next handshakes
        self.join_error = None
        self.joins = []  # (topic, session)
        self.prompts = []
        quiet = logging.Logger("fake pepe", logging.CRITICAL)
        self._server = serve(self._talk, "127.0.0.1", 0, process_request=self._http, logger=quiet)
        self.url = f"http://127.0.0.1:{self._server.socket.getsockname()[1]}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()

    def _http(self, connection, request):
        url = urlsplit(request.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        if url.path == "/v1/models":
            if self.token and request.headers.get("authorization") != f"Bearer {self.token}":
                return connection.respond(401, "")
            data = [{"id": name, "owned_by": "pepe:agent"} for name in self.agents]
            return connection.respond(
                200, json.dumps({"data": [*data, {"id": "fast", "owned_by": "pepe:model"}]})
            )
        if url.path != "/socket/websocket" or query.get("vsn") != "2.0.0":
            return connection.respond(404, "")
        if "origin" in request.headers or query.get("token") != self.token:
            return connection.respond(403, "")
        return connection.respond(self.refusals.pop(0), "") if self.refusals else None

    def _talk(self, connection):
        def send(*frame):
            connection.send(json.dumps(frame))

        with suppress(ConnectionClosed):
            join_ref, ref, topic, event, payload = json.loads(connection.recv())
            assert event == "phx_join"
            self.joins.append((topic, payload["session"]))
            refusal = self.join_error and {"status": "error", "response": {"reason": self.join_error}}
            send(join_ref, ref, topic, "phx_reply", refusal or {"status": "ok", "response": {"history": []}})
            for frame in connection:  # the client is the one to hang up
                *head, payload = json.loads(frame)
                if head[3] == "heartbeat":
                    continue
                assert (head[0], *head[2:]) == (join_ref, topic, "prompt")
                self.prompts.append(payload["text"])
                for item in self.answer(payload["text"]):
                    if item == DROP:
                        connection.socket.shutdown(socket.SHUT_RDWR)
                        return
                    if item == HEARTBEAT:
                        _, ref, *rest = json.loads(connection.recv())
                        assert rest == ["phoenix", "heartbeat", {}]
                        send(None, ref, "phoenix", "phx_reply", {"status": "ok", "response": {}})
                    else:
                        send(join_ref, None, topic, *item)
