"""What every HTTP client here shares: proxies, certificates, URLs, and a cap on what it reads."""

import os
import re
import ssl
import sys
import zlib
from collections.abc import AsyncIterable, Iterable, Mapping
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

SECRET_FIELD = re.compile(r"auth|key|token|secret|cookie|sig|password", re.IGNORECASE)


def tls_context() -> ssl.SSLContext:
    """The system's authorities and the usual public ones, or else those in SSL_CERT_FILE or SSL_CERT_DIR."""
    import certifi
    import truststore

    file, folder = os.environ.get("SSL_CERT_FILE") or None, os.environ.get("SSL_CERT_DIR") or None
    if file or folder:
        return ssl.create_default_context(cafile=file, capath=folder)
    # On Linux the store is OpenSSL's own, which truststore would load again for each connection, in 40 ms.
    on_linux = sys.platform == "linux"
    context = ssl.create_default_context() if on_linux else truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(certifi.where())  # a bare container has no store
    return context


def proxy_for(address: str) -> str | None:
    """The proxy that the environment sets for this URL."""
    url, proxies = urlsplit(address), getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc.rpartition("@")[2]) or proxy_bypass(url.hostname or ""):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


async def read_capped(chunks: AsyncIterable[bytes], headers: Mapping[str, str], limit: int) -> bytes:
    """The body, or a little over `limit` bytes of it. A client's own decoding would unpack a bomb whole."""
    packed = headers.get("content-encoding", "").lower() in ("gzip", "deflate")
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32) if packed else None
    data = bytearray()
    async for chunk in chunks:
        try:
            data += unpacker.decompress(chunk, limit + 1) if unpacker else chunk
        except zlib.error as error:
            raise OSError(f"the body can't be unpacked: {error}") from None
        if len(data) > limit:
            break
    return bytes(data)


def secrets_in(address: str | None, fields: Iterable[tuple[str, str]]) -> list[str]:
    """The keys in a URL and in named values, such as headers."""
    url = urlsplit(address or "")
    fields = [*fields, *parse_qsl(url.query)]
    found = [unquote(url.password or url.username or "")]
    found += [value.split()[-1] for name, value in fields if value.strip() and SECRET_FIELD.search(name)]
    forms = {form for key in found if key for form in (key, quote(key, safe=""))}  # errors quote URLs
    return sorted(forms, key=len, reverse=True)


def join_url(base: str, path: str) -> str:
    """Add a path, keeping any query, as Azure's api-version must be."""
    url = urlsplit(base)
    return url._replace(path=url.path.rstrip("/").removesuffix(path) + path).geturl()
