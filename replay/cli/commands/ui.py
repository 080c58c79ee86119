import sys
import threading
import webbrowser
from pathlib import Path
from typing import Any

import click

from replay.cassette.paths import DEFAULT_FOLDER
from replay.cli import agent_runs, complain, options
from replay.commands.agents import require_posix
from replay.commands.options import Options
from replay.errors import InputError, OutputError
from replay.importers import split_index
from replay.runner.child import check_command
from replay.runner.upstream import upstreams_for
from replay.ui.catalog.catalog import Catalog
from replay.ui.server import serve
from replay.ui.site import Site, address
from replay.ui.workbench.workbench import Workbench


class WithAgent(click.Command):
    """Both the paths and the agent's command are lists, so only the `--` between them tells which word is whose."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        dashes = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:dashes])
        ctx.params["command"] = tuple(args[dashes + 1 :])
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


@click.command("ui", cls=WithAgent)
@click.argument("paths", nargs=-1, type=click.Path(), metavar="[PATH...]")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="The page's port. By default, any free one.")
@click.option("--no-open", is_flag=True, help="Print the address, and open no browser.")
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    default=DEFAULT_FOLDER,
    metavar="DIR",
    help="Keep new runs and forks here. By default cassettes/.",
)
@options.guard
@options.check
@options.budget
@options.jobs
@options.shared_folder
@agent_runs.keep_copies
@agent_runs.fork_turns
@options.upstream
@options.model_host
@options.workspace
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
def command(paths: tuple[str, ...], port: int | None, no_open: bool, output: Path, **arguments: Any) -> None:
    """Read, compare, fork and step through runs in the browser.

    PATH is a cassette, a log, a trace or a folder of them, and by default cassettes/. If you give your agent's COMMAND,
    the page can record and fork with it. The options below apply to every run that the page starts, and the page cannot
    change them. --budget is for all those runs together. Ctrl-C stops the server and its runs.
    """
    given = options.given(arguments)
    _check(given, paths, output)
    files = [Path(split_index(path)[0]) for path in paths] or [DEFAULT_FOLDER]
    output = _as_listed(output, files)
    first_page = address("run", path=paths[0]) if len(paths) == 1 and split_index(paths[0])[1] is not None else ""

    def announce(url: str) -> None:
        click.echo(url + first_page)
        sys.stdout.flush()
        complain("whoever has this address can use the page. To end it, press Ctrl-C")
        if not no_open:
            threading.Thread(target=webbrowser.open, args=[url + first_page], daemon=True).start()

    with Catalog([*files, output], given) as catalog:
        serve(Site(paths or [str(DEFAULT_FOLDER)], catalog, Workbench(given, output)), port, announce)


def _as_listed(output: Path, named: list[Path]) -> Path:
    """The output folder as the list spells it, so that a new run has one address."""
    for folder in named:
        if output.resolve().is_relative_to(folder.resolve()):
            return folder / output.resolve().relative_to(folder.resolve())
    return output


def _check(given: Options, paths: tuple[str, ...], output: Path) -> None:
    """The page cannot mend an option, so a bad one is refused now."""
    for path in paths:
        if not Path(split_index(path)[0]).exists():
            raise InputError(f"{path} does not exist. Check the path")
    if output.exists() and not output.is_dir():
        raise OutputError(f"{output} is a file; name a folder")
    if given.command:
        require_posix()
        check_command(given.command)
    given.plan("record")
    upstreams_for(given.upstream)
