"""The agent of a fork with no command. It answers calls from the recording, and never runs a tool."""

from collections import Counter
from collections.abc import Sequence

from replay.dialects import DIALECTS
from replay.dialects.base import Dialect
from replay.dialects.parts import calls_in
from replay.dialects.text_calls.notations import NOTATIONS
from replay.engine.conversations.sequels import user_message
from replay.engine.engine import Engine
from replay.engine.offline import incoming_for
from replay.engine.tape import RecordedRequest
from replay.entries import Exchange
from replay.errors import UpstreamError
from replay.launch.builtin.client import Client
from replay.run import IN_TEXT, Run, ToolCall
from replay.values import Object, group_by

NOT_RUN = "Observation: [replay] This call did not run."  # an edit takes its place before the model gets it


class Agent:
    """When it is done, `note` says why it ended before the model did, and `failure` what went wrong."""

    def __init__(self, engine: Engine, client: Client, tape: Run) -> None:
        self.note: str | None = None
        self.lacks_result = False
        self.failure: UpstreamError | None = None
        self._engine, self._client = engine, client
        ran = (call for call in tape.calls if call.result is not None and not call.refused)
        self._known = group_by(ran, lambda call: call.signature)
        self._in_text = {(turn.conversation, call.name) for turn in tape.turns for call in turn.calls if call.in_text}
        # A cassette keeps no cache markers. Its usage shows if there were any, and one for the whole request will do.
        self._caches = any(turn.usage and (turn.usage.cache_read or turn.usage.cache_write) for turn in tape.turns)

    def run(self) -> None:
        """Make the recorded requests in order. A conversation that reaches the fork is carried on to its end."""
        carried_on = set[int]()
        for request in self._engine.playback.tape.requests:
            first = request.first
            if self._is_over():
                break
            if not first.request.is_model_call or first.conversation in carried_on:
                continue
            body = incoming_for(first).body
            reply, left_the_tape = self._follow(request, body)
            if left_the_tape:
                carried_on.add(first.conversation)
            while left_the_tape and reply is not None and (body := self._next_request(first, body, reply)):
                reply = self._ask(first, body)

    def _is_over(self) -> bool:
        return bool(self._engine.error or self._engine.journal.stop or self.note or self.failure)

    def _follow(self, request: RecordedRequest, body: Object) -> tuple[Object | None, bool]:
        """The reply to a recorded request, and whether the next request of its conversation is a live one."""
        playback, reply, turn = self._engine.playback, None, request.left[-1][0]
        while request.left and reply is None:
            left, reply = len(request.left), self._ask(request.first, body)
            if len(request.left) == left or self.failure:
                break
        past_the_fork = playback.fork_turn is not None and turn + 1 >= playback.fork_turn
        ends_the_tape = turn + 1 == playback.tape.end and not request.children
        has_new_call = playback.runs_anew(self._engine.conversations.turns)
        is_needed = has_new_call or (past_the_fork and (playback.is_live or ends_the_tape))
        return reply, bool(request.left) or (is_needed and bool(reply and self._calls(request.first, reply)))

    def _calls(self, like: Exchange, reply: Object) -> Sequence[ToolCall]:
        """What the latest reply asks the agent to run."""
        dialect, conversations = DIALECTS[like.request.api], self._engine.conversations
        parts = [dialect.read_part(part) for part in dialect.parts(reply)]
        if calls := calls_in(parts, 0):
            return calls
        if (call := conversations.calls.get((conversations.turns, 0))) and call.in_text:
            return [call]
        # Where the instructions do not tell, the engine knows a call in text only once it has seen one answered.
        text = "".join(part.text for part in parts)
        written = filter(None, (notation.read(text) for notation in NOTATIONS))
        known = [ToolCall(name, args, IN_TEXT) for name, args in written if (like.conversation, name) in self._in_text]
        return known[:1]

    def _next_request(self, like: Exchange, body: Object, reply: Object) -> Object | None:
        dialect, calls = DIALECTS[like.request.api], self._calls(like, reply)
        if self._is_over() or not (calls or dialect.is_paused(reply) or dialect.awaits_agent(reply)):
            return None
        self.note = self._obstacle(dialect, reply, calls)
        if self.note:
            return None
        results = self._results_for(calls)
        if calls and calls[0].in_text:
            answers = [user_message(dialect, results[0][0])]
        else:
            answers = dialect.with_results(dialect.answers(reply, results), [])
        if (resumed := dialect.resume(body, reply)) is not None:
            return {**resumed, dialect.history_field: answers}
        history = [*dialect.history(body), *dialect.sent_back(reply), *answers]
        return {**dialect.carried_on(body, reply), dialect.history_field: history}

    def _obstacle(self, dialect: Dialect, reply: Object, calls: Sequence[ToolCall]) -> str | None:
        if dialect.awaits_agent(reply):
            return (
                "The fork ends here, because the model used a tool of the provider's that only your agent can answer."
            )
        if unseen := [call for call in calls if call.signature not in self._known and not self._is_set(call)]:
            self.lacks_result = True
            return f"The fork ends here, because the recording has no result for {unseen[0]}."
        return None

    def _is_set(self, call: ToolCall) -> bool:
        """Whether an edit gives the result of a call of the latest turn."""
        engine = self._engine
        wanted = ("result", engine.playback.recorded_turn.get(engine.conversations.turns), call.position)
        return engine.edits.is_due(*wanted)

    def _results_for(self, calls: Sequence[ToolCall]) -> dict[int, tuple[str, bool]]:
        """The nth time that a call is made it gets its nth recorded result, and after that the last."""
        made = Counter(each.signature for each in self._engine.conversations.calls.values() if each.result is not None)
        results = {}
        for call in calls:
            if call.signature not in self._known:
                results[call.position] = NOT_RUN, False
                continue
            recorded = self._known[call.signature]
            known = recorded[min(made[call.signature], len(recorded) - 1)]
            results[call.position] = known.result or "", known.flagged
            made[call.signature] += 1
        return results

    def _ask(self, like: Exchange, body: Object) -> Object | None:
        caching = DIALECTS[like.request.api].caching if self._caches else {}
        try:
            return self._client.ask(like, {**body, **caching})
        except UpstreamError as error:
            if self._engine.playback.is_live:
                self.failure = error
            return None
