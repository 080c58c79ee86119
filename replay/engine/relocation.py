"""Keeps the path of a workspace's temporary copy out of the run.

The agent works in the copy, and the tape knows the folder that was recorded. Whatever the agent sends has the one path
replaced by the other, and whatever it gets has that undone. So prompts match, the model sees one folder throughout,
and a command with an absolute path stays in the copy.
"""

import json
import re
from collections.abc import Callable, Sequence
from operator import methodcaller
from pathlib import PurePosixPath

from replay.apis import dialect_for
from replay.apis.base import Dialect, Stream
from replay.engine.ports import AnswerHook, ChangedRequest, Connection, Incoming, Serve
from replay.model.entries import Event, Exchange, Fault, Response
from replay.model.run import Run, header_of
from replay.values import Json, Object, dumps

COPY_PREFIX = "replay-fork-"  # of the temporary folder's name
# An agent may also make one word of its folder's path, or give only the last part.
SPELLINGS: tuple[Callable[[str], str], ...] = (
    lambda path: path,
    lambda path: re.sub("[^A-Za-z0-9]", "-", path),
    lambda path: PurePosixPath(path).name,
)


class Relocation:
    """Two names for one folder."""

    def __init__(self, tape: Run, working_folder: str, copy: str) -> None:
        """The copy stands for the recorded workspace, or for `working_folder` where the tape never names that."""
        workspace = header_of(tape).workspace
        recorded = workspace if workspace and _is_named(workspace, tape) else working_folder
        # Below the top of a repository, the two tops stand for each other.
        while not PurePosixPath(copy).name.startswith(COPY_PREFIX) and _end_alike(recorded, copy):
            recorded, copy = str(PurePosixPath(recorded).parent), str(PurePosixPath(copy).parent)
        self._recorded, self._copy = recorded, copy
        # Any other name than ours could be an ordinary word.
        self._spellings = SPELLINGS if PurePosixPath(copy).name.startswith(COPY_PREFIX) else SPELLINGS[:-1]
        self._model_knows_path = _is_named(recorded, tape)
        # The folder itself, and not /usr/app or /app2 for /app. In a call's JSON text it may follow an escape.
        self._whole_path = re.compile(rf"(?:(?<![\w.~-])|(?<=\\[nrt])){re.escape(recorded)}(?![\w-]|\.\w)")
        self._longer_path = re.compile(rf"/[\w.~-]+{re.escape(copy)}")

    def as_recorded(self, value: Json) -> Json:
        """The value itself, if it does not name the copy."""
        if self._spellings is SPELLINGS:
            value = _changed(value, self._copy, lambda text: self._longer_path.sub(self._renamed, text))
        for spell in self._spellings:
            copy, recorded = spell(self._copy), spell(self._recorded)
            value = _changed(value, copy, methodcaller("replace", copy, recorded))
        return value

    def _renamed(self, found: re.Match[str]) -> str:
        """~/.gemini/tmp/NAME ends as the copy's path /tmp/NAME does, yet it holds only the name."""
        return found[0].removesuffix(PurePosixPath(self._copy).name) + PurePosixPath(self._recorded).name

    def in_copy(self, value: Json) -> Json:
        """The value itself, if it does not name the recorded folder."""
        return _changed(value, self._recorded, lambda text: self._whole_path.sub(lambda _: self._copy, text))

    def before(self, serve: Serve) -> Serve:
        async def relocated(incoming: Incoming, connection: Connection) -> None:
            body = self.as_recorded(incoming.body)
            changed = body if body is not incoming.body else None
            self._model_knows_path = self._model_knows_path or _names(body, self._recorded)
            if self._model_knows_path:
                connection = _Relocated(connection, changed, dialect_for(incoming.target), self)
            else:
                connection = ChangedRequest(connection, changed)
            await serve(incoming._replace(body=body), connection)

        return relocated

    def before_hook(self, answer: AnswerHook) -> AnswerHook:
        async def relocated(question: str, content: bytes) -> Object:
            copy, recorded = (json.dumps(path)[1:-1].encode() for path in (self._copy, self._recorded))
            moved: Object = self.in_copy(await answer(question, content.replace(copy, recorded)))
            return moved

        return relocated


class _Relocated(ChangedRequest):
    """A stream is delayed until it is whole, since a path may be cut in two by its events."""

    def __init__(
        self, connection: Connection, body: Object | None, dialect: Dialect | None, relocation: Relocation
    ) -> None:
        super().__init__(connection, body)
        self._dialect, self._relocation = dialect, relocation
        self._events: list[Event] = []

    async def respond(self, response: Response) -> None:
        body = self._relocation.in_copy(response.body) if self._dialect else response.body
        await super().respond(response if body is response.body else response._replace(body=body))

    async def send(self, events: Sequence[Event]) -> None:
        self._events += events
        keep_alive = self._dialect.stream.keep_alive if self._dialect else Stream.keep_alive
        await super().send([keep_alive] if events else [])

    async def end(self, fault: Fault | None) -> None:
        events = self._events
        reply = self._dialect.reply_in(Response(200, events=events)) if self._dialect else None
        if self._dialect and reply is not None and (moved := self._relocation.in_copy(reply)) is not reply:
            events = self._dialect.stream.events(moved)
        await super().send(events)
        await super().end(fault)


def _end_alike(recorded: str, copy: str) -> bool:
    path = PurePosixPath(recorded)
    return path.name == PurePosixPath(copy).name and path.parent != path.parent.parent


def _names(value: Json, path: str) -> bool:
    return dumps(path)[1:-1] in dumps(value)


def _is_named(path: str, tape: Run) -> bool:
    return any(_names([each.request.settings, each.request.added, each.reply], path) for each in tape.all(Exchange))


def _changed(value: Json, path: str, change: Callable[[str], str]) -> Json:
    def walk(item: Json) -> Json:
        if isinstance(item, dict):
            return {change(key): walk(each) for key, each in item.items()}
        if isinstance(item, list):
            return [walk(each) for each in item]
        return change(item) if isinstance(item, str) else item

    if not isinstance(value, dict) or not _names(value, path):
        return value
    changed = walk(value)
    return value if changed == value else changed
