import sys
from contextlib import closing
from pathlib import Path
from typing import Any, NoReturn

import click

from replay.cassette.paths import fresh_name, refuse_to_overwrite
from replay.cli import agent_runs, complain, options
from replay.cli.agent_runs import conclude
from replay.cli.inputs import open_tape
from replay.commands.experiment import GRADES, ceiling_line, changes_line, show_experiment
from replay.commands.fork import Ready, forker_for, ready_to_fork, real_files
from replay.commands.judging import Grade, Judge, was_cut
from replay.commands.many_forks import Forker, Results, Supervisor, held_folder, trials_of
from replay.commands.options import Options, Variation
from replay.engine.edits import edits_in
from replay.errors import InputError, UsageError
from replay.model.prices import Price
from replay.render import documents
from replay.render.console import Terminal
from replay.runner.live_run import Setting
from replay.values import plural


@click.command("fork")
@options.cassette
@click.option("--at", type=click.IntRange(min=1), metavar="TURN", help="The first turn that the live model answers.")
@click.option(
    "--set-result",
    multiple=True,
    metavar="TURN.CALL=TEXT",
    help="Give the model this text as the result of that tool call. Repeatable.",
)
@click.option(
    "--set-args",
    multiple=True,
    metavar="TURN.CALL=JSON",
    help="Have the agent run that tool call with these arguments. Repeatable.",
)
@click.option(
    "--say", multiple=True, metavar="TURN=TEXT", help="Add this message from the user before that turn. Repeatable."
)
@options.guard
@click.option("--append-system", metavar="TEXT", help="Add this to the system prompt of live calls.")
@click.option("--model", metavar="NAME", help="Use this model for live calls.")
@click.option("--samples", type=click.IntRange(min=1), metavar="N", help="Fork N times, and report how they went.")
@options.check
@click.option(
    "--control",
    is_flag=True,
    help="Make as many forks again without the edits, --model and --append-system, and compare the two groups.",
)
@options.jobs
@options.shared_folder
@agent_runs.keep_copies
@agent_runs.fork_turns
@options.budget
@options.upstream
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    metavar="OUT",
    help="The cassette to write, or with --samples the folder for them.",
)
@options.hook
@options.tools
@options.ignore
@options.restore
@options.error_pattern
@options.text_calls
@options.price
@agent_runs.port
@agent_runs.progress
@options.force
@options.as_json
@options.agent
def command(
    cassette: str,
    at: int | None,
    set_result: tuple[str, ...],
    set_args: tuple[str, ...],
    say: tuple[str, ...],
    append_system: str | None,
    model: str | None,
    samples: int | None,
    control: bool,
    output: Path | None,
    port: int | None,
    progress: bool | None,
    force: bool,
    as_json: bool,
    **common: Any,
) -> None:
    """Replay a run up to a fork point at no cost, then let the live model carry on, and record the new run.

    Example: replay fork run.jsonl --at 5 -- python agent.py

    The fork point is turn --at, or the first model call after a guard acts, whichever comes first. With neither, it is
    the first request that differs from the recording, or turn 1 if you give --append-system or --model. To limit
    spending, use --budget, because a spending cap given with --guard can act and so move the fork point.

    --set-result, --set-args and --say are edits. The model goes live in the turn after a changed call or result, or in
    the turn that --say names. 3.2 means the second call of turn 3, and 3 is enough if the turn has one call. For the
    value, write @FILE to use a file's text, or @@ if the text itself begins with @.

    With no COMMAND, a built-in agent carries the run on, and answers tool calls with the recorded results. It works
    with every API that replay records, and with an imported log or trace that includes the tool definitions.
    """
    given = Options(**common)
    tape = open_tape(cassette, given.error_text, given.text_calls)
    edits = edits_in(*([_from_file(each) for each in texts] for texts in (set_result, set_args, say)))
    variation = Variation(at, edits, append_system, model, samples, control)
    repeats = variation.repeats
    if repeats and port and not given.command:
        raise click.UsageError("--samples has to start the agent many times, so it needs the agent's command.")
    agent = agent_runs.launcher(given.command, as_json) if given.command or port else None
    ready = ready_to_fork(tape, given, variation, agent, complain)

    output = output or fresh_name(f"{Path(tape.source).stem}-fork", "" if repeats else ".jsonl")
    watch = agent_runs.watcher(port, False if repeats else progress, given.price)
    setting = Setting(ready.upstreams, output, force, port=port, watch=watch)
    if repeats is None:
        refuse_to_overwrite(output, force, [tape.source])
        _fork_once(ready, given, setting, as_json, agent is not None)
    with held_folder(output):
        trials = trials_of(ready.plan, output, repeats, control)
        for trial in trials:
            refuse_to_overwrite(trial.output, force, [tape.source])
        forker = forker_for(ready, given, setting, Judge(given.check), output, complain)
        complain(ceiling_line(ready.ceiling, len(trials), given.budget, "fork" if control else "sample"))
        _experiment(forker, Results(trials, given.price), agent is not None, as_json, given.price)


def _from_file(edit: str) -> str:
    place, _, value = edit.partition("=")
    if not value.startswith("@"):
        return edit
    if value.startswith("@@"):
        return f"{place}={value[1:]}"
    try:
        return f"{place}={Path(value[1:]).expanduser().read_text('utf-8-sig')}"
    except UnicodeDecodeError:
        raise InputError(f"{edit}: the file is not UTF-8 text") from None
    except (OSError, RuntimeError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(
            f"{edit}: the file cannot be read ({cause}). For a text that begins with @, write @@"
        ) from None


def _fork_once(ready: Ready, given: Options, setting: Setting, as_json: bool, has_agent: bool) -> NoReturn:
    assert setting.output is not None
    files = real_files(ready.plan, given, setting, setting.output)
    supervisor = Supervisor(Judge(given.check), files)
    outcome, notes = supervisor.launch(ready.launch, ready.plan, setting), []
    try:
        grade = supervisor.grade(outcome)
    except UsageError as error:  # the fork was paid for, so it is still reported
        grade, outcome = Grade(None, str(error)), outcome._replace(problem=error)
    else:
        notes += [f"Judged {GRADES[grade.good]}: {grade.why}."] if given.check and outcome.output else []
    if was_cut(outcome) and not has_agent:  # for the built-in agent, that is an ordinary end
        notes.append(f"The built-in agent ends after {plural(len(outcome.live), 'live turn')} (--fork-turns).")
        outcome = outcome._replace(problem=None)
    changed = files.changes()
    notes += [changes_line(changed)] if changed and not files.breach() else []
    outcome = outcome._replace(problem=files.breach() or outcome.problem, notes=(*outcome.notes, *notes))
    conclude(outcome, ready.plan, as_json, given.price, has_agent, grade, changed)


def _experiment(forker: Forker, results: Results, agent_owns_stdout: bool, as_json: bool, price: Price | None) -> None:
    trials, made = results.trials, results.made
    with closing(forker.run(trials)) as forks:
        for tried in forks:
            if not made and tried.never_went_live:
                forks.close()
                conclude(tried.outcome, trials[0].plan, as_json, price, agent_owns_stdout)
            if not made:  # every fork has much the same notes
                for note in tried.outcome.notes:
                    complain(note)
            sample = results.add(tried)
            which = f"fork {len(made)} of {len(trials)}{', a control' if results.is_control(tried.trial) else ''}"
            complain(f"{which}: {sample.error or sample.output} ({GRADES[sample.good]})")
    results.changed_files = forker.real_files.changes()
    experiment = results.experiment()
    if as_json:
        options.print_json(documents.of_experiment(experiment))
    else:
        show_experiment(Terminal(stderr=agent_owns_stdout), experiment)
    so_far = f"after {sum(sample.error is None for sample in made.values())} of {plural(len(trials), 'sample')}"
    if forker.interruption.number:
        complain(f"interrupted, {so_far}")
        sys.exit(130)
    if forker.budget_spent:
        complain(f"the budget is spent, {so_far}")
        sys.exit(forker.budget_spent.exit_status)
    sys.exit(0 if experiment.counted else 1)
