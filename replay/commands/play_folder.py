"""`play` on a folder: each run is played by itself and becomes a row, whatever becomes of the others."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from signal import SIGTERM
from typing import NamedTuple

from replay.commands.agents import Caller, require_posix
from replay.commands.corpus import Corpus, NamedRun, unread_files
from replay.commands.options import Options, PathLike
from replay.commands.play import PlayResult, check_agent_options, play
from replay.commands.run_result import RunResult
from replay.commands.sandbox_report import sandbox_summary
from replay.engine.unheld import known_to
from replay.errors import InputError, OutputError, ReplayError, UsageError
from replay.model.run import Action, Run
from replay.render.console import Terminal
from replay.render.documents import as_printed
from replay.render.words import VERBS
from replay.runner.child import Interruption, check_command, signals_handled
from replay.values import Object, ProjectDefault, clip, plural

LAST_OUTPUT_LENGTH = 2000
STYLES = {0: "", 1: "yellow", 2: "red"}


class PlayedRun(NamedTuple):
    """One run's row. Its `status` is 0, or 1 if the play failed, or 2 if the run could not be played."""

    name: str
    path: str
    status: int
    error: str | None = None
    first_act: Action | None = None  # the first refusal or stop
    document: Object | None = None  # what `--json` prints for this run alone
    notes: tuple[str, ...] = ()
    allowed: tuple[str, ...] = ()  # the names given to --allow that this run has


def play_folder(folder: PathLike, options: Options, caller: Caller) -> "FolderPlay":
    """Play every run under a folder. With `output`, the plays are recorded in that folder under the same names."""
    _check(options)
    if options.copy:
        from replay.commands.trust import trusting_all

        options = trusting_all(_tapes_in(folder, options), options, caller.confirm)
    corpus, interruption = Corpus(folder, options, caller.warn), caller.interruption or Interruption()
    rows = []
    with ExitStack() as stack:
        if options.command and threading.current_thread() is threading.main_thread():
            stack.enter_context(signals_handled(interruption.happen))
        for row in _rows(corpus.each(leave_out=options.output), options, caller._replace(interruption=interruption)):
            rows.append(row)
            if options.command:
                caller.tell(f"run {len(rows)}, {row.name}: {'failed' if row.status else 'played'}")
    for name in options.allow if interruption.number is None else ():
        if not (isinstance(name, ProjectDefault) or any(name in row.allowed for row in rows)):
            caller.warn(f"--allow {clip(name)!r} names no tool or program of any run")
    files = unread_files(corpus.skipped, corpus.damaged)
    return FolderPlay(rows, files, bool(options.guards), interrupted=interruption.number is not None)


def _check(options: Options) -> None:
    """Refuse once what would fail for every run."""
    if options.port and (options.jobs > 1 or not options.command):
        raise UsageError("with a folder, --port needs the agent's command, and serves one run at a time")
    if options.output and options.output.is_file():
        raise OutputError(f"{options.output} is a file; name a folder")
    check_agent_options(options)
    options.plan("play")
    if options.command:
        require_posix()
        check_command(options.command)


def _tapes_in(folder: PathLike, options: Options) -> Iterator[Run]:
    """The runs as an agent would get them. What is wrong with any is told later, when it is played."""
    for named in Corpus(folder, options, lambda warning: None).each(leave_out=options.output):
        with suppress(InputError):
            if named.run:
                yield options.with_secrets(named.run, lambda warning: None)


def _rows(runs: Iterable[NamedRun], options: Options, caller: Caller) -> Iterator[PlayedRun]:
    """In order. Only a few runs are read ahead, so memory stays level."""
    interruption = caller.interruption
    assert interruption is not None
    if not options.command:
        yield from filter(None, (_row_of(named, options, caller) for named in runs))
        return
    ahead: deque[Future[PlayedRun | None]] = deque()
    with ThreadPoolExecutor(options.jobs) as pool:
        try:
            for named in runs:
                if interruption.number:
                    break
                ahead.append(pool.submit(_row_of, named, options, caller))
                if len(ahead) >= 2 * options.jobs and (row := ahead.popleft().result()):
                    yield row
            while ahead:
                if row := ahead.popleft().result():
                    yield row
        except BaseException:
            interruption.happen(SIGTERM)
            raise


def _row_of(named: NamedRun, options: Options, caller: Caller) -> PlayedRun | None:
    """None if the user broke the play off, so that it says nothing."""

    def is_broken_off() -> bool:
        return bool(caller.interruption and caller.interruption.number)

    if named.run is None:
        return PlayedRun(named.name, named.path, 2, str(named.error))
    if is_broken_off():
        return None
    if options.output:
        file = named.name if named.name.endswith(".jsonl") else f"{named.name}.jsonl"
        options = replace(options, output=options.output / file)
    allowed = known_to(named.run, options.allow)  # the others may be meant for other runs
    try:
        result, last_line = _play_quietly(named.run, replace(options, allow=allowed), caller)
    except ReplayError as error:
        return PlayedRun(named.name, named.path, 2, str(error), allowed=allowed)
    if is_broken_off():
        return None
    if isinstance(result, PlayResult):
        actions, problem, notes, failure = result.actions, result.diverged or result.problem, tuple[str, ...](), ""
    else:
        outcome = result.outcome
        actions, problem, notes = outcome.actions, outcome.problem, outcome.notes
        has_crashed = outcome.command_status and (outcome.ended_early or not (problem or outcome.ended_by_guard))
        failure = f"the command's exit status was {outcome.command_status}{last_line}" if has_crashed else ""
    cause = "\n".join(str(each) for each in (failure, problem) if each) or None
    status = 2 if problem and problem.exit_status == 2 else 1 if cause else 0
    first_act = next((action for action in actions if action.acts), None)
    return PlayedRun(named.name, named.path, status, cause, first_act, result.to_dict(), notes, allowed)


def _play_quietly(run: Run, options: Options, caller: Caller) -> tuple[PlayResult | RunResult, str]:
    """The play, and the words that quote the last line which its agent printed."""
    if not options.command:
        return play(run, options, caller), ""
    from replay.commands.printed import Printed, Tail  # it loads the proxy
    from replay.secrets.redaction import known_secrets

    tail = Tail(LAST_OUTPUT_LENGTH)
    with Printed(known_secrets().scrub, tail.add) as printed:
        result = play(run, options, caller._replace(prints_to=printed.pipe, watch=printed.before(caller.watch)))
    lines = tail.text.strip().splitlines()
    return result, f", after it printed: {clip(lines[-1], 300)}" if lines else ""


@dataclass(frozen=True, repr=False)
class FolderPlay:
    """The plays of a folder's runs, in the order of their names."""

    runs: list[PlayedRun]
    unread_files: Object
    has_guards: bool
    interrupted: bool = False

    @property
    def failed(self) -> list[PlayedRun]:
        """The runs that diverged, missed what was expected, crashed, or could not be played."""
        return [row for row in self.runs if row.status]

    @property
    def exit_status(self) -> int:
        return 130 if self.interrupted else max((row.status for row in self.runs), default=0)

    @property
    def summary(self) -> str:
        played = [row for row in self.runs if row.status < 2]
        failed, unplayable = sum(row.status for row in played), len(self.runs) - len(played)
        sentences = [f"Played {plural(len(played), 'run')}{f', of which {failed} failed' if failed else ''}."]
        if self.has_guards:
            sentences.append(f"A guard acts in {sum(row.first_act is not None for row in played)}.")
        if unplayable:
            sentences.append(f"{plural(unplayable, 'run')} could not be played.")
        if self.interrupted:
            sentences.append("Interrupted before the rest.")
        return " ".join(sentences)

    def to_dict(self) -> Object:
        """What `--json` prints."""
        runs = [
            {"name": row.name, "path": row.path, "status": row.status, **(row.document or {}), "error": row.error}
            for row in self.runs
        ]
        return as_printed(
            {"runs": runs, "failed": len(self.failed), "interrupted": self.interrupted, **self.unread_files}
        )

    def show(self, out: Terminal) -> None:
        width = max((len(row.name) for row in self.runs), default=0)
        for row in self.runs:
            first, *more = self._lines_of(row)
            out.line((row.name.ljust(width), "bold"), "  ", (first, STYLES[row.status]))
            if more:
                out.block("\n".join(more), width + 2, STYLES[row.status])
        for note in dict.fromkeys(note for row in self.runs for note in row.notes):
            out.line((note, "yellow"))
        out.line((self.summary, "bold"))

    def _lines_of(self, row: PlayedRun) -> list[str]:
        if row.error:
            return row.error.split("\n")
        assert row.document is not None
        turns = plural(row.document["turns"], "turn")
        if sandbox := row.document.get("sandbox"):
            turns += f" in the sandbox ({sandbox_summary(sandbox)})"
        if act := row.first_act:
            return [f"{turns}; {act.guard} {VERBS[act.action]} at turn {act.turn}"]
        return [f"{turns}; no guard acts" if self.has_guards else turns]

    def __repr__(self) -> str:
        return f"<FolderPlay: {self.summary}>"
