"""HTTP for many workers at once, with a cap on what a server can make us read."""

import os
import socket
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote, urlsplit

from pepe_nb import limits
from pepe_nb.errors import PepeError
from pepe_nb.models.faults import RequestFault
from pepe_nb.network import proxy_for, read_capped, tls_context

if TYPE_CHECKING:
    import aiohttp
    import httpx

_CONNECT_SECONDS = 10  # reading has no limit: a model may think for minutes, and each case has a deadline
# Routers drop a connection that is silent for minutes. macOS has its own name for the first.
_PROBES = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}
_KEEP_ALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in _PROBES.items()
    if hasattr(socket, name)
]


class Unreachable(OSError):
    """No connection was made, so the server never saw the request."""


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    data: bytes


class Connections:
    """Requests to one server. They go through aiohttp, but for a SOCKS proxy, which only httpx speaks.

    httpx's own pool is searched on every request, which makes it seven times slower at 64 connections,
    and even with a client for each worker its transport takes twice the processor time.
    """

    def __init__(self, base_url: str, *, trust_env: bool = True) -> None:
        self._https = urlsplit(base_url).scheme == "https"
        self.proxy = proxy_for(base_url) if trust_env else None
        self._session: aiohttp.ClientSession | None = None
        self._socks: httpx.AsyncClient | None = None

    async def post(self, url: str, headers: Mapping[str, str], body: bytes) -> Response:
        """Raises OSError if no whole response comes."""
        if not (self._session or self._socks):
            self._open()
        response = await (self._over_socks if self._socks else self._directly)(url, headers, body)
        if len(response.data) > limits.RESPONSE_BYTES:
            raise RequestFault(
                f"the response is over the limit of {limits.RESPONSE_BYTES // limits.MB} MB", "server"
            )
        return response

    async def close(self) -> None:
        if self._session:
            await self._session.close()
        if self._socks:
            await self._socks.aclose()

    async def _directly(self, url: str, headers: Mapping[str, str], body: bytes) -> Response:
        import aiohttp

        assert self._session
        try:
            async with self._session.post(
                url, headers=headers, data=body, proxy=self.proxy, allow_redirects=False
            ) as got:
                data = await read_capped(got.content.iter_any(), got.headers, limits.RESPONSE_BYTES)
                return Response(got.status, got.headers, data)
        except aiohttp.ClientConnectorError as error:
            raise Unreachable(_reason(error.__cause__ or error)) from None
        except aiohttp.ConnectionTimeoutError:
            raise Unreachable(f"no answer in {_CONNECT_SECONDS} s") from None
        except aiohttp.ClientHttpProxyError as error:
            raise Unreachable(f"the proxy answered {error.status} {error.message}") from None
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):  # its text may hold a proxy's password
            raise Unreachable("the address is not valid") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            raise OSError(str(getattr(error, "message", error)) or type(error).__name__) from None

    async def _over_socks(self, url: str, headers: Mapping[str, str], body: bytes) -> Response:
        import httpx

        assert self._socks
        try:
            async with self._socks.stream("POST", url, headers=headers, content=body) as got:
                data = await read_capped(got.aiter_raw(), got.headers, limits.RESPONSE_BYTES)
                return Response(got.status_code, got.headers, data)
        except httpx.HTTPError as error:
            never = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError)
            raise (Unreachable if never else OSError)(str(error) or type(error).__name__) from None

    def _open(self) -> None:
        import aiohttp

        try:
            if (self.proxy or "").lower().startswith("socks"):
                self._socks = _socks_client(self.proxy)
                return
            connector = aiohttp.TCPConnector(
                limit=0, ssl=not self._https or tls_context(), keepalive_timeout=5, socket_factory=_kept_alive
            )
        except (OSError, ValueError, ImportError) as error:
            raise PepeError(f"check the proxy and certificate settings in the environment: {error}") from None
        self._session = aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS),
            auto_decompress=False,
        )


def without_login(url: str) -> tuple[str, dict[str, str]]:
    """A URL's user and password, moved to a header."""
    parts = urlsplit(url)
    if "@" not in parts.netloc:
        return url, {}
    login = b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), {
        "authorization": f"Basic {login}"
    }


def _socks_client(proxy: str | None) -> "httpx.AsyncClient":
    import httpx

    try:
        transport = httpx.AsyncHTTPTransport(
            verify=tls_context(),
            proxy=proxy,
            limits=httpx.Limits(max_connections=None),
            socket_options=_KEEP_ALIVE,
        )
    except httpx.InvalidURL as error:
        raise ValueError(error) from None
    return httpx.AsyncClient(transport=transport, timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS))


def _kept_alive(address: tuple[Any, ...]) -> socket.socket:
    made = socket.socket(*address[:3])
    for option in _KEEP_ALIVE:
        with suppress(OSError):  # some systems name an option that they refuse
            made.setsockopt(*option)
    return made


def _reason(error: BaseException) -> str:
    if isinstance(error, ConnectionError) and error.errno:  # asyncio's text is only "Connect call failed"
        return os.strerror(error.errno).lower()
    return str(error)
