"""Follows a run along its tape: which requests are replayed, and whose guard decisions count.

The table of states says when a run goes live, diverges or ends. What else differs between record, play and fork is
asked of `Plan.calls_model`, `Plan.forks` and `Playback.is_play`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from enum import Enum, auto

from replay.engine.logged_turns import LogEnds, LoggedTurns
from replay.engine.plan import Plan
from replay.engine.ports import Checkpoint, Incoming
from replay.engine.relay import rejection
from replay.engine.requests import AgentRequest
from replay.engine.tape import LooseEnds, RecordedRequest, Tape, was_interrupted
from replay.errors import Diverged, NotReachedError
from replay.guards.session import stop_in
from replay.guards.trials import (
    COMMAND_LIMITS,
    PLAY_ENDS,
    TAPE_END,
    Disagreement,
    as_told,
    by_user,
    decisions,
    disagreement,
    only_ended_a_play,
)
from replay.model.entries import OTHER_API, Exchange, Fault, Request
from replay.model.run import Action, Run
from replay.model.turns import Turn
from replay.values import clip

NO_TAPE = Run(())
ENDS_HERE = "The recording ends here."


class State(Enum):
    RECORDING = auto()  # there is no tape, and every call is live

    PLAYING = auto()  # all has been as recorded
    GUARD_ACTED = auto()  # a guard acted where none did in the recording, so the play ends
    DIVERGED = auto()  # the run differs where it must not, and ends with an error

    # The same three under --keep-going, which serves recorded replies for as long as there are any.
    PLAYING_ON = auto()
    GUARD_ACTED_PLAYING_ON = auto()
    DIVERGED_PLAYING_ON = auto()

    SEEKING_FORK = auto()  # the first difference of any kind is the fork point
    AWAITING_FORK = auto()  # the fork point is a given turn, or a guard's first say
    FORKED = auto()  # turns from the fork point on are live


class Trigger(Enum):
    AGENT_DIFFERS = auto()  # a request, or a call of a hooked function, is not the recorded one
    TAPE_ENDS = auto()  # the agent asks for more than was recorded
    FORK_TURN_COMES = auto()
    GUARD_ACTS = auto()  # it refuses or stops, and none did in the recording
    GUARD_LETS_PASS = auto()  # what a recorded guard refused or stopped
    GUARD_SAYS_OTHERWISE = auto()  # other advice, curation or words


_GUARDS_FORK = dict.fromkeys((Trigger.GUARD_ACTS, Trigger.GUARD_LETS_PASS, Trigger.GUARD_SAYS_OTHERWISE), State.FORKED)

# A trigger that is not listed leaves the state as it is.
TRANSITIONS: dict[State, dict[Trigger, State]] = {
    State.RECORDING: {},
    State.PLAYING: {
        Trigger.AGENT_DIFFERS: State.DIVERGED,
        Trigger.TAPE_ENDS: State.DIVERGED,
        Trigger.GUARD_ACTS: State.GUARD_ACTED,
        Trigger.GUARD_LETS_PASS: State.DIVERGED,
    },
    State.GUARD_ACTED: {
        Trigger.AGENT_DIFFERS: State.DIVERGED,
        Trigger.TAPE_ENDS: State.DIVERGED,
    },
    State.DIVERGED: {},
    State.PLAYING_ON: {
        Trigger.AGENT_DIFFERS: State.DIVERGED_PLAYING_ON,
        Trigger.TAPE_ENDS: State.DIVERGED,
        Trigger.GUARD_ACTS: State.GUARD_ACTED_PLAYING_ON,
        Trigger.GUARD_LETS_PASS: State.DIVERGED_PLAYING_ON,
    },
    State.GUARD_ACTED_PLAYING_ON: {
        Trigger.AGENT_DIFFERS: State.DIVERGED_PLAYING_ON,
        Trigger.TAPE_ENDS: State.DIVERGED,
    },
    State.DIVERGED_PLAYING_ON: {
        Trigger.TAPE_ENDS: State.DIVERGED,
    },
    State.SEEKING_FORK: dict.fromkeys(Trigger, State.FORKED),
    State.AWAITING_FORK: {
        Trigger.AGENT_DIFFERS: State.DIVERGED,
        Trigger.TAPE_ENDS: State.DIVERGED,
        Trigger.FORK_TURN_COMES: State.FORKED,
        **_GUARDS_FORK,
    },
    State.FORKED: {},
}

LIVE = frozenset({State.RECORDING, State.FORKED})
KEEPING_GOING = frozenset({State.PLAYING_ON, State.GUARD_ACTED_PLAYING_ON, State.DIVERGED_PLAYING_ON})
DIVERGENT = frozenset({State.DIVERGED, State.DIVERGED_PLAYING_ON})
# A run that ends in one of these has not left its tape, so it must have used all of it.
FOLLOWING = frozenset({State.PLAYING, State.PLAYING_ON, State.SEEKING_FORK, State.AWAITING_FORK})


def state_after(state: State, trigger: Trigger) -> State:
    return TRANSITIONS[state].get(trigger, state)


def first_state(plan: Plan) -> State:
    if plan.tape is None:
        return State.RECORDING
    if plan.updates or not plan.calls_model:
        return State.PLAYING_ON if plan.keep_going else State.PLAYING
    waits_for_guards = plan.guards and not plan.reuse_results
    return State.AWAITING_FORK if waits_for_guards or plan.fork_turn() else State.SEEKING_FORK


class Playback:
    """A run's place on its tape. A request that has no place there is live."""

    def __init__(self, plan: Plan, scrub: Callable[[str], str], warn: Callable[[str | None], None]) -> None:
        self.log = LoggedTurns(plan.tape, plan.masks, scrub) if plan.tape and plan.plays_a_log else None
        self.tape = self.log or Tape(plan.tape or NO_TAPE, plan.masks, scrub)
        self.state = first_state(plan)
        self.fork_turn = plan.fork_turn()  # by the tape's numbers
        self.diverged: Diverged | None = None  # the first divergence
        self.reported: list[Action] = []  # what the guards did, by the tape's numbers
        # Threads may arrive in another order than they did, so a turn has a number in the run and one on the tape.
        self.recorded_turn: dict[int, int] = {}
        self.made_new_request = False  # one that is no model call, and so no fork point
        self._without_agent = 0  # above 0 while the engine makes the recorded requests itself
        self.loose_ends = LooseEnds(self.tape) if was_interrupted(self.tape.run) else None
        if self.log:
            self.loose_ends = LogEnds(self.log)
        self._own_turn: dict[int, int] = {}
        self._plan = plan
        self._warn = warn
        self._places: dict[AgentRequest, RecordedRequest] = {}
        self._unmatched: set[AgentRequest] = set()  # served in the tape's order, though no longer equal to it
        self._exact = True
        # Since threads may arrive in any order, caps judge replayed turns in the tape's order, beforehand.
        caps = [spec for spec in plan.guards if spec.is_cap]
        self._cap_stops = list(decisions(self.tape.run, caps)) if caps else []

    @property
    def is_live(self) -> bool:
        return self.state in LIVE

    @property
    def is_play(self) -> bool:
        """Whether the run is a play, or an update that has not gone live."""
        return not self._plan.calls_model or (self._plan.updates and not self.is_live)

    @property
    def is_unattended(self) -> bool:
        """Whether no agent gets the replies just now."""
        return self._without_agent > 0

    @contextmanager
    def unattended(self) -> Iterator[None]:
        self._without_agent += 1
        try:
            yield
        finally:
            self._without_agent -= 1

    @property
    def is_following(self) -> bool:
        return self.state in FOLLOWING

    @property
    def interrupted_play(self) -> LooseEnds | None:
        """The loose ends of an interrupted recording, if this run is a play that has kept to it."""
        has_ended = self.loose_ends is not None and self.loose_ends.has_ended_the_run
        return self.loose_ends if has_ended and self.is_following and self.is_play else None

    def _transition(self, trigger: Trigger, turn: int, divergence: Callable[[], Diverged]) -> None:
        """Move on by a trigger at the tape's `turn`. Raises if the run ends here."""
        before, self.state = self.state, self._state_after(trigger, turn)
        if self.state is before:
            return
        if self.state is State.FORKED:
            self.fork_turn = min(turn, self.fork_turn or turn)
        elif self.state in DIVERGENT:
            self.diverged = self.diverged or divergence()
        if self.state is State.DIVERGED:
            assert self.diverged is not None
            raise self.diverged

    def _state_after(self, trigger: Trigger, turn: int) -> State:
        after = state_after(self.state, Trigger.FORK_TURN_COMES if self._past_fork(turn) else trigger)
        return State.FORKED if self._plan.updates and self.is_following and after in DIVERGENT else after

    def _ends_at(self, last: RecordedRequest | None) -> bool:
        """Note that the agent has come to where the recording was interrupted. False if a fork goes on from there."""
        if last is None or self.loose_ends is None:
            return False
        if self.is_play:
            self.loose_ends.reached.append(last)
            return True
        if self._state_after(Trigger.TAPE_ENDS, self.tape.end) is State.DIVERGED:
            raise NotReachedError(f"the fork point was never reached, and nothing was spent: {self.loose_ends.reason}")
        return False

    def _past_fork(self, turn: int) -> bool:
        return self.fork_turn is not None and turn >= self.fork_turn

    # Requests

    def locate(self, request: AgentRequest, run_stopped: bool) -> None:
        """Find a new request on the tape."""
        parent = request.parent
        if request in self._places or self.state is State.RECORDING or (parent and parent not in self._places):
            return
        before = self._places[parent] if parent else None
        if before and parent in self._unmatched:
            self._serve_in_order(request, before)
        elif found := self.tape.find(request.record, request.incoming.betas, before):
            self._places[request] = self.tape.claim(found)
            self._warn(self.tape.beta_warning(found, request.incoming.betas))
        elif self.loose_ends and self._ends_at(self.loose_ends.end_before(before)):
            return
        elif not run_stopped or (before and self.loose_ends and self.loose_ends.reached):
            nearest = (before and self.tape.after(before)) or self.tape.nearest(request.record)
            trigger, turn = (Trigger.AGENT_DIFFERS, nearest.turn) if nearest else (Trigger.TAPE_ENDS, self.tape.end)
            self._transition(
                trigger, turn, lambda: self.tape.divergence(request.record, request.incoming.betas, nearest)
            )
            if nearest and not self.is_live:
                self._serve_in_order(request, self.tape.claim(nearest))

    def may_come_as(self, request: AgentRequest, after_turn: int | None) -> list[Request]:
        """The recorded requests that a new one may be. One that continues none must follow the tape's `after_turn`."""
        if self.log:
            after_turn = self.recorded_turn.get(request.parent.turns[-1].number) if request.parent else after_turn
            return [self.log.with_logged_results(request.record, after_turn)] if after_turn else []
        if request.parent is None:
            following = (each for each in self.tape.requests if each.first_turn - 1 == after_turn)
        else:
            before = self._places.get(request.parent)
            following = (each for each in (before.children if before else ()))
        return [each.request for each in following if not each.claimed and each.request.api == request.record.api]

    def _serve_in_order(self, request: AgentRequest, place: RecordedRequest) -> None:
        self._places[request] = place
        self._unmatched.add(request)

    def upcoming(self, request: AgentRequest) -> Exchange | None:
        """The recorded exchange that comes next for a request. None means live, or in play the end of the tape."""
        exchange = self._upcoming(request)
        return self.log.spelt_for(request, exchange) if self.log and exchange else exchange

    def _upcoming(self, request: AgentRequest) -> Exchange | None:
        place = self._places.get(request)
        if place is None:
            return None
        if request in self._unmatched:
            if not place.left and (following := self.tape.after(place)):
                place = self._places[request] = self.tape.claim(following)
            return place.upcoming
        # In a fork, a guard may yet act before the call that was under way.
        may_end = not (self.is_unattended or (not self.is_play and place.left))
        if may_end and self.loose_ends and self.loose_ends.broke_off(place) and self._ends_at(place):
            place.left.clear()
            return None
        if place.upcoming is None:
            trigger, turn = Trigger.TAPE_ENDS, len(self.recorded_turn) + 1
        elif self.is_unattended and self._plan.reuse_results:
            return place.upcoming  # a reused result comes with the turns that its tool made
        elif self._past_fork(place.turn) or self._was_unaffordable(place.upcoming):
            trigger, turn = Trigger.FORK_TURN_COMES, place.turn
        else:
            return place.upcoming
        self._transition(trigger, turn, lambda: self.tape.divergence(request.record, None, None))
        del self._places[request]
        return None

    def next_recorded_turn(self, request: AgentRequest) -> int | None:
        place = self._places.get(request)
        return place.turn if place and place.left else None

    def runs_anew(self, turn: int) -> bool:
        """Whether a turn of the run was replayed with a changed call, so that its recorded files do not hold."""
        return any(self.recorded_turn.get(turn) == edited for edited, _ in self._plan.new_calls)

    def _was_unaffordable(self, exchange: Exchange) -> bool:
        """A budget belongs to the command that had it, so a fork carries on where it ran out."""
        if self.is_play or exchange.response.fault != "stopped":
            return False
        return self.tape.run.stop is not None and self.tape.run.stop.guard in COMMAND_LIMITS

    def advance(self, request: AgentRequest, turn: Turn | None) -> None:
        """Take the upcoming exchange off the tape, as this turn of the run."""
        recorded, _ = self._places[request].left.popleft()
        if turn is not None:
            self.recorded_turn[turn.number], self._own_turn[recorded] = recorded, turn.number

    def advance_past(self, request: AgentRequest, fault: Fault) -> None:
        """Take the upcoming exchange off the tape, if it is a call that was never made for this reason."""
        place = self._places.get(request)
        if place and place.upcoming and place.upcoming.response.fault == fault:
            place.left.popleft()

    def was_retried(self, request: AgentRequest) -> bool:
        """Whether the upcoming exchange is an attempt that the agent did not have to ask for."""
        place = self._places.get(request)
        return bool(place and place.upcoming and place.upcoming.retry)

    def other(self, incoming: Incoming) -> tuple[Request, Exchange | None]:
        """A request that is no model call as it is recorded, and its recorded answer, or None to make it live."""
        record = _as_other(incoming)
        if self.is_live:
            return record, None
        if self.log:
            self._warn(f"A log has only model calls, so {clip(incoming.target)} was answered with an error.")
            return record, Exchange(record, rejection(incoming.provider, "the log has no answer to this request"))
        if found := self.tape.find(record, None, None):
            return record, self.tape.claim(found).left.popleft()[1]
        if again := self.tape.repeated_lookup(record):
            return record, again
        # It is no turn, so it is no fork point either. It may be live wherever a turn could be.
        if self._state_after(Trigger.TAPE_ENDS, len(self.recorded_turn) + 1) is State.FORKED:
            self.made_new_request = True
            return record, None
        nearest = self.tape.nearest(record)
        alike = nearest if nearest and nearest.request.api == record.api else None
        if alike is None and self.is_at_a_loose_end():
            return record, Exchange(record, rejection(incoming.provider, ENDS_HERE, "stopped"))
        raise self.tape.divergence(record, None, alike)

    def is_at_a_loose_end(self) -> bool:
        """Whether something that belongs to no conversation may have come after the recording was interrupted."""
        return self.loose_ends is not None and self._ends_at(self.loose_ends.end_before(None))

    def tool_differs(self, divergence: Diverged, turn: int) -> None:
        """Note that the agent called a hooked function otherwise than it did before the tape's `turn`."""
        self._transition(Trigger.AGENT_DIFFERS, turn, lambda: divergence)

    # Guard decisions

    def with_cap_stop(self, request: AgentRequest, turn: int, verdicts: list[Action]) -> list[Action]:
        """The other guards' verdicts before a replayed turn, unless a spending cap stops the recording there."""
        upcoming = self._places[request].upcoming if request in self._places else None
        if upcoming is None or stop_in(verdicts):
            return verdicts
        for stop in self._cap_stops:
            here = stop.turn == upcoming.turn or upcoming.response.fault == "stopped"
            if here and stop.conversation == upcoming.conversation:
                return [replace(stop, turn=turn, conversation=request.conversation)]
        return verdicts

    def reconcile(self, request: AgentRequest, point: Checkpoint, edits: Sequence[Action]) -> list[Action]:
        """The actions to carry out at a checkpoint. With no guards given, the recorded actions count."""
        actions = self._reconciled(request, point, edits)
        if point.moment == "before_call" and not stop_in(actions) and self._keeps_back(request, point):
            return [*actions, Action(point.turn, TAPE_END, "stop", ENDS_HERE, request.conversation, "before_call")]
        return actions

    def _keeps_back(self, request: AgentRequest, point: Checkpoint) -> bool:
        """Whether a play must end before this turn, whose calls a pause may have had when the run was interrupted."""
        if self.loose_ends is None or not self.is_play or self.is_unattended or point.turn not in self.recorded_turn:
            return False
        turn = self.tape.run.turns[self.recorded_turn[point.turn] - 1]
        return self.loose_ends.was_cut_short(turn, bool(point.calls)) and self._ends_at(self._places[request])

    def _reconciled(self, request: AgentRequest, point: Checkpoint, edits: Sequence[Action]) -> list[Action]:
        turn, recorded = self._recorded_at(request, point)
        shown = [*(point.actions if self._plan.guards else recorded), *edits]
        self.reported += [replace(action, turn=turn or action.turn, exact=self._exact) for action in shown]
        replayed = [self._renumbered(as_told(action, self.tape.run), request) for action in recorded]
        if not self._plan.guards and not edits:
            return replayed
        fresh = [*edits, *([*by_user(replayed), *point.actions] if self._plan.guards else replayed)]
        if turn is None or request not in self._places:
            return fresh
        decided = [action for action in replayed if self._plan.forks or not only_ended_a_play(action)]
        if self.is_play:  # no model reads a refusal, so today's words for it make no difference
            decided = [replace(action, told=None) for action in decided]
        found = disagreement(fresh, decided, self._plan.masks.same_text)
        if found is None:
            return replayed
        self._exact = False
        trigger = (
            Trigger.GUARD_ACTS if found.new else Trigger.GUARD_LETS_PASS if found.lost else Trigger.GUARD_SAYS_OTHERWISE
        )
        self._transition(trigger, turn + (point.moment != "before_turn"), lambda: found.divergence(turn))
        return self._after_disagreement(request, found, fresh, replayed)

    def _after_disagreement(
        self, request: AgentRequest, found: Disagreement, fresh: list[Action], replayed: list[Action]
    ) -> list[Action]:
        if self.is_live:
            del self._places[request]
            return fresh
        if self.state in KEEPING_GOING and (found.new or found.lost):
            self._unmatched.add(request)
            return [action for action in fresh if action.action == "refuse"]
        if not found.new:
            return replayed
        if stop_in(found.new):
            return fresh
        message = f"{found.new[0].message} {PLAY_ENDS}"
        return [*fresh, replace(found.new[0], action="stop", message=message, call=None)]

    def _recorded_at(self, request: AgentRequest, point: Checkpoint) -> tuple[int | None, list[Action]]:
        """A checkpoint's turn on the tape, if it is there, and what guards did at it."""
        place = self._places.get(request)
        if point.moment != "before_turn":
            turn = self.recorded_turn.get(point.turn)
            position = point.calls[0].position if point.moment == "after_call" else None
            recorded = [] if turn is None else self.tape.take_actions(point.moment, turn, position)
        elif place is None or place.upcoming is None:
            return None, []
        elif place.upcoming.response.fault == "stopped":
            turn, recorded = place.turn, self.tape.take_stop(place.upcoming.conversation)
        else:
            turn, recorded = place.turn, self.tape.take_actions(point.moment, place.turn)
        recorded = [each for each in recorded if not self._is_outdated(each)]
        # A fork just past the end of a stopped run is meant to carry it on.
        return turn, [each for each in recorded if each.action != "stop" or not self._past_fork(each.turn + 1)]

    def _is_outdated(self, action: Action) -> bool:
        """Whether a recorded action was about a call or a result that the fork has changed."""
        return any(
            (edit.turn, edit.call) == (action.turn, action.call)
            and (edit.change == "args" or (edit.change == "result" and action.moment == "after_call"))
            for edit in self._plan.edits
        )

    def _renumbered(self, action: Action, request: AgentRequest) -> Action:
        edits = {(self._own_turn.get(turn, 0), call): text for (turn, call), text in action.edits.items()}
        turn = self._own_turn.get(action.turn, len(self._own_turn) + 1)
        return replace(action, turn=turn, conversation=request.conversation, edits=edits)

    def is_replayed(self, request: AgentRequest) -> bool:
        return request in self._places


def _as_other(incoming: Incoming) -> Request:
    return Request(OTHER_API, incoming.target, {"provider": incoming.provider, "body": incoming.body}, None, ())
