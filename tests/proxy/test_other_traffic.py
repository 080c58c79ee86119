"""What is no model call passes as it would with no proxy and is never stored. A play lets nothing by unread."""

import gzip
import hashlib
import http.client
import os
import socket
import ssl
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from replay.runner.own_proxy import Origin, own_proxy_for

from harness import replay
from proxying import all_from, fetch, head_from, proxied, raw_server, to_proxy, tunnel_to
from scripted_model import Server, serving
from talk import script

HELLO = b'{"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello."}]}'
UPGRADE = {"Host": "x", "Connection": "Upgrade", "Upgrade": "websocket"}
ZIPPED = gzip.compress(b"page")


@pytest.fixture
def tape(model):
    model.brain = script()
    with proxied(output="run.jsonl") as run:
        fetch(f"{model.url}/v1/messages", run, HELLO)
    model.seen.clear()
    return "run.jsonl"


def answering(response, got=None):
    def talk(connected):
        head = head_from(connected)
        if got is not None:
            got.append(head)
        connected.sendall(response)

    return raw_server(talk)


def echo(connected):
    """Answers only once the client has closed its half."""
    connected.sendall(all_from(connected)[::-1])


def websocket(connected):
    head_from(connected)
    connected.sendall(b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\nfirst")
    echo(connected)


def tool(run, *words):
    """Run a program as the agent would."""
    done = subprocess.run(words, env=os.environ | run.proxy_variables(), capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("method", "response"),
    [
        (
            "GET",
            b"HTTP/1.1 302 Elsewhere\r\nLocation: /b\r\nSet-Cookie: a\r\nSet-Cookie: b\r\nContent-Length: 0\r\n\r\n",
        ),
        ("HEAD", b"HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n"),
        ("GET", b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%b" % (len(ZIPPED), ZIPPED)),
        ("DELETE", b"HTTP/1.1 204 Gone\r\n\r\n"),
        ("GET", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n"),
    ],
    ids=["redirect", "head", "gzip", "empty", "chunked"],
)
def test_both_ends_see_what_they_would_with_no_proxy(method, response):
    got = []
    with answering(response, got) as server, proxied() as run:
        seen = [fetch(f"{server.url}/a%2Fb?c=d", way, headers={"x-OWN": "1"}, method=method) for way in (None, run)]
    bare, through = ((each.status, each.reason, each.getheaders(), each.content) for each in seen)
    assert (through, got[1]) == (bare, got[0])


def test_an_ordinary_api_is_not_stored_and_is_passed_on_by_a_play(model, tape):
    def talk(connected):
        head_from(connected)
        got.append(connected.recv(100))
        connected.sendall(b"HTTP/1.0 200 OK\r\n\r\nthe-tools-answer")

    got = []
    with raw_server(talk) as server:
        for options in ({"output": "new.jsonl"}, {"tape": tape}):
            with proxied(**options) as run:
                assert fetch(f"{server.url}/v1/messages", run, b'{"text": "the-tools-words"}').content
                fetch(f"{model.url}/v1/messages", run, HELLO)
            assert run.outcome.problem is None
    assert got == [b'{"text": "the-tools-words"}'] * 2
    assert "the-tools" not in Path("new.jsonl").read_text()


@pytest.mark.parametrize("start", [b"x", b"{"])
def test_a_body_of_any_size_passes(start):
    body = start + bytes(65 << 20)

    def talk(connected):
        head_from(connected)
        digest = hashlib.sha256(connected.makefile("rb").read(len(body))).digest()
        connected.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + digest + body)

    with raw_server(talk) as server, proxied() as run:
        is_whole = fetch(f"{server.url}/upload", run, body).content == hashlib.sha256(body).digest() + body
    assert is_whole


def test_an_upload_and_its_answer_are_streamed():
    def talk(connected):
        head_from(connected)
        connected.recv(100)
        connected.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\na")
        connected.sendall(connected.recv(1))

    with raw_server(talk) as server, proxied() as run:
        headers = {"Host": "x", "Content-Length": 2, "Expect": "100-continue"}
        with to_proxy(run, f"POST {server.url}/", **headers) as connected:
            assert head_from(connected).startswith(b"HTTP/1.1 100")
            connected.sendall(b"1")
            assert head_from(connected).startswith(b"HTTP/1.1 200")
            assert connected.recv(1) == b"a"
            connected.sendall(b"2")
            assert connected.recv(1) == b"2"


def test_a_download_that_breaks_off_fails():
    with answering(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n") as server, proxied() as run:  # noqa: SIM117
        with pytest.raises((ConnectionError, http.client.IncompleteRead)):
            fetch(f"{server.url}/", run)


@pytest.mark.parametrize("url", ["http://127.0.0.1:1/", "https://127.0.0.1:1/", "https://nowhere.test/"])
def test_a_dead_host_is_an_error_and_no_status(internet, url):
    with proxied() as run, pytest.raises(ConnectionError):
        fetch(url, run)


def test_a_python_tool_gets_the_error_of_a_bare_run_from_a_dead_host(model):
    Path("agent.py").write_text(
        "import urllib.request, httpx2, bare_agent\n"
        "for get in (urllib.request.urlopen, httpx2.get):\n"
        "    for scheme in ('http', 'https'):\n"
        "        try: get(scheme + '://127.0.0.1:1/health')\n"
        "        except Exception as error: print(repr(error))\n"
        "bare_agent.ask([{'role': 'user', 'content': 'Go.'}])\n"
    )
    model.brain = script()
    bare = subprocess.run([sys.executable, "agent.py"], capture_output=True, text=True, check=True).stdout
    assert bare.count("Connection refused") == 4
    assert replay("record -- python agent.py").stdout == bare


def test_a_tunnel_carries_any_protocol_with_a_greeting_and_a_half_close():
    def talk(connected):
        connected.sendall(b"220 ready\r\n\r\n")
        echo(connected)

    with raw_server(talk) as server, proxied() as run, tunnel_to(server.address, run) as tunnel:
        assert head_from(tunnel) == b"220 ready\r\n\r\n"
        tunnel.sendall(b"EHLO me\r\n")
        tunnel.shutdown(socket.SHUT_WR)
        assert all_from(tunnel) == b"\n\rem OLHE"


@pytest.mark.parametrize("tools", ["record", "live"])
def test_a_websocket_passes(tape, tools):
    options = {"tape": tape, "tools": tools} if tools == "live" else {}
    with raw_server(websocket) as server, proxied(**options) as run:  # noqa: SIM117
        with to_proxy(run, f"GET {server.url}/messages", **UPGRADE) as connected:
            assert head_from(connected).startswith(b"HTTP/1.1 101")
            connected.sendall(b"abc")
            connected.shutdown(socket.SHUT_WR)
            assert all_from(connected) == b"firstcba"
    assert run.outcome.unread_hosts == (server.address,)


def test_a_play_refuses_what_it_cannot_read_and_says_so(tape, internet):
    reached = []
    with raw_server(reached.append) as server, proxied(tape) as run:
        with to_proxy(run, f"GET {server.url}/v1/realtime", **UPGRADE) as connected:
            assert head_from(connected).startswith(b"HTTP/1.1 403")
        with tunnel_to(server.address, run) as tunnel:
            tunnel.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
            with pytest.raises(ConnectionResetError):
                tunnel.recv(1)
        with pytest.raises(ssl.SSLCertVerificationError):
            fetch(internet.serve(server, "tool.test") + "/", run, trusting=internet.certificate)
    assert (reached, run.outcome.unread_hosts) == ([], ())
    for note, cause in zip(run.outcome.notes, ("a WebSocket", "not HTTP/1", "does not trust"), strict=True):
        assert cause in note
        assert "--tools live" in note


@pytest.mark.parametrize("tools", [None, "live"])
def test_only_a_play_with_live_tools_lets_a_connection_by_unread(model, tape, internet, tools):
    with answering(b"HTTP/1.0 200 OK\r\n\r\npage") as server, proxied(tape, tools=tools) as run:
        assert fetch(internet.serve(server, "tool.test") + "/", run).content == b"page"
        fetch(f"{model.url}/v1/messages", run, HELLO)
    listed = ["Connections to tool.test went through unread, so a model call there would be live."]
    assert (list(run.outcome.notes), model.seen) == (listed if tools else [], [])


@pytest.mark.parametrize(
    ("exceptions", "url", "is_direct"),
    [
        ("", "https://a.test", False),
        ("", "http://localhost:80", True),
        ("*", "https://a.test", True),
        ("b.test, .A.test", "https://x.a.test", True),
        ("a.test", "https://extra.test", False),
        ("a.test:8443", "https://a.test", False),
        ("a.test:8443", "https://a.test:8443", True),
        ("192.0.2.0/24", "http://192.0.2.7", True),
        ("192.0.2.7", "http://192.0.2.70", False),
    ],
)
def test_the_users_exceptions_hold(exceptions, url, is_direct):
    environment = {"ALL_PROXY": "proxy.test:3128", "NO_PROXY": exceptions}
    assert (own_proxy_for(Origin.of(url), environment) is None) == is_direct


def test_the_users_proxy_may_be_socks(monkeypatch):
    def socks(connected):
        for answer in (b"\5\2", b"\1\0", b"\5\0\0\1\0\0\0\0\0\0"):
            got.append(connected.recv(100))
            connected.sendall(answer)
        head_from(connected)
        connected.sendall(b"HTTP/1.0 200 OK\r\n\r\npage")

    got = []
    with raw_server(socks) as proxy:
        monkeypatch.setenv("http_proxy", f"socks5h://me:word@{proxy.address}")
        with proxied() as run:
            assert fetch("http://a.test/", run).content == b"page"
    assert got == [b"\5\2\0\2", b"\1\2me\4word", b"\5\1\0\3\6a.test\0\x50"]


def test_a_browser_that_the_agent_started_needs_no_password():
    browser = (
        "import os, sys, urllib.request as r; proxy = r.ProxyHandler({'http': os.environ['http_proxy'].split('@')[1]});"
        "print(r.build_opener(proxy).open(r.Request(sys.argv[1], headers={'User-Agent': 'Mozilla/5.0'})).read())"
    )
    with answering(b"HTTP/1.0 200 OK\r\n\r\npage") as server, proxied() as run:
        assert tool(run, sys.executable, "-I", "-c", browser, f"{server.url}/") == "b'page'\n"


@pytest.mark.outside
def test_git_curl_and_pip_work_with_the_users_proxy_and_only_the_users_authority(internet, monkeypatch):
    class Files(SimpleHTTPRequestHandler):
        def log_message(self, *words):
            pass

    commit = "git -c user.name=a -c user.email=a@a.test commit -q --allow-empty -m a"
    subprocess.run(
        f"git init -q site/repo && cd site/repo && {commit} && git update-server-info", shell=True, check=True
    )
    Path("site/thing").mkdir()
    Path("site/thing/index.html").write_text('<a href="thing-1.0-py3-none-any.whl">thing</a>')
    for name in [name for name in os.environ if name.startswith(("PIP_", "GIT_SSL"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    server, own = Server(("127.0.0.1", 0), partial(Files, directory=Path("site").absolute())), internet.certificate
    with serving(server), proxied() as run:
        url = internet.serve(server, "files.test")
        tool(run, "git", "-c", f"http.sslCAInfo={own}", "clone", "-q", f"{url}/repo/.git", "clone")
        assert "whl" in tool(run, "curl", "-fsSL", "--proxy-anyauth", "--cacert", own, f"{url}/thing")
        pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-cache-dir", "--cert", own]
        assert "1.0" in tool(run, *pip, "index", "versions", "-i", url, "thing")
    assert run.outcome.unread_hosts == ("files.test",)
