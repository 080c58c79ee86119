"""Brings an older cassette up to today's format as it is read, so that no other code knows of older ones.

Most of the work is for format 1, and for the forks and copies that format 2 made of it, which kept its lines as they
were. Format 3 only adds to format 2, and counts a leading `additional_tools` item among a request's settings.
"""

from collections.abc import Iterator
from dataclasses import replace

from replay.apis import DIALECTS
from replay.apis.http import without_credentials
from replay.apis.openai import ADDITIONAL_TOOLS
from replay.apis.run_builder import run_of
from replay.engine.requests import pieces_of
from replay.model.entries import Exchange, Request, Result, Skip, ToolRun
from replay.model.marks import without_digests
from replay.model.run import Entry, Run, header_of
from replay.model.turns import Place, ToolCall
from replay.secrets.placeholders import FORMAT_1, Placeholder, escaped
from replay.values import REDACTED, Json, Object

RECORD_AGAIN = "An earlier replay made this recording, by other rules. If the agent is unchanged, record it again."


class Migration:
    """Give it a cassette's header, then each text and line, and at last the run that was built from them."""

    def __init__(self, header: Object) -> None:
        self._is_format_1 = header["format"] == 1
        self._began_in_format_1 = self._is_format_1 or header.get("first_rules") is True
        self._lines_without_context: set[int] = set()

    def text(self, written: str) -> str:
        """Format 1 wrote a bare `[REDACTED]` for each word of a secret, and had no other placeholder."""
        if not self._is_format_1:
            return written
        return escaped(written).replace(REDACTED, Placeholder(FORMAT_1).written())

    def line(self, record: Object) -> Object:
        if not self._began_in_format_1:
            return record
        if record["kind"] == "tool":
            if record.get("context") is None:
                self._lines_without_context.add(record["line"])
            return record | {"outcome": _with_shapes(record["outcome"])}
        return record | {name: _public_request(record[name]) for name in ("request", "sent") if name in record}

    def run(self, run: Run) -> Run:
        run = _with_tools_in_settings(run)
        if not self._began_in_format_1:
            return run
        results = dict(_results_with_digests(run))
        entries: list[Entry] = [header_of(run)._replace(advice=RECORD_AGAIN)]
        for line, entry in enumerate(run.entries[1:], 2):
            if isinstance(entry, ToolRun) and line in self._lines_without_context:
                entry = entry._replace(context=_not_from_the_model(entry, run))
            elif isinstance(entry, Result) and (whole := results.get(((entry.turn, entry.call), entry.text))):
                entry = entry._replace(text=whole)
            entries.append(entry)
        return replace(run, entries=tuple(entries), turns=run_of(entries).turns if results else run.turns)


def _with_tools_in_settings(run: Run) -> Run:
    """Earlier formats kept a leading list of tools, and the system prompt after it, among the messages."""
    if not any(_begins_with_tools(entry.request) for entry in run.entries if isinstance(entry, Exchange)):
        return run
    dialect, done = DIALECTS["responses"], dict[Request, Request]()

    def split_anew(old: Request) -> Request:
        if old.api == dialect.name and old not in done:
            settings, messages = dialect.split(dialect.join(old.settings, old.messages()))
            base = done.get(old.base) if old.base else None
            pieces = pieces_of(messages, base.messages() if base else [])
            settings = base.settings if base and base.settings == settings else settings
            done[old] = Request(old.api, old.target, settings, base, pieces)
        return done.get(old, old)

    entries: list[Entry] = []
    for entry in run.entries:
        if isinstance(entry, Exchange):
            entry = entry._replace(request=split_anew(entry.request), sent=entry.sent and split_anew(entry.sent))
        elif isinstance(entry, Skip):
            entry = entry._replace(request=split_anew(entry.request))
        entries.append(entry)
    return replace(run, entries=tuple(entries), turns=run_of(entries).turns)


def _begins_with_tools(request: Request) -> bool:
    if request.base is not None or request.api != "responses":
        return False
    return any(first.get("type") == ADDITIONAL_TOOLS for first in request.added[:1])


def _public_request(request: Json) -> Json:
    """Format 1 kept the credentials in a request's query."""
    if isinstance(request, dict) and isinstance(request.get("target"), str):
        return request | {"target": without_credentials(request["target"])}
    return request


def _with_shapes(outcome: Json) -> Json:
    """Format 1 had a flag for a tuple, and kept an exception's state beside its type."""
    match outcome:
        case {"tuple": True, **rest}:
            return rest | {"shapes": [{"at": [], "kind": "tuple"}]}
        case {"raised": dict(raised)} if "value" not in outcome:
            state = {name: raised[name] for name in ("args", "fields") if name in raised}
            return outcome | {"raised": {name: raised[name] for name in raised if name not in state}, "value": state}
    return outcome


def _not_from_the_model(tool_run: ToolRun, run: Run) -> list[list[str | int]]:
    """Format 1 did not mark the agent's own state among a tool's arguments, so all that the model did not give is."""
    given: list[Json] = []
    if tool_run.turn is not None and tool_run.call is not None:
        given = _given_by(run.turns[tool_run.turn - 1].calls[tool_run.call])
    return [[name] for name, value in tool_run.args.items() if value not in given]


def _given_by(call: ToolCall) -> list[Json]:
    return [call.name, call.args, *call.args.values()] if isinstance(call.args, dict) else []


def _results_with_digests(run: Run) -> Iterator[tuple[tuple[Place, str], str]]:
    """A result of format 1 says only "[image]". The request that brought it comes later, and holds the image."""
    waiting: dict[tuple[int, str, str], list[Place]] = {}  # by conversation, call id and text
    for entry in run.entries:
        if isinstance(entry, Result) and "]" in entry.text:
            turn = run.turns[entry.turn - 1]
            call = turn.calls[entry.call]
            waiting.setdefault((turn.conversation, call.id, entry.text), []).append(call.place)
        elif isinstance(entry, Exchange) and waiting and entry.request.is_model_call:
            dialect = DIALECTS[entry.request.api]
            for sent in (result for message in entry.request.added for result in dialect.results(message)):
                bare = without_digests(sent.text)
                if bare != sent.text and (places := waiting.get((entry.conversation, sent.call_id, bare))):
                    yield (places.pop(0), bare), sent.text
