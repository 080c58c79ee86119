import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import click

from replay.cassette.paths import refuse_to_overwrite
from replay.cli import agent_runs, complain, options
from replay.commands.agents import has_own_agent
from replay.commands.corpus import is_folder
from replay.commands.experiment import experiment
from replay.commands.fork import fork
from replay.commands.options import Options
from replay.errors import InputError, UsageError
from replay.importers import split_index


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
@click.option(
    "--reuse-results",
    is_flag=True,
    help="In live turns, a call that the recording has gets the recorded result, and does not run. Any other call "
    "ends the fork, unless --allow names its tool.",
)
@click.option("--samples", type=click.IntRange(min=1), metavar="N", help="Fork N times, and report how they went.")
@options.check
@click.option(
    "--control",
    is_flag=True,
    help="Make as many forks again without your change, and compare the two groups. The change is the edits, --model "
    "and --append-system, or with none of those, the guards.",
)
@click.option(
    "--also",
    multiple=True,
    type=click.Path(),
    metavar="PATH",
    help="Another run or folder for the same experiment, which then reports as it does for a folder. Repeatable.",
)
@click.option(
    "--labels",
    type=options.FILE,
    metavar="FILE",
    help="For a folder, a CSV that says which runs were solved, as for `replay backtest`.",
)
@options.jobs
@options.shared_folder
@agent_runs.keep_copies
@agent_runs.fork_turns
@options.budget
@options.upstream
@options.model_host
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    metavar="OUT",
    help="The cassette to write, or with --samples or a folder of runs, the folder for them.",
)
@options.hook
@options.tools
@options.allow
@options.ignore
@options.ignore_field
@options.restore
@options.current
@options.trust
@options.error_pattern
@options.text_calls
@options.price
@agent_runs.port
@agent_runs.progress
@options.html
@options.force
@options.as_json
@options.agent
def command(cassette: str, progress: bool | None, html: Path | None, as_json: bool, **arguments: Any) -> None:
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

    CASSETTE can be a folder. Each run in it is then forked, and the report says how many bad runs were rescued and how
    many good runs were broken. An argument of COMMAND that is exactly {task} becomes the run's first user message. The
    same command again carries on where it was broken off.

    Example: replay fork runs/ --guard spiral --control --samples 3 --budget 5 -- python agent.py {task}
    """
    edits = {name: [_from_file(each) for each in arguments[name]] for name in ("set_result", "set_args", "say")}
    given = options.given(arguments | edits)
    stderr = has_own_agent(given)
    has_many_runs = is_folder(cassette) or bool(given.also)
    if given.labels and not has_many_runs:
        raise UsageError(f"--labels is for a folder of runs, and {cassette} is no folder")
    inputs = [split_index(cassette)[0], str(given.labels or "")]
    if html:
        refuse_to_overwrite(html, given.force, inputs)
    if has_many_runs:
        _fork_folder(cassette, given, html, as_json)
    if not given.is_experiment:
        if html:
            raise UsageError("--html draws an experiment, so give --samples, --control or a folder of runs")
        agent_runs.conclude(
            fork(cassette, given, agent_runs.terminal_caller(given, as_json, progress)), as_json, stderr
        )
    result = experiment(cassette, given, agent_runs.terminal_caller(given, as_json))
    if result.failed_start:
        agent_runs.conclude(result.failed_start, as_json, stderr)
    options.print_result(result, as_json, stderr)
    if html:
        options.save(html, result.page(), given.force, inputs)
    if result.cut_short:
        complain(result.cut_short)
    sys.exit(result.exit_status)


def _fork_folder(folder: str, given: Options, html: Path | None, as_json: bool) -> NoReturn:
    from replay.commands.folder_experiment import folder_experiment

    # A --force that the page needs must not throw away forks that were paid for.
    for_forks = replace(given, force=False) if html and html.exists() else given
    result = folder_experiment(folder, for_forks, agent_runs.terminal_caller(given, as_json))
    options.print_result(result, as_json)
    if result.cut_short:  # a page would now stand in the way of the same command
        complain(f"{result.cut_short}. To carry on, give the same command again{' without --force' * for_forks.force}")
    elif html:
        options.save(html, result.page(), given.force, [split_index(row.recording.path)[0] for row in result.runs])
    sys.exit(result.exit_status)


def _from_file(edit: str) -> str:
    """An edit with the text of its @FILE put in."""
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
