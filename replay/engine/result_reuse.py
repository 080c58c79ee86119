"""`--reuse-results`: a call that the tape has gets its recorded result, and any other runs only if it is allowed.

There are two gates. A turn's calls are judged before the agent gets them, which needs no hook. Then each hooked
function is judged before it runs, since an agent may also call one by itself.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from replay.engine.equal_calls import EqualCalls
from replay.engine.hooks import HookCheck, has_framework, recorded_hooks, tool_of
from replay.engine.journal import Journal
from replay.engine.matching import Path
from replay.engine.plan import Plan
from replay.engine.playback import Playback
from replay.engine.recorded_tools import RecordedTools, Substitutes, dispatches
from replay.engine.requests import AgentRequest
from replay.engine.tool_code import CodeCheck
from replay.errors import HookError, NotAllowed
from replay.model.entries import Snapshot, ToolRun
from replay.model.run import FINAL_CALL
from replay.model.turns import Place, ToolCall, Turn
from replay.values import Object, canonical, clip, dumps, group_by

PROVIDERS_MCP = "mcp_servers"  # the name by which --allow lets a provider call MCP servers
FINAL_CODE = re.compile(r'\{"code": ?"(?:\\n|\s)*final_answer\(')  # in the signature of a code agent's last call
MOST_SHOWN = 3  # of a turn's calls that are not allowed


class Reuse(NamedTuple):
    """What became of the calls in a fork that reuses results."""

    reused: tuple[ToolCall, ...] = ()  # of live turns, which got a recorded result
    ran: tuple[ToolCall, ...] = ()  # of any turn, which ran for real
    refused: ToolCall | None = None  # the one that ended the run
    changed: tuple[str, ...] = ()  # the hooked functions whose code has changed
    left_the_tape: bool = False  # the run did more, or less, than a play would let it
    kept: tuple[str, ...] = ()  # the tools that gave a recorded result, though their code has changed


class ResultReuse:
    """Both gates of one run. Here `call` is a call of this run, and `was` the equal call on the tape."""

    def __init__(
        self,
        plan: Plan,
        playback: Playback,
        journal: Journal,
        hooks: HookCheck,
        code: CodeCheck,
        recorded: RecordedTools,
        substitutes: Substitutes,
    ) -> None:
        self._plan, self._playback, self._journal, self._hooks = plan, playback, journal, hooks
        self._code, self._recorded, self._substitutes = code, recorded, substitutes
        self._tape = playback.tape.run
        self.equal = EqualCalls(self._tape, plan.masks)
        self._runs = group_by(self._tape.all(ToolRun), lambda run: (run.turn, run.call))
        self._frameworks = {hook.function: hook.framework for hook in recorded_hooks(plan) if hook.framework}
        self._has_framework = has_framework(plan)
        self._reused: dict[Place, ToolCall] = {}
        self._ran: dict[Place, ToolCall] = {}
        self._ran_with_no_call: list[ToolCall] = []
        self._refused: ToolCall | None = None
        self._changed: dict[str, None] = {}  # the functions whose code has changed
        self._stale: dict[str, None] = {}  # tools that kept a recorded result, though their code has changed

    @property
    def has_run_any(self) -> bool:
        return bool(self._ran or self._ran_with_no_call)

    def report(self, left_the_tape: bool) -> Reuse:
        ran = (*self._ran.values(), *self._ran_with_no_call)
        changed = tuple(self._changed)
        return Reuse(tuple(self._reused.values()), ran, self._refused, changed, left_the_tape, tuple(self._stale))

    def warnings(self) -> Iterator[str]:
        if self._stale and not self._plan.updates:  # pytest's summary says it
            yield (
                f"The code behind {', '.join(map(clip, self._stale))} has changed, but the recorded results were kept. "
                f"To run the new code for real, give {_allowing(self._stale)}."
            )
        wrote = {each.turn for each in self._tape.all(Snapshot) if each.files or each.folders}
        missed = (was for was in self._reused_on_tape() if was.turn in wrote and was.turn > self.equal.last_whole_turn)
        if was := next(missed, None):
            yield (
                f"The fork's files lack what {self._shown(was)} wrote in the recording. A reused call brings its files "
                "only once all the calls up to its turn have been made again."
            )

    def turn_of_files(self) -> int | None:
        """The tape's turn whose files the reused calls would have made, had they run."""
        latest = max((was.turn for was in self._reused_on_tape()), default=None)
        return latest and min(latest, self.equal.last_whole_turn)

    def _reused_on_tape(self) -> Iterator[ToolCall]:
        return filter(None, map(self.equal.of, self._reused.values()))

    # The first gate: before the model is asked, and before the agent gets a turn.

    def check_request(self, request: AgentRequest) -> None:
        """Raise before a live call in which the provider could run tools that nothing here can hold."""
        if request.dialect.names_mcp_servers(request.record.settings) and PROVIDERS_MCP not in self._plan.allow:
            raise NotAllowed(
                "the request names MCP servers, whose tools the provider would run for real, so it was not sent. "
                f"To let them run, give {_allowing([PROVIDERS_MCP])}"
            )

    def admit(self, turn: Turn, calls: Sequence[ToolCall], is_in_doubt: Callable[[ToolCall], bool]) -> list[ToolCall]:
        """Raise unless the agent may get all these calls. Gives the tape's calls that only a new hook can hold."""
        pairs = [(call, self.equal.pair(turn, call, self._substitutes.on_tape(call))) for call in calls]
        new = [call for call, was in pairs if was is None and not self._only_steers(turn, call)]
        new_local = self._new_local_calls(turn)
        if forbidden := [call for call in (*new, *new_local) if call.name not in self._plan.allow]:
            raise self._refusal(turn, forbidden)
        unheld = [(call, was) for call, was in pairs if was and not self._is_held(call, was)]
        unproven = [(call, was) for call, was in unheld if not self._may_run_unheld(call)]
        for call, was in unproven:
            if not (was.place in self._runs or is_in_doubt(was) or self._cannot_run_unseen(turn, call)):
                raise self._refusal(turn, [call])  # the recorded agent never ran it, so nothing shows a hook for it
        # A call counts as run from now on, unless a hook yet gives it a recorded result.
        self._ran |= {call.place: call for call in (*new, *(call for call, _ in unheld if self._may_run_unheld(call)))}
        self._ran_with_no_call += [] if self._has_framework else new_local  # the second gate counts a framework's
        return [was for _, was in unproven]

    def _cannot_run_unseen(self, turn: Turn, call: ToolCall) -> bool:
        """Whether a call needs no tool, or has to pass the second gate to reach one."""
        is_made_up = bool(turn.setup and turn.setup.tools and call.name not in turn.setup.tools and not call.in_text)
        if is_made_up or self._has_framework or self._only_steers(turn, call):
            return True
        runs = (run for was in self.equal.of_tool(call.name, turn) for run in self._runs.get(was.place, ()))
        dispatchers = {run.function for run in runs if dispatches(run.args, call)}
        hooked = self._hooks.functions
        return bool(dispatchers & hooked) or call.name in map(tool_of, (*hooked, *self._frameworks))

    def _only_steers(self, turn: Turn, call: ToolCall) -> bool:
        """Whether a call is a handoff or a final answer, whose words may be new and which no tool acts on."""
        recorded = self.equal.of_tool(call.name, turn)
        never_ran = bool(recorded) and not any(was.place in self._runs for was in recorded)
        never_answered = never_ran and all(was.result is None for was in recorded)
        is_final = bool(FINAL_CALL.search(call.signature))
        if not self._has_framework:
            return is_final and never_answered
        # Should such a call reach a tool after all, the second gate stops it.
        is_final = is_final or bool(FINAL_CODE.search(call.signature))
        return is_final or never_answered or (never_ran and call.name in map(tool_of, self._frameworks))

    def _new_local_calls(self, turn: Turn) -> list[ToolCall]:
        """The calls of a provider's tools that the agent runs, such as a shell, and that the tape lacks."""
        local = [call for call in turn.server_calls if call.runs_locally]
        known = [call for each in self._tape.turns for call in each.server_calls] if local else []
        return [ToolCall(call.name, call.args, turn=turn.number) for call in local if call not in known]

    def _may_run_unheld(self, call: ToolCall) -> bool:
        return call.name in self._plan.allow or self._plan.runs_every_tool

    def _is_held(self, call: ToolCall, was: ToolCall) -> bool:
        """Whether what held the tape's call is hooked now. Raises if it is gone, and nothing can take its place."""
        functions = [run.function for run in self._runs.get(was.place, ())]
        lost = [each for each in functions if not self._is_hooked(each, call, was)]
        if lost and not self._may_run_unheld(call) and not self._hooks.has_given_hook:
            self._hooks.frameworks.require(self._frameworks[each] for each in lost if each in self._frameworks)
            raise HookError(
                f"{lost[0]} held {self._shown(was)} in the recording and is not hooked now, so the agent did not get "
                f"the call. Name its function with --hook NAME, or let it run with {_allowing([call.name])}"
            )
        return bool(functions) and not lost

    def _is_hooked(self, function: str, call: ToolCall, was: ToolCall) -> bool:
        if framework := self._frameworks.get(function):
            return self._hooks.frameworks.can_hold(framework)
        return any(_stands_for(each, function, call, was) for each in self._hooks.functions)

    def _refusal(self, turn: Turn, calls: Sequence[ToolCall]) -> NotAllowed:
        self._refused = first = calls[0]
        made = (call for call in self._journal.conversations.calls.values() if call.place < first.place)
        is_repeat = any(call.signature == first.signature and self.equal.of(call) for call in made)
        why = " more often than in the recording" if is_repeat else ", which the recording has no result for"
        others = "".join(f", and {self._shown(call)}" for call in calls[1:MOST_SHOWN])
        tools = dict.fromkeys(call.name for call in calls)
        return NotAllowed(
            f"in turn {turn.number} the model called {self._shown(first)}{why}{others}. The run ended before the agent "
            f"got that turn. To let the tool{'s' * (len(tools) > 1)} run for real, give {_allowing(tools)}"
        )

    def _shown(self, call: ToolCall) -> str:
        """Secrets are taken out before the text is cut short, or a part of one would be left."""
        args = call.args
        given = ", ".join(f"{key}={dumps(args[key])}" for key in args) if isinstance(args, dict) else dumps(args)
        return f"{clip(call.name)}({clip(self._journal.sink.scrub(given), 200)})"

    # The second gate: before a hooked function runs.

    def answer(
        self,
        function: str,
        args: Object,
        context: set[Path],
        call: ToolCall | None,
        found: ToolRun | None,
        wants_to_run: bool,
    ) -> ToolRun | None:
        """The run whose outcome a function gives. None lets it run.

        `found` is the run of a replayed call, which `wants_to_run` if the fork point lies inside it.
        """
        is_replayed = found is not None or (call is not None and call.turn in self._playback.recorded_turn)
        run = found or self._recorded_run(function, args, context, call)
        tool = self._name_to_allow(function, args, call)
        is_allowed = not {tool, tool_of(function)}.isdisjoint(self._plan.allow)
        is_stale = self._notes_changed_code(function, run)
        is_needed = run is None or is_stale or (found is not None and wants_to_run)
        if (is_allowed and is_needed) or (is_replayed and self._plan.runs_every_tool):
            if call:
                self._ran[call.place] = call
            else:
                self._ran_with_no_call.append(ToolCall(tool, args))
            return None
        if run is None:
            self._refused = call if call and tool == call.name else ToolCall(tool, args)
            raise NotAllowed(
                f"the agent called {self._shown(ToolCall(tool_of(function), args))}, which the recording has no result "
                f"for, so the run ended before it ran. To let it run for real, give {_allowing([tool])}"
            )
        if is_stale:
            self._keep_stale(function, tool, call, run)
        if call and self.equal.of(call):
            self._ran.pop(call.place, None)
            if not is_replayed:
                self._reused[call.place] = call
        return run

    def _keep_stale(self, function: str, tool: str, call: ToolCall | None, run: ToolRun) -> None:
        """An update raises instead, since a broken tool would pass its test. A new name alone changes the code too."""
        was = self.equal.of(call)
        is_renamed = bool(call and was and call.name != was.name)
        if self._plan.updates and not is_renamed and (file := self._code.changed_file(run)):
            raise self._code.error(run, file, function, tool)
        self._stale[tool] = None

    def _notes_changed_code(self, function: str, run: ToolRun | None) -> bool:
        """Note a run whose code has changed. True unless --tools has said that its result is to be kept."""
        if run is None or not self._code.changed_file(run):
            return False
        self._changed[function] = None
        return self._plan.tools not in ("recorded", "dry-run")

    def _recorded_run(self, function: str, args: Object, context: set[Path], call: ToolCall | None) -> ToolRun | None:
        recorded, was = self._recorded, self.equal.of(call)
        if call is None:  # such as a call in a text that only the agent can read
            return recorded.take(function, args, context, None, [None, *recorded.turns()])
        # With threads, a function that is not told its tool may have been put down to another of the open calls.
        calls = filter(None, (was, *map(self.equal.of, self._journal.conversations.open_calls())))
        candidates = [*(run for each in calls for run in recorded.left_for(each)), *recorded.left_with_no_call()]
        run = recorded.take_equal(function, args, context, candidates)
        if was is None:
            return run
        if run is None and self._is_for(function, args, call):
            # The model's call is the same, so what else the function gets does not count: an id, a step, the history.
            run = next((run for run in recorded.left_for(was) if _stands_for(function, run.function, call, was)), None)
            if run:
                recorded.discard(run)
        lacks_outcome = run.outcome.get("cancelled") if run else function not in recorded.hooked
        return self._substitutes.from_result(function, args, was) if lacks_outcome else run

    def _name_to_allow(self, function: str, args: Object, call: ToolCall | None) -> str:
        """The tool that a function runs, or the function's own name where that is in doubt."""
        own = tool_of(function)
        if call is None or (own != call.name and own in self.equal.offered):
            return own
        if self._is_for(function, args, call) or call.name not in self._plan.allow:
            return call.name
        # It is not told its tool. If it has also served one that is not allowed, it may be serving that one now.
        served = (self._recorded.call_of(run) for run in self._tape.all(ToolRun) if run.function == function)
        return call.name if all(was and was.name in self._plan.allow for was in served) else own

    def _is_for(self, function: str, args: Object, call: ToolCall) -> bool:
        """Whether a function is the call's tool, or was given its name, or was given arguments that only it has."""
        if tool_of(function) == call.name or dispatches(args, call):
            return True
        given = set(map(canonical, args.values()))
        return [each for each in self._journal.conversations.open_calls() if _is_given(each, given)] == [call]


def _stands_for(function: str, recorded: str, call: ToolCall, was: ToolCall) -> bool:
    """Whether a function is a recorded one, perhaps renamed along with its tool."""
    return function == recorded or (tool_of(function), tool_of(recorded)) == (call.name, was.name)


def _is_given(call: ToolCall, given: set[str]) -> bool:
    values = call.args.values() if isinstance(call.args, dict) else [call.args]
    return bool(call.args) and (canonical(call.args) in given or given.issuperset(map(canonical, values)))


def _allowing(tools: Iterable[str]) -> str:
    return " ".join(f"--allow {clip(name)!r}" for name in tools)
