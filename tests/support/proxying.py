"""A run on the proxy with no agent of its own, and clients that reach it as any program would, with no hook."""

import base64
import http.client
import socket
import socketserver
import ssl
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from replay.commands.agents import Caller, setting_for
from replay.commands.options import Options
from replay.runner.proxied_run import ProxiedRun

from internet import Threaded
from scripted_model import serving


@contextmanager
def proxied(tape=None, server=None, **given):
    """A recording, or a play of `tape`. Afterwards it has its `outcome`."""
    options = Options(**given)
    plan = options.plan("play", options.load(tape)) if tape else options.plan("record")
    run = ProxiedRun(plan, setting_for(plan, options, Caller())._replace(server=server))
    run.start()
    try:
        yield run
    finally:
        run.outcome = run.finish()


def login_for(run):
    proxy = urlsplit(run.proxy_url)
    return {"Proxy-Authorization": "Basic " + base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()}


def connection_to(url, run, trusting=None):
    """An `http.client` connection through the run's proxy, or with no run, straight to a server on loopback."""
    server = urlsplit(url)
    address = urlsplit(run.url if run else url).netloc
    if server.scheme == "https":
        context = ssl.create_default_context(cafile=trusting or run.proxy_variables()["SSL_CERT_FILE"])
        context.verify_flags |= ssl.VERIFY_X509_STRICT  # as from Python 3.13 on
        connection = http.client.HTTPSConnection(address, context=context, timeout=20)
    else:
        connection = http.client.HTTPConnection(address, timeout=20)
    if run and server.scheme == "https":
        connection.set_tunnel(server.hostname, server.port or 443, login_for(run))
    return closing(connection)


def fetch(url, run, body=None, headers=(), method=None, trusting=None):
    """The response, with its `content`."""
    parts = urlsplit(url)
    is_absolute = run and parts.scheme == "http"
    target = url if is_absolute else url.partition(parts.netloc)[2]
    with connection_to(url, run, trusting) as connection:
        headers = dict(headers) | (login_for(run) if is_absolute else {})
        connection.request(method or ("GET" if body is None else "POST"), target, body, headers)
        response = connection.getresponse()
        response.content = response.read()
        return response


def head_from(connected):
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := connected.recv(1)):
        head += byte
    return head


def all_from(connected):
    return b"".join(iter(lambda: connected.recv(2**16), b""))


def to_proxy(run, request_line, **headers):
    """A socket on which the head of a request has been sent to the proxy."""
    connected = socket.create_connection(("127.0.0.1", urlsplit(run.url).port), timeout=20)
    lines = "".join(f"{name}: {value}\r\n" for name, value in (login_for(run) | headers).items())
    connected.sendall(f"{request_line} HTTP/1.1\r\n{lines}\r\n".encode())
    return connected


def tunnel_to(address, run):
    connected = to_proxy(run, f"CONNECT {address}")
    assert head_from(connected).startswith(b"HTTP/1.1 200")
    return connected


@contextmanager
def raw_server(talk):
    """A server on loopback that gives each connection's socket to `talk`."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            talk(self.request)

    server = Threaded(("127.0.0.1", 0), Handler)
    with serving(server) as server.url:
        server.address = server.url.removeprefix("http://")
        yield server
