"""What a run has done so far. Each event is written to the sink here, and noted wherever it must be known."""

from collections.abc import Sequence
from dataclasses import replace

from replay.engine.conversations import Conversations
from replay.engine.estimates import SpendMeter
from replay.engine.model_history import ModelHistory
from replay.engine.plan import Plan
from replay.engine.ports import Sink
from replay.engine.requests import AgentRequest, References, SentRequest
from replay.guards.session import refusals_in, stop_in, text_for
from replay.model.entries import Edit, Exchange, ForkPoint, Result
from replay.model.run import Action
from replay.model.turns import ToolCall, Turn
from replay.values import Object


class Journal:
    """A run's conversations, the model's view of them, its spending, its stop, its fork point and its warnings."""

    def __init__(self, plan: Plan, sink: Sink) -> None:
        self.sink = sink
        self.conversations = Conversations(plan)
        self.history = ModelHistory()
        self.references = References()
        self.meter = SpendMeter(plan.limits_listed_cost)
        self.stop: Action | None = None
        self.fork_point: int | None = None
        self._is_update = plan.updates
        self.warnings: dict[str, None] = {}  # each once, in order
        self._curations: dict[int, list[Action]] = {}  # by conversation, until the turn that they precede has a number
        self._said: dict[AgentRequest, list[Edit]] = {}  # likewise

    @property
    def next_turn(self) -> int:
        return self.conversations.turns + 1

    def exchange(self, request: AgentRequest, exchange: Exchange, sent: SentRequest | None = None) -> Turn | None:
        """Write an attempt at a model call. Gives its turn, if it has a reply."""
        if not exchange.asked_by and (exchange.reply is not None or exchange.response.fault == "stopped"):
            for edit in self._said.pop(request, ()):
                self.sink.write(edit._replace(turn=self.next_turn))
        if exchange.reply is None:
            self.sink.write(exchange)
            return None
        turn = self.conversations.answered(request, exchange, sent)
        self.meter.count(turn)
        self.history.add_turn(turn)
        if not exchange.asked_by:
            for curation in self._curations.pop(request.conversation, ()):
                self.sink.write(replace(curation, turn=turn.number))
        self.sink.write(exchange._replace(turn=turn.number))
        return turn

    def actions(self, actions: list[Action]) -> Action | None:
        """Write advice, refusals and stops. Gives the stop, if there is one."""
        for action in actions:
            self.sink.write(action)
            self.history.apply(action)
        for position, refusal in sorted(refusals_in(actions).items()):
            self.sink.write(Result(refusal.turn, position, text_for(refusal), error=True, refused=True))
        stop = stop_in(actions)
        self.stop = self.stop or stop
        return stop

    def curation(self, curation: Action) -> None:
        self.history.apply(curation)
        self._curations.setdefault(curation.conversation, []).append(curation)

    def edit(self, request: AgentRequest, edit: Edit) -> None:
        self.history.edit(request.conversation, edit)
        if edit.change == "say":
            self.conversations.say(request, edit.text)
            self._said.setdefault(request, []).append(edit)
        else:
            self.sink.write(edit)

    def handed_over(self, request: AgentRequest, shown: Object, calls: Sequence[ToolCall]) -> None:
        """Note the reply that the agent gets, and the calls that it now has to run."""
        self.references.remember(request.dialect, shown)
        self.conversations.close(request, shown, calls)

    def fork(self) -> None:
        self.fork_point = self.next_turn
        if not self._is_update:  # that has no parent, once it has taken its place
            self.sink.write(ForkPoint(self.fork_point))

    def warn(self, warning: str | None) -> None:
        if warning:
            self.warnings[warning] = None
