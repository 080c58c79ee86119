"""`fork FOLDER`: one experiment on every run under a folder, which can be broken off and carried on."""

import gc
import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from replay.cassette.paths import DEFAULT_FOLDER, cannot_write
from replay.commands.agents import Caller, require_posix
from replay.commands.experiment import CONTROL, SAMPLE, planned_forks, sample_of
from replay.commands.folder_experiment.report import FolderExperiment, report_in
from replay.commands.folder_experiment.rows import ForkFacts, fork_names, forks_folder
from replay.commands.folder_experiment.survey import Survey, SurveyedRun
from replay.commands.forking.ceiling import Ceiling, ceilings_line
from replay.commands.forking.judging import BROKEN_OFF, GRADES, Judge
from replay.commands.forking.ledger import Ledger, open_ledger, question_in
from replay.commands.forking.many import Forker, JudgedFork, PlannedFork, locked_folder
from replay.commands.forking.sides import folder_sides_line
from replay.commands.options import Options, PathLike
from replay.commands.trust import trusting_all
from replay.engine.budget import Budget
from replay.errors import BudgetSpent, Diverged, OutputError, UpstreamError, UsageError
from replay.model.prices import totals
from replay.runner.child import check_command
from replay.runner.upstream import public, upstreams_for
from replay.secrets.shown import shown_document
from replay.values import Object, canonical, plural, utf8


def folder_experiment(
    source: PathLike,
    options: Options,
    caller: Caller,
    on_progress: Callable[[FolderExperiment], object] | None = None,
) -> FolderExperiment:
    """Make the forks that the output folder still lacks, and add up all that it has.

    `on_progress` is called before the first fork, and after each.
    """
    runs, options = [Path(source), *options.also], replace(options, samples=options.samples or 1)
    _check(runs, options)
    survey = Survey(runs, options, caller.warn)
    tapes = survey.tapes()
    options = trusting_all(tapes, options, caller.confirm)
    for _ in tapes:  # where nobody had to be asked, they have not been read yet
        continue
    budget = None if options.budget is None else Budget(options.budget, options.price)
    caller = caller._replace(budget=caller.budget or budget, prints_to_file=True)
    with _ledger_for(runs, options, caller, _about(survey, options)) as ledger:

        def report_so_far() -> None:
            if on_progress:
                on_progress(report_in(ledger))

        report_so_far()
        forking = FolderForks(survey, ledger, replace(options, output=ledger.folder), caller)
        forker = forking.run(_run_files(runs, survey), report_so_far)
        report = report_in(ledger)
        if forker:
            report = report.as_ended_by(forker)
        ledger.conclude({"verdict": report.verdict, "changed_files": list(report.changed_files)})
    return report


def _check(runs: Sequence[Path], options: Options) -> None:
    """Refuse once what would fail for every run."""
    require_posix()
    options.specs()
    if options.port and not options.command:
        raise UsageError("each of a folder's runs has to start the agent, so --port needs the agent's command")
    if options.command:
        check_command(options.command)
    if options.output and any(each.resolve().is_relative_to(options.output.resolve()) for each in runs):
        raise OutputError(f"{options.output} holds the runs themselves; name another folder for their forks")


def _about(survey: Survey, options: Options) -> Object:
    """All that the report needs besides the forks."""
    return {
        "source": survey.source,
        "sides": folder_sides_line(options),
        "samples": options.samples,
        "control": options.control,
        "has_check": options.check is not None,
        "has_agent": bool(options.command),
        "earlier_forks": survey.earlier_forks,
        "skipped_files": survey.skipped_files,
        "runs": [recording._asdict() for recording in survey.recordings.values()],
    }


def _run_files(runs: Sequence[Path], survey: Survey) -> list[Path]:
    """What the copies of the user's folder can do without: the runs' folder, or where it holds more, their files."""
    if survey.skipped_files or runs[1:] or Path.cwd().is_relative_to(runs[0].resolve()):
        return list(dict.fromkeys(Path(each.path) for each in survey.recordings.values() if each.digest))
    return list(runs)


@contextmanager
def _ledger_for(runs: Sequence[Path], options: Options, caller: Caller, about: Object) -> Iterator[Ledger]:
    """The ledger of the output folder. With no `-o`, the same command finds its own folder again."""
    question: Object = {"--price": options.price and list(options.price), "--current": list(map(str, options.current))}
    folders = iter([options.output]) if options.output else _default_folders(runs, options, question)
    for folder in folders:
        with ExitStack() as stack:
            stack.enter_context(locked_folder(folder))
            try:
                ledger = stack.enter_context(
                    open_ledger(folder, "experiment on many runs", options, caller, about=about, question=question)
                )
            except UsageError as error:
                if options.output:
                    raise
                caller.warn(f"{str(error).rpartition('. ')[0] or error}, so they are not used")
                continue
            yield ledger
            return


def _default_folders(runs: Sequence[Path], options: Options, question: Object) -> Iterator[Path]:
    """Named by the runs, the options and the model's server. A later one is for an agent that has changed since."""
    servers = [public(url) for url in upstreams_for(options.upstream).values()]
    asked = shown_document([*(str(each.resolve()) for each in runs), question_in(options), question, servers])
    name = f"{runs[0].resolve().name}-forks-{hashlib.sha256(utf8(canonical(asked))).hexdigest()[:8]}"
    return (DEFAULT_FOLDER / (name if number == 1 else f"{name}-{number}") for number in count(1))


class FolderForks:
    """Gives a `Forker` the forks that the ledger lacks, run after run, and gives the ledger each that ends."""

    def __init__(self, survey: Survey, ledger: Ledger, options: Options, caller: Caller) -> None:
        self._survey, self._ledger, self._options, self._caller = survey, ledger, options, caller
        self._under_way: dict[Path, SurveyedRun] = {}
        self._diverged: set[str] = set()
        self._wanted = {each.name: self._lacking(each) for each in survey.recordings.values() if each.can_be_forked}

    def run(self, run_files: list[Path], after_each: Callable[[], object]) -> Forker | None:
        """Fork until none is lacking, the budget is spent or the user breaks off. None if no fork was needed."""
        self._tell_start()
        planned = self._planned()
        if (first := next(planned, None)) is None:
            return None
        if len(self._wanted) == 1:
            run_files = []  # or the Forker would wait for a second run, to be sure that a set-up is broken
        forker = Forker(first.plan, self._options, self._caller, Judge(self._options.check), run_files)
        total = sum(map(len, self._wanted.values()))
        try:
            with closing(forker.run(chain([first], planned))) as forks:
                for number, fork in enumerate(forks, 1):
                    forker.tell_notes(fork)
                    self._caller.tell(f"fork {number} of {total}, {self._take(fork)}")
                    after_each()
        finally:
            self._remove_empty_folders()
        return forker

    def _lacking(self, recording: SurveyedRun) -> set[str]:
        names = fork_names(recording.name, self._options.samples or 1, self._options.control)
        return {name for name in chain(*names) if not self._is_finished(name, recording)}

    def _is_finished(self, name: str, recording: SurveyedRun) -> bool:
        if (kept := self._ledger.forks.get(name)) is None:
            return False
        with self._ledger.understood():
            facts = ForkFacts.of(kept.facts)
        return facts.digest == recording.digest and not facts.is_unfinished

    def _tell_start(self) -> None:
        options, folder = self._options, self._ledger.folder
        ceilings = Counter[Ceiling]()
        for name, forks in self._wanted.items():
            ceilings[self._survey.ceilings[name]] += len(forks)
        done = len(self._wanted) * (options.samples or 1) * (1 + options.control) - ceilings.total()
        if done:
            self._caller.tell(f"{folder} has {plural(done, 'fork')} already. To start afresh, give --force.")
        if ceilings.total():
            runs = f"{sum(map(bool, self._wanted.values())):,} of {plural(len(self._survey.recordings), 'run')}"
            self._caller.tell(f"Forking {runs}, into {folder}.")
            self._caller.tell(ceilings_line(+ceilings, options.budget, "fork"))

    def _planned(self) -> Iterator[PlannedFork]:
        names = {name for name, forks in self._wanted.items() if forks}
        for recording, plan in self._survey.plans(names) if names else ():
            gc.collect()  # an ended fork holds its run in a cycle, and Python goes by objects, not by their size
            folder = self._ledger.folder / forks_folder(recording.name)
            for fork in planned_forks(plan, folder, self._options):
                if self._name_of(fork) in self._wanted[recording.name] and recording.name not in self._diverged:
                    _make_room_for(fork.output)
                    self._under_way[fork.output] = recording
                    yield fork

    def _name_of(self, fork: PlannedFork) -> str:
        return fork.output.relative_to(self._ledger.folder).as_posix()

    def _take(self, fork: JudgedFork) -> str:
        """Keep a fork's grade, and give the words for its line of progress."""
        recording, outcome, price = self._under_way.pop(fork.planned.output), fork.outcome, self._options.price
        sample, tape = sample_of(fork, None, price), fork.planned.plan.tape
        assert tape is not None
        out_of_money = isinstance(outcome.problem, BudgetSpent)
        misfit = None
        if fork.never_went_live and not (out_of_money or isinstance(outcome.problem, UpstreamError)):
            misfit = str(outcome.problem)
        if misfit and isinstance(outcome.problem, Diverged):
            self._diverged.add(recording.name)  # and so would its other forks
        # To repeat the forks whose model failed late would favour short ones, so those stay as they are.
        had_no_chance = fork.grade.good is None and (fork.fault is not None or not outcome.live)
        replaced = totals(tape.turns[len(outcome.run.turns) - len(outcome.live) :], price)
        facts = ForkFacts(
            sample._replace(output=sample.output and fork.planned.output.name),
            recording.digest,
            replaced.turns,
            replaced.cost.whole,
            totals(outcome.live, price).cost.whole,
            misfit,
            is_unfinished=out_of_money or had_no_chance,
        )
        if fork.grade is not BROKEN_OFF and (outcome.live or not out_of_money):
            self._ledger.add(self._name_of(fork.planned), fork.grade, facts.to_dict(), outcome)
        side = CONTROL if fork.planned.output.name.startswith(CONTROL) else SAMPLE
        cause = f" ({sample.error.splitlines()[0]})" if sample.error else ""
        return f"a {side} of {recording.name}: {GRADES[sample.good]}{cause}"

    def _remove_empty_folders(self) -> None:
        for name in self._wanted:
            inner = Path(forks_folder(name))
            with suppress(OSError):
                for folder in (inner, *inner.parents[:-1]):
                    (self._ledger.folder / folder).rmdir()


def _make_room_for(cassette: Path) -> None:
    """Remove what is left of a fork that was not finished."""
    try:
        cassette.parent.mkdir(parents=True, exist_ok=True)
        cassette.unlink(missing_ok=True)
        cassette.with_suffix(".log").unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(cassette, error) from None
