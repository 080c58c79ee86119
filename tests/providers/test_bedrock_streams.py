"""Bedrock's frames and Converse's streams, checked against botocore and real traffic."""

import base64
import itertools
import json
import struct
import zlib
from pathlib import Path

import pytest
import yaml
from botocore.eventstream import EventStreamBuffer
from hypothesis import given
from hypothesis import strategies as st

import replay
from replay.apis import DIALECTS
from replay.apis.bedrock_frames import FrameParser, Frames
from replay.apis.routing import is_model_host, route_of
from replay.model.entries import Event
from replay.model.prices import cost, priced
from replay.model.usage import Usage

from fake_bedrock import FRAMES, chunk, frame
from harness import DATA, needs_data, refusal, report

CONVERSE = DIALECTS["converse"]
STREAM = b"".join(
    [
        frame("messageStart", {"role": "assistant"}),
        chunk({"type": "content_block_delta", "text": "é😀"}),
        frame("throttlingException", {"message": "Slow down."}, "exception"),
    ]
)
EVENTS = [
    ("messageStart", {"role": "assistant"}),
    ("content_block_delta", {"type": "content_block_delta", "text": "é😀"}),
    ("error", {"type": "error", "error": {"type": "throttlingException", "message": "Slow down."}}),
]
REAL = [path for path in sorted(DATA.glob("cloud/*/*.yaml")) if "//bedrock-runtime." in path.read_text()]


def by_botocore(content):
    """Each frame's kind and JSON, with a chunk unwrapped."""
    buffer, found = EventStreamBuffer(), []
    buffer.add_data(content)
    for each in buffer:
        kind, payload = each.headers[f":{each.headers[':message-type']}-type"], json.loads(each.payload)
        payload.pop("p", None)
        found.append((kind, json.loads(base64.b64decode(payload["bytes"])) if kind == "chunk" else payload))
    return found


@given(st.sets(st.integers(0, len(STREAM))))
def test_frames_parse_alike_wherever_they_are_split(cuts):
    parser, edges = FrameParser(), [0, *sorted(cuts), None]
    events = [event for start, end in itertools.pairwise(edges) for event in parser.feed(STREAM[start:end])]
    assert [event[:2] for event in events + parser.close()] == EVENTS
    assert b"".join(map(Frames().encode, events)) == STREAM


def test_any_damaged_byte_is_noticed():
    for at in range(len(STREAM)):
        with pytest.raises(ValueError, match=r"frame [123] of Bedrock's stream is damaged: .*checksum"):
            Frames().read(STREAM[:at] + bytes([STREAM[at] ^ 0x10]) + STREAM[at + 1 :])


def checked(content):
    return content + struct.pack(">I", zlib.crc32(content))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (STREAM[:-1], "frame 3 .* cut short"),
        (checked(struct.pack(">II", 2**31, 0)), "cannot be 2,147,483,648 bytes long"),
        (checked(struct.pack(">II", 0, 0)), "cannot be 0 bytes long"),
        (checked(checked(struct.pack(">II", 19, 3)) + b"\x01a\x63"), "headers cannot be read"),
        (frame("chunk", {"bytes": "?"}), "no text in base64"),
    ],
    ids=["cut", "huge", "empty", "headers", "base64"],
)
def test_a_damaged_stream_in_a_file_gets_one_clear_message(content, cause):
    with pytest.raises(ValueError, match=cause):
        Frames().read(content)
    request = {"method": "POST", "uri": "https://aws.test/model/m/converse-stream", "body": '{"messages": []}'}
    response = {"status": {"code": 200}, "headers": {"Content-Type": [FRAMES]}, "body": {"string": content}}
    with Path("run.yaml").open("w") as file:
        yaml.safe_dump({"interactions": [{"request": request, "response": response}], "version": 1}, file)
    message = refusal("show run.yaml")
    assert all(word in message for word in ("run.yaml", "interaction 1", "is damaged"))


def test_botocore_reads_what_we_encode():
    assert by_botocore(b"".join(Frames().encode(Event(*each)) for each in EVENTS)) == by_botocore(STREAM)


texts = st.text(min_size=1, max_size=8)
blobs = st.binary(min_size=1, max_size=8).map(lambda content: base64.b64encode(content).decode())
blocks = st.one_of(
    st.fixed_dictionaries({"text": texts}),
    st.builds(
        lambda name, args: {"toolUse": {"toolUseId": "t", "name": name, "input": args}},
        texts,
        st.dictionaries(texts, texts, max_size=2),
    ),
    st.builds(lambda text: {"toolResult": {"toolUseId": "t", "content": [{"json": {"a": text}}]}}, texts),
    st.builds(lambda a, b: {"reasoningContent": {"reasoningText": {"text": a, "signature": b}}}, texts, blobs),
    st.builds(lambda data: {"reasoningContent": {"redactedContent": data}}, blobs),
    st.builds(lambda data: {"image": {"format": "png", "source": {"bytes": data}}}, blobs),
    st.builds(lambda a, b: {"citationsContent": {"content": [{"text": a}], "citations": [{"title": b}]}}, texts, texts),
)


@given(st.lists(blocks, max_size=4))
def test_a_converse_reply_survives_being_streamed(parts):
    reply = CONVERSE.reply_with("m", parts)
    content = b"".join(map(Frames().encode, CONVERSE.stream.events(reply)))
    assert CONVERSE.stream.assemble(Frames().read(content)) == reply


def counted(response):
    """The names of a real reply's calls, and its tokens in and out, with none of our code."""
    content = response.get("parsed_body") or response["body"]["string"]
    if isinstance(content, bytes):
        found = [payload for _, payload in by_botocore(content)]
        parts = [each.get("start") or each.get("content_block") or {} for each in found]
        usages = [each.get("message", each).get("usage", {}) for each in found]
    else:
        reply = content if isinstance(content, dict) else json.loads(content)
        parts, usages = reply.get("content") or reply["output"]["message"]["content"], [reply["usage"]]
    calls = [part.get("toolUse", part) for part in parts if "toolUse" in part or part.get("type") == "tool_use"]
    usage = {name: count for each in usages for name, count in each.items()}
    received = usage.get("outputTokens", usage.get("output_tokens"))
    sent = usage["totalTokens"] - received if "totalTokens" in usage else usage["input_tokens"]
    return [call["name"] for call in calls if call.get("type") != "server_tool_use"], sent, received


def summary(run):
    return [([c.name for c in turn.calls], turn.usage.input_tokens, turn.usage.output_tokens) for turn in run.turns]


@needs_data
@pytest.mark.parametrize("path", REAL, ids=lambda path: path.stem)
def test_real_traffic_has_the_right_turns_calls_and_tokens(path):
    interactions = yaml.load(path.read_text(), yaml.CSafeLoader)["interactions"]
    run = replay.load(path)
    assert summary(run) == [counted(each["response"]) for each in interactions]
    assert len(run.conversations) == 1
    assert all(call.result is not None for turn in run.turns[:-1] for call in turn.calls)
    report(["import", path, "-o", "imported"])
    report(["export", *Path("imported").iterdir(), "--to", "vcr", "-o", "again.yaml"])
    assert summary(replay.load("again.yaml")) == summary(run)
    with Path("again.yaml").open() as file:
        again = yaml.load(file, yaml.CSafeLoader)["interactions"]
    assert [each["request"]["uri"] for each in again] == [each["request"]["uri"] for each in interactions]


@pytest.mark.parametrize(
    ("model", "dollars"),
    [
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", 0.0198),
        ("global.anthropic.claude-sonnet-4-5-20250929-v1:0", 0.018),
        (
            "arn:aws:bedrock:us-east-1:0123:inference-profile/us.anthropic.claude-3-7-sonnet-20250219-v1:0",
            0.018,
        ),
        ("arn:aws:bedrock:us-east-1::foundation-model/amazon.nova-micro-v1:0", 0.000175),
        ("us.amazon.nova-micro-v1:0", 0.000175),
        ("us.meta.llama3-3-70b-instruct-v1:0", 0.00144),
        ("openai.gpt-oss-120b-1:0", 0.00075),
        ("arn:aws:bedrock:us-east-1:012345678901:application-inference-profile/a1b2c3", None),
    ],
)
def test_prices_of_a_thousand_tokens_in_and_out(model, dollars):
    assert cost(model, Usage(1000, 1000)) == (dollars and pytest.approx(dollars))


@needs_data
def test_a_write_to_the_cache_is_priced_at_the_regions_rate():
    (turn,) = replay.load(next(path for path in REAL if "cache_point" in path.name)).turns
    assert priced(turn).dollars == pytest.approx((14 * 3.3 + 1503 * 4.125 + 5 * 16.5) / 1e6)


@pytest.mark.parametrize(
    ("base", "path", "provider"),
    [
        ("https://bedrock-runtime.us-east-1.amazonaws.com", "/model/a.b%3A0/converse", "bedrock"),
        ("https://bedrock-runtime-fips.us-gov-west-1.amazonaws.com", "/model/arn:aws:b:profile/a/invoke", "bedrock"),
        ("https://vpce-1.bedrock-runtime.eu-west-1.vpce.amazonaws.com", "/model/a/converse-stream", "bedrock"),
        ("https://bedrock-mantle.us-east-1.api.aws/anthropic", "/v1/messages", "bedrock-mantle"),
        ("https://bedrock-mantle.us-east-1.api.aws/v1", "/responses", "bedrock-openai"),
        ("https://bedrock-runtime.us-east-1.amazonaws.com/openai/v1", "/chat/completions", "bedrock-openai"),
    ],
)
def test_bedrocks_addresses_are_known(base, path, provider):
    assert is_model_host(base.split("/")[2])
    assert route_of("POST", base + path, {"model": "m", "messages": [], "anthropic_version": "1"}) == (
        provider,
        base,
        path,
        True,
    )


def test_other_services_of_aws_are_not_ours():
    assert not is_model_host("s3.us-east-1.amazonaws.com")
    assert route_of("POST", "https://bedrock.us-east-1.amazonaws.com/guardrails", {"name": "a"}) is None
