"""Edits of a fork: read from options, checked against the recording, and made when their turns come."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from replay.apis.composers import text_with_args, with_other_args
from replay.engine.journal import Journal
from replay.engine.plan import Plan
from replay.engine.playback import Playback
from replay.engine.ports import Checkpoint
from replay.engine.requests import AgentRequest
from replay.errors import UsageError
from replay.guards.trials import decisions, first_departure
from replay.model.entries import EDIT_OPTIONS, Edit, EditKind, Exchange, Result
from replay.model.run import Run
from replay.model.turns import ToolCall, Turn
from replay.values import Json, check_depth, clip, dumps, loads, plural

# "2.1=text", a list of such, or a mapping from 2, "2.1" or (2, 1) to the value.
EditsLike = str | Iterable[str] | Mapping[Any, Json]

FORMS: dict[EditKind, str] = {"result": "TURN.CALL=TEXT", "args": "TURN.CALL=JSON", "say": "TURN=TEXT"}
PLACE = re.compile(r"\s*([0-9]{1,9})(?:\.([0-9]{1,9}))?\s*")


# Puts edits into a fork's plan, and refuses those that cannot take effect.


def with_edits(plan: Plan, edits: Iterable[Edit]) -> Plan:
    """The plan with these edits. It must have its tape, its guards and its `at`. A turn's only call needs no `call`."""
    plan = plan._replace(edits=tuple(_placed(plan, edit) for edit in edits))
    for edit in plan.edits:
        _check_with_others(plan, edit)
    live = plan.fork_turn() or 0
    return plan._replace(edits=tuple(edit._replace(behind=edit.first_live < live) for edit in plan.edits))


def check_at(point: Checkpoint, edit: Edit) -> None:
    """Raise unless a run that is paused at `point` can take the edit."""
    call = next((call for call in point.calls if call.position == edit.call), None)
    says = edit.change == "say"
    turn = point.turn + (says and point.moment != "before_turn")
    try:
        if not point.live:
            raise ValueError(f"turn {point.turn} is replayed, so fork the run to edit it")
        if edit.turn != turn or not point.takes(edit.change) or (call is None) != says:
            raise ValueError(
                "the guards have had their say" if point.actions else "the run is not paused at that place"
            )
        if says and not edit.text.strip():
            raise ValueError("there is nothing to say")
        if call and edit.change == "result" and call.result is None:
            raise ValueError("that call did not run")
        if call and edit.change == "args":
            _check_arguments(point.text, call, edit.args, point.pattern)
    except ValueError as error:
        what = "say that" if says else f"change call {(edit.call or 0) + 1}"
        raise UsageError(f"cannot {what}: {error}") from None


def _placed(plan: Plan, edit: Edit) -> Edit:
    assert plan.tape is not None
    try:
        if edit.change == "say":
            return _said(plan.tape, edit.turn, edit.text)
        turn = _turn(plan.tape, edit.turn)
        call = _call(turn, edit.call)
        if edit.change == "result":
            return Edit(edit.turn, "result", call.position, edit.text)
        _check_arguments(turn.text, call, edit.args, plan.call_pattern())
        return Edit(edit.turn, "args", call.position, args=edit.args, was=dumps(call.args))
    except ValueError as error:
        raise UsageError(f"{edit.option}: {error}") from None


def _turn(tape: Run, number: int) -> Turn:
    if number < 1:
        raise ValueError("turns count from 1")
    if number > len(tape.turns):
        raise ValueError(f"{tape.source} has only {plural(len(tape.turns), 'turn')}")
    turn = tape.turns[number - 1]
    if turn.exchange and turn.exchange.asked_by:
        raise ValueError(f"turn {number} is a summary that a guard asked for, and no turn of the agent")
    return turn


def _call(turn: Turn, position: int | None) -> ToolCall:
    number, count = turn.number, len(turn.calls)
    if not count:
        raise ValueError(f"turn {number} has no tool call")
    if position is None and count > 1:
        listed = ", ".join(f"{number}.{call.position + 1} is {clip(str(call), 50)}" for call in turn.calls[:5])
        raise ValueError(f"turn {number} has {count} calls, so say which: {listed}")
    if position is not None and not 0 <= position < count:
        raise ValueError(f"turn {number} has {plural(count, 'call')}, and calls count from 1")
    return turn.calls[position or 0]


def _said(tape: Run, number: int, text: str) -> Edit:
    if not text.strip():
        raise ValueError("there is nothing to say")
    # A run that was stopped or cut off was about to make one more turn.
    if not (tape.turns and number == len(tape.turns) + 1 and not tape.finished and tape.turns[-1].calls):
        _turn(tape, number)
    return Edit(number, "say", text=text)


def _check_arguments(text: str, call: ToolCall, args: Json, pattern: str | None) -> None:
    check_depth(args)
    if not isinstance(args, dict) and not (isinstance(args, str) and isinstance(call.args, str)):
        raise ValueError(f"the arguments must be a JSON object, as in {clip(dumps(call.args), 60)}")
    if call.in_text and text_with_args(text, call, args, pattern) is None:
        raise ValueError(
            "this call is written in the model's text, and these arguments cannot be put in its place there. "
            f"It has {clip(dumps(call.args), 80)}"
        )


def _check_with_others(plan: Plan, edit: Edit) -> None:
    tape, name, live = plan.tape, edit.option, plan.fork_turn()
    assert tape is not None
    assert live is not None
    alike = [each.change for each in plan.edits if (each.turn, each.call) == (edit.turn, edit.call)]
    if edit.change != "say" and alike.count(edit.change) > 1:
        raise UsageError(f"{name} is given twice")
    if live < edit.first_live:
        raise UsageError(f"{name} needs turn {edit.first_live - 1} as it was recorded, and --at {live} makes it live")
    if edit.change == "args" and live > edit.first_live:
        later = f"--at {live}" if plan.at else max(plan.edits, key=lambda each: each.first_live).option
        raise UsageError(
            f"{name} makes turn {edit.first_live} live, since the new call has a new result, so it cannot go with "
            f"{later}. Fork once for the call, and then fork that fork"
        )
    departure = first_departure(tape, plan.guards) if plan.guards else None
    if departure and departure.fork_turn < edit.first_live:
        raise UsageError(
            f"{name} would never be reached, because the guards make the fork at turn {departure.fork_turn}"
        )
    if edit.change == "result" and "args" not in alike:
        for action in decisions(tape, plan.guards) if plan.guards else tape.actions:
            if action.action == "refuse" and (action.turn, action.call) == (edit.turn, edit.call):
                raise UsageError(f"{name}: {clip(action.guard)} refuses that call, so it has no result to change")


# Makes a run's edits when their turns come: those that the fork asks for, and those on its tape.


class Edits:
    """The edits that are still to be made, by the tape's turn numbers."""

    def __init__(self, plan: Plan, playback: Playback, journal: Journal) -> None:
        self.made_at_a_pause = False
        self._plan = plan
        self._playback = playback
        self._conversations = journal.conversations
        self._journal = journal
        self._tape = playback.tape.run
        kept = [old for old in self._tape.all(Edit) if not any(_replaces(new, old) for new in plan.edits)]
        self._left = [*kept, *plan.edits]

    def reply(self, recorded: Exchange) -> Exchange:
        """A recorded exchange with the calls that the fork changes. The tape's own changes are in it already."""
        for edit in self._plan.edits:
            if edit.change == "args" and edit.turn == recorded.turn:
                call = self._tape.turns[edit.turn - 1].calls[edit.call or 0]
                recorded = with_other_args(recorded, call, edit.args, self._plan.call_pattern())
        return recorded

    def replayed(self, request: AgentRequest, turn: Turn) -> None:
        """Note the changed calls of a turn that came from the tape."""
        recorded = self._playback.recorded_turn[turn.number]
        for edit in self._take(lambda each: each.change == "args" and each.turn == recorded):
            self._journal.edit(request, edit._replace(turn=turn.number))

    def result(self, request: AgentRequest, result: Result, call: ToolCall, final: bool) -> tuple[Result, ToolCall]:
        """A result that the agent brings, and its call, as the model and the guards get them."""
        wanted = ("result", self._playback.recorded_turn.get(result.turn), result.call)
        for edit in self._take(lambda each: final and (each.change, each.turn, each.call) == wanted):
            self._journal.edit(request, edit._replace(turn=result.turn, was=result.text))
            result = Result(result.turn, result.call, edit.text)
            call = self._conversations.answer(result)
        return result, call

    def is_due(self, change: str, turn: int | None, call: int) -> bool:
        return any((each.change, each.turn, each.call) == (change, turn, call) for each in self._left)

    def say(self, request: AgentRequest) -> None:
        """Have the user speak, if that is due before the request's next turn."""
        for edit in self._take(lambda each: each.change == "say" and self._is_next(request, each)):
            self._journal.edit(request, edit)

    def make_at(self, point: Checkpoint, request: AgentRequest, edit: Edit) -> None:
        """Make an edit that was given at a pause."""
        check_at(point, edit)
        self.made_at_a_pause = True
        if edit.change == "say":
            self._journal.edit(request, edit)
            return
        call = self._conversations.calls[edit.turn, edit.call or 0]
        if edit.change == "result":
            self._journal.edit(request, edit._replace(was=call.result))
            result = Result(*call.place, edit.text)
            self._conversations.answer(result)
            self._journal.sink.write(result)
            return
        turn = request.turns[-1]
        assert turn.exchange is not None
        self._conversations.revise(request, with_other_args(turn.exchange, call, edit.args, point.pattern))
        self._journal.edit(request, edit._replace(was=dumps(call.args), late=True))

    def check_reachable(self) -> None:
        """Raise if the run goes live before one of its edits, as it may when a guard acts on an earlier one."""
        live = self._playback.fork_turn
        for edit in self._plan.edits:
            if live is not None and live < edit.first_live:
                raise UsageError(
                    f"{edit.option} would never be reached, because the guards make the fork at turn {live}. "
                    "Nothing was spent"
                )

    def warnings(self) -> Iterator[str]:
        if self._journal.fork_point is None:
            return
        for edit in self._left:
            if edit in self._plan.edits:
                yield f"{edit.option} changed nothing, because the run never came to that place."
            else:
                yield f"The fork begins before the recording's own edit ({edit.option}), and so does without it."

    def _take(self, has_come: Callable[[Edit], bool]) -> list[Edit]:
        due = list(filter(has_come, self._left))
        self._left = [edit for edit in self._left if edit not in due]
        return due

    def _is_next(self, request: AgentRequest, edit: Edit) -> bool:
        if (upcoming := self._playback.next_recorded_turn(request)) is not None:
            return upcoming == edit.turn
        # The request is not on the tape, so it is known by the turn that it follows.
        turns = self._tape.turns
        conversation = turns[min(edit.turn, len(turns)) - 1].conversation if turns else 0
        earlier = [turn for turn in turns[: edit.turn - 1] if turn.conversation == conversation]
        earlier = [turn for turn in earlier if not (turn.exchange and turn.exchange.asked_by)]
        if (previous := request.previous_turn) is None:
            return not earlier and self._conversations.turns + 1 == edit.turn
        return bool(earlier) and self._playback.recorded_turn.get(previous.number) == earlier[-1].number


def _replaces(new: Edit, old: Edit) -> bool:
    """Whether a fork's edit overrides one on its tape. New arguments also void a result that was set."""
    same_call = new.change != "say" and (new.turn, new.call) == (old.turn, old.call)
    return same_call and (new.change == "args" or old.change == "result")


# Reads edits as a user writes them, in options or in Python.


def edits_in(set_result: EditsLike = (), set_args: EditsLike = (), say: EditsLike = ()) -> list[Edit]:
    given: dict[EditKind, EditsLike] = {"args": set_args, "result": set_result, "say": say}
    return [_read(change, *pair) for change, each in given.items() for pair in _pairs(change, each)]


def _pairs(change: EditKind, given: EditsLike) -> Iterator[tuple[str, Json]]:
    if isinstance(given, Mapping):
        for place, value in given.items():
            if isinstance(place, float):  # 2.10 would be 2.1
                raise UsageError(f"{EDIT_OPTIONS[change]}: write the place {place} as a text or as a pair of numbers")
            yield ".".join(map(str, place)) if isinstance(place, tuple) else str(place), value
        return
    for each in [given] if isinstance(given, str) else given or ():
        if not isinstance(each, str) or "=" not in each:
            raise UsageError(f"{EDIT_OPTIONS[change]} takes {FORMS[change]}, and not {each!r:.60}")
        place, _, value = each.partition("=")
        yield place, value


def _read(change: EditKind, place: str, value: Json) -> Edit:
    found = PLACE.fullmatch(place)
    if found is None or (change == "say" and found[2]):
        raise UsageError(f"{EDIT_OPTIONS[change]} takes {FORMS[change]}, and {place!r:.40} is no such place")
    edit = Edit(int(found[1]), change, None if found[2] is None else int(found[2]) - 1)
    if change != "args":
        if not isinstance(value, str):
            raise UsageError(f"{edit.option}: it takes a text, and not {value!r:.40}")
        return edit._replace(text=value)
    try:
        return edit._replace(args=loads(value if isinstance(value, str) else dumps(value)))
    except (ValueError, TypeError) as error:
        raise UsageError(f"{edit.option}: the arguments are not JSON: {error}") from None
