"""Steps that are logged as an input and an output, whatever their kind, as Langfuse and LangSmith do."""

import re
from dataclasses import replace
from typing import NamedTuple

from replay.importers.traces.fields import object_in, parsed
from replay.importers.traces.messages.chat_form import result_text
from replay.importers.traces.messages.langchain_objects import is_langchain_message
from replay.importers.traces.messages.payloads import first_tools_in, messages_in, replies_in
from replay.importers.traces.spans import Span
from replay.values import Json

MESSAGES_AS_JSON = re.compile(r'\s*[\[{].{0,500}?"(role|messages|choices|contents|generations|object)"\s*:', re.DOTALL)
# What a tool's name may follow in the name of its span.
TOOL_PREFIX = re.compile(r"^(execute_tool|running tool|tool|function)\s*[.: ]\s*", re.IGNORECASE)
MCP_FIELDS = {"content", "isError", "is_error", "structuredContent", "_meta", "meta"}


class LoggedStep(NamedTuple):
    span: Span
    input: Json
    output: Json


def is_cut_short(payload: Json) -> bool:
    """Servers and spreadsheets cut long text, and what is left of the messages is then no JSON."""
    return isinstance(payload, str) and bool(MESSAGES_AS_JSON.match(payload)) and isinstance(parsed(payload), str)


def as_model_call(span: Span, given: Json, got: Json, *settings: Json) -> Span:
    """`settings` are further places where the tools may be defined."""
    given, got = (None if is_cut_short(payload) else payload for payload in (given, got))
    # A reply names tools only where it is a whole response that repeats its request.
    places = (given, {"tools": object_in(got).get("tools")}, *settings)
    return replace(span, output=replies_in(got), tools=first_tools_in(places), input=messages_in(given))


def tool_name_of(span: Span) -> str:
    return TOOL_PREFIX.sub("", span.tool_name or span.name)


def as_tool_run(span: Span, given: Json, got: Json) -> Span:
    span = replace(span, kind="tool", tool_name=tool_name_of(span), arguments=_arguments(given))
    fields = object_in(got)
    if is_langchain_message(fields) and (told := messages_in(fields)):
        span = replace(span, call_id=told[0].get("tool_call_id") or span.call_id)
        result, failed = told[0]["content"], told[0].get("is_error")
    elif isinstance(fields.get("content"), list) and fields.keys() <= MCP_FIELDS:
        result, failed = result_text(fields["content"]), fields.get("isError") or fields.get("is_error")
    else:
        result, failed = None if got is None else result_text(got), False
    return replace(span, result=result, error=(span.error or "") if failed else span.error)


def _arguments(given: Json) -> Json:
    """Tracers wrap them as those of a Python call, or under `input`."""
    arguments = parsed(given)
    if isinstance(arguments, dict) and arguments.keys() in ({"input"}, {"args", "kwargs"}):
        return object_in(arguments.get("kwargs", arguments.get("input"))) or arguments
    return arguments
