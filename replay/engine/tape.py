"""A recording, arranged so that requests can be matched against it.

It also words how a request differs from the recorded one, and finds where an interrupted recording ends.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from replay.apis import DIALECTS
from replay.apis.providers import PROVIDERS, at_any_server
from replay.engine.coding_agents import aside_kind
from replay.engine.ignored_fields import fields_in, fields_of
from replay.engine.matching import Difference, Masks, beta_difference
from replay.engine.setups import SetupChange, in_words, request_changes
from replay.errors import Diverged
from replay.model.entries import Ending, Exchange, Header, Request, ToolRun
from replay.model.marks import holds_redacted
from replay.model.run import Action, Moment, Run, header_of
from replay.model.turns import Setup, Turn
from replay.values import Json, Object, group_by, plural

# An agent's thread may or may not get as far as a request that it gave up, or that a stop turned away.
MATTERS_OF_TIMING = ("hangup", "stopped", "after-stop")
KILLED = (129, 130, 137, 143)  # the statuses of a command that SIGHUP, SIGINT, SIGKILL or SIGTERM ended


@dataclass(eq=False)
class RecordedRequest:
    """All that was recorded for one request of the agent: failed attempts, hidden turns and the answer."""

    first: Exchange
    left: deque[tuple[int, Exchange]] = field(default_factory=deque)  # each with the turn that it is or stands before
    children: list["RecordedRequest"] = field(default_factory=list)
    claimed: bool = False
    first_turn: int = 0  # the turn that it begins with or stands before
    last_turn: int = 0  # the last turn that answered it, if any did

    @property
    def request(self) -> Request:
        return self.first.request

    @property
    def turn(self) -> int:
        return self.left[0][0]

    @property
    def upcoming(self) -> Exchange | None:
        return self.left[0][1] if self.left else None


class Tape:
    """A recording's requests and guard actions. Each is handed out once."""

    def __init__(self, run: Run, masks: Masks, scrub: Callable[[str], str]) -> None:
        self.run = run
        self.end = len(run.turns) + 1  # the first turn that it does not have
        self.requests = _recorded_requests(run)
        self.made_inside = group_by(self.requests, lambda each: each.first.inside)  # by the tool run that made them
        self._imported = header_of(run).imported_from is not None
        self._masks = masks
        self._scrub = scrub
        self._fields_sent: set[str] = set()
        self._unclaimed: dict[tuple[str, int], dict[RecordedRequest, None]] = {}
        for each in self.requests:
            self._unclaimed.setdefault((each.request.api, each.request.length), {})[each] = None
        self.may_have_asides = any(agent.asides for agent in masks.agents)
        self.asides = [each for each in self.requests if self.aside_kind(each.request)]
        self._actions = group_by(run.actions, _moment)
        self._replies = {each.request: each.reply for each in run.all(Exchange) if each.reply and not each.asked_by}

    def replies_before(self, request: Request) -> Iterator[Object]:
        """The last reply to each request that led to this one, newest first."""
        while request.base is not None:
            request = request.base
            if request in self._replies:
                yield self._replies[request]

    def history_of(self, request: Request) -> list[Object]:
        """A recorded request's messages, as a model can be sent them."""
        return DIALECTS[request.api].with_call_ids(request.messages(), self.replies_before(request))

    def take_actions(self, moment: Moment, turn: int, call: int | None = None) -> list[Action]:
        return self._actions.pop((moment, turn, call), [])

    def take_stop(self, conversation: int) -> list[Action]:
        """The stop that kept a conversation's next turn from being made."""
        return self._actions.pop(("stop", conversation, None), [])

    def claim(self, candidate: RecordedRequest) -> RecordedRequest:
        candidate.claimed = True
        self._unclaimed[candidate.request.api, candidate.request.length].pop(candidate, None)
        return candidate

    def after(self, candidate: RecordedRequest) -> RecordedRequest | None:
        """What the recording did next in this conversation."""
        return candidate if candidate.left else next((child for child in candidate.children if not child.claimed), None)

    def find(self, request: Request, betas: str | None, parent: RecordedRequest | None) -> RecordedRequest | None:
        """The first unclaimed one that is equal to a request. `parent` is what the request's base matched."""
        self._fields_sent.update(fields_of(request))
        for child in parent.children if parent else ():
            if child.claimed or self._beta_difference(child, betas):
                continue
            if self._adds_the_same(child.request, request) or not self._difference(child, request, betas):
                return child
        others = self._unclaimed.get((request.api, request.length), ())
        return next((candidate for candidate in others if not self._difference(candidate, request, betas)), None)

    def repeated_lookup(self, request: Request) -> Exchange | None:
        """The recorded answer, even if it was handed out already, for a request that may come any number of times."""
        if not _is_lookup(request):
            return None
        lookups = (each for each in self.requests if _is_lookup(each.request))
        return next((each.first for each in lookups if not self._difference(each, request, None)), None)

    def _has_same_target(self, recorded: Request, request: Request) -> bool:
        if recorded.target == request.target:
            return True
        before, after = map(self._masks.fields.target_of, (recorded, request))
        return self._masks.same_text(before, after) or at_any_server(before) == at_any_server(after)

    def _adds_the_same(self, recorded: Request, request: Request) -> bool:
        return (
            self._has_same_target(recorded, request)
            and self._masks.difference(list(recorded.pieces), list(request.pieces), "messages") is None
            and self._masks.difference_in_settings_of(recorded, request) is None
        )

    def _difference(self, candidate: RecordedRequest, request: Request, betas: str | None) -> Difference | None:
        recorded = candidate.request
        if not self._has_same_target(recorded, request):
            return Difference("the endpoint", recorded.target, request.target)
        return (
            self._beta_difference(candidate, betas)
            or self._masks.difference_in_settings_of(recorded, request)
            or self._masks.difference(self._compared(recorded), self._compared(request), "messages")
        )

    def _compared(self, request: Request) -> list[Object]:
        return self._masks.without_notices(request.messages())

    def is_equal(self, candidate: RecordedRequest, request: Request, betas: str | None) -> bool:
        return self._difference(candidate, request, betas) is None

    def aside_kind(self, request: Request) -> str | None:
        """What marks a request as a coding agent's call beside its task, if it is one."""
        is_possible = self.may_have_asides and request.is_model_call and request.base is None
        return aside_kind(self._masks.agents, _setup_of(request)) if is_possible else None

    def ends_in_notice(self, request: Request) -> bool:
        """Whether all that follows the model's last reply is a coding agent's notice."""
        newest = request.added[-2:]
        rest = self._masks.without_notices(newest)
        return len(rest) == 1 < len(newest) and DIALECTS[request.api].from_model(rest[0])

    def is_as_the_model_had_it(self, recorded: Exchange, request: Request) -> bool:
        """Whether a replayed reply follows exactly the prompt, tools and messages that it was made after.

        A match does not show that: it allows for `--ignore` and for redacted secrets. Ask for each turn in order.
        """
        before = recorded.request
        if recorded.conversation in self._reframed or holds_redacted([before.added, recorded.reply]):
            return False
        if before.pieces != request.pieces and before.messages() != request.messages():
            return False
        if all(each.base and each.settings is each.base.settings for each in (before, request)):
            return True
        return preamble(before) == preamble(request) and not holds_redacted(before.settings)

    @cached_property
    def _reframed(self) -> set[int]:
        """The conversations in which the model got other settings than the agent's, as it does in some forks."""
        changed = (each for each in self.run.all(Exchange) if each.sent and not each.asked_by)
        return {each.conversation for each in changed if each.sent and _setup_of(each.sent) != _setup_of(each.request)}

    def _beta_difference(self, candidate: RecordedRequest, betas: str | None) -> Difference | None:
        # Another tool may have filtered the header, so an import's flags prove nothing.
        if self._imported or not candidate.request.is_model_call:
            return None
        return beta_difference(candidate.first.betas, betas, self._masks)

    def beta_warning(self, found: RecordedRequest, betas: str | None) -> str | None:
        difference = beta_difference(found.first.betas, betas, self._masks) if self._imported else None
        if difference is None:
            return None
        return (
            f"The imported file has {difference.field} as {difference.before}, and the agent sent {difference.after}."
        )

    def field_warnings(self) -> list[str]:
        """At the end of a run: a warning for each ignored field that neither the recording nor the agent has sent."""
        if not (self._masks.fields.names and self.requests):
            return []
        return list(self._masks.fields.warnings(fields_in(self.run) | self._fields_sent))

    def nearest(self, request: Request) -> RecordedRequest | None:
        """The unclaimed candidate that a request which matches none was most likely meant to be."""
        from rapidfuzz.fuzz import ratio

        def sketch(each: Request) -> str:
            return f"{each.added!s:.2000} {each.settings!s:.2000}"

        unclaimed = [each for each in self.requests if not each.claimed]
        as_long = (each for each in unclaimed if each.request.length == request.length)
        alike = [each for each in as_long if self._has_same_target(each.request, request)]
        if not alike:
            return next((each for each in unclaimed if each.request.is_model_call), None)
        wanted = sketch(request)
        return max(alike, key=lambda candidate: ratio(sketch(candidate.request), wanted))

    def divergence(self, request: Request, betas: str | None, nearest: RecordedRequest | None) -> Diverged:
        """Say how a request differs from the recorded one."""
        difference = self._difference(nearest, request, betas) if nearest else None
        if nearest is None or difference is None:
            turns, target = len(self.run.turns), self._scrub(request.target)
            reason = f"the agent made a request that was never recorded ({target}, after {plural(turns, 'turn')})"
            return Diverged(turns + 1, reason)
        turn, what = nearest.turn, f"{difference.field} changed"
        if self._has_same_target(nearest.request, request) and (
            changes := request_changes(nearest.request, request, self._masks)
        ):
            return Diverged(turn, in_words(changes, self._masks, self._scrub))
        if difference.field.startswith("messages") and (changed := self._changed_result(nearest.request, request)):
            turn, what, difference = changed
        return Diverged(turn, in_words([SetupChange("", what, difference)], self._masks, self._scrub))

    def _changed_result(self, recorded: Request, request: Request) -> tuple[int, str, Difference] | None:
        dialect = DIALECTS[request.api]
        asked = [turn for turn in self.run.turns if turn.exchange and turn.exchange.request is recorded.base]
        before, after = (
            group_by((each for message in side.added for each in dialect.results(message)), lambda each: each.call_id)
            for side in (recorded, request)
        )
        for call in asked[-1].calls if asked else ():
            if call.in_text and call.result is not None:
                said = [dialect.prompt(side.added, opening=False) for side in (recorded, request)]
                if difference := self._masks.difference(said[0], said[1]):
                    return call.turn, f"the result of {call} changed", difference
            # Calls may share an id, and their results then come in their order.
            if not call.refused and before.get(call.id) and after.get(call.id):
                then, now = before[call.id].pop(0), after[call.id].pop(0)
                for name, what in (("text", "result"), ("error", "error flag")):
                    sides = getattr(then, name), getattr(now, name)
                    if difference := self._masks.difference(*sides):
                        return call.turn, f"the {what} of {call} changed", difference
        return None

    def first_unplayed(self) -> int | None:
        return min(
            (turn for candidate in self.requests for turn, exchange in candidate.left if exchange.reply), default=None
        )

    def first_dropped(self, first_turn: int) -> Diverged | None:
        """At the end of a play: the first request that was no turn, and that the agent did not make."""
        for candidate in (each for each in self.requests if not _is_lookup(each.request)):
            for turn, exchange in candidate.left:
                if turn >= first_turn and exchange.response.fault not in MATTERS_OF_TIMING:
                    target = self._scrub(candidate.request.target)
                    where = "after its last turn" if turn == self.end else f"before turn {turn}"
                    reason = f"the agent did not make a request that the recording has {where} ({target})"
                    return Diverged(min(turn, max(self.end - 1, 1)), reason)
        return None


def _is_lookup(request: Request) -> bool:
    return not request.is_model_call and any(request.target.endswith(each.lookups) for each in PROVIDERS.values())


def _moment(action: Action) -> tuple[str, int, int | None]:
    if action.moment == "before_turn" and action.action == "stop":
        return "stop", action.conversation, None
    return action.moment, action.turn, (action.call or 0) if action.moment == "after_call" else None


def _recorded_requests(run: Run) -> list[RecordedRequest]:
    found: dict[int, RecordedRequest] = {}
    answered = 0
    for exchange in run.all(Exchange):
        request = exchange.request
        if id(request) not in found:
            found[id(request)] = RecordedRequest(exchange, first_turn=answered + 1)
            if id(request.base) in found:
                found[id(request.base)].children.append(found[id(request)])
        left = found[id(request)].left
        left.append((answered + 1, exchange))
        if exchange.reply is not None:
            answered += 1
            found[id(request)].last_turn = answered
            # Failed attempts stand before the turn that ended them, whatever other threads did meanwhile.
            for index in reversed(range(len(left) - 1)):
                if left[index][1].reply is not None:
                    break
                left[index] = (answered, left[index][1])
    return list(found.values())


# Where an interrupted recording breaks off, so that a play ends there and does not blame the agent.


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

    @property
    def has_ended_the_run(self) -> bool:
        """Whether a play that keeps to the tape is no more whole than the tape."""
        return True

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


def _setup_of(request: Request) -> Setup:
    return DIALECTS[request.api].setup(request.settings)


def preamble(request: Request) -> list[Json]:
    """What the model reads before a request's messages: the system prompt, and the tools in their order."""
    setup = _setup_of(request)
    return [setup.system, *setup.tools.values()]
