"""Sends a request that has no output limit with one of ours, in a form that the server takes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from replay.dialects.base import Dialect
from replay.engine.live.demands import ANY_MODELS_OUTPUT, LEAST_OUTPUT_TOKENS, largest_output
from replay.engine.relay import Relay
from replay.entries import Event, Response
from replay.values import Object, as_text

REJECTIONS = (400, 402, 413, 422, 429)
ABOUT_THE_LIMIT = re.compile(r"max\w*tokens|output tokens|in the (completion|output)|request too large", re.IGNORECASE)
UNKNOWN_FIELD = re.compile(r"unsupported param|unrecognized|unknown|extra_forbidden|not permitted", re.IGNORECASE)


@dataclass
class Limiter:
    """What one model's server has been found to take. A request that it turns down costs nothing."""

    top: int  # the highest limit
    other_field: bool = False
    asks_for_usage: bool = True

    @classmethod
    def of(cls, model: str) -> "Limiter":
        return cls(largest_output(model) or ANY_MODELS_OUTPUT)

    async def forward(
        self, dialect: Dialect, body: Object, beta: str | None, limit: int, relay: Relay
    ) -> tuple[Response, int]:
        """The response, and the limit that the server took."""
        wanted, may_swap, top = limit, len(dialect.output_limits) > 1, self.top
        while True:
            limited = dialect.with_output_limit(body, limit, self.other_field)
            # Without its usage, the reply would count at the whole of its limit.
            asking = dialect.asking_for_usage(limited) if self.asks_for_usage else None
            if asking is None:
                response = await relay.connection.forward(limited, beta, relay.watch)
            else:
                response = await _with_usage_folded(asking, beta, relay)
            complaint = as_text(response.body) if response.status in REJECTIONS else ""
            if asking and "stream_options" in complaint:
                self.asks_for_usage = False
            elif not ABOUT_THE_LIMIT.search(complaint):
                self.top = min(self.top, top) if limit < wanted and not complaint else self.top
                return response, limit
            elif may_swap and UNKNOWN_FIELD.search(complaint):
                self.other_field, may_swap = not self.other_field, False
            elif limit > LEAST_OUTPUT_TOKENS:
                limit = 1 << (limit - 1).bit_length() - 1  # most servers' own limits are powers of two
                top = top if "context" in complaint else limit  # a shorter prompt would leave more room
            else:
                return response, limit


async def _with_usage_folded(body: Object, beta: str | None, relay: Relay) -> Response:
    """The usage comes in a chunk with no choices, which an agent that did not ask for it may not expect."""
    ending: list[Event] = []

    async def watch(head: Response, events: Sequence[Event]) -> None:
        end = 0 if ending else next((at for at, event in enumerate(events) if _finishes(event)), len(events))
        ending.extend(events[end:])
        await relay.watch(head, events[:end])

    response = await relay.connection.forward(body, beta, watch)
    if response.events is None or not ending:
        return response
    folded: list[Event] = []
    for event in ending:
        is_usage = isinstance(event.data, dict) and event.data.get("usage") and not event.data.get("choices")
        folded = [_with_usage(folded[0], event), *folded[1:]] if is_usage else [*folded, event]
    relay.queue(response._replace(events=folded))
    return response._replace(events=[*response.events[: -len(ending)], *folded])


def _finishes(event: Event) -> bool:
    choices = event.data.get("choices") if isinstance(event.data, dict) else None
    return isinstance(choices, list) and any(isinstance(each, dict) and each.get("finish_reason") for each in choices)


def _with_usage(chunk: Event, usage: Event) -> Event:
    return Event(chunk.name, {**chunk.data, "usage": usage.data["usage"]})
