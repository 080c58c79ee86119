"""A coding agent's calls beside its task, such as for a title. They race with the task, and may not come at all.

One that the tape has is a turn like any other. Any further one is answered and forgotten, so it is no divergence.
"""

from replay.apis import dialect_for
from replay.engine.playback import Playback
from replay.engine.ports import Incoming
from replay.engine.relay import rejection
from replay.engine.requests import on_its_own
from replay.model.entries import Response


def spare_answer(playback: Playback, incoming: Incoming) -> Response | None:
    """The answer for an aside that is to be no turn. None for every other request."""
    tape, dialect = playback.tape, dialect_for(incoming.target)
    request = on_its_own(dialect, incoming) if dialect and tape.may_have_asides else None
    kind = tape.aside_kind(request) if request else None
    if request is None or kind is None:
        return None
    alike = [each for each in tape.asides if tape.aside_kind(each.request) == kind]
    equal = [each for each in alike if tape.is_equal(each, request, incoming.betas)]
    if any(each.left for each in equal):
        return None
    if answer := tape.answer_to(equal):
        return answer  # its turn was skipped, or it is asked twice
    if playback.is_live:
        return None
    return tape.answer_to(alike) or rejection(incoming.provider, "the recording has no answer to this side call")
