"""Tells which of the model's calls a hooked function is running."""

from collections import Counter
from collections.abc import Iterator, Sequence

from replay.run import Place, ToolCall, Turn
from replay.values import Json, Object, canonical


class Attribution:
    """Matches runs of hooked functions to open calls, by name, arguments and thread."""

    def __init__(self) -> None:
        self.runs: Counter[Place] = Counter()  # how many each call has had
        self._callers: dict[int, str | None] = {}
        self._inside: dict[int, int | None] = {}  # for each turn, the tool run that asked for it

    def expect(self, turn: Turn, caller: str | None) -> None:
        self._callers[turn.number] = caller
        self._inside[turn.number] = turn.exchange.inside if turn.exchange else None

    def has_asked(self, process: int, outside_tools: bool = False) -> bool:
        """Whether a process has called the model."""
        turns = (turn for turn, caller in self._callers.items() if process_of(caller) == process)
        return any(not outside_tools or self._inside[turn] is None for turn in turns)

    def knows_caller(self, turn: int) -> bool:
        """Whether the hook marked the request for a turn."""
        return self._callers.get(turn) is not None

    def made_inside(self, run: int, calls: Sequence[ToolCall]) -> list[ToolCall]:
        """Those of a subagent that a tool started."""
        return [call for call in calls if self._inside.get(call.turn) == run]

    def call_behind(
        self, function: str, args: Object, caller: str | None, open_calls: Sequence[ToolCall]
    ) -> ToolCall | None:
        given = {canonical(value) for value in (function.rpartition(".")[2], args, *_values_in(args))}

        def fit(call: ToolCall) -> tuple[bool, ...]:
            """The signs that it is this call, surest first."""
            values = call.args.values() if isinstance(call.args, dict) else [call.args]
            same_args = canonical(call.args) in given or all(canonical(value) in given for value in values)
            return (
                canonical(call.id) in given,
                same_args and canonical(call.name) in given,
                canonical(call.args) in given,
                caller is not None and self._callers.get(call.turn) == caller,
                canonical(call.name) in given,
                same_args,
                not self.runs[call.place],
            )

        call = max(open_calls, key=fit, default=None)
        if call is not None:
            self.runs[call.place] += 1
        return call


def process_of(caller: str | None) -> int | None:
    """The process in the hook's mark on a request."""
    process = (caller or "").partition("-")[0]
    return int(process) if process.isdecimal() else None


def dispatches(args: Object, call: ToolCall) -> bool:
    """Whether a function was told which tool to run."""
    return call.name in _values_in(args)


def _values_in(args: Json, depth: int = 3) -> Iterator[Json]:
    if not isinstance(args, dict | list):
        return
    for value in args.values() if isinstance(args, dict) else args:
        yield value
        if depth:
            yield from _values_in(value, depth - 1)
