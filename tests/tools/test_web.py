"""The web tools, with a made-up resolver and a mock transport: nothing here opens a connection for them."""

import gzip
import ipaddress
import json

import httpx
import pytest
from support.model_server import call_then_quote

import pepe_nb as pn
from pepe_nb import limits
from pepe_nb.tools import web

PUBLIC = "93.184.216.34"
HOSTS = {"inner.example": ["10.0.0.5"], "mixed.example": [PUBLIC, "127.0.0.1"]}


def resolve(host):
    try:
        return [str(ipaddress.ip_address(host))]
    except ValueError:
        return HOSTS.get(host, [PUBLIC])


def page(body=b"", status=200, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return httpx.Response(status, headers=headers, stream=httpx.ByteStream(body))


@pytest.fixture
def sent():
    return []


@pytest.fixture
def use(ws, server, sent, monkeypatch):
    pages, real = [], httpx.AsyncHTTPTransport.handle_async_request

    async def transport(self, request):
        if str(request.url) == f"{server.url}/chat/completions":
            return await real(self, request)
        sent.append(request)
        return pages.pop(0)

    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", transport)
    monkeypatch.setattr(web, "addresses_of", resolve)

    def make(name, *answers, **args):
        pages[:] = answers
        server.answer = call_then_quote(name, **args)
        return ws.ask("Q", pn.Agent("a", tools=[name], model=server.model())).calls[0]

    return make


def test_a_page_comes_as_text_from_the_address_that_was_checked(use, sent):
    markup = "<style>p{}</style><h1>Caf\xe9</h1><p>Open <b>now</b> &amp; later<script>x()</script></p>"
    kind = "text/html; charset=latin-1"
    pages = [page(markup.encode("latin-1"), content_type=kind) for _ in range(2)]
    assert use("fetch_url", pages[0], url="https://shop.example/a?b=1").text == "Café\nOpen now & later"
    assert use("fetch_url", pages[1], url="https://shop.example/", raw=True).text == markup
    assert (str(sent[0].url), sent[0].headers["host"]) == (f"https://{PUBLIC}/a?b=1", "shop.example")
    assert sent[0].extensions["sni_hostname"] == "shop.example"


@pytest.mark.parametrize(
    "url",
    [
        "file:///notes.txt",
        "ftp://shop.example/",
        "http://inner.example/",
        "http://mixed.example/",
        "http://[::1]/",
    ],
)
def test_only_public_http_is_fetched_even_after_a_redirect(use, sent, url):
    assert use("fetch_url", url=url).status == "denied" and sent == []
    assert use("fetch_url", page(status=302, location=url), url="http://shop.example/").status == "denied"
    assert len(sent) == 1


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.2",
        "10.1.1.1",
        "172.16.0.1",
        "192.168.0.1",
        "169.254.0.1",
        "100.64.0.1",
        "0.0.0.0",
        "224.0.0.1",
        "::",
        "::1",
        "fe80::1",
        "fd00::1",
        "fec0::1",
        "ff02::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
        "2002:a00:1::",
    ],
)
def test_addresses_that_are_not_public(address):
    assert not web.is_public(address)


def test_redirects_are_followed_but_not_for_ever(use, sent):
    assert (
        use("fetch_url", page(status=301, location="/b"), page(b"here"), url="http://shop.example/a").text
        == "here"
    )
    assert (sent[1].url.path, sent[1].headers["host"]) == ("/b", "shop.example")
    loop = [page(status=302, location="/a") for _ in range(9)]
    assert "too many redirects" in use("fetch_url", *loop, url="http://shop.example/a").text


def test_size_is_capped_after_unpacking(use, monkeypatch):
    monkeypatch.setattr(limits, "FETCH_BYTES", 10)
    bomb = page(gzip.compress(b"a" * 1_000_000), content_encoding="gzip")
    assert use("fetch_url", bomb, url="http://shop.example/").text == "a" * 10 + " (clipped)"


def test_an_error_page_is_an_error(use):
    assert use("fetch_url", page(b"Gone", 404), url="http://shop.example/").text == "Error: HTTP 404"


def test_a_proxy_gets_the_name_and_the_guard_still_holds(use, sent, server, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", server.url.removesuffix("/v1"))
    use("fetch_url", page(b"here"), url="https://shop.example/")
    assert use("fetch_url", url="https://inner.example/").status == "denied"
    assert [str(request.url) for request in sent] == ["https://shop.example/"]


def test_search_gives_a_summary_and_eight_topics(use, sent):
    topics = [{"Topics": [{"Text": f"t{n}", "FirstURL": "u"} for n in range(20)]}]
    found = page(json.dumps({"AbstractText": "A kiln is an oven.", "RelatedTopics": topics}).encode())
    lines = use("web_search", found, query="kiln & clay").text.splitlines()
    assert (lines[0], len(lines), sent[0].url.params["q"]) == ("A kiln is an oven.", 9, "kiln & clay")
    assert use("web_search", page(b"{}"), query="x").text == "No results."
    assert use("web_search", page(b"<html>"), query="x").status == "error"
