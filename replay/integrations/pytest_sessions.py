"""The sessions that tests get under pytest."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from replay.cassette.writer import write_run
from replay.commands.options import Options, Warn
from replay.engine.budget import Budget
from replay.engine.outcome import Outcome
from replay.engine.plan import Mode, Plan
from replay.errors import UsageError
from replay.model.entries import ToolRun
from replay.runner.proxied_run import ProxiedRun, Setting
from replay.session import HooksLike, Session


class MarkedSession(Session):
    """Also finds hooks in the test's module. It leaves an older cassette in place, since the test may yet fail."""

    def __init__(
        self, mode: Mode, path: Path, module: ModuleType, client: Any = None, hooks: HooksLike = (), **given: object
    ) -> None:
        super().__init__(mode, path, client, hooks, **given)
        self._module = module

    @property
    def options(self) -> Options:
        return self._options

    @property
    def plan(self) -> Plan:
        return self._plan

    @property
    def live(self) -> ProxiedRun:
        return self._live

    @property
    def outcome(self) -> Outcome | None:
        """None until the session has ended."""
        return self._outcome

    def spend_from(self, budget: Budget) -> None:
        self._plan = self._plan._replace(budget=budget)

    def _namespaces(self, caller: FrameType) -> list[Mapping[str, Any]]:
        return [vars(self._module), *super()._namespaces(caller)]

    def _setting(self, warn: Warn) -> Setting:
        return super()._setting(warn)._replace(waits_to_replace=self._plan.calls_model)


class UpdatingSession(MarkedSession):
    """A play that goes live where it would diverge, and reuses its tools' results. Its run can replace its cassette."""

    def __init__(self, path: Path, module: ModuleType, **given: Any) -> None:
        if given.get("expect") == "ends-early":
            raise UsageError("a new run would leave the agent nothing to end early in")
        own: dict[str, Any] = {"output": path, "force": True, "reuse_results": True, "workspace": None}
        super().__init__("fork", path, module, **given | own)
        self._plan = self._plan._replace(updates=True)

    def runs_only_allowed_tools(self) -> bool:
        """Whether the agent has calls to run just now, and all of them are allowed."""
        calls = self._live.engine.conversations.open_calls()
        return bool(calls) and all(call.name in self._plan.allow for call in calls)

    def write_tape_with_new_code(self, path: Path) -> None:
        """Write the old run, with the tools' code as it is now. For a play that a guard ended before the run's end."""
        assert self._options.output is not None
        engine, older = self._live.engine, Options().load(self._options.output)
        reached = {None, *engine.playback.recorded_turn.values()}
        entries = [
            entry._replace(code=engine.tools.code.kept(entry.function, entry))
            if isinstance(entry, ToolRun) and entry.turn in reached
            else entry
            for entry in older.entries
        ]
        write_run(replace(older, entries=tuple(entries)), path, force=True)
