"""The `replay` command. Its subcommands are in `commands/`, and the files beside that hold what they share."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import click

from replay.cli import completion
from replay.errors import ReplayError
from replay.secrets.surroundings import note_command

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# The questions that a user asks in turn about a run that went wrong, and the commands that answer each.
QUESTIONS = {
    "What happened?": {
        "record": "Run an agent, and record its model calls and tool results.",
        "import": "Convert other tools' logs and traces to recordings.",
        "show": "Print a run, and point out where it went in circles.",
        "ui": "Read, compare, fork and step through runs in the browser.",
        "export": "Convert a run for other tools.",
    },
    "Which turn doomed it?": {
        "bisect": "Find that turn, by running again from several turns.",
    },
    "Would this change have saved it?": {
        "play": "Try guards or your agent on a recording, with no model.",
        "fork": "Replay up to a turn, then let the model carry on.",
        "diff": "Find where two runs first differ, and why.",
    },
    "Would it have broken my good runs?": {
        "backtest": "Score guards on many recorded runs.",
        "tune": "Find the cap on cost or turns that suits your runs.",
    },
    "How do I ship it?": {
        "guards": "List the built-in guards and their options.",
        "guard-hook": "Run guards inside Claude Code, as a hook.",
    },
}
COMMANDS = {name: summary for commands in QUESTIONS.values() for name, summary in commands.items()}
# The commands that share a file of `commands/`. Any other is the `command` in a file of its own name.
HOMES = {
    "show": "reading:show",
    "diff": "reading:diff",
    "import": "reading:import_",
    "export": "reading:export",
    "backtest": "scoring:backtest",
    "tune": "scoring:tune",
    "guards": "scoring:guards",
}
# With --json, Click's `meta` has standard output under this key until the command's one document is printed.
DOCUMENT_STREAM = "replay.document_stream"


def complain(message: object) -> None:
    """Print a warning or an error on standard error."""
    from replay.render.words import visible
    from replay.secrets.shown import shown_text

    click.echo(f"replay: {visible(shown_text(str(message)))}", err=True)


def _print_error_document(ctx: click.Context, message: str) -> None:
    """With --json, an error is the command's document, unless it has printed one already."""
    import json

    from replay.secrets.shown import shown_text

    if stream := ctx.meta.pop(DOCUMENT_STREAM, None):
        click.echo(json.dumps({"error": shown_text(message)}), stream)


@contextmanager
def _errors_on_one_line(ctx: click.Context) -> Iterator[None]:
    try:
        yield
        return
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "replay"
        message, status = f"{' '.join(error.format_message().split())} See {command} --help", 2
        complain(message)
    except ReplayError as error:
        message, status = str(error), error.exit_status
        complain(message)
    except KeyboardInterrupt:
        message, status = "interrupted", 130
    _print_error_document(ctx, message)
    sys.exit(status)


class Commands(click.Group):
    """Loads only the command that is asked for, and turns its errors into a line and an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, name = HOMES.get(cmd_name, f"{cmd_name.replace('-', '_')}:command").partition(":")
        command: click.Command = getattr(import_module(f"replay.cli.commands.{module}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for question, commands in QUESTIONS.items():
            formatter.write_paragraph()
            formatter.write_text(question)
            with formatter.indentation():
                formatter.write_dl([(name.ljust(width), summary) for name, summary in commands.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        """Click's own would load every command to get its summary."""
        return completion.words(COMMANDS, incomplete) + click.Command.shell_complete(self, ctx, incomplete)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        note_command(args)
        ctx.call_on_close(lambda: note_command([]))
        if "--json" in takewhile(lambda word: word != "--", args):  # known now, since parsing may be what fails
            ctx.meta[DOCUMENT_STREAM] = sys.stdout
        with _errors_on_one_line(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _errors_on_one_line(ctx):
            return super().invoke(ctx)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="spiral-replay")
def main() -> None:
    """Record an AI agent's run, then test loop guards against the exact spiral that happened.

    A recording is called a cassette. A spiral is a stretch in which the agent repeats itself and gets nowhere. A guard
    is a rule that can refuse a tool call or stop the run. For more on a command: replay COMMAND --help
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # recorded text may not fit the terminal's encoding


def start() -> None:
    """The command as a process of its own, which keeps most of what it makes and so has little garbage to look for."""
    if "_REPLAY_COMPLETE" in os.environ:
        completion.register_shells()
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    main(prog_name="replay")
