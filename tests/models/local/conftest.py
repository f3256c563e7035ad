import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

FETCH = """
import sys
from pepe_nb import PepeError
from pepe_nb.models.local import catalog, download
try:
    print(download.model_file(catalog.resolve(sys.argv[1])))
except PepeError as error:
    sys.exit(f"PepeError: {error}")
"""


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self._begin()

    def do_GET(self):
        hub = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.ranges else 0
        hub.starts.append(start)
        body = self._begin(start)
        if hub.damage:
            body = body[:-1] + b"!"
        if hub.stall_at is not None:
            self.wfile.write(body[: hub.stall_at])
            hub.stalled.set()
            hub.go_on.wait(60)
            body = body[hub.stall_at :]
        self.wfile.write(body)

    def _begin(self, start=0):
        whole = self.server.files.get(self.path.split("/", 5)[-1])
        if whole is None:
            self.send_error(404)
            return b""
        self.send_response(206 if start else 200)
        self.send_header("ETag", f'"{hashlib.sha256(whole).hexdigest()}"')
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("Content-Length", str(len(whole) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(whole) - 1}/{len(whole)}")
        self.end_headers()
        return whole[start:]

    def log_message(self, *args):
        pass


class Hub(ThreadingHTTPServer):
    """A model hub on loopback. Each fetch is a new process, as the hub's client reads its address once."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.cache = folder / "cache é"
        self.files, self.starts, self.children = {}, [], []
        self.ranges, self.damage, self.stall_at = True, False, None
        self.stalled, self.go_on = threading.Event(), threading.Event()
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HOME": str(folder / "hf"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
            "PEPE_NB_CACHE": str(self.cache),
            "PYTHONUTF8": "1",
        }

    def start(self, spec):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        self.children.append(subprocess.Popen([sys.executable, "-c", FETCH, spec], env=self.env, **pipes))
        return self.children[-1]

    def fetch(self, spec):
        return self.start(spec).communicate(timeout=120)

    def handle_error(self, request, address):
        """Clients are killed on purpose."""


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.go_on.set()
        running.shutdown()
        for child in running.children:
            child.kill()
            child.wait()
