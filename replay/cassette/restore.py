"""Puts redacted values back into a run that is about to be played or forked, by writing its lines and reading them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from replay.apis.run_builder import run_of
from replay.cassette.decode import Decoder
from replay.cassette.encode import Encoder
from replay.cassette.origin import has_own_files
from replay.errors import InputError
from replay.model.entries import Header
from replay.model.run import Run, header_of
from replay.model.turns import Turn
from replay.secrets.own_copies import OwnCopies
from replay.secrets.placeholders import FORMAT_1, OF_THE_RUN, OPENING, SHOWN, ShownPlaceholder
from replay.secrets.restore import EnvironmentValues, Restorer, unrestored
from replay.secrets.roles import Role, Walk
from replay.values import SHAPE_ERRORS, Object, shape_problem


def restored(run: Run, names: Sequence[str]) -> tuple[Run, list[str]]:
    """The run to play, and a warning for what could not be put back. `names` are the variables of `--restore`."""
    run = replace(run, has_own_files=run.has_own_files or has_own_files(run))  # only known as it was read
    placeholders = {str(each): each for each in run.secrets if isinstance(each, ShownPlaceholder)}
    values = EnvironmentValues(names)
    names_in_run = {each.placeholder.name for each in placeholders.values()}
    warnings = [
        f"--restore {name}: {run.source} has no placeholder of that name, so it restores nothing"
        for name, parts in values.named.items()
        if parts[0].name not in names_in_run
    ]
    secrets = {parts[0] for parts in values.named.values() if len(parts) == 1} | run.secrets
    if names_in_run <= {FORMAT_1, OF_THE_RUN}:
        return replace(run, secrets=frozenset(secrets)), warnings

    restorer = Restorer(values, placeholders)
    own_copies = OwnCopies(run, {str(each): each for each in restorer.missing}, values.digests)
    restorer.found |= own_copies.values()
    run = own_copies.with_values_by_place(run)
    encoder = Encoder()
    lines = [encoder.encode(entry, number) for number, entry in enumerate(run.entries, 1)]
    warnings += unrestored(run.source, restorer.missing, _handed_over(lines, placeholders))
    if restorer.found:
        run = _rebuilt(run, map(Walk(restorer.restore, OPENING).line, lines))
    # A set keeps the first of two equal values, and these know their names best.
    secrets = {*restorer.found.values(), *secrets, *run.secrets} - restorer.found.keys()
    return replace(run, secrets=frozenset(secrets)), warnings


def _rebuilt(run: Run, lines: Iterable[Object]) -> Run:
    """Decoding the lines anew links requests, and adds up streams, as reading the file did."""
    decoder = Decoder()
    try:
        rebuilt = run_of(decoder.decode(line, number) for number, line in enumerate(lines, 1))
    except SHAPE_ERRORS as error:
        raise InputError(f"{run.source} cannot be read once its values are restored: {shape_problem(error)}") from None
    turns = tuple(map(_judged_alike, rebuilt.turns, run.turns))
    advice = header_of(run).advice  # which no line holds
    entries = (each._replace(advice=advice) if isinstance(each, Header) else each for each in rebuilt.entries)
    return replace(run, turns=turns, actions=rebuilt.actions, entries=tuple(entries))


def _judged_alike(turn: Turn, before: Turn) -> Turn:
    """Keep what the run's error pattern said of each result."""
    calls = (replace(call, failed=was.failed) for call, was in zip(turn.calls, before.calls, strict=False))
    return replace(turn, calls=tuple(calls))


def _handed_over(lines: Iterable[Object], placeholders: Mapping[str, ShownPlaceholder]) -> set[str]:
    """The placeholders that the agent would be given. The others are only compared with what it sends."""
    handed: set[str] = set()

    def note(text: str, role: Role) -> str:
        handed.update(each for each in SHOWN.findall(text) if each in placeholders)
        return text

    walk = Walk(note, OPENING)
    for line in lines:
        if line["kind"] == "call" and "turn" not in line:
            continue  # what another endpoint or a failed attempt gave is not part of the conversation
        walk.line({field: line[field] for field in ("response", "outcome", "files") if field in line})
    return handed
