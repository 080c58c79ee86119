import json
from itertools import chain
from pathlib import Path

import click

from replay.cli import complain, options
from replay.cli.inputs import open_run
from replay.cli.saving import save
from replay.secrets.redaction import known_secrets


@click.command("export")
@options.cassette
@click.option("--to", type=click.Choice(["vcr", "messages"], case_sensitive=False), required=True, help="The format.")
@click.option("-o", "--output", type=options.FILE, required=True, metavar="FILE", help="The file to write.")
@options.force
@options.as_json
def command(cassette: str, to: str, output: Path, force: bool, as_json: bool) -> None:
    """Write a run as a vcrpy cassette, or as a plain list of messages.

    --to vcr writes the HTTP requests that the agent sent and the responses that it got. --to messages writes the run's
    longest conversation, as the model saw it.
    """
    from replay.importers import messages, vcr

    run = open_run(cassette)
    secrets = known_secrets()
    secrets.add(run.secrets)
    if to == "vcr":
        pieces = vcr.export(run, secrets.scrub_value)
    else:
        history = secrets.scrub_value(messages.export(run))
        pieces = chain(json.JSONEncoder(indent=2, ensure_ascii=False).iterencode(history), "\n")
        if len(run.conversations) > 1:
            complain(f"{cassette} has {len(run.conversations)} conversations, and only the longest is exported")
    save(output, pieces, force, [run.source])
    if as_json:
        options.print_json({"file": str(output)})
