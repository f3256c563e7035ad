"""fetch_url and web_search, for public addresses only."""

import asyncio
import ipaddress
import socket
from functools import cache
from html.parser import HTMLParser
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from pepe_nb import limits
from pepe_nb.errors import PepeError
from pepe_nb.jsonio import try_json
from pepe_nb.network import proxy_for, read_capped, tls_context
from pepe_nb.tools.threads import in_thread
from pepe_nb.tools.tool import Denied

if TYPE_CHECKING:
    import httpx

SEARCH_URL = "https://api.duckduckgo.com/"
_REDIRECTS, _SECONDS, _TOPICS = 5, 30, 8
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_tls = cache(tls_context)


async def fetch_url(url: str, raw: bool = False) -> str:
    """Fetch a web page as text. With raw, its markup is kept."""
    response, data = await _get(url)
    text = data[: limits.FETCH_BYTES].decode(response.encoding or "utf-8", "replace")
    if not raw and "html" in response.headers.get("content-type", ""):
        text = await in_thread(_visible_text, text)
    return text + (" (clipped)" if len(data) > limits.FETCH_BYTES else "")


async def web_search(query: str) -> str:
    """Search the web for a short summary and related links."""
    _, data = await _get(SEARCH_URL + "?" + urlencode({"q": query, "format": "json", "no_html": 1}))
    if not isinstance(found := try_json(data), dict):
        raise PepeError("the search service gave no usable answer")
    topics = [topic for group in found.get("RelatedTopics") or [] for topic in group.get("Topics", [group])]
    lines = [str(found[key]) for key in ("Answer", "AbstractText", "AbstractURL") if found.get(key)]
    lines += [
        f"- {topic['Text']} {topic.get('FirstURL', '')}" for topic in topics[:_TOPICS] if topic.get("Text")
    ]
    return "\n".join(lines) or "No results."


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):  # several IPv6 forms carry an IPv4 address inside
        inner = (
            ip.ipv4_mapped
            or ip.sixtofour
            or (ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 else None)
        )
        if inner or ip.is_site_local or ip.is_reserved:
            return inner is not None and is_public(str(inner))
    return ip.is_global and not ip.is_multicast


def addresses_of(host: str) -> list[str]:
    try:
        return [str(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        raise PepeError(f"can't find the host {host}") from None


async def _get(address: str) -> "tuple[httpx.Response, bytes]":
    import httpx

    try:
        url = httpx.URL(address.strip())
        async with asyncio.timeout(_SECONDS):
            for _ in range(_REDIRECTS + 1):
                proxy = proxy_for(str(url))
                request = await _guarded(url, pinned=not proxy)
                # A client for each hop: connections are pooled by address, and hosts can share one.
                async with httpx.AsyncClient(
                    verify=_tls(), proxy=proxy, trust_env=False, timeout=None
                ) as client:
                    response = await client.send(request, stream=True)
                    if response.has_redirect_location:
                        url = url.join(response.headers["location"])
                        continue
                    if not response.is_success:
                        raise PepeError(f"HTTP {response.status_code}")
                    return response, await read_capped(
                        response.aiter_raw(), response.headers, limits.FETCH_BYTES
                    )
    except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
        raise PepeError(f"can't fetch the page: {str(error) or 'timed out'}") from None
    raise PepeError("too many redirects")


async def _guarded(url: "httpx.URL", *, pinned: bool) -> "httpx.Request":
    import httpx

    if url.scheme not in ("http", "https") or not url.host:
        raise Denied("only http and https addresses can be fetched")
    host = url.raw_host.decode()
    found = await in_thread(addresses_of, host)
    if not all(map(is_public, found)):
        raise Denied(f"{url.host} is not a public address")
    headers = {"host": url.netloc.decode(), "accept-encoding": "gzip", "user-agent": "pepe-nb"}
    # Connect to the address that was checked: a second lookup could give another. A proxy needs the name.
    target = url.copy_with(host=found[0]) if pinned else url
    return httpx.Request("GET", target, headers=headers, extensions={"sni_hostname": host})


class _Text(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._hidden = False

    def handle_starttag(self, tag: str, attrs: Any) -> None:
        self._hidden = tag in ("script", "style")
        self.parts.append("" if tag in ("a", "b", "i", "em", "strong", "span", "code") else "\n")

    def handle_endtag(self, tag: str) -> None:
        self._hidden = False

    def handle_data(self, data: str) -> None:
        self.parts.append("" if self._hidden else data)


def _visible_text(markup: str) -> str:
    parser = _Text()
    parser.feed(markup)
    parser.close()
    return "\n".join(filter(None, (" ".join(line.split()) for line in "".join(parser.parts).splitlines())))
