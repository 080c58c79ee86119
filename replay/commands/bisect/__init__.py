"""`bisect`: finds the turn that doomed a run, by forking it at several turns or by checking its recorded files."""

import os
from collections.abc import Callable, Iterator
from dataclasses import fields, replace

from replay.cassette.paths import with_index
from replay.commands.agents import Caller, fresh_output, has_own_agent, require_posix
from replay.commands.bisect.alternatives import fix_command, fix_for
from replay.commands.bisect.by_files import FileBisectReport, bisect_files
from replay.commands.bisect.by_forks import Bisection, reachable_turns
from replay.commands.bisect.findings import Probe, outline_of
from replay.commands.bisect.report import BisectReport, percent, report_of, verdict_of
from replay.commands.fork import fitted_to_agent, turns_for_each_fork, unused_options
from replay.commands.forking.ceiling import ceiling_line
from replay.commands.forking.judging import Grade, Judge
from replay.commands.forking.ledger import Ledger, open_ledger
from replay.commands.forking.many import Forker, locked_folder
from replay.commands.forking.missing_state import require_state
from replay.commands.forking.skipped_turns import with_unheld_turns_skipped
from replay.commands.options import Options, PathLike, Warn, flag_for
from replay.commands.trust import trusted_files
from replay.engine.plan import Plan
from replay.engine.tool_choice import allow_warnings, require_tool_choice
from replay.engine.unheld import unheld
from replay.errors import UsageError
from replay.guards.finding import find_spirals
from replay.model.entries import Snapshot
from replay.model.prices import totals
from replay.model.run import Run
from replay.render.words import spend
from replay.runner.agent_kinds import may_be_python
from replay.secrets.own_copies import require_whole_files
from replay.secrets.shown import shown_run
from replay.values import plural

OPTIONS_FOR_FILES = ("files", "check", "output", "force", "restore", "current", "trust", "error_pattern", "text_calls")
NOT_FOR_FILES = "--files runs only the check, and makes no forks. Leave out {}"


def bisect(
    source: PathLike | Run,
    options: Options,
    caller: Caller,
    on_progress: Callable[[BisectReport], object] | None = None,
) -> BisectReport | FileBisectReport:
    """Search for the turn. In a search by forks, `on_progress` is called before the first fork, and after each."""
    require_posix()
    if options.files:
        return _by_files(source, options, caller)
    recorded = options.load(source, caller.warn)
    output = options.output or fresh_output(recorded, "bisect")
    warnings: list[str] = []  # they would only hide a refusal of the folder
    plan, turns = plan_bisection(recorded, options, warnings.append)
    outline = outline_of(shown_run(recorded))
    about = {"turns": turns, "confidence": options.confidence, "fork_turns": plan.fork_turns, "run": outline}
    with locked_folder(output), open_ledger(output, "bisection", options, caller, recorded, about) as ledger:
        for warning in warnings:
            caller.warn(warning)
        bisection, forker = _set_up(plan, turns, ledger, replace(options, output=output), caller)

        def report_so_far() -> None:
            if on_progress:
                on_progress(report_of(bisection, options.price, caller.warn))

        def on_probe(probe: Probe) -> None:
            caller.tell(_progress_line(bisection, probe))
            report_so_far()

        report_so_far()
        end = bisection.run(forker, on_probe)
        report = replace(report_of(bisection, options.price, caller.warn), end=end)
        if report.recorded_turn:
            path = with_index(source.source, source.index) if isinstance(source, Run) else os.fspath(source)
            fixes = fix_for(report.recorded_turn, report.instead)
            report = replace(report, fix=fix_command(path, options, fixes, output))
        ledger.conclude(verdict_of(report))
        return report


def plan_bisection(recorded: Run, options: Options, warn: Warn) -> tuple[Plan, list[int]]:
    """The plan of a fork at turn 1, and the turns at which one can be made. Nothing is spent or written."""
    require_posix()
    if options.check is None and recorded.finished and not find_spirals(recorded):
        raise UsageError(f"{recorded.source} finished with no spiral. Say what is wrong with it in a --check")
    plan = options.plan("fork", options.with_secrets(recorded, warn))
    plan = fitted_to_agent(plan._replace(at=1, fork_turns=turns_for_each_fork(recorded, options)), options, warn)
    turns, reasons = reachable_turns(plan, bool(options.command))
    if has_own_agent(options):
        plan, turns, reasons = _with_no_tool_run_again(plan, turns, reasons, may_be_python(options.command), warn)
    require_state(plan, options, turns, warn)
    for warning in (*reasons, *_limits_without_a_command(options), *unused_options(options), *allow_warnings(plan)):
        warn(warning)
    return plan, turns


def _with_no_tool_run_again(
    plan: Plan, turns: list[int], reasons: list[str], can_hook: bool, warn: Warn
) -> tuple[Plan, list[int], list[str]]:
    """If the latest fork has to skip turns then all do, so that they differ only in where they start."""
    assert plan.tape is not None
    within = [turn for turn in turns if turn <= len(plan.tape.turns)]
    latest = plan._replace(at=within[-1])
    if with_unheld_turns_skipped(latest, warn).tools != plan.tools:
        plan = plan._replace(tools="skip")
        return plan, *reachable_turns(plan, has_agent=True)
    require_tool_choice(latest, can_hook)
    if within != turns and (loose := unheld(plan._replace(at=None))):
        return plan, within, [*reasons, f"no fork can keep the last turn, since the agent would run again: {loose}"]
    return plan, turns, reasons


def _set_up(plan: Plan, turns: list[int], ledger: Ledger, options: Options, caller: Caller) -> tuple[Bisection, Forker]:
    bisection = Bisection(plan, turns, ledger, options)
    if judged := bisection.found.judged:
        caller.tell(f"carrying on from {plural(len(judged), 'fork')} in {ledger.folder}")
    if count := bisection.forks_left():
        caller.tell(f"up to {ceiling_line(plan, options.price, options.budget, count, 'fork')}")
        like_recording = spend(totals(bisection.found.tape.turns, options.price))
        caller.tell(f"a fork at turn 1 that goes as the recording did takes {like_recording}")
    else:
        options = replace(options, shared_folder=True)  # no fork is made, so no copy is needed
    return bisection, Forker(plan, options, caller._replace(prints_to_file=True), Judge(options.check, whole_run=True))


def _limits_without_a_command(options: Options) -> Iterator[str]:
    if options.command:
        return
    if options.check:
        yield "with no command a fork has no files, so the check runs here and can judge only $REPLAY_CASSETTE"
    else:
        yield (
            "with no command, a fork that makes a call that the recording lacks cannot be judged, unless it spirals. "
            "Give your agent's command after -- to have such calls run"
        )


def _progress_line(bisection: Bisection, probe: Probe) -> str:
    answer = bisection.found.answer()
    where = f"turn {probe.turn}" if probe.turn <= len(bisection.found.tape.turns) else "the end"
    leader = f"turn {answer.likeliest_turn}" if answer.kind in ("turn", "undecided") else answer.kind
    grade = Grade(probe.good, probe.why).in_words()
    return f"fork {probe.number}, at {where}: {grade}. Likeliest: {leader}, {percent(answer.probability)}."


def _by_files(source: PathLike | Run, options: Options, caller: Caller) -> FileBisectReport:
    for option in fields(options):
        if option.name not in OPTIONS_FOR_FILES and getattr(options, option.name) != option.default:
            name = "the agent's command" if option.name == "command" else flag_for(option.name)
            raise UsageError(NOT_FOR_FILES.format(name))
    if options.check is None:
        raise UsageError("--files needs a --check that fails on the last files, such as --check 'pytest -q'")
    run = options.with_secrets(options.load(source, caller.warn), caller.warn)
    unrecorded = None
    if run.first(Snapshot):
        files = trusted_files(run, options, caller.confirm)
        run, unrecorded = files.tape, files.unrecorded
        for note in files.notes():
            caller.warn(note)
    require_whole_files(run)
    if options.output is None:
        return bisect_files(run, options.check, caller, unrecorded)
    about = {"source": run.source, "index": run.index}
    with (
        locked_folder(options.output),
        open_ledger(options.output, "bisection of files", options, caller, about=about) as ledger,
    ):
        return bisect_files(run, options.check, caller, unrecorded, ledger)
