"""Guards as a Claude Code hook: makes turns of its events, and keeps the guards' state between them."""

import io
import os
import pickle
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Any
from zlib import crc32

from replay.errors import GuardError, InputError
from replay.files import lock, state_folder, written_whole
from replay.guards.base import Guard, NextTurn
from replay.guards.fingerprints import fingerprint
from replay.guards.session import GuardSession
from replay.guards.spec import Spec, specs_for, with_full_path
from replay.integrations.claude_code_events import (
    BATCH,
    BEFORE,
    END,
    EVENTS,
    FROM_TIMER,
    FROM_USER,
    PROMPT,
    TOOL_EVENTS,
    HookEvent,
    ToolUse,
    answer_to,
)
from replay.model.entries import Result
from replay.model.run import Action
from replay.model.turns import Place, ToolCall, Turn
from replay.values import REDACTED, Object, dumps, utf8

CONVERSATION = 1  # each agent has a session of its own
CALLS_KEPT = 500
UNSEEN = ("a reply that the hook was not shown",)  # so that no guard takes it for an empty one
TIMEOUT_SECONDS = 10
KEPT_SECONDS = 7 * 24 * 3600
CHECK_BYTES = 4
PLACEHOLDER_START = REDACTED.removesuffix("]")


def settings_for(guards: Sequence[str]) -> Object:
    """The block for settings.json. Its command depends on neither the agent's folder nor its PATH."""
    usable_specs(guards)  # first as they were typed, so that an error names them so
    options = [word for spec in usable_specs(list(map(with_full_path, guards))) for word in ("--guard", spec.label)]
    command = shlex.join([sys.executable, "-P", "-m", "replay", "guard-hook", *options])
    run = {"hooks": [{"type": "command", "command": command, "timeout": TIMEOUT_SECONDS}]}
    return {"hooks": {event: [{"matcher": "*", **run} if event in TOOL_EVENTS else run] for event in EVENTS}}


def usable_specs(guards: Sequence[str]) -> list[Spec]:
    """Read the guards, and refuse any that would silently go wrong for want of what a hook is not shown."""
    specs = specs_for(guards)
    for spec in specs:
        if spec.withholds:
            reason = "a hook cannot change the tools that the model is offered. Drop withhold=true"
            raise GuardError(f"guard {spec.label!r} cannot run in Claude Code: {reason}")
        kind = type(spec.make())
        if kind.calls_suffice or (kind.before_turn is Guard.before_turn and kind.after_turn is Guard.after_turn):
            continue
        from replay.guards.curate import Curator

        if spec.is_cap:
            reason = "it needs token counts, and a hook gets none"
        elif issubclass(kind, Curator):
            reason = "it needs curation, and a hook cannot change the history"
        else:
            reason = "it needs the model's replies, and a hook gets only prompts, calls and results"
            if not kind.__module__.startswith("replay."):
                reason += ". If its before_turn and after_turn need no more, set calls_suffice = True in the class"
        raise GuardError(f"guard {spec.label!r} cannot run in Claude Code: {reason}")
    return specs


def handle(event: HookEvent, specs: Sequence[Spec]) -> Object:
    """The answer to one event."""
    folder = _folder_of(event.session)
    if event.name == END:
        _remove(folder)
    if event.name == END or event.name not in EVENTS:
        return {}
    path = folder / _file_name(event.agent, *(spec.label for spec in specs))
    with _locked(folder):
        try:
            return answer_to(event.name, _advance(path, event, specs))
        except Exception:
            path.unlink(missing_ok=True)  # or the same state would fail every later event too
            raise


def _advance(path: Path, event: HookEvent, specs: Sequence[Spec]) -> list[Action]:
    """Show one event to the guards, whose state is in the file at `path`."""
    agent, session, texts = AgentTurns(), GuardSession(specs), _StateTexts(event)
    if saved := _read_state(path):
        earlier, memory = texts.loads(saved)
        if not (memory.stop and event.source in FROM_USER):  # a user who goes on after a stop gets fresh guards
            agent, session.memory = earlier, memory
    actions = agent.take(event, session)
    if session.stop and event.agent and event.name == BATCH:
        path.unlink(missing_ok=True)  # and so does a subagent that is resumed, which comes with no prompt
        return actions
    try:
        state = texts.dumps((agent, session.memory))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise GuardError(f"the state of the guards cannot be saved: {error}") from error
    _write_state(path, state)
    return actions


class AgentTurns:
    """Where one agent's run stands, between two events.

    No event marks the start of a reply, and a batch event marks its end. Until a batch event has been seen, a result
    or a refusal is taken to end the reply.
    """

    def __init__(self) -> None:
        self._turn = 0
        self._calls_in_turn = 0  # 0 once the turn is over
        self._sees_batches = False
        self._prompt: str | None = None
        self._places: dict[int, Place | None] = {}  # by an id's fingerprint. None if the call awaits no result

    def take(self, event: HookEvent, session: GuardSession) -> list[Action]:
        if event.name == PROMPT:
            if event.source in (*FROM_USER, *FROM_TIMER) and not session.stop:
                self._take_prompt(event.prompt, session)
            self._calls_in_turn = 0
            return []
        if session.stop:
            return [session.stop]
        self._sees_batches |= event.name == BATCH
        step = self._take_call if event.name == BEFORE else self._take_result
        actions = [action for use in event.uses for action in step(use, session)]
        is_settled = event.name != BEFORE or _any_acts(actions)
        if event.name == BATCH or (is_settled and not self._sees_batches):
            self._calls_in_turn = 0
        return actions

    def _take_prompt(self, prompt: str, session: GuardSession) -> None:
        if self._turn or self._prompt is not None:
            # The user speaks after a reply with no calls. That is over, so there is nothing left to act on.
            self._begin_turn(session, None)
        self._prompt = prompt

    def _begin_turn(self, session: GuardSession, call: ToolCall | None) -> list[Action]:
        self._turn += 1
        prompt, self._prompt = self._prompt, None
        session.before_turn(NextTurn(self._turn, CONVERSATION, prompt is not None, None))
        if session.stop:
            return [session.stop]
        calls, attachments = ((call,), ()) if call else ((), UNSEEN)
        return session.judge(Turn(self._turn, CONVERSATION, calls=calls, prompt=prompt, attachments=attachments))

    def _take_call(self, use: ToolUse, session: GuardSession) -> list[Action]:
        position = self._calls_in_turn
        turn = self._turn if position else self._turn + 1
        call = ToolCall(use.name, use.args, use.id, turn, position)
        actions = session.judge_another(CONVERSATION, call) if position else self._begin_turn(session, call)
        self._calls_in_turn += 1
        self._places[fingerprint(use.id)] = None if _any_acts(actions) else call.place
        if len(self._places) > CALLS_KEPT:
            del self._places[next(iter(self._places))]
        return actions

    def _take_result(self, use: ToolUse, session: GuardSession) -> list[Action]:
        key = fingerprint(use.id)
        if use.interrupted:  # it says nothing of what the call gives
            self._places[key] = None
            return []
        # A call that fails its tool's own checks, such as an edit of text that is not there, is only told afterwards.
        actions = [] if key in self._places else self._take_call(use, session)
        if (place := self._places[key]) is None:
            return actions
        self._places[key] = None
        call = ToolCall(use.name, use.args, use.id, *place).answered(Result(*place, use.result, use.is_error))
        return actions + session.after_call(CONVERSATION, call)


def _any_acts(actions: Sequence[Action]) -> bool:
    return any(action.acts for action in actions)


# The state between events: a folder for each Claude Code session, with a file for each agent


def _file_name(*ids: str) -> str:
    """A digest of the ids. An id may hold anything, so it is never a path itself."""
    return blake2b(utf8(dumps(ids)), digest_size=16).hexdigest()


def _folder_of(session: str) -> Path:
    return state_folder() / "guard-hook" / _file_name(session)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock a session's folder, and make it if need be. The lock goes with the process, however that ends."""
    if not folder.is_dir():
        state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        _remove_old(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        lock(handle)
        yield
    finally:
        os.close(handle)


def _read_state(path: Path) -> bytes | None:
    if not path.exists():
        return None
    content = path.read_bytes()
    check, saved = content[:CHECK_BYTES], content[CHECK_BYTES:]
    if check != _check_of(saved):
        raise InputError(f"the state in {path} is damaged")
    return saved


def _write_state(path: Path, saved: bytes) -> None:
    """Replace a state file, under the lock. A process that is killed leaves the earlier state whole."""
    with written_whole(path) as file:
        file.write(_check_of(saved) + saved)


def _check_of(saved: bytes) -> bytes:
    return crc32(saved).to_bytes(CHECK_BYTES)


def _remove(folder: Path) -> None:
    import shutil

    shutil.rmtree(folder, ignore_errors=True)


def _remove_old(sessions: Path) -> None:
    """Remove the folders of old sessions. One that is killed never says that it has ended."""
    for folder in sessions.iterdir():
        with suppress(FileNotFoundError):
            if folder.stat().st_mtime < time.time() - KEPT_SECONDS:
                _remove(folder)


class _StateTexts:
    """Pickles the state with its texts apart, so that they can be redacted. Guards still see each event as it is.

    A guard may keep any object, and only pickle finds all the texts in it. Redaction takes long to load, and is left
    out for an event that adds no text to a state with no secret.
    """

    def __init__(self, event: HookEvent) -> None:
        self._event = event
        self._saved: set[str] = set()  # as they were in the file, and so already redacted

    @cached_property
    def _secrets(self) -> "_EventSecrets":
        return _EventSecrets(self._event)

    def loads(self, saved: bytes) -> Any:
        texts, pickled = pickle.loads(saved)
        self._saved = set(texts)
        texts = [self._secrets.revealed(text) if PLACEHOLDER_START in text else text for text in texts]

        class WithTexts(pickle.Unpickler):
            def persistent_load(self, number: int) -> Any:
                return texts[number]

        return WithTexts(io.BytesIO(pickled)).load()

    def dumps(self, state: object) -> bytes:
        numbers: dict[str, int] = {}

        class WithoutTexts(pickle.Pickler):
            def persistent_id(self, value: object) -> int | None:
                return numbers.setdefault(value, len(numbers)) if type(value) is str else None

        WithoutTexts(pickled := io.BytesIO()).dump(state)
        texts = numbers if self._saved.issuperset(numbers) else map(self._secrets.hidden, numbers)
        return pickle.dumps((list(texts), pickled.getvalue()))


class _EventSecrets:
    """The secrets that the user's surroundings and one event hold."""

    def __init__(self, event: HookEvent) -> None:
        from replay.secrets.redaction import known_secrets
        from replay.secrets.roles import Walk

        self._secrets = known_secrets()
        self._values: dict[str, str] = {}  # by placeholder
        walk = Walk(lambda text, role: self.hidden(text), notice=self._secrets.notice_fields)
        walk.api([event.prompt, *([use.args, use.result] for use in event.uses)])

    def hidden(self, text: str) -> str:
        from replay.secrets.roles import role_of_loose

        return self._secrets.replaced(text, role_of_loose(text), self._placeholder)

    def revealed(self, text: str) -> str:
        """A saved text with this event's secrets put back, so that a repeat of a call is still equal to it."""
        from replay.secrets.placeholders import WRITTEN

        return WRITTEN.sub(lambda found: self._values.get(found[0], found[0]), text)

    def _placeholder(self, secret: str, spelling: object) -> str:
        placeholder = self._secrets.placeholder(secret, None)
        self._values[placeholder] = secret
        return placeholder
