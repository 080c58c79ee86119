"""What counts as a secret, where it is found, and what is left alone."""

import base64
import itertools
import json
import os
import random
import urllib.parse
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import replay
from replay.model.marks import ANY_WORD, fits
from replay.secrets.redaction import Secrets

from harness import lines_of, message_list, report
from scripted_model import call, say
from talk import APIS, agent, both_ways, client_for, script

NUMBERS = itertools.count()
KEY = "sk-" + "a1B2" * 8
KEY_LINES = [base64.b64encode(random.Random(seed).randbytes(48)).decode() for seed in range(4)] + ["c2hvcnQ="]


def stored(result):
    """The file that holds a tool's result, and the result as it is read back."""
    message_list([[("read", {}, result)]])
    report("import messages.json -o out --force")
    return Path("out/messages.jsonl").read_text(), replay.load("out/messages.jsonl").calls[0].result


def private_key(kind="RSA PRIVATE KEY", headers=()):
    return [f"-----BEGIN {kind}-----", *headers, *KEY_LINES, f"-----END {kind}-----"]


@pytest.mark.parametrize(
    "before", ["\x1b[32m", "\x1b[01;31m\x1b[K", "\x1b[m", "line\\n", "\\u001b[0m", "\\t", "Bearer%20", "-", "KEY="]
)
@pytest.mark.parametrize(
    "key", [KEY, "sk-ant-api03-abcdefgh", "hf_" + "aB" * 17, "eyJhbGciOiJIUzI1.eyJzdWIiOiIxMjM0.c2lnbmF0dXJl"]
)
def test_a_key_is_found_after_an_escape(before, key):
    assert stored(f"{before}{key} end")[1] == f"{before}[REDACTED:secret] end"


@pytest.mark.parametrize("prefix", ["", "{}→", "k.pem:{}:", "-", "+", "  {}\t", "# "])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\\n"])
@pytest.mark.parametrize(
    "lines",
    [
        private_key(),
        private_key(headers=["Proc-Type: 4,ENCRYPTED", "DEK-Info: AES-128-CBC,3F17F5316E2BAC89", ""]),
        private_key("PGP PRIVATE KEY BLOCK", ["Version: GnuPG v2.2", ""]),
    ],
    ids=["plain", "encrypted", "pgp"],
)
def test_a_private_key_is_found_whatever_stands_before_its_lines(prefix, newline, lines):
    text = newline.join(prefix.format(number) + line for number, line in enumerate(lines, 1))
    assert stored(f"{text}\nand then")[1] == f"{prefix.format(1)}[REDACTED:secret]\nand then"


def test_a_private_key_that_was_cut_off_is_found():
    assert stored("\n".join(private_key()[:3]) + "\nMIIEow")[1] == "[REDACTED:secret]"


@pytest.mark.parametrize(
    "text",
    [
        'if "-----BEGIN PRIVATE KEY-----" in text and text.endswith("-----END PRIVATE KEY-----"): ...',
        "postgres://user:password@localhost/db and https://host/?api_key=${API_KEY_2}",
        "the task-runner-for-release-2024-builds",
        "http://localhost:8080?to=ann1@example.com",
    ],
)
def test_text_that_only_speaks_of_secrets_is_kept(text):
    assert stored(text)[1] == text


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
def test_random_base64_is_kept(encode):
    payloads = [encode(random.Random(seed).randbytes(75_000)).decode() for seed in range(40)]
    assert [payload for payload in payloads if Secrets({}).scrub(payload) != payload] == []


@pytest.mark.parametrize("shape", ["hf_" + "aB" * 17, "-" + KEY, "/AIza" + "x" * 35, "ghp_" + "a1" * 18])
def test_a_key_shape_inside_base64_is_kept(shape):
    payload = KEY_LINES[0] + shape + KEY_LINES[1]
    assert stored(payload)[1] == payload


@both_ways
def test_signatures_and_images_are_kept_whatever_the_environment_holds(model, monkeypatch, stream):
    payload = "hf_" + "aB" * 17 + KEY_LINES[0]
    monkeypatch.setenv("MY_TOKEN", KEY_LINES[0][5:45])
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": payload}}
    model.brain = lambda seen: [{"type": "thinking", "thinking": "Hm.", "signature": payload}, say("Done.")]
    with replay.record("run.jsonl"):
        agent(prompt=[image], stream=stream)
    exchange = replay.load("run.jsonl").turns[0].exchange
    assert (exchange.request.added[0]["content"], exchange.reply["content"][0]["signature"]) == ([image], payload)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TOKEN_CACHE", "/a/path"),
        ("KEY_PREFIX", "orders"),
        ("SORT_KEY", "content"),
        ("AUTH_TOKEN_SOURCE", "header"),
        ("SSH_KEY", "~/.ssh/id_ed25519"),
        ("GROUP_BY_KEY", "customer"),
        ("TOKENIZER", "cl100k_base"),
        ("PWD", "/home/someone"),
    ],
)
def test_a_variable_that_only_describes_a_secret_holds_none(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert stored(f"it is {value}")[1] == f"it is {value}"


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("MYSQL_PWD", "open-sesame", "open-sesame"),
        ("PGPASSWORD", "open-sesame", "open-sesame"),
        ("SECRET_KEY_BASE", "open-sesame", "open-sesame"),
        ("AWS_SECRET_ACCESS_KEY", "/JalrXUtnFEMI/K7MDENG/bPxRfiCY", "/JalrXUtnFEMI/K7MDENG/bPxRfiCY"),
        ("DATABASE_URL", "postgres://app:open-sesame@db/shop", "open-sesame"),
        ("DATABASE_URL", "postgres://app:open%40sesame@db/shop", "open@sesame"),
        ("REDIS_URL", "redis://:abc@cache", "://:abc@"),
        ("SQL", "Server=db;Password=open-sesame;", "open-sesame"),
    ],
)
def test_a_secret_is_found_in_each_kind_of_variable(monkeypatch, name, value, secret):
    monkeypatch.setenv(name, value)
    file, result = stored(f"{secret} in {value}")
    assert secret not in file
    assert result.count(f"[REDACTED:{name}") == 2


@pytest.mark.parametrize(
    "spell",
    [
        json.dumps,
        lambda text: json.dumps(json.dumps(text)),
        lambda text: json.dumps(text).replace("/", "\\/"),
        urllib.parse.quote_plus,
    ],
)
def test_a_password_is_found_after_escaping(monkeypatch, spell):
    monkeypatch.setenv("DB_PASSWORD", 'pässword "one"/二')
    assert stored(spell('pässword "one"/二'))[1].strip('\\"') == "[REDACTED:DB_PASSWORD]"


@pytest.mark.parametrize(
    "carrier",
    [
        lambda key: {"extra_query": {"api_key": key}},
        lambda key: {"extra_headers": {"Ocp-Apim-Subscription-Key": key}},
        lambda key: {"extra_body": {"api_key": key}},
        lambda key: {"extra_body": {"vendor": {"client_secret": key}}},
        lambda key: {"extra_body": {"aws_secret_access_key": key}},
    ],
)
def test_a_credential_in_a_request_is_not_written_and_play_takes_another(model, carrier):
    def run(key):
        with client_for("anthropic") as client:
            messages = [{"role": "user", "content": f"My key is {key}."}]
            client.messages.count_tokens(model="m", messages=messages, **carrier(key))
            client.messages.create(model="m", max_tokens=9, messages=messages, **carrier(key))

    model.brain = script()
    with replay.record("run.jsonl"):
        run("open-sesame")
    assert "open-sesame" not in Path("run.jsonl").read_text()
    with replay.play("run.jsonl") as session:
        run("another-key")
    assert len(session.run.turns) == 1


def test_a_secret_that_is_learned_late_is_taken_out_of_earlier_lines(model):
    text = "A text that is long enough to be shared, and holds open-sesame."
    model.brain = script()
    with replay.record("run.jsonl"):
        agent(prompt=text)
        agent(prompt=text)
        with client_for("anthropic", api_key="open-sesame") as client:
            agent(prompt=text, client=client)
    assert "open-sesame" not in Path("run.jsonl").read_text()
    assert [turn.prompt for turn in replay.load("run.jsonl").turns] == [
        text.replace("open-sesame", "[REDACTED:secret]")
    ] * 3
    assert [path.name for path in Path().iterdir()] == ["run.jsonl"]


STRUCTURE = (
    "content header anthropic responses messages assistant tool_use tool_result function arguments request /request "
    "2/request claude-haiku-4-5 application/json text/event-stream message_stop content_block_delta input_json_delta "
    "function_call_output response.completed finished [DONE] /v1/messages REDACTED [REDACTED: [REDACTED] postgres "
    "127.0.0.1 Reading input_tokens before_call after_call snapshot base64"
)


@pytest.mark.slow
@settings(max_examples=60)
@given(
    st.sampled_from(STRUCTURE.split()) | st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=6),
    st.sampled_from(APIS),
    st.booleans(),
)
@example("content", "anthropic", True)
@example("header", "chat", False)
@example("anthropic", "anthropic", False)
@example('a "quoted" wörd\\', "responses", True)
def test_any_secret_leaves_a_cassette_that_opens_and_plays(model, secret, api, stream):
    def run():
        return agent(lambda name, args: f"{args} {secret}", api, stream, prompt=f"Find {secret}.")

    model.brain = lambda seen: [say(f"It is {secret}.")] if seen.steps else [call("read", content=secret)]
    path = f"{next(NUMBERS)}.jsonl"
    with patch.dict(os.environ, DB_PASSWORD=secret):
        with replay.record(path):
            got = run()
        with replay.play(path, tools="live"):
            assert run() == got
    assert [line["kind"] for line in lines_of(path)] == ["header", "call", "result", "call", "ending"]
    assert len(replay.load(path).turns) == 2


def test_a_random_secret_is_taken_out_of_keys_and_names(monkeypatch):
    secret = "Zq81hTr0Lm55Pw9xYb27"
    monkeypatch.setenv("MY_TOKEN", secret)
    message_list([[(f"read_{secret}", {secret: 1, "name": secret}, "ok")]])
    report("import messages.json -o out")
    assert secret not in Path("out/messages.jsonl").read_text()


@pytest.mark.parametrize(
    ("actual", "fitting"),
    [("db://ann:pw@host", True), ("db://ann@host", False), ("db://ann:pw@other", False), ("db://a:b c@host", False)],
)
def test_two_secrets_in_one_word_match_only_with_the_text_around_them(actual, fitting):
    assert fits(f"db://{ANY_WORD}:{ANY_WORD}@host", actual) == fitting
