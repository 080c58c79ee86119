"""Which functions must be hooked before a tool call is served, so that no tool runs again by surprise."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from replay.engine.plan import Plan
from replay.engine.ports import Sink
from replay.errors import HookError
from replay.model.entries import Hook, ToolRun
from replay.values import ProjectDefault

REMEDY = "Name the agent's tool function with --hook NAME"
NO_FRAMEWORKS = "none"  # as a hook's name
MCP = "MCP"  # Python's client is held like a framework, but an agent may have other tools beside it


class LoadedFramework(NamedTuple):
    """A framework in the agent's process. It `lacks` those dispatch points that are not where they used to be."""

    name: str
    version: str
    known: bool
    attached: bool
    lacks: Sequence[str]


def function_for(tool: str, framework: str) -> str:
    """How a tool that is held at a dispatch point goes in the recording. No function can have such a name."""
    return f"{tool} ({framework})"


def bare_name(function: str) -> str:
    """A function's name with no module or class."""
    return function.replace(":", ".").rpartition(".")[2]


def tool_of(function: str) -> str:
    """The name of a framework's tool, or a function's own."""
    tool, is_of_a_framework, _ = function.rpartition(" (")
    return tool if is_of_a_framework else bare_name(function)


class Frameworks:
    """The frameworks that the hook has found in the agent's process."""

    def __init__(self) -> None:
        self._loaded: dict[str, LoadedFramework] = {}
        self._used: set[str] = set()

    def found(self, framework: LoadedFramework) -> None:
        self._loaded[framework.name] = framework

    def used(self, name: str) -> None:
        self._used.add(name)

    def can_hold(self, name: str) -> bool:
        framework = self._loaded.get(name)
        return framework is not None and framework.attached and not framework.lacks

    def require(self, names: Iterable[str]) -> None:
        """Raise unless these frameworks, whose tools were held in the recording, can hold them now."""
        for name in names:
            framework = self._loaded.get(name)
            if framework is None or not framework.attached:
                raise cannot_hold(name, "the agent has not loaded it")
            if framework.lacks:
                raise cannot_hold(name, f"version {framework.version} has no {framework.lacks[0]}")

    def warnings(self) -> Iterator[str]:
        """Warnings about unknown versions, for a run that had tool calls."""
        for name, version, known, attached, lacks in self._loaded.values():
            if lacks or not (known or attached):
                why = f"it has no {lacks[0]}" if lacks else "its tools are run from somewhere else"
                yield f"Replay does not know {name} {version}: {why}, so tools may not have been held. {REMEDY}."
            elif not known and name in self._used:
                yield f"Replay does not know {name} {version}, and held its tools as in the versions that it knows."


def cannot_hold(name: str, why: str) -> HookError:
    return HookError(
        f"the recording's tools were held in {name}, and would now run again: {why}. "
        f"{REMEDY}, or allow it with --tools live"
    )


# The hooks that a plan needs.


def given_names(plan: Plan) -> list[str]:
    return [name for name in plan.hooks if name != NO_FRAMEWORKS]


def names_meant(plan: Plan, found: Collection[str | None]) -> list[str]:
    """The given names that are meant for this agent. A project's default is, if the agent has it."""
    return [name for name in given_names(plan) if name in found or not isinstance(name, ProjectDefault)]


def recorded_hooks(plan: Plan) -> list[Hook]:
    """The cassette's hooks. A decorated function that never ran may have nothing to do with this agent."""
    if plan.tape is None:
        return []
    ran = {run.function for run in plan.tape.all(ToolRun)}
    return [
        hook
        for hook in plan.tape.all(Hook)
        if (NO_FRAMEWORKS not in plan.hooks if hook.framework else hook.name or hook.function in ran)
    ]


def has_framework(plan: Plan) -> bool:
    """Whether a framework ran the recording's tools."""
    return any(hook.framework not in (None, MCP) for hook in recorded_hooks(plan))


def holds_frameworks(plan: Plan) -> bool:
    """Whether tools are held at the frameworks' dispatch points. A replay does as its recording did."""
    if not _chooses_hooks(plan):
        return has_framework(plan)
    return NO_FRAMEWORKS not in plan.hooks and not names_meant(plan, found=())


def holds_mcp(plan: Plan) -> bool:
    """Whether calls through the MCP client are held. A hook of the user's own does not turn that off."""
    if _chooses_hooks(plan) or (plan.reuse_results and recorded_hooks(plan)):  # the server may be a new one
        return NO_FRAMEWORKS not in plan.hooks
    return any(hook.framework == MCP for hook in recorded_hooks(plan))


def _chooses_hooks(plan: Plan) -> bool:
    """Whether no earlier run has settled what is held."""
    if plan.tape is None or plan.plays_a_log:
        return True
    # The cassette of a fork that reuses results has to play, also where the old one never came to a tool.
    return plan.reuse_results and not plan.tape.calls and not plan.tape.first(ToolRun)


def hook_names(plan: Plan) -> list[str]:
    """The functions to hook: those given, and those that the cassette remembers."""
    return list(dict.fromkeys([*given_names(plan), *(hook.name for hook in recorded_hooks(plan) if hook.name)]))


def required_names(plan: Plan, found: Collection[str | None]) -> list[str]:
    """The names that must be found. Giving hooks is how to say that a remembered function has a new name."""
    meant = names_meant(plan, found)
    if meant or plan.runs_every_tool or plan.reuse_results:  # that checks each call's hook, since one may be gone
        return meant
    return [hook.name for hook in recorded_hooks(plan) if hook.name]


class HookCheck:
    """The functions that the agent has hooked, against those that it must have."""

    def __init__(self, plan: Plan, sink: Sink) -> None:
        self.frameworks = Frameworks()
        self._plan = plan
        self._sink = sink
        self._recorded = recorded_hooks(plan)
        self._required = required_names(plan, found=())
        self._found: list[Hook] = []

    @property
    def functions(self) -> set[str]:
        return {hook.function for hook in self._found}

    @property
    def has_given_hook(self) -> bool:
        """Whether the user has named a function, which may stand for a recorded one."""
        return bool(names_meant(self._plan, {hook.name for hook in self._found}))

    def holds(self, framework: str) -> bool:
        """Whether a framework's tools are held. They are not in a recording that has a function with @replay.tool."""
        if framework == MCP:
            return holds_mcp(self._plan)
        decorated = _chooses_hooks(self._plan) and any(hook.framework is None for hook in self._found)
        return holds_frameworks(self._plan) and not decorated

    def announce(self, hook: Hook) -> None:
        if hook in self._found:
            return
        self._found.append(hook)
        self._sink.write(hook)

    def check_unreadable(self, framework: str, cause: str) -> None:
        """Raise if a framework's call had to be held, and the hook could not read it."""
        if not self._plan.lets_tools_run and any(hook.framework == framework for hook in self._recorded):
            raise cannot_hold(framework, cause)

    def warnings(self) -> Iterator[str]:
        """For a recording that had tool calls: whether the project's hooks held none of them."""
        if self._plan.tape is None and not self._found and (names := given_names(self._plan)):
            yield f"The agent has no function {names[0]}, which [tool.replay] names as a hook, so no tool was held."

    def check(self, replaying: bool) -> None:
        """Raise unless the agent has every hook that it needs. A misspelt one would let the tool run."""
        names = {hook.name for hook in self._found}
        meant = names_meant(self._plan, names)
        if missing := next((name for name in meant or self._required if name not in names), None):
            raise HookError(
                f"--hook {missing}: the agent has defined no such function, so no tool call was served. "
                "Check the spelling; a function in an installed package needs module:function"
            )
        if not replaying or self._plan.lets_tools_run or self._plan.reuse_results or meant:
            return
        frameworks = dict.fromkeys(hook.framework for hook in self._recorded if hook.framework)
        self.frameworks.require(frameworks)
        decorated = (hook.function for hook in self._recorded if not (hook.name or hook.framework))
        lost = [function for function in decorated if function not in self.functions]
        if lost:
            raise HookError(
                f"{lost[0]} had @replay.tool and now has not, so its tools would run again. "
                "Give --hook NAME, or allow it with --tools live"
            )
