"""An MCP server's tools, through the official client."""

import asyncio
import os
import re
import shlex
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pepe_nb.errors import PepeError, describe, require, unknown
from pepe_nb.jsonio import digest
from pepe_nb.network import secrets_in
from pepe_nb.text import hide, known_secrets, shorten
from pepe_nb.tools.environment import TryEnvironment
from pepe_nb.tools.results import set_result
from pepe_nb.tools.tool import InvalidArguments, ServerFault, schema_of
from pepe_nb.traces.step import Step, reports_error

if TYPE_CHECKING:
    from mcp import Client

_MOST_PAGES = 100  # of its list of tools


@dataclass(frozen=True, eq=False, repr=False)
class Mcp:
    """An MCP server whose tools an agent may use. It starts once for a run, and stops with it.

    In a run with an environment it starts for each try. `{environment}` in its command, URL, variables or
    headers then stands for what that yields, and a path that `pn.Copy` copied stands for the copy.

    Example:
        pn.Agent("support", tools=[pn.Mcp(["python", "orders.py"]), pn.Mcp("https://example.com/mcp")])

    Attributes:
        server: A command, or a URL. One whose path ends in `/sse` is spoken to over the older SSE transport.
        env: Variables for the command. It inherits only a few, such as PATH and HOME.
        headers: For each request to the URL, such as `{"Authorization": "Bearer ..."}`.
        tools: Only the tools with these names, in which `*` stands for any text.
        prefix: Put before each tool's name, to tell two servers' tools apart or to match a log's names.
        timeout: The seconds that it may take to start, or to answer a call.
    """

    server: str | Sequence[str | os.PathLike[str]]
    _: KW_ONLY
    env: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    tools: Sequence[str] | None = None
    prefix: str = ""
    timeout: float = 60

    def __post_init__(self) -> None:
        try:
            usable = bool(urlsplit(self.url).hostname if self.url else self.command[0]) and self.timeout > 0
        except (TypeError, ValueError, IndexError):
            usable = False
        if not usable or isinstance(self.tools, str):
            raise PepeError(
                'pn.Mcp takes a command, as in pn.Mcp(["python", "server.py"]), or an http or https URL. '
                "Its tools are a list of names, and its timeout is above 0."
            )

    def __repr__(self) -> str:
        return f"Mcp({self.label!r})"

    @property
    def url(self) -> str | None:
        return self.server if isinstance(self.server, str) and re.match("https?://", self.server) else None

    @property
    def command(self) -> list[str]:
        if self.url:
            return []
        if not isinstance(self.server, str):
            return list(map(str, self.server))
        words = shlex.shlex(self.server, posix=True)
        words.whitespace_split, words.commenters = True, ""
        # A backslash is part of a Windows path, unless it is there to keep a space or a quote.
        words.escape = "\\" if os.name != "nt" and re.search(r"""\\[ "']""", self.server) else ""
        return list(words)

    @property
    def label(self) -> str:
        """The command or the address, without keys."""
        said = re.sub(r"(?<=//)[^/]*@|\?.*", "", self.url) if self.url else " ".join(self.command)
        return hide(said, known_secrets(self.secrets()))

    @property
    def key(self) -> str:
        """Agents whose servers have the same key share one."""
        return digest(vars(self))

    def secrets(self) -> list[str]:
        words = [part for word in self.command for part in word.split("=", 1)]
        flags = [(flag, value) for flag, value in pairwise(words) if flag.startswith("-")]
        return secrets_in(self.url, [*self.env.items(), *self.headers.items(), *flags])


def on_environment(mcp: Mcp, environment: TryEnvironment) -> Mcp:
    """The server, aimed at a try's own copy."""
    aim, environment.aimed = environment.redirected, True
    return replace(
        mcp,
        server=aim(mcp.url) if mcp.url else list(map(aim, mcp.command)),
        env={key: aim(value) for key, value in mcp.env.items()},
        headers={key: aim(value) for key, value in mcp.headers.items()},
    )


@dataclass
class ServerTool:
    """A running server's tool. Its kind is from its read-only hint."""

    server: "Running"
    schema: dict[str, Any]
    kind: str | None
    harmless: bool = False

    def keywords(self, args: dict[str, Any]) -> dict[str, Any]:
        return args

    async def run(self, step: Step, keywords: dict[str, Any]) -> None:
        await self.server.call(step)


class Running:
    """A server that has started.

    Attributes:
        tools: Under the names that the model is given.
    """

    def __init__(self, mcp: Mcp, client: "Client", log: IO[bytes]) -> None:
        self.tools: dict[str, ServerTool] = {}
        self._mcp, self._client, self._log = mcp, client, log

    async def list_tools(self) -> None:
        tools, cursor = [], None
        for _ in range(_MOST_PAGES):
            page = await self._client.list_tools(cursor=cursor)
            tools += page.tools
            if not (cursor := page.next_cursor):
                break
        names, wanted = [tool.name for tool in tools], self._mcp.tools
        if missing := [name for name in wanted or () if not any(fnmatchcase(n, name) for n in names)]:
            raise PepeError(unknown("tool", missing[0], names))
        for tool in tools:
            if wanted is None or any(fnmatchcase(tool.name, pattern) for pattern in wanted):
                name = self._mcp.prefix + tool.name
                given = {"name": name, "description": tool.description, "parameters": tool.input_schema}
                self.tools[name] = ServerTool(self, schema_of(given), _hinted(tool.annotations))

    async def call(self, step: Step) -> None:
        """Fill in the step. The tool's own failure is a result, but the server's raises a Fault."""
        from mcp import MCPError
        from mcp.types import INVALID_PARAMS

        name = (step.name or "").removeprefix(self._mcp.prefix)
        try:
            async with asyncio.timeout(self._mcp.timeout):
                result = await self._client.call_tool(name, step.args)
        except Exception as error:
            if isinstance(error, MCPError) and error.code == INVALID_PARAMS:
                raise InvalidArguments(error.message) from None
            raise ServerFault(_failure(self._mcp, f"failed on {name}", error, self._log), "server") from None
        parts = [
            getattr(getattr(part, "resource", part), "text", None) or getattr(part, "uri", f"[{part.type}]")
            for part in result.content
            if getattr(part, "text", None) != ""
        ]
        set_result(step, "\n".join(map(str, parts)) or result.structured_content or "")
        step.status = "error" if result.is_error or reports_error(step.text) else "ok"


def _hinted(hints: Any) -> str | None:
    if hints and hints.read_only_hint is not None:
        return "lookup" if hints.read_only_hint else "action"
    return "action" if hints and hints.destructive_hint else None


@asynccontextmanager
async def running(mcp: Mcp) -> AsyncIterator[Running]:
    client = require("mcp", "mcp").Client
    # A notebook's stderr can't be handed to a child, and the server's last words explain a crash.
    with tempfile.TemporaryFile("a+b") as log:
        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(mcp.timeout):
                    opened = await stack.enter_async_context(client(await _transport(mcp, stack, log)))
                    server = Running(mcp, opened, log)
                    await server.list_tools()
            except Exception as error:
                with suppress(Exception):
                    await stack.aclose()  # or the client's task groups would wrap our error
                raise ServerFault(_failure(mcp, "did not start", error, log), "model") from None
            yield server


async def _transport(mcp: Mcp, stack: AsyncExitStack, log: IO[bytes]) -> Any:
    import httpx2
    from mcp import StdioServerParameters, stdio_client
    from mcp.client.sse import sse_client
    from mcp.client.streamable_http import streamable_http_client

    if not mcp.url:
        program, *args = mcp.command
        return stdio_client(StdioServerParameters(command=program, args=args, env=dict(mcp.env)), log)  # type: ignore[arg-type]
    if urlsplit(mcp.url).path.rstrip("/").endswith("/sse"):
        return sse_client(mcp.url, dict(mcp.headers), sse_read_timeout=24 * 3600)
    http = httpx2.AsyncClient(headers=dict(mcp.headers), timeout=mcp.timeout + 1)
    # One broken request must not take the other cases' connection with it.
    return streamable_http_client(
        mcp.url, http_client=await stack.enter_async_context(http), keep_open_on_network_error=True
    )


def _failure(mcp: Mcp, what: str, error: Exception, log: IO[bytes]) -> str:
    why = f"no answer in {mcp.timeout:g} s" if isinstance(error, TimeoutError) else describe(error)
    log.seek(max(log.seek(0, os.SEEK_END) - 4000, 0))
    secrets = known_secrets(mcp.secrets())
    last = hide(log.read().decode(errors="replace"), secrets).strip().rpartition("\n")[2]
    words = f" (its last output: {shorten(last, 300)})" if last else ""
    return f"the MCP server {mcp.label} {what}: {hide(why, secrets)}{words}"
