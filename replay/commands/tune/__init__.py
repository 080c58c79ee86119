"""`tune`: the cap that suits a set of labelled runs."""

import re
from fractions import Fraction

from replay.commands.corpus import Corpus, Progress, Sources
from replay.commands.options import Options, Warn
from replay.commands.tune.calibration import HIGHEST_PERCENT, recommend
from replay.commands.tune.profiles import profile_of
from replay.commands.tune.report import TuneResult
from replay.errors import UsageError

SHARE = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,20})?|\.[0-9]{1,20})\s*(%?)")


def tune(
    sources: Sources, false_alarms: str | float, options: Options, warn: Warn, progress: Progress | None = None
) -> TuneResult:
    """Find a cap that stops at most the share `false_alarms` of solved runs."""
    target = _share(str(false_alarms))
    corpus = Corpus(sources, options, warn, progress)
    return TuneResult(recommend(list(corpus.map(profile_of)), target), corpus.skipped, corpus.damaged)


def _share(text: str) -> Fraction:
    found = SHARE.fullmatch(text.strip())
    if found is None:
        raise UsageError(f"--false-alarms takes a share, and {text!r:.40} is no share. Write it as 2% or 0.02")
    share = Fraction(found[1]) / (100 if found[2] else 1)
    if not found[2] and Fraction(HIGHEST_PERCENT, 100) <= share <= HIGHEST_PERCENT:
        raise UsageError(f"--false-alarms {found[1]} could be a share or a percentage. Add a percent sign, as in 2%")
    if not 0 < share * 100 <= HIGHEST_PERCENT:
        raise UsageError(
            f"--false-alarms must be above 0%, which no number of runs can promise, and at most {HIGHEST_PERCENT}%"
        )
    return share
