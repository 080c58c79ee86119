"""What the commands that read many runs share."""

import sys
from collections.abc import Callable, Iterator
from typing import TypeVar

import click

from replay.cli import completion, options
from replay.importers.folders import Corpus
from replay.model.run import Run

T = TypeVar("T")

paths = click.argument("paths", nargs=-1, required=True, metavar="PATH...", shell_complete=completion.paths)
labels = click.option(
    "--labels",
    type=options.FILE,
    metavar="FILE",
    help="A CSV that says which runs were solved, in the columns file, solved and optionally task. Paths are relative "
    "to the CSV, and FILE#N names one run of a file that holds many.",
)
solved = click.option(
    "--solved", multiple=True, metavar="GLOB", help="Count the runs in these files as solved. Repeatable."
)
unsolved = click.option(
    "--unsolved", multiple=True, metavar="GLOB", help="Count the runs in these files as not solved."
)


def with_progress(corpus: Corpus, work: Callable[[Run], T]) -> Iterator[T]:
    # Click's bar needs no thread, which a pool of forked workers could not live with.
    with click.progressbar(
        corpus.by_file(work),
        corpus.file_count,
        "Reading",
        show_pos=True,
        file=sys.stderr,
        hidden=not sys.stderr.isatty(),
    ) as files:
        for results in files:
            yield from results
