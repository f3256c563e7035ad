"""Replaying against a running Pepe, over the WebSocket that shows its tool calls."""

import asyncio
import json
import re
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import Any
from urllib.parse import quote_plus, urlencode, urlsplit

from pepe_nb import limits
from pepe_nb.agents.player import (
    Answerer,
    Clients,
    Player,
    needs_earlier,
)
from pepe_nb.errors import Fault, PepeError, require, unknown
from pepe_nb.jsonio import digest, read_json, try_json
from pepe_nb.network import join_url
from pepe_nb.notes import Note
from pepe_nb.recording.turn import Turn
from pepe_nb.suites.case import Case, prompts_of
from pepe_nb.suites.files import BUNDLED
from pepe_nb.text import hide
from pepe_nb.tools.environment import ToolRules, TryEnvironment
from pepe_nb.tools.results import set_result
from pepe_nb.traces.step import Step, as_text, read_args, reports_error
from pepe_nb.traces.turns import mark_unanswered

HEARTBEAT_SECONDS = 25.0  # Phoenix drops a socket that is silent for 60
_JOIN_TRIES, _JOIN_SECONDS = 3, 15
_RUNS_ITS_OWN = "A Pepe server runs its own model and tools, so it can't use the cache or recordings."
_STOPPED = "(stopped: max iterations reached)"
# The socket sends no denial event, so only Pepe's own wording can tell one from a tool that ran and failed.
_NEVER_RAN = {
    "denied": "the user did not authori[sz]e|`{0}` (?:was not allowed|did not run)|the permission prompt for",
    "unknown": "unknown tool:? .?{0}",
    "invalid": "invalid (?:JSON )?arguments for .?{0}",
}


@dataclass(frozen=True)
class PepeServer:
    """A running Pepe as the agent. Its tools really run, and each case leaves a conversation there.

    So any suite but Pepe's bundled ones needs `tool_results="live"`, or an environment that resets what
    it acts on.

    Attributes:
        url: Such as `http://127.0.0.1:4000`.
        token: A chat token, if the server has any.
        agent: Answers every case. By default each case's own agent does, or the server's default.
    """

    url: str
    token: str | None = field(default=None, repr=False)
    _: KW_ONLY
    agent: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", str(self.url)):
            raise PepeError(
                "A Pepe server's URL looks like http://127.0.0.1:4000. Pass any token separately."
            )
        if self.token is not None:
            object.__setattr__(self, "token", self.token.strip())
            if not (self.token.isascii() and self.token.isprintable()):
                raise PepeError("The server's token must be plain ASCII text on one line.")


def agents_on(server: PepeServer) -> list[str]:
    """The server's agents. Without tokens it would hand an unknown name to its default agent, silently."""
    import httpx

    require("websockets", "server")
    headers = {"authorization": f"Bearer {server.token}"} if server.token else {}
    try:
        response = httpx.get(join_url(server.url, "/v1/models"), headers=headers, timeout=_JOIN_SECONDS)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise PepeError(f"Can't reach the Pepe server at {server.url}: {error}. Is it running?") from None
    if response.status_code in (401, 403):
        raise PepeError(
            f"{server.url} refused the token (HTTP {response.status_code}). Pass a valid chat token."
        )
    try:
        return [entry["id"] for entry in response.json()["data"] if entry.get("owned_by") == "pepe:agent"]
    except (ValueError, LookupError, TypeError, AttributeError):
        advice = "Try its https address." if response.is_redirect else "Is it a Pepe server?"
        raise PepeError(
            f"{server.url} gave no list of agents (HTTP {response.status_code}). {advice}"
        ) from None


class ServerPlayer(Player):
    label = "server"
    no_cache = _RUNS_ITS_OWN

    def __init__(self, server: PepeServer, name: str | None, known: list[str]) -> None:
        self._server, self.name = server, "default"
        if name is not None and name != "default":
            handles = {handle.removeprefix("default/").lower(): handle for handle in known}
            if not (handle := name if name in known else handles.get(name.removeprefix("default/").lower())):
                raise PepeError(f"On {server.url}: {unknown('agent', name, known)}")
            self.name = handle

    def fingerprint(self) -> str:
        return digest(self._server.url, self.name)

    def secrets(self) -> list[str]:
        return [token, quote_plus(token)] if (token := self._server.token) else []

    def settings(self) -> dict[str, Any]:
        return {"server": self._server.url}

    def check(self, cases: Sequence[Case], rules: ToolRules) -> list[Note]:
        if rules.tool_results in ("recorded", "safe"):
            raise PepeError(_RUNS_ITS_OWN)
        # Only the server knows its agent's tools, so any prompt may lead to an action.
        if rules.holds_actions and any(set(prompts_of(case)) - _pepes_own_prompts() for case in cases):
            raise PepeError(
                f"The Pepe at {self._server.url} runs its own tools, and we can't hold back an action. "
                "Replay its agent here, by name; or reset what it acts on with environment= (--environment); "
                'or let it act with tool_results="live" (--tool-results live).'
            )
        return []

    @asynccontextmanager
    async def session(
        self, case: Case | None, repeat: int, environment: TryEnvironment, clients: Clients
    ) -> AsyncIterator[Answerer]:
        socket = None

        async def answer(turn: Turn) -> None:
            nonlocal socket
            if socket is None:  # from then on, the server remembers what was said
                if needs_earlier(case, turn.earlier):
                    raise PepeError("this case starts from a history, which a Pepe server can't take")
                socket = await self._join()
                stack.push_async_callback(socket.close)
                stack.callback(asyncio.ensure_future(_beat(socket)).cancel)
            await self._play(socket, turn)

        async with AsyncExitStack() as stack:
            yield answer

    async def _play(self, socket: Any, turn: Turn) -> None:
        from websockets import WebSocketException

        try:
            # Never retried: once this is sent, the server may be acting on it.
            await socket.send(json.dumps(["1", "2", f"agent:{self.name}", "prompt", {"text": turn.prompt}]))
            while not _follow(turn, *await _event(socket)):
                pass
        except (WebSocketException, OSError) as error:
            why = hide(str(error), self.secrets())
            raise Fault(
                f"the connection broke after the prompt was sent, so it was not sent again ({why})", "server"
            ) from None

    async def _join(self) -> Any:
        from websockets import InvalidStatus, WebSocketException
        from websockets.asyncio.client import connect

        query = urlencode({"vsn": "2.0.0"} | ({"token": self._server.token} if self._server.token else {}))
        url = urlsplit(join_url(self._server.url, "/socket/websocket"))
        address = url._replace(scheme=url.scheme.replace("http", "ws"), query=query).geturl()
        for attempt in range(_JOIN_TRIES):
            await asyncio.sleep(attempt / 2)
            socket = None
            try:
                async with asyncio.timeout(_JOIN_SECONDS):
                    socket = await connect(
                        address, max_size=limits.RESPONSE_BYTES, ping_interval=None, close_timeout=1
                    )
                    await self._enter(socket)
                    joined, socket = socket, None
                    return joined
            except (WebSocketException, OSError) as error:
                why = hide(str(error), self.secrets()) or type(error).__name__
                if isinstance(error, InvalidStatus) and error.response.status_code < 500:
                    break
            finally:
                if socket:
                    await socket.close()
        raise Fault(f"can't connect to {self._server.url}: {why}", "model")

    async def _enter(self, socket: Any) -> None:
        # A session stays bound to its first agent and keeps its history, so each case gets its own.
        session = {"session": f"pepe-nb-{uuid.uuid4().hex}"}
        await socket.send(json.dumps(["1", "1", f"agent:{self.name}", "phx_join", session]))
        event, payload = await _event(socket)
        if event != "phx_reply" or payload.get("status") != "ok":
            why = as_text(payload.get("response") or event)
            raise Fault(f"the server refused to join {self.name}: {why}")


@cache
def _pepes_own_prompts() -> set[str]:
    return {case["prompt"] for path in BUNDLED.glob("*.json") for case in read_json(path)}


async def _beat(socket: Any) -> None:
    from websockets import ConnectionClosed

    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        try:
            await socket.send(json.dumps([None, "h", "phoenix", "heartbeat", {}]))
        except ConnectionClosed:
            return


async def _event(socket: Any) -> tuple[str, dict[str, Any]]:
    while True:
        frame = try_json(await socket.recv())
        if not (isinstance(frame, list) and len(frame) == 5 and isinstance(frame[4], dict)):
            raise Fault("the server sent something that is not a Phoenix frame", "server")
        if frame[2] != "phoenix" and frame[3] != "watch":  # heartbeats' replies, and news of other work
            return frame[3], frame[4]


def _status(name: str, result: str) -> str:
    for status, words in _NEVER_RAN.items():
        if re.match(f"Error: (?:{words.format(re.escape(name))})", result, re.IGNORECASE):
            return status
    return "error" if reports_error(result) else "ok"


def _follow(turn: Turn, event: str, payload: dict[str, Any]) -> bool:
    """Add an event to the turn. True when the turn is over."""
    name = str(payload.get("name"))
    if event == "tool_call":
        if len(turn.steps) >= limits.MOST_STEPS:
            raise PepeError(f"hit the step limit: over {limits.MOST_STEPS:,} tool calls")
        args = read_args(payload.get("arguments"))
        status = "ok" if isinstance(args, dict) else "invalid"
        turn.steps.append(Step("tool", name, args=args, status=status, at=datetime.now(UTC)))
    elif event == "tool_result" and (
        step := next((s for s in turn.steps if s.name == name and s.text is None), None)
    ):
        set_result(step, text := as_text(payload.get("output") or ""))
        step.seconds = (datetime.now(UTC) - step.at).total_seconds() if step.at else None
        if step.status != "invalid":
            step.status = _status(name, text)
    elif event == "done":
        turn.reply = as_text(payload.get("content") or "")
        mark_unanswered(turn.steps)
        if waiting := [step.name for step in turn.steps if step.status == "unanswered"]:
            turn.error = f"the server ended the turn with no result for {waiting[0]}"
        if turn.reply.strip() == _STOPPED:
            turn.error = "hit the step limit on the server"
        return True
    elif event in ("error", "phx_error", "phx_close") or (
        event == "phx_reply" and payload.get("status") == "error"
    ):
        raise Fault(
            f"the server ended the turn: {as_text(payload.get('reason') or payload.get('response') or event)}"
        )
    return False
