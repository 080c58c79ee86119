import re
import sys
from fractions import Fraction
from pathlib import Path

import click

from replay.cassette.paths import refuse_to_overwrite
from replay.cli import complain, many_runs, options
from replay.cli.saving import save
from replay.commands.tune.calibration import HIGHEST_PERCENT, curve, profile_of, tune
from replay.commands.tune.report import TuneReport, show_tune
from replay.errors import InputError
from replay.importers.folders import Corpus, ReadingRules
from replay.importers.labels import Globs
from replay.model.failures import error_text_for
from replay.render import documents
from replay.render.console import Terminal

SHARE = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,20})?|\.[0-9]{1,20})\s*(%?)")


def _share(ctx: click.Context, parameter: click.Parameter, text: str) -> Fraction:
    found = SHARE.fullmatch(text.strip())
    if found is None:
        raise click.BadParameter(f"{text!r:.40} is no share. Write it as 2% or 0.02.")
    share = Fraction(found[1]) / (100 if found[2] else 1)
    if not found[2] and Fraction(HIGHEST_PERCENT, 100) <= share <= HIGHEST_PERCENT:
        raise click.BadParameter(f"{found[1]} could be a share or a percentage. Add a percent sign, as in 2%.")
    if not 0 < share * 100 <= HIGHEST_PERCENT:
        raise click.BadParameter(
            f"it must be above 0%, which no number of runs can promise, and at most {HIGHEST_PERCENT}%."
        )
    return share


@click.command("tune")
@many_runs.paths
@click.option(
    "--false-alarms",
    "target",
    default="2%",
    metavar="SHARE",
    callback=_share,
    help="The share of solved runs that the guards may refuse or stop, as 2% (the default) or 0.02.",
)
@many_runs.labels
@many_runs.solved
@many_runs.unsolved
@options.error_pattern
@options.text_calls
@options.html
@options.force
@options.as_json
def command(
    paths: tuple[str, ...],
    target: Fraction,
    labels: Path | None,
    solved: tuple[str, ...],
    unsolved: tuple[str, ...],
    error_pattern: str | None,
    text_calls: str | None,
    html: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    """Find the guards that would cut the most turns from your unsolved runs, and print the --guard options to paste.

    Example: replay tune runs/ --labels labels.csv --false-alarms 2%

    It needs runs that are labelled as solved or not. A false alarm is a solved run that the guards would interrupt, and
    the settings are chosen so that their share should hold on new runs too. The report compares the guards with a plain
    limit on turns, by cross-validation. A damaged file or run is named and left out, and the exit status is then 2.
    """
    if html:
        refuse_to_overwrite(html, force, [*paths, str(labels)] if labels else paths)
    runs = Corpus(
        paths, ReadingRules(Globs(solved, unsolved), error_text_for(error_pattern), text_calls), labels, complain
    )
    profiles = list(many_runs.with_progress(runs, profile_of))
    report = TuneReport(tune(profiles, target), runs.skipped, runs.damaged)
    if html:
        from replay.commands.tune.report import tuning_page

        save(html, tuning_page(report, curve(profiles, target)), force, paths)
    if as_json:
        options.print_json(documents.of_tune(report))
    else:
        show_tune(Terminal(), report)
    sys.exit(InputError.exit_status if runs.damaged else 0)
