"""HTTP for many workers at once, with a cap on what a server can make us read."""

import ssl
import zlib
from collections.abc import Mapping

import httpx

from pepe_nb import limits
from pepe_nb.errors import PepeError
from pepe_nb.models.faults import Fault

# Reading has no limit of its own: a model may think for minutes, and each case has a deadline.
_TIMEOUT = httpx.Timeout(None, connect=10)


class Connections:
    """A client for each request in flight. One shared client spends most of its time searching its pool."""

    def __init__(self, *, trust_env: bool = True) -> None:
        self._trust_env = trust_env
        self._all: list[httpx.AsyncClient] = []
        self._idle: list[httpx.AsyncClient] = []
        self._tls: ssl.SSLContext | None = None

    async def post(
        self, url: httpx.URL, headers: Mapping[str, str], body: bytes
    ) -> tuple[httpx.Response, bytes]:
        client = self._idle.pop() if self._idle else self._new(url)
        try:
            request = httpx.Request(
                "POST", url, headers=headers, content=body, extensions={"timeout": _TIMEOUT.as_dict()}
            )
            response = await client.send(request, stream=True)
            try:
                data = await read_capped(response, limits.RESPONSE_BYTES)
            finally:
                await response.aclose()
        finally:
            self._idle.append(client)
        if len(data) > limits.RESPONSE_BYTES:
            raise Fault(
                f"the response is over the limit of {limits.RESPONSE_BYTES // limits.MB} MB", "server"
            )
        return response, data

    async def close(self) -> None:
        for client in self._all:
            await client.aclose()

    def _new(self, url: httpx.URL) -> httpx.AsyncClient:
        try:
            if self._tls is None:  # loading certificates is slow, and plain HTTP needs none
                secure = url.scheme == "https"
                self._tls = httpx.create_ssl_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._all.append(httpx.AsyncClient(verify=self._tls, trust_env=self._trust_env))
        except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
            raise PepeError(f"check the proxy and certificate settings in the environment: {error}") from None
        return self._all[-1]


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
