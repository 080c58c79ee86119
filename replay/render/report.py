"""What a command's result has in common, if it can be shown in a terminal, as JSON and as a page."""

from abc import ABC, abstractmethod

from replay.render.console import Terminal
from replay.values import Object


class Report(ABC):
    @abstractmethod
    def to_dict(self) -> Object:
        """What `--json` prints."""

    @abstractmethod
    def show(self, out: Terminal) -> None: ...

    @abstractmethod
    def page(self) -> str:
        """What `--html` writes."""

    def _repr_html_(self) -> str:
        from replay.render.html import notebook_frame

        return notebook_frame(self.page())
