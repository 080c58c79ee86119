"""What the readers of coding agents' sessions share: token counts, and the run that a session makes."""

from replay.errors import UnknownFormatError
from replay.importers.content import Content, no_model_messages
from replay.model.builder import Draft, TurnBuilder
from replay.model.run import Run
from replay.model.usage import Usage
from replay.values import Json, as_count, plural


def usage_of(sent: Json, received: Json, read: Json, written: Json, cached_in_sent: bool = False) -> Usage:
    """Most logs count the tokens that were read from the cache or written to it apart from the other input."""
    sent, received, read, written = map(as_count, (sent, received, read, written))
    is_whole = cached_in_sent and sent >= read + written
    return Usage(sent if is_whole else sent + read + written, received, read, written)


def add_spend(reply: Draft, usage: Usage, cost: float | None) -> None:
    """Charge a turn for model calls that the log counts but has no replies of, such as a subagent's."""
    if usage.total:
        reply.extras = reply.extras._replace(advisors=(*reply.extras.advisors, (reply.model, usage)))
    if cost and reply.cost:
        reply.cost += cost


def run_of_session(builder: TurnBuilder, content: Content, cut_off: bool = False, copied: int = 0) -> Run:
    """`copied` counts the replies that a forked session has from its parent, which were left out."""
    if copied and not builder.count:
        what = "a fork with no turns of its own"
        raise UnknownFormatError(
            f"{content.source} is {what}. Name the session that it was forked from", f"it is {what}"
        )
    if not builder.count:
        raise no_model_messages(content.source)
    left_out = f"{content.source}: left out {plural(copied, 'turn')} copied from the session that it was forked from"
    warnings = (*content.warnings, *([left_out] if copied else []))
    return Run(builder.turns(), content.source, cut_off=cut_off, warnings=warnings)
