"""Proxies and certificates, with every party on loopback."""

import base64
import select
import socket
import socketserver
import ssl
import sys
import threading
from types import SimpleNamespace

import pytest
import trustme
from support.model_server import ModelServer

import pepe_nb as pn


class Tunnel(socketserver.StreamRequestHandler):
    def greet(self):
        self.server.heads.append(b"".join(iter(self.rfile.readline, b"\r\n")).decode())
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")

    def handle(self):
        self.greet()
        with socket.create_connection(("127.0.0.1", self.server.target)) as far:
            other = {far: self.request, self.request: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


class Socks(Tunnel):
    def greet(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\x05\x00")
        self.server.heads.append(self.rfile.read(10))
        self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))


@pytest.fixture
def secure(tmp_path, monkeypatch):
    """A model behind TLS, whose CA is in `ca.pem` and not yet trusted."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server = ModelServer()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.url = server.url.replace("http", "https")
    with server:
        yield server


@pytest.fixture
def closed_port():
    with socket.socket() as held:  # bound and not listening, so that nobody else can be there
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_a_private_ca_is_refused_until_the_environment_names_it(ws, secure, tmp_path, monkeypatch):
    error = ws.ask("Q", model=secure.model()).error
    assert "SSL_CERT_FILE" in error and "tries" not in error and not secure.requests
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert ws.ask("Q", model=secure.model()).reply == "Hello."
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
    assert "certificate settings" in ws.ask("Q", model=secure.model()).error


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the store is not OpenSSL's")
@pytest.mark.parametrize("platform", ["linux", "win32"])
def test_a_ca_in_the_systems_store_is_trusted(ws, secure, tmp_path, monkeypatch, platform):
    """Here both ways end at OpenSSL's store, so the test's CA stands in for that."""
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pepe_nb.network.sys", SimpleNamespace(platform=platform))
    assert "system's certificates" in ws.ask("Q", model=secure.model()).error
    monkeypatch.setattr(
        ssl.SSLContext,
        "set_default_verify_paths",
        lambda self: self.load_verify_locations(tmp_path / "ca.pem"),
    )
    assert ws.ask("Q", model=secure.model()).reply == "Hello."


def test_https_goes_through_the_proxy_which_never_sees_the_key(ws, secure, tmp_path, monkeypatch):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.heads, proxy.target, proxy.daemon_threads = [], secure.server_port, True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:pw@127.0.0.1:{proxy.server_address[1]}")
        trace = ws.ask("Q", model=secure.model(api_key="the-key"))
        proxy.shutdown()
    assert trace.reply == "Hello."
    [head] = proxy.heads
    assert head.startswith(f"CONNECT 127.0.0.1:{secure.server_port}")
    assert base64.b64encode(b"me:pw").decode() in head and "the-key" not in head


def test_a_socks_proxy(ws, server, monkeypatch):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as proxy:
        proxy.heads, proxy.target, proxy.daemon_threads = [], server.server_port, True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.server_address[1]}")
        assert ws.ask("Q", model=server.model()).reply == "Hello."
        proxy.shutdown()
    assert proxy.heads == [b"\x05\x01\x00\x01\x7f\x00\x00\x01" + server.server_port.to_bytes(2)]
    monkeypatch.setitem(sys.modules, "socksio", None)
    assert "httpx[socks]" in ws.ask("Q", model=server.model()).error


def test_http_proxy_and_no_proxy(ws, server, monkeypatch):
    with ModelServer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        ws.ask("Q", model=server.model())
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        ws.ask("Q", model=server.model())
    assert [path for path, _ in proxy.heads] == [f"{server.url}/chat/completions"]
    assert len(server.requests) == 1


def test_a_dead_proxy_is_blamed_without_its_password(ws, server, closed_port, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://me:hunter22@127.0.0.1:{closed_port}")
    error = ws.ask("Q", model=server.model()).error
    assert "HTTP_PROXY" in error and "hunter22" not in error


def test_a_dead_endpoint_is_named(ws, closed_port):
    error = ws.ask("Q", model=pn.Model("m", f"http://127.0.0.1:{closed_port}/v1", max_retries=1)).error
    assert f"can't connect to http://127.0.0.1:{closed_port}/v1" in error and "after 2 tries" in error


def test_logins_in_the_address_and_in_an_http_proxys(ws, server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", server.url.replace("//", "//me:p%40ss@").removesuffix("/v1"))
    ws.ask("Q", model=pn.Model("m", server.url.replace("//", "//you:a%3Ab@"), api_key="k"))
    sent = [server.heads[0][1][name].split()[1] for name in ("proxy-authorization", "authorization")]
    assert list(map(base64.b64decode, sent)) == [b"me:p@ss", b"you:a:b"]
