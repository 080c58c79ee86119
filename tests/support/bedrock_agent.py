"""Agents for Bedrock, on boto3 and on Anthropic's SDK, with the address in code. Run as: CLIENT URL [stream]."""

import json
import sys
from contextlib import ExitStack, closing
from functools import cache

CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
MAX_TURNS = 60
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
CONVERSE = {
    "modelId": CLAUDE,
    "system": [{"text": "Be brief."}, {"cachePoint": {"type": "default"}}],
    "toolConfig": {"tools": [{"toolSpec": {"name": "read", "inputSchema": {"json": SCHEMA}}}]},
}
MESSAGES = {"max_tokens": 200, "system": "Be brief.", "tools": [{"name": "read", "input_schema": SCHEMA}]}
CLIENTS = ExitStack()  # a test closes them at its end


def kept(client):
    return CLIENTS.enter_context(closing(client))


def read(path):
    return "ERROR: try again" if path == "bad" else f"the text of {path}"


@cache
def loader():
    """A session keeps the credentials that it found, so each client gets a new one. They share what is slow to load."""
    from botocore.loaders import Loader

    return Loader()


def runtime(url, **options):
    import boto3
    from botocore.session import Session

    core = Session()
    core.register_component("data_loader", loader())
    return kept(
        boto3.Session(botocore_session=core).client(
            "bedrock-runtime", endpoint_url=url, region_name="eu-west-1", **options
        )
    )


def streamed_blocks(events):
    blocks = {}
    for event in events:
        ((kind, data),) = event.items()
        if kind == "contentBlockStart":
            assert data["contentBlockIndex"] not in blocks
            blocks[data["contentBlockIndex"]] = {"toolUse": data["start"]["toolUse"] | {"input": ""}}
        elif kind == "contentBlockDelta" and "text" in data["delta"]:
            blocks.setdefault(data["contentBlockIndex"], {"text": ""})["text"] += data["delta"]["text"]
        elif kind == "contentBlockDelta":
            blocks[data["contentBlockIndex"]]["toolUse"]["input"] += data["delta"]["toolUse"]["input"]
    assert kind == "metadata"
    for call in (block["toolUse"] for block in blocks.values() if "toolUse" in block):
        call["input"] = json.loads(call["input"])
    return list(blocks.values())


def converse(url, stream=False, client=None, **settings):
    """Run a loop, and give each reply's text and the paths that it asked for."""
    client, history, got = client or runtime(url), [{"role": "user", "content": [{"text": "Go."}]}], []
    for _ in range(MAX_TURNS):
        request = CONVERSE | settings | {"messages": history}
        if stream:
            blocks = streamed_blocks(kept(client.converse_stream(**request)["stream"]))
        else:
            blocks = client.converse(**request)["output"]["message"]["content"]
        calls = [block["toolUse"] for block in blocks if "toolUse" in block]
        got.append(("".join(block.get("text", "") for block in blocks), [call["input"]["path"] for call in calls]))
        if not calls:
            break
        results = [
            {"toolResult": {"toolUseId": call["toolUseId"], "content": [{"text": read(call["input"]["path"])}]}}
            for call in calls
        ]
        history += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
    return got


def claude(url, stream=False, client=None, **settings):
    import anthropic

    client = client or kept(anthropic.AnthropicBedrock(base_url=url, aws_region="eu-west-1"))
    history, got = [{"role": "user", "content": "Go."}], []
    for _ in range(MAX_TURNS):
        request = MESSAGES | settings | {"model": CLAUDE, "messages": history}
        if stream:
            with client.messages.stream(**request) as events:
                blocks = events.get_final_message().content
        else:
            blocks = client.messages.create(**request).content
        calls = [block for block in blocks if block.type == "tool_use"]
        got.append(("".join(getattr(block, "text", "") for block in blocks), [call.input["path"] for call in calls]))
        if not calls:
            break
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": read(c.input["path"])} for c in calls]
        history += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
    return got


def mantle(url, stream=False):
    import anthropic

    client = kept(anthropic.AnthropicBedrockMantle(base_url=f"{url}/anthropic", aws_region="eu-west-1"))
    return claude(url, stream, client)


if __name__ == "__main__":
    print(globals()[sys.argv[1]](sys.argv[2], "stream" in sys.argv))
