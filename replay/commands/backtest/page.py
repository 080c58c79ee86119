"""The page of `backtest`, and where the dots, labels and ticks of its plot stand."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import replay.commands.backtest.report as report
from replay.commands.backtest.score import Tally
from replay.render.html import page_templates
from replay.render.words import short_label
from replay.values import Object, clip, group_by

WIDTH, HEIGHT = 800, 380
LEFT, RIGHT, TOP, BOTTOM = 70, 640, 30, 320  # of the axes
LETTER, LINE = 7.3, 15  # the room that a label's text takes
BESIDE, CLEAR = 10, 15  # from a label to its own dot, and at least to any other
TOUCHING = 16  # dots this close share a label
MOST_LINES, MOST_STEPS, TICK_ROOM = 4, 5, 45


def backtest_page(tally: Tally, results: Iterable[Object] | None = None) -> str:
    """With `results`, the rows of `--json`, it lists every run that a guard acts on, and not only examples."""
    hits = {guard.guard: guard.examples if results is None else [] for guard in tally.guards}
    for row in results or ():
        if row["first_turn"] is not None:
            hit = (bool(row["solved"]), row["turns_after"], row["source"], row["index"], row["first_turn"])
            hits[row["guard"]].append(hit)
    plot = Scatter(tally) if tally.runs > tally.outcomes[None] else None
    return page_templates().get_template("backtest.html").render(tally=tally, report=report, plot=plot, hits=hits)


class Dot(NamedTuple):
    """Guards with the same score."""

    guards: list[str]
    hit: int
    stake: int
    x: float
    y: float
    unbeaten: bool

    @property
    def caption(self) -> str:
        names = ", ".join(map(short_label, self.guards))
        return f"{clip(names, 34)} ({self.hit:,}; {self.stake:,})"


class PlotLabel(NamedTuple):
    lines: list[str]
    left: float
    top: float
    right: float
    bottom: float
    ends_at_dot: bool

    def distance_to(self, dot: Dot) -> float:
        return math.hypot(max(self.left - dot.x, dot.x - self.right, 0), max(self.top - dot.y, dot.y - self.bottom, 0))

    def overlaps(self, other: "PlotLabel") -> bool:
        side_by_side = self.right <= other.left or other.right <= self.left
        return not side_by_side and self.top < other.bottom and other.top < self.bottom


class Scatter:
    """The plot of solved runs hit against turns at stake. `across` and `up` are the ticks of the two axes."""

    size, axes, line = (WIDTH, HEIGHT), (LEFT, RIGHT, TOP, BOTTOM), LINE

    def __init__(self, tally: Tally) -> None:
        by_score = group_by(tally.guards, lambda guard: guard.standing)
        self._widest = max(1, *(hit for hit, _ in by_score))
        self.up = _even_ticks(max(1, *(stake for _, stake in by_score)))
        self.across = [0]
        for tick in _round_numbers():
            if tick > self._widest or self.x(self._widest) - self.x(tick) < TICK_ROOM:
                break
            if self.x(tick) - self.x(self.across[-1]) >= TICK_ROOM:
                self.across.append(tick)
        self.across.append(self._widest)
        self.dots = [
            Dot([each.guard for each in guards], hit, stake, self.x(hit), self.y(stake), tally.unbeaten(guards[0]))
            for (hit, stake), guards in by_score.items()
        ]
        self.labels: list[PlotLabel] = []
        self.unlabelled = 0
        for cluster in _clusters(sorted(self.dots, key=lambda dot: not dot.unbeaten)):
            if label := next((label for label in _places(cluster) if self._has_room(label, cluster)), None):
                self.labels.append(label)
            else:
                self.unlabelled += len(cluster)

    def x(self, hit: int) -> float:
        # A root scale keeps 0, 1 and 4 apart when another guard hits dozens.
        return round(LEFT + (RIGHT - LEFT) * math.sqrt(hit / self._widest), 1)

    def y(self, stake: int) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * stake / self.up[-1], 1)

    def _has_room(self, label: PlotLabel, cluster: Sequence[Dot]) -> bool:
        """A label that came near another dot would be taken for that one's."""
        inside = label.left >= LEFT and label.right <= WIDTH and label.top >= 0 and label.bottom <= BOTTOM + LINE / 2
        clear = all(dot in cluster or label.distance_to(dot) >= CLEAR for dot in self.dots)
        return inside and clear and not any(map(label.overlaps, self.labels))


def _round_numbers() -> Iterator[int]:
    return (digit * 10**power for power in count() for digit in (1, 2, 5))


def _even_ticks(highest: int) -> range:
    step = next(step for step in _round_numbers() if step * MOST_STEPS >= highest)
    return range(0, highest + step, step)


def _clusters(dots: Sequence[Dot]) -> list[list[Dot]]:
    clusters: list[list[Dot]] = []
    for dot in dots:
        near = (each for each in clusters if math.hypot(each[0].x - dot.x, each[0].y - dot.y) < TOUCHING)
        if cluster := next(near, None):
            cluster.append(dot)
        else:
            clusters.append([dot])
    return clusters


def _places(cluster: Sequence[Dot]) -> Iterator[PlotLabel]:
    """Where a label could stand, best first."""
    lines = [dot.caption for dot in sorted(cluster, key=lambda dot: dot.y)]
    if len(lines) > MOST_LINES:
        lines[MOST_LINES - 1 :] = [f"and {len(lines) - MOST_LINES + 1} more"]
    width, height = LETTER * max(map(len, lines)), LINE * len(lines)
    xs, ys = [dot.x for dot in cluster], [dot.y for dot in cluster]
    for top in ((min(ys) + max(ys) - height) / 2, min(ys) - height - 4, max(ys) + 4):
        for left, ends_at_dot in ((max(xs) + BESIDE, False), (min(xs) - BESIDE - width, True)):
            yield PlotLabel(lines, left, top, left + width, top + height, ends_at_dot)
