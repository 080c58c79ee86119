"""The path of one request, from top to bottom. docs/architecture.md traces a refused call along it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from replay.apis import dialect_for
from replay.engine import live
from replay.engine.budget import SpendMeter
from replay.engine.checkpoints import Checkpoints
from replay.engine.conversations import Conversations
from replay.engine.edits import Edits
from replay.engine.held_tools import HeldTools
from replay.engine.hooks import HookCheck, unseen_calls_warning
from replay.engine.journal import Journal, attempt_at
from replay.engine.live import LiveCall, LiveModel, NoReply, Retries
from replay.engine.model_history import ModelHistory, References, reply_of
from replay.engine.other_requests import OtherRequests
from replay.engine.plan import Plan
from replay.engine.playback import Playback
from replay.engine.ports import Connection, Files, Incoming, Pause, Sink, Sleep
from replay.engine.purse import Grant, Purse, may_be_charged
from replay.engine.relay import Relay, rejection, stop_text, takes_text, without_waits
from replay.engine.requests import AgentRequest, OtherRequest
from replay.engine.summaries import Summaries
from replay.errors import ReplayError
from replay.guards.base import NextTurn
from replay.guards.session import GuardSession, refusals_in, stop_in
from replay.guards.trials import COMMAND_LIMITS, SPIRALLED
from replay.model.entries import CUT_REPLY, Bound, Exchange, Fault, Response, SpendEstimate
from replay.model.run import Action, ToolCall, Turn
from replay.values import group_by


class _Stopping(Exception):
    """Leaves the steps because a guard has stopped the run. The agent gets a last reply that says so."""

    def __init__(self, stop: Action) -> None:
        self.stop = stop


class Engine:
    """Serves the requests of one run: from the tape or the model, past the guards, and into the recording."""

    def __init__(
        self, plan: Plan, sink: Sink, files: Files | None = None, pause: Pause | None = None, sleep: Sleep | None = None
    ) -> None:
        self.plan = plan
        self.error: ReplayError | None = None  # once there is one, every request is turned away
        self.requests = 0  # model calls that the agent has asked for
        self.stopped_by_error = False  # the agent got an error for a stop, and so may fail
        self.reason_to_cut: Callable[[], str | None] = lambda: None  # asked before each live call
        self._sink, self._files = sink, files
        self._guards = GuardSession(plan.guards, past_stops=plan.keep_going)
        self._meter, history = SpendMeter(plan.limits_listed_cost), ModelHistory()
        self.conversations = Conversations(plan)
        self.journal = Journal(sink, self.conversations, history, self._meter)
        self.playback = Playback(plan, sink.scrub, self.journal.warn)
        self.edits = Edits(plan, self.playback, self.conversations, self.journal)
        self._references = References()
        self.model = LiveModel(plan, self.conversations, history, self._meter, self._references)
        self.hooks = HookCheck(plan, sink)
        self.tools = HeldTools(plan, self.playback, self.conversations, self.journal, sink, files)
        self._points = Checkpoints(plan, self.playback, self.conversations, self.journal, sink, pause)
        self._purse = Purse(plan, self._guards, self._meter, sleep, lambda: self.conversations.turns + 1)
        self._others = OtherRequests(plan, self.playback, self.model, self.journal, sink, self._purse, self._meter)
        self._retries = Retries(self.conversations, sleep)
        self._summaries = Summaries(
            self.conversations, self.playback, self.model, self.journal, self._guards, self._retries, self._call_model
        )
        self._unseen_calls = unseen_calls_warning(plan)
        self._may_refuse = bool(plan.guards or pause or (plan.tape and (plan.tape.actions or plan.tape.cut_off)))

    def fail(self, error: ReplayError) -> None:
        self.error = self.error or error

    async def serve(self, incoming: Incoming, connection: Connection) -> None:
        relay = None
        try:
            if self.error:
                raise self.error
            request = self._read(incoming)
            if isinstance(request, AgentRequest):
                may_cut = self.plan.limits_spending and request.dialect.output_limit(request.record.settings) is None
                relay = Relay(request.dialect, connection, self._may_refuse or may_cut, request.acts_in_text)
                await self._serve_model_call(request, relay)
            elif await self._others.serve(incoming, request, connection):
                self.stopped_by_error = True
        except ReplayError as error:
            self.fail(error)
            refusal = rejection(incoming.provider, str(error))
            await (relay.reject(refusal) if relay else connection.respond(refusal))

    async def _serve_model_call(self, request: AgentRequest, relay: Relay) -> None:
        self.requests += 1
        self.playback.locate(request, run_stopped=self.journal.stop is not None)
        try:
            await self._take_results(request)
            while True:
                source = await self._clear_turn(request, relay)
                turn = await self._get_turn(request, source, relay)
                if turn is None:
                    continue  # the attempt failed, and is made again
                turn, allowed = await self._judge_calls(request, turn, relay)
                if allowed or not turn.calls or request.dialect.awaits_agent(reply_of(turn)):
                    break
                relay.hide(turn)  # every call was refused: the model is told so, and the agent sees none of it
            await self._hand_over(request, turn, allowed, relay)
        except _Stopping as stopping:
            await self._tell_of_stop(request, stopping.stop, relay)
        except NoReply as failed:
            await relay.fail(failed.response)

    # Step 1: find the request's conversation, and what it adds to that.

    def _read(self, incoming: Incoming) -> AgentRequest | OtherRequest:
        dialect = dialect_for(incoming.target)
        if dialect is None:
            return OtherRequest()
        return self.conversations.read(dialect, self._references.read(dialect, incoming), self._sink.keep_secret)

    # Step 2: show the guards the tool results that it brings.

    async def _take_results(self, request: AgentRequest) -> None:
        complete = []
        for brought, answered, final in self.conversations.take_results(request):
            result, call = self.edits.result(request, brought, answered, final)
            self._sink.write(result)
            if final:
                complete.append(call)
        stop = None
        for number, calls in group_by(complete, lambda call: call.turn).items():
            stop = stop or await self._judge_results(request, number, calls)
        if self._files and request.parent and not request.turns:
            done = request.parent.turns[-1].number
            recorded = None if self.playback.runs_anew(done) else self.playback.recorded_turn.get(done)
            self._files.turn_done(done, recorded)
        if stop:
            self._stop_before_turn(request, stop)

    async def _judge_results(self, request: AgentRequest, turn: int, calls: list[ToolCall]) -> Action | None:
        given = await self._points.before_guards(request, "after_call", turn)
        actions: list[Action] = []
        for call in (self.conversations.calls[each.place] for each in calls):  # as a pause has left them
            verdicts = self._guards.after_call(request.conversation, call)
            own = [action for action in given if action.call == call.position]
            actions += self._points.settle(request, "after_call", turn, [call], verdicts, own)
            if stop_in(actions):
                break
        return self._carry_out(await self._points.after_guards(request, "after_call", turn, actions))

    # Step 3: let the guards stop or curate the next turn, and settle who answers it.

    async def _clear_turn(self, request: AgentRequest, relay: Relay) -> Exchange | LiveCall:
        self._summaries.replay(request, None if self.plan.forks else relay)
        self.edits.say(request)
        source = self._choose_source(request)
        given = await self._points.before_guards(request, "before_turn", self.conversations.turns + 1)
        if self._points.has_edited:
            source = self._choose_source(request)
        if isinstance(source, Exchange):
            estimate = source.outlook
        else:
            estimate = self._meter.estimate(source.demand.bound(), idle=True)
        turn = NextTurn(self.conversations.turns + 1, request.conversation, request.from_user, estimate)
        verdicts = self.playback.with_cap_stop(request, turn.number, self._guards.before_turn(turn, caps=False))
        actions = self._points.settle(request, "before_turn", turn.number, [], verdicts, given)
        actions = await self._points.after_guards(request, "before_turn", turn.number, actions)
        if stop := stop_in(actions):
            self._stop_before_turn(request, stop, estimate)
        request.curations += actions
        if isinstance(source, LiveCall) and not request.curations:
            return source
        while request.curations:
            self.journal.curation(await self._summaries.completed(request, request.curations[0], relay))
            del request.curations[0]  # only now, so that a retry asks again for a summary that was cut short
        self.playback.advance_past(request, "stopped")  # the recorded stop was not made this time
        return self._choose_source(request)

    def _choose_source(self, request: AgentRequest) -> Exchange | LiveCall:
        """The recorded exchange or the live call for the next turn. Leaves the steps if the run is over."""
        recorded = self.playback.upcoming(request)
        after_stop = recorded.response.fault == "after-stop" if recorded else self.journal.stop
        if after_stop:
            self._turn_away(request)
        if recorded:
            return recorded
        if not self.plan.calls_model:
            self._stop_before_turn(request, self._own_stop(request, "replay", "The recording ends here."))
        return self.model.next_turn(request, after_replay=bool(self.playback.recorded_turn) or self._points.has_edited)

    # Step 4: get the turn, from the tape or from the model.

    async def _get_turn(self, request: AgentRequest, source: Exchange | LiveCall, relay: Relay) -> Turn | None:
        attempt = attempt_at(request.record, request.incoming, request.conversation)
        attempt = attempt._replace(continues=bool(request.turns))
        if isinstance(source, Exchange):
            turn = self._replayed_turn(request, source, attempt, relay)
        else:
            turn = await self._live_turn(request, source, attempt, relay)
        if turn and turn.calls:
            all_new = isinstance(source, LiveCall) or all(
                (source.turn, call.position) in self.plan.new_calls for call in turn.calls
            )
            self.hooks.check(replaying=not all_new)
        return turn

    def _replayed_turn(self, request: AgentRequest, recorded: Exchange, attempt: Exchange, relay: Relay) -> Turn | None:
        sent, recorded = None, self.edits.reply(recorded)
        if recorded.sent:
            sent = self.conversations.sent(request, recorded.sent.settings, recorded.sent.messages())
        attempt = attempt._replace(
            response=recorded.response, reply=recorded.reply, sent=sent.request if sent else None
        )
        turn = self.journal.exchange(request, attempt._replace(seconds=recorded.seconds, outlook=recorded.outlook))
        self.playback.advance(request, turn)
        relay.queue(recorded.response)
        if turn is None:
            if not (relay.hides(recorded.response) and self.playback.was_retried(request)):
                self._retries.pass_on(request, without_waits(recorded.response))
            request.incoming = request.incoming._replace(retry=True)
            return None
        request.last_sent = sent
        self.edits.replayed(request, turn)
        if self._files and self.playback.runs_anew(turn.number):
            self._files.check_restored()
        return turn

    async def _live_turn(self, request: AgentRequest, call: LiveCall, attempt: Exchange, relay: Relay) -> Turn | None:
        self.journal.warn(live.admit_model_call(self.plan, request, call.demand))
        exchange, turn = await self._call_model(request, call, attempt, relay)
        while turn and exchange.asked_by == CUT_REPLY:
            relay.hide(turn)
            call = call.after_cut(exchange)
            exchange, turn = await self._call_model(request, call, attempt._replace(retry=True), relay)
        if turn is None:
            live.check_reply(self.plan, request.dialect, exchange.response)
            await self._retries.wait(request, exchange.response, relay)
            return None
        self.journal.warn(live.overspending(self.plan))
        request.last_sent = call.sent
        return turn

    async def _call_model(
        self, request: AgentRequest, call: LiveCall, attempt: Exchange, relay: Relay
    ) -> tuple[Exchange, Turn | None]:
        """Every live model call passes here, a summary too."""
        grant = await self._afford(request, call)
        used: Turn | Bound | None = grant.estimate.bound
        try:
            exchange = await self.model.make(request, call, attempt, relay, grant)
            if attempt.asked_by is None:  # a summary never streams to the agent
                exchange = relay.ended(exchange)
            turn = self.journal.exchange(request, exchange)
            used = turn or (used if may_be_charged(exchange.response) else None)
        finally:
            self._purse.settle(grant, used)
        if turn and exchange.asked_by:
            self._guards.judge(turn)  # it has no calls, but caps count it
        return exchange, turn

    async def _afford(self, request: AgentRequest, call: LiveCall) -> Grant:
        """Set the call's money aside. That may take a wait, in which another thread may end the run."""

        def check() -> None:
            if self.error:
                raise self.error
            if self.journal.stop:
                self._turn_away(request)
            self._mark_fork()
            if reason := self.reason_to_cut():
                estimate = self._meter.estimate(call.demand.bound(), idle=True)
                self._stop_before_turn(request, self._own_stop(request, SPIRALLED, reason), estimate)

        with self._retries.waiting(request):
            grant = await self._purse.ask(self.model.wish(request, call), check)
        if stop := grant.stop:
            if call.cut_at:
                stop = replace(
                    stop, message=f"The reply was longer than could be paid for, and was cut. {stop.message}"
                )
            if stop.guard not in COMMAND_LIMITS:
                await self._points.after_guards(request, "before_turn", stop.turn, [stop])
            self._stop_before_turn(request, stop, grant.estimate)
        return grant

    # Step 5: let the guards judge the turn's calls.

    async def _judge_calls(self, request: AgentRequest, turn: Turn, relay: Relay) -> tuple[Turn, list[ToolCall]]:
        """The turn, which a pause may have edited, and its calls that may run."""
        given = await self._points.before_guards(request, "before_call", turn.number)
        if request.turns[-1] is not turn:
            turn, relay.is_rewritten = request.turns[-1], True
        actions = self._points.settle(request, "before_call", turn.number, turn.calls, self._guards.judge(turn), given)
        actions = await self._points.after_guards(request, "before_call", turn.number, actions)
        if stop := self._carry_out(actions):
            relay.hide(turn)
            raise _Stopping(stop)
        refused = refusals_in(actions)
        return turn, [call for call in turn.calls if call.position not in refused]

    # Step 6: give the agent one reply, however many turns lie behind it.

    async def _hand_over(self, request: AgentRequest, turn: Turn, allowed: list[ToolCall], relay: Relay) -> None:
        shown = relay.shown(turn, allowed)
        if not self.hooks.unattended:
            self.tools.expect(turn, request.incoming.caller)
            self.journal.warn(self._unseen_calls if self.playback.recorded_turn else None)
        self._references.hold(request.dialect, shown)
        self.conversations.close(request, shown, allowed)
        await relay.deliver(turn, shown)

    # Between the steps, and the ways out of them.

    def _carry_out(self, actions: list[Action]) -> Action | None:
        stop = self.journal.actions(actions)
        if stop and self.playback.is_live:
            self._mark_fork()
        return stop

    def _own_stop(self, request: AgentRequest, name: str, message: str) -> Action:
        return Action(self.conversations.turns + 1, name, "stop", message, request.conversation, "before_turn")

    def _mark_fork(self) -> None:
        if self.plan.forks and self.journal.fork_point is None:
            self.edits.check_reachable()
            if self._files:
                self._files.check_restored()
            self.journal.fork()

    def _stop_before_turn(self, request: AgentRequest, stop: Action, estimate: SpendEstimate | None = None) -> NoReturn:
        if stop.moment == "before_turn":  # one that followed a result is written already
            self._carry_out([stop])
        self._note_unmade(request, "stopped", estimate)
        raise _Stopping(stop)

    async def _tell_of_stop(self, request: AgentRequest, stop: Action, relay: Relay) -> None:
        """An answer in the agent's own structure would pass for the model's, so such an agent gets an error."""
        if takes_text(request.dialect, request.record.settings):
            await relay.say(request.record.settings, stop)
        else:
            self.stopped_by_error = True
            await relay.reject(rejection(request.incoming.provider, stop_text(stop), "stopped"))

    def _turn_away(self, request: AgentRequest) -> NoReturn:
        self._note_unmade(request, "after-stop")
        message = "a guard has stopped this run, so no more calls are made"
        raise NoReply(rejection(request.incoming.provider, message, "stopped"))

    def _note_unmade(self, request: AgentRequest, fault: Fault, estimate: SpendEstimate | None = None) -> None:
        attempt = attempt_at(request.record, request.incoming, request.conversation)
        self.journal.exchange(request, attempt._replace(response=Response(fault=fault), outlook=estimate))
        self.playback.advance_past(request, fault)
