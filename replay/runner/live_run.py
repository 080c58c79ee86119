"""One run behind the proxy: set up, served, and wound up.

The agent cannot start until this is loaded. So asyncio, and what only some runs need, is imported where it is used.
"""

import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from replay.apis.run_builder import run_of
from replay.cassette.packing import in_parts
from replay.cassette.paths import Replacement, path_to_parent
from replay.cassette.writer import CassetteWriter
from replay.engine.engine import Engine
from replay.engine.offline import play_the_rest
from replay.engine.outcome import Outcome, actions_of, ending_of, is_worth_keeping, outcome_of, problem_of
from replay.engine.plan import Plan, first_seen_turn
from replay.engine.ports import AnswerHook, Connection, Incoming, Interrupted, Pause, Serve
from replay.engine.relocation import Relocation
from replay.engine.skipping import Skipping
from replay.errors import BudgetSpent, OutputError, ReplayError, Stopped, UsageError
from replay.model.entries import Ending, Exchange, Header, Hook, Snapshot, ToolRun
from replay.model.failures import ERROR_TEXT
from replay.model.run import Action, Entry, Run, header_of
from replay.runner import upstream
from replay.runner.child import Interruption
from replay.runner.hook_questions import answer_hook
from replay.runner.server import ProxyServer, ServedRun
from replay.secrets.redaction import known_secrets
from replay.values import dumps, plural

# Where a run's entries go: into memory, into its cassette, and to whoever follows the run.

Follower = Callable[[Entry], None]


class Recording:
    """The engine's sink for a run that has an agent."""

    def __init__(self, header: Header, path: Path | None, force: bool) -> None:
        self.path = path
        self._secrets = known_secrets()
        self._writer = CassetteWriter(path, header, force, self._secrets) if path else None
        self._entries: list[Entry] = [header]
        self._followers: list[Follower] = []
        self._lock = threading.Lock()

    @property
    def replacement(self) -> Replacement | None:
        """Where the run waits, if `path` has an older cassette."""
        return self._writer.replacement if self._writer else None

    def write(self, entry: Entry) -> None:
        with self._lock:
            if self._writer:
                self._writer.write(entry)
            self._entries.append(entry)
            for follower in self._followers:
                follower(entry)

    def keep_secret(self, values: Iterable[str]) -> None:
        self._secrets.add(values)

    def scrub(self, text: str) -> str:
        return self._secrets.scrub(text)

    def follow(self, follower: Follower) -> None:
        """Give `follower` the entries so far, then each new one. It runs on the proxy's thread, so it must be quick."""
        with self._lock:
            for entry in self._entries:
                follower(entry)
            self._followers.append(follower)

    def run(self, source: str = "") -> Run:
        return run_of(list(self._entries), source)

    def close(self, keep: bool) -> None:
        if self._writer and keep:
            self._writer.close()
        elif self._writer:
            self._writer.discard()


# Notices an agent that will not take a stop or an error for an answer.

GRACE_SECONDS = 5
MOST_ATTEMPTS = 2  # at one request. Each thread of an agent may have to hear once that the run is over
MOST_REQUESTS = 50


class Patience:
    """Counts the requests that come after the end of a run, and calls `give_up` when they have become a loop."""

    def __init__(self, engine: Engine) -> None:
        self.give_up: Callable[[], None] = lambda: None
        self._engine = engine
        self._attempts: Counter[int] = Counter()
        self._over_since: float | None = None
        self._turns = 0

    @property
    def is_over(self) -> bool:
        """Whether a stop or an error has ended the run, whatever the agent goes on to ask."""
        return bool(self._engine.error or self._engine.journal.stop)

    def before(self, serve: Serve) -> Serve:
        async def counted(incoming: Incoming, connection: Connection) -> None:
            was_over = self.is_over
            await serve(incoming, connection)
            if was_over:
                self._attempts[hash(dumps(incoming.body))] += 1

        return counted

    def check(self) -> None:
        """For after each request, the hook's too."""
        if not self.is_over:
            return
        # A play goes on past a recorded stop, for as long as other threads did.
        if self._over_since is None or self._engine.conversations.turns != self._turns:
            self._over_since, self._turns = time.monotonic(), self._engine.conversations.turns
            self._attempts.clear()
        retrying = max(self._attempts.values(), default=0) >= MOST_ATTEMPTS or self._attempts.total() >= MOST_REQUESTS
        if retrying or time.monotonic() - self._over_since > GRACE_SECONDS:
            self.give_up()


# One run behind the proxy: set up, served, and wound up.
#
# The agent cannot start until this is loaded. So asyncio, and what only some runs need, is imported where it is used.


class Setting(NamedTuple):
    """Where a run's calls and files go."""

    upstreams: Mapping[str, str]
    output: Path | None = None
    force: bool = False
    workspace: Path | None = None  # a folder to record
    server: ProxyServer | None = None  # one that other runs use too. With none, the run has its own
    pause: Pause | None = None
    port: int | None = None  # for an address that is the same from run to run
    watch: Callable[["LiveRun"], None] = lambda run: None  # gets the run before its agent starts
    interruption: Interruption | None = None  # for a run that is not on the main thread
    own_files: Snapshot | None = None  # to work in a copy of, if the tape has no files
    log: IO[bytes] | None = None  # takes the agent's output
    waits_to_replace: bool = False  # the caller has a say on whether the run replaces an older cassette


def check_playable(plan: Plan) -> None:
    tape = plan.tape
    if tape is None:
        return
    if tape.first(Exchange) is None:
        raise UsageError(
            f"{tape.source} has no raw requests and replies, so it can only be played with no command and no -o"
        )
    if plan.at is not None and not 1 <= plan.at <= len(tape.turns) + 1:
        raise UsageError(f"--at {plan.at}: {tape.source} has only {plural(len(tape.turns), 'turn')}")


class LiveRun:
    """An engine with a place on a server, a recording and a workspace. Others follow it through `recording.follow`."""

    def __init__(self, plan: Plan, setting: Setting, has_files: bool = True) -> None:
        """An agent that runs no tool has no use for a copy of the tape's files."""
        check_playable(plan)
        self.plan = plan
        self.replacement: Replacement | None = None  # holds the finished run, until `replace_older`
        self._waits_to_replace = setting.waits_to_replace
        self._flaw: str | None = None
        self.upstreams = upstream.served_upstreams(plan, setting.upstreams)
        self.folder: Path | None = None  # the recorded workspace, or a fork's copy of it
        self._files, workspace, not_copied = None, None, None
        first_seen = first_seen_turn(plan)
        self._server, self._owns_server = setting.server or ProxyServer(setting.port), setting.server is None
        with ExitStack() as undo:
            if self._owns_server:
                undo.callback(self._server.close)
            self._in_copy = has_files and _works_in_a_copy(plan, first_seen)
            if setting.workspace or self._in_copy:
                from replay.runner.workspace import RunFiles, workspace_for

                workspace = workspace_for(plan, setting.workspace, setting.output)
                self.folder = workspace.root
                self._files = RunFiles(plan, workspace, self._write, self._warn, first_seen)
            elif has_files and setting.own_files:
                from replay.runner.workspace import copy_of_own_folder

                self.folder, not_copied = copy_of_own_folder(setting.own_files, setting.output)
                self._in_copy = True
            undo.callback(self._remove_copy)
            header = _header(plan, setting.upstreams, self.folder if setting.workspace else None)
            if plan.tape and setting.output:
                header = header._replace(parent_path=path_to_parent(plan.tape, setting.output))
            self.recording = Recording(header, setting.output, setting.force)
            undo.callback(self.recording.close, keep=False)
            first_snapshot = workspace and workspace.changes(0)  # only now, as the cassette's folder may be new
            pause = None
            if setting.pause:
                from replay.runner.rejoining import Rejoining, kept_open

                pause = kept_open(setting.pause)
            self.engine = Engine(plan, self.recording, self._files, pause, _sleep, has_files)
            self.patience = Patience(self.engine)
            self._served = self._to_serve(first_seen if has_files else 1)
            if pause:
                self._served.serve = Rejoining(
                    self._served.serve, self._served.serving, self.engine.tools.retried
                ).serve
            undo.pop_all()
        self.url = self._server.url_of(self._served)
        self.urls = {provider: f"{self.url}/{provider}" for provider in self.upstreams}
        self.recording.keep_secret([self.url.removeprefix("http://"), *(plan.tape.secrets if plan.tape else ())])
        self._warn(not_copied)
        if first_snapshot:
            self._write(first_snapshot)
        if first_seen > 1 and has_files and self._files is None and plan.forks:
            self._warn("The recording has no --workspace, so the files are as they are now, and not as it left them.")
        self._started = time.monotonic()
        setting.watch(self)

    def _to_serve(self, first_seen: int) -> ServedRun:
        serve: Serve = self.engine.serve
        if first_seen > 1:
            serve = Skipping(self.engine, self.recording, first_seen).serve
        answer: AnswerHook = partial(answer_hook, self.engine)
        if self.copy and self.plan.tape:
            relocation = Relocation(self.plan.tape, str(Path.cwd()), str(self.copy))
            serve, answer = relocation.before(serve), relocation.before_hook(answer)
        live = self.upstreams if self.plan.calls_model else ()
        proxies = {name: upstream.http_proxy_for(url) if name in live else None for name, url in self.upstreams.items()}
        serve, token = self.patience.before(serve), self._server.new_token()
        return ServedRun(
            self.engine,
            serve,
            answer,
            self.recording,
            self.upstreams,
            proxies,
            token,
            self.patience.check,
        )

    @property
    def copy(self) -> Path | None:
        """The temporary folder that the agent works in, if it has one."""
        return self.folder if self._in_copy else None

    @property
    def turns(self) -> int:
        return self.engine.conversations.turns

    def actions(self) -> list[Action]:
        return actions_of(self.engine, self.recording.run())

    def variables(self) -> dict[str, str]:
        """What brings an agent to this run."""
        return upstream.agent_variables(self.plan, self.url, self.upstreams)

    def start(self) -> None:
        self._server.add(self._served)

    def wait_until_serving(self) -> None:
        self._server.wait_until_serving()

    def interrupt(self) -> None:
        """End the run from any thread. Pauses and model calls are broken off, and further requests are turned away."""
        self.engine.fail(Interrupted())
        self._server.break_off(self._served)

    def carry_over(self, *kinds: type[Hook | ToolRun | Snapshot]) -> None:
        """Copy from the tape what a play does not make anew, for the turns that it reached."""
        playback = self.engine.playback
        reached = {0: 0, None: None} | {was: now for now, was in playback.recorded_turn.items()}
        for entry in (entry for kind in kinds for entry in playback.tape.run.all(kind)):
            if isinstance(entry, Hook):
                self.recording.write(entry)
            elif entry.turn in reached:
                self.recording.write(entry._replace(turn=reached[entry.turn]))  # type: ignore[arg-type]

    def finish(self, command_status: int | None = None, interrupted: bool = False, failed: bool = False) -> Outcome:
        self._server.remove(self._served)
        if self._owns_server:
            self._server.close()
        engine, recording = self.engine, self.recording
        if not interrupted:
            play_the_rest(engine)
        problem = engine.error or self._served.unreachable or problem_of(engine, interrupted, command_status)
        if isinstance(problem, Interrupted):
            problem, interrupted = None, True
        try:
            self._write_last_files()
            word = ending_of(engine, problem, failed or bool(command_status), interrupted)
            seconds = round(time.monotonic() - self._started, 2)
            recording.write(Ending(word, command_status, seconds, tuple(sorted(engine.paused_turns))))
        except OutputError as error:
            problem = problem or error
        keep = is_worth_keeping(engine, problem)
        try:
            recording.close(keep)
        except OutputError as error:
            problem = problem or error
        self._flaw = _why_not_whole(recording.run(), problem)
        self.replacement = recording.replacement if keep else None
        output = recording.path if keep else None
        if self.replacement and not self._waits_to_replace:
            output, note = self.replace_older()
            self._warn(note)
        keeps_copy = keep and self.plan.forks
        if not keeps_copy:
            self._remove_copy()
        if self._served.crash:
            raise self._served.crash
        return outcome_of(engine, recording.run(str(output or "")), problem)._replace(
            command_status=command_status,
            output=str(output) if output else None,
            workspace=str(self.copy) if self.copy and keeps_copy else None,
        )

    def replace_older(self, objection: str | None = None) -> tuple[Path, str | None]:
        """Put a whole run in the place of the older cassette, and keep any other beside it.

        Gives the run's path, and a note for the user if the older cassette stays.
        """
        replacement, self.replacement = self.replacement, None
        assert replacement is not None
        reason = objection or self._flaw
        if reason is None:
            try:
                replacement.commit()
                return replacement.path, None
            except OutputError:
                reason = "the new cassette could not take its place"
        kept = replacement.set_aside()
        return kept, f"{replacement.path} is left as it was, because {reason}. This run is in {kept}."

    def _write_last_files(self) -> None:
        if self._files and self.turns:
            self._files.turn_done(self.turns, None)
        if not self.plan.calls_model and self._files is None:
            self.carry_over(Snapshot)

    def _remove_copy(self) -> None:
        if self.copy:
            shutil.rmtree(self.copy, ignore_errors=True)

    def _write(self, snapshot: Snapshot) -> None:
        for part in in_parts(snapshot):
            self.recording.write(part)

    def _warn(self, warning: str | None) -> None:
        self.engine.journal.warn(warning)


def _why_not_whole(run: Run, problem: ReplayError | None) -> str | None:
    """Why a run must not replace a cassette, if it must not. A run that a guard stopped is whole."""
    ending = run.first(Ending)
    if ending is None or isinstance(problem, OutputError):
        return "this run could not be written to its end"
    if isinstance(problem, BudgetSpent):
        return "the budget ended this run"
    if ending.outcome == "interrupted":
        return "this run was interrupted"
    if ending.outcome not in ("finished", "stopped") or (problem and not isinstance(problem, Stopped)):
        return "this run failed"
    return "this run's last model call failed" if ends_in_a_failed_call(run) else None


def ends_in_a_failed_call(run: Run) -> bool:
    last = next((each for each in reversed(run.all(Exchange)) if each.conversation), None)
    return last is not None and last.reply is None and last.response.fault not in ("stopped", "after-stop")


async def _sleep(seconds: float) -> None:
    import asyncio

    await asyncio.sleep(seconds)


def _works_in_a_copy(plan: Plan, first_seen: int) -> bool:
    if plan.tape is None:
        return False
    has_files = plan.tape.first(Snapshot) is not None
    if plan.copy and not has_files:
        raise UsageError(f"--copy: {plan.tape.source} holds no files. Record the run with --workspace DIR")
    # After skipped turns, live tools need the files that those turns made.
    return has_files and (plan.forks or plan.copy or (first_seen > 1 and plan.tools == "live"))


def _header(plan: Plan, upstreams: Mapping[str, str], workspace: Path | None) -> Header:
    used = {name: upstream.public(url) for name, url in upstreams.items()}
    earlier = header_of(plan.tape)
    return Header(
        upstreams=used if plan.calls_model else earlier.upstreams or {},
        parent=Path(plan.tape.source).name if plan.tape else None,
        error_pattern=earlier.error_pattern if plan.error_text is ERROR_TEXT else plan.error_text.pattern,
        text_calls=plan.text_calls or earlier.text_calls,
        workspace=str(workspace) if workspace else earlier.workspace,
    )
