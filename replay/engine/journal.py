"""What a run has done so far."""

from dataclasses import replace

from replay.apis import DIALECTS
from replay.apis.providers import PROVIDERS
from replay.engine.budget import SpendMeter
from replay.engine.conversations import Conversations
from replay.engine.model_history import ModelHistory
from replay.engine.ports import Incoming, Sink
from replay.engine.requests import AgentRequest
from replay.guards.base import refusal_text
from replay.guards.session import refusals_in, stop_in
from replay.model.entries import Edit, Exchange, ForkPoint, Request, Response, Result
from replay.model.run import Action, Turn


class Journal:
    """Writes each thing that happens to the sink, and tells the parts that must know of it."""

    def __init__(self, sink: Sink, conversations: Conversations, history: ModelHistory, meter: SpendMeter) -> None:
        self.stop: Action | None = None
        self.fork_point: int | None = None
        self.warnings: dict[str, None] = {}  # each once, in order
        self._sink = sink
        self._conversations = conversations
        self._history = history
        self._meter = meter
        self._curations: dict[int, list[Action]] = {}  # by conversation, until the turn that they precede has a number
        self._said: dict[AgentRequest, list[Edit]] = {}  # likewise

    def exchange(self, request: AgentRequest, exchange: Exchange) -> Turn | None:
        """An attempt at a model call. It is a turn if it has a reply."""
        if not exchange.asked_by and (exchange.reply is not None or exchange.response.fault == "stopped"):
            for edit in self._said.pop(request, ()):
                self._sink.write(edit._replace(turn=self._conversations.turns + 1))
        if exchange.reply is None:
            self._sink.write(exchange)
            return None
        turn = self._conversations.answered(request, exchange)
        self._meter.count(turn)
        if not exchange.asked_by:
            for curation in self._curations.pop(request.conversation, ()):
                self._sink.write(replace(curation, turn=turn.number))
        self._sink.write(exchange._replace(turn=turn.number))
        return turn

    def actions(self, actions: list[Action]) -> Action | None:
        """Advice, refusals and stops. Gives the stop, if there is one."""
        for action in actions:
            self._sink.write(action)
            self._history.apply(action)
        for position, refusal in sorted(refusals_in(actions).items()):
            self._sink.write(Result(refusal.turn, position, refusal_text(refusal.message), error=True, refused=True))
        stop = stop_in(actions)
        self.stop = self.stop or stop
        return stop

    def curation(self, curation: Action) -> None:
        self._history.apply(curation)
        self._curations.setdefault(curation.conversation, []).append(curation)

    def edit(self, request: AgentRequest, edit: Edit) -> None:
        self._history.edit(request, edit)
        if edit.change == "say":
            self._said.setdefault(request, []).append(edit)
        else:
            self._sink.write(edit)

    def fork(self) -> None:
        self.fork_point = self._conversations.turns + 1
        self._sink.write(ForkPoint(self.fork_point))

    def warn(self, warning: str | None) -> None:
        if warning:
            self.warnings[warning] = None


def attempt_at(record: Request, incoming: Incoming, conversation: int = 0) -> Exchange:
    """The exchange for a request that has no response yet."""
    usual_path = PROVIDERS[incoming.provider].path_of(incoming.target)
    dialect = DIALECTS.get(record.api)
    return Exchange(
        record,
        Response(),
        conversation,
        retry=incoming.retry,
        inside=incoming.inside,
        betas=incoming.betas,
        path=None if incoming.path == usual_path else incoming.path,
        provider=None if dialect is None or dialect.provider == incoming.provider else incoming.provider,
    )
