"""A coding agent's calls beside its task: for a title, or to say that a background command ended after the last reply.

They race with the task, and may not come at all. One that the tape has is a turn like any other. Any further one is
answered and forgotten, so it is no divergence.
"""

from replay.apis import dialect_for
from replay.engine.playback import Playback
from replay.engine.ports import Incoming
from replay.engine.relay import rejection
from replay.engine.requests import on_its_own
from replay.engine.tape import RecordedRequest, Tape
from replay.model.entries import Request, Response


def spare_answer(playback: Playback, incoming: Incoming) -> Response | None:
    """The answer for an aside that is to be no turn. None for every other request."""
    tape, dialect = playback.tape, dialect_for(incoming.target)
    request = on_its_own(dialect, incoming) if dialect and tape.may_have_asides else None
    if request is None:
        return None
    if kind := tape.aside_kind(request):
        alike = [each for each in tape.asides if tape.aside_kind(each.request) == kind]
        return _side_answer(playback, alike, request, incoming)
    if tape.ends_in_notice(request) and not playback.is_live and not _has_task_left(tape):
        return _last_words(tape, request, incoming)
    return None


def unasked_asides(tape: Tape) -> list[RecordedRequest]:
    """The asides that the agent has left out, provided that it has left out no other turn."""
    return [] if _has_task_left(tape) else [each for each in _unplayed(tape) if not each.claimed]


def _side_answer(
    playback: Playback, alike: list[RecordedRequest], request: Request, incoming: Incoming
) -> Response | None:
    tape = playback.tape
    equal = [each for each in alike if tape.is_equal(each, request, incoming.betas)]
    if any(each.left for each in equal):
        return None
    if answer := _answer_to(tape, equal):
        return answer  # its turn was skipped, or it is asked twice
    if playback.is_live:
        return None
    return _answer_to(tape, alike) or rejection(incoming.provider, "the recording has no answer to this side call")


def _last_words(tape: Tape, request: Request, incoming: Incoming) -> Response | None:
    """The task's last reply once more, unless the tape has the request, or that reply would run a tool."""
    if any(tape.is_equal(each, request, incoming.betas) for each in tape.requests if each.left):
        return None
    last = [each for each in tape.requests if each.last_turn and each not in tape.asides][-1:]
    return _answer_to(tape, [each for each in last if not _has_calls(tape, each)])


def _answer_to(tape: Tape, candidates: list[RecordedRequest]) -> Response | None:
    """The recorded answer to the first of these that had one, even if it was handed out already."""
    turns = (tape.run.turns[each.last_turn - 1] for each in candidates if each.last_turn)
    return next((turn.exchange.response for turn in turns if turn.exchange), None)


def _unplayed(tape: Tape) -> list[RecordedRequest]:
    return [each for each in tape.requests if any(exchange.reply for _, exchange in each.left)]


def _has_task_left(tape: Tape) -> bool:
    others = (each for each in _unplayed(tape) if each not in tape.asides)
    return any(_has_calls(tape, each) or not tape.ends_in_notice(each.request) for each in others)


def _has_calls(tape: Tape, request: RecordedRequest) -> bool:
    return bool(tape.run.turns[request.last_turn - 1].calls)
