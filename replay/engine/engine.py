"""The steps of one request, from the agent to the tape or the model, past the guards, and back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NoReturn

from replay.apis import dialect_for
from replay.apis.http import credential_fields
from replay.engine import live
from replay.engine.asides import spare_answer
from replay.engine.budget import Grant
from replay.engine.edits import Edits
from replay.engine.estimates import embedding_demand, embedding_use, may_be_charged
from replay.engine.held_tools import HeldTools
from replay.engine.hooks import HookCheck
from replay.engine.journal import Journal
from replay.engine.live import LiveCall, LiveModel
from replay.engine.model_history import reply_of, with_summary
from replay.engine.new_hooks import NewHooks
from replay.engine.plan import Plan
from replay.engine.playback import ENDS_HERE, Playback
from replay.engine.ports import Checkpoint, Connection, Files, Incoming, Pause, Sink, Sleep
from replay.engine.relay import Relay, rejection, stop_text, takes_text, tells_of_stop, without_waits
from replay.engine.requests import AgentRequest, OtherRequest, attempt_at, refuse_deep
from replay.engine.standing_results import StandingResults
from replay.engine.unheld import own_acts_warning
from replay.errors import ReplayError
from replay.guards.base import NextTurn
from replay.guards.session import GuardSession, refusals_in, stop_in
from replay.guards.trials import BISECT_CUT, COMMAND_LIMITS, TAPE_END, USER
from replay.model.entries import CUT_REPLY, Bound, Edit, Exchange, Fault, Response, SpendEstimate
from replay.model.run import Action, Moment
from replay.model.turns import ToolCall, Turn
from replay.values import group_by

AGENT_GONE = ("hangup", "timeout")


class _Stopping(Exception):
    """Leaves the steps because a guard has stopped the run. The agent gets a last reply that says so."""

    def __init__(self, stop: Action) -> None:
        self.stop = stop


class _NoReply(Exception):
    """Leaves the steps because an attempt failed. The agent gets this response, and may try again."""

    def __init__(self, response: Response) -> None:
        self.response = response


class Engine:
    """Serves the requests of one run. Its parts use the journal and the playback, and never call back."""

    def __init__(
        self,
        plan: Plan,
        sink: Sink,
        files: Files | None = None,
        pause: Pause | None = None,
        sleep: Sleep | None = None,
        agent_runs_tools: bool = True,
    ) -> None:
        self.plan = plan
        self.journal = Journal(plan, sink)
        self.conversations = self.journal.conversations
        self.playback = Playback(plan, sink.scrub, self.journal.warn)
        self._guards = GuardSession(plan.guards, past_stops=plan.keep_going)
        self.model = LiveModel(plan, self.journal, self._guards, sleep)
        self.edits = Edits(plan, self.playback, self.journal)
        self.hooks = HookCheck(plan, sink)
        self.tools = HeldTools(plan, self.playback, self.journal, self.hooks, files)
        self.standing = StandingResults(plan, self.playback, self.conversations, self.tools)
        self.new_hooks = NewHooks(plan)

        self.error: ReplayError | None = None  # once there is one, every request is turned away
        self.requests = 0  # model calls that the agent has asked for
        self.unread_calls = 0  # and those in an API that no dialect reads, which are no turns
        self.stopped_by_error = False  # the agent got an error for a stop, and so may fail
        self.paused_turns: set[int] = set()  # those that a pause keeps from the agent
        self.reason_to_cut: Callable[[], str | None] = lambda: None  # asked before each live call
        self._sink, self._files, self._pause, self._sleep = sink, files, pause, sleep
        self._agent_runs_tools = agent_runs_tools
        self._curations: dict[AgentRequest, list[Action]] = {}  # decided on, and not yet carried out
        self._own_acts = own_acts_warning(plan)
        self._may_refuse = bool(plan.guards or pause or (plan.tape and (plan.tape.actions or plan.tape.cut_off)))

    @property
    def _tools_may_run(self) -> bool:
        """Whether the replies go to an agent that runs the calls in them."""
        return self._agent_runs_tools and not self.playback.is_unattended

    def fail(self, error: ReplayError) -> None:
        self.error = self.error or error

    async def serve(self, incoming: Incoming, connection: Connection) -> None:
        """Answer one HTTP request of the agent."""
        relay = None
        try:
            if self.error:
                raise self.error
            if answer := spare_answer(self.playback, incoming):
                await connection.respond(answer)
                return
            request = self._read(incoming)
            if isinstance(request, AgentRequest):
                may_cut = self.plan.limits_spending and request.dialect.output_limit(request.record.settings) is None
                relay = Relay(request.dialect, connection, self._may_refuse or may_cut, request.acts_in_text)
                await self._serve_model_call(request, relay)
            else:
                await self._serve_other(incoming, request, connection)
        except ReplayError as error:
            self.fail(error)
            refusal = rejection(incoming.provider, str(error))
            await (relay.reject(refusal) if relay else connection.respond(refusal))

    async def _serve_model_call(self, request: AgentRequest, relay: Relay) -> None:
        self.requests += 1
        self.standing.put_into(request)
        self.playback.locate(request, run_stopped=self.journal.stop is not None)
        try:
            await self._take_results(request)
            retries = 0  # since the last turn
            while True:
                source = await self._prepare_turn(request, relay)
                turn = await self._get_turn(request, source, relay, retries)
                retries = 0 if turn else retries + 1
                if turn is None:  # the attempt failed unseen, and is made again
                    self.conversations.retry_unseen(request)
                    continue
                turn, allowed = await self._judge_calls(request, turn, relay)
                if allowed or not turn.calls or request.dialect.awaits_agent(reply_of(turn)):
                    break
                relay.hide(turn)  # every call was refused: the model is told so, and the agent sees none of it
            await self._hand_over(request, turn, allowed, relay)
        except _Stopping as stopping:
            await self._tell_of_stop(request, stopping.stop, relay)
        except _NoReply as failed:
            await relay.fail(failed.response)

    async def _serve_other(self, incoming: Incoming, request: OtherRequest, connection: Connection) -> None:
        """Record or play a request that is no turn, such as a count of tokens. Embeddings are also paid for."""
        refuse_deep(incoming.body)
        self._sink.keep_secret(credential_fields(incoming.body))
        record, recorded = self.playback.other(incoming)
        embedding = embedding_demand(incoming) if self.plan.limits_spending else None
        if recorded and not self.playback.is_play and tells_of_stop(recorded.response):
            recorded = None  # a fork carries on where the money ran out
        if recorded:
            response = recorded.response
            if embedding and (used := embedding_use(embedding.bound(), response)):
                self.journal.meter.charge(used)
        else:
            warning = live.admit_other(self.plan, incoming, request)
            if embedding:
                response = await self.model.embeddings(incoming, embedding, connection)
            else:
                response = await connection.forward(*self.model.other(incoming, bool(self.playback.recorded_turn)))
            self.journal.warn(warning if (response.status or 400) < 400 else None)
        server = recorded.server if recorded else incoming.base
        self._sink.write(attempt_at(record, incoming)._replace(response=response, server=server))
        self.unread_calls += bool(request.problem) or live.is_unread_model_call(incoming)
        await connection.respond(without_waits(response) if recorded else response)
        self.stopped_by_error |= tells_of_stop(response)

    # Step 1: find the request's conversation, and what it adds to that.

    def _read(self, incoming: Incoming) -> AgentRequest | OtherRequest:
        dialect = dialect_for(incoming.target)
        if dialect is None:
            return OtherRequest()
        return self.conversations.read(dialect, self.journal.references.read(dialect, incoming), self._sink.keep_secret)

    # Step 2: show the guards the tool results that it brings.

    async def _take_results(self, request: AgentRequest) -> None:
        complete = []
        for brought, answered, final in self.conversations.take_results(request):
            brought, answered = self.standing.as_logged(brought, answered)
            result, call = self.edits.result(request, brought, answered, final)
            self._sink.write(result)
            if final:
                complete.append(call)
            if was := self.tools.passed_no_hook(call):
                self.new_hooks.check_after(was)
        stop = None
        for number, calls in group_by(complete, lambda call: call.turn).items():
            stop = stop or await self._judge_results(request, number, calls)
        if self._files and request.parent and not request.turns:
            done = request.parent.turns[-1].number
            recorded = None if self.playback.runs_anew(done) else self.playback.recorded_turn.get(done)
            if recorded is None and self.tools.reuse:
                recorded = self.tools.reuse.turn_of_files()
            self._files.turn_done(done, recorded)
        if stop:
            self._stop_before_turn(request, stop)

    async def _judge_results(self, request: AgentRequest, turn: int, calls: list[ToolCall]) -> Action | None:
        given = await self._pause_before_guards(request, "after_call", turn)
        actions: list[Action] = []
        for call in (self.conversations.calls[each.place] for each in calls):  # as a pause has left them
            verdicts = self._guards.after_call(request.conversation, call)
            own = [action for action in given if action.call == call.position]
            point = Checkpoint("after_call", request.conversation, turn, [call], verdicts)
            actions += self.playback.reconcile(request, point, own)
            if stop_in(actions):
                break
        return self._carry_out(await self._pause_after_guards(request, "after_call", turn, actions))

    # Step 3: let the guards stop or curate the next turn, and settle who answers it.

    async def _prepare_turn(self, request: AgentRequest, relay: Relay) -> Exchange | LiveCall:
        self._replay_extra_turns(request, relay)
        self.edits.say(request)
        source = self._choose_source(request)
        given = await self._pause_before_guards(request, "before_turn", self.journal.next_turn)
        if self.edits.made_at_a_pause:
            source = self._choose_source(request)
        if isinstance(source, Exchange):
            estimate = source.outlook
        else:
            estimate = self.journal.meter.estimate(source.demand.bound(), idle=True)
        turn = NextTurn(self.journal.next_turn, request.conversation, request.from_user, estimate)
        verdicts = self.playback.with_cap_stop(request, turn.number, self._guards.before_turn(turn, caps=False))
        point = Checkpoint("before_turn", request.conversation, turn.number, [], verdicts)
        actions = self.playback.reconcile(request, point, given)
        actions = await self._pause_after_guards(request, "before_turn", turn.number, actions)
        if stop := stop_in(actions):
            self._stop_before_turn(request, stop, estimate)
        curations = [*self._curations.pop(request, ()), *actions]
        if isinstance(source, LiveCall) and not curations:
            return source
        for done, curation in enumerate(curations):
            self._curations[request] = curations[done:]  # so that a retry asks again for a summary that was cut short
            self.journal.curation(await self._with_summary(request, curation, relay))
        self._curations.pop(request, None)
        self.playback.advance_past(request, "stopped")  # the recorded stop was not made this time
        return self._choose_source(request)

    def _replay_extra_turns(self, request: AgentRequest, relay: Relay) -> None:
        """Replay the summaries and cut replies that the tape has before the request's next turn."""
        while (recorded := self.playback.upcoming(request)) and recorded.asked_by:
            copy = recorded._replace(request=request.record, conversation=self.conversations.start())
            turn = self.journal.exchange(request, copy._replace(inside=request.incoming.inside))
            if turn:
                self._guards.judge(turn)  # it has no calls, but caps count it
            if turn and recorded.asked_by == CUT_REPLY and self.playback.is_play:
                relay.queue(recorded.response)
                relay.hide(turn)
            self.playback.advance(request, turn)
            if recorded.response.fault in AGENT_GONE:
                self._pass_failure_on(request, recorded.response)

    async def _with_summary(self, request: AgentRequest, curation: Action, relay: Relay) -> Action:
        """The curation with the summary that it asks for. That is a turn, in a conversation of its own."""
        if curation.summary is None or self.playback.is_replayed(request):
            return curation
        call = self.model.summary(request, curation)
        attempt = attempt_at(request.record, request.incoming, self.conversations.start())
        attempt = attempt._replace(asked_by=curation.guard, retry=False)
        exchange, turn = await self._call_model(request, call, attempt, relay)
        if exchange.response.fault in AGENT_GONE:
            self._pass_failure_on(request, exchange.response)
        curation = with_summary(curation, turn.text if turn else "")
        if not curation.edits:
            before = self.journal.next_turn
            self.journal.warn(f"{curation.guard} got no summary before turn {before}, so nothing was cut")
        return curation

    def _choose_source(self, request: AgentRequest) -> Exchange | LiveCall:
        """The recorded exchange or the live call for the next turn. Leaves the steps if the run is over."""
        recorded = self.playback.upcoming(request)
        after_stop = recorded.response.fault == "after-stop" if recorded else self.journal.stop
        if after_stop:
            self._turn_away(request)
        if recorded:
            return recorded
        if self.playback.is_play:
            self._stop_before_turn(request, self._own_stop(request, TAPE_END, ENDS_HERE))
        return self.model.next_turn(
            request, after_replay=bool(self.playback.recorded_turn) or self.edits.made_at_a_pause
        )

    # Step 4: get the turn, from the tape or from the model.

    async def _get_turn(
        self, request: AgentRequest, source: Exchange | LiveCall, relay: Relay, retries: int
    ) -> Turn | None:
        """The next turn, or None after a failed attempt that the agent need not hear of."""
        attempt = attempt_at(request.record, request.incoming, request.conversation)
        attempt = attempt._replace(continues=bool(request.turns))
        if isinstance(source, Exchange):
            turn = self._replayed_turn(request, source, attempt, relay)
        else:
            turn = await self._live_turn(request, source, attempt, relay, retries)
        if turn and turn.calls and self._tools_may_run:
            all_new = isinstance(source, LiveCall) or all(
                (source.turn, call.position) in self.plan.new_calls for call in turn.calls
            )
            self.hooks.check(replaying=not all_new)
        return turn

    def _replayed_turn(self, request: AgentRequest, recorded: Exchange, attempt: Exchange, relay: Relay) -> Turn | None:
        history = self.journal.history
        if self.plan.forks and not history.unlike_recording:
            history.unlike_recording = not self.playback.tape.is_as_the_model_had_it(recorded, request.record)
        sent, recorded = None, self.edits.reply(recorded)
        if recorded.sent:
            sent = self.conversations.sent(request, recorded.sent.settings, recorded.sent.messages())
        attempt = attempt._replace(
            response=recorded.response, reply=recorded.reply, sent=sent.request if sent else None
        )
        attempt = attempt._replace(seconds=recorded.seconds, outlook=recorded.outlook, server=recorded.server)
        turn = self.journal.exchange(request, attempt, sent)
        self.playback.advance(request, turn)
        relay.queue(recorded.response)
        if turn is None:
            if not (relay.hides(recorded.response) and self.playback.was_retried(request)):
                self._pass_failure_on(request, without_waits(recorded.response))
            return None
        self.edits.replayed(request, turn)
        if self._files and self.playback.runs_anew(turn.number):
            self._files.check_restored()
        return turn

    async def _live_turn(
        self, request: AgentRequest, call: LiveCall, attempt: Exchange, relay: Relay, retries: int
    ) -> Turn | None:
        if self.tools.reuse:
            self.tools.reuse.check_request(request)
            if not self._may_refuse:  # where a turn may be hidden, its text has to pass as it will in a play
                relay.delay_all()
        self.journal.warn(live.admit_model_call(self.plan, request, call.demand))
        exchange, turn = await self._call_model(request, call, attempt, relay)
        while turn and exchange.asked_by == CUT_REPLY:
            relay.hide(turn)
            call = call.after_cut(exchange)
            exchange, turn = await self._call_model(request, call, attempt._replace(retry=True), relay)
        if turn is None:
            live.check_reply(self.plan, request.dialect, exchange.response)
            await self._wait_to_retry(request, exchange.response, relay, retries)
            return None
        self.journal.warn(live.overspending(self.plan))
        return turn

    async def _call_model(
        self, request: AgentRequest, call: LiveCall, attempt: Exchange, relay: Relay
    ) -> tuple[Exchange, Turn | None]:
        """Pay for a live call, make it and write it. Every one passes here, a summary too."""
        grant = await self._afford(request, call)
        used: Turn | Bound | None = grant.estimate.bound
        try:
            exchange = await self.model.make(request, call, attempt, relay, grant)
            if attempt.asked_by is None:  # a summary never streams to the agent
                exchange = relay.ended(exchange)
            turn = self.journal.exchange(request, exchange, call.sent)
            used = turn or (used if may_be_charged(exchange.response) else None)
        finally:
            self.model.purse.settle(grant, used)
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
                estimate = self.journal.meter.estimate(call.demand.bound(), idle=True)
                self._stop_before_turn(request, self._own_stop(request, BISECT_CUT, reason), estimate)

        with self._agent_may_leave(request):
            grant = await self.model.purse.ask(self.model.expense(request, call), check)
        if stop := grant.stop:
            if call.cut_at:
                stop = replace(
                    stop, message=f"The reply was longer than could be paid for, and was cut. {stop.message}"
                )
            if stop.guard not in COMMAND_LIMITS:
                await self._pause_after_guards(request, "before_turn", stop.turn, [stop])
            self._stop_before_turn(request, stop, grant.estimate)
        return grant

    # Step 5: let the guards judge the turn's calls.

    async def _judge_calls(self, request: AgentRequest, turn: Turn, relay: Relay) -> tuple[Turn, list[ToolCall]]:
        """The turn, which a pause may have edited, and its calls that may run."""
        given = await self._pause_before_guards(request, "before_call", turn.number)
        if request.turns[-1] is not turn:
            turn, relay.is_rewritten = request.turns[-1], True
        point = Checkpoint("before_call", request.conversation, turn.number, turn.calls, self._guards.judge(turn))
        actions = self.playback.reconcile(request, point, given)
        actions = await self._pause_after_guards(request, "before_call", turn.number, actions)
        if stop := self._carry_out(actions):
            relay.hide(turn)
            raise _Stopping(stop)
        refused = refusals_in(actions)
        allowed = [call for call in turn.calls if call.position not in refused]
        if self._tools_may_run and self.tools.reuse:
            self.new_hooks.check_before(self.tools.reuse.admit(turn, allowed, self.new_hooks.is_in_doubt))
        elif self._tools_may_run:
            self.new_hooks.check_before(filter(None, map(self.tools.on_tape, allowed)))
        return turn, allowed

    # Step 6: give the agent one reply, however many turns lie behind it.

    async def _hand_over(self, request: AgentRequest, turn: Turn, allowed: list[ToolCall], relay: Relay) -> None:
        shown = relay.shown(turn, allowed)
        if self._tools_may_run:
            self.tools.expect(turn, request.incoming.caller)
            self.journal.warn(self._own_acts if self.playback.recorded_turn else None)
        self.journal.handed_over(request, shown, allowed)
        await relay.deliver(turn, shown)

    # Pauses. Edits come before the guards, so that they judge what really happens.

    async def _pause_before_guards(self, request: AgentRequest, moment: Moment, turn: int) -> list[Action]:
        """Make the edits of whoever pauses the run here, and give their actions."""
        playback = self.playback
        replayed = playback.is_replayed(request) if moment == "before_turn" else turn in playback.recorded_turn
        return await self._pause_at(request, moment, turn, [], is_live=not replayed)

    async def _pause_after_guards(
        self, request: AgentRequest, moment: Moment, turn: int, actions: list[Action]
    ) -> list[Action]:
        """Pause again if a guard has acted. Gives the actions to carry out, with any that the pause adds."""
        if all(action.guard == USER for action in actions):
            return actions
        is_live = self.playback.is_live and not self.playback.is_replayed(request)  # also if they have made the fork
        return [*await self._pause_at(request, moment, turn, actions, is_live), *actions]

    async def _pause_at(
        self, request: AgentRequest, moment: Moment, turn: int, actions: list[Action], is_live: bool
    ) -> list[Action]:
        if self._pause is None:
            return []
        calls = [] if moment == "before_turn" else self.conversations.calls_of(turn)
        point = Checkpoint(moment, request.conversation, turn, calls, actions, is_live, "", self.plan.call_pattern())
        if moment == "before_call":
            reply = request.turns[-1]
            point = point._replace(text=reply.text, offered=list(reply.setup.tools) if reply.setup else ())
            self.paused_turns.add(turn)
        given = await self._pause(point)
        if moment == "before_call":
            self.paused_turns.discard(turn)  # not if the pause was broken off
        for edit in given:
            if isinstance(edit, Edit):
                self.edits.make_at(point, request, edit)
        return [each for each in given if isinstance(each, Action)]

    # Failed attempts. The agent tries again, unless it is in mid-stream: no SDK retries there, so the engine does.

    def _pass_failure_on(self, request: AgentRequest, failed: Response) -> NoReturn:
        self.conversations.suspend(request)
        raise _NoReply(failed)

    async def _wait_to_retry(self, request: AgentRequest, failed: Response, relay: Relay, retries: int) -> None:
        seconds = live.wait_before_retry(failed, retries) if relay.hides(failed) else None
        if seconds is None or self._sleep is None:
            self._pass_failure_on(request, failed)
        with self._agent_may_leave(request):
            await self._sleep(seconds)

    @contextmanager
    def _agent_may_leave(self, request: AgentRequest) -> Iterator[None]:
        """Keep the request for a retry, if the agent hangs up during a wait."""
        try:
            yield
        except BaseException as error:
            if not isinstance(error, Exception):  # the task was cancelled
                self.conversations.suspend(request)
            raise

    # Stops, and the fork point.

    def _carry_out(self, actions: list[Action]) -> Action | None:
        stop = self.journal.actions(actions)
        if stop and self.playback.is_live:
            self._mark_fork()
        return stop

    def _own_stop(self, request: AgentRequest, name: str, message: str) -> Action:
        return Action(self.journal.next_turn, name, "stop", message, request.conversation, "before_turn")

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
        """Tell the agent in a last reply, or in an error if it expects a structure that would pass for the model's."""
        if takes_text(request.dialect, request.record.settings):
            await relay.say(request.incoming.provider, request.record.settings, stop)
        else:
            self.stopped_by_error = True
            await relay.reject(rejection(request.incoming.provider, stop_text(stop), "stopped"))

    def _turn_away(self, request: AgentRequest) -> NoReturn:
        self._note_unmade(request, "after-stop")
        message = "a guard has stopped this run, so no more calls are made"
        raise _NoReply(rejection(request.incoming.provider, message, "stopped"))

    def _note_unmade(self, request: AgentRequest, fault: Fault, estimate: SpendEstimate | None = None) -> None:
        attempt = attempt_at(request.record, request.incoming, request.conversation)
        self.journal.exchange(request, attempt._replace(response=Response(fault=fault), outlook=estimate))
        self.playback.advance_past(request, fault)
