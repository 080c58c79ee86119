"""Goes through a folder's runs before anything is spent: which can be forked, and what that can cost."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from replay.commands.corpus import Corpus, NamedRun
from replay.commands.fork import plan_fork
from replay.commands.forking.ceiling import Ceiling, ceiling_of, likely_use
from replay.commands.forking.judging import spiral_in
from replay.commands.forking.ledger import digest_of
from replay.commands.forking.sides import GuardNeverActs, dearest, first_live_turn, require_guards_to_matter
from replay.commands.options import Options, Warn
from replay.engine.plan import Plan, first_seen_turn
from replay.errors import InputError, ReplayError, UsageError
from replay.importers import split_index
from replay.model.entries import Exchange, ForkPoint
from replay.model.prices import Totals
from replay.model.run import Run, header_of
from replay.runner.builtin_agent import check_route
from replay.runner.proxied_run import check_playable
from replay.runner.task import with_task
from replay.runner.upstream import upstreams_for
from replay.secrets.own_copies import require_whole_files
from replay.values import plural

MOST_WARNINGS = 10
ANY_RUN = "\0"  # stands for a run's path, so that messages about different runs can be compared


class SurveyedRun(NamedTuple):
    """What is kept of a run while the others are forked."""

    name: str
    path: str
    digest: str = ""
    label: bool | None = None  # whether it was solved, if the user or its file says
    ended_well: bool | None = None  # it finished, with no spiral
    fork_turn: int | None = None
    never_acts: bool = False  # the guards under test change nothing in it
    error: str | None = None  # why it cannot be forked

    @property
    def can_be_forked(self) -> bool:
        return not (self.never_acts or self.error)


class Survey:
    """The runs under some paths, of which only one is in memory at a time. Going through `tapes` fills in the rest."""

    def __init__(self, paths: Sequence[Path], options: Options, warn: Warn) -> None:
        self.recordings: dict[str, SurveyedRun] = {}
        self.ceilings: dict[str, Ceiling] = {}  # of one fork, for each run that can be forked
        self.likely: dict[str, Totals] = {}  # and what that fork is likely to use
        self.earlier_forks = 0
        self.skipped_files = 0
        self.source = f"{paths[0]} and {len(paths) - 1:,} more" if paths[1:] else str(paths[0])
        self._paths, self._options, self._warn = paths, options, warn
        self._warnings = Counter[str]()

    def tapes(self) -> Iterator[Run]:
        """Each run that can be forked, with its secrets restored. At the end, raises if there is nothing to report."""
        corpus = Corpus(self._paths, self._options, self._warn)
        first_refusal: ReplayError | None = None
        for named in corpus.each(leave_out=self._options.output):
            if named.run is None:
                self.recordings[named.name] = SurveyedRun(named.name, named.path, error=str(named.error))
            elif _is_a_fork(named.run):
                self.earlier_forks += 1
            else:
                try:
                    yield self._take(named, named.run)
                except GuardNeverActs:
                    self._note(named.name, never_acts=True)
                except ReplayError as error:
                    self._note(named.name, error=str(error))
                    first_refusal = first_refusal or error
        self.skipped_files = corpus.skipped
        self._tell_warnings()
        if not self.recordings:
            raise InputError(f"{self.source} holds only forks of other runs. To fork one again, name its file")
        read = [each for each in self.recordings.values() if each.digest and not each.never_acts]
        causes = {each.error and each.error.replace(split_index(each.path)[0], ANY_RUN) for each in read}
        if first_refusal and not isinstance(first_refusal, InputError) and len(causes) == 1:
            raise first_refusal  # every run is refused alike, so the options are to blame

    def plans(self, names: set[str]) -> Iterator[tuple[SurveyedRun, Plan]]:
        """Read these runs again, each only when its turn has come."""
        for named in Corpus(self._paths, self._options, lambda told: None).each(leave_out=self._options.output):
            if named.name not in names:
                continue
            try:
                if named.run is None or digest_of(named.run) != self.recordings[named.name].digest:
                    raise InputError("it has changed since this command began")
                plan = _plan_for(named.run, self._options, lambda told: None)
            except ReplayError as error:
                self._warn(f"{named.path} is not forked: {error}")
            else:
                yield self.recordings[named.name], plan

    def _take(self, named: NamedRun, run: Run) -> Run:
        ended_well = run.finished and spiral_in(run) is None
        self.recordings[named.name] = SurveyedRun(named.name, named.path, digest_of(run), run.solved, ended_well)
        warnings: list[str] = []
        plan = _plan_for(run, self._options, warnings.append)
        self._warnings.update(warning.replace(run.source, ANY_RUN) for warning in warnings)
        self._note(named.name, fork_turn=first_live_turn(plan))
        self.ceilings[named.name] = ceiling_of(dearest(plan, self._options), self._options.price)
        self.likely[named.name] = likely_use(plan, first_live_turn(plan), self._options.price)
        assert plan.tape is not None
        return plan.tape

    def _note(
        self, name: str, *, fork_turn: int | None = None, never_acts: bool = False, error: str | None = None
    ) -> None:
        self.recordings[name] = self.recordings[name]._replace(fork_turn=fork_turn, never_acts=never_acts, error=error)

    def _tell_warnings(self) -> None:
        """Once for all the runs that a warning is about."""
        for warning, runs in self._warnings.most_common(MOST_WARNINGS):
            self._warn(warning.replace(ANY_RUN, "one run" if runs == 1 else f"each of {runs:,} runs"))
        if (more := len(self._warnings) - MOST_WARNINGS) > 0:
            self._warn(f"there were {plural(more, 'more warning')}. Fork a run by itself to see all of its own")


def _plan_for(run: Run, options: Options, warn: Warn) -> Plan:
    """The plan of a run's samples. Raises whatever would keep its forks from starting."""
    if run.running:
        raise UsageError(f"{run.source} is still being recorded")
    if options.guards and not (options.at or options.edits or options.model or options.append_system is not None):
        require_guards_to_matter(options.plan("fork", options.with_secrets(run, lambda told: None)))
    plan = plan_fork(run, options, warn)
    assert plan.tape is not None
    check_playable(plan)
    if options.command:
        first_seen_turn(plan)
        with_task(options.command, plan.tape)
        require_whole_files(plan.tape, first_live_turn(plan))
    else:
        upstreams = upstreams_for(options.upstream)
        for exchange in plan.tape.all(Exchange):
            if exchange.request.is_model_call:
                check_route(exchange, upstreams, run.source)
    return plan


def _is_a_fork(run: Run) -> bool:
    """Whether `replay` made it from another run, so that it would count that run twice."""
    header = header_of(run)
    has_parent_here = header.parent_path and os.path.isfile(Path(run.source).parent / header.parent_path)  # noqa: PTH113  # Path raises on a long name
    return header.parent is not None and bool(run.first(ForkPoint) or run.stop or has_parent_here)
