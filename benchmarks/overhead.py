"""What `record` and `play` add to an agent, and how quickly a command starts."""

import os
import ssl
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import certifi
import trustme
from measuring import AGENT, REPLAY, Row, side_by_side
from recordings import scripted_model, write_cassette


def agent() -> Iterator[Row]:
    for turns in (20, 200):
        run, target = f"{AGENT} {turns}", (lambda text: text) if turns == 200 else (lambda text: "")
        bare, record, play, hooked, vcr, bare_stream, stream = side_by_side(
            run,
            f"{REPLAY} record --force -o plain.jsonl -- {run}",
            f"{REPLAY} play plain.jsonl --tools live -- {run}",
            f"{REPLAY} play plain.jsonl --hook run_tool -- {run}",
            f"{run} --vcr theirs.yaml",
            f"{run} --stream",
            f"{REPLAY} record --force -o streamed.jsonl -- {run} --stream",
            before=lambda: Path("theirs.yaml").unlink(missing_ok=True),
        )
        yield f"**{turns} turns.** The bare agent", f"{bare.seconds:.2f} s", ""
        yield "Its own CPU time, which no play can save", f"{bare.cpu_seconds / bare.seconds:.2f}x", ""
        yield "`record`", f"{record.seconds / bare.seconds:.2f}x", target("1.08x")
        yield "`play --tools live`", f"{play.seconds / bare.seconds:.2f}x", target("0.9x")
        yield "`play --hook`", f"{hooked.seconds / bare.seconds:.2f}x", target("0.9x")
        yield "vcrpy, recording", f"{vcr.seconds / bare.seconds:.2f}x", ""
        yield "Added to each call", f"{1000 * (record.printed - bare.printed):.1f} ms", ""
        yield "Added to a stream's first event", f"{1000 * (stream.printed - bare_stream.printed):.1f} ms", ""
        for name, file in (("plain", "plain.jsonl"), ("streamed", "streamed.jsonl"), ("vcrpy's", "theirs.yaml")):
            ratio = Path(file).stat().st_size / (2048 * (turns - 1))
            yield f"Cassette against its tool results, {name}", f"{ratio:.2f}x", target("1.5x" * (name == "plain"))


def https() -> Iterator[Row]:
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    Path("authorities.pem").write_bytes(Path(certifi.where()).read_bytes() + authority.cert_pem.bytes())
    server = scripted_model.Server(("127.0.0.1", 0), scripted_model.Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with scripted_model.serving(server) as url:
        variables = {"ANTHROPIC_BASE_URL": url.replace("http", "https"), "SSL_CERT_FILE": "authorities.pem"}
        with patch.dict(os.environ, variables):
            bare, record = side_by_side(f"{AGENT} 200", f"{REPLAY} record --force -o run.jsonl -- {AGENT} 200")
    yield "**200 turns over HTTPS.** The bare agent", f"{bare.seconds:.2f} s", ""
    yield "`record`", f"{record.seconds / bare.seconds:.2f}x", "1.1x"
    yield "Added to each call", f"{1000 * (record.printed - bare.printed):.1f} ms", ""


def startup() -> Iterator[Row]:
    write_cassette("200.jsonl", 200)
    floor, play, help_ = side_by_side(
        [sys.executable, "-c", "import click, jsonlines"],
        f"{REPLAY} play 200.jsonl --json --guard spiral",
        f"{REPLAY} --help",
    )
    yield '**Start-up.** `python -c "import click, jsonlines"`', f"{1000 * floor.seconds:.0f} ms", ""
    yield "`play --json --guard spiral`, 200 turns", f"{play.seconds / floor.seconds:.2f}x", "1.8x"
    yield "`--help`", f"{help_.seconds / floor.seconds:.2f}x", "1.5x"
