"""Streams, and real traffic from the public wire data."""

import csv
import gzip
import itertools
import json

import anthropic
import httpx2
import openai
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from openai.lib.streaming.chat import ChatCompletionStreamState

import replay
from replay.apis import DIALECTS
from replay.apis.framing import EventParser

from harness import DATA, needs_data, report

STREAM = ': hello\n\nevent: a\ndata: {"text": "é😀"}\n\ndata: one\ndata: two\n\ndata: [DONE]\n\n'


@given(st.sampled_from(["\n", "\r\n", "\r"]), st.sets(st.integers(0, 90)))
def test_a_stream_cut_at_any_bytes_parses_alike(newline, cuts):
    content, parser = STREAM.replace("\n", newline).encode(), EventParser()
    for edges in ([0, *sorted(cuts), None], [*range(len(content)), None]):
        events = [event for start, end in itertools.pairwise(edges) for event in parser.feed(content[start:end])]
        assert [event[:2] for event in events] == [
            (None, None),
            ("a", {"text": "é😀"}),
            (None, "one\ntwo"),
            (None, "[DONE]"),
        ]


def test_unknown_blocks_events_and_fields_pass_untouched(model):
    def odd(handler):
        events = handler.forms([{"type": "novel", "novel": "x", "extra": [1]}])[1]
        sent.extend([events[0] | {"new": True}, {"type": "novelty"}, *events[1:]])
        handler.trickle(sent)

    def raw_events():
        with (
            anthropic.Anthropic() as client,
            client.messages.with_streaming_response.create(
                model="m", max_tokens=1, messages=[{"role": "user", "content": "Go."}], stream=True
            ) as response,
        ):
            return [json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: ")]

    sent, model.brain = [], lambda seen: odd
    with replay.record("run.jsonl", guards="spiral"):
        assert raw_events() == sent
    with replay.play("run.jsonl"):
        assert raw_events() == sent


def wire_files():
    return sorted(DATA.glob("wire/**/*.yaml")) or [None]


def content_of(message):
    if "parsed_body" in message:
        return json.dumps(message["parsed_body"]).encode()
    body = message["body"]["string"] if isinstance(message["body"], dict) else message["body"]
    body = body.encode() if isinstance(body, str) else body
    return gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body


def api_of(uri):
    path = uri.partition("?")[0]
    return next(
        (
            api
            for api, end in (("anthropic", "/messages"), ("chat", "/chat/completions"), ("responses", "/responses"))
            if path.endswith(end)
        ),
        None,
    )


def through_the_sdk(api, body, **options):
    """The message that the SDK makes of a reply, by its own stream assembly."""
    sdk = anthropic.Anthropic if api == "anthropic" else openai.OpenAI
    with sdk(timeout=60, max_retries=0, **options) as client:
        named = {"model": body.get("model", ""), "extra_body": body}
        try:
            if api == "anthropic":
                named |= {"max_tokens": 1, "messages": [], "model": "any"}
                if not body.get("stream"):
                    return client.beta.messages.create(**named).to_dict(warnings=False)
                with client.beta.messages.stream(**named) as events:
                    return events.get_final_message().to_dict(warnings=False)
            create = client.chat.completions.create if api == "chat" else client.responses.create
            reply = create(**named | ({"messages": []} if api == "chat" else {}), stream=bool(body.get("stream")))
            if not body.get("stream"):
                return reply.to_dict(warnings=False)
            if api == "responses":
                return list(reply)[-1].response.to_dict(warnings=False)
            state = ChatCompletionStreamState()
            for chunk in reply:
                state.handle_chunk(chunk)
            return state.current_completion_snapshot.to_dict(warnings=False)
        except (anthropic.APIStatusError, openai.APIStatusError) as error:
            return {"status": error.status_code, "body": error.body}


def calls_and_usage(api, message):
    usage = message.get("usage") or {}
    if api == "anthropic":
        passes = [usage, *(each for each in usage.get("iterations") or () if each["type"] == "compaction")]
        sent = sum(
            each.get(f"{kind}input_tokens") or 0 for each in passes for kind in ("", "cache_read_", "cache_creation_")
        )
        calls = [(block["name"], block["input"]) for block in message["content"] if block["type"] == "tool_use"]
        return calls, (sent, sum(each["output_tokens"] for each in passes))
    if api == "chat":
        said = message["choices"][0]["message"]
        functions = [each["function"] for each in said.get("tool_calls") or ()] or filter(
            None, [said.get("function_call")]
        )
        return [(f["name"], json.loads(f["arguments"] or "{}")) for f in functions], (
            usage.get("prompt_tokens"),
            usage.get("completion_tokens"),
        )
    items = [item for item in message["output"] if item["type"] in ("function_call", "custom_tool_call")]
    calls = [(item["name"], json.loads(item["arguments"]) if "arguments" in item else item["input"]) for item in items]
    return calls, (usage.get("input_tokens"), usage.get("output_tokens"))


@needs_data
def test_the_wire_data_is_all_there():
    with (DATA / "wire" / "index.tsv").open() as index:
        assert len(list(csv.DictReader(index, delimiter="\t"))) == len(wire_files()) == 150


@needs_data
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
@pytest.mark.parametrize("path", wire_files(), ids=lambda path: path and f"{path.parent.name}/{path.stem}")
def test_real_traffic_opens_and_plays_as_the_sdk_reads_the_original(path):
    asked, originals = [], []
    for interaction in yaml.load(path.read_bytes(), yaml.CSafeLoader)["interactions"]:
        request, response = interaction["request"], interaction["response"]
        if request["method"] == "POST" and (api := api_of(request["uri"])):
            kind = next(value[0] for name, value in response["headers"].items() if name.lower() == "content-type")
            answer = httpx2.Response(
                response["status"]["code"], headers={"content-type": kind}, content=content_of(response)
            )
            direct = httpx2.Client(transport=httpx2.MockTransport(lambda request, answer=answer: answer))
            asked.append((api, json.loads(content_of(request))))
            originals.append(through_the_sdk(*asked[-1], http_client=direct))

    report(["import", path, "-o", "."])
    run = replay.load(f"{path.stem}.jsonl")
    answered = [(api, message) for (api, _), message in zip(asked, originals, strict=True) if "body" not in message]
    ours = [([(c.name, c.args) for c in turn.calls], tuple(turn.usage or [None] * 2)[:2]) for turn in run.turns]
    assert ours == [calls_and_usage(api, message) for api, message in answered]
    for turn, (api, message) in zip(run.turns, answered, strict=True):
        dialect = DIALECTS[api]
        assert list(map(dialect.read_part, dialect.parts(turn.exchange.reply))) == list(
            map(dialect.read_part, dialect.parts(message))
        )
    with replay.play(f"{path.stem}.jsonl", tools="live"):
        assert [through_the_sdk(api, body) for api, body in asked] == originals
