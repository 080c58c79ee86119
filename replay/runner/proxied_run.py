"""One run behind the proxy: set up, served, and wound up.

The agent cannot start until this is loaded. So asyncio, and what only some runs need, is imported where it is used.
"""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from replay.apis.network_variables import CA_VARIABLE
from replay.apis.routing import route_of
from replay.cassette.packing import in_parts
from replay.cassette.paths import Replacement, path_to_parent
from replay.engine.engine import Engine
from replay.engine.offline import play_the_rest
from replay.engine.outcome import Outcome, actions_of, ending_of, is_worth_keeping, outcome_of, problem_of
from replay.engine.plan import Plan, first_seen_turn, pattern_of
from replay.engine.ports import Interrupted, Pause
from replay.engine.started_programs import was_watched
from replay.errors import BudgetSpent, OutputError, ReplayError, Stopped, UsageError
from replay.model.entries import Ending, Exchange, Header, Hook, Programs, Snapshot, ToolRun
from replay.model.failures import ERROR_TEXT
from replay.model.run import Action, Run, header_of
from replay.runner import upstream, url_variables
from replay.runner.child import Interruption
from replay.runner.hosts import Hosts
from replay.runner.own_proxy import OUR_USER
from replay.runner.program_watch import ProgramWatch
from replay.runner.proxy import ProxyServer
from replay.runner.proxy_variables import variables_to_reach
from replay.runner.recording import Recording
from replay.runner.request_gate import RequestGate
from replay.tools.inject.replay_hook.launches import pipe_for
from replay.tools.inject.replay_hook.link import DirectRequest, DirectResponse
from replay.values import Json, plural

if TYPE_CHECKING:
    from replay.runner.sandbox import Sandbox
    from replay.runner.starting_agent import StartingAgent
    from replay.runner.starting_state import StartingState
    from replay.runner.user_files import UserFiles
    from replay.runner.workspace import Copy, OwnFolder, RunFiles, Workspace

FILES_AS_THEY_ARE = "The recording has no --workspace, so the files are as they are now, and not as it left them."


class Setting(NamedTuple):
    """Where a run's calls and files go."""

    upstreams: Mapping[str, str]
    output: Path | None = None
    force: bool = False
    workspace: Path | None = None  # a folder to record
    server: ProxyServer | None = None  # one that other runs use too. With none, the run has its own
    pause: Pause | None = None
    port: int | None = None  # for an address that is the same from run to run
    watch: Callable[["ProxiedRun"], None] = lambda run: None  # gets the run before its agent starts
    interruption: Interruption | None = None  # for a run that is not on the main thread
    own_folder: "OwnFolder | None" = None  # to work in a copy of, if the tape has no files
    user_files: "UserFiles | None" = None  # for a copy of the tape's files, which is made only once they are trusted
    is_checked: bool = False  # a check will run in the copy, and needs the user's credential files there
    log: IO[bytes] | None = None  # takes the agent's output
    errors: IO[bytes] | None = None  # takes its standard error, in place of the log
    waits_to_replace: bool = False  # the caller has a say on whether the run replaces an older cassette
    has_one_upstream: bool = False  # --upstream gave `upstreams`, so calls go there wherever they are addressed
    model_hosts: Sequence[str] = ()


def check_playable(plan: Plan) -> None:
    """Raise unless an agent can be served from the plan's tape."""
    tape = plan.tape
    if tape is None:
        return
    if tape.first(Exchange) is None and not plan.plays_a_log:
        if not tape.turns:
            raise UsageError(f"{tape.source} has no reply of a model, so there is nothing to give an agent")
        raise UsageError(
            f"{tape.source} has no raw requests and replies. "
            f"First make a cassette of it: replay play {tape.source} -o OUT -- COMMAND"
        )
    if plan.at is not None and not 1 <= plan.at <= len(tape.turns) + 1:
        raise UsageError(f"--at {plan.at}: {tape.source} has only {plural(len(tape.turns), 'turn')}")


class ProxiedRun:
    """An engine with a place on a server, a recording and a workspace. Others follow it through `recording.follow`."""

    def __init__(self, plan: Plan, setting: Setting, agent_runs_tools: bool = True) -> None:
        """An agent that runs no tool needs no copy of the tape's files, no hooks, and no turn skipped."""
        check_playable(plan)
        self.plan, self._setting = plan, setting
        self.upstreams = upstream.served_upstreams(plan, setting.upstreams)
        self.folder: Path | None = None  # the recorded workspace, or `copy`
        self.copy: Path | None = None  # the temporary folder that the agent works in, if it has one
        self.replacement: Replacement | None = None  # has the finished run, until `replace_older`
        self.flaw: str | None = None  # why the finished run must not replace an older cassette
        self.starting: StartingAgent | None = None  # in a copy of the tape's files
        self.starting_state: StartingState | None = None  # for the sandbox, if the tape has files
        self._taken: set[tuple[str, str, str]] = set()  # requests that are ours with any body
        self._copy: Copy | None = None
        self._files: RunFiles | None = None
        self._workspace: Workspace | None = None
        self._hosts = Hosts(plan, dict(os.environ), setting.model_hosts)
        first_seen = first_seen_turn(plan)
        self._server = setting.server or ProxyServer(setting.port)
        with ExitStack() as undo:
            undo.callback(self._close_own_server)
            undo.callback(self.remove_copy)
            about_files = self._open_folder(first_seen) if agent_runs_tools else []
            # A fork of a stranger's run stays a stranger's.
            is_own = plan.tape is None or plan.tape.has_own_files
            self.recording = Recording(_header(plan, setting, self.folder), setting.output, setting.force, is_own)
            undo.callback(self.recording.close, keep=False)
            first_snapshot = self._workspace and self._workspace.changes(
                0
            )  # only now: the cassette's folder may be new
            self.engine = Engine(plan, self.recording, self._files, _kept_open(setting.pause), _sleep, agent_runs_tools)
            self._served = RequestGate(
                self.engine,
                self.upstreams,
                self._hosts,
                first_seen if agent_runs_tools else 1,
                self.copy,
                setting.pause is not None,
                self.starting,
            )
            self._served.has_one_upstream = setting.has_one_upstream
            undo.pop_all()
        self.url = self._server.new_url()
        self.urls = {provider: f"{self.url}/{provider}" for provider in self.upstreams}
        address, _, token = self.url.removeprefix("http://").partition("/")
        self.proxy_url = f"http://{OUR_USER}:{token}@{address}"
        own = (url.removeprefix("http://") for url in (self.url, self.proxy_url))
        self.recording.keep_secret([*own, *(plan.tape.secrets if plan.tape else ())])
        if first_snapshot:
            self._write(first_snapshot)
        for warning in about_files:
            self._warn(warning)
        self._started = time.monotonic()
        setting.watch(self)

    def _open_folder(self, first_seen: int) -> list[str]:
        """Find or make the folder that the agent works in. Gives the warnings about it."""
        plan, setting, own = self.plan, self._setting, self._setting.user_files
        if not (own or setting.workspace):
            if setting.own_folder:
                self._copy = setting.own_folder.copy()
                self.folder = self.copy = self._copy.root
            return [FILES_AS_THEY_ARE] if first_seen > 1 and plan.forks else []
        from replay.runner.starting_agent import StartingAgent
        from replay.runner.starting_state import StartingState
        from replay.runner.workspace import RunFiles, Workspace, copy_for

        if own and not works_in_a_copy(plan):
            self.starting_state = StartingState(own)
            self.starting = StartingAgent(own, None, self._write, self._warn)
            return self.starting_state.notes
        if own:
            self._workspace = self._copy = copy_for(plan, own)
            self.copy = self._copy.root
            self.starting = StartingAgent(own, self._copy, self._write, self._warn)
        elif setting.workspace:
            self._workspace = Workspace(setting.workspace, [setting.output] if setting.output else [])
        assert self._workspace is not None
        self.folder = self._workspace.root
        self._files = RunFiles(plan, self._workspace, self._write, self._warn, first_seen)
        return []

    @property
    def is_over(self) -> bool:
        """Whether a stop or an error has ended the run, whatever the agent goes on to ask."""
        return self._served.is_over

    @property
    def turns(self) -> int:
        return self.engine.conversations.turns

    def actions(self) -> list[Action]:
        return actions_of(self.engine, self.recording.run())

    def stand_in_variables(self) -> dict[str, str]:
        """The addresses, keys and logins to a cloud that the agent of a play or a fork lacks."""
        variables = url_variables.agent_variables(self.plan, self.url, self.upstreams)
        return variables | self._hosts.logins.variables(variables, Path(self._trust()[CA_VARIABLE]).parent)

    def proxy_variables(self) -> dict[str, str]:
        """The environment variables that bring a process's connections to this run."""
        trust = self._trust()
        self.recording.keep_secret([Path(trust[CA_VARIABLE]).parent.name])  # a play has another folder
        if self.plan.calls_model and self._served.programs is None:
            self._served.programs = ProgramWatch(self.engine, Path(pipe_for(self.url, trust[CA_VARIABLE])))
        return trust | variables_to_reach(self.url, self.proxy_url, self._hosts.environment)

    def _trust(self) -> dict[str, str]:
        return self._server.certificate_variables(self._hosts.environment, self._hosts.reads_all)

    def ask(self, question: str, content: bytes) -> bytes | None:
        """Answer a hook in this process, which needs no HTTP. None if the run has failed."""
        return self._server.ask(self.url, question, content)

    def send(self, request: DirectRequest, seconds: float | None) -> DirectResponse | None:
        """Answer a client in this process with no HTTP between. None if it must connect."""
        return self._server.send(self.url, request, seconds)

    @cached_property
    def answers_whole(self) -> bool:
        """A live stream must arrive bit by bit, and only a connection can break as a recorded one did."""
        plan = self.plan
        if plan.calls_model or plan.tape is None:
            return False
        return all(each.response.status and not each.response.fault for each in plan.tape.all(Exchange))

    def takes(self, method: str, url: str, body: Json, headers: Mapping[str, str]) -> bool:
        """Whether the proxy would do more with a request than pass it on. Any thread may ask."""
        asked = method, url, headers.get("user-agent", "")
        if asked in self._taken:
            return True
        if route_of(method, url, body, list(self._hosts.servers), headers.get("user-agent", "")):
            if body is None:
                self._taken.add(asked)
            return True
        return self._hosts.logins.answer(url.partition("?")[0], "x-goog-api-client" in headers) is not None

    def start(
        self, end_agent: Callable[[], None] = lambda: None, process: int | None = None, sandbox: "Sandbox | None" = None
    ) -> None:
        """Serve the run. `end_agent` ends an agent that goes on after the run is over, and `process` is the agent's."""
        self._served.end_agent, self._served.sandbox = end_agent, sandbox
        self._served.agent_process = process or (None if self._setting.server else os.getpid())
        self._server.add(self.url, self._served)

    def end_agent(self) -> None:
        self._served.end_agent()

    def wait_until_serving(self) -> None:
        self._server.wait_until_serving()

    def wait_for_last_programs(self, agent: int) -> None:
        """Return when the agent has ended. Until it is waited for, the system still has its counts."""
        if self._served.programs and self._served.programs.misses_nothing:
            os.waitid(os.P_PID, agent, os.WEXITED | os.WNOWAIT)
            self._served.look_for_programs()

    def interrupt(self) -> None:
        """End the run from any thread. Pauses and model calls are broken off, and further requests are turned away."""
        self.engine.fail(Interrupted())
        self._server.break_off(self._served)

    def carry_over(self, *kinds: type[Hook | ToolRun | Programs | Snapshot]) -> None:
        """Copy from the tape what a play does not make anew, for the turns that it reached."""
        playback = self.engine.playback
        reached = {0: 0, None: None} | {was: now for now, was in playback.recorded_turn.items()}
        for entry in (entry for kind in kinds for entry in playback.tape.run.all(kind)):
            if isinstance(entry, Hook):
                self.recording.write(entry)
            elif entry.turn in reached:
                self.recording.write(entry._replace(turn=reached[entry.turn]))  # type: ignore[arg-type]

    def finish(self, command_status: int | None = None, interrupted: bool = False, failed: bool = False) -> Outcome:
        """Stop serving, end the cassette, and say how the run went."""
        self._server.remove(self.url)
        if self._served.agent_process == os.getpid():
            self._served.look_for_programs()
        programs = self._served.programs.close() if self._served.programs else []
        self._close_own_server()
        if self.starting:
            self.starting.end()
        engine = self.engine
        for note in (*self._hosts.notes(), *(self._copy.notes() if self._copy else ())):
            self._warn(note)
        if not interrupted:
            play_the_rest(engine)
        problem = problem_of(engine, interrupted, command_status, self._served.unreachable, self._hosts.advice())
        if isinstance(problem, Interrupted):
            problem, interrupted = None, True
        try:
            word = ending_of(engine, problem, failed or bool(command_status), interrupted)
            self._write_ending(word, command_status, programs)
        except OutputError as error:
            problem = problem or error
        keep = is_worth_keeping(engine, problem)
        try:
            self.recording.close(keep)
        except OutputError as error:
            problem = problem or error
        run = self.recording.run()
        output = self._place_cassette(run, problem, interrupted) if keep else None
        kept_copy = self.copy if keep and self.plan.forks else None
        if kept_copy is None:
            self.remove_copy()
        elif self._copy and not self._setting.is_checked:
            self._copy.forget_credentials()
        if self._served.crash:
            raise self._served.crash
        return outcome_of(engine, replace(run, source=str(output or "")), problem)._replace(
            command_status=command_status,
            was_interrupted=interrupted,
            unread_hosts=tuple(self._hosts.unread),
            output=str(output) if output else None,
            workspace=str(kept_copy) if kept_copy else None,
        )

    def _write_ending(self, word: str, command_status: int | None, programs: Sequence[Programs]) -> None:
        if self._files and self.turns:
            self._files.turn_done(self.turns, None)
        if self.engine.playback.is_play and self._files is None:
            self.carry_over(Snapshot)
        self.carry_over(Programs)
        for entry in programs:
            self.recording.write(entry)
        watch, tape = self._served.programs, self.plan.tape
        saw_live_turns = not self.plan.calls_model or bool(watch and watch.misses_nothing)
        watched = saw_live_turns and (tape is None or was_watched(tape))
        seconds = round(time.monotonic() - self._started, 2)
        self.recording.write(Ending(word, command_status, seconds, tuple(sorted(self.engine.paused_turns)), watched))

    def _place_cassette(self, run: Run, problem: ReplayError | None, interrupted: bool) -> Path | None:
        """The path of the finished cassette, once it has replaced an older one or been set beside it."""
        self.replacement, self.flaw = self.recording.replacement, _why_not_whole(run, problem)
        if (
            self.plan.plays_a_log
            and not problem
            and not interrupted
            and self.engine.playback.tape.first_unplayed() is None
        ):
            self.flaw = None  # it has all that the log has, however that ends
        if self.replacement is None or self._setting.waits_to_replace:
            return self.recording.path
        path, note = self.replace_older()
        self._warn(note)
        return path

    def replace_older(self, objection: str | None = None) -> tuple[Path, str | None]:
        """Put a whole run in the place of the older cassette, and keep any other beside it.

        Gives the run's path, and a note for the user if the older cassette stays.
        """
        replacement, self.replacement = self.replacement, None
        assert replacement is not None
        reason = objection or self.flaw
        if reason is None:
            try:
                replacement.commit()
                return replacement.path, None
            except OutputError:
                reason = "the new cassette could not take its place"
        kept = replacement.set_aside()
        return kept, f"{replacement.path} is left as it was, because {reason}. This run is in {kept}."

    def _close_own_server(self) -> None:
        if self._setting.server is None:
            self._server.close()

    def remove_copy(self) -> None:
        if self.starting:
            self.starting.notice.unlink(missing_ok=True)
        if self._copy:
            self._copy.remove()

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


def _kept_open(pause: Pause | None) -> Pause | None:
    if pause is None:
        return None
    from replay.runner.rejoining import kept_open

    return kept_open(pause)


async def _sleep(seconds: float) -> None:
    import asyncio

    await asyncio.sleep(seconds)


def works_in_a_copy(plan: Plan) -> bool:
    """Whether an agent that runs tools gets a copy of the tape's files."""
    if plan.tape is None:
        return False
    has_files = plan.tape.first(Snapshot) is not None
    if plan.copy and not has_files:
        raise UsageError(f"--copy: {plan.tape.source} holds no files. Record the run with --workspace DIR")
    # After skipped turns, live tools need the files that those turns made.
    needs_files = (plan.forks and not plan.updates) or (plan.tools == "live" and first_seen_turn(plan) > 1)
    return has_files and (plan.copy or needs_files)


def _header(plan: Plan, setting: Setting, folder: Path | None) -> Header:
    used = {name: upstream.public(url) for name, url in setting.upstreams.items()}
    earlier, parent = header_of(plan.tape), None if plan.updates else plan.tape
    return Header(
        upstreams=used if plan.calls_model else earlier.upstreams or {},
        variables=url_variables.variables_to_note(plan.tape),
        parent=Path(parent.source).name if parent else None,
        error_pattern=earlier.error_pattern if plan.error_text is ERROR_TEXT else plan.error_text.pattern,
        text_calls=plan.text_calls or (pattern_of(plan.tape) if plan.tape else None),
        parent_path=path_to_parent(parent, setting.output) if parent and setting.output else None,
        from_log=plan.plays_a_log or earlier.from_log,
        workspace=str(folder) if setting.workspace else earlier.workspace,
        guards=tuple(spec.label for spec in plan.guards) if plan.guards or plan.calls_model else earlier.guards,
    )
