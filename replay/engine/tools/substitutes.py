"""Chooses what a hooked function gives in place of running: a recorded run, or the text of the recorded result."""

from functools import cached_property

from replay.analysis.differences.tool_runs import Path
from replay.engine.conversations.tracking import Conversations
from replay.engine.plan import Plan
from replay.engine.playback import Playback
from replay.engine.ports import Files
from replay.engine.tools.attribution import dispatches
from replay.engine.tools.recorded import RecordedTools
from replay.entries import Snapshot, ToolRun
from replay.errors import Diverged
from replay.run import ToolCall
from replay.values import Object

NEVER_SENT = "[replay] The result of this call is not in the recording."


class Substitutes:
    """`call` is a call of this run, and `was` the same call on the tape."""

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
        """What stands in for a run. None lets the function run."""
        playback, recorded = self._playback, self._recorded
        was = self.on_tape(call)
        if was is None and (call or playback.is_live):
            return None
        if run := recorded.take(function, args, context, was, self._turns_to_search(was)):
            return self._from_result(function, args, was) if run.outcome.get("cancelled") else run
        if was and not self._should_have_a_run(function, was):
            return self._newly_hooked(function, args, was)
        if was is None and function not in recorded.hooked and self._plan.tools == "live":
            return None
        return self._called_otherwise(function, args, context, was)

    def _newly_hooked(self, function: str, args: Object, was: ToolCall) -> ToolRun | None:
        for inner in self._recorded.left_for(was):
            if dispatches(args, was) and not dispatches(inner.args, was):
                self._recorded.discard(inner)  # a dispatcher holds the tools behind it
        return self._from_result(function, args, was)

    def _called_otherwise(
        self, function: str, args: Object, context: set[Path], was: ToolCall | None
    ) -> ToolRun | None:
        """A divergence, or a fork point. Under --keep-going, the nearest recorded run stands in."""
        playback, recorded = self._playback, self._recorded
        if was is None and recorded.nearest(function, None) is None and playback.is_at_a_loose_end():
            return self._from_result(function, args, None)
        turn = was.turn if was else len(playback.recorded_turn)
        divergence = Diverged(turn if was else turn + 1, recorded.how_it_differs(function, args, context, was))
        playback.tool_differs(divergence, turn + 1)
        if not playback.is_live:
            return recorded.nearest(function, was) or self._from_result(function, args, was)
        if self._files:
            self._files.check_restored()
        return None

    def on_tape(self, call: ToolCall | None) -> ToolCall | None:
        turn = self._playback.recorded_turn.get(call.turn) if call else None
        if call is None or turn is None or (turn, call.position) in self._run_anew:
            return None
        return self._playback.tape.run.turns[turn - 1].calls[call.position]

    @cached_property
    def _run_anew(self) -> set[tuple[int, int | None]]:
        """The changed calls. Files are kept by the turn, so if theirs changed any, its other calls run again too."""
        tape, places = self._playback.tape.run, self._plan.new_calls
        changed_files = {each.turn for each in tape.all(Snapshot) if each.files or each.folders or each.gap}
        turns = (tape.turns[turn - 1] for turn, _ in places if turn in changed_files)
        return places | {call.place for turn in turns for call in turn.calls}

    def _turns_to_search(self, was: ToolCall | None) -> list[int | None]:
        """With threads, a run that names no call may have been put down to another conversation's, or to none."""
        if was is None:
            return [None, *self._recorded.turns()]
        others = (self._playback.recorded_turn.get(call.turn) for call in self._conversations.open_calls())
        return list(dict.fromkeys((was.turn, *others, None)))

    def _should_have_a_run(self, function: str, was: ToolCall) -> bool:
        """Whether the recording would show it, had the function been called for this call."""
        recorded = self._recorded
        if function not in recorded.hooked or was.refused or was.result is None:
            return False
        return recorded.has_every_run or was.place in recorded.places_run

    def _from_result(self, function: str, args: Object, was: ToolCall | None) -> ToolRun | None:
        """For a function with no run of its own, the text that the agent gave."""
        if was and was.result is not None and not was.refused:
            if was.in_text:
                self.gave_message = function
            given = self._before_edits.get(was.place, was.result)
            return ToolRun(0, function, args, {"value": given, "stands_in": True}, 0)
        if self._playback.is_live:
            return None
        return ToolRun(0, function, args, {"value": NEVER_SENT, "stands_in": True}, 0)
