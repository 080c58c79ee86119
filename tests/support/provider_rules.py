"""What the providers document about a request, for the scripted model to insist on. A broken rule is AssertionError."""

import hashlib
import json
from itertools import pairwise

AGENT_ANSWERS = ("function_call", "custom_tool_call", "apply_patch_call", "shell_call")
ASSISTANT_FIELDS = {"role", "content", "tool_calls", "function_call", "refusal", "annotations", "audio"}
REASONING = {"reasoning", "reasoning_details"}
MISTRALS = ("mistral-large-latest", "mistralai/Devstral-Small-2", "my-deployment")
BOUND = "bound:"


def blocks_of(message):
    content = message.get("content")
    return content if isinstance(content, list) else [{"type": "text", "text": content}] if content else []


def thought_after(body, history=None):
    """A thinking block whose signature holds only after this system prompt, these tools and these messages."""
    marks = [
        [message["role"], *(block.get(name) for name in ("text", "id", "input", "tool_use_id", "content"))]
        for message in (body.get("messages", ()) if history is None else history)
        for block in blocks_of(message)
    ]
    prefix = json.dumps([blocks_of({"content": body.get("system")}), body.get("tools"), marks], sort_keys=True)
    return {
        "type": "thinking",
        "thinking": "Hm.",
        "signature": BOUND + hashlib.sha256(prefix.encode()).hexdigest()[:12],
    }


def reasoning_in_pieces(text):
    """OpenRouter's `reasoning_details` for a thought, as its stream has them. The signature comes last, by itself."""
    block = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    return [*(block | {"text": letter, "signature": ""} for letter in text), block | {"signature": BOUND + text}]


def anthropic(body, history):
    drops = body.get("thinking", {}).get("block_binding", {}).get("prefix_mismatch_behavior") == "drop_block"
    toolsets, servers = {}, set()
    for at, message in enumerate(history):
        for block in blocks_of(message):
            if block.get("signature", "").startswith(BOUND) and not drops:
                bound = thought_after(body, history[:at])["signature"]
                assert block["signature"] == bound, "thinking after another history"
            if block["type"] == "tool_use":
                toolsets[block["id"]] = block.get("toolset_name")
                from_code = (block.get("caller") or {}).get("type", "direct") != "direct"
                assert body.get("container") or not (from_code and at == len(history) - 2), "code needs its container"
            if block["type"] == "tool_result":
                assert block.get("toolset_name") == toolsets[block["tool_use_id"]], "a result must name its toolset"
            if block["type"] == "server_tool_use":
                servers.add(block["id"])
            if block["type"] == "web_search_tool_result":
                assert block["tool_use_id"] in servers, "a search result without its search"
    for first, second in pairwise(message["role"] for message in history):
        assert first != "system" or second == "assistant", "a system message must be last, or come before a reply"


def chat(body, history):
    if body.get("model") in MISTRALS:
        assert ("tool", "user") not in pairwise(each["role"] for each in history), "role 'user' after role 'tool'"
    for message in history:
        for detail in message.get("reasoning_details") or ():
            is_signed = detail["type"] != "reasoning.text" or detail.get("signature") == BOUND + detail.get("text", "")
            assert is_signed, "invalid signature in thinking block"
        unknown = [name for name, value in message.items() if value and name not in ASSISTANT_FIELDS | REASONING]
        assert message["role"] != "assistant" or not unknown, f"unsupported: {unknown}"
    asked = [call["id"] for message in history for call in message.get("tool_calls") or ()]
    answered = [message["tool_call_id"] for message in history if message["role"] == "tool"]
    assert asked == answered, "results are paired with calls by position"


def responses(body, history):
    calls = {item["call_id"]: item.get("caller") for item in history if item.get("type") in AGENT_ANSWERS}
    outputs = [item for item in history if item.get("type", "").removesuffix("_output") in AGENT_ANSWERS]
    outputs = [item for item in outputs if item["type"].endswith("_output")]
    assert sorted(calls) == sorted(item["call_id"] for item in outputs), "each call needs one output"
    assert all(item.get("caller") == calls[item["call_id"]] for item in outputs), "an output must name its caller"


RULES = {"anthropic": anthropic, "chat": chat, "responses": responses}
