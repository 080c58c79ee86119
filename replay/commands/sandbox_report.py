"""What a play's report says of the sandbox: whose results stood, and what was stopped."""

from collections import Counter
from collections.abc import Iterator, Sequence

from replay.engine.outcome import Outcome
from replay.values import Object, clip, plural

MOST_SHOWN = 5


def sandbox_document(outcome: Outcome) -> Object | None:
    """The `sandbox` of --json, which is null for a run that had none."""
    if outcome.stopped is None:
        return None
    return {
        "results_stood": len(outcome.stood),
        "results_differed": sum(each.differed for each in outcome.stood),
        "differed": [{"turn": each.turn, "tool": each.tool} for each in outcome.stood if each.differed],
        "addresses": list(outcome.stopped.addresses),
        "files": list(outcome.stopped.files),
    }


def sandbox_lines(outcome: Outcome) -> Iterator[str]:
    if outcome.stopped is None:
        return
    yield "The agent ran in the sandbox, and what it wrote was thrown away."
    if outcome.stood:
        tools = [f"{clip(tool)} ({count})" for tool, count in Counter(each.tool for each in outcome.stood).items()]
        differed = [each for each in outcome.stood if each.differed]
        first = f", first in turn {min(each.turn for each in differed)}" if differed else ""
        yield (
            f"The recorded results stood for what no hook held: {_some(tools)}. "
            f"{len(differed)} of {plural(len(outcome.stood), 'result')} differed{first}."
        )
    if addresses := outcome.stopped.addresses:
        yield f"The sandbox stopped connections to: {_some(addresses)}"
    if files := outcome.stopped.files:
        yield f"The sandbox stopped changes outside the folder to: {_some(files)}"


def sandbox_summary(document: Object) -> str:
    """A few words for a run's row, from its `sandbox_document`."""
    stood, stopped = document["results_stood"], [*document["addresses"], *document["files"]]
    parts = [f"{plural(stood, 'recorded result')} stood, {document['results_differed']} differed"] if stood else []
    return "; ".join([*parts, f"stopped {_some(stopped) or 'nothing'}"])


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_SHOWN:,} more" if len(names) > MOST_SHOWN else ""
    return ", ".join(clip(name, 200) for name in names[:MOST_SHOWN]) + more
