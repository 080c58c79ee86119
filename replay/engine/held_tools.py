"""Answers the tool hook: whether a hooked function runs, and what it gave when it was recorded."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from replay.engine.hooks import MCP, HookCheck, function_for
from replay.engine.journal import Journal
from replay.engine.matching import Path
from replay.engine.plan import Plan, first_seen_turn
from replay.engine.playback import Playback
from replay.engine.ports import Files, Incoming
from replay.engine.recorded_tools import Attribution, RecordedTools, Substitutes, process_of
from replay.engine.result_reuse import ResultReuse
from replay.engine.tape import RecordedRequest
from replay.engine.tool_code import CodeCheck, as_code
from replay.errors import Diverged, HookError
from replay.guards.trials import first_departure
from replay.model.entries import ToolRun
from replay.model.turns import ToolCall, Turn
from replay.values import Object, clip


class Begun(NamedTuple):
    """A run of a hooked function that has not ended."""

    function: str
    args: Object
    context: set[Path]
    call: ToolCall | None
    recorded: ToolRun | None
    process: int


class Dispatch(NamedTuple):
    """A call that has reached a framework's dispatch point."""

    framework: str
    tool: str
    args: Object
    call_id: str | None
    context: Sequence[Sequence[str | int]]
    caller: str | None
    process: int
    inside: int | None  # the tool run in progress there
    steers: bool  # a handoff, a subagent or a final answer, which always runs
    state: str | None  # what the tool keeps from one call to the next
    file: str  # the user's file that holds its code, if there is one
    can_run_dry: bool

    @property
    def function(self) -> str:
        return function_for(self.tool, self.framework)


class HeldTools:
    """The hooked functions of one run."""

    def __init__(self, plan: Plan, playback: Playback, journal: Journal, hooks: HookCheck, files: Files | None) -> None:
        self._plan, self._playback, self._journal = plan, playback, journal
        self.code = CodeCheck(plan)
        self._attribution = Attribution()
        self._recorded = RecordedTools(
            playback.tape.run, plan.masks, journal.sink.scrub, dry_run=plan.tools == "dry-run"
        )
        self._substitutes = Substitutes(plan, playback, journal.conversations, self._recorded, files)
        self.reuse = (
            ResultReuse(plan, playback, journal, hooks, self.code, self._recorded, self._substitutes)
            if plan.reuse_results
            else None
        )
        self._latest_caller: dict[str | None, str | None] = {}
        self._begun: dict[int, Begun] = {}
        self._count = 0
        self._attended: set[int] = set()  # replayed turns whose calls went to an agent that runs tools
        self._dispatched: set[str] = set()  # the tools that a framework runs. It may turn a bad call down by itself
        self._processes: dict[int, int] = {}  # the process of each of a framework's tool runs, by the run's number
        self._lost_state: dict[str, None] = {}

    @property
    def is_running(self) -> bool:
        """Whether a hooked function has begun and not ended."""
        return bool(self._begun)

    def has_taken(self, call: ToolCall) -> bool:
        """Whether a call has reached a hooked function or a dispatch point."""
        return bool(self._attribution.runs[call.place])

    def expect(self, turn: Turn, caller: str | None) -> None:
        """Note a turn whose calls the agent is about to get."""
        self._attribution.expect(turn, self._latest_caller.pop(caller, caller))
        if turn.number in self._playback.recorded_turn:
            self._attended.add(turn.number)

    def retried(self, first: Incoming, retry: Incoming) -> None:
        """Note that the reply to a request will reach the agent through a later attempt."""
        self._latest_caller[first.caller] = retry.caller

    def run_behind(self, caller: str | None, thread_of: int | None, started: Callable[[int, int], bool]) -> int | None:
        """The tool run in progress that makes a request, where the hook does not know of one.

        A request is put down to a run if it cannot be the agent's own: it comes from a thread or a program that the run
        started, or through a client that the hook does not mark. `started` says whether a process has started another.
        """
        if thread_of in self._begun:
            return thread_of
        process = process_of(caller)
        for number, run in reversed(self._begun.items()):
            if process is None:
                if run.call and self._attribution.knows_caller(run.call.turn):
                    return number
            elif not self._attribution.has_asked(process, outside_tools=True) and started(run.process, process):
                return number
        return None

    def begin(
        self, function: str, args: Object, context: Sequence[Sequence[str | int]], caller: str | None, process: int
    ) -> Object:
        """Decide on one run of a hooked function: "live", "recorded" or "dry-run"."""
        call = self._attribution.call_behind(function, args, caller, self._journal.conversations.open_calls())
        return self._begin(function, args, context, call, self._playback.fork_turn, process)

    def dispatch(self, given: Dispatch) -> Object | None:
        """Decide on a framework's call. None leaves it alone, as a part of the tool run in progress."""
        calls = self._journal.conversations.open_calls()
        running_in = {self._processes.get(number) for number in self._begun} - {None}
        if running_in and given.process not in running_in and not self._attribution.has_asked(given.process):
            return None  # a program that a tool started, such as a project's tests, with tools of its own
        if given.inside is not None:
            calls = self._attribution.made_inside(given.inside, calls)
        is_inside = given.inside is not None
        if given.framework == MCP:
            # The hook loses sight of a run that hands its work to another task, such as the one that owns a session.
            outer = [run.call for run in self._begun.values() if not run.function.endswith(function_for("", MCP))]
            taken = {call.place for call in outer if call}
            calls = [call for call in calls if call.place not in taken and _asks_for(call, given.tool)]
            if outer:
                is_inside, calls = True, [call for call in calls if _has_arguments_of(call, given.args)]
        if is_inside and not calls:
            return None
        clues = {"name": given.tool, "id": given.call_id, "args": given.args}
        call = self._attribution.call_behind("", clues, given.caller, calls)
        self._dispatched.add(given.tool)
        if given.steers:
            return {"mode": "unheld"}
        order = self._begin(given.function, given.args, given.context, call, self._first_new_turn, given.process)
        self._processes[order["number"]] = given.process
        if given.state and (order["mode"] != "live" or first_seen_turn(self._plan) > 1):
            self._lost_state[given.state] = None
        if order["mode"] == "dry-run" and not given.can_run_dry:
            self._journal.warn(
                f"A dry run cannot reach into {given.function}, so it gave the recorded result. "
                "To try a guard in there, give --tools live."
            )
            order["mode"] = "recorded"
        return order

    @cached_property
    def _first_new_turn(self) -> int | None:
        """Where a fork will leave the recording, as far as that is known beforehand."""
        plan = self._plan
        departure = first_departure(plan.tape, plan.guards) if plan.tape and plan.forks and plan.guards else None
        return min(filter(None, (self._playback.fork_turn, departure and departure.fork_turn)), default=None)

    def _begin(
        self,
        function: str,
        args: Object,
        context: Sequence[Sequence[str | int]],
        call: ToolCall | None,
        fork_turn: int | None,
        process: int,
    ) -> Object:
        paths = set(map(tuple, context))
        recorded = self._substitutes.find(function, args, paths, call)
        runs = recorded is None or self._plan.runs_every_tool or self._forks_inside(recorded, fork_turn)
        if self.reuse:
            recorded = self.reuse.answer(function, args, paths, call, recorded, wants_to_run=runs)
            runs = recorded is None
        self._count += 1
        self._begun[self._count] = Begun(function, args, paths, call, recorded, process)
        if recorded is None or runs:
            return {"number": self._count, "mode": "live"}
        if self._plan.tools is None and not self.reuse and (file := self.code.changed_file(recorded)):
            raise self.code.error(recorded, file, function, call.name if call else None)
        if "unrecordable" in recorded.outcome:
            raise HookError(_unrecordable(function, recorded.outcome))
        return {
            "number": self._count,
            "mode": "dry-run" if self._plan.tools == "dry-run" else "recorded",
            "outcome": recorded.outcome,
        }

    def end(
        self,
        number: int,
        outcome: Object | None,
        seconds: float,
        changed: Sequence[Sequence[str | int]] = (),
        left: Sequence[tuple[str, str]] | None = None,
        code: Sequence[Sequence[str]] = (),
    ) -> list[RecordedRequest]:
        """Record how a run ended, and give the model calls that it did not make because it was held.

        With no `outcome` it gave the recorded one. `changed` has the paths to what it changed in place, and `left`
        the files and variables that it changed. `code` is what it ran.
        """
        function, args, context, call, recorded, _ = self._begun.pop(number)
        context |= set(map(tuple, changed))
        skipped = []
        if outcome is None:
            assert recorded is not None
            outcome, seconds, skipped = recorded.outcome, recorded.seconds, self._made_inside(recorded)
            context |= set(map(tuple, recorded.context))
            left, code = recorded.left, self.code.kept(function, recorded)
        if "unrecordable" in outcome:
            self._journal.warn(_unrecordable(function, outcome))
        if kinds := outcome.get("as_text"):
            self._journal.warn(f"{function} gave a {clip(', '.join(kinds))}, of which only the text can be replayed.")
        turn, position = call.place if call else (None, None)
        paths = sorted(map(list, context), key=str)
        run = ToolRun(number, function, args, outcome, round(seconds, 4), turn, position, paths, left, as_code(code))
        self._journal.sink.write(run)
        return skipped

    def on_tape(self, call: ToolCall) -> ToolCall | None:
        """The same call on the tape, if it was replayed."""
        return self._substitutes.on_tape(call)

    def saw(self, call: ToolCall) -> bool:
        """Whether a hook has had the call."""
        return bool(self._attribution.runs[call.place]) or call.name in self._dispatched

    def passed_no_hook(self, call: ToolCall) -> ToolCall | None:
        """The tape's call, if an agent got it and no hook has had it."""
        if self.reuse and not self.saw(call):
            return self.reuse.equal.of(call)
        return self.on_tape(call) if call.turn in self._attended and not self.saw(call) else None

    def first_unmade(self, hooked_now: Collection[str]) -> Diverged | None:
        """At the end of a play: the first recorded run of a function that is still hooked, and was not called."""
        reached = {None, *(self._playback.recorded_turn[turn] for turn in self._attended)}
        for run in self._recorded.left():
            if run.function in hooked_now and run.turn in reached:
                call = self._recorded.call_of(run)
                what = f"{run.function} for {call}" if call else run.function
                reason = f"the agent did not call {what}, as it did when recorded"
                return Diverged(run.turn or len(self._playback.recorded_turn), self._journal.sink.scrub(reason))
        return None

    def warnings(self) -> Iterator[str]:
        yield from self.reuse.warnings() if self.reuse else ()
        if (function := self._substitutes.gave_message) and self._playback.diverged:
            yield (
                f"{function} was not hooked while recording, so it returned the whole message that the model "
                "got. If the agent adds words to what it returns, such as 'Observation:', record again with the hook."
            )
        could_be_missed = self._journal.fork_point is not None and (self.reuse is None or self.reuse.has_run_any)
        for state in self._lost_state if could_be_missed else ():
            yield (
                f"The turns before the fork point did not run, so the live turns lacked {state}. "
                "To build that state again, fork with --tools live."
            )

    def _made_inside(self, recorded: ToolRun) -> list[RecordedRequest]:
        """The model calls that a run made, with those that its subagents' tools made."""
        numbers, requests = [recorded.number], []
        for number in numbers:
            made = [request for request in self._playback.tape.made_inside.get(number, ()) if request.left]
            inner = (run for each in made for turn, _ in each.left for run in self._recorded.by_turn.get(turn, ()))
            numbers += {run.number for run in inner} - set(numbers)
            requests += made
        return requests

    def _forks_inside(self, recorded: ToolRun, fork_turn: int | None) -> bool:
        return fork_turn is not None and any(each.left[-1][0] >= fork_turn for each in self._made_inside(recorded))


def _asks_for(call: ToolCall, tool: str) -> bool:
    """Whether a call is for a server's tool, perhaps with the server's name before it, or through a general tool.

    A tool of the agent's own may also call a server, and holding that part does not hold the tool.
    """
    asked, named = (re.sub(r"[\W_]+", "_", name).lower() for name in (call.name, tool))
    return f"_{asked}".endswith(f"_{named}") or (isinstance(call.args, dict) and tool in call.args.values())


def _has_arguments_of(call: ToolCall, args: Object) -> bool:
    return isinstance(call.args, dict) and (call.args.items() <= args.items() or args in call.args.values())


def _unrecordable(function: str, outcome: Object) -> str:
    return (
        f"{function} returned {outcome['unrecordable']} that JSON cannot hold as it is, so it cannot be replayed. "
        "Hook a function that returns JSON values, or play with --tools live"
    )
