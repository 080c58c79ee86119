"""One run as a page."""

from collections.abc import Sequence
from functools import cached_property

from markupsafe import escape

from replay.analysis.file_changes import FileChange, FileChanges
from replay.analysis.spirals import find_spirals
from replay.analysis.totals import totals
from replay.cassette.secrets.known import known_secrets
from replay.cassette.secrets.shown import shown_run
from replay.entries import ForkPoint
from replay.prices import Price
from replay.run import Run, Turn
from replay.values import group_by
from replay.views import words
from replay.views.context import Context
from replay.views.pages.jinja import page_templates
from replay.views.pages.overview import Overview, overview_of
from replay.views.pages.pictures import Pictures
from replay.views.pages.timeline import Timeline
from replay.views.pages.turn import Sent, figures_of, sent_in


class RunView:
    """What the parts of a page need to know of a run. It is worked out once, so that each turn is quick to show."""

    def __init__(self, run: Run, price: Price | None = None) -> None:
        fork = run.first(ForkPoint)
        self.run, self.price = run, price
        self.total = totals(run.turns, price)
        self.story = words.origin_and_ending(run)
        self.loops = find_spirals(run)
        self.spirals = [(loop, words.spiral(loop, price)) for loop in self.loops]
        self.in_spiral = {turn for loop in self.loops for turn in loop.turns}
        self.actions = group_by(run.actions, lambda action: action.turn)
        self.edits = group_by(run.edits, lambda edit: edit.turn)
        self.fork_turn = fork.turn if fork else None
        self.context = Context(run)
        self._files = FileChanges(run)

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.run)

    @cached_property
    def overview(self) -> Overview:
        return overview_of(self.run, self.in_spiral, self.price)

    def figures_of(self, turn: Turn) -> Sequence[str]:
        return list(figures_of(turn, self.price))

    def pictures_in(self, turn: Turn) -> Pictures:
        return Pictures(self.context.images(turn))

    def sent_in(self, turn: Turn) -> Sent | None:
        return sent_in(turn)

    def changes_in(self, turn: Turn) -> Sequence[FileChange]:
        return list(self._files.of_turn(turn.number))


def run_page(run: Run, price: Price | None = None, open_turn: int | None = None) -> str:
    return page_templates().get_template("run.html").render(view=RunView(run, price), open_turn=open_turn)


def run_frame(run: Run) -> str:
    """The page in a frame of its own, so that its styles and a notebook's leave each other alone."""
    page = escape(run_page(shown_run(run, known_secrets())).replace('<a href="#', '<a href="about:srcdoc#'))
    return f'<iframe title="replay" sandbox srcdoc="{page}" style="width:100%;height:560px;border:0"></iframe>'
