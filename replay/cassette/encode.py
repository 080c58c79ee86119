"""Entries as the objects that a cassette's lines hold."""

import base64

from replay.apis import DIALECTS
from replay.cassette import KEPT_HEADERS
from replay.model.entries import (
    Edit,
    Ending,
    Exchange,
    ForkPoint,
    Header,
    Hook,
    Programs,
    Request,
    Response,
    Result,
    Skip,
    Snapshot,
    ToolRun,
    Transcript,
)
from replay.model.run import Action, Entry
from replay.model.turns import Setup, Turn
from replay.values import Json, Object

FLAT = {
    Header: "header",
    ForkPoint: "fork",
    Edit: "edit",
    Result: "result",
    Hook: "hook",
    ToolRun: "tool",
    Programs: "programs",
    Ending: "ending",
}


def reply_as_messages(exchange: Exchange) -> list[Object]:
    """A reply as a later request would repeat it. That request then only says "reply"."""
    dialect = DIALECTS[exchange.request.api]
    return [dialect.normalise(message) for message in dialect.as_messages(exchange.reply or {})]


def usual_server(header: Header, exchange: Exchange) -> str | None:
    """Where a call went whose line names no server."""
    request = exchange.request
    usual = DIALECTS[request.api].provider if request.is_model_call else request.settings["provider"]
    return (header.upstreams or {}).get(exchange.provider or str(usual))


class Encoder:
    """Takes one run's entries in order, since a request is stored as what it adds to an earlier one."""

    def __init__(self) -> None:
        self._written: dict[Request, str] = {}
        self._answered: dict[Request, Exchange] = {}
        self._setups: dict[int, Setup | None] = {}  # the latest of each conversation
        self._last_opening: Request | None = None
        self._header = Header()

    def encode(self, entry: Entry, number: int) -> Object:
        if isinstance(entry, Exchange):
            return self._exchange(entry, number)
        if isinstance(entry, Action):
            return _action(entry)
        if isinstance(entry, Turn):
            is_new = entry.setup != self._setups.get(entry.conversation)
            self._setups[entry.conversation] = entry.setup
            return _turn(entry, with_setup=is_new)
        if isinstance(entry, Snapshot):
            git = entry.git and {name: value for name, value in entry.git._asdict().items() if value}
            rest = _present(gap=entry.gap, folders=entry.folders, ignored=entry.ignored, more=entry.more, git=git)
            return {"kind": "snapshot", "turn": entry.turn, "files": entry.files} | rest  # see FilePacker
        if isinstance(entry, Transcript):
            return {"kind": "transcript", "request": self._request(entry.request, f"{number}/request")}
        if isinstance(entry, Skip):
            return {"kind": "skip", "turn": entry.turn, "request": self._request(entry.request, f"{number}/request")}
        if isinstance(entry, Header):
            entry = self._header = entry._replace(advice="")
        defaults = entry._field_defaults
        fields = {name: value for name, value in entry._asdict().items() if value is not defaults.get(name, ...)}
        return {"kind": FLAT[type(entry)], **fields}

    def _exchange(self, exchange: Exchange, number: int) -> Object:
        fields = exchange._asdict()
        fields["request"] = self._request(exchange.request, f"{number}/request")
        fields["sent"] = exchange.sent and self._request(exchange.sent, f"{number}/sent")
        fields["response"] = _response(exchange.response)
        del fields["reply"]
        if exchange.server == usual_server(self._header, exchange):
            fields["server"] = None
        if exchange.outlook:
            bound, settled, in_flight = exchange.outlook
            fields["outlook"] = [bound, settled, in_flight] if in_flight else [bound, settled]
        if exchange.reply is not None and not exchange.asked_by:
            self._answered[exchange.request] = exchange
        order = ("turn", "conversation", *fields)
        return {"kind": "call"} | {
            name: fields[name] for name in order if fields[name] or name in ("response", "seconds")
        }

    def _request(self, request: Request, place: str) -> Object | str:
        if request in self._written:
            return self._written[request]
        self._written[request] = place
        like = request.base or self._last_opening
        record: Object = {}
        if like is not None:
            record["base" if request.base else "like"] = self._written[like]
        if like is None or (like.api, like.target) != (request.api, request.target):
            record |= {"api": request.api, "target": request.target}
        known = like.settings if like else {}
        if request.settings is not known:
            changed = {name: value for name, value in request.settings.items() if known.get(name, ...) != value}
            record |= _present(set=changed, unset=[name for name in known if name not in request.settings])
        if request.base is None:
            self._last_opening = request
        return record | {"messages": self._pieces(request)}

    def _pieces(self, request: Request) -> list[Json]:
        pieces: list[Json] = [[each.start, each.stop] if isinstance(each, range) else each for each in request.pieces]
        reply = reply_as_messages(self._answered[request.base]) if request.base in self._answered else []
        if reply and reply[0] in pieces:
            at = pieces.index(reply[0])
            if pieces[at : at + len(reply)] == reply:
                pieces[at : at + len(reply)] = ["reply"]
        return pieces


def _response(response: Response) -> Object:
    record = _present(
        status=response.status,
        headers={name: value for name, value in response.headers if name in KEPT_HEADERS},
        fault=response.fault,
    )
    if response.events is not None:
        record["events"] = [[event.name, event.data] for event in response.events if event.data is not None]
    elif isinstance(response.body, bytes):
        record["base64"] = base64.b64encode(response.body).decode()
    elif response.body is not None:
        record["body"] = response.body
    return record


def _present(**fields: Json) -> Object:
    return {name: value for name, value in fields.items() if value}


def _action(action: Action) -> Object:
    names = ("turn", "conversation", "guard", "action", "moment", "call", "message", "summary")
    fields = {name: getattr(action, name) for name in names if getattr(action, name) is not None}
    return {"kind": "action", **fields, **_present(edits=[[*place, text] for place, text in action.edits.items()])}


def _turn(turn: Turn, with_setup: bool) -> Object:
    known = {"prompt": turn.prompt, "usage": turn.usage and turn.usage._asdict(), "seconds": turn.seconds}
    return {
        "kind": "turn",
        "turn": turn.number,
        "conversation": turn.conversation,
        **{name: value for name, value in known.items() if value is not None},
        **_present(
            model=turn.model,
            text=turn.text,
            thinking=turn.thinking,
            calls=[{"id": call.id, "name": call.name, "args": call.args} for call in turn.calls],
            server_calls=[{"name": call.name, "args": call.args} for call in turn.server_calls],
            cost=turn.reported_cost,
            extras=_present(**turn.extras._asdict()),
            setup=turn.setup._asdict() if turn.setup and with_setup else None,
            asides=[aside._asdict() for aside in turn.asides],
            images=dict(turn.images),
        ),
    }
