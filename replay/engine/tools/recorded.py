"""The runs of hooked functions on a tape, arranged so that the agent's calls of them can be matched."""

from collections.abc import Callable, Iterable

from replay.analysis.differences.masks import Difference, Masks
from replay.analysis.differences.tool_runs import ORIGIN, Path, argument_difference, context_in
from replay.entries import Hook, ToolRun
from replay.run import Run, ToolCall
from replay.values import Object, canonical, group_by


class RecordedTools:
    """The recorded runs that the agent has not made again yet. Turns are numbered as on the tape."""

    def __init__(self, tape: Run, masks: Masks, scrub: Callable[[str], str], dry_run: bool) -> None:
        runs = tape.all(ToolRun)
        self.hooked = {hook.function for hook in tape.all(Hook)}
        # Format 1 has no line for a run that was cancelled, so there a call with no run proves nothing.
        self.has_every_run = all(run.context is not None for run in runs)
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
        for turn in turns:
            for run in self._of(function, turn, call):
                if self._difference(run, args, context) is None:
                    self.discard(run)
                    return run
        return None

    def nearest(self, function: str, call: ToolCall | None) -> ToolRun | None:
        """The run that a call of this function was most likely meant to be."""
        return next(iter(self._of(function, call.turn if call else None, call)), None)

    def left_for(self, call: ToolCall) -> list[ToolRun]:
        return [run for run in self._left.get(call.turn, ()) if run.call == call.position]

    def left(self) -> list[ToolRun]:
        return [run for runs in self._left.values() for run in runs]

    def turns(self) -> list[int | None]:
        return list(self._left)

    def discard(self, run: ToolRun) -> None:
        self._left[run.turn].remove(run)

    def how_it_differs(self, function: str, args: Object, context: set[Path], call: ToolCall | None) -> str:
        """Words for a call that `take` found no run for."""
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
