"""A cassette's lines as entries. What the schema cannot check, such as a reference, is checked here."""

import base64

from msgspec.structs import asdict

from replay.apis import DIALECTS
from replay.cassette import KEPT_HEADERS, schema
from replay.cassette.encode import reply_as_messages, usual_server
from replay.cassette.schema import checked
from replay.model.entries import (
    OTHER_API,
    Bound,
    Edit,
    Ending,
    Event,
    Exchange,
    ForkPoint,
    GitState,
    Header,
    Hook,
    Programs,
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
from replay.model.run import Action, Entry
from replay.model.turns import Aside, ServerCall, Setup, ToolCall, Turn
from replay.model.usage import Extras, Usage
from replay.values import Object, dumps


class Decoder:
    """Takes one cassette's lines in order, since a line may refer to earlier ones. A wrong one raises ValueError."""

    def __init__(self) -> None:
        self._requests: dict[str, Request] = {}
        self._answered: dict[Request, Exchange] = {}
        self._setups: dict[int, Setup] = {}
        self._header = Header()

    def decode(self, record: Object, number: int) -> Entry:
        match record["kind"]:
            case "call":
                return self._exchange(checked(record, schema.CallLine), number)
            case "result":
                return Result(**asdict(checked(record, schema.ResultLine)))
            case "action":
                return _action(checked(record, schema.ActionLine))
            case "turn":
                return self._turn(checked(record, schema.TurnLine))
            case "tool":
                return _tool_run(checked(record, schema.ToolLine))
            case "hook":
                return Hook(**asdict(checked(record, schema.HookLine)))
            case "programs":
                return Programs(**asdict(checked(record, schema.ProgramsLine)))
            case "snapshot":
                return _snapshot(checked(record, schema.SnapshotLine))
            case "transcript":
                return Transcript(self._request(checked(record, schema.TranscriptLine).request, f"{number}/request"))
            case "fork":
                return ForkPoint(checked(record, schema.ForkLine).turn)
            case "edit":
                return _edit(checked(record, schema.EditLine))
            case "skip":
                skip = checked(record, schema.SkipLine)
                return Skip(skip.turn, self._request(skip.request, f"{number}/request"))
            case "header":
                self._header = Header(**asdict(checked(record, schema.HeaderLine)))
                return self._header
            case "ending":
                return Ending(**asdict(checked(record, schema.EndingLine)))
            case kind:
                raise ValueError(f"{kind!r:.40} is no kind of line")

    def _exchange(self, line: schema.CallLine, number: int) -> Exchange:
        request, response = self._request(line.request, f"{number}/request"), _response(line.response)
        reply = None if line.turn is None else DIALECTS[request.api].reply_in(response)
        if line.turn is not None and reply is None:
            raise ValueError(f"the response is no whole reply, though it is turn {line.turn}")
        if line.provider is not None:
            _check_provider(line.provider)
        sent = None if line.sent is None else self._request(line.sent, f"{number}/sent")
        outlook = None if line.outlook is None else _estimate(line.outlook)
        decoded: Object = {"request": request, "response": response, "reply": reply, "sent": sent, "outlook": outlook}
        exchange = Exchange(**asdict(line) | decoded)
        exchange = exchange._replace(server=line.server or usual_server(self._header, exchange))
        if reply is not None and not exchange.asked_by:
            self._answered[request] = exchange
        return exchange

    def _earlier(self, place: str) -> Request:
        if place not in self._requests:
            raise ValueError(f"it refers to a request at {place!r:.40}, and there is none")
        return self._requests[place]

    def _request(self, stored: schema.StoredRequest | str, place: str) -> Request:
        if isinstance(stored, str):
            return self._earlier(stored)
        base = None if stored.base is None else self._earlier(stored.base)
        like = base if stored.like is None else self._earlier(stored.like)
        api, target, settings = (like.api, like.target, like.settings) if like else ("", "", {})
        api, target = stored.api or api, stored.target or target
        if stored.set or stored.unset:
            settings = {name: value for name, value in settings.items() if name not in stored.unset} | stored.set
        is_other = api == OTHER_API and settings.keys() >= {"provider", "body"}
        if " " not in target or not (api in DIALECTS or is_other):
            raise ValueError(f"the api {api!r:.40} at the target {target!r:.40} is no request that this version knows")
        request = self._requests[place] = Request(api, target, settings, base, self._pieces(stored, base))
        for message in request.added:
            DIALECTS[api].check(message)
        return request

    def _pieces(self, stored: schema.StoredRequest, base: Request | None) -> list[Object | range]:
        pieces: list[Object | range] = []
        used = 0
        for piece in stored.messages:
            if isinstance(piece, dict):
                pieces.append(piece)
            elif piece == "reply" and base in self._answered:
                pieces += reply_as_messages(self._answered[base])
            elif isinstance(piece, tuple) and base and used <= piece[0] < piece[1] <= base.length:
                pieces.append(range(*piece))
                used = piece[1]
            else:
                raise ValueError(f"{dumps(piece)} is no message, nor a part of an earlier request")
        return pieces

    def _turn(self, line: schema.TurnLine) -> Turn:
        if line.setup:
            self._setups[line.conversation] = Setup(**asdict(line.setup))
        return Turn(
            line.turn,
            line.conversation,
            line.text,
            tuple(ToolCall(call.name, call.args, call.id, line.turn, at) for at, call in enumerate(line.calls)),
            line.prompt,
            None if line.usage is None else Usage(**asdict(line.usage)),
            line.model,
            line.seconds,
            line.cost,
            line.thinking,
            tuple(ServerCall(call.name, call.args) for call in line.server_calls),
            self._setups.get(line.conversation),
            extras=_extras(line.extras),
            asides=tuple(Aside(**asdict(aside)) for aside in line.asides),
            images=line.images,
        )


def _check_provider(name: str) -> None:
    from replay.apis.providers import PROVIDERS  # few cassettes name one

    if name not in PROVIDERS:
        raise ValueError(f"{name!r:.40} is no provider that this version knows")


def _extras(stored: schema.StoredExtras) -> Extras:
    if unknown := stored.units.keys() - RATES.keys():
        raise ValueError(f"{min(unknown)!r:.40} is no unit that has a price")
    advisors = tuple((model, Usage(*usage)) for model, usage in stored.advisors)
    return Extras(advisors, stored.units, stored.terms, stored.unmetered)


def _estimate(stored: schema.StoredEstimate) -> SpendEstimate:
    bound, *in_flight = (Bound(model, int(sent), int(got)) for model, sent, got in (stored.bound, *stored.in_flight))
    return SpendEstimate(bound, stored.settled, tuple(in_flight))


def _response(stored: schema.StoredResponse) -> Response:
    if stored.status is None and stored.fault is None:
        raise ValueError("the response has neither a 'status' nor a 'fault'")
    headers = [(name, value) for name, value in stored.headers.items() if name in KEPT_HEADERS]
    if not all(value.isprintable() for _, value in headers):
        raise ValueError("a header holds a control character")
    events = None if stored.events is None else [Event(name, data) for name, data in stored.events]
    body = stored.body if stored.base64 is None else base64.b64decode(stored.base64)
    return Response(stored.status, headers, body, events, stored.fault)


def _action(line: schema.ActionLine) -> Action:
    if line.call is None and line.action in ("refuse", "advise"):
        raise KeyError("call")
    decoded: Object = {"edits": {(turn, call): text for turn, call, text in line.edits}}
    return Action(**asdict(line) | decoded)


def _edit(line: schema.EditLine) -> Edit:
    if line.call is None and line.change != "say":
        raise KeyError("call")
    if line.args is None and line.change == "args":
        raise KeyError("args")
    return Edit(**asdict(line))


def _tool_run(line: schema.ToolLine) -> ToolRun:
    raised = checked(line.outcome, schema.StoredOutcome, inside="outcome").raised
    if raised is None and "raised" in line.outcome:
        raise ValueError("the field 'outcome.raised' is wrong: it is null")
    if not line.outcome.keys() & {"value", "raised", "unrecordable"}:
        raise ValueError("the tool's outcome is missing")
    return ToolRun(**asdict(line))


def _snapshot(line: schema.SnapshotLine) -> Snapshot:
    git = GitState(**asdict(line.git)) if line.git else None
    in_git = [*git.staged, *filter(None, [git.folder])] if git else []
    for path in (*line.files, *line.folders, *line.ignored, *in_git):
        parts = path.lower().split("/")
        if "\\" in path or "\0" in path or any(part in ("", ".", "..", ".git") for part in parts):
            raise ValueError(f"the path {path!r:.80} is not inside the workspace")
    return Snapshot(**asdict(line))._replace(git=git)
