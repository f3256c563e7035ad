"""Serving a local model on loopback, in a child process that ends with this one."""

import atexit
import contextlib
import json
import secrets
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import httpx

from pepe_nb.errors import PepeError, require
from pepe_nb.models.local import catalog, templates
from pepe_nb.models.local.download import model_file
from pepe_nb.text import printable

CONTEXT_TOKENS = 8192

_servers: dict[Path, "_Server"] = {}
_starting = threading.Lock()


def serve(spec: str) -> tuple[str, str]:
    """The base URL and key of a server for `local:SPEC`. The first call fetches and loads the model."""
    source = catalog.resolve(spec)
    require("xllamacpp", "local")  # before a download that would be of no use
    path = model_file(source)
    with _starting:
        if path not in _servers or _servers[path].process.poll() is not None:
            if dead := _servers.pop(path, None):
                dead.stop()
            # The copy of our template inside a converted file may be from an older release.
            ours = isinstance(source, catalog.Named)
            _servers[path] = _Server(path, templates.chatml_with_tools()) if ours else _start(path)
        return f"{_servers[path].address}/v1", _servers[path].key


def primer(body: dict[str, Any]) -> dict[str, Any]:
    """A tiny request to send just before `body`, after which the prompt cache can't change the answer.

    The cache spares the model from reading the tools and the system prompt again, which is most of its work.
    But llama.cpp rounds differently for tokens that it generated or read singly, so reusing those makes an
    answer depend on the request before it. This request pushes them out, and leaves the shared start.
    """
    system = [message for message in body["messages"] if message["role"] == "system"]
    return body | {"messages": [*system, {"role": "user", "content": "~"}], "max_tokens": 1}


def _start(path: Path) -> "_Server":
    server = _Server(path)
    if (template := server.template_without_tools()) is None:
        return server
    # A model that never sees the tools would pass every tool_not_called check.
    server.stop()
    if "<|im_start|>" not in template:
        return _Server(path, templates.refusing_tools(template))
    print(f"The chat template in {path.name} ignores tools, so pepe_nb's own is used.", file=sys.stderr)
    return _Server(path, templates.chatml_with_tools())


class _Server:
    def __init__(self, path: Path, template: str = "") -> None:
        self.key = secrets.token_urlsafe(24)
        settings = {"path": str(path), "template": template, "key": self.key, "context": CONTEXT_TOKENS}
        with tempfile.TemporaryFile() as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                start_new_session=True,  # Ctrl-C cancels a run, and should not unload the model
            )
            assert self.process.stdin and self.process.stdout
            try:
                with self.process.stdout as pipe, contextlib.suppress(BrokenPipeError):
                    self.address = ""
                    self.process.stdin.write(json.dumps(settings).encode() + b"\n")
                    self.address = pipe.readline().decode().strip()
                if not self.address:
                    code = self.process.wait()
                    log.seek(0)
                    last = "\n".join(log.read().decode(errors="replace").strip().splitlines()[-8:])
                    raise PepeError(
                        f"llama.cpp could not load {path} (exit code {code}). Check that the file is whole, "
                        f"that it is a chat model and that it fits in memory.\n{printable(last)}"
                    )
            except BaseException:
                self.stop()
                raise

    def template_without_tools(self) -> str | None:
        """The chat template in use, if it leaves the tools out of the prompt."""
        try:
            response = httpx.get(
                f"{self.address}/props",
                headers={"Authorization": f"Bearer {self.key}"},
                timeout=60,
                trust_env=False,
            )
            props = response.raise_for_status().json()
        except httpx.HTTPError as error:
            self.stop()
            raise PepeError(f"The local model loaded, but does not answer: {error}. Try again.") from None
        return None if props["chat_template_caps"]["supports_tools"] else str(props["chat_template"])

    def stop(self) -> None:
        assert self.process.stdin
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()


@atexit.register
def _stop_all() -> None:
    while _servers:
        _servers.popitem()[1].stop()
