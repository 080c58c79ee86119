"""A scripted model that honours output limits, and keeps its own bill. It shares no code with replay."""

import json
import threading

from fake_model import sse
from scripted_model import say

DOLLARS_IN, DOLLARS_OUT = 3 / 1e6, 15 / 1e6
PRICE = "3/15"
FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def limit_in(body):
    given = [body.get(name) for name in FIELDS] + [body.get("generationConfig", {}).get("maxOutputTokens")]
    return next((limit for limit in given if limit and limit > 0), None)


class Till:
    """A brain. `wants(seen)` gives the tokens that the model would write, and `fault(seen)` what then goes wrong."""

    def __init__(self, wants, fault=lambda seen: None, says=lambda seen: [say("A long reply.")]):
        self.dollars = self.tokens = self.cuts = 0
        self._wants, self._fault, self._says, self._lock = wants, fault, says, threading.Lock()

    def __call__(self, seen):
        return lambda handler: self._answer(handler, seen)

    def _answer(self, handler, seen):
        wanted, fault = self._wants(seen), self._fault(seen)
        if isinstance(fault, int):
            handler.answer(fault, b'{"error": {"message": "trouble"}}', {"retry-after-ms": "1"})
            return
        each = min(wanted, limit_in(seen.body) or wanted)
        sent, received = handler.size // 4, each * seen.body.get("n", 1)
        with self._lock:
            self.dollars += sent * DOLLARS_IN + received * DOLLARS_OUT
            self.tokens += sent + received
            self.cuts += each < wanted
        whole, events = handler.forms(self._says(seen))
        streamed = seen.body.get("stream") or getattr(seen, "streamed", False)
        if seen.api == "chat" and not seen.body.get("stream_options", {}).get("include_usage"):
            events = [event for event in events if event == "[DONE]" or event["choices"]]
        answer = _billed(events if streamed else whole, 0 if fault == "no usage" else sent, received, each < wanted)
        if fault == "hangs up":
            handler.close_connection = True
        elif not streamed:
            handler.answer(200, json.dumps(answer).encode())
        else:
            content = b"".join(map(sse, answer[:2] if fault == "breaks off" else answer))
            handler.answer(200, content, {"content-type": "text/event-stream"})


def _billed(value, sent, received, is_cut):
    """A reply or its events with these counts, and with the reason that each API gives for a cut."""
    if isinstance(value, list):
        return [_billed(each, sent, received, is_cut) for each in value]
    if not isinstance(value, dict):
        return value
    received = sent and received
    new = dict.fromkeys(("input_tokens", "prompt_tokens", "promptTokenCount"), sent)
    new |= dict.fromkeys(("output_tokens", "completion_tokens", "candidatesTokenCount"), received)
    new |= {"total_tokens": sent + received, "totalTokenCount": sent + received, "thoughtsTokenCount": 0}
    if is_cut:
        new |= {"stop_reason": "max_tokens", "finish_reason": "length", "finishReason": "MAX_TOKENS"}
    changed = {
        name: new[name] if name in new and each is not None else _billed(each, sent, received, is_cut)
        for name, each in value.items()
    }
    if is_cut and value.get("object") == "response" and value["status"] == "completed":
        changed |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return changed
