"""Hooks that the recording lacks, in a run with no sandbox. Only the run can show which tools they hold."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from replay.engine.hooks import bare_name, given_names, recorded_hooks
from replay.engine.plan import Plan
from replay.engine.unheld import unheld, unheld_calls
from replay.errors import HookError
from replay.model.entries import ToolRun
from replay.model.turns import Place, ToolCall
from replay.values import clip, group_by

# A parameter by which a function is told which tool to run.
NAMES_A_TOOL = re.compile(
    r"name|tool|call|action|func|block|use$|^(?:fn|tc|args|item|part|request|step)$", re.IGNORECASE
)


class NewHooks:
    """Ends the run before a call is served that none of the hooked functions can be meant for."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._parameters: dict[str, Sequence[str]] = {}  # of each hooked function

    @cached_property
    def _unproven(self) -> dict[Place, ToolCall]:
        tools = () if self._plan.sandboxed else unheld(self._plan).unproven
        return {call.place: call for call in unheld_calls(self._plan) if call.name in tools} if tools else {}

    @cached_property
    def _held_by(self) -> dict[tuple[int | None, int | None], str]:
        """The function that held each call, where hooks are given now, and so that function need not be there."""
        plan = self._plan
        if plan.tape is None or plan.sandboxed or plan.lets_tools_run or not given_names(plan):
            return {}
        own = {hook.function for hook in recorded_hooks(plan) if not hook.framework}
        return {(run.turn, run.call): run.function for run in plan.tape.all(ToolRun) if run.function in own}

    @cached_property
    def _arguments(self) -> dict[str, set[str]]:
        """The names of the arguments that each recorded tool was given."""
        calls = group_by(self._plan.tape.calls if self._plan.tape else (), lambda call: call.name)
        return {
            tool: {name for call in each if isinstance(call.args, dict) for name in call.args}
            for tool, each in calls.items()
        }

    def found(self, function: str, parameters: Sequence[str]) -> None:
        self._parameters[function] = list(map(str, parameters))

    def check_before(self, calls: Iterable[ToolCall]) -> None:
        """Raise unless each of the tape's calls has a function that may hold it."""
        for call in calls:
            if self.is_in_doubt(call) and not any(self._may_hold(each, call.name) for each in self._parameters):
                hooked = ", ".join(self._parameters)
                what = f"{hooked} does not seem to run {clip(call.name)}" if hooked else "no function is hooked"
                raise HookError(f"{what}, so its tools would run again. {_ways_out(call)}")

    def check_after(self, call: ToolCall) -> None:
        """Raise for a call that the agent has answered with no hook, unless it may have turned the call down."""
        if self.is_in_doubt(call) and not call.went_wrong:
            raise HookError(
                f"the agent answered {call} in turn {call.turn} with no hooked function, so it may have run the tool, "
                f"and no more calls were served. {_ways_out(call)}"
            )

    def is_in_doubt(self, call: ToolCall) -> bool:
        """Whether only a hook that the recording lacks may hold one of the tape's calls."""
        function = self._held_by.get(call.place)
        return call.place in self._unproven or (function is not None and function not in self._parameters)

    def _may_hold(self, function: str, tool: str) -> bool:
        if bare_name(function) in self._arguments:
            return bare_name(function) == tool
        parameters = set(self._parameters[function])
        fitting = [name for name, arguments in self._arguments.items() if arguments and arguments <= parameters]
        others = parameters.difference(*(self._arguments[name] for name in fitting))
        return len(self._arguments) == 1 or fitting == [tool] or any(map(NAMES_A_TOOL.search, others))


def _ways_out(call: ToolCall) -> str:
    return f"Give --hook NAME, or let it run with --allow {clip(call.name)!r} or --tools live"
