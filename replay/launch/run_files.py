"""A run's workspace, turn by turn: recorded as it changes, and in a fork restored from the tape first."""

import math
from collections.abc import Callable
from pathlib import Path

from replay.cassette.secrets.own_copies import require_whole_files
from replay.engine.front.joining import first_seen_turn
from replay.engine.plan import Plan
from replay.entries import Snapshot
from replay.errors import InputError
from replay.workspace import Workspace


class RunFiles:
    """The engine's `Files`."""

    def __init__(
        self,
        plan: Plan,
        workspace: Workspace,
        write: Callable[[Snapshot], None],
        warn: Callable[[str], None],
        first_seen: int,
    ) -> None:
        self._workspace = workspace
        self._source = plan.tape.source if plan.tape else ""
        self._live_from = first_seen if plan.lets_tools_run else math.inf  # live tools make their changes again
        self._write, self._warn = write, warn
        self._in_a_gap = False

    def turn_done(self, turn: int, recorded_turn: int | None) -> None:
        if recorded_turn is not None and recorded_turn < self._live_from:
            self._workspace.restore(recorded_turn)
        snapshot = self._snapshot(turn)
        # The first whole snapshot after a gap is written even if it is empty, to show that the gap is over.
        if snapshot.files or snapshot.folders or snapshot.gap or self._in_a_gap:
            self._write(snapshot)
        self._in_a_gap = snapshot.gap is not None

    def check_restored(self) -> None:
        if gap := self._workspace.gap:
            raise InputError(
                f"{self._source} lacks the files of turn {gap.turn}, so the fork would start from older ones "
                f"({gap.gap}). Fork at an earlier turn, let the tools make the files again with --tools live, "
                "or record again"
            )

    def _snapshot(self, turn: int) -> Snapshot:
        if self._workspace.gap:
            return Snapshot(turn, {}, self._workspace.gap.gap)
        try:
            return self._workspace.changes(turn)
        except InputError as error:
            # The run itself is worth more than its files.
            if not self._in_a_gap:
                self._warn(f"turn {turn}'s files were not kept, so the run cannot be forked from there: {error}")
            return Snapshot(turn, {}, str(error))


def workspace_for(plan: Plan, folder: Path | None, output: Path | None) -> Workspace:
    """The folder to record, or else a copy of the one on the plan's tape."""
    if folder:
        return Workspace(folder, [output] if output else [])
    assert plan.tape is not None
    require_whole_files(plan.tape, first_seen_turn(plan) if plan.lets_tools_run else plan.at)
    return Workspace.copy_of(plan.tape.all(Snapshot))
