"""The programs that an agent starts with no hooked function and no call behind them. A replay would repeat them."""

from collections.abc import Container, Sequence

from replay.engine.conversations import Conversations
from replay.engine.held_tools import HeldTools
from replay.model.entries import Ending, Programs
from replay.model.run import Run
from replay.model.turns import Place


class StartedPrograms:
    """The programs of one run. Whether a call was behind them is settled at the end, when all calls are known."""

    def __init__(self, conversations: Conversations, tools: HeldTools) -> None:
        self._conversations, self._tools = conversations, tools
        self._names: dict[int, dict[str, None]] = {}  # by the turn that they followed
        self._open_calls: dict[int, set[Place]] = {}  # likewise

    def note(self, names: Sequence[str]) -> None:
        """Note programs that the agent has just started."""
        if names and not self._tools.is_running:
            turn = max(self._conversations.turns, 1)  # an agent may act while its first reply still streams
            self._names.setdefault(turn, {}).update(dict.fromkeys(names))
            self._open_calls.setdefault(turn, set()).update(call.place for call in self._conversations.open_calls())

    def entries(self) -> list[Programs]:
        turns = (turn for turn in self._names if turn <= self._conversations.turns and not self._had_a_call(turn))
        return [Programs(turn, tuple(self._names[turn])) for turn in turns]

    def _had_a_call(self, turn: int) -> bool:
        """Whether the agent had a call to run that no hook took. The programs are then that call's."""
        calls = [self._conversations.calls[place] for place in self._open_calls[turn]]
        calls = [call for call in calls if call.turn == turn or call.result is not None]
        calls += [call for call in self._conversations.calls_of(turn) if call.in_text and not call.refused]
        return not all(map(self._tools.has_taken, calls))


def was_watched(run: Run) -> bool:
    """Whether the recording would name any such program. An old or an interrupted one may not."""
    ending = run.first(Ending)
    return ending is not None and ending.watched


def unseen_programs(run: Run, turns: Container[int]) -> list[str]:
    """The names of the programs that the agent started after any of these turns, each once."""
    return list(dict.fromkeys(name for each in run.all(Programs) if each.turn in turns for name in each.names))
