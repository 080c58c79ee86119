"""The model APIs: how each spells requests, replies and streams, and which providers serve it."""

from replay.apis.anthropic import Anthropic
from replay.apis.base import Dialect
from replay.apis.gemini import Gemini
from replay.apis.openai_chat import Chat
from replay.apis.openai_responses import Responses

DIALECTS: dict[str, Dialect] = {dialect.name: dialect for dialect in (Anthropic(), Chat(), Responses(), Gemini())}


def dialect_for(target: str) -> Dialect | None:
    """The dialect of a model call such as "POST /v1/messages", or None for any other endpoint."""
    path = _posted_path(target)
    return next((each for each in DIALECTS.values() if each.endpoint_in(path)), None)


def history_reader_for(target: str) -> Dialect | None:
    """The dialect of an endpoint that takes a history and gives no turn, as to count its tokens."""
    path = _posted_path(target)
    return next((each for each in DIALECTS.values() if path.endswith(each.history_endpoints)), None)


def _posted_path(target: str) -> str:
    method, _, url = target.partition(" ")
    return url.partition("?")[0].rstrip("/") if method == "POST" else ""
