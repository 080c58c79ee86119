"""The fields of each kind of line in a cassette, with their types. docs/cassette.md says what they mean.

A cassette may come from a stranger, so every line is checked against its schema. A field that is not listed is ignored.
"""

from typing import Annotated, Literal, TypeVar

from msgspec import Meta, Struct, ValidationError, convert, field

from replay.model.entries import EditKind, Fault
from replay.model.run import Kind, Moment
from replay.values import Json, Object

LARGEST = 10**15
Whole = Annotated[int, Meta(gt=-LARGEST, lt=LARGEST)]
Count = Annotated[int, Meta(ge=0, lt=LARGEST)]
Number = Whole | Annotated[float, Meta(gt=-LARGEST, lt=LARGEST)]  # which leaves out NaN and infinity
Limit = Annotated[float, Meta(ge=0, lt=LARGEST)]  # an agent may write its output limit as 100.0
Bound = tuple[str, Limit, Limit]  # a model, and the most tokens in and out
S = TypeVar("S", bound=Struct)


def checked(record: Object, schema: type[S], inside: str = "") -> S:
    """The record's fields, or a ValueError that names the wrong one. A null counts as a field that is left out."""
    try:
        return convert({name: value for name, value in record.items() if value is not None}, schema)
    except ValidationError as error:
        cause, _, path = str(error).partition(" - at `$")
        name, cause = (inside + path.rstrip("`")).lstrip("."), cause[0].lower() + cause[1:].replace("`", "'")
        missing = cause.removeprefix("object missing required field ")
        if missing != cause:
            raise ValueError(f"the field {missing} is missing" + (f" from {name!r}" if name else "")) from None
        raise ValueError(f"the field {name!r} is wrong: {cause:.100}") from None


# What every line has, and the line that says how to read the others


class AnyLine(Struct):
    line: Whole
    kind: str


class Version(Struct):
    format: Whole = 0


class HeaderLine(Struct):
    created: str = ""
    upstreams: dict[str, str] | None = None
    parent: str | None = None
    imported_from: str | None = None
    solved: bool | None = None
    error_pattern: str | None = None
    text_calls: str | None = None
    workspace: str | None = None
    task: str | None = None
    parent_path: str | None = None
    from_log: bool = False
    guards: tuple[str, ...] = ()
    variables: dict[str, str] | None = None


class EndingLine(Struct):
    outcome: str
    command_status: Whole | None = None
    seconds: Number | None = None
    paused: tuple[Whole, ...] = ()
    watched: bool = False


# Model calls. In place of a request, a line may have a reference to an earlier one.


class StoredRequest(Struct):
    messages: list[Object | tuple[Count, Count] | Literal["reply"]]
    base: str | None = None
    like: str | None = None
    api: str | None = None
    target: str | None = None
    set: Object = {}
    unset: tuple[str, ...] = ()


class StoredResponse(Struct):
    status: Annotated[int, Meta(ge=200, lt=600)] | None = None
    fault: Fault | None = None
    headers: dict[str, str] = {}
    events: list[tuple[str | None, Json]] | None = None
    body: Object | str | None = None
    base64: str | None = None


class StoredEstimate(Struct, array_like=True):
    bound: Bound
    settled: Count
    in_flight: tuple[Bound, ...] = ()


class CallLine(Struct):
    request: StoredRequest | str
    response: StoredResponse
    conversation: Whole = 0
    turn: Whole | None = None
    sent: StoredRequest | str | None = None
    seconds: Number | None = None
    outlook: StoredEstimate | None = None
    retry: bool = False
    continues: bool = False
    asked_by: str | None = None
    inside: Whole | None = None
    betas: str | None = None
    path: str | None = None
    provider: str | None = None
    server: str | None = None


class ResultLine(Struct):
    turn: Whole
    call: Whole
    text: str
    error: bool = False
    refused: bool = False


class ActionLine(Struct):
    turn: Whole
    guard: str
    action: Kind
    message: str
    conversation: Whole
    moment: Moment
    call: Whole | None = None
    edits: tuple[tuple[Whole, Whole, str | None], ...] = ()
    summary: str | None = None


# Forks


class ForkLine(Struct):
    turn: Whole


class EditLine(Struct):
    turn: Whole
    change: EditKind
    call: Whole | None = None
    text: str = ""
    args: Object | str | None = None
    was: str | None = None
    behind: bool = False
    late: bool = False


class SkipLine(Struct):
    turn: Whole
    request: StoredRequest | str


# Hooked tools


class HookLine(Struct):
    function: str
    file: str
    digest: str = ""
    name: str | None = None
    framework: str | None = None


class ToolLine(Struct):
    number: Whole
    function: str
    args: Object
    outcome: Object  # a StoredOutcome, which goes to the agent's process with all its fields
    seconds: Number
    turn: Whole | None = None
    call: Whole | None = None
    context: list[list[str | Whole]] = []
    left: list[tuple[str, str]] | None = None
    code: tuple[tuple[str, str, str], ...] = ()


class ProgramsLine(Struct):
    turn: Whole
    names: tuple[str, ...]


class StoredError(Struct):
    type: str
    text: str


class StoredShape(Struct):
    kind: str
    at: list[Whole]


class StoredOutcome(Struct):
    raised: StoredError | None = None
    as_text: tuple[str, ...] = ()
    shapes: tuple[StoredShape, ...] = ()


# Workspaces


class StoredFile(Struct):
    text: str | None = None
    base64: str | None = None
    delta: str | None = None
    executable: bool = False


class StoredFiles(Struct):
    files: dict[str, StoredFile | None]


class StoredGitState(Struct):
    commit: str | None = None
    branch: str | None = None
    folder: str = ""
    staged: dict[str, str | None] = {}
    refs: dict[str, tuple[str | None, str | None]] = {}
    stashes: tuple[str, ...] = ()


class SnapshotLine(Struct):
    turn: Whole
    files: Object  # StoredFiles in the file. They are unpacked before the line is decoded
    gap: str | None = None
    folders: dict[str, bool] = {}
    more: bool = False
    git: StoredGitState | None = None
    ignored: tuple[str, ...] = ()


# Runs that were imported from a log


class TranscriptLine(Struct):
    request: StoredRequest | str


class StoredServerCall(Struct):
    name: str
    args: Json


class StoredCall(StoredServerCall):
    id: str


class StoredUsage(Struct):
    input_tokens: Count
    output_tokens: Count
    cache_read: Count
    cache_write: Count
    cache_write_1h: Count


class StoredSetup(Struct):
    model: str
    system: str
    tools: Object
    options: Object


class StoredExtras(Struct):
    advisors: tuple[tuple[str, tuple[Count, Count, Count, Count, Count]], ...] = ()
    units: dict[str, Count] = {}
    terms: dict[str, str] = {}
    unmetered: tuple[str, ...] = ()


class StoredAside(Struct):
    role: Literal["user", "system", "added"]
    text: str
    closing: bool = False


class TurnLine(Struct):
    turn: Whole
    conversation: Whole
    text: str = ""
    calls: tuple[StoredCall, ...] = ()
    prompt: str | None = None
    usage: StoredUsage | None = None
    model: str = ""
    seconds: Number | None = None
    cost: Number | None = None
    thinking: str = ""
    server_calls: tuple[StoredServerCall, ...] = ()
    setup: StoredSetup | None = None
    extras: StoredExtras = field(default_factory=StoredExtras)
    asides: tuple[StoredAside, ...] = ()
    images: dict[str, str] = {}
