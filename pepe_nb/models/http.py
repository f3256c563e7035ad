"""HTTP for many workers at once, with a cap on what a server can make us read."""

import os
import socket
import ssl
import zlib
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx

from pepe_nb import limits
from pepe_nb.errors import PepeError
from pepe_nb.models.faults import Fault

# Reading has no limit of its own: a model may think for minutes, and each case has a deadline.
_TIMEOUT = {"timeout": httpx.Timeout(None, connect=10).as_dict()}
# Routers drop a connection that is silent for minutes. macOS has its own name for the first.
_PROBES = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}
_KEEP_ALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in _PROBES.items()
    if hasattr(socket, name)
]


class Connections:
    """httpx's requests on aiohttp's transport.

    httpx's own pool is searched on every request, which makes it seven times slower at 64 connections,
    and even with a client for each worker its transport takes twice the processor time.
    """

    def __init__(self, *, trust_env: bool = True) -> None:
        self._trust_env = trust_env
        self._transport: httpx.AsyncBaseTransport | None = None

    async def post(
        self, url: httpx.URL, headers: Mapping[str, str], body: bytes
    ) -> tuple[httpx.Response, bytes]:
        import aiohttp

        self._transport = self._transport or self._open(url)
        request = httpx.Request("POST", url, headers=headers, content=body, extensions=_TIMEOUT)
        if url.userinfo:
            login = b64encode(f"{url.username}:{url.password}".encode()).decode()
            request.url, request.headers["authorization"] = url.copy_with(userinfo=b""), f"Basic {login}"
        try:
            response = await self._transport.handle_async_request(request)
            try:
                data = await read_capped(response, limits.RESPONSE_BYTES)
            finally:
                await response.aclose()
        except httpx.ConnectError as error:
            # aiohttp's transport also gives this name to a connection that was made and then lost.
            cause = error.__cause__
            if isinstance(cause, aiohttp.ClientConnectorError):
                raise httpx.ConnectError(_reason(cause.os_error)) from None
            if isinstance(cause, aiohttp.ClientError):
                raise httpx.ReadError(str(error)) from None
            raise
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            raise httpx.RemoteProtocolError(getattr(error, "message", None) or type(error).__name__) from None
        if len(data) > limits.RESPONSE_BYTES:
            raise Fault(
                f"the response is over the limit of {limits.RESPONSE_BYTES // limits.MB} MB", "server"
            )
        return response, data

    async def close(self) -> None:
        if self._transport:
            await self._transport.aclose()

    def _open(self, url: httpx.URL) -> httpx.AsyncBaseTransport:
        import aiohttp
        from httpx_aiohttp import AiohttpTransport

        try:
            # Loading certificates is slow, and plain HTTP needs none.
            tls = (
                httpx.create_ssl_context()
                if url.scheme == "https"
                else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            )
            address = proxy_for(url) if self._trust_env else None
            proxy = httpx.Proxy(address) if address else None
            if proxy and proxy.url.scheme.startswith("socks"):  # aiohttp can't speak it
                unlimited = httpx.Limits(max_connections=None)
                return httpx.AsyncHTTPTransport(
                    verify=tls, proxy=proxy, limits=unlimited, socket_options=_KEEP_ALIVE
                )
            connector = aiohttp.TCPConnector(
                limit=0, ssl=tls, keepalive_timeout=5, socket_factory=_kept_alive
            )
            session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
            return AiohttpTransport(verify=tls, proxy=proxy, client=session)
        except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
            raise PepeError(f"check the proxy and certificate settings in the environment: {error}") from None


def _kept_alive(address: tuple[Any, ...]) -> socket.socket:
    made = socket.socket(*address[:3])
    for option in _KEEP_ALIVE:
        with suppress(OSError):  # some systems name an option that they refuse
            made.setsockopt(*option)
    return made


def _reason(error: OSError) -> str:
    if isinstance(error, ConnectionError) and error.errno:  # asyncio's text is only "Connect call failed"
        return os.strerror(error.errno).lower()
    return str(error)


def proxy_for(url: httpx.URL) -> str | None:
    """The proxy that the environment sets for this URL."""
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc.decode()) or proxy_bypass(url.host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


async def read_capped(response: httpx.Response, limit: int) -> bytes:
    """The body, or a little over `limit` bytes of it. httpx's own decoding would unpack a bomb whole."""
    packed = response.headers.get("content-encoding", "").lower() in ("gzip", "deflate")
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32) if packed else None
    data = bytearray()
    async for chunk in response.aiter_raw():
        try:
            data += unpacker.decompress(chunk, limit + 1) if unpacker else chunk
        except zlib.error as error:
            raise httpx.DecodingError(str(error)) from None
        if len(data) > limit:
            break
    return bytes(data)
