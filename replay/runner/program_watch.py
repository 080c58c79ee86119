"""Notices the programs that an agent starts between turns. The hooks name theirs, and the system counts the rest."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from replay.engine.engine import Engine
from replay.engine.started_programs import StartedPrograms
from replay.errors import OutputError
from replay.model.entries import UNNAMED_PROGRAMS, Programs
from replay.runner.process_tree import Process, Tree, can_see_processes, has_run_a_program, tree_of
from replay.runner.program_names import SHELLS, programs_in
from replay.values import SHAPE_ERRORS, loads

PIPE_BYTES = 2**16
NEARLY_FULL_BYTES = 60_000


class ProgramWatch:
    """Looks at the agent's processes at each request, and once more at the end. Any thread may call it."""

    def __init__(self, engine: Engine, pipe: Path) -> None:
        """The hooks will write to `pipe`."""
        try:
            os.mkfifo(pipe, 0o600)
            self._pipe = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
        except OSError as error:
            raise OutputError(f"no pipe can be made in {pipe.parent}: {error.strerror}") from None
        self._engine, self._path = engine, pipe
        self._started = StartedPrograms(engine.conversations, engine.tools)
        self._lock = threading.Lock()
        self._sees_processes = can_see_processes()
        self._tree: Tree = {}  # at the last look
        self._foreign: set[int] = set()  # of those, the ones that are no part of the agent, such as a tool's server
        self._hooked: set[int] = set()  # the processes that have told of a program
        self._told: set[int] = set()  # and those that have since the last look
        self._at_exit: dict[int, Process] = {}
        self._had_tool_run = False  # since the last look

    @property
    def misses_nothing(self) -> bool:
        return self._sees_processes

    def before_tool_news(self) -> None:
        """Take what was told so far, since a hooked function is about to begin or end."""
        with self._lock:
            self._listen()
            self._had_tool_run = True

    def look(self, agent: int) -> None:
        """Note what the agent with this process id has started since the last look."""
        with self._lock:
            now = tree_of(agent) if self._sees_processes else {}
            self._listen()
            names = list(self._untold(now)) if self._tree else []
            if not (self._had_tool_run or self._engine.conversations.open_calls()):
                self._started.note(names)
            self._foreign = self._foreign_in(now, agent)
            self._tree, self._told, self._at_exit = now, set(), {}
            self._had_tool_run = self._engine.tools.is_running

    def close(self) -> list[Programs]:
        """Stop watching, and give the entries for the cassette."""
        with self._lock:
            self._listen()
            os.close(self._pipe)
            self._path.unlink(missing_ok=True)
            return self._started.entries()

    def _listen(self) -> None:
        try:
            told = os.read(self._pipe, PIPE_BYTES)
        except BlockingIOError:
            return
        names = [UNNAMED_PROGRAMS] if len(told) > NEARLY_FULL_BYTES else []
        for line in told.splitlines():
            with suppress(*SHAPE_ERRORS):
                process, words, status = loads(line)
                if status:
                    self._at_exit[process] = Process.of(status)
                    continue
                self._hooked.add(process)
                self._told.add(process)
                # What a program starts in its turn is a part of that program.
                is_agent = not self._sees_processes or (process in self._tree and process not in self._foreign)
                names += programs_in(words) if words and is_agent else []
        if self._engine.requests:
            self._started.note(names)

    def _untold(self, now: Tree) -> Iterator[str]:
        """The programs that no hook has told of."""
        before = self._tree
        gone = [process for number, process in before.items() if number not in now]
        # A hooked process has told of its children, and one of them may have done much since it was last seen.
        accounted = self._foreign | self._told | (self._hooked & {process.parent for process in gone})
        watched = (before.keys() & now.keys()) - accounted
        if any(has_run_a_program(number, before, now, self._at_exit) for number in watched):
            yield UNNAMED_PROGRAMS
        successors = {process.name for process in gone}  # as when a script runs curl for each request
        for number, process in now.items():
            was = before.get(number)
            # A shell may become its last command.
            is_new = number in watched and was.name in SHELLS if was else process.parent in watched
            if is_new and process.name not in successors and not (was and was.name == process.name):
                yield from programs_in([process.name])

    def _foreign_in(self, now: Tree, agent: int) -> set[int]:
        foreign = self._foreign & now.keys()
        for number, process in now.items():
            if self._tree:
                is_foreign = number not in self._tree and (self._had_tool_run or process.parent in self._told)
            else:
                is_foreign = process.parent == agent == os.getpid()  # a test's or a notebook's own
            if is_foreign or process.parent in foreign:
                foreign.add(number)
        return foreign
