"""Writes requests and replies that no model made: for a log's turns, and for a call with edited arguments."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

from replay.apis import DIALECTS
from replay.apis.base import Dialect
from replay.apis.gemini import CALL, TAKES_UNSIGNED_CALLS, first_call_signed
from replay.apis.text_calls import NOTATIONS, OwnNotation
from replay.model.entries import Exchange
from replay.model.run import Run
from replay.model.turns import Setup, ToolCall, Turn
from replay.values import Json, Object, as_text, dumps, loads_or_text

SCHEMA_FIELDS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
# Frameworks put this before a model's name to choose its provider.
ROUTE = re.compile(r"\A(?:anthropic|openai|gemini|google|google-gla|google_genai|models)[/:]")
VALID_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")

MOST_PLACES = 20  # that are tried, where a text repeats an argument


# Requests and replies for a log that kept only what was said, in the API of the log's model


class ReplyWriter(ABC):
    """Spells a log's text and calls in one API."""

    dialect: Dialect

    def parts(self, model: str, text: str, calls: list[ToolCall]) -> list[Object]:
        return [*([self.dialect.text_part(text)] if text.strip() else []), *map(self.call, calls)]

    def reply(self, turn: Turn, calls: list[ToolCall], settings: Object) -> Object:
        """A log's turn as the reply to a request with these settings. Agents refer to ids, so its are unique."""
        asked_for = as_text(settings.get("model"))
        reply = self.dialect.reply_with(turn.model or asked_for, self.parts(asked_for, turn.text, calls))
        if turn.usage:
            reply = self.dialect.with_usage(reply, turn.usage, turn.reported_cost)
        return reply | ({"id": f"{reply['id']}_{turn.number}"} if "id" in reply else {})

    @abstractmethod
    def call(self, call: ToolCall) -> Object: ...


class Composer(ReplyWriter):
    """Spells a log's settings too, in the API that its model is best known by."""

    models: re.Pattern[str]  # how the names of its provider's models begin

    def settings(self, setup: Setup) -> Object:
        """A request's settings. The options that a log gives are left out, since each framework has its own."""
        settings = {"model": setup.model, **self.dialect.required}
        if setup.tools:
            settings["tools"] = self.tools([_definition(name, tool) for name, tool in setup.tools.items()])
        body = self.dialect.join(settings, [])
        return self.dialect.split(self.dialect.append_system(body, setup.system) if setup.system else body)[0]

    @abstractmethod
    def tools(self, definitions: list[Object]) -> list[Object]:
        """The `tools` of a request, from each one's name, description and parameters."""


class AnthropicComposer(Composer):
    dialect = DIALECTS["anthropic"]
    models = re.compile(r"claude-")

    def tools(self, definitions: list[Object]) -> list[Object]:
        return [_renamed(each, "input_schema") for each in definitions]

    def call(self, call: ToolCall) -> Object:
        return {"type": "tool_use", "id": call.id, "name": call.name, "input": _as_object(call.args)}


class ChatComposer(Composer):
    dialect = DIALECTS["chat"]
    models = re.compile(r"gpt-(?!oss)|o\d\b")

    def tools(self, definitions: list[Object]) -> list[Object]:
        return [{"type": "function", "function": each} for each in definitions]

    def call(self, call: ToolCall) -> Object:
        arguments = call.args if isinstance(call.args, str) else dumps(call.args)
        return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


class GeminiComposer(Composer):
    dialect = DIALECTS["gemini"]
    models = re.compile(r"gemini-")

    def parts(self, model: str, text: str, calls: list[ToolCall]) -> list[Object]:
        parts = super().parts(model, text, calls)
        return parts if TAKES_UNSIGNED_CALLS.search(model) else first_call_signed(parts)

    def tools(self, definitions: list[Object]) -> list[Object]:
        # `parameters` takes only a part of JSON Schema.
        return [{"functionDeclarations": [_renamed(each, "parametersJsonSchema") for each in definitions]}]

    def call(self, call: ToolCall) -> Object:
        return {CALL: {"name": call.name, "args": _as_object(call.args)}}


class ResponsesWriter(ReplyWriter):
    dialect = DIALECTS["responses"]

    def reply(self, turn: Turn, calls: list[ToolCall], settings: Object) -> Object:
        reply, tools = super().reply(turn, calls, settings), self.dialect.setup(settings).tools
        items = []
        for position, item in enumerate(reply["output"]):
            if item["type"] == "function_call" and _fields(tools.get(item["name"])).get("type") == "custom":
                item = {
                    "type": "custom_tool_call",
                    "call_id": item["call_id"],
                    "name": item["name"],
                    "input": item["arguments"],
                }
            prefix = "msg" if item["type"] == "message" else "fc"
            items.append(item | {"id": f"{prefix}_replay_{turn.number}_{position}"})
        return self.dialect.with_parts(reply, items)

    def call(self, call: ToolCall) -> Object:
        return {"type": "function_call", "call_id": call.id, **CHAT.call(call)["function"], "status": "completed"}


class ConverseWriter(ReplyWriter):
    dialect = DIALECTS["converse"]

    def call(self, call: ToolCall) -> Object:
        return {"toolUse": {"toolUseId": call.id, "name": call.name, "input": _as_object(call.args)}}


class OllamaWriter(ReplyWriter):
    dialect = DIALECTS["ollama"]

    def call(self, call: ToolCall) -> Object:
        return {"function": {"name": call.name, "arguments": _as_object(call.args)}}


CHAT = ChatComposer()
COMPOSERS = (AnthropicComposer(), GeminiComposer(), CHAT)
WRITERS = {each.dialect.name: each for each in (*COMPOSERS, ResponsesWriter(), ConverseWriter(), OllamaWriter())}


def calls_with_valid_ids(log: Run) -> list[list[ToolCall]]:
    """Each turn's calls that are not in its text, with ids that a server takes. A log may have none, or repeat them."""
    used: set[str] = set()

    def with_id(call: ToolCall) -> ToolCall:
        if call.id in used or not VALID_ID.fullmatch(call.id):
            call = replace(call, id=f"replay_{call.turn}_{call.position}")
        used.add(call.id)
        return call

    return [[with_id(call) for call in turn.calls if not call.in_text] for turn in log.turns]


def setups_in(log: Run) -> list[Setup]:
    """Each turn's setup. One that has none keeps that of the turn before it, as in an imported cassette."""
    setups, latest = [], dict[int, Setup]()
    any_model = next((turn.model for turn in log.turns if turn.model), "")
    for turn in log.turns:
        setup = latest[turn.conversation] = turn.setup or latest.get(turn.conversation, Setup())
        setups.append(setup._replace(model=setup.model or turn.model or any_model))
    return setups


def composer_for(model: str) -> Composer | None:
    """The composer for the provider whose model this is, if the name tells."""
    return next((each for each in COMPOSERS if each.models.match(model)), None)


def own_name(model: str) -> str:
    """A model's name as its provider knows it, for one such as "anthropic/claude-haiku-4-5"."""
    name = ROUTE.sub("", model)
    return name if composer_for(name) else model


def schema_of(tool: Json) -> Object | None:
    """The parameters in a tool's definition, however that is spelt."""
    given = next((value for name in SCHEMA_FIELDS if (value := _fields(tool).get(name)) is not None), None)
    schema = loads_or_text(given) if isinstance(given, str) else given
    if not isinstance(schema, dict):
        return None
    is_whole = isinstance(schema.get("type"), str) or schema.keys() & {"properties", "$ref", "anyOf", "oneOf", "allOf"}
    # Some frameworks log only the properties.
    return {"type": "object", **_in_lower_case(schema if is_whole else {"properties": schema})}


def _in_lower_case(schema: Json) -> Json:
    """Google's SDK writes types in capitals, which JSON Schema does not know."""
    if not isinstance(schema, dict):
        return schema
    spelt = dict(schema)
    if isinstance(schema.get("type"), str):
        spelt["type"] = schema["type"].lower()
    if isinstance(schema.get("properties"), dict):
        spelt["properties"] = {name: _in_lower_case(each) for name, each in schema["properties"].items()}
    if isinstance(schema.get("anyOf"), list):
        spelt["anyOf"] = [_in_lower_case(each) for each in schema["anyOf"]]
    return spelt | ({"items": _in_lower_case(schema["items"])} if "items" in schema else {})


def _fields(tool: Json) -> Object:
    fields = tool.get("function", tool) if isinstance(tool, dict) else None
    return fields if isinstance(fields, dict) else {}


def _definition(name: str, tool: Json) -> Object:
    description = as_text(_fields(tool).get("description"))
    parameters = schema_of(tool) or {"type": "object", "properties": {}}
    return {"name": name, **({"description": description} if description else {}), "parameters": parameters}


def _renamed(definition: Object, schema_field: str) -> Object:
    return {schema_field if name == "parameters" else name: value for name, value in definition.items()}


def _as_object(args: Json) -> Object:
    return args if isinstance(args, dict) else {} if args is None else {"input": args}


# A recorded reply, as it would have come had the model given a call other arguments


def with_other_args(exchange: Exchange, call: ToolCall, args: Json, pattern: str | None) -> Exchange:
    assert exchange.reply is not None
    dialect, response = DIALECTS[exchange.request.api], exchange.response
    parts = dialect.parts(exchange.reply)
    if call.in_text:
        text = text_with_args("".join(dialect.read_part(part).text for part in parts), call, args, pattern)
        if text is None:
            raise ValueError(f"the text of turn {call.turn} cannot be given these arguments")
        parts = _with_text(dialect, parts, text)
    else:
        at = [at for at, part in enumerate(parts) if dialect.read_part(part).call][call.position]
        parts[at] = dialect.with_args(parts[at], args)
    reply = dialect.with_parts(exchange.reply, parts)
    if response.events is None:
        response = response._replace(body=reply)
    else:
        response = response._replace(events=dialect.stream.events(reply))
    return exchange._replace(response=response, reply=dialect.reply_in(response))


def text_with_args(text: str, call: ToolCall, args: Json, pattern: str | None) -> str | None:
    """A text that reads as the call with these arguments, or None if we find no way to write one."""
    readers = [each.read for each in (*([OwnNotation(pattern)] if pattern else ()), *NOTATIONS)]
    read = next((read for read in readers if read(text) == (call.name, call.args)), None)
    if read is None or not isinstance(args, dict):
        return None
    for new in _replaced(text, call.args, args):
        if read(new) == (call.name, _stripped(args)) or read(new) == (call.name, args):
            return new
    if args.keys() != call.args.keys():
        return None
    reached = dict(call.args)
    for name, value in args.items():
        wanted = [(call.name, reached | {name: each}) for each in _stripped({name: value}).values()]
        wanted.append((call.name, reached | {name: value}))
        changed = next((new for new in _replaced(text, reached[name], value) if read(new) in wanted), None)
        found = None if changed is None else read(changed)
        if changed is None or found is None:
            return None
        text, reached = changed, found[1]
    return text


def _stripped(args: Object) -> Object:
    """Most notations pass over the space around a value, such as the newline that ends a file."""
    return {name: value.strip() if isinstance(value, str) else value for name, value in args.items()}


def _replaced(text: str, old: Json, new: Json) -> Iterator[str]:
    """The text with `new` in each place in turn where it has `old`, as JSON or as plain text."""
    spellings = [(json.dumps(old, ensure_ascii=False), dumps(new)), (json.dumps(old), dumps(new))]
    spellings.append((json.dumps(old, separators=(",", ":")), dumps(new)))
    if isinstance(old, str) and isinstance(new, str) and old:
        spellings.append((old, new.strip()))
    for before, after in spellings:
        for found in list(re.finditer(re.escape(before), text))[-MOST_PLACES:]:
            yield text[: found.start()] + after + text[found.end() :]


def _with_text(dialect: Dialect, parts: list[Object], text: str) -> list[Object]:
    first, *others = (at for at, part in enumerate(parts) if dialect.read_part(part).text)
    named = {"id": parts[first]["id"]} if "id" in parts[first] else {}
    parts[first] = parts[first] | dialect.text_part(text) | named
    return [part for at, part in enumerate(parts) if at not in others]
