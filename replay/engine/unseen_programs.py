"""The programs that an agent starts between turns with no call that we can see. A replay would start them again."""

from collections.abc import Container

from replay.model.entries import Ending, Programs
from replay.model.run import Run


def was_watched(run: Run) -> bool:
    """Whether the recording would name any such program. An old or an interrupted one may not."""
    ending = run.first(Ending)
    return ending is not None and ending.watched


def unseen_programs(run: Run, turns: Container[int]) -> list[str]:
    """The names of the programs that the agent started after any of these turns, each once."""
    return list(dict.fromkeys(name for each in run.all(Programs) if each.turn in turns for name in each.names))
