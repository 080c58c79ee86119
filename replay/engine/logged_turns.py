"""A log or a trace as the tape of a play. Each of its replies is written in the API that the agent asks in."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace

from replay.apis import DIALECTS
from replay.apis.composers import WRITERS, calls_with_valid_ids, setups_in
from replay.engine.log_matching import (
    Answered,
    changed_result,
    changed_words,
    changes_in_setup,
    logged_words,
    with_logged_results,
)
from replay.engine.matching import Masks
from replay.engine.relay import response_with
from replay.engine.requests import AgentRequest
from replay.engine.setups import SetupChange, in_words
from replay.engine.tape import LooseEnds, RecordedRequest, Tape
from replay.errors import Diverged
from replay.model.entries import Exchange, Request, Response
from replay.model.run import FINAL_CALL, Run
from replay.model.turns import Turn
from replay.values import clip, plural

UNSPELT = "chat"  # the API of the empty exchanges that keep the places of a log's turns


class LoggedTurns(Tape):
    """Each turn of the log stands for one request."""

    def __init__(self, log: Run, masks: Masks, scrub: Callable[[str], str]) -> None:
        super().__init__(replace(log, entries=(*log.entries, *_empty_exchanges(log))), masks, scrub)
        self._setups = setups_in(log)
        self._calls = calls_with_valid_ids(log)
        self._before = {child: each for each in self.requests for child in each.children}
        self._due = {each: None for each in self.requests if each not in self._before}  # next in their conversations
        self._spelt: dict[int, Exchange] = {}  # by turn
        self._has_prompts = any(turn.prompt for turn in log.turns)
        # Where no model call lists the tools, a trace has only those that ran.
        self._lists_all_tools = bool(
            {name for each in self._setups for name in each.tools} - {c.name for c in log.calls}
        )
        self._unlisted_tools: dict[str, None] = {}

    def _turn(self, place: RecordedRequest) -> Turn:
        return self.run.turns[place.first_turn - 1]

    def _turn_before(self, place: RecordedRequest) -> Turn | None:
        return self._turn(self._before[place]) if place in self._before else None

    # Finding a request's turn

    def find(self, request: Request, betas: str | None, parent: RecordedRequest | None) -> RecordedRequest | None:
        if not request.is_model_call:
            return None
        own = [child for child in (parent.children if parent else ()) if not child.claimed]
        if own and not self._changes(own[0], request):
            return own[0]
        # The log may divide conversations otherwise. A turn of which it has no words would fit any request.
        others = (each for each in self._due if self._turn(each).prompt or parent is None)
        in_order = sorted(others, key=lambda each: (not self._turn(each).prompt, each.first_turn))
        return next((each for each in in_order if not self._changes(each, request)), None)

    def claim(self, candidate: RecordedRequest) -> RecordedRequest:
        self._due.pop(candidate, None)
        self._due |= dict.fromkeys(candidate.children)
        return super().claim(candidate)

    def nearest(self, request: Request) -> RecordedRequest | None:
        if not request.is_model_call:
            return None
        is_opening = request.base is None
        return min(self._due, key=lambda each: ((each in self._before) == is_opening, each.first_turn), default=None)

    def divergence(self, request: Request, betas: str | None, nearest: RecordedRequest | None) -> Diverged:
        if nearest and (changes := self._changes(nearest, request)):
            before = self._turn_before(nearest)
            turn = before.number if before and changes[0].field == "result" else nearest.first_turn
            return Diverged(turn, in_words(changes, self._masks, self._scrub))
        return Diverged(
            self.end, f"the agent made a model call that the log lacks, after {plural(self.end - 1, 'turn')}"
        )

    def _changes(self, place: RecordedRequest, request: Request) -> list[SetupChange]:
        turn, before, masks = self._turn(place), self._turn_before(place), self._masks
        changes = []
        if changed := changed_result(self._answered(before), request, masks):
            changes.append(SetupChange("result", f"the result of {changed[0]} changed", changed[1]))
        if self._has_words_before(place) and (difference := changed_words(turn, before, request, masks)):
            in_text = next((call for call in (before.calls if before else ()) if call.in_text), None)
            what = f"the result of {in_text}" if in_text else "the user's message" if before else "the task"
            changes.append(SetupChange("result" if in_text else "messages", f"{what} changed", difference))
        logged = masks.fields.setup_of(replace(turn, setup=self._setups[turn.number - 1]))
        actual = DIALECTS[request.api].setup(request.settings)
        return changes + changes_in_setup(logged, actual, self._lists_all_tools, masks)

    def _has_words_before(self, place: RecordedRequest) -> bool:
        """Whether the log shows what the user's side said before a turn, even if that was nothing."""
        turn, before = self._turn(place), self._turn_before(place)
        if logged_words(turn, before) is not None:
            return True
        has_results = before and before.calls and not any(call.in_text for call in before.calls)
        return bool(has_results) and self._has_prompts

    def _answered(self, turn: Turn | None) -> Answered:
        """The calls of a turn that the agent got, with the ids that they had in its API."""
        if turn is None or turn.number not in self._spelt:
            return []
        exchange = self._spelt[turn.number]
        dialect = DIALECTS[exchange.request.api]
        parts = map(dialect.read_part, dialect.parts(exchange.reply or {}))
        ids = [part.call[0] for part in parts if part.call]
        return list(zip(ids, (call for call in turn.calls if not call.in_text), strict=True))

    def with_logged_results(self, request: Request, after_turn: int) -> Request:
        """A request that follows a turn of the log, with that turn's logged results in place of its own."""
        turn, place = self.run.turns[after_turn - 1], self.requests[after_turn - 1]
        following = self._turn(place.children[0]) if place.children else replace(turn, prompt=None)
        is_told_in_words = all(call.in_text for call in turn.calls)
        words = logged_words(following, turn) if is_told_in_words else None
        return with_logged_results(request, self._answered(turn), words)

    # Answering it

    def spelt_for(self, request: AgentRequest, empty: Exchange) -> Exchange:
        """The exchange of a turn, with its reply as the request asks for it."""
        assert empty.turn is not None
        if empty.turn not in self._spelt:
            turn, settings = self.run.turns[empty.turn - 1], request.record.settings
            reply = WRITERS[request.dialect.name].reply(turn, self._calls[turn.number - 1], settings)
            response = response_with(request.dialect, request.incoming.provider, settings, reply)
            self._spelt[turn.number] = empty._replace(
                request=request.record, response=response, reply=request.dialect.reply_in(response)
            )
            listed = self._setups[turn.number - 1].tools
            offered = request.dialect.setup(settings).tools if listed else ()
            self._unlisted_tools |= dict.fromkeys(name for name in offered if name not in listed)
        return self._spelt[empty.turn]

    # The end of the play

    def first_unplayed(self) -> int | None:
        passed_over = self._inside_tools()
        unplayed = (each for each in self.requests if each.left and each.first.conversation not in passed_over)
        return next((each.first_turn for each in unplayed), None)

    def first_dropped(self, first_turn: int) -> Diverged | None:
        return None

    def _inside_tools(self) -> set[int]:
        """The conversations that the agent never began, and that a tool had whose result it has brought."""
        unbegun = [turns for turns in self.run.conversations if not self.requests[turns[0].number - 1].claimed]
        starts, inside = [turns[0].number for turns in unbegun], set()
        for after, before in self._before.items():
            if after.claimed and self._turn(before).calls:
                between = unbegun[bisect_left(starts, before.first_turn) : bisect_left(starts, after.first_turn)]
                inside |= {turns[0].conversation for turns in between if turns[-1].number < after.first_turn}
        return inside

    def not_compared(self) -> list[str]:
        """What the log lacks in the turns that were played, or has in a way that no request can show."""
        played = [each for each in self.requests if each.first_turn in self._spelt]
        return list(self._gaps(played)) if played else []

    def _gaps(self, played: list[RecordedRequest]) -> Iterator[str]:
        setups = [self._setups[each.first_turn - 1] for each in played]

        def where(count: int) -> str:
            return "" if count == len(played) else f" in {plural(count, 'turn')}"

        if wordless := [each for each in played if not self._has_words_before(each)]:
            yield "the task" if wordless[0] is played[0] else f"the user's message before turn {wordless[0].first_turn}"
        if count := sum(not setup.system for setup in setups):
            yield f"the system prompt{where(count)}"
        if count := sum(not setup.tools for setup in setups):
            yield f"the tool definitions{where(count)}"
        if self._unlisted_tools:
            yield f"the definition of {clip(', '.join(self._unlisted_tools))}"
        if count < len(played):
            yield "the tools' order and the details of their parameters"
        before = filter(None, map(self._turn_before, played))
        if unanswered := [call for turn in before for call in turn.calls if call.result is None]:
            yield f"the result of {plural(len(unanswered), 'call')}, first in turn {unanswered[0].turn}"
        if inside := self._inside_tools():
            yield f"{plural(len(inside), 'conversation')} inside a tool, which the agent did not have"
        if any(self._turn(each).server_calls for each in played):
            yield "the calls of the provider's own tools, which the replies were without"
        yield "the model and the other settings"


def _empty_exchanges(log: Run) -> Iterator[Exchange]:
    latest: dict[int, Request] = {}
    for turn in log.turns:
        request = latest[turn.conversation] = Request(UNSPELT, "", {}, latest.get(turn.conversation), ())
        yield Exchange(request, Response(), turn.conversation, turn.number, reply={}, seconds=turn.seconds)


class LogEnds(LooseEnds):
    """The places where a log breaks off: after calls that no turn follows. Its agent may end there, or ask for more."""

    def __init__(self, tape: LoggedTurns) -> None:
        super().__init__(tape)
        self.reason = f"the log breaks off after {plural(len(tape.run.turns), 'turn')}"
        self._last_turns = {turns[-1].number for turns in tape.run.conversations}

    @property
    def has_ended_the_run(self) -> bool:
        return bool(self.reached)

    def was_cut_short(self, turn: Turn, has_calls: bool) -> bool:
        """Whether the log ends before a call's result, so that there is nothing to give the agent for it."""
        unanswered = (call for call in turn.calls if call.result is None and not FINAL_CALL.search(call.signature))
        return turn.number == self._tape.end - 1 and has_calls and any(unanswered)

    def end_before(self, parent: RecordedRequest | None) -> RecordedRequest | None:
        if parent is None:
            return None if self._tape.first_unplayed() or self._tape.run.finished else self.any_end()
        awaits_tools = self._tape.run.turns[parent.first_turn - 1].calls
        return parent if parent.first_turn in self._last_turns and (awaits_tools or self._tape.run.cut_off) else None

    def broke_off(self, request: RecordedRequest) -> bool:
        return False

    def left_unasked(self) -> list[RecordedRequest]:
        return []
