"""HTTP for many workers at once, with a cap on what a server can make us read."""

import ssl
import zlib
from collections.abc import Mapping
from urllib.request import getproxies, proxy_bypass

import httpx

from pepe_nb import limits
from pepe_nb.errors import PepeError
from pepe_nb.models.faults import Fault

# Reading has no limit of its own: a model may think for minutes, and each case has a deadline.
_TIMEOUT = {"timeout": httpx.Timeout(None, connect=10).as_dict()}


class Connections:
    """One httpx client on aiohttp's transport.

    httpx's own pool is searched on every request, which makes it seven times slower at 64 connections,
    and even with a client for each worker its transport takes twice the processor time.
    """

    def __init__(self, *, trust_env: bool = True) -> None:
        self._trust_env = trust_env
        self._client: httpx.AsyncClient | None = None

    async def post(
        self, url: httpx.URL, headers: Mapping[str, str], body: bytes
    ) -> tuple[httpx.Response, bytes]:
        import aiohttp

        self._client = self._client or self._open(url)
        auth = (url.username, url.password) if url.userinfo else None
        url = url.copy_with(userinfo=b"") if auth else url
        request = httpx.Request("POST", url, headers=headers, content=body, extensions=_TIMEOUT)
        try:
            response = await self._client.send(request, stream=True, auth=auth)
            try:
                data = await read_capped(response, limits.RESPONSE_BYTES)
            finally:
                await response.aclose()
        except httpx.ConnectError as error:
            # aiohttp's transport also gives this name to a connection that was made and then lost.
            cause = error.__cause__
            if isinstance(cause, aiohttp.ClientError) and not isinstance(cause, aiohttp.ClientConnectorError):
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
        if self._client:
            await self._client.aclose()

    def _open(self, url: httpx.URL) -> httpx.AsyncClient:
        from httpx_aiohttp import HttpxAiohttpClient

        try:
            # Loading certificates is slow, and plain HTTP needs none.
            tls = (
                httpx.create_ssl_context()
                if url.scheme == "https"
                else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            )
            socks = self._trust_env and (proxy_for(url) or "").lower().startswith("socks")
            kind = httpx.AsyncClient if socks else HttpxAiohttpClient  # aiohttp can't speak SOCKS
            return kind(verify=tls, trust_env=self._trust_env, limits=httpx.Limits(max_connections=None))
        except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
            raise PepeError(f"check the proxy and certificate settings in the environment: {error}") from None


def proxy_for(url: httpx.URL) -> str | None:
    """The proxy that the environment sets for this URL."""
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc.decode()):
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
