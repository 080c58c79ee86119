"""HTTP as values: bodies, addresses, the framing of streams, and the credentials in them."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from replay.apis.bedrock_frames import Frames
from replay.apis.framing import Framing, JsonLines, ServerSentEvents
from replay.model.entries import Event, Response
from replay.model.patterns import lazy_regex
from replay.values import REDACTED, Json, Object, dumps, loads_or_text, utf8

FRAMINGS = (ServerSentEvents(), Frames(), JsonLines())

CREDENTIAL_HEADER = lazy_regex(
    r"authorization|api[-_]?key|token$|secret|password|cookie|-auth$"
    r"|(?<!idempotency)(?<!cache)(?<!websocket)(?<!partition)(?<!routing)-key$",
    re.IGNORECASE,
)
# A bare `key` or `token` in a body, and `page_token` anywhere, are mostly no credentials.
CREDENTIAL_NAMES = (
    r"[\w-]{0,40}(?:(?:api|access|secret|private|subscription)[-_]?key|secret|password|passwd|passphrase"
    r"|(?:access|auth|authorization|api|bearer|refresh|session|security)[-_]?token)|authorization"
)
PARAMETER_NAMES = rf"{CREDENTIAL_NAMES}|key|token|auth|sig|(?:x-\w+-)?signature"
CREDENTIAL_FIELD = lazy_regex(CREDENTIAL_NAMES, re.IGNORECASE)
CREDENTIAL_PARAMETER = lazy_regex(PARAMETER_NAMES, re.IGNORECASE)


# Bodies and addresses


def framing_of(headers: Iterable[tuple[str, str]]) -> Framing | None:
    """How a response with these headers is cut into events, or None if it is no stream."""
    content_type = ",".join(value.lower() for name, value in headers if name == "content-type")
    return next((each for each in FRAMINGS if each.content_type in content_type), None)


def stream_bytes(headers: Iterable[tuple[str, str]], events: Iterable[Event]) -> bytes:
    """Events as they go on the wire, in a response with these headers."""
    return b"".join(map((framing_of(headers) or ServerSentEvents()).encode, events))


def fingerprint(content: bytes, content_type: str = "") -> Json:
    """What stands for a request body that is no JSON, such as an upload. A form's boundary is random."""
    if boundary := re.search(r'boundary="?([^";]+)', content_type):
        content = content.replace(boundary[1].encode(), b"")
    return {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()} if content else None


def response_body(content: bytes) -> Object | str | bytes:
    try:
        text = content.decode()
    except UnicodeDecodeError:
        return content
    value = loads_or_text(text)
    return value if isinstance(value, dict) else text


def body_bytes(response: Response) -> bytes:
    if response.events is not None:
        return stream_bytes(response.headers, response.events)
    if isinstance(response.body, bytes):
        return response.body
    return utf8(dumps(response.body) if isinstance(response.body, dict) else response.body or "")


def target_of(method: str, path: str, query: str) -> str:
    """What a request is for, spelt alike by every SDK. `path` is what follows the base URL."""
    asked = "&".join(pair for pair in query.split("&") if pair and pair != "beta=true")
    return without_credentials(f"{method.upper()} /v1{path.removeprefix('/v1')}" + (f"?{asked}" if asked else ""))


# Credentials, found by their names in headers, in a URL and in a body


def credentials_in(headers: Iterable[tuple[str, str]]) -> list[str]:
    return [value for name, value in headers if CREDENTIAL_HEADER.search(name)]


def without_credentials(url: str) -> str:
    """A URL that is the same whichever key its query holds."""
    path, mark, query = url.partition("?")
    pairs = [f"{pair.partition('=')[0]}={REDACTED}" if _credential_in(pair) else pair for pair in query.split("&")]
    return path + mark + "&".join(pairs)


def credential_parameters(url: str) -> list[str]:
    return [unquote(value) for pair in url.partition("?")[2].split("&") if (value := _credential_in(pair))]


def _credential_in(pair: str) -> str:
    name, _, value = pair.partition("=")
    return value if CREDENTIAL_PARAMETER.fullmatch(unquote(name)) else ""


def credential_fields(body: Json) -> Iterator[str]:
    """The values of fields named like credentials, wherever they stand in a body: a batch holds whole requests."""
    if isinstance(body, list):
        for item in body:
            yield from credential_fields(item)
    if not isinstance(body, dict):
        return
    for name, value in body.items():
        if CREDENTIAL_FIELD.fullmatch(name):
            # OpenAI gives a session's secret as {"value": ..., "expires_at": ...}.
            credential = value.get("value") if isinstance(value, dict) else value
            if isinstance(credential, str):
                yield credential
        if name.endswith("headers") and isinstance(value, dict):
            yield from credentials_in(header for header in value.items() if isinstance(header[1], str))
        yield from credential_fields(value)
