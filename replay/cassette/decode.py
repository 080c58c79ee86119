"""A cassette's lines as entries. A cassette may come from a stranger, so every field is checked."""

import base64
from types import NoneType
from typing import get_args

from replay.apis import DIALECTS
from replay.apis.providers import PROVIDERS
from replay.cassette import KEPT_HEADERS
from replay.cassette.encode import echo_of
from replay.model.entries import (
    OTHER_API,
    Bound,
    Edit,
    EditKind,
    Ending,
    Event,
    Exchange,
    Fault,
    ForkPoint,
    Header,
    Hook,
    Request,
    Response,
    Result,
    Skip,
    Snapshot,
    SpendEstimate,
    ToolRun,
    Transcript,
)
from replay.model.prices import RATES
from replay.model.run import Action, Aside, Entry, Kind, Moment, ServerCall, Setup, ToolCall, Turn
from replay.model.usage import Extras, Usage
from replay.values import Json, Object, as_count, clip, dumps

# Reads a line's fields, and refuses one of the wrong type.

NUMBER = (int, float)
REQUIRED = object()
MAX_NUMBER = 1e15


def checked(value: Json, kinds: type | tuple[type, ...], what: str) -> Json:
    kind = str if isinstance(value, str) else type(value)  # exact, or True would pass for a number
    right = kind in kinds if isinstance(kinds, tuple) else kind is kinds
    if not right or (type(value) in NUMBER and not -MAX_NUMBER < value < MAX_NUMBER):
        raise ValueError(f"{what} cannot be {clip(dumps(value), 40)}")
    return value


def get(record: Object, name: str, kinds: type | tuple[type, ...], default: Json = REQUIRED) -> Json:
    if default is not REQUIRED and record.get(name) is None:
        return default
    return checked(record[name], kinds, f"the field {name!r}")


def one_of(record: Object, name: str, choices: object, default: Json = REQUIRED) -> Json:
    value = get(record, name, str, default)
    if value is not default and value not in get_args(choices):
        raise ValueError(f"the field {name!r} cannot be {value!r:.40}")
    return value


# A cassette's lines as entries. A cassette may come from a stranger, so every field is checked.


class Decoder:
    def __init__(self) -> None:
        self._requests: dict[str, Request] = {}
        self._answered: dict[Request, Exchange] = {}
        self._setups: dict[int, Setup] = {}

    def decode(self, record: Object, number: int) -> Entry:
        match get(record, "kind", str):
            case "call":
                return self._exchange(record, number)
            case "result":
                flags = (get(record, name, bool, False) for name in ("error", "refused"))
                return Result(get(record, "turn", int), get(record, "call", int), get(record, "text", str), *flags)
            case "action":
                return _action(record)
            case "turn":
                return self._turn(record)
            case "tool":
                return _tool_run(record)
            case "hook":
                function, file, digest = (get(record, name, str) for name in ("function", "file", "digest"))
                return Hook(function, file, digest, get(record, "name", str, None), get(record, "framework", str, None))
            case "snapshot":
                files = {_inside(path): file for path, file in get(record, "files", dict).items()}
                folders = {_inside(path): bool(made) for path, made in get(record, "folders", dict, {}).items()}
                gap, more = get(record, "gap", str, None), get(record, "more", bool, False)
                return Snapshot(get(record, "turn", int), files, gap, folders, more)
            case "transcript":
                return Transcript(self._request(record["request"], f"{number}/request"))
            case "fork":
                return ForkPoint(get(record, "turn", int))
            case "edit":
                return _edit(record)
            case "skip":
                return Skip(get(record, "turn", int), self._request(record["request"], f"{number}/request"))
            case "header":
                return _header(record)
            case "ending":
                status, seconds = get(record, "command_status", int, None), get(record, "seconds", NUMBER, None)
                paused = tuple(checked(turn, int, "a turn") for turn in get(record, "paused", list, ()))
                return Ending(get(record, "outcome", str), status, seconds, paused)
            case kind:
                raise ValueError(f"{kind!r:.40} is no kind of line")

    def _exchange(self, record: Object, number: int) -> Exchange:
        request = self._request(record["request"], f"{number}/request")
        response, turn = _response(get(record, "response", dict)), get(record, "turn", int, None)
        reply = None if turn is None else DIALECTS[request.api].reply_in(response)
        if turn is not None and reply is None:
            raise ValueError(f"the response is no whole reply, though it is turn {turn}")
        outlook = get(record, "outlook", list, None)
        exchange = Exchange(
            request,
            response,
            get(record, "conversation", int, 0),
            turn,
            reply,
            self._request(record["sent"], f"{number}/sent") if "sent" in record else None,
            get(record, "seconds", NUMBER, None),
            _estimate(outlook) if outlook else None,
            get(record, "retry", bool, False),
            get(record, "continues", bool, False),
            get(record, "asked_by", str, None),
            get(record, "inside", int, None),
            get(record, "betas", str, None),
            get(record, "path", str, None),
            _provider(get(record, "provider", str, None)),
        )
        if reply is not None and not exchange.asked_by:
            self._answered[request] = exchange
        return exchange

    def _earlier(self, place: Json) -> Request:
        if checked(place, str, "a reference to a request") not in self._requests:
            raise ValueError(f"it refers to a request at {place!r:.40}, and there is none")
        return self._requests[place]

    def _request(self, record: Json, place: str) -> Request:
        if not isinstance(record, dict):
            return self._earlier(record)
        base = self._earlier(record["base"]) if "base" in record else None
        like = self._earlier(record["like"]) if "like" in record else base
        api, target = (get(record, name, str, getattr(like, name, REQUIRED)) for name in ("api", "target"))
        settings = like.settings if like else {}
        if "set" in record or "unset" in record:
            unset = get(record, "unset", list, ())
            settings = {name: value for name, value in settings.items() if name not in unset}
            settings |= get(record, "set", dict, {})
        request = Request(api, target, settings, base, self._pieces(get(record, "messages", list), base))
        is_other = api == OTHER_API and settings.keys() >= {"provider", "body"}
        if " " not in target or not (api in DIALECTS or is_other):
            raise ValueError(f"{api!r:.40} at {target!r:.40} is no request that this version knows")
        for message in request.added:
            DIALECTS[api].check(message)
        self._requests[place] = request
        return request

    def _pieces(self, written: list[Json], base: Request | None) -> list[Object | range]:
        pieces: list[Object | range] = []
        used = 0
        for piece in written:
            if isinstance(piece, dict):
                pieces.append(piece)
            elif piece == "reply" and base in self._answered:
                pieces += echo_of(self._answered[base])
            elif isinstance(piece, list) and base and len(piece) == 2 and used <= piece[0] < piece[1] <= base.length:
                pieces.append(range(*piece))
                used = piece[1]
            else:
                raise ValueError(f"{clip(dumps(piece), 40)} is no message, nor a part of an earlier request")
        return pieces

    def _turn(self, record: Object) -> Turn:
        number, conversation = get(record, "turn", int), get(record, "conversation", int)
        if setup := get(record, "setup", dict, None):
            model, system = get(setup, "model", str), get(setup, "system", str)
            self._setups[conversation] = Setup(model, system, get(setup, "tools", dict), get(setup, "options", dict))
        usage = get(record, "usage", dict, None)
        return Turn(
            number,
            conversation,
            get(record, "text", str, ""),
            tuple(
                ToolCall(get(call, "name", str), call["args"], get(call, "id", str), number, position)
                for position, call in enumerate(get(record, "calls", list, ()))
            ),
            get(record, "prompt", str, None),
            None if usage is None else Usage(*(as_count(usage[name]) for name in Usage._fields)),
            get(record, "model", str, ""),
            get(record, "seconds", NUMBER, None),
            get(record, "cost", NUMBER, None),
            get(record, "thinking", str, ""),
            tuple(ServerCall(get(call, "name", str), call["args"]) for call in get(record, "server_calls", list, ())),
            self._setups.get(conversation),
            extras=_extras(get(record, "extras", dict, {})),
            asides=tuple(map(_aside, get(record, "asides", list, ()))),
            images={key: checked(data, str, "an image") for key, data in get(record, "images", dict, {}).items()},
        )


def _aside(record: Object) -> Aside:
    if (role := get(record, "role", str)) not in ("user", "system", "added"):
        raise ValueError(f"{role!r:.40} is no role of an aside")
    return Aside(role, get(record, "text", str), get(record, "closing", bool, False))


def _extras(record: Object) -> Extras:
    advisors = tuple(
        (checked(model, str, "a model's name"), Usage(*map(as_count, usage)))
        for model, usage in get(record, "advisors", list, ())
    )
    units = {unit: as_count(count) for unit, count in get(record, "units", dict, {}).items()}
    if unknown := units.keys() - RATES.keys():
        raise ValueError(f"{min(unknown)!r:.40} is no unit that has a price")
    terms = {name: checked(value, str, "a term") for name, value in get(record, "terms", dict, {}).items()}
    unmetered = tuple(checked(name, str, "a name") for name in get(record, "unmetered", list, ()))
    return Extras(advisors, units, terms, unmetered)


def _header(record: Object) -> Header:
    upstreams = get(record, "upstreams", dict, None)
    for url in (upstreams or {}).values():
        checked(url, str, "an upstream")
    names = ("parent", "imported_from", "error_pattern", "text_calls", "workspace", "task", "parent_path")
    texts = {name: get(record, name, str, None) for name in names}
    created, solved = get(record, "created", str, ""), get(record, "solved", bool, None)
    return Header(created, upstreams, solved=solved, **texts)


def _provider(name: str | None) -> str | None:
    if name is not None and name not in PROVIDERS:
        raise ValueError(f"{name!r:.40} is no provider that this version knows")
    return name


def _estimate(written: list[Json]) -> SpendEstimate:
    in_flight = written[2] if len(written) > 2 else ()
    return SpendEstimate(_bound(written[0]), as_count(written[1]), tuple(map(_bound, in_flight)))


def _bound(written: Json) -> Bound:
    model, sent, received = written
    return Bound(checked(model, str, "a model's name"), as_count(sent), as_count(received))


def _response(record: Object) -> Response:
    status, fault = get(record, "status", int, None), one_of(record, "fault", Fault, None)
    if not (200 <= status < 600 if status is not None else fault):
        raise ValueError(f"the response's status cannot be {status}")
    headers = [(name, value) for name, value in get(record, "headers", dict, {}).items() if name in KEPT_HEADERS]
    if not all(checked(value, str, "a header").isprintable() for _, value in headers):
        raise ValueError("a header holds a control character")
    events = get(record, "events", list, None)
    if events is not None:
        events = [Event(checked(name, (str, NoneType), "an event's name"), data) for name, data in events]
    body = (
        base64.b64decode(get(record, "base64", str)) if "base64" in record else get(record, "body", (dict, str), None)
    )
    return Response(status, headers, body, events, fault)


def _action(record: Object) -> Action:
    edits = {
        (checked(turn, int, "a turn"), checked(call, int, "a call")): checked(text, (str, NoneType), "an edit")
        for turn, call, text in get(record, "edits", list, ())
    }
    kind = one_of(record, "action", Kind)
    return Action(
        get(record, "turn", int),
        get(record, "guard", str),
        kind,
        get(record, "message", str),
        get(record, "conversation", int),
        one_of(record, "moment", Moment),
        get(record, "call", int, REQUIRED if kind in ("refuse", "advise") else None),
        edits,
        get(record, "summary", str, None),
    )


def _edit(record: Object) -> Edit:
    change = one_of(record, "change", EditKind)
    return Edit(
        get(record, "turn", int),
        change,
        None if change == "say" else get(record, "call", int),
        get(record, "text", str, ""),
        get(record, "args", (dict, str)) if change == "args" else None,
        get(record, "was", str, None),
        get(record, "behind", bool, False),
        get(record, "late", bool, False),
    )


def _tool_run(record: Object) -> ToolRun:
    outcome = get(record, "outcome", dict)
    if not outcome.keys() & {"value", "raised", "unrecordable"}:
        raise ValueError("the tool's outcome is missing")
    for name in ("type", "text") if "raised" in outcome else ():
        get(outcome["raised"], name, str)
    for name in get(outcome, "as_text", list, ()):
        checked(name, str, "a type's name")
    for shape in get(outcome, "shapes", list, ()):
        get(checked(shape, dict, "a shape"), "kind", str)
        for step in get(shape, "at", list):
            checked(step, int, "a step of a path")
    context = get(record, "context", list, ())
    for step in (step for path in context or () for step in checked(path, list, "a path in the arguments")):
        checked(step, (str, int), "a step of a path")
    return ToolRun(
        get(record, "number", int),
        get(record, "function", str),
        get(record, "args", dict),
        outcome,
        get(record, "seconds", NUMBER),
        get(record, "turn", int, None),
        get(record, "call", int, None),
        context,
    )


def _inside(path: str) -> str:
    parts = path.lower().split("/")
    if "\\" in path or "\0" in path or any(part in ("", ".", "..", ".git") for part in parts):
        raise ValueError(f"the path {path!r:.80} is not inside the workspace")
    return path
