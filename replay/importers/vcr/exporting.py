"""A run as a vcrpy cassette. Each request there repeats its whole history, so only one is held at a time."""

from collections.abc import Callable, Iterator
from http.client import responses as reasons

from vcr.request import Request
from vcr.serialize import CASSETTE_FORMAT_VERSION, serialize
from vcr.serializers import yamlserializer

from replay.apis.http import body_bytes
from replay.apis.providers import PROVIDERS
from replay.engine.engine import Engine
from replay.engine.offline import MemorySink, rerun
from replay.engine.plan import Plan
from replay.engine.ports import Incoming
from replay.errors import InputError, UsageError
from replay.model.entries import Event, Exchange, Response
from replay.model.run import Run, header_of
from replay.values import Json, Object, dumps, utf8

Scrub = Callable[[Json], Json]


class _OnlyInteractions:
    """A serializer for vcrpy whose outputs can be joined into one list."""

    @staticmethod
    def serialize(cassette: Object) -> str:
        return str(yamlserializer.serialize(cassette["interactions"]))


def export(run: Run, scrub: Scrub) -> Iterator[str]:
    """What the agent sent and got, as pieces of text."""
    if run.first(Exchange) is None:
        raise UsageError(f"{run.source} has no raw requests and replies, so it can only be exported with --to messages")
    return _pieces(run, scrub)


def _pieces(run: Run, scrub: Scrub) -> Iterator[str]:
    engine, empty = Engine(Plan("play", run), MemorySink()), True
    yield f"version: {CASSETTE_FORMAT_VERSION}\ninteractions:\n"
    for incoming, response in rerun(engine):
        if response.status is None:
            continue  # vcrpy has no way to say that nothing came back
        one = {"requests": [_request(run, incoming, scrub)], "responses": [_response(response, scrub)]}
        yield serialize(one, _OnlyInteractions)
        empty = False
    if engine.error:
        raise InputError(f"{run.source} cannot be exported whole: {engine.error}")
    if empty:
        yield "  []\n"


def _request(run: Run, incoming: Incoming, scrub: Scrub) -> Request:
    headers = {"content-type": "application/json"}
    provider = PROVIDERS[incoming.provider]
    beta_header = provider.beta_header
    if beta_header and incoming.betas:
        headers[beta_header] = _encodable(incoming.betas)
    path, body = incoming.path or provider.path_of(incoming.target), incoming.body
    if body is not None:
        path, body = provider.to_wire(path, body)
    upstreams = header_of(run).upstreams or {}
    uri = provider.url(upstreams.get(provider.name, provider.default_url), path)
    content = None if body is None else utf8(dumps(scrub(body)))
    return Request(incoming.target.partition(" ")[0], _encodable(scrub(uri)), content, headers)


def _response(response: Response, scrub: Scrub) -> Object:
    events = response.events and [Event(each.name, scrub(each.data)) for each in response.events if each.data]
    return {
        "status": {"code": response.status, "message": reasons.get(response.status or 0, "")},
        "headers": {name: [value] for name, value in response.headers},
        "body": {"string": body_bytes(response._replace(body=scrub(response.body), events=events))},
    }


def _encodable(text: str) -> str:
    return utf8(text).decode()
