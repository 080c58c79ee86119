"""What a recording is made of. The engine emits these entries, and a cassette holds one on each line."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from replay.model.file_versions import Stored, content_of
from replay.values import Json, Object

# Why an exchange has no whole answer. The last two never reached the model.
Fault = Literal["timeout", "hangup", "broken", "unreachable", "stopped", "after-stop"]
OTHER_API = "other"  # the `api` of a request that no dialect reads
CUT_REPLY = "output limit"  # the `asked_by` of a reply that ended at an output limit of ours
UNNAMED_PROGRAMS = "unnamed-programs"  # stands for those that the system only counted
EditKind = Literal["result", "args", "say"]
EDIT_OPTIONS: dict[EditKind, str] = {"result": "--set-result", "args": "--set-args", "say": "--say"}
# In base64, a file still fits on a line, and a workspace in a cassette that is read from gzip.
MAX_WORKSPACE_FILE_BYTES = 64 * 2**20
MAX_WORKSPACE_BYTES = 256 * 2**20


class Request:
    """A normalised request, stored as what it adds to an earlier one, so a run takes memory in step with its length.

    A piece is a new message, or a range of the messages of `base`. Ranges ascend and do not overlap.
    """

    __slots__ = ("api", "base", "length", "pieces", "settings", "target")

    def __init__(
        self, api: str, target: str, settings: Object, base: "Request | None", pieces: Sequence[Object | range]
    ) -> None:
        self.api = api
        self.target = target  # as in "POST /v1/messages"
        self.settings = settings
        self.base = base
        self.pieces = tuple(pieces)
        self.length: int = sum(len(piece) if isinstance(piece, range) else 1 for piece in pieces)

    @property
    def is_model_call(self) -> bool:
        return self.api != OTHER_API

    @property
    def added(self) -> list[Object]:
        return [piece for piece in self.pieces if not isinstance(piece, range)]

    def messages(self) -> list[Object]:
        chain = [self]
        while chain[-1].base is not None:
            chain.append(chain[-1].base)
        messages: list[Object] = []
        for request in reversed(chain):
            messages = _apply(request.pieces, messages)
        return messages

    def messages_after(self, earlier: list[Object]) -> list[Object]:
        """The request's messages, given those of `base`. It is quicker than `messages`."""
        return _apply(self.pieces, list(earlier))


def _apply(pieces: Sequence[Object | range], earlier: list[Object]) -> list[Object]:
    # Most requests only append. Reusing the list then keeps a long chain linear.
    if pieces and pieces[0] == range(len(earlier)):
        messages, pieces = earlier, pieces[1:]
    else:
        messages = []
    for piece in pieces:
        if isinstance(piece, range):
            messages += earlier[piece.start : piece.stop]
        else:
            messages.append(piece)
    return messages


class Event(NamedTuple):
    """An event of a stream. `raw` is how it arrived, if it arrived in this process. A comment has no data."""

    name: str | None
    data: Json
    raw: bytes | None = None


class Response(NamedTuple):
    """What came back. `body` is a JSON object, or else text or bytes. With no status, nothing came back."""

    status: int | None = None
    headers: Sequence[tuple[str, str]] = ()
    body: Object | str | bytes | None = None
    events: Sequence[Event] | None = None
    fault: Fault | None = None


class Bound(NamedTuple):
    """The most tokens that a model call can use, worked out before it is made."""

    model: str
    input: int
    output: int


class SpendEstimate(NamedTuple):
    """What spending caps knew when a call was about to be made."""

    bound: Bound
    settled: int  # turns answered by then
    in_flight: tuple[Bound, ...] = ()


class Header(NamedTuple):
    """A cassette's first line: where the run came from, and the options by which it is read."""

    created: str = ""
    upstreams: dict[str, str] | None = None
    parent: str | None = None
    imported_from: str | None = None
    solved: bool | None = None
    error_pattern: str | None = None  # as given to record
    text_calls: str | None = None  # and the pattern that finds a call in the model's text
    workspace: str | None = None  # where the recorded folder was
    task: str | None = None  # of an imported run
    parent_path: str | None = None  # the way to the parent from this file's folder. It is compared, and never opened
    guards: tuple[str, ...] = ()  # as the user named them
    # The address and key variables that the agent had, each with any path of the API that its address ended in.
    variables: dict[str, str] | None = None
    from_log: bool = False  # it began as the play of a log, in which the agent's programs cannot be noticed
    advice: str = ""  # the last line of a divergence from this recording. Set on reading, and never written


class ForkPoint(NamedTuple):
    """The first live turn of a fork."""

    turn: int


class Edit(NamedTuple):
    """What a user changed in a fork: a call's result or its arguments, or what is said before a turn."""

    turn: int
    change: EditKind
    call: int | None = None  # its position in the turn, from 0
    text: str = ""  # the result, or what is said
    args: Json = None
    was: str | None = None  # the result that the agent gave, or the recorded arguments as JSON
    behind: bool = False  # recorded turns follow it that the model made without it
    late: bool = False  # its turn was written before it was made, and so has the old arguments

    @property
    def first_live(self) -> int:
        """The first turn that the model can make after seeing the edit."""
        return self.turn if self.change == "say" else self.turn + 1

    @property
    def place(self) -> str:
        """The edit's turn and call as a user writes them, as in "3.1"."""
        return str(self.turn) if self.call is None else f"{self.turn}.{self.call + 1}"

    @property
    def option(self) -> str:
        return f"{EDIT_OPTIONS[self.change]} {self.place}"


class Skip(NamedTuple):
    """The agent never saw the turns before this one. `request` is its own first request, which that turn answered."""

    turn: int
    request: Request


class Exchange(NamedTuple):
    """One HTTP request and its response. It is a turn when it has a `reply`."""

    request: Request
    response: Response
    conversation: int = 0  # 0 for endpoints that are no model calls
    turn: int | None = None
    reply: Object | None = None
    sent: Request | None = None  # what the model got, where that is not the agent's request
    seconds: float | None = None
    outlook: SpendEstimate | None = None
    retry: bool = False  # the SDK made this attempt by itself
    continues: bool = False  # the proxy made this call, to follow a turn that it hid from the agent
    asked_by: str | None = None  # the guard that wanted this summary, or CUT_REPLY. Either is kept from the agent
    inside: int | None = None  # the tool run that made this call
    betas: str | None = None
    path: str | None = None  # what the agent put after the base URL, where the provider's `path_of` gives another
    provider: str | None = None  # where it is not the dialect's usual one
    server: str | None = None  # the base URL that the call went to


class Result(NamedTuple):
    """A tool's result, as the model got it."""

    turn: int
    call: int
    text: str
    error: bool = False
    refused: bool = False


class Hook(NamedTuple):
    """A function that was wrapped. `name` is as the user gave it, or None for the decorator.

    A tool that was held at its `framework`'s dispatch point has one too. Only formats 1 and 2 have a `digest`, which
    is of the whole `file`.
    """

    function: str
    file: str
    digest: str = ""
    name: str | None = None
    framework: str | None = None


# For each of the project's files that a tool ran: its name, what ran there, and a digest. The tool's own file is first.
Code = tuple[tuple[str, str, str], ...]


class ToolRun(NamedTuple):
    """One run of a hooked function. `outcome` says that it "raised", has its "value", or is "unrecordable".

    `context` has the path to each part of `args` that is not compared: an object, or a value that the function changes.
    """

    number: int
    function: str
    args: Object
    outcome: Object
    seconds: float
    turn: int | None = None
    call: int | None = None
    context: Sequence[Sequence[str | int]] = ()
    left: Sequence[tuple[str, str]] | None = None  # each file or variable that it changed, and how, if that was seen
    code: Code = ()


class Programs(NamedTuple):
    """The programs that the agent started after this turn, outside any hooked function and with no call to run."""

    turn: int
    names: Sequence[str]


class File(NamedTuple):
    """One version of a file in the workspace."""

    stored: Stored
    executable: bool = False

    @property
    def content(self) -> bytes:
        return content_of(self.stored)

    @property
    def size(self) -> int:
        return len(self.stored)


class GitState(NamedTuple):
    """The state of the workspace's repository. It names git's objects, and holds none."""

    commit: str | None = None  # None before the first one
    branch: str | None = None  # None if HEAD is detached
    folder: str = ""  # the workspace's path from the top of the repository
    staged: Mapping[str, str | None] = {}  # where the index differs from the commit: a mode and an id, or None if gone
    refs: Mapping[str, tuple[str | None, str | None]] = {}  # each branch or tag that has just moved, from and to
    stashes: Sequence[str] = ()  # those that the run has made and not dropped, oldest first


class Snapshot(NamedTuple):
    """How the workspace had changed when a turn's tools were done. None is a deleted file; turn 0 is the start."""

    turn: int
    files: dict[str, File | None]
    gap: str | None = None  # why the files of this turn could not be kept
    folders: Mapping[str, bool] = {}  # True if it was made, and False if it was removed
    more: bool = False  # the next snapshot holds more of the same changes
    git: GitState | None = None  # if it has changed
    ignored: Sequence[str] = ()  # the folders that the turn made and git ignores, without what they hold

    @property
    def missing(self) -> str | None:
        """Why the files are not as the turn left them, if no snapshot follows."""
        return "the recording ends before all of them were written" if self.more else self.gap


class Transcript(NamedTuple):
    """The whole message list of an imported run, with the request settings that came with it."""

    request: Request


class Ending(NamedTuple):
    """How a run ended. A recording without one was interrupted."""

    outcome: str
    command_status: int | None = None
    seconds: float | None = None
    paused: Sequence[int] = ()  # the turns whose calls a pause still kept from the agent
    watched: bool = False  # programs would have been noticed, so a run with no `Programs` started none
