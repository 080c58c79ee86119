"""The recorded runs of hooked functions, and which of them answers a call that must not run."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from replay.engine.conversations import Conversations
from replay.engine.matching import ORIGIN, Difference, Masks, Path, argument_difference, context_in
from replay.engine.plan import Plan
from replay.engine.playback import Playback
from replay.engine.ports import Files
from replay.errors import Diverged
from replay.model.entries import Hook, Snapshot, ToolRun
from replay.model.run import Run
from replay.model.turns import Place, ToolCall, Turn
from replay.values import Json, Object, canonical, group_by

NEVER_SENT = "[replay] The result of this call is not in the recording."


class RecordedTools:
    """The recorded runs that the agent has not made again yet. Turns are numbered as on the tape."""

    def __init__(self, tape: Run, masks: Masks, scrub: Callable[[str], str], dry_run: bool) -> None:
        runs = tape.all(ToolRun)
        self.hooked = {hook.function for hook in tape.all(Hook)}
        self.places_run = {(run.turn, run.call) for run in runs}
        self._tape = tape
        self._masks = masks
        self._scrub = scrub
        self._left = group_by(runs, lambda run: run.turn)
        self.by_turn = group_by(runs, lambda run: run.turn)
        # A dry run is for trying a changed function, such as one whose rule a captured flag switches on.
        self._context = context_in(runs) | ({(ORIGIN,)} if dry_run else set())

    def take(
        self, function: str, args: Object, context: set[Path], call: ToolCall | None, turns: Iterable[int | None]
    ) -> ToolRun | None:
        """An equal run: of `call` if it has one, or else from the first of `turns` that has."""
        return self.take_equal(
            function, args, context, (run for turn in turns for run in self._of(function, turn, call))
        )

    def take_equal(self, function: str, args: Object, context: set[Path], runs: Iterable[ToolRun]) -> ToolRun | None:
        for run in runs:
            if run.function == function and self._difference(run, args, context) is None:
                self.discard(run)
                return run
        return None

    def nearest(self, function: str, call: ToolCall | None) -> ToolRun | None:
        """The run that a call of this function was most likely meant to be."""
        return next(iter(self._of(function, call.turn if call else None, call)), None)

    def left_for(self, call: ToolCall) -> list[ToolRun]:
        return [run for run in self._left.get(call.turn, ()) if run.call == call.position]

    def left_with_no_call(self) -> list[ToolRun]:
        return list(self._left.get(None, ()))

    def left(self) -> list[ToolRun]:
        return [run for runs in self._left.values() for run in runs]

    def turns(self) -> list[int | None]:
        return list(self._left)

    def discard(self, run: ToolRun) -> None:
        self._left[run.turn].remove(run)

    def how_it_differs(self, function: str, args: Object, context: set[Path], call: ToolCall | None) -> str:
        """The text of the divergence, for a call that `take` found no run for."""
        nearest, given = self.nearest(function, call), self._scrub(canonical(args))
        if nearest and (difference := self._difference(nearest, args, context)):
            before, after = difference.excerpts(scrub=self._scrub)
            field = self._scrub(difference.field)
            what = f"the agent called {function} with other arguments: {field} changed"
            if field.startswith(ORIGIN):
                what = f"the agent called another function named {function}: {field.removeprefix(ORIGIN + '.')} changed"
            lines = [what, f"  recorded: {before}", f"  now:      {after}", self._masks.suggestion(difference)]
            lines.append("If a held tool would have set it, mask it with --ignore, or give --tools live.")
            return "\n".join(filter(None, lines))
        if call and (others := self.left_for(call)):
            return f"the agent called {function} for {self._scrub(str(call))}, where it called {others[0].function}"
        if call and call.place in self.places_run:
            return f"the agent called {function} more often than it did in the recording, with {given:.200}"
        return f"the agent called {function} with {given:.200}, and the recording has no result for that"

    def call_of(self, run: ToolRun) -> ToolCall | None:
        return None if run.turn is None or run.call is None else self._tape.turns[run.turn - 1].calls[run.call]

    def _of(self, function: str, turn: int | None, call: ToolCall | None) -> list[ToolRun]:
        runs = (run for run in self._left.get(turn, ()) if run.function == function)
        return sorted(runs, key=lambda run: call is None or run.call != call.position)

    def _difference(self, run: ToolRun, args: Object, context: set[Path]) -> Difference | None:
        return argument_difference(run, self.call_of(run), args, context | self._context, self._masks)


# Tells which of the model's calls a hooked function is running.


class Attribution:
    """Matches runs of hooked functions to open calls, by name, arguments and thread."""

    def __init__(self) -> None:
        self.runs: Counter[Place] = Counter()  # how many each call has had
        self._callers: dict[int, str | None] = {}
        self._inside: dict[int, int | None] = {}  # for each turn, the tool run that asked for it

    def expect(self, turn: Turn, caller: str | None) -> None:
        self._callers[turn.number] = caller
        self._inside[turn.number] = turn.exchange.inside if turn.exchange else None

    def has_asked(self, process: int, outside_tools: bool = False) -> bool:
        """Whether a process has called the model."""
        turns = (turn for turn, caller in self._callers.items() if process_of(caller) == process)
        return any(not outside_tools or self._inside[turn] is None for turn in turns)

    def knows_caller(self, turn: int) -> bool:
        """Whether the hook marked the request for a turn."""
        return self._callers.get(turn) is not None

    def made_inside(self, run: int, calls: Sequence[ToolCall]) -> list[ToolCall]:
        """Of these calls, the ones that a subagent made during the given run of a tool."""
        return [call for call in calls if self._inside.get(call.turn) == run]

    def call_behind(
        self, function: str, args: Object, caller: str | None, open_calls: Sequence[ToolCall]
    ) -> ToolCall | None:
        given = {canonical(value) for value in (function.rpartition(".")[2], args, *_values_in(args))}

        def fit(call: ToolCall) -> tuple[bool, ...]:
            """The signs that it is this call, surest first."""
            values = call.args.values() if isinstance(call.args, dict) else [call.args]
            same_args = canonical(call.args) in given or all(canonical(value) in given for value in values)
            return (
                canonical(call.id) in given,
                same_args and canonical(call.name) in given,
                canonical(call.args) in given,
                caller is not None and self._callers.get(call.turn) == caller,
                canonical(call.name) in given,
                same_args,
                not self.runs[call.place],
            )

        call = max(open_calls, key=fit, default=None)
        if call is not None:
            self.runs[call.place] += 1
        return call


def process_of(caller: str | None) -> int | None:
    """The process in the hook's mark on a request."""
    process = (caller or "").partition("-")[0]
    return int(process) if process.isdecimal() else None


def dispatches(args: Object, call: ToolCall) -> bool:
    """Whether a function was told which tool to run."""
    return call.name in _values_in(args)


def _values_in(args: Json, depth: int = 3) -> Iterator[Json]:
    if not isinstance(args, dict | list):
        return
    for value in args.values() if isinstance(args, dict) else args:
        yield value
        if depth:
            yield from _values_in(value, depth - 1)


# Chooses what a hooked function gives in place of running: a recorded run, or the text of the recorded result.


class Substitutes:
    """Finds the value of a held function. Here `call` is a call of this run, and `was` the same call on the tape."""

    def __init__(
        self, plan: Plan, playback: Playback, conversations: Conversations, recorded: RecordedTools, files: Files | None
    ) -> None:
        self.gave_message: str | None = None  # a function that returned a whole message, for a call in text
        self._plan = plan
        self._playback = playback
        self._conversations = conversations
        self._recorded = recorded
        self._files = files
        result_edits = (edit for edit in playback.tape.run.edits if edit.change == "result")
        self._before_edits = {(edit.turn, edit.call): edit.was for edit in result_edits}

    def find(self, function: str, args: Object, context: set[Path], call: ToolCall | None) -> ToolRun | None:
        """The run whose outcome the function gives. None lets the function run."""
        playback, recorded = self._playback, self._recorded
        was = self.on_tape(call)
        if was is None and (call or playback.is_live):
            return None
        if run := recorded.take(function, args, context, was, self._turns_to_search(was)):
            return self.from_result(function, args, was) if run.outcome.get("cancelled") else run
        if was and not self._should_have_a_run(function, was):
            return self._newly_hooked(function, args, was)
        if was is None and (in_text := self._logged_call_in_text()):
            return self.from_result(function, args, in_text)
        if was is None and function not in recorded.hooked and self._plan.runs_every_tool:
            return None
        return self._called_otherwise(function, args, context, was)

    def _logged_call_in_text(self) -> ToolCall | None:
        """A log's call in the latest turn. The run itself may know a text for a call only once it is answered."""
        log, latest = self._playback.log, self._playback.recorded_turn.get(self._conversations.turns)
        calls = log.run.turns[latest - 1].calls if log and latest else ()
        return next((call for call in calls if call.in_text), None)

    def _newly_hooked(self, function: str, args: Object, was: ToolCall) -> ToolRun | None:
        for inner in self._recorded.left_for(was):
            if dispatches(args, was) and not dispatches(inner.args, was):
                self._recorded.discard(inner)  # a dispatcher holds the tools behind it
        return self.from_result(function, args, was)

    def _called_otherwise(
        self, function: str, args: Object, context: set[Path], was: ToolCall | None
    ) -> ToolRun | None:
        """A divergence, or a fork point. Under --keep-going, the nearest recorded run answers."""
        playback, recorded = self._playback, self._recorded
        if was is None and recorded.nearest(function, None) is None and playback.is_at_a_loose_end():
            return self.from_result(function, args, None)
        turn = was.turn if was else len(playback.recorded_turn)
        divergence = Diverged(turn if was else turn + 1, recorded.how_it_differs(function, args, context, was))
        playback.tool_differs(divergence, turn + 1)
        if not playback.is_live:
            return recorded.nearest(function, was) or self.from_result(function, args, was)
        if self._files:
            self._files.check_restored()
        return None

    def on_tape(self, call: ToolCall | None) -> ToolCall | None:
        turn = self._playback.recorded_turn.get(call.turn) if call else None
        if call is None or turn is None or (turn, call.position) in self._run_anew:
            return None
        calls = self._playback.tape.run.turns[turn - 1].calls
        return calls[call.position] if call.position < len(calls) else None  # only now read as a call in text

    @cached_property
    def _run_anew(self) -> set[tuple[int, int | None]]:
        """The changed calls. Files are kept by the turn, so if theirs changed any, its other calls run again too."""
        tape, places = self._playback.tape.run, self._plan.new_calls
        changed_files = {each.turn for each in tape.all(Snapshot) if each.files or each.folders or each.gap}
        turns = (tape.turns[turn - 1] for turn, _ in places if turn in changed_files)
        return places | {call.place for turn in turns for call in turn.calls}

    def _turns_to_search(self, was: ToolCall | None) -> list[int | None]:
        """The turns that may have the run. With threads, it may be recorded under another call, or under none."""
        if was is None:
            return [None, *self._recorded.turns()]
        others = (self._playback.recorded_turn.get(call.turn) for call in self._conversations.open_calls())
        return list(dict.fromkeys((was.turn, *others, None)))

    def _should_have_a_run(self, function: str, was: ToolCall) -> bool:
        """Whether the recording would show it, had the function been called for this call."""
        return function in self._recorded.hooked and not was.refused and was.result is not None

    def from_result(self, function: str, args: Object, was: ToolCall | None) -> ToolRun | None:
        """A run made of the result that the agent sent, for a function that has no recorded run."""
        if was and was.result is not None and not was.refused:
            if was.in_text:
                self.gave_message = function
            given = self._before_edits.get(was.place, was.result)
            return ToolRun(0, function, args, {"value": given, "stands_in": True}, 0)
        if self._playback.is_live:
            return None
        return ToolRun(0, function, args, {"value": NEVER_SENT, "stands_in": True}, 0)
