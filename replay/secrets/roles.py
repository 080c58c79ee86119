"""Walks the texts of a line or of an API's JSON, and says of each whether it is content or structure."""

import base64
from collections.abc import Callable, Mapping
from enum import IntEnum, auto

from replay.apis.http import CREDENTIAL_FIELD
from replay.model.entries import File
from replay.model.file_versions import Versions
from replay.values import MAX_DEPTH, TOO_DEEP, Json, Object, TooDeepError

LINE_DEPTH = MAX_DEPTH + 10  # a line wraps what it holds in a few levels of its own


class Role(IntEnum):
    """What a text is to the object that holds it. A role is looked up for each text, and an int hashes quickest."""

    TEXT = auto()
    JSON_TEXT = auto()  # a call's arguments, where an API sends them as a string
    CREDENTIAL = auto()  # the value of a field such as `api_key`
    LABEL = auto()  # a name that the agent or a tool chose: a key in a tool's data, or a file's path
    NAME = auto()  # a word of an API or of our format: a field, a type, a role, an id, a model
    OPAQUE = auto()  # base64, a signature or encrypted reasoning


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


OUR_NAMES = _words(
    "kind created upstreams parent imported_from action moment guard asked_by betas outlook function file digest name "
    "outcome model fault headers unset extras provider error_pattern text_calls framework change parent_path"
)
REFERENCES = _words("api base like")
API_NAMES = _words(
    "type role object status model name id call_id item_id tool_use_id tool_call_id file_id previous_response_id "
    "previous_message_id conversation stop_reason finish_reason reason service_tier tool_choice media_type format "
    "detail effort reasoning_effort verbosity truncation include required phase execution provider sha256 module "
    "modelVersion responseId finishReason blockReason mimeType mime_type modality serviceTier tool_name done_reason "
    "toolUseId stopReason"
)
API_OPAQUE = _words(
    "signature thought_signature encrypted_content encrypted_index encrypted_stdout b64_json "
    "partial_image_b64 file_data thoughtSignature bytes redactedContent continuationToken resumes"
)
# The types of the objects whose `data` or `result` is a payload.
PAYLOAD_TYPES = ("base64", "redacted_thinking", "reasoning.encrypted", "image", "audio", "image_generation_call")
PAYLOAD_SIGNS = _words("format mimeType mime_type")  # or the fields that such an object has
# Objects in these fields belong to the agent, so a `type` or a `name` in them is content.
API_DATA = _words("input args arguments metadata headers env variables json requestMetadata")


class Walk:
    """Makes a copy in which `change` has been applied to each text."""

    def __init__(
        self,
        change: Callable[[str, Role], str],
        in_files_with: str = "",
        notice: Callable[[Mapping[str, Json]], None] = lambda fields: None,
    ) -> None:
        """A workspace's file that does not hold `in_files_with` is left as it is, which saves decoding it.

        `notice` sees each object before its texts are changed.
        """
        self._change, self._notice = change, notice
        self._sign, self._changed_files = in_files_with.encode(), Versions()
        self._changed: dict[Role, dict[str, str]] = {role: {} for role in Role}

    def line(self, record: Object) -> Object:
        return {field: self._line_field(field, value) for field, value in record.items()}

    def api(self, value: Json, role: Role = Role.TEXT, depth: int = 0) -> Json:
        if isinstance(value, str):
            return self._text(value, role)
        if depth > LINE_DEPTH:
            raise TooDeepError(TOO_DEEP)
        if isinstance(value, list | tuple):
            return [self.api(item, role, depth + 1) for item in value]
        if not isinstance(value, dict):
            return value
        self._notice(value)
        copy = {}
        for field, item in value.items():
            changed: Json
            if item is None or isinstance(item, int):
                changed = item
            # A `response` beside a name is what a tool gave, in Gemini's API.
            elif isinstance(item, dict) and (field in API_DATA or (field == "response" and "name" in value)):
                changed = self._data(item, depth=depth + 1)
            else:
                changed = self.api(item, _role_of(field, item, value), depth + 1)
            copy[self._text(field, Role.NAME)] = changed
        return copy

    def _data(self, value: Json, role: Role = Role.TEXT, keys: Role = Role.LABEL, depth: int = 0) -> Json:
        if isinstance(value, str):
            return self._text(value, role)
        if depth > LINE_DEPTH:
            raise TooDeepError(TOO_DEEP)
        if isinstance(value, dict):
            self._notice(value)
            return {self._text(key, keys): self._data(item, role, keys, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._data(item, role, keys, depth + 1) for item in value]
        return value

    def _text(self, text: str, role: Role) -> str:
        known = self._changed[role]
        if text not in known:
            known[text] = self._change(text, role)
        return known[text]

    def _line_field(self, field: str, value: Json) -> Json:
        match field, value:
            case (("request" | "sent" | "response"), dict()):
                return self.line(value)
            case (("request" | "sent"), _):
                return value
            case "messages", list():
                return [self.api(piece) if isinstance(piece, dict) else piece for piece in value]
            case "events", list():
                return [
                    [self.api(name, Role.NAME), data if data == "[DONE]" else self.api(data)] for name, data in value
                ]
            case (("target" | "path"), str()):
                path, mark, query = value.partition("?")
                return self._text(path, Role.NAME) + mark + self._text(query, Role.LABEL)
            case "files", dict():
                return {self._text(path, Role.LABEL): file and self._file(path, file) for path, file in value.items()}
            case "folders", dict():
                return {self._text(path, Role.LABEL): made for path, made in value.items()}
            case "base64", str():
                return base64.b64encode(changed_bytes(base64.b64decode(value), self._content)).decode()
            case "outcome", dict():
                return {key: self._data(item) if key == "value" else self.api(item) for key, item in value.items()}
            case "args", _:
                return self._data(value)
            case (("context" | "git" | "ignored"), _):
                return self._data(value, Role.LABEL)
        if field in REFERENCES:
            return value
        return self._data(value, Role.NAME, Role.NAME) if field in OUR_NAMES else self.api(value)

    def _file(self, path: str, file: File) -> File:
        content = file.content
        changed = changed_bytes(content, self._content) if self._sign in content else content
        return file if changed == content else file._replace(stored=self._changed_files.add(path, changed))

    def _content(self, text: str) -> str:
        return self._change(text, Role.TEXT)


def role_of_loose(text: str) -> Role:
    """For a text whose field is not known. One word may be a path or a name, which `postgres` must not spoil."""
    return Role.TEXT if " " in text or "\n" in text else Role.LABEL


def changed_bytes(content: bytes, change: Callable[[str], str]) -> bytes:
    return change(content.decode("utf-8", "surrogateescape")).encode("utf-8", "surrogateescape")


def _role_of(field: str, value: Json, holder: Object) -> Role:
    """The role of the text, or of the list of texts, in a field of an API's object."""
    if field in API_NAMES and not (isinstance(value, str) and (" " in value or "=" in value)):
        return Role.NAME
    if field == "images" and "role" in holder:  # Ollama's are bare base64
        return Role.OPAQUE
    if not isinstance(value, str):
        return Role.TEXT
    if field in API_OPAQUE or (
        field in ("data", "result") and (holder.get("type") in PAYLOAD_TYPES or holder.keys() & PAYLOAD_SIGNS)
    ):
        return Role.TEXT if " " in value else Role.OPAQUE
    if value.startswith("data:") and ";base64," in value[:200] and " " not in value and "\n" not in value:
        return Role.OPAQUE
    if field == "input" and len(holder) == 1:  # a piece of a call in Converse's stream
        return Role.JSON_TEXT
    if field in ("arguments", "partial_json") or (field == "delta" and "arguments" in str(holder.get("type"))):
        return Role.JSON_TEXT
    return Role.CREDENTIAL if CREDENTIAL_FIELD.fullmatch(field) else Role.TEXT
