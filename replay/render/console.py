"""A console that only ever prints text."""

from collections.abc import Iterable, Sequence

from replay.model.run import Action
from replay.render.words import visible
from replay.secrets.shown import shown_text
from replay.values import clip

ACTION_STYLES = {
    "advise": "yellow",
    "refuse": "bold magenta",
    "stop": "bold red",
    "curate": "cyan",
    "withhold": "magenta",
}
Piece = str | tuple[str, str]


class Terminal:
    def __init__(self, stderr: bool = False) -> None:
        from rich.console import Console  # slow to load, and --json needs none of it

        self._console = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self.width = max(self._console.width, 80) if self._console.is_terminal else 120

    def line(self, *pieces: Piece) -> None:
        """Print one line. A piece is text, or text with its style."""
        from rich.text import Text

        styled = [(piece, "") if isinstance(piece, str) else piece for piece in pieces]
        self._console.print(Text.assemble(*((visible(shown_text(text)), style) for text, style in styled)))

    def block(self, text: str, indent: int = 2, style: str = "") -> None:
        self.line(("\n".join(" " * indent + line for line in text.split("\n")), style))

    def fit(self, text: str, used: int) -> str:
        """Text on what is left of one line."""
        return clip(text, max(self.width - used, 30))

    def table(self, head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """The first column to the left and the others to the right. Nothing is cut, however narrow the window."""
        lines = [head, *rows]
        widths = [max(len(line[column]) for line in lines) for column in range(len(head))]
        for line in lines:
            cells = [line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]
            self.line(("  ".join(cells).rstrip(), "bold" if line is head else ""))


def action_style(action: Action) -> str:
    return ACTION_STYLES[action.action]
