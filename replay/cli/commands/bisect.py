import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from replay.cassette.paths import fresh_name, refuse_to_overwrite
from replay.cli import agent_runs, complain, options
from replay.cli.inputs import open_tape, with_secrets
from replay.cli.saving import save
from replay.commands.bisect.by_files import bisect_files
from replay.commands.bisect.by_forks import Bisection, End, ProbeFolder, Progress, question_of
from replay.commands.bisect.report import files_headline, report_of, show_bisect, show_file_bisect, standing, with_fix
from replay.commands.bisect.search import CONFIDENCE, MAX_FORKS
from replay.commands.experiment import GRADES, ceiling_line
from replay.commands.fork import forker_for, ready_to_bisect
from replay.commands.judging import Grade, Judge
from replay.commands.many_forks import held_folder
from replay.commands.options import Options
from replay.errors import BudgetSpent, UsageError
from replay.model.prices import totals
from replay.model.run import Run
from replay.render import documents
from replay.render.console import Terminal
from replay.render.words import shell_word, spend
from replay.runner.live_run import Setting
from replay.secrets.own_copies import require_whole_files
from replay.values import plural

FOR_FILES = ("cassette", "check", "files", "restore", "error_pattern", "text_calls", "as_json")


@click.command("bisect")
@options.cassette
@options.check
@click.option(
    "--files",
    is_flag=True,
    help="Make no forks: run --check on the recorded files, and find the turn whose changes made it fail.",
)
@click.option(
    "--confidence",
    type=click.FloatRange(0.5, 1, max_open=True),
    default=CONFIDENCE,
    metavar="P",
    help="Stop when the answer has this probability of being right. By default 0.9.",
)
@click.option(
    "--max-forks",
    type=click.IntRange(min=0),
    default=MAX_FORKS,
    metavar="N",
    help=f"Stop after this many forks, counting those already in the -o folder. By default {MAX_FORKS}.",
)
@options.jobs
@options.shared_folder
@agent_runs.keep_copies
@agent_runs.fork_turns
@options.budget
@options.guard
@options.upstream
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    metavar="DIR",
    help="Keep the forks in this folder. If it has some from an earlier bisect, carry on from them.",
)
@options.hook
@options.tools
@options.ignore
@options.restore
@options.error_pattern
@options.text_calls
@options.price
@options.html
@options.force
@options.as_json
@options.agent
def command(
    cassette: str,
    files: bool,
    confidence: float,
    max_forks: int,
    output: Path | None,
    html: Path | None,
    force: bool,
    as_json: bool,
    **common: Any,
) -> None:
    """Find the turn that doomed a run: fork it at several turns, and see after which one good outcomes become rare.

    Example: replay bisect run.jsonl --check 'pytest -q' --budget 5 -- python agent.py

    With no --check, a fork is good if it finishes and has no spiral in any turn, replayed or live, so it is ended as
    soon as it has one. With no COMMAND, a built-in agent carries each fork on, and answers tool calls with the recorded
    results.

    A check runs among files that came from the cassette, so give one only for a cassette that you trust.
    """
    given = Options(**common)
    if files:
        _refuse_fork_options()
        if given.check is None:
            raise UsageError("--files needs a --check that fails on the last files, such as --check 'pytest -q'")
        run = with_secrets(open_tape(cassette, given.error_text, given.text_calls), given.restore)
        require_whole_files(run)
        sys.exit(_bisect_files(run, given.check, as_json))
    if not confidence < 1:  # a range lets "nan" through
        raise click.BadParameter("it must be a number, such as 0.9.", param_hint="--confidence")
    recorded = open_tape(cassette, given.error_text, given.text_calls)
    if html:
        refuse_to_overwrite(html, force, [recorded.source])
    output = output or fresh_name(f"{Path(recorded.source).stem}-bisect", "")
    with held_folder(output):
        folder = ProbeFolder(output, question_of(recorded, given))
        bisection, end = _search(recorded, given, folder, confidence, max_forks)
        report = with_fix(report_of(bisection, given.price, complain), cassette, given, folder)
    if as_json:
        options.print_json(documents.of_bisect(report))
    else:
        show_bisect(Terminal(), report)
    if html:
        from replay.commands.bisect.report import bisect_page

        save(html, bisect_page(report), force, [recorded.source])
    sys.exit(_conclude(bisection, end))


def _search(
    recorded: Run, given: Options, folder: ProbeFolder, confidence: float, max_forks: int
) -> tuple[Bisection, End]:
    agent = agent_runs.launcher(given.command, as_json=True) if given.command else None
    ready, turns = ready_to_bisect(recorded, given, agent, complain)
    bisection = Bisection(ready.plan, turns, folder, confidence)
    if bisection.judged:
        complain(f"carrying on from {plural(len(bisection.judged), 'fork')} in {folder.path}")
    if count := bisection.forks_left(max_forks):
        complain(f"up to {ceiling_line(ready.ceiling, count, given.budget, 'fork')}")
        complain(f"a fork at turn 1 that goes as the recording did takes {spend(totals(recorded.turns, given.price))}")
    else:
        given = replace(given, shared_folder=True)  # no fork is made, so no copy is needed
    judge = Judge(given.check, whole_run=True)
    forker = forker_for(ready, given, Setting(ready.upstreams), judge, folder.path, complain)
    return bisection, bisection.run(forker, given.check, max_forks, _progress_printer(bisection.tape))


def _progress_printer(tape: Run) -> Callable[[Progress], None]:
    has_notes = False  # every fork has much the same ones

    def tell(progress: Progress) -> None:
        nonlocal has_notes
        if progress.notes and not has_notes:
            has_notes = True
            for note in progress.notes:
                complain(note)
        probe = progress.probe
        where = f"turn {probe.turn}" if probe.turn <= len(tape.turns) else "the end"
        complain(f"fork {probe.number}, at {where}: {_in_words(probe.good, probe.why)}. {standing(progress.answer)}")

    return tell


def _in_words(good: bool | None, why: str) -> str:
    return GRADES[good] if good else f"{GRADES[good]} ({why.rstrip('.')})"


def _refuse_fork_options() -> None:
    context = click.get_current_context()
    for each in context.command.params:
        if each.name not in FOR_FILES and context.get_parameter_source(each.name or "") is ParameterSource.COMMANDLINE:
            name = each.opts[-1] if isinstance(each, click.Option) else "the agent's command"
            raise UsageError(f"--files runs only the check, and makes no forks. Leave out {name}")


def _bisect_files(run: Run, check: str, as_json: bool) -> int:
    def tell(turn: int, grade: Grade) -> None:
        complain(f"the files {f'after turn {turn}' if turn else 'at the start'}: {_in_words(*grade)}")

    finding = bisect_files(run, check, tell)
    if as_json:
        options.print_json(documents.of_file_bisect(finding, files_headline(finding)))
    else:
        show_file_bisect(Terminal(), run, finding)
    return 0 if finding.suspects else 1


def _conclude(bisection: Bisection, end: End) -> int:
    """Say why there is no answer, if there is none, and give the exit status."""
    if end == "settled":
        return 0
    status, why, also = {
        "stopped": (130, "interrupted", ""),
        "budget spent": (BudgetSpent.exit_status, "the budget is spent", ", which has a budget of its own"),
        "gave up": (1, (bisection.gave_up or "").rstrip("."), ", once that is mended"),
        "no forks left": (1, "no forks are left", " and a higher --max-forks"),
    }[end]
    complain(f"{why}. To carry on, give the same command with -o {shell_word(str(bisection.folder.path))}{also}")
    return status
