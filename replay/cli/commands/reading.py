"""The commands that read a run or two: `show`, `diff`, `import` and `export`. Each imports its work when it runs."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from replay.cli import complain, completion, options
from replay.commands.options import Options
from replay.errors import InputError, UsageError
from replay.importers.known import READ
from replay.render.words import visible
from replay.values import utf8


@click.command("show")
@options.cassette
@click.option(
    "--turn", type=click.IntRange(min=1), metavar="N", help="Print one turn in full, with what the model was sent."
)
@click.option(
    "--grep",
    metavar="REGEX",
    help="Print the lines that match, in all that the turns show. With \\n or a leading (?s), a match may span lines.",
)
@click.option(
    "--file",
    metavar="PATH",
    shell_complete=completion.paths,
    help="Print each turn's changes to this file. The run must have been recorded with --workspace.",
)
@click.option("--follow", is_flag=True, help="Print a recording as it grows, until it ends.")
@click.option(
    "--transcript",
    is_flag=True,
    help="Print the whole run as plain text, with its system prompt and tools, and with no ids, times or usage.",
)
@click.option(
    "--textconv",
    is_flag=True,
    help="For `git diff`: print a cassette as --transcript does, and any other file as it is.",
)
@options.error_pattern
@options.text_calls
@options.price
@options.html
@options.force
@options.as_json
def show(
    cassette: str,
    turn: int | None,
    grep: str | None,
    file: str | None,
    follow: bool,
    transcript: bool,
    textconv: bool,
    html: Path | None,
    as_json: bool,
    **common: Any,
) -> None:
    """Print a run. Failed calls and guard actions are marked, repeated turns are folded, and spirals are pointed out.

    CASSETTE may also be any log or trace that `replay import` reads. If a file holds many runs, FILE#0 is the first.

    Given the folder of an experiment or a bisection, it prints that report again, for free.
    """
    from replay.commands import show as views
    from replay.render.console import Terminal

    only_text = {"--follow": follow, "--transcript": transcript, "--textconv": textconv}
    chosen = {"--grep": grep is not None, "--file": file is not None} | only_text
    _at_most_one(chosen | {"--turn": bool(turn)})
    _at_most_one(chosen | {"--html": bool(html)})
    _at_most_one(only_text | {"--json": as_json})
    given = Options(**common) if textconv else options.given(common)  # a fault in pyproject.toml must not stop git
    if os.path.isdir(cassette):  # noqa: PTH112  # Path raises on a long word
        from replay.commands.kept_report import kept_report

        _at_most_one({"a folder": True, "--turn": bool(turn)} | chosen)
        kept = kept_report(cassette, complain)
        if html:
            options.save(html, kept.page(), given.force, [])
        if as_json or not html:
            options.print_result(kept, as_json)
    elif follow:
        views.follow(cassette, given, complain, Terminal())
    elif transcript or textconv:
        sys.stdout.buffer.writelines(views.transcript_of(cassette, given, complain, is_for_git=textconv))
        sys.stdout.flush()
    elif grep is not None:
        options.print_result(views.grep(cassette, grep, given, complain), as_json)
    elif file is not None:
        options.print_result(views.changes_to(cassette, file, given, complain), as_json)
    else:
        report = views.show(cassette, given, complain, turn)
        if html:
            options.save(html, report.page(), given.force, [report.run.source])
        if as_json or turn or not html:
            options.print_result(report, as_json)


def _at_most_one(given: dict[str, bool]) -> None:
    names = [name for name in given if given[name]]
    if len(names) > 1:
        raise UsageError(f"{names[0]} and {names[1]} do not go together. Give one of them")


@click.command("diff")
@click.argument("words", nargs=-1, metavar="A B | --git [REV] [PATH...]", shell_complete=completion.paths)
@click.option("--git", is_flag=True, help="Compare cassettes with their committed versions.")
@click.option("--markdown", is_flag=True, help="Print what changed, and whose behaviour did, for a pull request.")
@options.ignore
@options.ignore_field
@options.error_pattern
@options.text_calls
@options.price
@options.html
@options.force
@options.as_json
def diff(words: tuple[str, ...], git: bool, markdown: bool, html: Path | None, as_json: bool, **common: Any) -> None:
    """Compare two runs turn by turn, starting with the first difference and its cause.

    Ids, timings, token usage and streaming are ignored. A text that differs only in a time or a duration counts as a
    difference, but other differences are reported first. The exit status is 1 if the runs differ.

    A and B may be two folders. Their runs are then paired by name, and each pair gets a row.

    With --git, the cassettes under each PATH, or all in the repository, are compared with those of the commit REV
    (HEAD by default). A change that runs share is stated once, and then come the runs whose behaviour changed.
    """
    from replay.commands.diff import DiffResult
    from replay.commands.diff.folders import FolderDiff, diff_runs_or_folders
    from replay.commands.diff.git import diff_git, revision_and_paths

    _at_most_one({"--markdown": markdown, "--json": as_json})
    if not git and len(words) != 2:
        raise click.UsageError("Give two runs, two folders, or --git.", click.get_current_context())
    given = options.given(common)
    if git:
        result: DiffResult | FolderDiff = diff_git(*revision_and_paths(words), given, complain)
    else:
        result = diff_runs_or_folders(words[0], words[1], given, complain)
    if html:
        options.save(html, result.page(), given.force, result.sources)
    if markdown:
        click.echo(utf8(result.markdown()), nl=False)
    else:
        options.print_result(result, as_json)
    sys.exit(result.exit_status)


@click.command("import", help=f"Convert files or folders to cassettes, one for each run.\n\nIt reads {READ}.")
@click.argument("paths", nargs=-1, required=True, metavar="FILE...", shell_complete=completion.paths)
@click.option("-o", "--output", type=options.FILE, required=True, metavar="DIR", help="The folder for the cassettes.")
@options.text_calls
@options.force
@options.as_json
def import_(paths: tuple[str, ...], output: Path, as_json: bool, **common: Any) -> None:
    from replay.commands.convert import import_runs

    result = import_runs(paths, output, Options(**common), complain)
    if as_json:
        options.print_json(result.to_dict())
    else:
        click.echo(visible(str(result)))
    sys.exit(InputError.exit_status if result.damaged else 0)


@click.command("export")
@options.cassette
@click.option("--to", type=click.Choice(["vcr", "messages"], case_sensitive=False), required=True, help="The format.")
@click.option("-o", "--output", type=options.FILE, required=True, metavar="FILE", help="The file to write.")
@options.force
@options.as_json
def export(cassette: str, to: str, output: Path, force: bool, as_json: bool) -> None:
    """Write a run as a vcrpy cassette, or as a plain list of messages.

    --to vcr writes the HTTP requests that the agent sent and the responses that it got. --to messages writes the run's
    longest conversation, as the model saw it.
    """
    from replay.commands.convert import export

    result = export(cassette, to, output, Options(force=force), complain)
    complain(f"wrote {output}")
    if as_json:
        options.print_json(result.to_dict())
