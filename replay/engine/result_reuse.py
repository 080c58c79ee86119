"""`--reuse-results`: a call that the tape has gets its recorded result, and any other runs only if it is allowed.

There are two gates. A turn's calls are judged before the agent gets them, which needs no hook. Then each hooked
function is judged before it runs, since an agent may also call one by itself.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from replay.engine.hooks import HookCheck, has_framework, recorded_hooks, tool_of
from replay.engine.journal import Journal
from replay.engine.matching import Path
from replay.engine.plan import Plan
from replay.engine.playback import Playback
from replay.engine.recorded_tools import RecordedTools, Substitutes, dispatches
from replay.engine.requests import AgentRequest
from replay.engine.tool_code import CodeCheck
from replay.errors import HookError, NotAllowed
from replay.model.entries import ToolRun
from replay.model.run import FINAL_CALL
from replay.model.turns import Place, ToolCall, Turn
from replay.values import Json, Object, canonical, clip, dumps, group_by

PROVIDERS_MCP = "mcp_servers"  # the name by which --allow lets a provider call MCP servers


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
        self._runs = group_by(self._tape.all(ToolRun), lambda run: (run.turn, run.call))
        self._frameworks = {hook.function: hook.framework for hook in recorded_hooks(plan) if hook.framework}
        answered = [call for call in self._tape.calls if self._has_result(call)]
        self._by_tool = group_by(answered, lambda call: call.name)
        self._by_signature = group_by(answered, lambda call: call.signature)
        self._equal: dict[Place, ToolCall] = {}  # by the place of each call that the agent got
        self._taken: set[Place] = set()  # on the tape
        self._reused: dict[Place, ToolCall] = {}
        self._ran: dict[Place, ToolCall] = {}
        self._ran_with_no_call: list[ToolCall] = []
        self._refused: ToolCall | None = None
        self._changed: dict[str, None] = {}  # the functions whose code has changed
        self._stale: dict[str, None] = {}  # tools that kept a recorded result, though their code has changed

    def report(self, left_the_tape: bool) -> Reuse:
        ran = (*self._ran.values(), *self._ran_with_no_call)
        changed = tuple(self._changed)
        return Reuse(tuple(self._reused.values()), ran, self._refused, changed, left_the_tape, tuple(self._stale))

    def warnings(self) -> Iterator[str]:
        if self._stale and not self._plan.updates:  # pytest's summary says it
            flags = " ".join(f"--allow {clip(name)!r}" for name in self._stale)
            yield (
                f"The code behind {', '.join(map(clip, self._stale))} has changed, but the recorded results were kept. "
                f"To run the new code for real, give {flags}."
            )

    def equal_to(self, call: ToolCall) -> ToolCall | None:
        return self._equal.get(call.place)

    # The first gate: before the model is asked, and before the agent gets a turn.

    def check_request(self, request: AgentRequest) -> None:
        """Raise before a live call in which the provider could run tools that nothing here can hold."""
        if request.dialect.names_mcp_servers(request.record.settings) and PROVIDERS_MCP not in self._plan.allow:
            raise NotAllowed(
                "the request names MCP servers, whose tools the provider would run for real, so it was not sent. "
                f"To let them run, give --allow {PROVIDERS_MCP!r}"
            )

    def admit(self, turn: Turn, calls: Sequence[ToolCall]) -> list[ToolCall]:
        """Raise unless the agent may get all these calls. Gives the tape's calls that only a new hook can hold."""
        equal = {call.place: was for call in calls if (was := self._take_equal(turn, call))}
        new = [call for call in calls if call.place not in equal and not self._only_steers(call)]
        new += self._new_local_calls(turn)
        if forbidden := [call for call in new if call.name not in self._plan.allow]:
            raise self._refusal(turn, forbidden)
        in_doubt = [equal[call.place] for call in calls if call.place in equal and not self._is_held(call, equal)]
        self._equal |= equal
        for call in calls:
            was = equal.get(call.place)
            if call in new or (was and was.place not in self._runs and self._may_run_unheld(call)):
                self._ran[call.place] = call  # unless a hook yet takes it
        self._ran_with_no_call += [call for call in new if call not in calls]
        return in_doubt

    def _has_result(self, was: ToolCall) -> bool:
        """A run that ended with a call has no result for it, yet its agent got that call too."""
        stop = self._tape.stop
        was_stopped = stop is not None and (stop.turn, stop.moment) == (was.turn, "before_call")
        return not (was.refused or was_stopped)

    def _take_equal(self, turn: Turn, call: ToolCall) -> ToolCall | None:
        """The first equal call on the tape that no call of this run has had."""
        was = self._substitutes.on_tape(call)
        if was is None or not self._has_result(was):
            name = self._old_name(call.name, turn)
            exact = self._by_signature.get(ToolCall(name, call.args).signature, ())
            free = (each for some in (exact, self._by_tool.get(name, ())) for each in some if self._is_free(each))
            was = next((each for each in free if self._plan.masks.difference(each.args, call.args) is None), None)
        if was:
            self._taken.add(was.place)
        return was

    def _is_free(self, was: ToolCall) -> bool:
        return was.place not in self._taken

    @cached_property
    def _offered(self) -> dict[str, Json]:
        """Each tool that the tape's model was offered."""
        setups = {id(turn.setup): turn.setup for turn in self._tape.turns if turn.setup}
        return {name: tool for setup in setups.values() for name, tool in setup.tools.items()}

    def _old_name(self, name: str, turn: Turn) -> str:
        """A tool's name on the tape. It counts as renamed only if nothing else changed, and no other tool fits."""
        offered = turn.setup.tools if turn.setup else {}
        if name in self._offered or name not in offered:
            return name
        definition = _nameless(name, offered[name])
        gone, come = (
            [each for each, tool in tools.items() if each not in others and _nameless(each, tool) == definition]
            for tools, others in ((self._offered, offered), (offered, self._offered))
        )
        return gone[0] if len(gone) == len(come) == 1 else name

    def _only_steers(self, call: ToolCall) -> bool:
        """Whether a call is a handoff or a final answer, whose words may be new and which no tool acts on."""
        recorded = self._by_tool.get(call.name, ())
        never_ran = bool(recorded) and not any(was.place in self._runs for was in recorded)
        if has_framework(self._plan):  # the second gate stops it, should it reach a tool after all
            passed_dispatch = call.name in map(tool_of, self._frameworks)
            is_unanswered = all(was.result is None for was in recorded)
            return bool(FINAL_CALL.search(call.signature)) or (never_ran and (passed_dispatch or is_unanswered))
        return never_ran and bool(FINAL_CALL.search(call.signature)) and all(was.result is None for was in recorded)

    def _new_local_calls(self, turn: Turn) -> list[ToolCall]:
        """The calls of a provider's tools that the agent runs, such as a shell, and that the tape lacks."""
        if turn.number in self._playback.recorded_turn or not turn.server_calls:
            return []
        known = [call for each in self._tape.turns for call in each.server_calls]
        local = (call for call in turn.server_calls if call.runs_locally and call not in known)
        return [ToolCall(call.name, call.args, turn=turn.number) for call in local]

    def _may_run_unheld(self, call: ToolCall) -> bool:
        return call.name in self._plan.allow or self._plan.runs_every_tool

    def _is_held(self, call: ToolCall, equal: dict[Place, ToolCall]) -> bool:
        """Whether what held the tape's call is hooked now. Raises if it is not, and no hook was given in its place."""
        was = equal[call.place]
        functions = [run.function for run in self._runs.get(was.place, ())]
        lost = [each for each in functions if not self._is_hooked(each, was, call)]
        if lost and self._may_run_unheld(call):
            self._ran[call.place] = call
        elif lost and not self._hooks.has_given_hook:
            self._hooks.frameworks.require(self._frameworks[each] for each in lost if each in self._frameworks)
            raise HookError(
                f"{lost[0]} held {self._shown(was)} in the recording and is not hooked now, so the agent did not get "
                f"the call. Name its function with --hook NAME, or let it run with --allow {clip(call.name)!r}"
            )
        return self._may_run_unheld(call) or (bool(functions) and not lost)

    def _is_hooked(self, function: str, was: ToolCall, call: ToolCall) -> bool:
        if framework := self._frameworks.get(function):
            return self._hooks.frameworks.can_hold(framework)
        return any(self._stands_for(each, function, was, call) for each in self._hooks.functions)

    def _stands_for(self, function: str, recorded: str, was: ToolCall, call: ToolCall) -> bool:
        """Whether a function is a recorded one, perhaps renamed along with its tool."""
        return function == recorded or (tool_of(recorded), tool_of(function)) == (was.name, call.name)

    def _refusal(self, turn: Turn, calls: Sequence[ToolCall]) -> NotAllowed:
        self._refused = call = calls[0]
        recorded = self._by_tool.get(self._old_name(call.name, turn), ())
        is_repeat = any(was.args == call.args for was in recorded)
        why = "more often than in the recording" if is_repeat else "which the recording has no result for"
        names = dict.fromkeys(each.name for each in calls)
        flags = " ".join(f"--allow {clip(name)!r}" for name in names)
        others = "".join(f", and {self._shown(each)}" for each in calls[1:3])
        return NotAllowed(
            f"in turn {turn.number} the model called {self._shown(call)}, {why}{others}. The run ended before the "
            f"agent got that turn. To let {'them' if len(names) > 1 else 'the tool'} run for real, give {flags}"
        )

    def _shown(self, call: ToolCall) -> str:
        """Secrets are taken out before the arguments are cut short, or a part of one would be left."""
        return clip(self._journal.sink.scrub(f"{call.name}({_arguments(call.args)})"), 200)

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
        if is_replayed and self._plan.runs_every_tool:
            self._note_run(function, args, call)
            return None
        run = found or self._recorded_run(function, args, context, call)
        needed = self._name_to_allow(function, args, call)
        is_allowed = needed in self._plan.allow or tool_of(function) in self._plan.allow
        has_changed = bool(run and self._code.changed_file(run))
        if has_changed:
            self._changed[function] = None
        is_stale = has_changed and self._plan.tools not in ("recorded", "dry-run")
        if is_allowed and (run is None or is_stale or (found and wants_to_run)):
            self._note_run(function, args, call)
            return None
        if run is None:
            self._refused = shown = call if call and needed == call.name else ToolCall(tool_of(function), args)
            raise NotAllowed(
                f"the agent called {self._shown(ToolCall(function, args))}, which the recording has no result for, so "
                f"the run ended before it ran. To let it run for real, give --allow {clip(shown.name)!r}"
            )
        if is_stale:
            self._stale[needed] = None
        if call and call.place in self._equal:
            self._ran.pop(call.place, None)
            if not is_replayed:
                self._reused[call.place] = call
        return run

    def _note_run(self, function: str, args: Object, call: ToolCall | None) -> None:
        if call:
            self._ran[call.place] = call
        else:
            self._ran_with_no_call.append(ToolCall(tool_of(function), args))

    def _recorded_run(self, function: str, args: Object, context: set[Path], call: ToolCall | None) -> ToolRun | None:
        recorded, was = self._recorded, self._equal.get(call.place) if call else None
        if call is None:  # such as a call in a text that only the agent can read
            return recorded.take(function, args, context, None, [None, *recorded.turns()])
        # With threads, a function that is not told its tool may have been put down to another of the open calls.
        others = (self._equal.get(each.place) for each in self._journal.conversations.open_calls())
        candidates = [run for each in (was, *others) if each for run in recorded.left_for(each)]
        run = recorded.take_equal(function, args, context, [*candidates, *recorded.left_with_no_call()])
        if run is None and was and self._is_sure(function, args, call):
            # It runs the whole call, so what else it is given does not count: the call's id, the step, the history.
            run = next(
                (each for each in recorded.left_for(was) if self._stands_for(function, each.function, was, call)), None
            )
            if run:
                recorded.discard(run)
        if was and (run.outcome.get("cancelled") if run else function not in recorded.hooked):
            return self._substitutes.from_result(function, args, was)
        return run

    def _name_to_allow(self, function: str, args: Object, call: ToolCall | None) -> str:
        """The tool that a function runs, or the function's own name where that is in doubt."""
        own = tool_of(function)
        if call is None or (own != call.name and own in self._offered):
            return own
        if self._is_sure(function, args, call):
            return call.name
        others = (each for each in self._journal.conversations.open_calls() if each.name not in self._plan.allow)
        recorded = (run for each in others if (was := self.equal_to(each)) for run in self._recorded.left_for(was))
        may_be_anothers = call.name in self._plan.allow and any(run.function == function for run in recorded)
        return own if may_be_anothers else call.name

    def _is_sure(self, function: str, args: Object, call: ToolCall) -> bool:
        """Whether a function is the call's tool, or was given its name, or was given arguments that only it has."""
        if tool_of(function) == call.name or dispatches(args, call):
            return True
        given = [canonical(value) for value in args.values()]
        fitting = [each for each in self._journal.conversations.open_calls() if _is_given(each, given)]
        return fitting == [call]


def _is_given(call: ToolCall, given: Sequence[str]) -> bool:
    values = call.args.values() if isinstance(call.args, dict) else ()
    return bool(call.args) and (canonical(call.args) in given or bool(values and {*map(canonical, values)} <= {*given}))


def _nameless(name: str, tool: Json) -> str:
    """A tool's definition without its name, which frameworks also put into titles."""
    words = r"[\W_]*".join(map(re.escape, re.findall(r"[^\W_]+", name)))
    if not isinstance(tool, dict):
        return name

    def rest(value: Json, key: str = "") -> Json:
        if isinstance(value, dict):
            return {each: rest(item, each) for each, item in value.items()}
        if key == "title" and isinstance(value, str):
            return re.sub(words, "", value, flags=re.IGNORECASE)
        return value

    return canonical(rest({**tool, "name": ""}))


def _arguments(args: Json) -> str:
    return ", ".join(f"{key}={dumps(value)}" for key, value in args.items()) if isinstance(args, dict) else dumps(args)
