"""The options that several commands share, and the output that `--json` and `--html` ask for."""

import json
import sys
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TextIO

import click

from replay.cli import DOCUMENT_STREAM, complain, completion
from replay.values import Json, Object

if TYPE_CHECKING:
    from replay.commands.options import Options
    from replay.render.console import Terminal

FILE = click.Path(path_type=Path)


def _keep_stdout(ctx: click.Context, parameter: click.Parameter, wanted: bool) -> bool:
    """With --json, whatever a user's guard prints goes to standard error."""
    if wanted:
        ctx.find_root().with_resource(redirect_stdout(sys.stderr))
    else:
        ctx.meta.pop(DOCUMENT_STREAM, None)  # any "--json" among the arguments was another option's value
    return wanted


cassette = click.argument("cassette", shell_complete=completion.paths)
agent = click.argument("command", nargs=-1, metavar="[-- COMMAND...]", shell_complete=completion.paths)
guard = click.option(
    "--guard",
    "guards",
    multiple=True,
    metavar="GUARD",
    shell_complete=completion.guards,
    help="A guard to apply, such as spiral, repeat=3 or your own file.py:Name. `replay guards` lists them. Repeatable.",
)
hook = click.option(
    "--hook",
    "hooks",
    multiple=True,
    metavar="NAME",
    help="The Python function that runs the agent's tools, as NAME or module:NAME. It is wrapped, so that a "
    "replayed or refused call does not run. Repeatable. By default the tools of known frameworks are wrapped; "
    "`none` wraps nothing.",
)
tools = click.option(
    "--tools",
    type=click.Choice(["recorded", "dry-run", "sandbox", "live", "skip"], case_sensitive=False),
    help="What tools do in replayed turns. recorded: they return the recorded result and do not run (the default with "
    "a hook). dry-run: they run up to their first side effect, which is not noticed on a connection that is already "
    "open or in C code. sandbox: in a play, they all run in the sandbox, and their results are compared. "
    "live: they run. skip: the agent starts at the fork point, and never sees the earlier turns.",
)
allow = click.option(
    "--allow",
    multiple=True,
    metavar="TOOL",
    help="A tool that may run for real in replayed turns with no hook, such as a calculator, or a program that the "
    "agent itself runs, such as git. Held tools stay held. With --reuse-results, its new calls may run too. "
    "Repeatable.",
)
ignore = click.option(
    "--ignore",
    multiple=True,
    metavar="REGEX",
    help="Ignore text that matches, such as a timestamp, when comparing with the recording. Repeatable.",
)
ignore_field = click.option(
    "--ignore-field",
    "ignore_fields",
    multiple=True,
    metavar="FIELD",
    help="Ignore a top-level field of the request when comparing with the recording: system, tools or model in any "
    "API, or another such as temperature. Repeatable.",
)
restore = click.option(
    "--restore",
    multiple=True,
    metavar="NAME",
    help="Where the cassette has a placeholder for the secret in the environment variable NAME, use the value that "
    "NAME has now. Needed if the value has changed or someone else made the cassette. Repeatable.",
)
upstream = click.option(
    "--upstream",
    metavar="URL",
    help="Send live model calls to this server. By default, each goes where the agent addressed it.",
)
model_host = click.option(
    "--model-host",
    "model_hosts",
    multiple=True,
    metavar="HOST",
    help="Look for model calls in the agent's HTTPS connections to this host too. Only needed for a host that replay "
    "does not find by itself. Repeatable.",
)
error_pattern = click.option(
    "--error-pattern",
    metavar="REGEX",
    help='Count a tool result as failed if it holds a match. By default, it has failed if it starts with "error".',
)
text_calls = click.option(
    "--text-calls",
    metavar="REGEX",
    help="For a model that writes tool calls as plain text: a match in a reply is a call, and the next "
    "message is its result. The notations of well-known agents are found by default; "
    "`none` looks for no such calls.",
)
price = click.option(
    "--price",
    metavar="IN/OUT",
    help="Dollars for a million input and output tokens, as in 3/15. By default, the model's listed price.",
)
budget = click.option(
    "--budget",
    type=float,
    metavar="USD",
    help="The most that all of this command's live model calls may cost together, in dollars.",
)
check = click.option(
    "--check",
    metavar="COMMAND",
    help="A shell command that judges each fork, run in the fork's folder. Exit status 0 means good, 125 means that "
    "it cannot tell, and others mean bad.",
)
jobs = click.option(
    "--jobs", type=click.IntRange(1, 256), default=1, metavar="N", help="Run this many forks side by side."
)
shared_folder = click.option(
    "--shared-folder",
    is_flag=True,
    help="If the cassette has no workspace, run all forks in the current folder instead of giving each a copy of it. "
    "Forks may then change your own files.",
)
workspace = click.option(
    "--workspace",
    type=FILE,
    metavar="DIR",
    shell_complete=completion.folders,
    help="Also record the files in this folder after each turn, so that a fork can start from them.",
)
current = click.option(
    "--current",
    multiple=True,
    metavar="PATH",
    shell_complete=completion.paths,
    help="In the copy of a recorded workspace, use this file or folder as it is now in your own. The agent's own files "
    "are taken without it. Repeatable.",
)
trust = click.option(
    "--trust",
    is_flag=True,
    help="Let the agent, its tools and a check run among the files of a cassette from another machine, without asking.",
)
as_json = click.option(
    "--json", "as_json", is_flag=True, callback=_keep_stdout, help="Print one JSON document, and nothing else."
)
html = click.option("--html", type=FILE, metavar="FILE", help="Write the report as one self-contained HTML page.")
force = click.option("--force", is_flag=True, help="Overwrite the output if it exists.")


def given(arguments: Mapping[str, Any]) -> "Options":
    """A command's options: its flags, and for those that it has, the defaults in pyproject.toml."""
    from replay.commands.options import Options
    from replay.commands.project_defaults import project_defaults

    has_agent = arguments.get("command") or arguments.get("port")
    takes = arguments.keys() if has_agent else arguments.keys() - {"hooks", "allow"}
    return Options.of(**project_defaults().under(arguments, takes))


def document_stream() -> TextIO:
    """Where the one document of --json goes. After this call, an error is told only on standard error."""
    stream: TextIO = click.get_current_context().meta.pop(DOCUMENT_STREAM)
    return stream


def print_json(document: Json) -> None:
    from replay.secrets.shown import shown_document

    click.echo(json.dumps(shown_document(document)), document_stream())


class Printable(Protocol):
    """A command's result. What `to_dict` gives is redacted already."""

    def to_dict(self) -> Object: ...

    def show(self, out: "Terminal") -> None: ...


def print_result(result: Printable, as_json: bool, stderr: bool = False) -> None:
    """With `stderr`, the report keeps out of the standard output that an agent has had."""
    if as_json:
        click.echo(json.dumps(result.to_dict()), document_stream())
    else:
        from replay.render.console import Terminal

        result.show(Terminal(stderr=stderr))


def save(path: Path, page: str, force: bool, inputs: Iterable[str]) -> None:
    """Write the page that --html asks for."""
    from replay.cassette.paths import write_text

    write_text(path, page, force, inputs)
    complain(f"wrote {path}")
