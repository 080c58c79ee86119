"""The places between steps where a run can be held, and the edits that a live run takes there.

Edits come before the guards, so that they judge what really happens. If they act, the run can be held once more.
"""

from collections.abc import Sequence

from replay.apis.composers import with_other_args
from replay.engine.conversations import Conversations
from replay.engine.edits import check_at
from replay.engine.journal import Journal
from replay.engine.plan import Plan
from replay.engine.playback import Playback
from replay.engine.ports import Checkpoint, Pause, Sink
from replay.engine.requests import AgentRequest
from replay.guards.trials import USER
from replay.model.entries import Edit, Result
from replay.model.run import Action, Moment, ToolCall
from replay.values import dumps


class Checkpoints:
    def __init__(
        self,
        plan: Plan,
        playback: Playback,
        conversations: Conversations,
        journal: Journal,
        sink: Sink,
        pause: Pause | None,
    ) -> None:
        self.has_edited = False
        self._pattern = plan.call_pattern()
        self._playback = playback
        self._conversations = conversations
        self._journal = journal
        self._sink = sink
        self._pause = pause

    async def before_guards(self, request: AgentRequest, moment: Moment, turn: int) -> list[Action]:
        """Make the edits of whoever pauses the run here, and give their actions."""
        playback = self._playback
        replayed = playback.is_replayed(request) if moment == "before_turn" else turn in playback.recorded_turn
        return await self._hold(request, moment, turn, [], not replayed)

    def settle(
        self,
        request: AgentRequest,
        moment: Moment,
        turn: int,
        calls: Sequence[ToolCall],
        verdicts: list[Action],
        given: list[Action],
    ) -> list[Action]:
        """The actions that count, from the guards' verdicts, the tape, and what was given at a pause."""
        return self._playback.reconcile(request, Checkpoint(moment, request.conversation, turn, calls, verdicts), given)

    async def after_guards(
        self, request: AgentRequest, moment: Moment, turn: int, actions: list[Action]
    ) -> list[Action]:
        """The actions to carry out, with any that a pause adds. One that makes the fork is live, whatever its turn."""
        if all(action.guard == USER for action in actions):
            return actions
        live = self._playback.is_live and not self._playback.is_replayed(request)
        return [*await self._hold(request, moment, turn, actions, live), *actions]

    async def _hold(
        self, request: AgentRequest, moment: Moment, turn: int, actions: list[Action], live: bool
    ) -> list[Action]:
        if self._pause is None:
            return []
        calls: Sequence[ToolCall] = () if moment == "before_turn" else self._conversations.calls_of(turn)
        text = request.turns[-1].text if moment == "before_call" else ""
        point = Checkpoint(moment, request.conversation, turn, calls, actions, live, text, self._pattern)
        if moment == "before_call":
            self._playback.paused.add(turn)
        given = await self._pause(point)
        if moment == "before_call":
            self._playback.paused.discard(turn)  # not if the pause was broken off
        for edit in given:
            if isinstance(edit, Edit):
                check_at(point, edit)
                self._make(request, edit)
        return [each for each in given if isinstance(each, Action)]

    def _make(self, request: AgentRequest, edit: Edit) -> None:
        self.has_edited = True
        if edit.change == "say":
            self._journal.edit(request, edit)
            return
        call = self._conversations.calls[edit.turn, edit.call or 0]
        if edit.change == "result":
            self._journal.edit(request, edit._replace(was=call.result))
            result = Result(*call.place, edit.text)
            self._conversations.answer(result)
            self._sink.write(result)
            return
        turn = request.turns[-1]
        assert turn.exchange is not None
        exchange = with_other_args(turn.exchange, call, edit.args, self._pattern)
        self._conversations.revise(request, exchange)
        self._journal.edit(request, edit._replace(was=dumps(call.args), late=True))
