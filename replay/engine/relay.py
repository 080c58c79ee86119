"""Presents one or more model replies to the agent as the single reply that it asked for."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Literal

from replay.apis.base import Dialect, is_error_event
from replay.apis.providers import PROVIDERS
from replay.engine.model_history import reply_of
from replay.engine.ports import Connection
from replay.model.entries import Event, Exchange, Fault, Response
from replay.model.run import Action
from replay.model.turns import ToolCall, Turn
from replay.values import SHAPE_ERRORS, Object, as_text

JSON_HEADERS = (("content-type", "application/json"),)
# How smolagents and pydantic-ai begin the name of the tool that ends a run.
ANSWER_TOOLS = ("final_answer", "final_result")
ENDED_EARLY = "replay: the model's stream ended before its reply was whole, so the guards cannot judge it. Ask again"


class Relay:
    """The agent's side of one request.

    In a live stream, text passes at once. Calls wait if guards must judge them, and the end waits to be recorded.
    A replayed stream waits whole, so that a divergence can still be an ordinary error.
    """

    def __init__(
        self, dialect: Dialect, connection: Connection, delay_calls: bool, calls_in_text: bool = False
    ) -> None:
        self.connection = connection
        self.is_rewritten = False  # the calls in the delayed events are no longer the reply's
        self._dialect = dialect
        self._delay_calls = delay_calls
        self._delay_all = delay_calls and calls_in_text  # any part of the text may turn out to be a call
        self._head: Response | None = None  # set once the answer is a stream
        self._begun = False  # the agent has that head
        self._ready: list[Event] = []
        self._delayed: list[Event] = []
        self._shown: Object | None = None  # what hidden turns have streamed, as a reply

    def delay_all(self) -> None:
        """Have the whole of a live reply wait, since an agent may act on any part, such as a call of a shell."""
        self._delay_calls = self._delay_all = True

    def hides(self, failed: Response) -> bool:
        """Whether a failed attempt has left no trace in a stream that an earlier turn began."""
        return self._head is not None and failed.events is None

    def queue(self, response: Response) -> None:
        """Take a recorded response."""
        if response.events is not None:
            self._sort(response, response.events)

    async def watch(self, head: Response, events: Sequence[Event]) -> None:
        """Take a live stream's events as they arrive."""
        self._sort(head, events)
        if events and not self._ready and self._delay_calls:
            # A client with a short idle limit must not give up on a long call.
            self._ready.append(self._dialect.stream.keep_alive)
        await self._send([])

    def ended(self, live: Exchange) -> Exchange:
        """A live attempt as it is recorded. A stream that just stops becomes a failure, if its calls had to wait.

        The agent would otherwise take the text before the calls for a whole answer.
        """
        response, stream = live.response, self._dialect.stream
        if not self._delay_calls or live.reply is not None or response.events is None or response.fault:
            return live
        if any(stream.is_last(event) or is_error_event(event) for event in response.events):
            return live
        error = stream.error_event(self._dialect.error_body(ENDED_EARLY))
        self._delayed.append(error)
        # The connection is broken too, for a client that passes over errors in a stream.
        return live._replace(response=response._replace(events=[*response.events, error], fault="broken"))

    def hide(self, turn: Turn) -> None:
        """Keep a turn's calls from the agent. In a stream, the text before them has passed."""
        if self._delay_all:
            self._delayed = []
        elif self._head:
            self._shown = self._joined(reply_of(turn), self._passed(reply_of(turn)))
            self._delayed = []

    def shown(self, turn: Turn, allowed: Sequence[ToolCall]) -> Object:
        """The reply as the agent gets it: without refused calls, and after the text that hidden turns streamed."""
        dialect, reply = self._dialect, reply_of(turn)
        if self._shown is None and len(allowed) == len(turn.calls) and not self.is_rewritten:
            return reply
        return self._joined(reply, dialect.parts_with_calls_at(reply, {call.position for call in allowed}))

    async def deliver(self, turn: Turn, shown: Object) -> None:
        assert turn.exchange is not None
        await self._finish(turn.exchange.response, reply_of(turn), shown)

    async def say(self, provider: str, settings: Object, stop: Action) -> None:
        """End the agent's loop with a reply of our own."""
        dialect, text = self._dialect, f"[replay] {stop_text(stop)}"
        reply = dialect.with_parts(dialect.blank_reply(as_text(settings.get("model"))), [dialect.text_part(text)])
        if self._head or settings.get("stream"):
            self.queue(_streamed(dialect, provider, reply))
        shown = reply if self._shown is None else self._joined(reply, dialect.parts(reply))
        await self._finish(Response(200, JSON_HEADERS, reply), reply, shown)

    async def fail(self, response: Response) -> None:
        """Pass on an attempt that brought no reply."""
        if self._head is None:
            await self.connection.respond(response)
            return
        if response.events is None and response.fault is None:
            body = response.body if isinstance(response.body, dict) else self._dialect.error_body(str(response.body))
            last = [self._dialect.stream.error_event(body)]
        elif self._delay_calls:
            last = [event for event in self._delayed if self._dialect.stream.is_last(event) or is_error_event(event)]
        else:
            last = self._delayed
        await self._send(last, response.fault)
        await self.connection.end(response.fault)

    async def reject(self, refusal: Response) -> None:
        """Give an error of our own. It goes into the stream only if the agent has a part of that."""
        await (self.fail(refusal) if self._begun else self.connection.respond(refusal))

    def _sort(self, head: Response, events: Sequence[Event]) -> None:
        self._head = self._head or head
        for event in (piece for each in events for piece in self._pieces_of(each)):
            try:
                fitted = event if self._shown is None else self._dialect.stream.shift(event, self._shown)
                waits = fitted is not None and self._waits(fitted)
            except SHAPE_ERRORS:
                fitted, waits = event, bool(self._delayed)
            if fitted is not None:
                (self._delayed if waits else self._ready).append(fitted)

    def _pieces_of(self, event: Event) -> list[Event]:
        try:
            return self._dialect.stream.split_off_text(event) if self._delay_calls else [event]
        except SHAPE_ERRORS:
            return [event]

    def _waits(self, event: Event) -> bool:
        if self._delay_calls:
            return self._delay_all or self._dialect.stream.must_wait(event, bool(self._delayed))
        return bool(self._delayed) or self._dialect.stream.is_last(event)

    async def _send(self, more: Sequence[Event], fault: Fault | None = None) -> None:
        assert self._head is not None
        if not self._begun:
            self._begun = True
            await self.connection.begin(self._head._replace(fault=fault))
        events, self._ready = [*self._ready, *more], []
        await self.connection.send(events)

    async def _finish(self, response: Response, reply: Object, shown: Object) -> None:
        if self._head is None:
            await self.connection.respond(response if shown is reply else response._replace(body=shown))
            return
        passed = self._dialect.parts(self._joined(reply, self._passed(reply)))
        sent_parts = None if self._delay_all else len(passed)
        await self._send(self._delayed if shown is reply else self._dialect.stream.events(shown, sent_parts))
        await self.connection.end(None)

    def _passed(self, reply: Object) -> list[Object]:
        return list(takewhile(lambda part: not self._dialect.read_part(part).call, self._dialect.parts(reply)))

    def _joined(self, reply: Object, parts: list[Object]) -> Object:
        if self._shown is None:
            return self._dialect.with_parts(reply, parts)
        earlier = self._dialect.parts(self._shown)
        return self._dialect.with_parts({**reply, "id": self._shown.get("id")}, [*earlier, *parts])


# What the agent gets from us and not from a model: errors, and the words for a stop.


def response_with(dialect: Dialect, provider: str, settings: Object, reply: Object) -> Response:
    """A reply that no server sent, as a stream if the request asks for one."""
    if not settings.get("stream"):
        return Response(200, JSON_HEADERS, reply)
    return _streamed(dialect, provider, reply)


def _streamed(dialect: Dialect, provider: str, reply: Object) -> Response:
    content_type = PROVIDERS[provider].stream_type or dialect.stream.content_type
    return Response(200, [("content-type", content_type)], events=dialect.stream.events(reply))


def stop_text(stop: Action) -> str:
    return f"{stop.guard} stopped this run. {stop.message}"


def takes_text(dialect: Dialect, settings: Object) -> bool:
    """Whether a reply of plain text can end the agent's loop."""
    with suppress(*SHAPE_ERRORS):
        if dialect.needs_structure(settings):
            return False
    return not any(name.startswith(ANSWER_TOOLS) for name in dialect.setup(settings).tools)


def rejection(provider: str, message: str, why: Literal["error", "stopped"] = "error") -> Response:
    """An error that the SDKs do not retry. It says `why` in a header, and in its body for when it ends a stream."""
    headers = (*JSON_HEADERS, ("x-should-retry", "false"), ("x-replay-rejected", why))
    body = PROVIDERS[provider].error_body(f"replay: {message}")
    mark = {"replay_rejected": why}
    # Ollama's error is only a text.
    return Response(400, headers, body | ({"error": body["error"] | mark} if isinstance(body["error"], dict) else mark))


def without_waits(response: Response) -> Response:
    """A recorded error that has the SDK try again at once."""
    if response.status is None or response.status < 400:
        return response
    kept = [(name, value) for name, value in response.headers if not name.startswith("retry-after")]
    return response._replace(headers=(*kept, ("retry-after", "0"), ("retry-after-ms", "1")))


def tells_of_stop(response: Response) -> bool:
    """Whether a response is our rejection for a run that is stopped."""
    return dict(response.headers).get("x-replay-rejected") == "stopped"
