"""What a recording that was interrupted does not say, so that a play ends there and blames no one."""

from replay.engine.tape import RecordedRequest, Tape
from replay.model.entries import Ending, Exchange, Header, ToolRun
from replay.model.run import Run, Turn
from replay.values import plural

KILLED = (129, 130, 137, 143)  # the statuses of a command that SIGHUP, SIGINT, SIGKILL or SIGTERM ended


def was_interrupted(run: Run) -> bool:
    ending = run.first(Ending)
    if ending is None:
        return run.cut_off and run.first(Header) is not None  # a cassette whose recorder was killed
    return ending.outcome == "interrupted" or bool(ending.paused) or ending.command_status in KILLED


class LooseEnds:
    """The places where an interrupted tape breaks off. Each thread of its agent may have left one."""

    def __init__(self, tape: Tape) -> None:
        self.reached: list[RecordedRequest] = []  # the last request of each conversation that the agent has used up
        self.reason = f"the recording was interrupted after {plural(len(tape.run.turns), 'turn')}"
        self._tape = tape
        self._paused = (tape.run.first(Ending) or Ending("")).paused
        self._cancelled = {run.turn for run in tape.run.all(ToolRun) if run.outcome.get("cancelled")}
        model_calls = (each for each in tape.run.all(Exchange) if each.request.is_model_call)
        self._last_followed = 0  # the last turn after whose reply another call was begun
        answered = 0
        for exchange in model_calls:
            self._last_followed = max(self._last_followed, exchange.outlook.settled if exchange.outlook else answered)
            answered += exchange.reply is not None

    def was_cut_short(self, turn: Turn, has_calls: bool) -> bool:
        """Whether a turn's calls were still paused, or may have been: a recorder that is killed cannot say.

        A call that the user broke off is no more to be run again than one that was never let through.
        """
        allowed = [call for call in turn.calls if not call.refused]
        finished = allowed and all(call.result is not None for call in allowed) and turn.number not in self._cancelled
        went_on = finished or turn.number <= self._last_followed
        return turn.number in self._paused or (has_calls and not went_on)

    def broke_off(self, request: RecordedRequest) -> bool:
        """Whether all that is left of a request is the attempt that was under way."""
        return all((turn, each.response.fault) == (self._tape.end, "hangup") for turn, each in request.left)

    def end_before(self, parent: RecordedRequest | None) -> RecordedRequest | None:
        """The loose end that a request which is not on the tape lies beyond. With none, the agent has changed."""
        if parent is None:
            return None if any(not each.claimed for each in self._openings()) else self.any_end()
        if self._tape.after(parent):
            return None
        last = parent.last_turn
        awaits_tools = last > 0 and bool(self._tape.run.turns[last - 1].calls)
        agent_moved_on = any(each.first.inside is None and each.first_turn > last for each in self._openings())
        return parent if awaits_tools or not agent_moved_on else None

    def any_end(self) -> RecordedRequest | None:
        """The latest conversation of which nothing is left to play."""
        requests = (each for each in reversed(self._tape.requests) if each.request.is_model_call)
        return next((each for each in requests if each.claimed and not each.left and not each.children), None)

    def left_unasked(self) -> list[RecordedRequest]:
        """What went on beside a conversation that has reached its end, or inside its tools.

        An agent that is told of the end need not ask for it.
        """
        if not self.reached:
            return []
        requests, reached = self._tape.requests, {each.first.conversation for each in self.reached}
        start = min(at for at, each in enumerate(requests) if each.first.conversation in reached)
        # Requests that are no model calls are all in conversation 0.
        beside = {each.first.conversation for each in requests[start:]} - {0}
        end = min(map(requests.index, self.reached))
        return [each for at, each in enumerate(requests) if each.first.conversation in beside or at > end]

    def _openings(self) -> list[RecordedRequest]:
        return [each for each in self._tape.requests if each.request.is_model_call and each.request.base is None]
