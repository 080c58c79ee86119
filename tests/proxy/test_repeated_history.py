"""The proxy parses only the new messages of a request, and gets what parsing all of it would give."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import replay
from replay.runner.request_body import BodyParser
from replay.values import loads

from harness import KEY
from scripted_model import call, say
from talk import ask, client_for, request_for

TEXTS = st.sampled_from(["", "messages", '"messages":[', "é😀", "\ud800", "}]", "\\"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.sampled_from([1, 12, 1.0]) | TEXTS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=4,
)
OBJECTS = st.dictionaries(TEXTS, VALUES, max_size=2)
STYLES = st.sampled_from([{}, {"separators": (",", ":")}, {"indent": 1}, {"ensure_ascii": False}])
DAMAGE = st.sampled_from([b"", b",", b"]", b"}", b'"', b" ", b"\xff", b"\x0c", b"{}", b'],"messages":[', b"1,"])


def outcome(parse, *arguments):
    try:
        return repr(parse(*arguments))  # which tells 1 from 1.0 and True, and shows the order of keys
    except ValueError as error:
        return repr(error)


@settings(max_examples=150)
@given(st.lists(OBJECTS, max_size=3), OBJECTS, STYLES, st.data())
def test_any_series_of_bodies_is_parsed_as_each_would_be_alone(messages, head, style, data):
    parser = BodyParser()
    for _ in range(4):
        messages = messages[: len(messages) - data.draw(st.integers(0, 1))] + data.draw(st.lists(OBJECTS, max_size=2))
        body = {**head, "messages": messages, "tools": data.draw(VALUES)}
        content = json.dumps(body, **style).encode("utf-8", "surrogatepass")
        at, cut = data.draw(st.integers(0, len(content))), data.draw(st.integers(0, 1))
        for each in (content, content[:at] + data.draw(DAMAGE) + content[at + cut :]):
            assert outcome(parser.parse, each, "messages") == outcome(loads, each)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 12), OBJECTS), min_size=5, max_size=25), STYLES)
def test_conversations_that_grow_and_are_edited_anywhere_are_parsed_as_each_body_would_be_alone(changes, style):
    parser, histories = BodyParser(), [[{"n": number} for number in range(size)] for size in (0, 3, 9)]
    for conversation, place, message in changes:
        histories[conversation][place : place + 1] = [message]
        content = json.dumps({"messages": histories[conversation]}, **style).encode("utf-8", "surrogatepass")
        assert outcome(parser.parse, content, "messages") == outcome(loads, content)


@pytest.mark.parametrize(
    "content",
    [
        b'{"messages":[{"a":1},{"b":2}],"messages":[{"c":3}]}',
        b'{"inner":{"messages":[{"a":1}]},"messages":[{"c":3}]}',
        b'{"\\"messages":[{"a":1}],"messages":[]}',
        b'[{"messages":[{"a":1}]}]',
        b'{"messages":[{"a":1},]}',
        b'{"messages":[{"a":1}{"b":2}]}',
        b'{"messages":[{"a":1},2,{"b":2}]}',
        b'{"messages":[{"a":1},{"b":' + b"[" * 100_000,
        '{"messages":[{"a":1}]}'.encode("utf-8-sig"),
        '{"messages":[{"a":1}]}'.encode("utf-16"),
    ],
    ids=lambda content: repr(content[:60]),
)
def test_a_body_that_only_looks_like_the_last_one_is_not_misread(content):
    parser = BodyParser()
    parser.parse(b'{"messages":[{"a":1}]}', "messages")
    assert outcome(parser.parse, content, "messages") == outcome(loads, content)


def test_messages_are_parsed_once_though_conversations_take_turns_and_settings_change():
    parser, first_seen = BodyParser(), {}
    for turn in range(1, 12):
        for agent in ("lead", "helper"):
            messages = [{"text": f"{agent} {number}"} for number in range(turn)]
            messages.append({"text": "newest", "cache_control": turn})
            body = parser.parse(json.dumps({"system": "é" * turn, "messages": messages}).encode(), "messages")
            assert body["messages"] == messages
            assert all(first_seen.setdefault(each["text"], each) is each for each in body["messages"][:-1])


def test_a_history_of_megabytes_reaches_the_model_whole_and_the_cassette_without_its_key(model):
    seen = []

    def brain(request):
        seen.append(request.results)
        return [call("read")] if len(request.results) < 3 else [say("Done.")]

    model.brain = brain
    results = [f"{number} é " * 150_000 + KEY for number in range(3)]
    messages = [{"role": "user", "content": "Read."}]
    with replay.record("run.jsonl"), client_for("anthropic") as client:
        for text in results:
            reply = ask(client, "anthropic", request_for("anthropic", messages), False)
            result = {"type": "tool_result", "tool_use_id": reply.content[0].id, "content": text}
            messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
        ask(client, "anthropic", request_for("anthropic", messages), False)
    assert seen[-1] == results
    assert KEY not in Path("run.jsonl").read_text()
    assert [each.result[:5] for each in replay.load("run.jsonl").calls] == [text[:5] for text in results]
