"""Makes turns of one agent's events, and takes them to the driver."""

from collections.abc import Sequence

from replay.entries import Result
from replay.guard_hook.events import BATCH, BEFORE, FROM_TIMER, FROM_USER, PROMPT, Event, ToolUse
from replay.guards.base import NextTurn
from replay.guards.driver import Driver, stop_in
from replay.run import Action, Place, ToolCall, Turn

CONVERSATION = 1  # each agent has a driver of its own
CALLS_KEPT = 500
UNSEEN = ("a reply that the hook was not shown",)  # so that no guard takes it for an empty one


class AgentTurns:
    """Where one agent's run stands, between two events.

    No event marks the start of a reply, and a batch event marks its end. Until a batch event has been seen, a result
    or a refusal is taken to end the reply.
    """

    def __init__(self) -> None:
        self.stop: Action | None = None
        self._turn = 0
        self._calls_in_turn = 0  # 0 once the turn is over
        self._sees_batches = False
        self._prompt: str | None = None
        self._places: dict[str, Place | None] = {}  # by a call's id. None when it needs no result, or has had it

    def take(self, event: Event, driver: Driver) -> list[Action]:
        if event.name == PROMPT:
            if event.source in (*FROM_USER, *FROM_TIMER) and not self.stop:
                self._take_prompt(event.prompt, driver)
            self._calls_in_turn = 0
            return []
        if self.stop:
            return [self.stop]
        self._sees_batches |= event.name == BATCH
        step = self._take_call if event.name == BEFORE else self._take_result
        actions = [action for use in event.uses for action in step(use, driver)]
        is_settled = event.name != BEFORE or _any_acts(actions)
        if event.name == BATCH or (is_settled and not self._sees_batches):
            self._calls_in_turn = 0
        self.stop = stop_in(actions)
        return actions

    def _take_prompt(self, prompt: str, driver: Driver) -> None:
        if self._turn or self._prompt is not None:
            # The user speaks after a reply with no calls. That is over, so there is nothing left to act on.
            self._begin_turn(driver, None)
        self._prompt = prompt

    def _begin_turn(self, driver: Driver, call: ToolCall | None) -> list[Action]:
        self._turn += 1
        prompt, self._prompt = self._prompt, None
        actions = driver.before_turn(NextTurn(self._turn, CONVERSATION, prompt is not None, None))
        if stop := stop_in(actions):
            return [stop]
        calls, attachments = ((call,), ()) if call else ((), UNSEEN)
        return driver.judge(Turn(self._turn, CONVERSATION, calls=calls, prompt=prompt, attachments=attachments))

    def _take_call(self, use: ToolUse, driver: Driver) -> list[Action]:
        position = self._calls_in_turn
        turn = self._turn if position else self._turn + 1
        call = ToolCall(use.name, use.args, use.id, turn, position)
        actions = driver.judge_another(CONVERSATION, call) if position else self._begin_turn(driver, call)
        self._calls_in_turn += 1
        self._places[use.id] = None if _any_acts(actions) else call.place
        if len(self._places) > CALLS_KEPT:
            del self._places[next(iter(self._places))]
        return actions

    def _take_result(self, use: ToolUse, driver: Driver) -> list[Action]:
        if use.interrupted:  # it says nothing of what the call gives
            self._places[use.id] = None
            return []
        # A call that fails its tool's own checks, such as an edit of text that is not there, is only told afterwards.
        actions = [] if use.id in self._places else self._take_call(use, driver)
        if (place := self._places[use.id]) is None:
            return actions
        self._places[use.id] = None
        call = ToolCall(use.name, use.args, use.id, *place).answered(Result(*place, use.result, use.is_error))
        return actions + driver.after_call(CONVERSATION, call)


def _any_acts(actions: Sequence[Action]) -> bool:
    return any(action.acts for action in actions)
