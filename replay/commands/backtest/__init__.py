"""`backtest`: guards tried on many recorded runs. Here are the command, its result and its JSON."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import IO

import jsonlines

from replay.commands.backtest.report import headline, show_hits, show_tally
from replay.commands.backtest.score import GuardTally, ScoredRun, Scorer, SpiralGroup, Stake, Tally
from replay.commands.corpus import Corpus, Progress, Sources, unread_files
from replay.commands.options import Options, Warn
from replay.guards.spec import GuardLike, sweep
from replay.render import words
from replay.render.console import Terminal
from replay.render.documents import as_printed
from replay.render.report import Report
from replay.secrets.shown import shown_document
from replay.values import Object, plural

DEFAULT_GUARDS = ("spiral", "no-retry", "repeat", "max-turns")


def backtest(
    sources: Sources, options: Options, warn: Warn, progress: Progress | None = None, spool: IO[str] | None = None
) -> "BacktestResult":
    """Score each guard by itself on every run. With `spool`, the row for each run and guard waits in that file."""
    options = replace(options, guards=_each_once(options.guards or DEFAULT_GUARDS))
    if not all(isinstance(guard, str) for guard in options.guards):
        options = replace(options, jobs=1)  # another process may be unable to find a guard's class
    options.specs()  # a bad guard is refused before any run is read
    names = _numbered(options.guard_names)
    corpus, tally = Corpus(sources, options, warn, progress), Tally(names)
    rows: list[Object] | SpooledRows = [] if spool is None else SpooledRows(spool)
    for run in corpus.map(Scorer(options.guards, options.price).score):
        tally.add(run)
        rows.extend(_rows_of(run, names))
    tally.skipped, tally.damaged = corpus.skipped, corpus.damaged
    return BacktestResult(tally, rows)


def _each_once(guards: Iterable[GuardLike]) -> list[GuardLike]:
    """The guards with each range, such as `repeat=2..6`, spelt out, and none twice."""
    spelt_out: dict[object, GuardLike] = {}
    for guard in guards:
        spelt_out |= {text: text for text in sweep(guard)} if isinstance(guard, str) else {id(guard): guard}
    return list(spelt_out.values())


def _numbered(names: list[str]) -> list[str]:
    """Objects of one class share its name, so they become `Mine#1`, `Mine#2` and so on."""
    in_all, so_far, numbered = Counter(names), Counter[str](), []
    for name in names:
        so_far[name] += 1
        numbered.append(f"{name}#{so_far[name]}" if in_all[name] > 1 else name)
    return numbered


class SpooledRows:
    """Rows that are kept in a file, so that memory stays level however many runs there are."""

    def __init__(self, file: IO[str]) -> None:
        self._file, self._writer = file, jsonlines.Writer(file, dumps=json.dumps)

    def extend(self, rows: Iterable[Object]) -> None:
        self._writer.write_all(rows)

    def __iter__(self) -> Iterator[Object]:
        self._file.seek(0)
        return jsonlines.Reader(self._file, loads=json.loads).iter(type=dict)


@dataclass(frozen=True)
class GuardFigures:
    """One guard's figures. The counts are of runs, and what is at stake is in the runs that were not solved."""

    guard: str
    acted: int
    acted_on_solved: int
    refused: int
    refused_on_solved: int
    stopped: int
    stopped_on_solved: int
    turns_at_stake: int
    tokens_at_stake: float | None
    cost_at_stake: float | None
    cost_is_floor: bool
    unlabelled: Object  # `acted`, and what is at stake, in the runs with no label
    unjudged: int
    unbeaten: bool


class BacktestResult(Report):
    """How each guard did on the runs. `results` has a row for each run and guard."""

    def __init__(self, tally: Tally, results: Iterable[Object]) -> None:
        self._tally = tally
        self.runs, self.solved, self.unlabelled = tally.runs, tally.outcomes[True], tally.outcomes[None]
        self.guards = [_figures_of(guard, tally) for guard in tally.guards]
        self.recommended_max_turns = tally.turn_cap[0] if tally.turn_cap else None
        self.damaged = tally.damaged
        self.results = results

    def to_dict(self) -> Object:
        """What `replay backtest --json` prints."""
        return self._without_results() | {"results": [dict(row) for row in self.results]}

    def json_pieces(self) -> Iterator[str]:
        """The text of `to_dict`, without ever holding all its rows."""
        yield json.dumps(self._without_results()).removesuffix("}") + ', "results": ['
        yield from (", " * bool(number) + json.dumps(row) for number, row in enumerate(self.results))
        yield "]}"

    def _without_results(self) -> Object:
        tally = self._tally
        return as_printed(
            {
                "runs": self.runs,
                "solved": self.solved,
                "unlabelled": self.unlabelled,
                **unread_files(tally.skipped, self.damaged),
                "spirals": [_spiral_keys(group) for group in tally.triage.worst_first()],
                "recommended_max_turns": self.recommended_max_turns,
                "lengths": dict(sorted(tally.lengths.items())),
                "guards": [asdict(guard) for guard in self.guards],
            }
        )

    def show(self, out: Terminal, listed: bool = False) -> None:
        show_tally(out, self._tally, listed)
        if listed:
            show_hits(out, self.results)

    def page(self, listed: bool = False) -> str:
        from replay.commands.backtest.page import backtest_page

        return backtest_page(self._tally, self.results if listed else None)

    def __repr__(self) -> str:
        return f"<Backtest of {plural(len(self.guards), 'guard')} on {headline(self._tally).removesuffix('.')}>"


def _figures_of(guard: GuardTally, tally: Tally) -> GuardFigures:
    return GuardFigures(
        guard=guard.guard,
        acted=guard.acted.total(),
        acted_on_solved=guard.acted[True],
        refused=guard.refused.total(),
        refused_on_solved=guard.refused[True],
        stopped=guard.stopped.total(),
        stopped_on_solved=guard.stopped[True],
        **_stake_keys(guard.stakes[False]),
        unlabelled={"acted": guard.acted[None], **_stake_keys(guard.stakes[None])},
        unjudged=guard.unjudged,
        unbeaten=tally.unbeaten(guard),
    )


def _stake_keys(stake: Stake) -> Object:
    return {
        "turns_at_stake": stake.turns,
        "tokens_at_stake": stake.tokens.whole,
        "cost_at_stake": stake.cost.whole,
        "cost_is_floor": stake.cost.is_floor,
    }


def _spiral_keys(group: SpiralGroup) -> Object:
    return {
        "tool": group.example.tool,
        "error": group.example.error,
        "runs": group.runs,
        "solved": group.solved,
        "turns": group.turns,
        "tokens": group.tokens.whole,
        "cost": group.cost.whole,
        "example": {"source": group.source, "index": group.index, "turn": group.example.first_turn},
        "command": words.show_command(group.source, group.index),
    }


def _rows_of(run: ScoredRun, guards: Iterable[str]) -> list[Object]:
    source, *guards = shown_document([run.source, *guards])
    return [
        {"source": source, "index": run.number, "guard": guard, "first_turn": verdict.first_turn}
        | {"turns_after": verdict.stake.turns, "solved": run.solved}
        | {"first_refusal": verdict.first_refusal, "stop_turn": verdict.stop}
        for guard, verdict in zip(guards, run.verdicts, strict=True)
    ]
