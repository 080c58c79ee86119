"""vcrpy's cassettes, as YAML or JSON: read, and written.

Their exchanges go through the engine, so an import plays like a recording of our own.
"""

import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

import yaml

from replay.apis import dialect_for
from replay.apis.base import Dialect
from replay.apis.http import body_bytes, credentials_in, fingerprint, framing_of, response_body
from replay.apis.providers import PROVIDERS, URL_VARIABLES
from replay.apis.routing import Route, Server, route_of
from replay.apis.run_builder import run_of
from replay.cassette import KEPT_HEADERS
from replay.engine.engine import Engine
from replay.engine.offline import MemorySink, rerun, serve_now
from replay.engine.plan import Plan
from replay.engine.ports import Incoming
from replay.errors import InputError, UnknownFormatError, UsageError
from replay.importers.content import MAX_FILE_BYTES, MAX_RECORDS, Content, read_each
from replay.model.entries import Ending, Event, Exchange, Header, Response
from replay.model.run import Run
from replay.values import MAX_DEPTH, MAX_VALUES, TOO_DEEP, Json, Object, check_depth, dumps, loads_or_text, utf8

MAX_UNPACKED_BYTES = 64 * 2**20
MAX_NODES_PER_CHARACTER = 10  # aliases can make a small file stand for a huge one
Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

Scrub = Callable[[Json], Json]


def read(content: Content) -> list[Run]:
    return [_run_of(content.fields if content.starts_as_json else _parse_yaml(content.text), content.source)]


def _run_of(document: Object, source: str) -> Run:
    entries, servers = MemorySink(), dict[Server, None]()  # in the order of their first model calls
    engine = Engine(Plan("record"), entries)
    interactions = document["interactions"]

    def locate(interaction: Object) -> None:
        if (route := _route_of(interaction["request"], servers)) and route.is_model_call:
            servers[route.server] = None

    def replay(interaction: Object) -> None:
        request = interaction["request"]
        if (route := _route_of(request, servers)) is None:
            return  # HTTP that a tool made, or a login
        provider, query = PROVIDERS[route.provider], urlsplit(request["uri"]).query
        target = provider.target_for(request["method"], route.path, query, _readable_body(request))
        dialect = dialect_for(target)
        headers = _headers(request)
        entries.keep_secret(credentials_in(headers))
        asked, body = route.path + (f"?{query}" if query else ""), _request_body(request, dialect)
        incoming = Incoming(
            provider.name,
            target,
            provider.from_wire(asked, body) if dialect else body,
            betas=",".join(value for name, value in headers if name == provider.beta_header) or None,
            path=asked,
            base=route.base,
        )
        response, model_calls = _response(interaction["response"]), engine.requests
        serve_now(engine, incoming, response)
        if engine.error:
            raise ValueError(engine.error)
        if dialect and response.status == 200 and engine.requests == model_calls:
            raise ValueError(f"the model answered, but the request's {dialect.history_field!r} cannot be read")

    _check_packed_bodies(interactions)
    read_each("interaction", enumerate(interactions, 1), locate)
    if not servers:
        raise UnknownFormatError(f"{source} is a vcrpy cassette with no Anthropic, OpenAI or Gemini model call in it")
    read_each("interaction", enumerate(interactions, 1), replay)
    # The file has no times, and those that the engine took are only of this import.
    untimed = (each._replace(seconds=None) if isinstance(each, Exchange) else each for each in entries)
    run = run_of([_header(servers), *untimed, Ending("imported")], source)
    return replace(run, secrets=frozenset(entries.secrets))


def _readable_body(request: Object) -> Json:
    try:
        return _request_body(request, None)
    except ValueError:  # a damaged body matters only if it is a model's
        return None


def _route_of(request: Object, servers: Collection[Server]) -> Route | None:
    client = dict(_headers(request)).get("user-agent", "")
    return route_of(request["method"], request["uri"], _readable_body(request), servers, client)


def _header(servers: Collection[Server]) -> Header:
    """The file does not say how the agent knew an address that is not the default, so a play offers the variable."""
    moved = {name for name, base in servers if not PROVIDERS[name].is_default(base)}
    variables = {variable: "" for variable, name in URL_VARIABLES.items() if name in moved}
    return Header(upstreams=dict(list(servers)), imported_from="vcrpy", variables=variables)


def _headers(message: Object) -> list[tuple[str, str]]:
    given = (message.get("headers") or {}).items()
    return [
        (name.lower(), str(each)) for name, value in given for each in (value if isinstance(value, list) else [value])
    ]


def _content(body: Json) -> bytes:
    content = body if isinstance(body, bytes) else utf8(body or "")
    if not content.startswith(b"\x1f\x8b"):
        return content
    unpacker = zlib.decompressobj(wbits=31)
    try:
        content = unpacker.decompress(content, MAX_UNPACKED_BYTES)
    except zlib.error as error:
        raise ValueError(f"its gzip body is damaged ({error})") from None
    if not unpacker.eof:
        raise ValueError(f"its gzip body is cut short, or over the limit of {MAX_UNPACKED_BYTES >> 20} MB")
    return content


def _parsed(message: Object) -> Json:
    check_depth(message["parsed_body"])
    return loads_or_text(dumps(message["parsed_body"]))


def _request_body(request: Object, dialect: Dialect | None) -> Json:
    if "parsed_body" in request:
        return _parsed(request)
    content = _content(request.get("body"))
    body = response_body(content)
    if not isinstance(body, dict) and dialect:
        raise ValueError("the request's body is not a JSON object")
    return body if isinstance(body, dict) else fingerprint(content, dict(_headers(request)).get("content-type", ""))


def _response(response: Object) -> Response:
    status = int(response["status"]["code"] if "status" in response else response["status_code"])
    if not 200 <= status < 600:
        raise ValueError(f"the response's status cannot be {status}")
    headers = [(name, value) for name, value in _headers(response) if name in KEPT_HEADERS and value.isprintable()]
    if "parsed_body" in response:
        return Response(status, headers, _parsed(response))
    content = _content(response["body"]["string"] if "body" in response else response["content"])
    if framing := framing_of(headers):
        return Response(status, headers, events=framing.read(content))
    body = response_body(content)
    is_json = isinstance(body, dict) or content.startswith(b"[")
    if status == 200 and not is_json and "json" in dict(headers).get("content-type", ""):
        raise ValueError("the response's body is not JSON; it may be damaged, or compressed with other than gzip")
    return Response(status, headers, body)


def _parse_yaml(text: str) -> Json:
    try:
        _check_size(text)
        return yaml.load(text, Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = ValueError(f"it is not YAML that is safe to read ({getattr(error, 'problem', None) or error!s:.120})")
        if mark:
            problem.add_note(f"line {mark.line + 1}")
        raise problem from None


def _check_size(text: str) -> None:
    open_nodes: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    nodes = 0
    for event in yaml.parse(text, Loader):
        nodes += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, nodes))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            sizes[anchor] = nodes - start
        if len(open_nodes) > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        if nodes > MAX_NODES_PER_CHARACTER * len(text):
            raise ValueError("its aliases expand to far more than the file holds")
        if nodes > MAX_RECORDS:
            raise ValueError(f"it is over the limit of {MAX_RECORDS:,} values in YAML; split it")


def _check_packed_bodies(interactions: list[Object]) -> None:
    """Each gzip body has a limit, and all of them together have those of a file."""
    size = values = 0

    def count(interaction: Object) -> None:
        nonlocal size, values
        for message in (interaction.get("request") or {}, interaction.get("response") or {}):
            body = message.get("body", message.get("content"))
            body = body.get("string") if isinstance(body, dict) else body
            with suppress(ValueError):  # a damaged body matters only if it is a model's
                content = _content(body) if isinstance(body, bytes) else b""
                size, values = size + len(content), values + sum(map(content.count, b",[{"))
        if size > MAX_FILE_BYTES or values > MAX_VALUES:
            raise ValueError(f"the bodies are over the limit of {MAX_FILE_BYTES >> 20} MB or {MAX_VALUES:,} values")

    read_each("interaction", enumerate(interactions, 1), count)


# Writing


def export(run: Run, scrub: Scrub) -> Iterator[str]:
    """What the agent sent and got, as pieces of text. Each request repeats its history, so one is made at a time."""
    if run.first(Exchange) is None:
        raise UsageError(f"{run.source} has no raw requests and replies, so it can only be exported with --to messages")
    return _pieces(run, scrub)


def _pieces(run: Run, scrub: Scrub) -> Iterator[str]:
    from vcr.serialize import CASSETTE_FORMAT_VERSION, serialize  # slow to load, and reading needs none of vcrpy

    engine, empty = Engine(Plan("play", run), MemorySink()), True
    yield f"version: {CASSETTE_FORMAT_VERSION}\ninteractions:\n"
    for incoming, response in rerun(engine):
        if response.status is None:
            continue  # vcrpy has no way to say that nothing came back
        one = {"requests": [_written_request(incoming, scrub)], "responses": [_written_response(response, scrub)]}
        yield serialize(one, _OnlyInteractions)
        empty = False
    if engine.error:
        raise InputError(f"{run.source} cannot be exported whole: {engine.error}")
    if empty:
        yield "  []\n"


def _written_request(incoming: Incoming, scrub: Scrub) -> object:
    from vcr.request import Request

    headers = {"content-type": "application/json"}
    provider = PROVIDERS[incoming.provider]
    beta_header = provider.beta_header
    if beta_header and incoming.betas:
        headers[beta_header] = _encodable(incoming.betas)
    path, body = incoming.path or provider.path_of(incoming.target), incoming.body
    if body is not None:
        path, body = provider.to_wire(path, body)
    uri = provider.url(incoming.base or provider.default_url, path)
    content = None if body is None else utf8(dumps(scrub(body)))
    return Request(incoming.target.partition(" ")[0], _encodable(scrub(uri)), content, headers)


def _written_response(response: Response, scrub: Scrub) -> Object:
    from http.client import responses as reasons

    events = response.events and [Event(each.name, scrub(each.data)) for each in response.events if each.data]
    return {
        "status": {"code": response.status, "message": reasons.get(response.status or 0, "")},
        "headers": {name: [value] for name, value in response.headers},
        "body": {"string": body_bytes(response._replace(body=scrub(response.body), events=events))},
    }


def _encodable(text: str) -> str:
    return utf8(text).decode()


class _OnlyInteractions:
    """A serializer for vcrpy whose outputs can be joined into one list."""

    @staticmethod
    def serialize(cassette: Object) -> str:
        from vcr.serializers import yamlserializer

        return str(yamlserializer.serialize(cassette["interactions"]))
