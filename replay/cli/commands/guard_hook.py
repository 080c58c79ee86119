import json
import sys
from contextlib import redirect_stdout
from typing import NoReturn

import click

from replay.cli import complain, completion
from replay.errors import ReplayError, UsageError

FAILED = 1  # Claude Code reports this status and carries on. It takes 2 as an order to block the call or the prompt.


def fail(cause: object) -> NoReturn:
    complain(f"guard-hook failed, so this step is not guarded: {cause}")
    sys.exit(FAILED)


class HookCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_hook = "--settings" not in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if is_hook:
                fail(" ".join(error.format_message().split()))
            raise


@click.command("guard-hook", cls=HookCommand)
@click.option(
    "--guard",
    "guards",
    multiple=True,
    required=True,
    metavar="GUARD",
    shell_complete=completion.guards,
    help="A guard to apply, such as spiral, repeat=3 or your own file.py:Name. `replay guards` lists them. Repeatable.",
)
@click.option("--settings", is_flag=True, help="Print the block to paste into Claude Code's settings.json.")
def command(guards: tuple[str, ...], settings: bool) -> None:
    """Run guards inside Claude Code, as a hook.

    To set it up, run this once with --settings, and paste what it prints into Claude Code's settings.json.
    Claude Code then sends each event as JSON on standard input, and reads the answer from standard output.
    """
    with redirect_stdout(sys.stderr):  # a user's guard may print
        text = _settings(guards) if settings else _answer(guards)
    click.echo(text)


def _settings(guards: tuple[str, ...]) -> str:
    from replay.integrations.claude_code import settings_for

    return json.dumps(settings_for(guards), indent=2)


def _answer(guards: tuple[str, ...]) -> str:
    try:
        from replay.integrations.claude_code import handle, usable_specs
        from replay.integrations.claude_code_events import read_event

        if sys.stdin.isatty():
            raise UsageError("it reads Claude Code's events from standard input. To set it up, add --settings")
        event = read_event(sys.stdin.buffer.read())
        return json.dumps(handle(event, usable_specs(guards)))
    except ReplayError as error:
        fail(error)
    except OSError as error:
        fail(f"its state cannot be kept: {error}")
    except (Exception, SystemExit) as error:  # a user's guard may exit with any status
        fail(f"{type(error).__name__}: {error}")
