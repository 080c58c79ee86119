"""What a model API provides: a `Dialect`, which is made of five small interfaces, and a `Stream`.

A reply is a list of *parts*: content blocks, tool calls or output items, as the API has them.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import count
from urllib.parse import urlsplit

from replay.apis.parts import Editor, WireResult, text_of, tidy
from replay.model.builder import Draft, calls_in
from replay.model.entries import Event, Exchange, Response
from replay.model.marks import without_digests
from replay.model.turns import Part, Setup, Turn
from replay.model.usage import Extras, Usage, terms_in_path
from replay.values import SHAPE_ERRORS, Json, Object, as_count, as_text

Key = tuple[str, ...]  # what tells one reply from others
Flagged = tuple[Object, str | None]  # a body, and the beta flag that it needs
SYSTEM_FIELDS = ("instructions", "system")  # the settings that hold a system prompt


class Requests(ABC):
    """How a request is addressed, taken apart and changed."""

    endpoint: str
    history_field = "messages"
    history_endpoints: tuple[str, ...] = ()  # they take a model call's body, and are no turns
    privacy_settings: tuple[str, ...] = ()  # where a request may go and be kept. Our own requests copy them
    caching: Mapping[str, Json] = {}  # settings that have the whole request cached, where that must be asked for
    required: Mapping[str, Json] = {}  # settings that a request must have, for a log that lacks them

    def endpoint_in(self, path: str) -> str | None:
        """The end of a URL's path that makes it a model call in this API, if it is one."""
        return self.endpoint if path.endswith(self.endpoint) else None

    def history(self, body: Object) -> list[Object]:
        """The request's messages as the agent spelt them."""
        messages = body[self.history_field]
        if not isinstance(messages, list) or not set(map(type, messages)) <= {dict}:
            raise ValueError(f"{self.history_field!r} is not a list of objects")
        return messages

    @abstractmethod
    def split(self, body: Object) -> tuple[Object, list[Object]]:
        """The normalised settings, system prompt included, and the other messages as they are."""

    def join(self, settings: Object, messages: list[Object]) -> Object:
        """The body that `split` takes apart."""
        return {**settings, self.history_field: messages}

    def setup(self, settings: Object) -> Setup:
        system = [text_of(settings[name]) for name in SYSTEM_FIELDS if name in settings]
        tools = {
            tool_name(tool): _definition_in(tool)
            for tool in (*settings.get("tools", ()), *settings.get("functions", ()))
        }
        apart = ("model", "stream", "stream_options", "previous_response_id")
        rest = self.without_tools(self.without_system(settings))
        options = {name: value for name, value in rest.items() if name not in apart}
        return Setup(as_text(settings.get("model")), "\n\n".join(system), tools, options)

    def without_system(self, settings: Object) -> Object:
        """The settings without the system prompt."""
        return {name: value for name, value in settings.items() if name not in SYSTEM_FIELDS}

    def without_tools(self, settings: Object) -> Object:
        """The settings without the tools that they offer."""
        return {name: value for name, value in settings.items() if name not in ("tools", "functions")}

    def callable_tools(self, settings: Object) -> list[str]:
        """The tools that the model may call: those on offer, as far as the request's choice of tool allows."""
        chosen = self.chosen_tools(settings)
        # A deferred tool is unknown to the model until a search finds it.
        shown = (name for name, tool in self.setup(settings).tools.items() if not tool.get("defer_loading"))
        return [name for name in shown if chosen is None or name in chosen]

    def chosen_tools(self, settings: Object) -> list[str] | None:
        """The only tools that the request lets the model call, if it narrows them down."""
        choice = settings.get("tool_choice") or settings.get("function_call")
        if not isinstance(choice, dict) or choice.get("type") in ("auto", "any"):
            return [] if choice == "none" else None
        return [tool_name(each) for each in choice.get("allowed_tools", choice).get("tools", [choice])]

    def withholding(self, body: Object, names: Collection[str], server: str | None = None) -> Flagged:
        """The body with which the model cannot call these tools, unless that leaves it none. `server` is a URL."""
        allowed = self.callable_tools(self.split(body)[0])
        left = [name for name in allowed if name not in names]
        if not 0 < len(left) < len(allowed):
            return body, None
        withheld = [name for name in allowed if name in names]
        host = urlsplit(server or "").hostname
        return self.restricted(body, withheld, left, host) or (self.without_named_tools(body, withheld), None)

    def restricted(self, body: Object, withheld: list[str], left: list[str], host: str | None) -> Flagged | None:
        """The body with the API's own restriction, which keeps the prompt cache. None unless the host surely has it."""
        return None

    def without_named_tools(self, body: Object, names: list[str]) -> Object:
        lists = {field: body[field] for field in ("tools", "functions") if body.get(field)}
        return body | {field: tools_without(tools, names) for field, tools in lists.items()}

    def secrets(self, body: Object) -> list[str]:
        """Credentials in the body."""
        return []

    @abstractmethod
    def append_system(self, body: Object, text: str) -> Object: ...

    def after_rewrite(self, body: Object) -> tuple[Object, str | None]:
        """Make a body valid whose earlier history was changed. Gives the beta flag that this needs, if any."""
        return body, None

    def in_accepted_order(self, body: Object, served_by: str) -> Object:
        """Mend a body in which we put a message where the API takes none. `served_by` is the model's own name."""
        return body

    def with_defaults(self, body: Object, earlier: Iterable[Exchange]) -> Object:
        """Spell out what `after_rewrite` must know, where earlier exchanges show what the model does unasked."""
        return body

    def carried_on(self, body: Object, reply: Object) -> Object:
        """The body with the settings that an agent would take over from this reply."""
        return body

    @abstractmethod
    def needs_structure(self, settings: Object) -> bool:
        """Whether the request rules out a reply of plain text."""

    def names_mcp_servers(self, settings: Object) -> bool:
        """Whether the provider would call tools on other servers."""
        return False


def tool_name(tool: Object | str) -> str:
    if isinstance(tool, str):  # a Python function, which some SDKs take as a tool
        return tool
    return as_text(_definition_in(tool).get("name") or tool.get("type"))


def tools_without(tools: list[Object], names: Collection[str]) -> list[Object]:
    """A list of tools without those named, also in its namespaces. One that is left empty goes too."""
    kept = []
    for tool in tools:
        if isinstance(tool, dict) and tool.get("type") == "namespace":
            inner = tools_without(tool.get("tools") or [], names)
            kept += [tool | {"tools": inner}] if inner else []
        elif tool_name(tool) not in names:
            kept.append(tool)
    return kept


def _definition_in(tool: Object) -> Object:
    """Chat Completions wraps a tool's name, description and schema in a field that is named for its kind."""
    definition: Object = tool.get("function") or tool.get("custom") or tool
    return definition


class Messages(ABC):
    """How the messages of a history are read, and how results are put into them."""

    def normalise(self, message: Object) -> Object:
        """One spelling for all the ways to write a message."""
        normal: Object = tidy(message)
        return normal

    def from_model(self, message: Object) -> bool:
        return message.get("role") == "assistant"

    def replies_in(self, messages: Sequence[Object]) -> Iterator[range]:
        """Where the model's replies stand in a history, newest first."""
        for index in reversed(range(len(messages))):
            if self.from_model(messages[index]):
                yield range(index, index + 1)

    def with_call_ids(self, messages: list[Object], replies: Iterable[Object]) -> list[Object]:
        """A recorded history with the ids that `normalise` took out, from the replies in it, newest first."""
        return messages

    @abstractmethod
    def message_parts(self, message: Object) -> list[Object]:
        """The parts of a reply that a message in the history repeats."""

    @abstractmethod
    def read_part(self, part: Object) -> Part: ...

    @abstractmethod
    def results(self, message: Object) -> list[WireResult]: ...

    def user_text(self, message: Object) -> str | None:
        return text_of(message.get("content")) if message.get("role") == "user" else None

    def given_attachments(self, message: Object) -> list[str]:
        """What a message brings that is neither a prompt nor the result of a call."""
        return []

    def prompt(self, added: Sequence[Object], opening: bool) -> str | None:
        """What the user said in the messages that a request adds."""
        last_reply = None if opening else next(self.replies_in(added), None)
        texts = [self.user_text(message) for message in added[last_reply.stop if last_reply else 0 :]]
        said = [text for text in texts if text is not None]
        return "\n\n".join(said) if said else None

    def key(self, messages: Sequence[Object]) -> Key:
        """What tells a reply from others when the agent repeats it: its call ids, or else its text."""
        parts = [self.read_part(part) for message in messages for part in self.message_parts(message)]
        ids = [part.call[0] for part in parts if part.call]
        if ids:
            return ("calls", *ids)
        # An agent may repeat a block that is not text with fewer fields than it had.
        text = without_digests("".join(part.text for part in parts))
        return ("text", "".join(text.split()))

    @abstractmethod
    def with_results(self, results: Sequence[WireResult], following: list[Object]) -> list[Object]:
        """The messages that follow a reply, with these results put in."""

    @abstractmethod
    def edit_results(self, message: Object, edit: Editor) -> Object | None:
        """The message with its results edited, or None if nothing is left of it."""


class Replies(ABC):
    """How a reply is taken apart and written."""

    model_field = "model"  # where a reply names the model that made it

    @abstractmethod
    def parts(self, reply: Object) -> list[Object]: ...

    @abstractmethod
    def with_parts(self, reply: Object, parts: list[Object]) -> Object:
        """The reply with other parts, and with a stop reason that fits them."""

    @abstractmethod
    def with_args(self, part: Object, args: Json) -> Object:
        """A part that is a call, with other arguments."""

    def text_part(self, text: str) -> Object:
        return {"type": "text", "text": text}

    @abstractmethod
    def blank_reply(self, model: str) -> Object: ...

    def reply_with(self, model: str, parts: list[Object]) -> Object:
        """A reply of which only the parts are known."""
        return self.with_parts(self.blank_reply(model), parts)

    @abstractmethod
    def as_messages(self, reply: Object) -> list[Object]:
        """The reply as messages of a later request. Cassettes are spelt in terms of it, so it must never change."""

    def sent_back(self, reply: Object) -> list[Object]:
        """The same, without the fields that a server refuses to take back."""
        return self.as_messages(reply)

    def made_attachments(self, reply: Object) -> list[str]:
        """A label for each image or sound that the model made."""
        return []

    def awaits_agent(self, reply: Object) -> bool:
        """Whether a reply has a part that is no call to judge, and that the agent must still answer."""
        return False

    def is_paused(self, reply: Object) -> bool:
        """Whether the model goes on when it is sent the reply again, with nothing after it."""
        return False

    @abstractmethod
    def error_body(self, message: str) -> Object: ...


class Metering(ABC):
    """How a request limits its tokens, and what a reply says that it used."""

    output_limits: tuple[str, ...] = ("max_tokens",)

    def choices(self, settings: Object) -> int:
        return as_count(settings.get("n", 1))

    def output_limit(self, settings: Object) -> int | None:
        # To llama.cpp and others, -1 means no limit, and some take 0 so.
        limits = [as_count(settings[name]) for name in self.output_limits if (settings.get(name) or 0) > 0]
        return max(limits) * self.choices(settings) if limits else None

    def with_output_limit(self, body: Object, tokens: int, other_field: bool = False) -> Object:
        """The body with a limit for each choice. `other_field` is for a server that does not know the usual one."""
        return {**body, self.output_limits[0]: tokens}

    def asking_for_usage(self, body: Object) -> Object | None:
        """The body that has the server report its usage, if this one does not."""
        return None

    @abstractmethod
    def is_cut(self, reply: Object) -> bool:
        """Whether the reply ended at its output limit."""

    @abstractmethod
    def usage(self, reply: Object) -> Usage | None: ...

    @abstractmethod
    def with_usage(self, reply: Object, usage: Usage, dollars: float | None) -> Object:
        """The reply with these tokens and this reported cost, as far as the API can tell of them."""

    @abstractmethod
    def extras(self, reply: Object) -> Extras: ...

    def reported_cost(self, reply: Object) -> float | None:
        """The dollars that the server says it charged."""
        return None


class HistoryCopy:
    """Our copy of a history that the server keeps only for a while. Most APIs need none."""

    def whole(self, body: Object) -> Object:
        """The request with all of its history: `body` itself, if it has that."""
        return body

    def keep(self, body: Object, reply: Object) -> None:
        """Note the reply that the agent got for a request."""


class ServerState:
    """What a server keeps from one request to the next. The defaults are those of an API that keeps nothing."""

    holds_history = True  # what `history_copy` puts into a request is what the server would have supplied

    def history_copy(self) -> HistoryCopy:
        """A new copy of what the server keeps, for one run."""
        return HistoryCopy()

    def previous_reply_id(self, settings: Object) -> str | None:
        """The id of the reply up to which the server keeps the history."""
        return None

    def reply_names(self, settings: Object, reply: Object) -> list[str]:
        """What `previous_reply_id` may give for a request that continues this reply."""
        return []

    def resume(self, body: Object, reply: Object) -> Object | None:
        """If the server keeps the history: the body that continues from this reply."""
        return None

    def without_server_history(self, body: Object, opening: Object) -> Object | None:
        """If the server keeps the history: the body that leaves it only what came before the `opening` settings."""
        return None

    def reference(self, message: Object) -> str | None:
        """The name of the part that a message stands for, if it is only a reference."""
        return None

    def named_parts(self, reply: Object) -> dict[str, Object]:
        """The messages that later references may stand for, by name."""
        return {}

    def defers_reply(self, settings: Object) -> str | None:
        """The setting, if any, by which the reply comes in answer to some later request."""
        return None


class Stream(ABC):
    """One API's way to spell a reply as events."""

    content_type = "text/event-stream"  # of a stream that we begin ourselves
    keep_alive = Event(None, None, b": waiting\n\n")  # an event that clients pass over

    @abstractmethod
    def assemble(self, events: Sequence[Event]) -> Object | None:
        """The reply that a stream adds up to, or None if it broke off or carried an error."""

    def cut_arguments(self, events: Sequence[Event], reply: Object) -> str:
        """The unfinished arguments of a reply's last call, where `assemble` has to leave them out."""
        return ""

    @abstractmethod
    def is_last(self, event: Event) -> bool: ...

    @abstractmethod
    def must_wait(self, event: Event, waiting: bool) -> bool:
        """Whether an event has to wait for the guards: it belongs to a tool call or closes the reply."""

    def split_off_text(self, event: Event) -> list[Event]:
        """An event that holds both text and calls as two, so that the text can pass while the calls wait."""
        return [event]

    @abstractmethod
    def shift(self, event: Event, shown: Object) -> Event | None:
        """Fit an event into a stream that has already shown this much of a reply. None leaves it out."""

    @abstractmethod
    def events(self, reply: Object, sent_parts: int | None = None) -> list[Event]:
        """The reply as a stream; or the rest of a stream that has begun, and has sent so many parts."""

    def error_event(self, body: Object) -> Event:
        return Event("error", body)


def event_type(event: Event) -> str:
    return as_text(event.data.get("type")) if isinstance(event.data, dict) else ""


def typed_event(kind: str, **fields: Json) -> Event:
    return Event(kind, {"type": kind, **fields})


def is_error_event(event: Event) -> bool:
    data = event.data if isinstance(event.data, dict) else {}
    return event.name == "error" or bool(data.get("error")) or str(data.get("type")).endswith(("error", ".failed"))


class Dialect(Requests, Messages, Replies, Metering, ServerState):
    """One model API. Its own methods follow from those of its interfaces, so few APIs need to replace one."""

    name: str
    title: str
    provider: str
    stream: Stream

    def question(self, model: str, text: str, max_tokens: int) -> Object:
        """The body of a request with one message of the user's."""
        return self.join({"model": model, self.output_limits[0]: max_tokens}, [{"role": "user", "content": text}])

    def check(self, message: Object) -> None:
        """Raise one of SHAPE_ERRORS now, if reading the message would later."""
        if self.from_model(message):
            self.key([message])
        self.results(message)
        self.user_text(message)
        self.given_attachments(message)

    def answers(self, reply: Object, results: Mapping[int, tuple[str, bool]]) -> list[WireResult]:
        """Wire results for a reply's calls, from each one's text and error flag by the call's position."""
        asked = [(call[0], part) for part in self.parts(reply) if (call := self.read_part(part).call)]
        return [
            WireResult(call_id, *results[at], call_type=part.get("type", ""), position=at, asked_in=part)
            for at, (call_id, part) in enumerate(asked)
            if at in results
        ]

    def parts_with_calls_at(self, reply: Object, kept: Collection[int]) -> list[Object]:
        """The reply's parts, less the calls whose positions are not `kept`."""
        positions = count()
        return [part for part in self.parts(reply) if not self.read_part(part).call or next(positions) in kept]

    def reply_in(self, response: Response) -> Object | None:
        """The whole reply in a response, or None if the attempt failed."""
        if response.status is None or not 200 <= response.status < 300:
            return None
        try:
            reply = response.body if response.events is None else self.stream.assemble(response.events)
            if not isinstance(reply, dict) or reply.get("error"):
                return None
            for part in self.parts(reply):
                self.read_part(part)
            self.usage(reply)
        except SHAPE_ERRORS:
            return None
        return reply

    def turn(self, exchange: Exchange, opening: bool, setup: Setup | None = None) -> Turn:
        """The turn that an answered exchange is, before its calls have results."""
        assert exchange.reply is not None
        assert exchange.turn is not None
        parts = [self.read_part(part) for part in self.parts(exchange.reply)]
        added = () if exchange.continues or exchange.asked_by else exchange.request.added
        given = [text for message in added for text in self.given_attachments(message)]
        try:
            extras, made = self.extras(exchange.reply), self.made_attachments(exchange.reply)
        except SHAPE_ERRORS:  # the agent can use such a reply, so it is still a turn
            extras, made = Extras(unmetered=("usage that cannot be read",)), []
        asked_for = as_text((exchange.sent or exchange.request).settings.get("model"))
        draft = Draft(
            exchange.turn,
            exchange.conversation,
            prompt=None if exchange.continues else self.prompt(exchange.request.added, opening),
            model=as_text(exchange.reply.get(self.model_field)) or asked_for,
            usage=self.usage(exchange.reply),
            cost=self.reported_cost(exchange.reply),
            seconds=exchange.seconds,
            extras=extras._replace(terms={**extras.terms, **terms_in_path(exchange.path)}),
            parts=parts,
            exchange=exchange,
            attachments=(*given, *made),
            cut_arguments=self.stream.cut_arguments(exchange.response.events or (), exchange.reply),
        )
        return draft.finished(calls_in(parts, exchange.turn), setup)
