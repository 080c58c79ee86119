"""Each of Python's HTTP clients brings its model calls to the proxy, however it is set up."""

import asyncio
import http.client
import json
import os
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import botocore.awsrequest
import botocore.httpsession
import httpx2
import pytest
import trustme
import urllib3

import replay

import harness
from fake_model import Handler, Model
from scripted_model import say, serving

JSON = {"content-type": "application/json"}
PATH = "/v1/chat/completions"


def question(text="Go."):
    return json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": text}]}).encode()


def trusting(ca_file):
    return ssl.create_default_context(cafile=ca_file)


# Each gives a function that posts a body to a URL. None heeds the environment's proxy or certificates.


@contextmanager
def with_httpx(ca_file, proxy):
    transport = httpx2.HTTPTransport(verify=trusting(ca_file), proxy=proxy)
    with httpx2.Client(transport=transport, trust_env=False) as client:
        yield lambda url, body: client.post(url, content=body, headers=JSON).content


@contextmanager
def with_async_httpx(ca_file, proxy):
    client = httpx2.AsyncClient(verify=trusting(ca_file), proxy=proxy, trust_env=False)
    with asyncio.Runner() as runner:
        yield lambda url, body: runner.run(client.post(url, content=body, headers=JSON)).content
        runner.run(client.aclose())


@contextmanager
def with_urllib3(ca_file, proxy):
    with urllib3.ProxyManager(proxy, ca_certs=ca_file) if proxy else urllib3.PoolManager(ca_certs=ca_file) as pools:
        yield lambda url, body: pools.request("POST", url, body=body, headers=JSON).data


@contextmanager
def with_botocore(ca_file, proxy):
    proxies = {"http": proxy, "https": proxy} if proxy else None
    with closing(botocore.httpsession.URLLib3Session(ca_file, proxies)) as session:
        yield lambda url, body: session.send(botocore.awsrequest.AWSRequest("POST", url, JSON, body).prepare()).content


@contextmanager
def with_urllib(ca_file, proxy):
    proxies = urllib.request.ProxyHandler({"http": proxy, "https": proxy} if proxy else {})
    opener = urllib.request.build_opener(proxies, urllib.request.HTTPSHandler(context=trusting(ca_file)))

    def post(url, body):
        try:
            response = opener.open(urllib.request.Request(url, body, JSON))
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.read()

    yield post


@contextmanager
def with_http_client(ca_file, proxy):
    connections = {}

    def connect(server):
        first = urlsplit(proxy).netloc if proxy else server.netloc
        if server.scheme == "http":
            made = http.client.HTTPConnection(first)
        else:
            made = http.client.HTTPSConnection(first, context=trusting(ca_file))
        if proxy:
            made.set_tunnel(server.netloc)
        return stack.enter_context(closing(made))

    def post(url, body):
        server = urlsplit(url)
        connection = connections.get(server.netloc) or connections.setdefault(server.netloc, connect(server))
        connection.request("POST", server.path, body, JSON)
        return connection.getresponse().read()

    with ExitStack() as stack:
        yield post


@contextmanager
def with_aiohttp(ca_file, proxy):
    async def opened():
        return aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=trusting(ca_file)))

    async def post(url, body):
        async with session.post(url, data=body, headers=JSON, proxy=proxy) as response:
            assert str(response.url) == url
            return await response.read()

    with asyncio.Runner() as runner:
        session = runner.run(opened())
        yield lambda url, body: runner.run(post(url, body))
        runner.run(session.close())
        runner.run(asyncio.sleep(0.01))  # TLS takes a moment to close


CLIENTS = [with_httpx, with_async_httpx, with_urllib3, with_botocore, with_urllib, with_http_client, with_aiohttp]
every_client = pytest.mark.parametrize("client", CLIENTS)


class OwnProxy(socketserver.ThreadingTCPServer):
    """A company's proxy, which only tunnels. `reached` has the address of each tunnel."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Tunnel)
        self.server_port, self.reached = self.server_address[1], []


class Tunnel(socketserver.StreamRequestHandler):
    def handle(self):
        address = self.rfile.readline().split()[1].decode()
        while self.rfile.readline().strip():
            continue
        self.server.reached.append(address)
        with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as onward:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.connection: onward, onward: self.connection}
            with suppress(OSError):
                while chunk := (ready := select.select(list(other), [], [])[0][0]).recv(2**16):
                    other[ready].sendall(chunk)


@contextmanager
def private_model(wants_a_certificate=False):
    """A model behind TLS, whose authority only the agent's code knows of, from ca.pem."""
    authority, server, context = trustme.CA(), Model(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1", "model.test").configure_cert(context)
    if wants_a_certificate:
        authority.configure_trust(context)
        authority.issue_cert("agent.test").private_key_and_cert_chain_pem.write_to_path("agent.pem")
        context.verify_mode = ssl.CERT_REQUIRED
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    server.url, server.brain = f"https://127.0.0.1:{server.server_port}", lambda seen: [say(seen.prompts[-1])]
    with serving(server):
        yield server


def sent_to(server):
    """What the server got with each model call, but for how the connection is kept."""
    return [
        ({name: value for name, value in each.headers.items() if name != "connection"}, each.body)
        for each in server.seen
    ]


@every_client
def test_a_client_made_earlier_is_recorded_and_played_and_works_afterwards(client):
    with private_model() as server, client("ca.pem", None) as post:
        url = server.url + PATH
        for _ in range(2):  # which leaves a connection in its pool, and a cookie
            post(url, question())
        with replay.record("run.jsonl") as recording:
            reply = post(url, question())
        with replay.play("run.jsonl"):
            assert json.loads(post(url, question())) == json.loads(reply)
        with pytest.raises(replay.Diverged), replay.play("run.jsonl"):
            post(url, question("Something else."))
        post(url, question())
    _, bare, recorded, afterwards = sent_to(server)
    assert (recorded, afterwards, len(recording.run.turns)) == (bare, bare, 1)


@every_client
def test_a_clients_own_proxy_stays_on_the_way(client):
    with private_model() as server, serving(proxy := OwnProxy()) as proxy_url, client("ca.pem", proxy_url) as post:
        url = f"https://model.test:{server.server_port}{PATH}"
        with replay.record("run.jsonl"):
            post(url, question())
        with replay.play("run.jsonl"):
            post(url, question())
    assert (proxy.reached, len(server.seen)) == ([f"model.test:{server.server_port}"], 1)


@every_client
def test_other_traffic_is_neither_stored_nor_marked(client, model):
    model.brain = lambda seen: [say("Done.")]
    with private_model() as server, client("ca.pem", None) as post:
        for session in (replay.record, replay.play):
            with session("run.jsonl"):
                post(model.url + PATH, question())
                post(f"{server.url}/channels/7/messages", b'{"content": "Only for the channel."}')
    assert server.others == ["/channels/7/messages"] * 2
    assert "channel" not in Path("run.jsonl").read_text()


def test_one_clients_trust_is_not_lent_to_another():
    def ask_with_both(url):
        httpx2.post(url, content=question(), verify=False)
        with pytest.raises(httpx2.TransportError):
            httpx2.post(url, content=question("Second."))

    with private_model() as server, pytest.raises(replay.ReplayError, match="not trusted"), replay.record("run.jsonl"):
        ask_with_both(server.url + PATH)
    assert [seen.prompts for seen in server.seen] == [["Go."]]


def test_a_clients_own_certificate_is_shown_to_the_server():
    with private_model(wants_a_certificate=True) as server, replay.record("run.jsonl") as recording:
        context = trusting("ca.pem")
        context.load_cert_chain("agent.pem")
        httpx2.post(server.url + PATH, content=question(), verify=context)
        with urllib3.PoolManager(ca_certs="ca.pem", cert_file="agent.pem") as pools:
            pools.request("POST", server.url + PATH, body=question("Second."))
    assert len(server.seen) == len(recording.run.turns) == 2


def test_a_model_on_a_unix_socket_is_recorded_and_played():
    async def with_a_connector():
        async with aiohttp.ClientSession(connector=aiohttp.UnixConnector("model.sock")) as session:
            await (await session.post(f"http://model.test{PATH}", data=question("Second."))).read()

    server = Model()
    server.socket.close()
    server.socket = socket.create_server("model.sock", family=socket.AF_UNIX)
    server.brain, server.RequestHandlerClass = lambda seen: [say("Done.")], OnAUnixSocket
    with serving(server), httpx2.Client(transport=httpx2.HTTPTransport(uds="model.sock")) as client:
        for session in (replay.record, replay.play):
            with session("run.jsonl"):
                client.post(f"http://model.test{PATH}", content=question())
                asyncio.run(with_a_connector())
    assert len(server.seen) == 2


class OnAUnixSocket(Handler):
    disable_nagle_algorithm = False


def test_a_client_made_in_a_block_works_after_it_and_in_the_next(model):
    model.brain, environment = lambda seen: [say("Done.")], dict(os.environ)
    with replay.record("run.jsonl"):
        client = httpx2.Client(base_url=model.url)
        client.post(PATH, content=question())
    with closing(client):
        client.post(PATH, content=question())
        with replay.play("run.jsonl"):
            client.post(PATH, content=question())
            assert client.get("/weather").status_code == 200
    assert (len(model.seen), dict(os.environ)) == (2, environment)


@pytest.mark.parametrize("env", ["None", "os.environ", "{}"])
def test_a_program_that_a_block_starts_belongs_to_its_run(model, env):
    model.brain = lambda seen: [say("Done.")]
    program = f"import urllib.request as r; r.urlopen({model.url + PATH!r}, {question()!r})"
    given = {"None": None, "os.environ": os.environ, "{}": {}}[env]
    for session in (replay.record, replay.play):
        with session("run.jsonl"):
            subprocess.run([sys.executable, "-c", program], env=given, check=True)
    assert len(model.seen) == 1
    subprocess.run([sys.executable, "-c", program], env=given, check=True)
    assert len(model.seen) == 2


def ask_with_all(url):
    """The agent of the next test. It has its own mind about proxies, as after load_dotenv(override=True)."""
    os.environ.update(NO_PROXY="*", no_proxy="*", HTTPS_PROXY="http://127.0.0.1:1", https_proxy="http://127.0.0.1:1")
    for client in CLIENTS:
        with client("ca.pem", None) as post:
            print(json.loads(post(url, question(client.__name__)))["choices"][0]["message"]["content"])
    print(
        httpx2.post(url, content=question("default"), verify=trusting("ca.pem")).json()["choices"][0]["message"][
            "content"
        ]
    )


@pytest.mark.slow
def test_every_client_comes_to_the_proxy_in_a_process_of_its_own():
    with private_model() as server:
        command = [sys.executable, __file__, server.url + PATH]
        recorded = harness.replay(["record", "-o", "run.jsonl", "--", *command])
        played = harness.replay(["play", "run.jsonl", "--", *command])
    names = [*(client.__name__ for client in CLIENTS), "default"]
    assert recorded.stdout.split()[: len(names)] == played.stdout.split()[: len(names)] == names
    assert len(server.seen) == len(replay.load("run.jsonl").turns) == len(names)
    assert not [name for seen in server.seen for name in seen.headers if "replay" in name or "proxy" in name]


if __name__ == "__main__":
    ask_with_all(sys.argv[1])


def test_a_client_that_is_made_in_a_play_trusts_whom_it_would_have(model, internet, monkeypatch):
    """Its authorities are loaded only for its first connection, when the environment may have changed."""
    internet.serve(model)
    model.brain = lambda seen: [say("Hello.")]
    url = f"https://model.test{PATH}"
    with replay.record("run.jsonl"), httpx2.Client() as client:
        recorded = client.post(url, content=question(), headers=JSON).json()
    with replay.play("run.jsonl"):
        trusting_client = httpx2.Client()
        assert trusting_client.post(url, content=question(), headers=JSON).json() == recorded
        trustme.CA().cert_pem.write_to_path("other.pem")
        monkeypatch.setenv("SSL_CERT_FILE", "other.pem")
        other_client = httpx2.Client()
    with closing(trusting_client), closing(other_client):
        assert trusting_client.post(url, content=question(), headers=JSON).status_code == 200
        with pytest.raises(httpx2.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            other_client.post(url, content=question(), headers=JSON)
    assert os.environ["SSL_CERT_FILE"] == "other.pem"
