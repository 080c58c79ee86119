"""Model calls through the proxy, from a client that has no hook: wherever they are addressed, and unchanged."""

import gzip
import json
import os
import shlex
import socket
import ssl
import threading
import zlib
from pathlib import Path
from urllib.parse import urlsplit

import brotli
import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from replay.runner.compression import Decompressor
from replay.runner.proxy import ProxyServer

from fake_model import Model
from harness import as_json, refusal, replay
from proxying import connection_to, fetch, head_from, proxied, raw_server, to_proxy, tunnel_to
from scripted_model import message, say, serving
from talk import script

try:
    from compression import zstd
except ImportError:
    from backports import zstd

HELLO = b'{"model": "m",  "max_tokens": 9, "messages": [{"role": "user", "content": "H\\u00e9llo."}]}'
CALLER = """
import os, sys, urllib.request
told = "".join(f"\\\\n{name}={value}" for name, value in os.environ.items() if name in sys.argv[3:])
body = sys.argv[2].replace("llo.", "llo." + told)
request = urllib.request.Request(sys.argv[1], body.encode(), {"X-Api-Key": "the-gateways-own-key"})
print(urllib.request.urlopen(request).read().decode(), os.environ["REPLAY_CA"])
"""
COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress, "zstd": zstd.compress}


def calling(url, *told_variables):
    """-I keeps the hook out."""
    return shlex.join(["python", "-I", "-c", CALLER, f"{url}/v1/messages", HELLO.decode(), *told_variables])


@pytest.fixture(autouse=True)
def answering(model):
    model.brain = script()


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_call_is_recorded_at_one_address_and_plays_at_another(model, internet, scheme):
    url = internet.serve(model).replace("https", scheme)
    assert as_json(f"record -o run.jsonl --model-host model.test -- {calling(url)}")["turns"] == 1
    assert as_json(f"play run.jsonl -- {calling('https://other.test')}")["turns"] == 1
    assert (len(model.seen), len(internet.asked)) == (1, 1)
    assert "gateways-own-key" not in Path("run.jsonl").read_text()


def test_record_lists_the_hosts_when_it_sees_no_model_call(model, internet):
    done = replay(f"record -- {calling(internet.serve(model))}", 1)
    assert "The agent contacted model.test. If one serves the model, name it with --model-host" in done.stderr
    assert not Path(done.stdout.split()[-1]).parent.exists()  # our certificate went with the command


def test_our_variables_in_a_tools_output_do_not_make_a_play_diverge(model):
    agent = calling(model.url, "HTTPS_PROXY", "http_proxy", "NO_PROXY", "SSL_CERT_FILE", "REPLAY_CA", "DENO_CERT")
    replay(f"record -o run.jsonl -- {agent}")
    token = model.seen[0].prompts[0].partition("replay:")[2].partition("@")[0]
    assert len(token) == 24
    assert token not in Path("run.jsonl").read_text()
    assert as_json(f"play run.jsonl -- {agent}")["notes"] == []


@pytest.mark.slow
def test_a_replay_inside_a_replay_is_recorded_and_played_by_the_outer_one(model, internet):
    inner = (
        f"python -m replay record --force -o inner.jsonl --model-host model.test -- {calling(internet.serve(model))}"
    )
    assert as_json(f"record -o outer.jsonl -- {inner}")["turns"] == 1
    assert as_json(f"play outer.jsonl -- {inner}")["turns"] == 1
    assert (as_json("play inner.jsonl")["turns"], len(model.seen)) == (1, 1)


@pytest.mark.parametrize(
    ("variable", "env_file", "model_hosts", "is_read"),
    [
        ("ANTHROPIC_BASE_URL=https://model.test", "", [], True),
        ("MY_LLM=https://model.test:443/x", "", [], True),
        ("", '\ufeffexport SERVER="https://Model.test/v1"\r\n', [], True),
        ("", "", ["https://MODEL.test/v1"], True),
        ("", "", ["*.test:443"], True),
        ("", "# LLM_URL=https://model.test", ["model.test:8443"], False),
        ("PIP_INDEX_URL=https://model.test/simple", "", [], False),
    ],
)
def test_which_hosts_are_decrypted(model, internet, monkeypatch, variable, env_file, model_hosts, is_read):
    if variable:
        monkeypatch.setenv(*variable.split("="))
    Path(".env").write_text(env_file)
    with proxied(model_hosts=model_hosts) as run:
        Path(".env").unlink()  # or other tests would find it below pytest's folder
        assert fetch(f"{internet.serve(model)}/v1/messages", run, HELLO).status == 200
    assert (len(run.outcome.run.turns), run.outcome.unread_hosts) == ((1, ()) if is_read else (0, ("model.test",)))


def test_a_model_host_that_is_no_host_is_refused():
    assert "--model-host takes a host" in refusal("record --model-host 'a b' -- true")


def test_a_reported_host_loses_its_unread_connections(model, internet):
    url = internet.serve(model)
    with proxied() as run, connection_to(url, run) as pooled:
        pooled.request("GET", "/health")
        pooled.getresponse().read()
        assert fetch(f"{run.url}/hook/model-host", None, b'{"host": "model.test:443"}').content == b"{}"
        assert pooled.sock.recv(1) == b""
        fetch(f"{url}/v1/messages", run, HELLO)
    assert len(run.outcome.run.turns) == 1


@pytest.mark.parametrize("encoding", ["identity", *COMPRESSORS])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_server_gets_the_very_bytes_of_a_bare_run(internet, scheme, encoding):
    pack, got = COMPRESSORS.get(encoding, bytes), []
    body, reply = pack(HELLO), json.dumps(message([say("Done.")], 9)).encode()

    def talk(connected):
        got.append(head_from(connected) + connected.makefile("rb").read(len(body)))
        connected.sendall(b"HTTP/1.1 200 OK\r\ncontent-encoding: %b\r\n\r\n%b" % (encoding.encode(), pack(reply)))

    headers = {"x-Odd-CASE": "é", "Accept-Encoding": "br, gzip,zstd", "Content-Encoding": encoding, "Date": "today"}
    with raw_server(talk) as server, proxied(model_hosts="127.0.0.1") as run:
        base = server.url if scheme == "http" else f"https://127.0.0.1:{internet.with_tls(server)}"
        url = f"{base}/a%3Ab//v1/messages?beta=true&x=%2f"
        fetch(url, None, body, headers, trusting=internet.certificate)
        assert fetch(url, run, body, headers | {"x-replay-caller": "1-1"}).content == reply
    assert got[0] == got[1]
    assert run.outcome.run.turns[0].text == "Done."


@given(st.sampled_from(sorted(COMPRESSORS)), st.binary(max_size=300), st.integers(1, 40))
def test_a_compressed_body_reads_alike_wherever_it_is_cut(encoding, content, size):
    packed, reader = COMPRESSORS[encoding](content), Decompressor(encoding)
    assert b"".join(reader.feed(packed[start : start + size]) for start in range(0, len(packed), size)) == content


def test_an_encoding_that_we_cannot_read_is_not_asked_for(model):
    with proxied() as run:
        fetch(f"{model.url}/v1/messages", run, HELLO, {"Accept-Encoding": "dcb, gzip;q=0.5, *"})
    assert model.seen[0].headers["accept-encoding"] == "gzip;q=0.5"


def test_a_stream_arrives_piece_by_piece_through_tls(model, internet):
    arrived, on_time = threading.Semaphore(0), []

    def wait_for_the_client(event):
        if event["type"] == "content_block_delta":
            on_time.append(arrived.acquire(timeout=10))

    model.brain = lambda seen: (
        lambda handler: handler.trickle(handler.forms([say("word " * 20)])[1], wait_for_the_client)
    )
    with proxied(model_hosts="model.test") as run, connection_to(internet.serve(model), run) as connection:
        connection.request("POST", "/v1/messages", json.dumps(json.loads(HELLO) | {"stream": True}))
        for line in connection.getresponse():
            if line.startswith(b"data:") and b"text_delta" in line:
                arrived.release()
    assert on_time == [True] * 7
    assert len(run.outcome.run.turns) == 1


def test_plain_http_in_a_tunnel_is_read(model):
    with proxied() as run, tunnel_to(urlsplit(model.url).netloc, run) as tunnel:
        for piece in (b"PO", b"ST /v1/messages HT", b"TP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n" % len(HELLO)):
            tunnel.sendall(piece)
        tunnel.sendall(HELLO)
        assert head_from(tunnel).startswith(b"HTTP/1.1 200")
    assert len(run.outcome.run.turns) == 1


def test_each_key_goes_to_the_server_that_it_was_addressed_to_or_to_the_upstream(model):
    other = Model()
    other.brain = script()
    with serving(other):
        for upstream in (None, model.url):
            with proxied(upstream=upstream) as run:
                fetch(f"{model.url}/v1/messages", run, HELLO, {"x-api-key": "one"})
                fetch(f"{other.url}/gateway/v1/messages", run, HELLO, {"x-api-key": "two"})
    assert [seen.headers["x-api-key"] for seen in model.seen] == ["one", "one", "two"]
    assert [seen.headers["x-api-key"] for seen in other.seen] == ["two"]


@pytest.mark.parametrize("flaw", ["authority", "name"])
def test_no_call_goes_to_a_server_whose_certificate_the_agent_would_refuse(model, internet, flaw):
    signer = trustme.CA() if flaw == "authority" else None
    internet.ports["model.test", 443] = internet.with_tls(
        model, "other.test" if flaw == "name" else "model.test", signer
    )
    with proxied(model_hosts="model.test") as run, pytest.raises(ConnectionError):
        fetch("https://model.test/v1/messages", run, HELLO)
    assert "its certificate is not trusted" in str(run.outcome.problem)
    assert model.seen == []


def test_each_certificate_variable_keeps_what_it_named(monkeypatch, tmp_path):
    names = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO")
    theirs = {name: trustme.CA() for name in names}
    for name, authority in theirs.items():
        (tmp_path / name).write_bytes(authority.private_key_pem.bytes() + authority.cert_pem.bytes())
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.delenv("PIP_CERT", raising=False)
    with proxied() as run:
        variables = run.proxy_variables()
        ours = Path(variables["REPLAY_CA"]).read_bytes()
        for name, authority in theirs.items():
            assert Path(variables[name]).read_bytes() == authority.cert_pem.bytes() + ours
            assert os.stat(variables[name]).st_mode & 0o777 == 0o600  # noqa: PTH116
        assert "PIP_CERT" not in variables  # it would outweigh pip's own settings
        files = filter(Path.is_file, Path(variables["REPLAY_CA"]).parent.iterdir())  # a pipe lies beside them
        assert not any(b"KEY-----" in file.read_bytes() for file in files)


def test_a_client_that_does_not_trust_us_is_named_in_the_report(model, internet):
    with proxied(model_hosts="model.test") as run, pytest.raises(ssl.SSLCertVerificationError):
        fetch(f"{internet.serve(model)}/v1/messages", run, HELLO, trusting=internet.certificate)
    assert "model.test, most likely because it does not trust" in run.outcome.notes[0]


def test_a_websocket_for_model_calls_is_told_to_use_http(model):
    with proxied() as run:
        for url in (model.url, run.urls["openai"]):
            upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
            assert fetch(f"{url}/v1/responses", run, headers=upgrade).status == 426
    assert model.others == []


def test_runs_on_one_proxy_are_kept_apart_and_end_with_their_connections(model):
    address = urlsplit(model.url).netloc
    with ProxyServer() as server, proxied(server=server) as second:
        with proxied(server=server) as first:
            fetch(f"{model.url}/v1/messages", first, HELLO)
            tunnel = tunnel_to(address, first)
        with tunnel:
            assert tunnel.recv(1) == b""
        assert fetch(f"{model.url}/v1/messages", first, HELLO).status == 407
    assert [len(run.outcome.run.turns) for run in (first, second)] == [1, 0]


@pytest.mark.parametrize("target", ["CONNECT :443", "CONNECT a.test:99999", "GET http://[x/", "GET http://a..test/"])
def test_an_address_that_is_none_gets_400(target):
    with proxied() as run, to_proxy(run, target, Host="x") as connected:
        assert head_from(connected).startswith(b"HTTP/1.1 400")


def test_a_client_may_wait_for_the_challenge_and_then_log_in(model):
    address = urlsplit(model.url).netloc
    with proxied() as run:
        with socket.create_connection(("127.0.0.1", urlsplit(run.url).port)) as connected:
            connected.sendall(
                f"CONNECT {address} HTTP/1.1\r\nHost: {address}\r\nUser-Agent: Mozilla/5\r\n\r\n".encode()
            )
            challenge = head_from(connected)
        assert challenge.startswith(b"HTTP/1.1 407")
        assert b"proxy-authenticate: Basic" in challenge
        tunnel_to(address, run).close()
